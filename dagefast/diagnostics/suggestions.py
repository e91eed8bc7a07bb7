"""Active learning: the rows most worth a label, by greedy weighted facility location."""

import heapq
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dagefast.graph.knn_graph import RBFAffinity, WeightedGraph
from dagefast.matrix import Matrix, cached_blocks
from dagefast.ops.kernels.knn import knn
from dagefast.store.schema import stored

MAX_ROWS = 10_000  # that are linked into a graph; callers sample larger data
_MAX_POOL = 4000  # nodes, of which all pairwise distances are held
# The rows are first averaged over their graph, so that distances follow its clusters.
_K = 8
_AFFINITY = RBFAffinity(gamma=6.2)
_SMOOTHING_MU = 0.8
_MAX_DISTANCE = 0.7  # of the mean one: a label says nothing beyond it, so outliers gain no more
_MIN_UNCERTAINTY = 0.005  # a confident region without a label near it may be confidently wrong
_MIN_DISAGREEMENT = 0.002  # learners that agree far from any label may all be wrong
# Disagreement counts for more than uncertainty: where classes overlap, no label removes the latter.
_DISAGREEMENT_WEIGHT = 2
_MIN_PERIOD = 4  # of the random rows. With more of them, a rare class gets too few labels.


def _uncertainty(confidence: np.ndarray) -> np.ndarray:
    """Return the square of the least-confidence score."""
    return (1 - confidence + _MIN_UNCERTAINTY) ** 2


@dataclass(frozen=True)
class Facilities:
    """Rows as candidates for a label, and their distances. None of this depends on the labels."""

    points: Tensor  # (rows, d) on the host
    pool: np.ndarray  # the candidates, in a random order
    distances: Tensor  # (pool, pool)
    max_distance: float

    @classmethod
    def of(cls, rows: Matrix, seed: int) -> "Facilities":
        """Average the rows over their graph, and measure a sample of them."""
        graph = WeightedGraph.build(rows, _K, _AFFINITY)
        points = graph.average(rows.values, _SMOOTHING_MU, 1e-4).cpu()
        pool = np.random.default_rng(seed).permutation(len(rows))[:_MAX_POOL]
        distances = torch.cdist(points[pool], points[pool])
        return cls(points, pool, distances, _MAX_DISTANCE * float(distances.mean()))

    def select(
        self,
        count: int,
        weights: Tensor,
        labeled: np.ndarray | None = None,
        clusters: list[np.ndarray] | None = None,
    ) -> list[int]:
        """Choose at most `count` of the rows. The medoid of each of the `clusters` comes first.

        Each further choice is the row that most shortens the weighted sum of the rows' distances to
        a label, found by the lazy greedy algorithm (Minoux, 1978). So a list begins with every
        shorter list.
        """
        points, pool, chosen = self.points, self.pool, []
        for cluster in (clusters or [])[:count]:
            to_centre = (points[cluster] - points[cluster].mean(0)).norm(dim=1)
            chosen.append(int(cluster[int(to_centre.argmin())]))

        known = np.r_[[] if labeled is None else labeled, chosen].astype(np.int64)
        to_label = torch.full((len(pool),), self.max_distance)
        if len(known):
            squares = knn([points[known]], [points[pool]], torch.ones(points.shape[1]), 1)[1]
            to_label = squares[:, 0].sqrt().clamp(max=self.max_distance)
        weights = weights.cpu()[pool].float()

        def gains(distances: Tensor) -> Tensor:
            return (to_label - distances).clamp_(min=0) @ weights

        # Gains only shrink, so a stale one is an upper bound, and few need to be computed again.
        first = torch.cat([gains(self.distances[span]) for span in cached_blocks(self.distances)])
        candidates = np.flatnonzero(~np.isin(pool, known))
        heap = list(zip((-first[candidates]).tolist(), candidates.tolist(), strict=True))
        heapq.heapify(heap)
        while heap and len(chosen) < count:
            i = heapq.heappop(heap)[1]
            gain = float(gains(self.distances[i]))
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, i))
            else:
                chosen.append(int(pool[i]))
                to_label = to_label.minimum(self.distances[i])
        return chosen


def query_by_probability(proba: np.ndarray, labeled: np.ndarray, count: int) -> np.ndarray:
    """Choose uncertain rows that differ in their probabilities, by the Hellinger distance."""
    confidence = proba.max(axis=1)
    others = np.setdiff1d(np.arange(len(proba)), labeled)
    sample = np.random.default_rng(0).permutation(others)[:MAX_ROWS]
    by_confidence = others[np.argsort(confidence[others], kind="stable")]
    if len(sample) <= count:
        return by_confidence[:count]
    rows = Matrix(torch.from_numpy(np.sqrt(proba[sample])).float(), proba.shape[1])
    chosen = Facilities.of(rows, seed=0).select(
        count, torch.from_numpy(_uncertainty(confidence[sample]))
    )
    return fill_up(sample[chosen], by_confidence, count)


def fill_up(chosen: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """Return `count` distinct rows: the chosen ones, and then others in their order."""
    return np.r_[chosen, others[~np.isin(others, chosen)]][:count].astype(np.int64)


@stored
@dataclass(frozen=True)
class LabelingNeeds:
    """Where an ensemble needs labels, beside the rows of which it is unsure."""

    sample_rows: np.ndarray  # those of which the nodes were made
    sample_nodes: np.ndarray  # the node of each
    clusters: list[np.ndarray]  # of unreached or novel nodes, the largest first
    disagreement: np.ndarray  # (nodes,) among the base learners
    conflicts: np.ndarray  # rows whose guesses contradict the ensemble, the least decided first

    def renumbered(self, numbers: np.ndarray) -> "LabelingNeeds":
        """Return the same, where our row i is the row `numbers[i]`."""
        return replace(
            self, sample_rows=numbers[self.sample_rows], conflicts=numbers[self.conflicts]
        )

    @property
    def cluster_rows(self) -> list[np.ndarray]:
        """The rows of each of the `clusters`."""
        return [np.sort(self.sample_rows[np.isin(self.sample_nodes, c)]) for c in self.clusters]

    def query(
        self,
        nodes: Facilities,
        proba: np.ndarray,
        labeled_rows: np.ndarray,
        positive: int | None,
        count: int,
    ) -> np.ndarray:
        """Choose further rows, weighted by their uncertainty and by the learners' disagreement.

        Of c classes, every c-th row or every fourth is drawn at random: few classes have a short
        border, and labels from there alone mislead. With a `positive` class, every other row is
        the likeliest one of that class. Every other one of the rest is among the `conflicts`.
        """
        sample, sample_nodes, confidence = self.sample_rows, self.sample_nodes, proba.max(axis=1)
        is_labeled = np.isin(sample, labeled_rows)
        uncertain = _uncertainty(confidence[sample])
        disputed = self.disagreement[sample_nodes] + _MIN_DISAGREEMENT
        weights = uncertain / uncertain.mean() + _DISAGREEMENT_WEIGHT * disputed / disputed.mean()
        chosen = nodes.select(
            count,
            torch.from_numpy(np.bincount(sample_nodes, weights * ~is_labeled)),
            labeled=sample_nodes[is_labeled],
            clusters=self.clusters,
        )
        by_confidence = np.argsort(confidence, kind="stable")
        others = by_confidence[~np.isin(by_confidence, labeled_rows)]
        first = first_rows(sample, sample_nodes)
        rows = fill_up(first[chosen], others, count)
        rows = _interleaved(rows, self.conflicts, period=2, start=len(self.clusters))
        first = np.delete(first, sample_nodes[is_labeled])
        if positive is not None:
            likeliest = first[np.argsort(-proba[first, positive], kind="stable")]
            return _interleaved(rows, likeliest, period=2, start=0)
        at_random = np.random.default_rng(len(labeled_rows)).permutation(first)
        period = max(proba.shape[1], _MIN_PERIOD)
        return _interleaved(rows, at_random, period, start=len(self.clusters) + period - 1)


def _interleaved(rows: np.ndarray, extra: np.ndarray, period: int, start: int) -> np.ndarray:
    """Return as many distinct rows, with one of `extra` at `start` and in every `period` after."""
    places = np.arange(start, len(rows), period - 1)[: len(extra)]
    return np.asarray(pd.unique(np.insert(rows, places, extra[: len(places)]))[: len(rows)])


def first_rows(sample: np.ndarray, sample_nodes: np.ndarray) -> np.ndarray:
    """Return one row for each node."""
    return sample[np.unique(sample_nodes, return_index=True)[1]]
