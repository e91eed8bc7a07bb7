"""Label spreading on a given graph."""

import numbers
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.ops import _inputs
from dagefast.ops._fixed_point import fixed_point
from dagefast.ops._graph_checksum import graph_checksum
from dagefast.ops._normalize_graph import normalize_graph
from dagefast.ops._power_iterations import power_iterations
from dagefast.ops._rows import Rows
from dagefast.ops._threads import safe_after_fork


def propagate(W: Any, Y: Any, mu: float, iterations: int | None = None, tol: float = 1e-5) -> Any:
    """Spread the scores `Y` over the graph `W`: ``F = (1 - mu) (I - mu P)^-1 Y``.

    ``P = D^-1/2 W D^-1/2``, where D holds the row sums of W. A node with no edge has a zero row.

    Parameters
    ----------
    W : SciPy, CuPy or torch sparse matrix of shape (n, n)
        Symmetric and not negative.
    Y : array or tensor of shape (n, c) or (n,)
    mu : float in [0, 1)
    iterations : int, optional
        Take this many steps of ``F <- mu P F + (1 - mu) Y`` from ``F = (1 - mu) Y``, instead of
        solving for the fixed point.
    tol : float
        The fixed point's relative residual, in each column.

    Returns
    -------
    F : shaped like `Y`, and the same kind of array
        Differentiable in `Y` and in the stored values of `W`.

    Examples
    --------
    >>> propagate(sp.csr_array([[0.0, 4.0], [4.0, 0.0]]), [1.0, 0.0], 0.5, iterations=1).tolist()
    [0.5, 0.25]
    """
    if not isinstance(mu, numbers.Real) or not 0 <= float(mu) < 1:
        raise ValueError(f"mu must be at least 0 and below 1, not {mu!r}")
    if not isinstance(tol, numbers.Real) or not float(tol) > 0:
        raise ValueError(f"tol must be above 0, not {tol!r}")
    mu, tol = float(mu), float(tol)
    with safe_after_fork():
        graph, seeds = _inputs.as_rows(W, "W"), _inputs.as_tensor(Y, "Y")
        if graph.pattern is None:
            graph = _inputs.as_rows(graph.values.to_sparse(), "W")
        n = len(graph)
        if graph.width != n:
            raise ValueError(f"W must be square, but its shape is {(n, graph.width)}")
        if seeds.ndim not in (1, 2) or len(seeds) != n:
            raise ValueError(f"Y must have a row for each of W's {n}, not {tuple(seeds.shape)}")
        dtype = _inputs.result_type(graph.values, seeds)
        graph = graph.to(dtype).to(seeds.device)
        source = (1 - mu) * (seeds[:, None] if seeds.ndim == 1 else seeds).to(dtype)
        _inputs.require_finite(Rows(source, source.shape[1]), "Y")
        _require_undirected(graph)

        p = graph.with_values(normalize_graph(*graph.parts)).parts
        if iterations is None:
            scores = _solve(p, source, mu, tol)
        else:
            steps = _inputs.require_integer(iterations, "iterations", least=0)
            scores = power_iterations(p, source, source, mu, steps)
        return _inputs.like(Y, scores.reshape(seeds.shape))


def _solve(p: list[Tensor], source: Tensor, mu: float, tol: float) -> Tensor:
    scores, residual = fixed_point(p, source, None, mu, tol)
    if not residual <= tol:
        remedy = "pass float64 or " if source.dtype == torch.float32 else ""
        warnings.warn(
            f"propagate stopped at a relative residual of {residual:.1e}, the limit of "
            f"{source.dtype} at mu={mu}: {remedy}raise tol={tol}",
            RuntimeWarning,
            stacklevel=3,
        )
    return scores


def _require_undirected(graph: Rows) -> None:
    if graph_checksum(*(part.detach() for part in graph.parts)).sum() == 0:
        return
    _inputs.require_finite(graph, "W")
    indptr, columns, values = (part.detach().cpu().numpy() for part in graph.parts)
    if values.min(initial=0) < 0:
        i, j, weight = _inputs.locate(graph, graph.values < 0)
        raise ValueError(f"W has the negative weight {weight:g} on the edge ({i}, {j})")
    w = sp.csr_array((values, columns, indptr), shape=(len(graph), graph.width))
    gaps = (w - w.T).tocoo()
    # Allows the rounding of whatever computed the two directions.
    faulty = np.flatnonzero(np.abs(gaps.data) > 1e-4 * values.max(initial=0))
    if len(faulty):
        i, j = gaps.row[faulty[0]], gaps.col[faulty[0]]
        raise ValueError(
            f"W must be symmetric, but the edge ({i}, {j}) weighs {w[i, j]:g} and ({j}, {i}) "
            f"weighs {w[j, i]:g}: pass W.maximum(W.T) to make it so"
        )
