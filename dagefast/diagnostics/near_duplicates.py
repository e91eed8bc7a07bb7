"""Small clusters of near-duplicate rows, such as a subject's, let held-out labels be looked up."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.graph.neighbours import Neighbours
from dagefast.matrix import Matrix

_MIN_LABELS = 12
_MIN_GRADED_COLUMNS = 4  # in fewer dimensions, chance alone makes such clusters
_K = 8
_GAP = 5.0  # the ratio of two successive squared distances that ends a cluster
_LINKS_WITHOUT_GAP = 4  # enough to join a row to a large component
# It matters if most labels in shared clusters agree there, and those are a quarter of all labels.
_MIN_AGREEMENT = 0.6
_MIN_FRACTION = 0.25


class Clusters(NamedTuple):
    """The nodes' clusters of near-duplicates."""

    of_node: np.ndarray  # (nodes,)
    sizes: np.ndarray  # (clusters,) in rows

    @classmethod
    def find(cls, rows: Matrix, neighbours: Neighbours, node_of_row: Tensor) -> "Clusters | None":
        """Return None where the rows have too few columns, or are too few, to tell."""
        if neighbours.indices.shape[1] < _K or _count_graded_columns(rows) < _MIN_GRADED_COLUMNS:
            return None
        copies = np.bincount(node_of_row.cpu().numpy())
        of_node = _components(neighbours, copies)
        return cls(of_node, np.bincount(of_node, copies))

    def are_small(self, n_classes: int) -> np.ndarray:
        """Mark the clusters of several rows that are well below a class in size."""
        return np.asarray((self.sizes > 1) & (self.sizes < self.sizes.sum() / (3 * n_classes)))

    def as_groups(self, labeled: LabeledSet) -> Tensor:
        """Return a group for each label on the nodes: its small cluster, or else one of its own."""
        clusters = self.of_node[labeled.indices.cpu().numpy()]
        own = len(self.sizes) + np.arange(len(labeled))
        groups = np.where(self.are_small(labeled.n_classes)[clusters], clusters, own)
        return labeled.indices.new_tensor(groups)


def near_duplicate_fraction(found: Clusters | None, labeled: LabeledSet) -> float:
    """Return the fraction of the labels whose cluster holds like labels, or 0 unless it matters."""
    if found is None or len(labeled) < _MIN_LABELS:
        return 0
    cluster, sizes = found
    is_small = found.are_small(labeled.n_classes)
    if sizes[is_small].sum() < sizes.sum() / 2:
        return 0

    clusters = cluster[labeled.indices.cpu().numpy()]
    pairs = clusters * labeled.n_classes + labeled.classes.cpu().numpy()
    _, pair, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    labels_in_cluster = np.bincount(clusters)[clusters]
    is_shared = is_small[clusters] & (labels_in_cluster > 1)
    agrees = is_shared & (pair_sizes[pair] == labels_in_cluster)
    matters = agrees.sum() >= max(_MIN_AGREEMENT * is_shared.sum(), _MIN_FRACTION * len(labeled))
    return float(agrees.mean()) if matters else 0


def _components(found: Neighbours, copies: np.ndarray) -> np.ndarray:
    """Link each node to its neighbours before the widest gap, and return its component."""
    n = len(copies)
    neighbours, distances = (part[:, :_K].cpu().numpy() for part in found[:2])
    gaps = distances[:, 1:] / distances[:, :-1].clip(min=1e-30)
    links = np.where(gaps.max(axis=1) > _GAP, 1 + gaps.argmax(axis=1), _LINKS_WITHOUT_GAP)
    heads, ranks = np.nonzero(np.arange(_K) < np.where(copies > 1, 0, links)[:, None])
    edges = sp.coo_array((np.ones(len(heads)), (heads, neighbours[heads, ranks])), shape=(n, n))
    return connected_components(edges, directed=False)[1]


def _count_graded_columns(rows: Matrix) -> int:
    """Count the columns with more than a few values. Categories make clusters of their own."""
    if rows.is_sparse:
        return rows.n_features
    ordered = rows.values[:200, :2000].sort(0).values
    return int(((ordered.diff(dim=0) != 0).sum(0) > 5).sum())
