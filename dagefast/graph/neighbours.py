"""Each row's nearest rows: exact, or from inverted lists (IVF; Sivic and Zisserman, 2003).

Each row is on the list of its nearest centroid, and probes the lists of its nearest few. faiss
finds the centroids. A list is then searched exactly, by all rows that probe it at once.
"""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from dagefast.core.context import FitContext, thread_pool
from dagefast.exceptions import DagefastWarning
from dagefast.matrix import Matrix
from dagefast.ops.devices import kernel_threads
from dagefast.ops.kernels.edge_distances import edge_distances
from dagefast.ops.kernels.knn import knn
from dagefast.utils.validation import how_to_install, require, require_choice

_WANTED_RECALL = 0.96
_ROWS_PER_CENTROID, _KMEANS_STEPS = 40, 4  # better centroids save less time than they take
_MAX_PROBED = 0.05  # of the lists; beyond it, the exact search is about as quick
_MIN_MAX_PROBES = 64
# Beyond a row's nearest lists, one list seldom holds more than half of its neighbours.
_NEAR_PROBES = 2
_PROBES_AT_ONCE = 8  # bounds the memory of sorting the probes by their list
_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class InvertedLists:
    """Dense rows, and centroids that divide them under the feature weights."""

    rows: Tensor  # (n, d)
    weights: Tensor  # (d,)
    centroids: Tensor  # (lists, d)

    @classmethod
    def fit(cls, rows: Matrix, weights: Tensor, rng: np.random.Generator) -> "InvertedLists":
        """Run k-means on a sample."""
        n, roots = len(rows), weights.sqrt()
        count = int(min(2 * math.sqrt(n), n / _ROWS_PER_CENTROID))
        sample = torch.from_numpy(rng.permutation(n)[: _ROWS_PER_CENTROID * count])
        with _faiss() as faiss:
            kmeans = faiss.Kmeans(rows.n_features, count, niter=_KMEANS_STEPS)
            kmeans.train((rows.values[sample.to(roots.device)] * roots).cpu().numpy())
        centroids = torch.from_numpy(kmeans.centroids).to(roots) / roots.where(roots > 0, 1)
        return cls(rows.values, weights, centroids)

    def probes_needed(self, ids: Tensor, truth: Tensor) -> int | None:
        """Return how many lists these rows must probe to find most true neighbours, (rows, k).

        None where that is too many: the rows have too little structure.
        """
        count, k = len(self.centroids), truth.shape[1]
        most = min(count, max(int(_MAX_PROBED * count), _MIN_MAX_PROBES))
        probed = self._nearest_lists(self.rows[ids], most)
        listed = self._nearest_lists(self.rows[truth.flatten()], 1).view(*truth.shape, 1)
        found = (listed == probed[:, None]).sum(1)  # (rows, most)
        found[:, _NEAR_PROBES:].clamp_(max=_taken_from_far_list(k))
        recalls = found.double().mean(0).cumsum(0) / k
        needed = 1 + int((recalls < _WANTED_RECALL).sum())
        return needed if needed <= most else None

    def search(self, k: int, probes: int) -> tuple[Tensor, Tensor]:
        """Return each row's k nearest others in its lists, and their exact squared distances.

        Where the lists hold too few rows, the last distances are infinite.
        """
        probed = torch.cat([self._nearest_lists(x, probes) for x in self.rows.split(_BLOCK_ROWS)])
        members = self._by_list(probed[:, :1])
        indices = members[0].new_zeros(len(self.rows), k)
        distances = self.rows.new_full(indices.shape, torch.inf)

        def search_own(ids: Tensor) -> None:
            if (count := min(k, len(ids) - 1)) > 0:
                places, distances[ids, :count] = knn([self.rows[ids]], [], self.weights, count)
                indices[ids, :count] = ids[places]

        def search_other(job: tuple[Tensor, Tensor, int]) -> tuple[Tensor, Tensor, Tensor]:
            ids, queries, count = job
            places, found = knn([self.rows[ids]], [self.rows[queries]], self.weights, count)
            return queries, ids[places], found

        with thread_pool(FitContext(kernel_threads()), self.rows.device) as parallel_map:
            list(parallel_map(search_own, members))
            for some, count in _groups_of_probes(probed, k):
                jobs = [
                    (ids, queries, min(count, len(ids)))
                    for ids, queries in zip(members, self._by_list(some), strict=True)
                    if len(ids) and len(queries)
                ]
                # In the lists' order, so that the threads cannot decide a tie.
                for result in parallel_map(search_other, jobs):
                    _merge(indices, distances, *result)
        return indices, distances

    def _nearest_lists(self, queries: Tensor, count: int) -> Tensor:
        return knn([self.centroids], [queries], self.weights, count)[0].int()

    def _by_list(self, probed: Tensor) -> list[Tensor]:
        """Return, for each list, the rows that have it among `probed`, (n, some)."""
        lists = probed.flatten()
        counts = lists.bincount(minlength=len(self.centroids)).tolist()
        rows = lists.argsort(stable=True).div_(probed.shape[1], rounding_mode="floor")
        return list(rows.split(counts))


def _taken_from_far_list(k: int) -> int:
    return (k + 1) // 2


def _groups_of_probes(probed: Tensor, k: int) -> Iterator[tuple[Tensor, int]]:
    """Yield the probes after each row's own list, with the neighbours to take from each."""
    if probed.shape[1] > 1:
        yield probed[:, 1:_NEAR_PROBES], k
    for start in range(_NEAR_PROBES, probed.shape[1], _PROBES_AT_ONCE):
        yield probed[:, start : start + _PROBES_AT_ONCE], _taken_from_far_list(k)


def _merge(
    indices: Tensor, distances: Tensor, rows: Tensor, new_indices: Tensor, new_distances: Tensor
) -> None:
    """Keep the nearest of the old and the new neighbours of these distinct rows."""
    gains = (new_distances[:, 0] < distances[:, -1][rows]).nonzero()[:, 0]
    rows, k = rows[gains], indices.shape[1]
    both, order = torch.cat([distances[rows], new_distances[gains]], 1).sort(stable=True)
    indices[rows] = torch.cat([indices[rows], new_indices[gains]], 1).gather(1, order[:, :k])
    distances[rows] = both[:, :k]


@contextmanager
def _faiss() -> Iterator[Any]:
    """Yield faiss with the kernels' thread count. It may share its OpenMP setting with torch."""
    faiss = require("faiss", "faiss", "an approximate search")
    outer = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(kernel_threads())
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(outer)


# The choice of a search, and its time.

Search = Literal["auto", "exact", "approximate"]

APPROXIMATE_FROM = 200_000  # rows on the CPU; docs/benchmarks/scale.md has the measurement
_MIN_FOR_LISTS = 2000  # rows
_TESTED_ROWS = 1000  # so many choose the number of probes, and as many others measure the recall
_BREAK_EVEN_ROWS = 50_000  # where the two searches take equally long
# A GPU needs a large sample to show its speed, and is mostly done before a warning is read.
_STRIDE_ON_GPU, _MIN_SECONDS_ON_GPU = 8, 30
# An estimate under a time limit takes at most a 36th of the search, and a moment at any size.
_MIN_STRIDE, _ROWS_TO_TIME = 6, 15_000


class Neighbours(NamedTuple):
    """Each row's nearest rows."""

    indices: Tensor  # (n, k) nearest first
    distances: Tensor  # (n, k) squared, and always exact
    recall: float | None = None  # the fraction of the true neighbours among them; None: all


def check_search(search: Any) -> Search:
    """Return the argument `neighbours`, if it names a search that can run."""
    require_choice(search, "neighbours", get_args(Search))
    if search == "approximate":
        require("faiss", "faiss", "an approximate search")
    return search


def nearest_rows(rows: Matrix, weights: Tensor | None, k: int, search: Search) -> Neighbours:
    """Return `find_neighbours`, with fewer than k where the rows are few. None weighs all alike."""
    weights = rows.values.new_ones(rows.n_features) if weights is None else weights
    if len(rows) > 1:
        return find_neighbours(rows, weights, min(k, len(rows) - 1), search)
    return Neighbours(weights.new_zeros(1, 0, dtype=torch.int64), weights.new_ones(1, 1))


def find_neighbours(rows: Matrix, weights: Tensor, k: int, search: Search) -> Neighbours:
    """Return each row's k nearest other rows, under the feature weights."""
    if _is_approximate(rows, search):
        if found := _approximate(rows, weights, k):
            return found
    elif search == "auto" and len(rows) >= APPROXIMATE_FROM:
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
        return (
            len(rows) >= APPROXIMATE_FROM and not rows.values.is_cuda and bool(find_spec("faiss"))
        )
    return search == "approximate" and len(rows) >= _MIN_FOR_LISTS


def _approximate(rows: Matrix, weights: Tensor, k: int) -> Neighbours | None:
    """Search inverted lists, or return None where the rows have too little structure for them."""
    # The seed is fixed, so that the graph depends on the rows and weights alone.
    rng = np.random.default_rng(0)
    lists = InvertedLists.fit(rows, weights, rng)
    tested = torch.from_numpy(rng.permutation(len(rows))[: 2 * _TESTED_ROWS]).to(weights.device)
    truth = _true_neighbours(rows, weights, tested, k).indices
    probes = lists.probes_needed(tested[::2], truth[::2])
    if probes is None:
        return None
    indices, distances = lists.search(k, probes)
    if len(short := distances[:, -1].isinf().nonzero()[:, 0]):
        indices[short], distances[short], _ = _true_neighbours(rows, weights, short, k)
    return Neighbours(indices, distances, recall(indices[tested[1::2]], truth[1::2]))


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
        # The lists' time grows with the rows to the power 1.5.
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
    if weights.is_cuda and seconds < _MIN_SECONDS_ON_GPU:
        return
    wait = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    advice = "" if rows.csr_index else f"; faiss speeds it up: {how_to_install('faiss')}"
    if advice and weights.is_cuda:
        advice = "; neighbours='approximate' may be quicker"
    message = f"the exact neighbour search among {len(rows):,} rows will take about {wait}{advice}"
    warnings.warn(message, DagefastWarning, stacklevel=2)
