"""Active learning: the rows most worth a label, by greedy weighted facility location."""

import heapq

import numpy as np
import torch
from torch import Tensor

from dagefast.graph.knn_graph import RBFAffinity, WeightedGraph
from dagefast.matrix import Matrix
from dagefast.ops.kernels.knn import knn

MAX_ROWS = 10_000  # that are linked into a graph; callers sample larger data
_MAX_POOL = 4000  # nodes, of which all pairwise distances are held
# The rows are first averaged over their graph, so that distances follow its clusters.
_K = 8
_AFFINITY = RBFAffinity(gamma=6.2)
_SMOOTHING_MU = 0.8
_MAX_DISTANCE = 0.7  # of the mean one: a label says nothing beyond it, so outliers gain no more
_MIN_UNCERTAINTY = 0.005  # a confident region without a label near it may be confidently wrong


def uncertainty(confidence: np.ndarray) -> np.ndarray:
    """Return the square of the least-confidence score."""
    return (1 - confidence + _MIN_UNCERTAINTY) ** 2


def select_nodes(
    rows: Matrix,
    count: int,
    weights: Tensor,
    seed: int,
    labeled: np.ndarray | None = None,
    clusters: list[np.ndarray] | None = None,
) -> list[int]:
    """Choose at most `count` of the rows. The medoid of each of the `clusters` comes first.

    Each further choice is the row that most shortens the weighted sum of the rows' distances to a
    label, found by the lazy greedy algorithm (Minoux, 1978). So a list begins with every shorter
    list.
    """
    graph = WeightedGraph.build(rows, _K, _AFFINITY)
    points = graph.average(rows.values, _SMOOTHING_MU, 1e-4).cpu()
    chosen = []
    for cluster in (clusters or [])[:count]:
        to_centre = (points[cluster] - points[cluster].mean(0)).norm(dim=1)
        chosen.append(int(cluster[int(to_centre.argmin())]))

    known = np.r_[[] if labeled is None else labeled, chosen].astype(np.int64)
    others = np.setdiff1d(np.arange(len(rows)), known)
    pool = np.random.default_rng(seed).permutation(others)[:_MAX_POOL]
    if len(pool) == 0:
        return chosen
    distances = torch.cdist(points[pool], points[pool])
    weights = weights.cpu()[pool].float()
    max_distance = _MAX_DISTANCE * float(distances.mean())
    to_label = torch.full((len(pool),), max_distance)
    if len(known):
        squares = knn([points[known]], [points[pool]], torch.ones(rows.n_features), 1)[1]
        to_label = squares[:, 0].sqrt().clamp(max=max_distance)

    # Gains only shrink, so a stale one is an upper bound, and few need to be computed again.
    gains = (to_label - distances).clamp(min=0) @ weights
    heap = sorted((-gain, i) for i, gain in enumerate(gains.tolist()))
    while heap and len(chosen) < count:
        i = heapq.heappop(heap)[1]
        gain = float((to_label - distances[i]).clamp(min=0) @ weights)
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, i))
        else:
            chosen.append(int(pool[i]))
            to_label = to_label.minimum(distances[i])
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
    chosen = select_nodes(rows, count, torch.from_numpy(uncertainty(confidence[sample])), seed=0)
    return fill_up(sample[chosen], by_confidence, count)


def fill_up(chosen: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """Return `count` distinct rows: the chosen ones, and then others in their order."""
    return np.r_[chosen, others[~np.isin(others, chosen)]][:count].astype(np.int64)
