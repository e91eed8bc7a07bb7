"""A graph that comes with the data: checked, undirected, and linked to anchors (equation 7)."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.ops._inputs import as_rows, locate, require_finite
from dagefast.ops._normalize_graph import normalize_graph
from dagefast.ops._power_iterations import Csr

_MOST_LINKS = 32  # a row keeps this many of its anchors, the likeliest


def check_graph(graph: Any, n: int) -> sp.csr_array:
    """Symmetric, without self-loops. Repeated edges add up; the heavier direction counts."""
    rows = as_rows(graph, "graph").to(torch.float64).to(torch.device("cpu"))
    if rows.pattern is None:
        rows = as_rows(rows.values.to_sparse(), "graph")
    require_finite(rows, "graph")
    indptr, columns, values = (part.detach().numpy() for part in rows.parts)
    w = sp.csr_array((values, columns, indptr), shape=(len(rows), rows.width))
    if w.shape != (n, n):
        edges = w.tocoo()
        beyond = np.flatnonzero(np.maximum(edges.row, edges.col) >= n)[:1]
        stray = "".join(f"; its edge ({edges.row[e]}, {edges.col[e]}) has no row" for e in beyond)
        raise ValueError(
            f"graph must have the shape {(n, n)}, as X has {n} rows, not {w.shape}{stray}"
        )
    if (values < 0).any():
        i, j, weight = locate(rows, rows.values < 0)
        raise ValueError(f"graph has the negative weight {weight:g} on the edge ({i}, {j})")
    if abs(w - w.T).max() > 1e-4 * w.max():
        message = "graph is directed, and was made symmetric: each edge now leads both ways"
        warnings.warn(message, UserWarning, stacklevel=4)
    w = w.maximum(w.T).tocsr()
    w = (w - sp.diags_array(w.diagonal())).tocsr() / (w.max() or 1)
    w.eliminate_zeros()
    return w


def normalized(graph: sp.csr_array, device: torch.device) -> Csr:
    """D^-1/2 W D^-1/2."""
    rows = as_rows(graph, "graph").to(torch.float32).to(device)
    return rows.with_values(normalize_graph(*rows.parts)).parts


def link_to_anchors(graph: sp.csr_array, anchors: Tensor, hops: int) -> tuple[Tensor, Tensor]:
    """Each row's anchors and its Z, (n, links) each, padded with the weight 0.

    One hop is equation 7. With more, Z holds where walks of up to that length meet an anchor.
    """
    degrees = graph.sum(axis=1)
    step = (sp.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ graph).tocsr()
    z = first = step[:, anchors.cpu().numpy()]
    for _ in range(hops - 1):
        z = first + step @ z
    z = z.tocsr().tocoo()
    order = np.lexsort((z.col, -z.data, z.row))
    rows = z.row[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = ranks < _MOST_LINKS
    shape = graph.shape[0], min(ranks.max(initial=0) + 1, _MOST_LINKS)
    nearest, weights = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    nearest[rows[kept], ranks[kept]] = z.col[order[kept]]
    weights[rows[kept], ranks[kept]] = z.data[order[kept]]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    return torch.from_numpy(nearest).to(anchors.device), torch.from_numpy(weights).to(
        anchors.device
    )
