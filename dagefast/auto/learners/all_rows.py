"""Label spreading over one graph of all rows, where the others have seen only a sample.

A network then learns the graph's labels. It smooths them, and labels other rows without a search.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.mlp import BATCH_ROWS, initial_layers, trained
from dagefast.auto.prepare import AllRows
from dagefast.auto.problem import Problem, Round, learner
from dagefast.auto.stacking import Scores
from dagefast.core.context import FitContext, thread_pool
from dagefast.core.priors import class_factors, normalize_classes_
from dagefast.encode.inputs import as_matrix
from dagefast.encode.standardize import MIN_FEATURES_TO_NORMALIZE
from dagefast.encode.statistics import principal_components
from dagefast.graph.classifier import deduplicate
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.graph.neighbours import inverse_order, nearest_in_own_order, search_seconds
from dagefast.graph.propagation import spread_labels, spread_on_large_graph
from dagefast.matrix import Matrix, row_blocks
from dagefast.model.predictors import GraphProjection, GraphStudent
from dagefast.model.views import RANK
from dagefast.ops.devices import CPU, moved_to
from dagefast.utils.system import release_freed_memory

_STREAM = 5  # with the fit's seed
_PROBED_VALUES = 2**19  # nodes times classes, on which each fit's classes are balanced
_WIDTHS, _SPARSE_WIDTHS = (256, 128), (64, 128)
_STEPS_PER_ROOT, _MIN_STEPS, _MAX_STEPS = 2.5, 500, 10_000  # of the number of rows
_MORE_STEPS = 3  # where most rows are not in the graph, and have only the student's labels
_POWER = 2  # the student then spends its weights on the classes' borders
_BLOCK_ROWS = 8192


@learner(applies=lambda problem: problem.is_sampled, round=Round.LAST, cost=6)
def spreading(problem: Problem) -> list[Scores]:
    """Spread the labels over the graph of an earlier fit or a new one, unless time is too short."""
    rng = np.random.default_rng([problem.inputs.seed, _STREAM])
    context, labeled = problem.context, problem.validation.labeled
    linked: AllRows | None = problem.kept["all rows"]
    if linked is None or (linked.node_of_row[labeled.indices] < 0).any():
        if not (linked := _link(problem, rng)):
            return []
        problem.kept["all rows"] = linked
    release_freed_memory()
    context.progress(6, 10)

    graph, recipe, c = linked.graph, problem.recipe, len(problem.priors)
    validation, n = problem.validation.mapped(linked.node_of_row), len(graph.degrees)
    restart = max(recipe.restarts_per_label * len(labeled) / n, recipe.min_restart)
    probes = torch.arange(0, n, 1 + n * c // _PROBED_VALUES, device=graph.degrees.device)
    scores, on_probes, held_out = spread_on_large_graph(
        graph, validation, max(1 - restart, recipe.spreading_mu), probes
    )
    release_freed_memory()
    floor = 1e-6 * on_probes.mean()  # a node that no label reaches gets equal probabilities
    factors = class_factors(normalize_classes_(on_probes + floor), problem.priors, problem.balance)
    targets = _sharpened(scores.add_(floor).mul_(factors[0]))
    held_out = _sharpened((held_out + floor) * factors[validation.fit_of_label, :, 0].T)
    context.progress(9, 10)

    student = _student(linked, targets, problem.n_rows, rng)
    proba = _on_rows(problem, linked, student, targets)
    title, ones = "spreading over all rows", torch.ones_like(factors)
    return [
        Scores.from_proba(title, student, proba, held_out, ones, validation, recipe.all_rows_prior)
    ]


def _sharpened(scores: Tensor) -> Tensor:
    """Overwrite scores, (c, n), and return them as probabilities, (n, c)."""
    return normalize_classes_(normalize_classes_(scores).pow_(_POWER)).T


def _link(problem: Problem, rng: np.random.Generator) -> AllRows | None:
    """Project and link as many rows as the graph takes: the labeled, and others at random."""
    assert problem.data is not None
    recipe, context, others = problem.recipe, problem.context, problem.others
    x, device = as_matrix(problem.data.x), problem.priors.device
    projection = _fit_projection(problem, x[problem.prepared.nodes.sample_rows.cpu().numpy()])
    project = moved_to(CPU, projection)
    room = min(recipe.graph_rows, recipe.graph_probabilities // len(problem.priors))
    members = np.arange(x.shape[0])
    if len(members) > room:
        labeled = problem.validation.labeled.indices.cpu().numpy()
        members = np.union1d(labeled, rng.choice(members, room, replace=False))
    blocks = [*_by_blocks(project, x, members, context)]
    if others and len(members) < room:
        blocks += others.project(project, room - len(members), context.portion(0, 0.3).progress)
    stacked = Matrix.stack(_consumed(blocks), sum(map(len, blocks)))
    assert stacked is not None
    nodes, places = deduplicate(stacked.to(device))
    del stacked

    k, search = recipe.graph_k, problem.settings.search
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
    node_of_row = places.new_full((x.shape[0],), -1)
    node_of_row[members] = inverse_order(order)[places[: len(members)]]
    return AllRows(projection, graph, node_of_row)


def _by_blocks(
    function: Callable[[Any], Matrix], x: Any, rows: np.ndarray, context: FitContext
) -> Iterator[Matrix]:
    """Apply the function to these ascending rows, on threads."""

    def apply(span: slice) -> Matrix:
        return function(x[span] if len(rows) == x.shape[0] else x[rows[span]])

    with thread_pool(FitContext(context.workers), CPU) as parallel_map:
        yield from parallel_map(apply, row_blocks(len(rows), 1, _BLOCK_ROWS))


def _consumed(blocks: list[Matrix]) -> Iterator[Matrix]:
    while blocks:
        yield blocks.pop(0)


def _on_rows(problem: Problem, linked: AllRows, student: GraphStudent, targets: Tensor) -> Tensor:
    """Return the student's probabilities, (c, rows), or their mean with the graph's if it has all.

    Otherwise most rows have only the student's, so the calibration must be that of those.
    """
    assert problem.data is not None
    if problem.others or (linked.node_of_row < 0).any():
        project = moved_to(CPU, linked.projection)
        x = as_matrix(problem.data.x)
        blocks = _by_blocks(project, x, np.arange(x.shape[0]), problem.context)
        return torch.cat([student.predict_proba(block).T for block in blocks], 1)
    nodes, proba = linked.graph.index.rows, []
    for own in linked.node_of_row.split(_BLOCK_ROWS):
        proba.append(student.predict_proba(nodes.take(own)).lerp_(targets[own], 0.5).T)
    return torch.cat(proba, 1)


def _fit_projection(problem: Problem, x: Any) -> GraphProjection:
    """Keep few rows or columns as they are, unless whitening earned more weight on the sample."""
    inputs, recipe, fractions = problem.network_inputs, problem.recipe, problem.view_fractions
    assert inputs is not None
    if inputs.is_sparse and problem.n_rows <= recipe.max_sparse_graph_rows:
        return GraphProjection(inputs, None)
    m, device = len(inputs.kept), problem.priors.device
    whitens = inputs.is_sparse or fractions["whitened"] > fractions["shaped"]
    most = int(np.clip(recipe.graph_values // problem.n_rows, recipe.graph_rank, RANK))
    if m <= most and not whitens:
        return GraphProjection(inputs, torch.eye(inputs.width + 1, m, device=device))
    sample = inputs(x if inputs.is_sparse else x[::2])[0]
    sample = sample if sample.is_sparse else Matrix(sample.values[:, :m].contiguous(), m)
    rank = recipe.graph_rank if whitens and not sample.is_sparse else most
    means, directions, sizes = principal_components(sample, rank, problem.inputs.seed)
    if whitens:
        directions = directions / (sizes / sizes[0].clamp(min=1e-30)).clamp(min=0.02).sqrt()
    layer = torch.zeros(inputs.width + 1, directions.shape[1])
    layer[:m], layer[-1] = directions, -means @ directions
    return GraphProjection(inputs, layer.to(device), layer.shape[1] >= MIN_FEATURES_TO_NORMALIZE)


def _student(
    linked: AllRows, targets: Tensor, n_rows: int, rng: np.random.Generator
) -> GraphStudent:
    """Train on scaled nodes, and then move the scale into the first layer."""
    nodes = linked.graph.index.rows
    steps = int(np.clip(_STEPS_PER_ROOT * n_rows**0.5, _MIN_STEPS, _MAX_STEPS))
    steps *= _MORE_STEPS if n_rows > 1.5 * len(nodes) else 1
    drawn, batches = np.unique(
        rng.integers(len(nodes), size=(steps, BATCH_ROWS)), return_inverse=True
    )
    rows = torch.from_numpy(drawn).to(targets.device)
    mean_square = float(nodes.evenly_spaced(1000).squared().row_sums().median())
    gain = (min(nodes.n_features, 32) / (mean_square or 1)) ** 0.5
    inputs = nodes.take(rows)
    inputs.values.mul_(gain)
    layers = initial_layers(
        inputs, (*(_SPARSE_WIDTHS if nodes.is_sparse else _WIDTHS), targets.shape[1]), rng
    )
    layers = trained(layers, inputs, targets[rows], batches)
    layers[0][:-1] *= gain
    return GraphStudent(linked.projection, layers, linked.graph.index.recall)


def _spreading_seconds(problem: Problem, n: int) -> float:
    """Time the sample's spreading. A graph that outgrows the cache takes thrice as long a row."""
    graph, nodes = problem.prepared.graphs["whitened"], problem.prepared.nodes
    node_of_row = nodes.sample_nodes.new_zeros(problem.n_rows)  # any node will do for the others
    node_of_row[nodes.sample_rows] = nodes.sample_nodes
    began = time.perf_counter()
    spread_labels(graph, problem.validation.mapped(node_of_row), problem.recipe.spreading_mu).cpu()
    return 3 * (time.perf_counter() - began) * n / len(graph.degrees)
