"""Each row's nearest rows: the choice between the exact search and `clusters`, and its time."""

import math
import time
import warnings
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from dagefast.core.context import FitContext, Mapper, thread_pool
from dagefast.exceptions import DagefastWarning
from dagefast.graph.clusters import Clusters
from dagefast.matrix import Matrix
from dagefast.ops.devices import kernel_threads
from dagefast.ops.kernels.edge_distances import edge_distances
from dagefast.ops.kernels.knn import knn
from dagefast.utils.validation import require_choice

Search = Literal["auto", "exact", "approximate"]

APPROXIMATE_FROM = 100_000  # rows on the CPU, where the exact search takes a few seconds
_MIN_FOR_CLUSTERS = 2000  # rows
# So many of the true neighbours must share a cluster with their row. The round then finds half of
# the rest. Fewer do where a network smooths the graph's labels.
_SHARED, _SHARED_IF_SMOOTHED = 0.94, 0.75
_TESTED_ROWS = 400  # so many choose the overlap, and as many others measure the recall
_BREAK_EVEN_ROWS = 30_000  # where the two searches take equally long
_STRIDE_ON_GPU = 8  # it needs a large sample to show its speed
_MIN_SECONDS_TO_WARN = 30
# An estimate under a time limit takes at most a 36th of the search, and a moment at any size.
_MIN_STRIDE, _ROWS_TO_TIME = 6, 15_000


class Neighbours(NamedTuple):
    """Each row's nearest rows."""

    indices: Tensor  # (n, k) nearest first
    distances: Tensor  # (n, k) squared, and always exact
    recall: float | None = None  # the fraction of the true neighbours among them; None: all


def check_search(search: Any) -> Search:
    """Return the argument `neighbours`, if it names a search."""
    return require_choice(search, "neighbours", get_args(Search))


def nearest_rows(rows: Matrix, weights: Tensor | None, k: int, search: Search) -> Neighbours:
    """Return `find_neighbours`, with fewer than k where the rows are few. None weighs all alike."""
    weights = rows.values.new_ones(rows.n_features) if weights is None else weights
    if len(rows) > 1:
        return find_neighbours(rows, weights, min(k, len(rows) - 1), search)
    return Neighbours(weights.new_zeros(1, 0, dtype=torch.int64), weights.new_ones(1, 1))


def nearest_in_own_order(
    rows: Matrix, k: int, search: Search, mapper: Mapper | None
) -> tuple[Tensor, Neighbours]:
    """Return an order of the rows that suits a large graph, and `nearest_rows` for the rows in it.

    `mapper` runs the tasks of an approximate search, in place of this machine's threads.
    """
    if _is_approximate(rows, search):
        return _approximate(
            rows, rows.values.new_ones(rows.n_features), k, _SHARED_IF_SMOOTHED, mapper
        )
    return torch.arange(len(rows), device=rows.values.device), nearest_rows(rows, None, k, search)


def find_neighbours(rows: Matrix, weights: Tensor, k: int, search: Search) -> Neighbours:
    """Return each row's k nearest other rows, under the feature weights."""
    if _is_approximate(rows, search):
        order, found = _approximate(rows, weights, k, _SHARED, None)
        place = inverse_order(order)
        return Neighbours(order[found.indices[place]], found.distances[place], found.recall)
    if search == "auto" and len(rows) >= APPROXIMATE_FROM:
        _warn_of_wait(rows, weights, k)
    return Neighbours(*knn(rows.parts, [], weights, k))


def nearest_candidates(
    rows: Matrix, queries: Matrix, candidates: Tensor, weights: Tensor, k: int
) -> Neighbours:
    """Return each query's k nearest among its `candidates`, (queries, m), which number `rows`."""
    heads = torch.arange(len(queries), dtype=torch.int32, device=candidates.device)
    ends = heads[:, None].expand_as(candidates).flatten(), candidates.int().flatten()
    distances = edge_distances(queries.parts, rows.parts, *ends, weights)
    distances, order = distances.view(candidates.shape).topk(k, largest=False)
    return Neighbours(candidates.gather(1, order), distances)


def _is_approximate(rows: Matrix, search: Search) -> bool:
    if rows.is_sparse:
        return False
    if search == "auto":
        # That size holds for the CPU. A GPU keeps to the exact search, and warns of a long wait.
        return len(rows) >= APPROXIMATE_FROM and not rows.values.is_cuda
    return search == "approximate" and len(rows) >= _MIN_FOR_CLUSTERS


def _approximate(
    rows: Matrix, weights: Tensor, k: int, shared: float, mapper: Mapper | None
) -> tuple[Tensor, Neighbours]:
    # The seed is fixed, so that the graph depends on the rows and weights alone.
    rng, x = np.random.default_rng(0), rows.values
    clusters = Clusters.fit(x, weights, rng)
    tested = torch.from_numpy(rng.choice(len(x), 2 * _TESTED_ROWS, replace=False)).to(x.device)
    truth = _true_neighbours(rows, weights, tested, k).indices
    overlap = clusters.overlap_needed(x[tested[::2]], x[truth[::2]], shared)
    threads = thread_pool(FitContext(kernel_threads()), x.device)
    with nullcontext(mapper) if mapper else threads as parallel_map:
        order, indices, distances = clusters.search(x, k, overlap, parallel_map)
    indices, place = indices.long(), inverse_order(order)
    if len(short := distances[:, -1].isinf().nonzero()[:, 0]):
        exact = _true_neighbours(rows, weights, order[short], k)
        indices[short], distances[short] = place[exact.indices], exact.distances
    measured = recall(indices[place[tested[1::2]]], place[truth[1::2]])
    return order, Neighbours(indices, distances, measured)


def inverse_order(order: Tensor) -> Tensor:
    """Return each row's place in an order."""
    return torch.empty_like(order).index_put_(
        (order,), torch.arange(len(order), device=order.device)
    )


def _true_neighbours(rows: Matrix, weights: Tensor, ids: Tensor, k: int) -> Neighbours:
    indices, distances = knn(rows.parts, rows.take(ids).parts, weights, k + 1)
    others = (indices == ids[:, None]).byte().argsort(stable=True)[:, :k]
    return Neighbours(indices.gather(1, others), distances.gather(1, others))


def recall(found: Tensor, truth: Tensor) -> float:
    """Return the fraction of the true neighbours, (n, k), that are among those found, (n, m)."""
    return float((truth[:, :, None] == found[:, None]).any(2).double().mean())


def search_seconds(rows: Matrix, k: int, search: Search) -> float:
    """Estimate the time of `find_neighbours` from a search among a few of the rows."""
    weights = rows.values.new_ones(rows.n_features)
    seconds = _exact_seconds(rows, weights, k, stride=max(_MIN_STRIDE, len(rows) // _ROWS_TO_TIME))
    if _is_approximate(rows, search) and len(rows) > _BREAK_EVEN_ROWS:
        # The clusters' time grows with the rows to the power 1.5.
        return seconds * math.sqrt(_BREAK_EVEN_ROWS / len(rows))
    return seconds


def _exact_seconds(rows: Matrix, weights: Tensor, k: int, stride: int) -> float:
    """Time a search among evenly spaced rows. The time grows with their square."""
    some = rows.take(torch.arange(0, len(rows), stride, device=weights.device))
    if len(some) <= k:
        return 0
    began = time.perf_counter()
    knn(some.parts, [], weights, k)[0].cpu()
    return (time.perf_counter() - began) * (len(rows) / len(some)) ** 2


def _warn_of_wait(rows: Matrix, weights: Tensor, k: int) -> None:
    stride = _STRIDE_ON_GPU if weights.is_cuda else 1 + len(rows) // 30_000
    seconds = _exact_seconds(rows, weights, k, stride)
    if seconds < _MIN_SECONDS_TO_WARN:
        return
    wait = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    advice = "" if rows.is_sparse else "; neighbours='approximate' may be quicker"
    message = f"the exact neighbour search among {len(rows):,} rows will take about {wait}{advice}"
    warnings.warn(message, DagefastWarning, stacklevel=2)
