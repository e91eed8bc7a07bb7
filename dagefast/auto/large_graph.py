"""The rows of a large fit's graph, and the network that learns its labels.

The network smooths those labels, and gives them to other rows without a search.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.mlp import BATCH_ROWS, initial_layers, trained
from dagefast.auto.prepare import AllRows
from dagefast.auto.problem import Problem
from dagefast.core.context import FitContext, thread_pool
from dagefast.encode.inputs import as_matrix
from dagefast.encode.standardize import MIN_FEATURES_TO_NORMALIZE
from dagefast.encode.statistics import principal_components
from dagefast.matrix import Matrix, row_blocks
from dagefast.model.predictors import GraphProjection, GraphStudent
from dagefast.model.views import RANK
from dagefast.ops.devices import CPU, moved_to

_WIDTHS = 256, 128
_STEPS_PER_ROOT, _MIN_STEPS, _MAX_STEPS = 2.5, 500, 10_000  # of the number of rows
_MORE_STEPS = 3  # where most rows are not in the graph, and have only the student's labels
_MIN_SIZE = 0.02  # of a component beside the first, below which whitening would magnify noise
_BLOCK_ROWS = 8192


def fit_projection(problem: Problem) -> GraphProjection:
    """Take the sample's principal components, or few dense columns as they are."""
    assert problem.data is not None
    assert problem.ensemble is not None
    assert problem.ensemble.stand_in is not None
    inputs, recipe, device = problem.ensemble.stand_in.inputs, problem.recipe, problem.priors.device
    m, whitens = len(inputs.kept), problem.prefers_whitened or inputs.is_sparse
    most = int(np.clip(recipe.graph_values // problem.n_rows, recipe.graph_rank, RANK))
    if m <= most and not whitens:
        return GraphProjection(inputs, torch.eye(inputs.width + 1, m, device=device))
    rows = problem.prepared.nodes.sample_rows.cpu().numpy()
    sample = inputs(as_matrix(problem.data.x)[rows if inputs.is_sparse else rows[::2]])[0]
    sample = sample if sample.is_sparse else Matrix(sample.values[:, :m].contiguous(), m)
    rank = recipe.graph_rank if whitens and not sample.is_sparse else most
    means, directions, sizes = principal_components(sample, rank, problem.inputs.seed)
    if whitens:  # half way, as in the ensemble's view
        directions = directions / (sizes / sizes[0].clamp(min=1e-30)).clamp(min=_MIN_SIZE).sqrt()
    layer = torch.zeros(inputs.width + 1, directions.shape[1])
    layer[:m], layer[-1] = directions, -means @ directions
    return GraphProjection(inputs, layer.to(device), layer.shape[1] >= MIN_FEATURES_TO_NORMALIZE)


def choose_members(problem: Problem, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return the fit's own rows in the graph, all labeled ones among them, and the room left."""
    assert problem.data is not None
    recipe, members = problem.recipe, np.arange(len(problem.data))
    room = min(recipe.graph_rows, recipe.graph_probabilities // len(problem.priors))
    if len(members) <= room:
        return members, room - len(members)
    labeled = problem.validation.labeled.indices.cpu().numpy()
    return np.union1d(labeled, rng.choice(members, room, replace=False)), 0


def project(
    problem: Problem, projection: GraphProjection, members: np.ndarray, n_others: int
) -> list[Matrix]:
    """Return blocks of the members, and then of at most so many rows that the fit does not hold."""
    on_host = moved_to(CPU, projection)
    blocks = list(_by_blocks(problem, on_host, members))
    if problem.others and n_others:
        blocks += problem.others.project(
            on_host, n_others, problem.context.portion(0, 0.3).progress
        )
    return blocks


def _by_blocks(problem: Problem, projection: GraphProjection, rows: np.ndarray) -> Iterator[Matrix]:
    """Project these ascending rows, on threads."""
    assert problem.data is not None
    x = as_matrix(problem.data.x)

    def apply(span: slice) -> Matrix:
        return projection(x[span] if len(rows) == x.shape[0] else x[rows[span]])

    with thread_pool(FitContext(problem.context.workers), CPU) as parallel_map:
        yield from parallel_map(apply, row_blocks(len(rows), 1, _BLOCK_ROWS))


def fit_student(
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
    layers = initial_layers(inputs, (*_WIDTHS, targets.shape[1]), rng)
    layers = trained(layers, inputs, targets[rows], batches.reshape(steps, BATCH_ROWS))
    layers[0][:-1] *= gain
    return GraphStudent(linked.projection, layers, linked.graph.index.recall)


def on_rows(problem: Problem, linked: AllRows, student: GraphStudent, targets: Tensor) -> Tensor:
    """Return the student's probabilities, (c, rows), or their mean with the graph's if it has all.

    Otherwise most rows have only the student's, so the calibration must be that of those.
    """
    if problem.others or (linked.node_of_row < 0).any():
        rows = np.arange(len(linked.node_of_row))
        blocks = _by_blocks(problem, moved_to(CPU, linked.projection), rows)
        return torch.cat([student.predict_proba(block).T for block in blocks], 1)
    nodes, proba = linked.graph.index.rows, []
    for own in linked.node_of_row.split(_BLOCK_ROWS):
        proba.append(student.predict_proba(nodes.take(own)).lerp_(targets[own], 0.5).T)
    return torch.cat(proba, 1)
