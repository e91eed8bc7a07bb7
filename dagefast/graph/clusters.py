"""Approximate neighbours, by an exact search within overlapping clusters.

Each row belongs to the clusters of its few nearest centroids. A cluster's rows are searched among
themselves, which is a task that needs no other rows. The lists are then merged, and improved by a
round among the neighbours' neighbours.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from dagefast.core.context import Mapper
from dagefast.matrix import row_blocks
from dagefast.ops.devices import kernel_threads
from dagefast.ops.kernels.knn import knn
from dagefast.ops.kernels.refine_neighbours import refine_neighbours

_ROWS_PER_CENTROID, _KMEANS_STEPS = 25, 3  # better centroids save less time than they take
_MAX_OVERLAP = 8  # the time grows with its square
_SPARE_NEIGHBOURS = 4  # lists of k alone would lead the round to too few rows
_VALUES_IN_TASK = 2**20


@dataclass(frozen=True)
class Clusters:
    """Centroids that divide dense rows under the feature weights."""

    centroids: Tensor  # (clusters, d)
    weights: Tensor  # (d,)

    @classmethod
    def fit(cls, rows: Tensor, weights: Tensor, rng: np.random.Generator) -> "Clusters":
        """Take random rows, and where faiss is installed, move them by its k-means on a sample."""
        count, roots = int(min(2 * math.sqrt(len(rows)), len(rows) / 40)), weights.sqrt()
        drawn = rng.choice(len(rows), _ROWS_PER_CENTROID * count, replace=False)
        sample = rows[torch.from_numpy(drawn).to(rows.device)]
        if not find_spec("faiss"):
            return cls(sample[:count], weights)
        centroids = torch.from_numpy(_kmeans((sample * roots).cpu().numpy(), count)).to(roots)
        return cls(centroids / roots.where(roots > 0, 1), weights)

    def nearest(self, count: int, rows: Tensor) -> Tensor:
        """Return each row's nearest clusters, (rows, count) int32."""
        return knn([self.centroids], [rows], self.weights, count)[0].int()

    def overlap_needed(self, rows: Tensor, neighbours: Tensor, fraction: float) -> int:
        """Return in how many clusters rows, (m, d), meet this fraction of theirs, (m, k, d)."""
        most = min(_MAX_OVERLAP, len(self.centroids))
        own, others = self.nearest(most, rows), self.nearest(most, neighbours.flatten(0, 1))
        is_shared = own[:, None, :, None] == others.view(len(rows), -1, 1, most)
        enough = (
            count
            for count in range(2, most)
            if is_shared[..., :count, :count].flatten(2).any(2).float().mean() >= fraction
        )
        return next(enough, most)

    def search(
        self, rows: Tensor, k: int, overlap: int, mapper: Mapper
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sort the rows by their nearest clusters, so that neighbours lie near in memory too.

        Returns that order, and the results of `refine_neighbours` for the rows in it.
        """
        spans = row_blocks(len(rows), rows.shape[1], _VALUES_IN_TASK)
        blocks = (rows[span].clone() for span in spans)  # a pickled view would take all rows along
        clusters = torch.cat(list(mapper(partial(self.nearest, overlap), blocks)))
        order = clusters[:, 0].argsort(stable=True)
        rows, clusters, length = (
            rows.index_select(0, order),
            clusters[order].flatten(),
            k + _SPARE_NEIGHBOURS,
        )

        memberships, sizes = clusters.argsort(stable=True), clusters.bincount().tolist()
        groups = list(_groups(sizes, _VALUES_IN_TASK // rows.shape[1]))
        parts = memberships.split([sum(group) for group in groups])
        tasks = (
            (rows.index_select(0, part // overlap), own)
            for part, own in zip(parts, groups, strict=True)
        )
        candidates = clusters.new_empty(len(clusters), k)
        found = mapper(partial(_search_clusters, self.weights, k), tasks)
        for part, places in zip(parts, found, strict=True):
            candidates[part] = (part // overlap).int()[places].where(places >= 0, -1)

        del memberships, parts
        candidates = candidates.view(len(rows), -1)
        candidates = refine_neighbours(rows, self.weights, candidates, False, length)[0]
        indices, distances = refine_neighbours(rows, self.weights, candidates, True, k)
        return order, indices, distances


def _groups(sizes: list[int], most: int) -> Iterator[list[int]]:
    """Divide the clusters' sizes into runs of about `most` rows."""
    group, total = [], 0
    for size in sizes:
        group.append(size)
        if (total := total + size) >= most:
            yield group
            group, total = [], 0
    if total:
        yield group


def _search_clusters(weights: Tensor, k: int, task: tuple[Tensor, list[int]]) -> Tensor:
    """Take clusters' rows, one after another, and their sizes. Return places there, or -1."""
    (rows, sizes), start = task, 0
    places = rows.new_full((len(rows), k), -1, dtype=torch.int32)
    for size in sizes:
        if (count := min(k, size - 1)) > 0:
            own = slice(start, start + size)
            places[own, :count] = start + knn([rows[own]], [], weights, count)[0]
        start += size
    return places


def _kmeans(sample: np.ndarray, count: int) -> np.ndarray:
    """Run it on the kernels' threads. faiss may share its OpenMP setting with torch."""
    import faiss

    outer = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(kernel_threads())
    try:
        kmeans = faiss.Kmeans(
            sample.shape[1], count, niter=_KMEANS_STEPS, min_points_per_centroid=1
        )
        kmeans.train(sample)
    finally:
        faiss.omp_set_num_threads(outer)
    return np.asarray(kmeans.centroids)
