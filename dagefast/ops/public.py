"""The public operators, which check and convert a user's arrays, and call the kernels."""

import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.exceptions import InputError
from dagefast.matrix import Matrix
from dagefast.ops import inputs
from dagefast.ops.devices import safe_after_fork
from dagefast.ops.kernels import anchor_graph as anchor_kernel
from dagefast.ops.kernels import knn as knn_kernel
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.graph_checksum import graph_checksum
from dagefast.ops.kernels.normalize_graph import normalize_graph
from dagefast.ops.kernels.power_iterations import Csr, power_iterations
from dagefast.utils.validation import as_input_error, require_integer, require_real

_MAX_EXACT_INTEGER = 2**24  # float32 rounds some of the integers above it

# An edge's two directions may differ by this fraction of the largest weight at its lighter end,
# which allows for the rounding of whatever computed them.
_SYMMETRY_TOLERANCE = 1e-4
_UNDERFLOW = 1e-37  # the other direction of so light an edge may have been rounded to 0


def knn(x: Any, k: int, queries: Any = None, feature_weights: Any = None) -> tuple[Any, Any]:
    """Find each query's ``k`` nearest rows of ``x``, exactly.

    The squared distance is ``sum_m a_m (q_m - x_m)^2``. The results are the kind of array that
    ``x`` is: NumPy, torch or CuPy.

    Parameters
    ----------
    x : array, tensor or sparse matrix of shape (n, d)
        The rows to search.
    k : int
        The number of neighbours, from 1 to n, or to n - 1 without ``queries``.
    queries : array, tensor or sparse matrix of shape (q, d), optional
        The rows whose neighbours are wanted. By default they are the rows of ``x``, and then a row
        is not its own neighbour.
    feature_weights : array or tensor of shape (d,), optional
        The non-negative weights ``a_m``. By default they are all 1.

    Returns
    -------
    indices : array or tensor of shape (q, k)
        The neighbours' rows in ``x`` as int64, nearest first. Ties go to the lower index.
    distances : array or tensor of shape (q, k)
        Their squared distances, which are differentiable with the neighbours held fixed.

    Examples
    --------
    >>> knn([[0.0], [1.0], [3.0]], k=1)[0].ravel().tolist()
    [1, 0, 1]
    """
    with safe_after_fork():
        rows = inputs.as_rows(x, "x")
        query_rows = rows if queries is None else inputs.as_rows(queries, "queries")
        k = require_integer(k, "k", minimum=1)
        available = max(len(rows) - (queries is None), 0)
        if k > available:
            raise InputError(f"k is {k}, but x offers a row only {available} neighbours")
        if rows.n_features == 0:
            raise InputError("x has no columns")
        if query_rows.n_features != rows.n_features:
            raise InputError(
                f"queries have {query_rows.n_features} columns, but x has {rows.n_features}"
            )

        result_type = inputs.result_type(rows.values, query_rows.values)
        needs_float64 = _has_large_integers(rows) or _has_large_integers(query_rows)
        dtype = torch.float64 if needs_float64 else result_type
        rows = rows.to(dtype)
        inputs.require_finite(rows, "x")
        query_parts = []
        if queries is not None:
            query_rows = query_rows.to(rows.values.device).to(dtype)
            inputs.require_finite(query_rows, "queries")
            if rows.is_sparse or query_rows.is_sparse:
                rows = inputs.to_sparse(rows)
                query_rows = inputs.to_sparse(query_rows)
            query_parts = query_rows.parts
        weights = _check_weights(feature_weights, rows)
        try:
            with as_input_error():  # the bindings check a sparse matrix's indices
                indices, distances = knn_kernel.knn(rows.parts, query_parts, weights, k)
                if _may_have_underflowed(distances, rows, weights):
                    if dtype == torch.float64:
                        raise InputError(f"the squared distances underflow {dtype}: scale x up")
                    wide = query_rows.to(torch.float64).parts if query_parts else []
                    parts = rows.to(torch.float64).parts
                    indices, distances = knn_kernel.knn(parts, wide, weights.double(), k)
            _require_no_overflow(distances)
        except OverflowError as error:
            raise InputError(f"the squared distances overflow {dtype}: scale x down") from error
        return inputs.like(x, indices), inputs.like(x, distances.to(result_type))


def _has_large_integers(rows: Matrix) -> bool:
    """Return whether these are integers, such as time stamps, that float32 would round."""
    values = rows.values
    if values.is_floating_point() or values.element_size() < 4 or values.numel() == 0:
        return False
    return bool(values.float().abs().max() >= _MAX_EXACT_INTEGER)


def _check_weights(feature_weights: Any, rows: Matrix) -> Tensor:
    """Return the feature weights in the rows' type and on their device."""
    if feature_weights is None:
        return rows.values.new_ones(rows.n_features)
    weights = inputs.as_tensor(feature_weights, "feature_weights").to(rows.values)
    if weights.shape != (rows.n_features,):
        shape = tuple(weights.shape)
        raise InputError(f"feature_weights has shape {shape}, but x has {rows.n_features} columns")
    is_invalid = ~(weights.isfinite() & (weights >= 0))
    if is_invalid.any():
        column = int(is_invalid.nonzero()[0])
        raise InputError(
            "feature_weights must be finite and not negative, "
            f"but column {column} has {weights[column].item()}"
        )
    return weights


def _may_have_underflowed(distances: Tensor, rows: Matrix, weights: Tensor) -> bool:
    """Return whether some distances are about 0 only because the rows' values are so small."""
    if torch.compiler.is_compiling() or distances.numel() == 0:
        return False
    limits = torch.finfo(distances.dtype)
    smallest = limits.tiny / limits.eps
    if distances.detach().min() > smallest or rows.values.numel() == 0:
        return False
    low, high = rows.values.detach().aminmax()
    size = max(-float(low), float(high)) * math.sqrt(weights.detach().max())
    return 0 < size * limits.eps < math.sqrt(smallest)


def _require_no_overflow(distances: Tensor) -> None:
    """Raise as the CPU's kernel does. A GPU's kernel writes infinite distances instead."""
    if torch.compiler.is_compiling() or distances.numel() == 0:
        return
    if math.isinf(distances.detach().max()):
        raise OverflowError("the squared distances are too large for their type")


def propagate(W: Any, Y: Any, mu: float, iterations: int | None = None, tol: float = 1e-5) -> Any:
    """Spread the scores ``Y`` over the graph ``W``.

    This is label spreading (Zhou et al., 2004): ``F = (1 - mu) (I - mu P)^-1 Y``, where
    ``P = D^-1/2 W D^-1/2`` and ``D`` holds the row sums of ``W``. A node with no edge has a zero
    row of ``P``.

    Parameters
    ----------
    W : sparse matrix of shape (n, n)
        The edges' weights, from SciPy, CuPy or torch. They must be symmetric and not negative.
    Y : array or tensor of shape (n, c) or (n,)
        The scores to spread, such as one-hot labels with zero rows for the unlabeled nodes.
    mu : float
        The weight of a node's neighbours against its own score, at least 0 and below 1.
    iterations : int, optional
        If given, take this many steps of ``F <- mu P F + (1 - mu) Y`` from ``F = (1 - mu) Y``,
        instead of solving for the fixed point.
    tol : float, default=1e-5
        The fixed point's relative residual in each column. If the precision does not allow it, a
        ``RuntimeWarning`` says so.

    Returns
    -------
    F : array or tensor
        The spread scores, of the shape and the kind of array that ``Y`` is. They are
        differentiable in ``Y`` and in the stored values of ``W``.

    Examples
    --------
    >>> propagate(sp.csr_array([[0.0, 4.0], [4.0, 0.0]]), [1.0, 0.0], 0.5, iterations=1).tolist()
    [0.5, 0.25]
    """
    mu = require_real(mu, "mu", 0, 1, "[)")
    tol = require_real(tol, "tol", 0, math.inf, "(]")
    with safe_after_fork():
        graph = inputs.to_sparse(inputs.as_rows(W, "W"))
        y = inputs.as_tensor(Y, "Y")
        n = len(graph)
        if graph.n_features != n:
            raise InputError(f"W must be square, but its shape is {(n, graph.n_features)}")
        if y.ndim not in (1, 2) or len(y) != n:
            raise InputError(f"Y must have a row for each of W's {n}, not {tuple(y.shape)}")
        dtype = inputs.result_type(graph.values, y)
        graph = graph.to(dtype).to(y.device)
        source = (1 - mu) * (y[:, None] if y.ndim == 1 else y).to(dtype)
        inputs.require_finite(Matrix(source, source.shape[1]), "Y")
        _require_undirected(graph)

        p = graph.with_values(normalize_graph(*graph.parts)).parts
        if iterations is None:
            scores = _solve(p, source, mu, tol)
        else:
            steps = require_integer(iterations, "iterations", minimum=0)
            scores = power_iterations(p, source, source, mu, steps)
        return inputs.like(Y, scores.reshape(y.shape))


def _solve(p: Csr, source: Tensor, mu: float, tol: float) -> Tensor:
    """Return the fixed point, with a warning if its residual stays above `tol`."""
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


def _require_undirected(graph: Matrix) -> None:
    """Refuse weights that are not finite, are negative or are not symmetric, and name the edge."""
    with as_input_error():  # the bindings check a sparse matrix's indices
        checksums = graph_checksum(*(part.detach() for part in graph.parts))
    if checksums.sum() == 0:
        return
    inputs.require_finite(graph, "W")
    indptr, columns, values = (part.detach().cpu().numpy() for part in graph.parts)
    if values.min(initial=0) < 0:
        i, j, weight = inputs.locate(graph, graph.values < 0)
        raise InputError(f"W has the negative weight {weight:g} on the edge ({i}, {j})")
    w = sp.csr_array((values, columns, indptr), shape=(len(graph), graph.n_features))
    if edge := find_directed_edge(w):
        i, j = edge
        raise InputError(
            f"W must be symmetric, but the edge ({i}, {j}) weighs {w[i, j]:g} and ({j}, {i}) "
            f"weighs {w[j, i]:g}: pass W.maximum(W.T) to make it so"
        )


def find_directed_edge(w: sp.csr_array) -> tuple[int, int] | None:
    """Return an edge whose two directions differ by more than rounding, or that has only one."""
    gaps = (w - w.T).tocoo()
    if not gaps.nnz:
        return None
    i, j, heaviest = gaps.row, gaps.col, w.max(axis=1).toarray().ravel()
    is_one_way = (np.minimum(w[i, j], w[j, i]) == 0) & (np.abs(gaps.data) > _UNDERFLOW)
    is_unequal = np.abs(gaps.data) > _SYMMETRY_TOLERANCE * np.minimum(heaviest[i], heaviest[j])
    found = np.flatnonzero(is_one_way | is_unequal)
    return (int(i[found[0]]), int(j[found[0]])) if len(found) else None


def anchor_graph(x: Any, anchors: Any, s: int, o: int, beta: float = 1.0) -> tuple[Any, Any, Any]:
    """Find each row's ``s`` nearest and ``o`` farthest anchors, in one pass.

    This is equation 6 of DAGE (Tu, Wang, Yang and Kasabov, 2022). Rows and anchors are scaled to
    unit length first, and a zero row stays zero. The results are the kind of array that ``x`` is:
    NumPy, torch or CuPy.

    Parameters
    ----------
    x : array or tensor of shape (n, d)
        The rows to link to the anchors.
    anchors : array or tensor of shape (m, d)
        The anchors.
    s : int
        The number of nearest anchors, from 1 to m.
    o : int
        The number of farthest anchors, from 1 to m.
    beta : float, default=1.0
        The width of the Gaussian kernel.

    Returns
    -------
    nearest : array or tensor of shape (n, s)
        The nearest anchors' indices as int64, nearest first. Ties go to the lower index.
    weights : array or tensor of shape (n, s)
        Their weights ``exp(-distance^2 / (2 beta^2))``, each row divided by its sum. They are
        differentiable, with the chosen anchors held fixed.
    farthest : array or tensor of shape (n, o)
        The farthest anchors' indices as int64, in no order of distance.

    Examples
    --------
    >>> nearest, weights, farthest = anchor_graph([[5, 1]], [[0, 1], [1, 0], [-1, 0]], s=2, o=1)
    >>> nearest.tolist(), farthest.tolist(), weights.round(2).tolist()[0][0] > 0.5
    ([[1, 0]], [[2]], True)
    """
    s = require_integer(s, "s", minimum=1)
    o = require_integer(o, "o", minimum=1)
    return _select_anchors(x, anchors, s, o, beta)


def nearest_anchors(x: Any, anchors: Any, s: int, beta: float = 1.0) -> tuple[Any, Any]:
    """Find each row's ``s`` nearest anchors and their weights, as ``anchor_graph`` does.

    Parameters
    ----------
    x : array or tensor of shape (n, d)
        The rows to link to the anchors. They are scaled to unit length.
    anchors : array or tensor of shape (m, d)
        The anchors. They are scaled to unit length.
    s : int
        The number of nearest anchors, from 1 to m.
    beta : float, default=1.0
        The width of the Gaussian kernel.

    Returns
    -------
    nearest : array or tensor of shape (n, s)
        The anchors' indices as int64, nearest first. Ties go to the lower index.
    weights : array or tensor of shape (n, s)
        Their weights ``exp(-distance^2 / (2 beta^2))``, each row divided by its sum. They are
        differentiable, with the chosen anchors held fixed.
    """
    s = require_integer(s, "s", minimum=1)
    return _select_anchors(x, anchors, s, o=0, beta=beta)[:2]


def farthest_anchors(x: Any, anchors: Any, o: int) -> Any:
    """Find each row's ``o`` farthest anchors, as ``anchor_graph`` does.

    Parameters
    ----------
    x : array or tensor of shape (n, d)
        The rows to link to the anchors. They are scaled to unit length.
    anchors : array or tensor of shape (m, d)
        The anchors. They are scaled to unit length.
    o : int
        The number of farthest anchors, from 1 to m.

    Returns
    -------
    farthest : array or tensor of shape (n, o)
        The anchors' indices as int64, in no order of distance.
    """
    o = require_integer(o, "o", minimum=1)
    return _select_anchors(x, anchors, s=0, o=o, beta=1.0)[2]


def _select_anchors(x: Any, anchors: Any, s: int, o: int, beta: float) -> tuple[Any, Any, Any]:
    """Check the arrays and run the kernel. Either count may be 0."""
    beta = require_real(beta, "beta", 0, math.inf, "()")
    with safe_after_fork():
        rows = inputs.as_tensor(x, "x")
        u = inputs.as_tensor(anchors, "anchors")
        if rows.ndim != 2 or u.ndim != 2 or rows.shape[1] != u.shape[1] or u.shape[1] == 0:
            shapes = f"{tuple(rows.shape)} and {tuple(u.shape)}"
            raise InputError(f"x and anchors must have the shapes (n, d) and (m, d), not {shapes}")
        if max(s, o) > len(u):
            raise InputError(
                f"{'s' if s > o else 'o'} is {max(s, o)}, but there are {len(u)} anchors"
            )
        dtype = inputs.result_type(rows, u)
        rows = rows.to(dtype)
        u = u.to(rows.device, dtype)
        inputs.require_finite(Matrix(rows, rows.shape[1]), "x")
        inputs.require_finite(Matrix(u, u.shape[1]), "anchors")
        nearest, weights, farthest = anchor_kernel.anchor_graph(rows, u, s, o, beta)
        return inputs.like(x, nearest), inputs.like(x, weights), inputs.like(x, farthest)
