"""The rows most worth a label: medoids of the doubtful rows, in a space that follows the graph."""

import heapq

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.scene import Graph
from dagefast.ops._knn import knn_op
from dagefast.ops._rows import Rows

_POOL = 4000  # nodes
_SMOOTHING = 0.8
_REACH = 0.7  # of the mean distance: a label says nothing beyond it, so far outliers gain no more


def choose_nodes(
    rows: Rows, count: int, labeled: Tensor, need: Tensor, clusters: list[np.ndarray], seed: int
) -> list[int]:
    """At most `count` nodes. The middle of each of the `clusters` comes first.

    Then each choice is the one that most shortens the nodes' distances to a label, each weighted
    by its `need`. So the first k of a longer list are the best k.
    """
    places = Graph.of(rows).average(rows.values, _SMOOTHING, 1e-4).cpu()
    chosen = []
    for cluster in clusters[:count]:
        gaps = (places[cluster] - places[cluster].mean(0)).norm(dim=1)
        chosen.append(int(cluster[int(gaps.argmin())]))

    known = np.r_[labeled.cpu().numpy(), chosen].astype(np.int64)
    pool = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(rows)), known))
    pool = pool[:_POOL]
    if len(pool) == 0:
        return chosen
    distances, weights = torch.cdist(places[pool], places[pool]), need.cpu()[pool].float()
    reach = _REACH * float(distances.mean())
    nearest = torch.full((len(pool),), reach)
    if len(known):
        ones = torch.ones(rows.width)
        nearest = knn_op([places[known]], [places[pool]], ones, 1)[1][:, 0].sqrt().clamp(max=reach)

    # Gains only shrink, so a stale one is an upper bound, and few need to be taken again.
    gains = (nearest - distances).clamp(min=0) @ weights
    heap = sorted((-gain, at) for at, gain in enumerate(gains.tolist()))
    while heap and len(chosen) < count:
        at = heapq.heappop(heap)[1]
        gain = float((nearest - distances[at]).clamp(min=0) @ weights)
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, at))
        else:
            chosen.append(int(pool[at]))
            nearest = nearest.minimum(distances[at])
    return chosen
