"""PG-Learn as a base learner: its likeliest start, and its search where that can help.

The search takes longer than all other learners together. So the start is fitted with them, and
their stack decides whether a learned graph is to take its place.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.learners.graphs import graph_fractions, on_graph
from dagefast.auto.learners.supervised import kernel_ridge, relevance_scores
from dagefast.auto.prepare import Prepared
from dagefast.auto.problem import Problem, Round, learner, shared
from dagefast.auto.settings import Recipe
from dagefast.auto.stacking import Scores
from dagefast.core.context import FitContext, no_progress, thread_pool
from dagefast.core.labeled import NO_FOLD, CrossValidation, subsample
from dagefast.graph.classifier import ConfiguredGraph, GraphClassifier, PrunedGraph
from dagefast.graph.knn_graph import unit_mass
from dagefast.graph.propagation import scores_to_proba, spread_in_folds
from dagefast.pglearn import recipes
from dagefast.pglearn.objective import ranking_loss
from dagefast.pglearn.search import choose_mu, search_graph
from dagefast.pglearn.starts import SearchSpace, likeliest_start
from dagefast.pglearn.trial import TrialConfig

_MAX_NEGATIVES = 64  # in a loss that is only reported


@dataclass(frozen=True, eq=False)
class LearnedGraphs:
    """A graph that was learned from all labels, and one without each fold."""

    by_fold: dict[int, ConfiguredGraph]  # by the fold that it has not seen; NO_FOLD: it saw all
    search: list[dict[str, Any]]  # the trials on all labels, the best first

    def without(self, fold: int) -> ConfiguredGraph:
        """Return a graph that has seen no label of this fold, which may have been empty then."""
        return self.by_fold.get(fold, self.by_fold[NO_FOLD])


@dataclass(frozen=True)
class Spreading:
    """Label spreading on PG-Learn's graphs. It also tells which rows a label reaches."""

    scores: Scores
    classifier: GraphClassifier  # of all labels
    oof_unreached: Tensor  # (labels,) whether no path led from a held-out label to another
    search: list[dict[str, Any]]  # empty if the labels can validate nothing


@learner()
def start(problem: Problem) -> list[Scores]:
    """Spread the labels over the start's graph, or over those that an earlier fit has learned."""
    return [spreading(problem).scores]


def _may_learn(problem: Problem) -> bool:
    """A given graph leaves this one little weight, and a weight for each word fits only labels."""
    has_guesses, has_graph = len(problem.weak.rows) > 0, problem.inputs.graph is not None
    return not (
        problem.kept or has_guesses or has_graph or problem.prepared.statistics.holds_counts
    )


@learner(applies=_may_learn, round=Round.SECOND, cost=2)
def search(problem: Problem) -> list[Scores]:
    """Learn a graph for each fit, if there is time and the stack promises a gain."""
    if problem.context.timed_out() or not spreading(problem).search or not promises_gain(problem):
        return []
    problem.kept["graphs"] = learn_graphs(problem)
    return [spreading(problem).scores]


def spreading(problem: Problem) -> Spreading:
    """Return the result on the best graphs so far."""
    return _spreading_on(problem, problem.kept.get("graphs"))


def promises_gain(problem: Problem) -> bool:
    """Return whether errors are left that weights on the columns are likely to remove."""
    assert problem.stack is not None
    rows, recipe, members = problem.prepared.nodes.rows, problem.recipe, problem.stack.members
    expected_error = 1 - float(problem.stack.logits.softmax(0).amax(0).mean())
    if expected_error < recipe.min_error_to_learn:
        return False

    of_graphs = sum(graph_fractions(members).values())
    by_columns = rows.n_features / (rows.n_features + recipe.columns_for_half_gain)
    cost = max(1, rows.values.numel() / len(rows) / recipe.costly_row_values)
    if expected_error * of_graphs * by_columns / cost >= recipe.min_removable_error:
        return True

    def cross_entropy(scores: Scores) -> float:
        is_tested, classes = scores.folds != NO_FOLD, problem.validation.labeled.classes
        logits = recipe.lone_weight * scores.oof_logits[is_tested]
        return float(F.cross_entropy(logits, classes[is_tested]))

    unweighted = cross_entropy(problem.scores("kernel regression", *kernel_ridge(problem)))
    return unweighted - cross_entropy(relevance_scores(problem)) >= recipe.min_relevance_gain


def learn_graphs(problem: Problem) -> LearnedGraphs:
    """Run one short search for each fit, on a sample of the nodes if they are many."""
    prepared, validation, context = problem.prepared, problem.validation, problem.context
    nodes, recipe, seed = prepared.nodes.rows, _search_recipe(problem.recipe), problem.inputs.seed
    sample = subsample(
        len(nodes), validation.labeled, recipe.sample_rows, np.random.default_rng(seed)
    )
    statistics = prepared.statistics
    if sample.rows is not None:
        statistics = replace(statistics, rows=nodes.take(sample.rows))
    space = SearchSpace(statistics)
    for config in space.starts:  # before the threads share the space
        space.candidates(config)
    recipe = replace(recipe, sample_rows=len(statistics.rows))

    def learn(fit: int, own: FitContext) -> tuple[ConfiguredGraph, list[dict[str, Any]]]:
        if own.timed_out():
            return _start(prepared)[1], []
        labeled = sample.labeled.take(validation.trains[fit, sample.has_label])
        trials, config = search_graph(space, labeled, recipe, seed, own)
        graph = ConfiguredGraph.build(nodes, config, "exact")
        return graph, [trial.describe() for trial in trials]

    # The first fit has all threads, since the others would wait for the searches that they share.
    first = 1 / len(validation)
    graph, search = learn(0, context.portion(0, first))
    folds = range(1, len(validation))
    workers = max(1, context.workers // max(len(folds), 1))
    of_fold = replace(context, workers=workers, progress=no_progress)
    with thread_pool(context.portion(first, 1), nodes.values.device, report=True) as parallel_map:
        try:
            graphs = [graph, *parallel_map(lambda fit: learn(fit, of_fold)[0], folds)]
        finally:
            of_fold.cancel()  # Ctrl-C must not wait for the searches
    return LearnedGraphs(dict(zip(validation.fold_of_fit, graphs, strict=True)), search)


def _search_recipe(recipe: Recipe) -> recipes.Recipe:
    return replace(
        recipes.DEFAULT,
        population=recipe.search_starts,
        rounds=1,
        first_steps=0,
        finish_best=True,
        max_steps=recipe.search_steps,
        learning_rate=recipe.search_learning_rate,
    )


def _start(prepared: Prepared) -> tuple[TrialConfig, ConfiguredGraph]:
    """Return the one of PG-Learn's starts that serves where no graph is learned, and its graph."""
    if "start" not in prepared.memo:
        config, known = likeliest_start(prepared.statistics), prepared.neighbours.values()
        graph = ConfiguredGraph.build(prepared.nodes.rows, config, "exact", known)
        prepared.memo["start"] = config, graph
    return prepared.memo["start"]


@shared
def _spreading_on(problem: Problem, learned: LearnedGraphs | None) -> Spreading:
    validation, labeled = problem.validation, problem.validation.labeled
    mu = choose_mu(recipes.DEFAULT, problem.prepared.nodes.rows, labeled)
    graph = _start(problem.prepared)[1] if learned is None else learned.without(NO_FOLD)
    pruned = graph.pruned(labeled)
    classifier = GraphClassifier.from_graph(graph, pruned, labeled, mu, None, equal_mass=True)
    if learned is None:
        proba, reached = _spread(pruned, validation, mu)
    else:
        proba = classifier.proba.T.float().expand(len(validation), -1, -1).contiguous()
        reached = classifier.reached.repeat(len(validation), 1)
        for fit, fold in enumerate(validation.fold_of_fit[1:], 1):
            own = validation.training_set(fit)
            one_fit = CrossValidation.from_folds(own, torch.full_like(own.classes, NO_FOLD))
            proba[fit], reached[fit] = _spread(learned.without(fold).pruned(own), one_fit, mu)
    proba[0] = classifier.proba.T
    return Spreading(
        scores=on_graph(problem, "the learned graph", "learned", proba, _prior(problem)),
        classifier=classifier,
        oof_unreached=validation.held_out(~reached[:, None])[:, 0],
        search=(learned and learned.search) or _describe_start(problem, proba),
    )


def _prior(problem: Problem) -> float:
    """Where the columns share a unit, the fewer the labels, the more this graph is trusted."""
    if not problem.prepared.statistics.common_unit:
        return 1
    per_class = len(problem.validation.labeled) / len(problem.priors)
    recipe = problem.recipe
    return (recipe.usual_labels_per_class / max(per_class, 2)) ** recipe.few_labels_exponent


def _spread(graph: PrunedGraph, validation: CrossValidation, mu: float) -> tuple[Tensor, Tensor]:
    """Return each fit's probabilities, (fits, c, nodes), and the nodes that its labels reach."""
    labeled, (indptr, columns, weights) = validation.labeled, graph.p
    strengths = unit_mass(graph.degrees, labeled.indices).float()
    p = [indptr, columns, weights.where(weights > 1e-15, 0).float()]  # none is subnormal
    scores = spread_in_folds(p, validation, strengths, mu)
    proba = scores_to_proba(scores.mul_(labeled.weight_per_label(validation.counts)[..., None]))

    component = _components(graph)
    labels_in_component = proba.new_zeros(len(validation), len(component))
    labels_in_component.index_add_(1, component[labeled.indices], validation.trains.float())
    return proba, labels_in_component[:, component] > 0


def _components(graph: PrunedGraph) -> Tensor:
    indptr, columns, weights = (part.cpu().numpy() for part in graph.p)
    edges = sp.csr_array((weights > 0, columns, indptr), shape=(len(graph.degrees),) * 2, copy=True)
    edges.eliminate_zeros()
    # The graph is symmetric, so these are its components, which SciPy finds without a transpose.
    component = connected_components(edges, connection="strong")[1]
    return torch.from_numpy(component.astype(np.int64)).to(graph.degrees.device)


def _describe_start(problem: Problem, proba: Tensor) -> list[dict[str, Any]]:
    """Return the start as a search of one trial that took no step."""
    prepared, validation = problem.prepared, problem.validation
    is_tested = validation.fit_of_label > 0
    tested = validation.labeled.take(is_tested)
    if len(tested.classes.unique()) < 2 or len(prepared.nodes.rows) == 1:
        return []
    scores = validation.held_out(proba)[is_tested]
    negatives = torch.arange(0, len(tested), 1 + len(tested) // _MAX_NEGATIVES, device=proba.device)
    loss = ranking_loss(scores, tested.classes, negatives, recipes.DEFAULT.temperature)
    accuracy = (scores.argmax(1) == tested.classes).double().mean()
    return [_start(prepared)[0].describe([float(loss)], float(accuracy))]
