"""Small clumps of near-duplicate rows, such as one subject's, let a held-out label be looked up."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.ops._knn import knn_op
from dagefast.pglearn.holdout import Seeds
from dagefast.pglearn.nodes import Nodes

_LEAST_LABELS, _LEAST_WIDTH = 12, 4  # in fewer dimensions, chance alone makes clumps
_K, _USUAL_LINKS = 8, 4
_GAP = 5.0  # between two successive squared distances, which ends a clump


def share_in_clumps(nodes: Nodes, node_of_row: Tensor, seeds: Seeds) -> float:
    """The share of the labels that have a like label in their clump; 0 unless that matters."""
    rows, n = nodes.rows, len(nodes.rows)
    if len(seeds.nodes) < _LEAST_LABELS or n <= _K or _graded_columns(nodes) < _LEAST_WIDTH:
        return 0
    neighbours, distances = (t.cpu().numpy() for t in knn_op(rows.parts, [], nodes.weights, _K))
    gaps = distances[:, 1:] / distances[:, :-1].clip(min=1e-30)
    copies = np.bincount(node_of_row.cpu().numpy())
    links = np.where(gaps.max(axis=1) > _GAP, 1 + gaps.argmax(axis=1), _USUAL_LINKS)
    heads, places = np.nonzero(np.arange(_K) < np.where(copies > 1, 0, links)[:, None])
    edges = sp.coo_array((np.ones(len(heads)), (heads, neighbours[heads, places])), shape=(n, n))
    clump = connected_components(edges, directed=False)[1]
    sizes = np.bincount(clump, copies)
    is_small = (sizes > 1) & (sizes < len(node_of_row) / (3 * seeds.n_classes))
    if sizes[is_small].sum() < len(node_of_row) / 2:
        return 0
    homes, classes = clump[seeds.nodes.cpu().numpy()], seeds.classes.cpu().numpy()
    _, kind, alike = np.unique(homes * seeds.n_classes + classes, False, True, True)
    shared = is_small[homes] & (np.bincount(homes)[homes] > 1)
    agrees = shared & (alike[kind] == np.bincount(homes)[homes])
    return float(agrees.mean()) if agrees.sum() >= max(0.6 * shared.sum(), 0.25 * len(homes)) else 0


def _graded_columns(nodes: Nodes) -> int:
    """Those with more than a few values. Categories make islands of their own."""
    if nodes.rows.pattern is not None:
        return nodes.rows.width
    ordered = nodes.rows.values[:200, :2000].sort(0).values
    return int(((ordered.diff(dim=0) != 0).sum(0) > 5).sum())
