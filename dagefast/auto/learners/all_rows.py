"""Label spreading over one graph of all rows, where the others have seen only a sample."""

import time
from dataclasses import replace

from dagefast.auto.problem import Problem, Round, learner
from dagefast.auto.stacking import Scores
from dagefast.core.priors import class_factors
from dagefast.graph.classifier import deduplicate
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.graph.neighbours import search_seconds
from dagefast.graph.propagation import (
    scores_to_proba,
    spread_labels,
    spread_labels_in_turn,
)
from dagefast.model.predictors import (
    AllRowsPredictor,
)
from dagefast.utils.system import release_freed_memory


@learner(applies=lambda problem: problem.is_sampled, round=Round.LAST, cost=4)
def spreading(problem: Problem) -> list[Scores]:
    """Link all rows in the view that `fit` has kept, unless that would end after the deadline."""
    assert problem.all_rows is not None
    (view, rows), recipe, search = problem.all_rows, problem.recipe, problem.settings.search
    if problem.context.has_deadline:
        needed = search_seconds(rows, recipe.k, search) + _spreading_seconds(problem, len(rows))
        if needed > problem.context.seconds_left:
            return []
    nodes, node_of_row = deduplicate(rows)
    release_freed_memory()
    graph = WeightedGraph.build(nodes, recipe.k, recipe.affinity, search)
    release_freed_memory()
    validation, priors = problem.validation.mapped(node_of_row), problem.priors

    # The fits are reduced one by one, since all of them at once would fill the memory.
    factors = priors.new_empty(len(validation), len(priors), 1)
    oof_proba = priors.new_zeros(len(validation.labeled), len(priors))
    for fit, spread in spread_labels_in_turn(graph, validation, recipe.spreading_mu):
        proba = scores_to_proba(spread.contiguous())
        factors[fit] = class_factors(proba, priors, problem.balance)
        tested = validation.fit_of_label == fit
        oof_proba[tested] = proba[:, validation.labeled.indices[tested]].T
        if fit:
            del spread, proba  # before the next solve
            release_freed_memory()
    predictor = AllRowsPredictor(view, graph.index, proba.T.contiguous())
    title, prior = "spreading over all rows", recipe.all_rows_prior
    scores = Scores.from_proba(title, predictor, proba, oof_proba, factors, validation, prior)
    return [replace(scores, logits=scores.logits[:, node_of_row])]


def _spreading_seconds(problem: Problem, n: int) -> float:
    """Time the sample's spreading. A graph that outgrows the cache takes thrice as long a row."""
    graph, nodes = problem.prepared.graphs["whitened"], problem.prepared.nodes
    node_of_row = nodes.sample_nodes.new_zeros(n)  # for the time, any node will do for the others
    node_of_row[nodes.sample_rows] = nodes.sample_nodes
    began = time.perf_counter()
    spread_labels(graph, problem.validation.mapped(node_of_row), problem.recipe.spreading_mu).cpu()
    return 3 * (time.perf_counter() - began) * n / len(graph.degrees)
