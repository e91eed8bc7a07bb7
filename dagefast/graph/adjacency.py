"""A graph that comes with the data: checked, made undirected and normalised."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.exceptions import DagefastWarning, InputError
from dagefast.matrix import Matrix
from dagefast.ops.devices import CPU
from dagefast.ops.inputs import as_rows, locate, require_finite, to_sparse
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.normalize_graph import normalize_graph
from dagefast.ops.kernels.power_iterations import Csr, power_iterations
from dagefast.ops.public import find_directed_edge
from dagefast.utils.validation import as_input_error


def check_graph(graph: Any, n: int) -> sp.csr_array:
    """Return a user's graph over n rows as symmetric weights of at most 1, without self-loops.

    Repeated edges add up. Where an edge's two directions differ, the heavier one counts. Integers
    of the shape (2, edges) are each edge's two rows, as in PyTorch Geometric.
    """
    rows = as_rows(graph, "graph").to(CPU)
    if not rows.is_sparse and len(rows) == 2 != n and not rows.values.is_floating_point():
        rows = _from_edge_index(rows.values.numpy(), n)
    rows = to_sparse(rows.to(torch.float64))
    require_finite(rows, "graph")
    indptr, columns, values = (part.detach().numpy() for part in rows.parts)
    with as_input_error():
        w = sp.csr_array((values, columns, indptr), shape=(len(rows), rows.n_features))
        w.check_format(full_check=True)
    if w.shape != (n, n):
        edges = w.tocoo()
        beyond = np.flatnonzero(np.maximum(edges.row, edges.col) >= n)
        example = ""
        if len(beyond):
            example = f"; its edge ({edges.row[beyond[0]]}, {edges.col[beyond[0]]}) has no row"
        raise InputError(
            f"graph must have the shape {(n, n)}, as X has {n} rows, not {w.shape}{example}"
        )
    if (values < 0).any():
        i, j, weight = locate(rows, rows.values < 0)
        raise InputError(f"graph has the negative weight {weight:g} on the edge ({i}, {j})")
    if find_directed_edge(w):
        message = "graph is directed, and was made symmetric: each edge now leads both ways"
        warnings.warn(message, DagefastWarning, stacklevel=4)
    w = w.maximum(w.T).tocsr()
    w = (w - sp.diags_array(w.diagonal())).tocsr() / (w.max() or 1)
    w.eliminate_zeros()
    return w


def _from_edge_index(ends: np.ndarray, n: int) -> Matrix:
    if len(beyond := np.flatnonzero(((ends < 0) | (ends >= n)).any(axis=0))):
        edge = tuple(ends[:, beyond[0]].tolist())
        raise InputError(f"X has {n} rows, so the edge {edge} of graph has no row")
    return as_rows(sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(n, n)), "graph")


def normalized(graph: sp.csr_array, device: torch.device) -> Csr:
    """Return P = D^-1/2 W D^-1/2 in float32, on the device."""
    rows = as_rows(graph, "graph").to(torch.float32).to(device)
    return rows.with_values(normalize_graph(*rows.parts)).parts


@dataclass(frozen=True)
class SelfLoopGraph:
    """A user's graph, with a self-loop of the mean weight on each row."""

    p: Csr  # D^-1/2 W D^-1/2
    sqrt_degrees: Tensor  # (n, 1)

    @classmethod
    def build(cls, graph: sp.csr_array, device: torch.device) -> "SelfLoopGraph":
        """Take the result of `check_graph`."""
        loops = sp.eye_array(graph.shape[0]) * (graph.data.mean() if graph.nnz else 1)
        graph = sp.csr_array(graph + loops)
        roots = torch.from_numpy(np.sqrt(graph.sum(axis=1) / loops.diagonal())[:, None])
        return cls(normalized(graph, device), roots.to(device, torch.float32))

    def average(self, values: Tensor, mu: float, tolerance: float) -> Tensor:
        """Average the rows' values, (n, d), by each row's personalised PageRank."""
        # P maps the degrees' roots to themselves, so the weights of each average sum to 1.
        sums = fixed_point(self.p, values * self.sqrt_degrees, None, mu, tolerance)[0]
        return sums.mul_((1 - mu) / self.sqrt_degrees)

    def neighbour_means(self, values: Tensor) -> Tensor:
        """Average the values, (n, d), of each row's neighbours alone. Without any, that is 0."""
        roots, others = self.sqrt_degrees, self.sqrt_degrees.square() - 1
        sums = power_iterations(self.p, values * roots, torch.zeros_like(values), 1.0, 1)
        return sums.mul_(roots).sub_(values).mul_((others > 1e-3) / others.clamp(min=1e-3))
