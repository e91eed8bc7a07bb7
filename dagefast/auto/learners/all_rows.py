"""Label spreading over one graph of all rows, where the others have seen only a sample.

While the ensemble labels every row itself, the graph is in one of its views, and a new row is
linked to it. With a stand-in, it is in a projection, and a network learns its labels.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dagefast.auto import large_graph
from dagefast.auto.prepare import AllRows
from dagefast.auto.problem import Problem, Round, learner
from dagefast.auto.stacking import Scores
from dagefast.core.labeled import NO_FOLD, CrossValidation
from dagefast.core.priors import class_factors, normalize_classes_
from dagefast.encode.inputs import as_matrix
from dagefast.graph.classifier import deduplicate
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.graph.neighbours import inverse_order, nearest_in_own_order, search_seconds
from dagefast.graph.propagation import spread_labels, spread_on_large_graph
from dagefast.matrix import Matrix, row_blocks, thinned
from dagefast.model.predictors import AllRowsPredictor, AllRowsView, ViewPredictor, in_view
from dagefast.utils.system import release_freed_memory

_STREAM = 5  # with the fit's seed
_PROBED_VALUES = 2**19  # nodes times classes, on which each fit's classes are balanced
_POWER = 2  # of the probabilities, so that a network spends its weights on the classes' borders
_MIN_KEPT = 0.6  # of a class's labels: somewhat less than a fold leaves
_BLOCK_ROWS = 8192


@learner(applies=lambda problem: problem.is_sampled, round=Round.LAST, cost=6)
def spreading(problem: Problem) -> list[Scores]:
    """Spread the labels over the graph of all rows, unless the time is too short to link them."""
    assert problem.ensemble is not None
    return _in_projection(problem) if problem.ensemble.stand_in else _in_view(problem)


def _in_view(problem: Problem) -> list[Scores]:
    """Sparse rows stay so, since a sample's components miss most words."""
    assert problem.ensemble is not None
    assert problem.data is not None
    views, x = problem.ensemble.views, as_matrix(problem.data.x)
    view: AllRowsView = "whitened" if problem.prefers_whitened else "narrow"
    view = "shaped" if views.index("shaped").rows.is_sparse else view
    spans = row_blocks(x.shape[0], 1, _BLOCK_ROWS)
    blocks = (views.standardizer.transform(x[span]).to(views.device) for span in spans)
    found = _link(
        problem,
        problem.recipe.k,
        lambda: [in_view(view, *views.transformer(each)) for each in blocks],
    )
    if found is None:
        return []
    graph, node_of_row = found
    targets, held_out = _spread(problem, graph, problem.validation.mapped(node_of_row))
    predictor = AllRowsPredictor(view, graph.index, targets.contiguous())
    return [_scores(problem, predictor, targets[node_of_row].T, held_out)]


def _in_projection(problem: Problem) -> list[Scores]:
    """Keep the graph of an earlier fit, if it has all labeled rows."""
    rng = np.random.default_rng([problem.inputs.seed, _STREAM])
    linked: AllRows | None = problem.kept["all rows"]
    if linked is None or (linked.node_of_row[problem.validation.labeled.indices] < 0).any():
        projection = large_graph.fit_projection(problem)
        members, n_others = large_graph.choose_members(problem, rng)
        project = partial(large_graph.project, problem, projection, members, n_others)
        found = _link(problem, problem.recipe.graph_k, project)
        if found is None:
            return []
        assert problem.data is not None
        node_of_row = found[1].new_full((len(problem.data),), -1)
        node_of_row[members] = found[1][: len(members)]
        linked = problem.kept["all rows"] = AllRows(projection, found[0], node_of_row)
    rest = _without_tested(problem.validation)
    on_nodes = (rest or problem.validation).mapped(linked.node_of_row)
    targets, held_out = _spread(problem, linked.graph, on_nodes)
    student = large_graph.fit_student(linked, targets, problem.n_rows, rng)
    proba = large_graph.on_rows(problem, linked, student, targets)
    if rest:
        held_out = proba[:, problem.validation.labeled.indices].T
    return [_scores(problem, student, proba, held_out)]


def _without_tested(validation: CrossValidation) -> CrossValidation | None:
    """Return one fit on the labels that test nothing, if each class can spare the others.

    Those then test the network itself. With many labels it is far better than its graph, whose
    folds would earn it too little weight.
    """
    rest = validation.labeled.take(validation.withheld == NO_FOLD)
    if (rest.counts < _MIN_KEPT * validation.labeled.counts).any():
        return None
    return CrossValidation.from_folds(rest, torch.full_like(rest.classes, NO_FOLD))


def _link(
    problem: Problem, k: int, make_blocks: Callable[[], list[Matrix]]
) -> tuple[WeightedGraph, Tensor] | None:
    """Return the graph and each row's node. The blocks are made here, so that none is held long."""
    recipe, context, others = problem.recipe, problem.context, problem.others
    blocks = make_blocks()
    n = sum(map(len, blocks))
    stacked = Matrix.stack((blocks.pop(0) for _ in range(len(blocks))), n)
    assert stacked is not None
    nodes, places = deduplicate(stacked.to(problem.priors.device))
    del stacked

    search = problem.settings.search
    if context.has_deadline:
        needed = search_seconds(nodes, k, search) + _spreading_seconds(problem, len(nodes))
        if needed > context.seconds_left:
            return None
    context.progress(3, 10)
    release_freed_memory()
    order, found = nearest_in_own_order(nodes, k, search, others.mapper if others else None)
    nodes = nodes.take(order)
    release_freed_memory()
    graph = WeightedGraph.from_neighbours(nodes, found, recipe.affinity)
    return graph, inverse_order(order)[places]


def _spread(
    problem: Problem, graph: WeightedGraph, validation: CrossValidation
) -> tuple[Tensor, Tensor]:
    """Return the nodes' balanced probabilities, (nodes, c), and the held-out labels'."""
    release_freed_memory()
    problem.context.progress(6, 10)
    recipe, n, c = problem.recipe, len(graph.degrees), len(problem.priors)
    restart = max(recipe.restarts_per_label * len(validation.labeled) / n, recipe.min_restart)
    probes = torch.arange(n, device=graph.degrees.device)[thinned(n, _PROBED_VALUES // c)]
    scores, on_probes, held_out = spread_on_large_graph(
        graph, validation, max(1 - restart, recipe.spreading_mu), probes
    )
    release_freed_memory()
    floor = 1e-6 * on_probes.mean()  # a node that no label reaches gets equal probabilities
    factors = class_factors(normalize_classes_(on_probes + floor), problem.priors, problem.balance)
    targets = _sharpened(scores.add_(floor).mul_(factors[0]))
    held_out = _sharpened((held_out + floor) * factors[validation.fit_of_label, :, 0].T)
    problem.context.progress(9, 10)
    return targets, held_out


def _sharpened(scores: Tensor) -> Tensor:
    """Overwrite scores, (c, n), and return them as probabilities, (n, c)."""
    return normalize_classes_(normalize_classes_(scores).pow_(_POWER)).T


def _scores(problem: Problem, predictor: ViewPredictor, proba: Tensor, held_out: Tensor) -> Scores:
    validation = problem.validation
    ones, prior = proba.new_ones(len(validation), len(proba), 1), problem.recipe.all_rows_prior
    title = "spreading over all rows"
    return Scores.from_proba(title, predictor, proba, held_out, ones, validation, prior)


def _spreading_seconds(problem: Problem, n: int) -> float:
    """Time the sample's spreading. A graph that outgrows the cache takes thrice as long a row."""
    graph, nodes = problem.prepared.graphs["whitened"], problem.prepared.nodes
    node_of_row = nodes.sample_nodes.new_zeros(problem.n_rows)  # any node will do for the others
    node_of_row[nodes.sample_rows] = nodes.sample_nodes
    began = time.perf_counter()
    spread_labels(graph, problem.validation.mapped(node_of_row), problem.recipe.spreading_mu).cpu()
    return 3 * (time.perf_counter() - began) * n / len(graph.degrees)
