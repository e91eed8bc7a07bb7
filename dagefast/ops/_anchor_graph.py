"""Equation 6 of the DAGE paper: each row's nearest anchors, and its farthest."""

import math
from typing import Any

import torch
from torch import Tensor

from dagefast.ops import _inputs
from dagefast.ops._registry import register
from dagefast.ops._rows import Rows, blocks
from dagefast.ops._threads import safe_after_fork


def anchor_graph(x: Any, anchors: Any, s: int, o: int, beta: float = 1.0) -> tuple[Any, Any, Any]:
    """Find each row's `s` nearest and `o` farthest anchors, in one pass.

    Rows and anchors are scaled to unit length first. A zero row stays zero.

    Parameters
    ----------
    x : array or tensor of shape (n, d)
    anchors : array or tensor of shape (m, d)
    s, o : int, from 1 to m
    beta : float
        The Gaussian kernel's width.

    Returns
    -------
    nearest : int64, (n, s)
        Nearest first; ties go to the lower index.
    weights : (n, s)
        ``exp(-distance^2 / (2 beta^2))``, each row divided by its sum. Differentiable, with the
        chosen anchors held fixed.
    farthest : int64, (n, o)
        In no order of distance.

    All are the kind of array that `x` is: NumPy, torch or CuPy.

    Examples
    --------
    >>> nearest, weights, farthest = anchor_graph([[5, 1]], [[0, 1], [1, 0], [-1, 0]], s=2, o=1)
    >>> nearest.tolist(), farthest.tolist(), weights.round(2).tolist()[0][0] > 0.5
    ([[1, 0]], [[2]], True)
    """
    s, o = _inputs.require_integer(s, "s", least=1), _inputs.require_integer(o, "o", least=1)
    return _checked(x, anchors, s, o, beta)


def nearest_anchors(x: Any, anchors: Any, s: int, beta: float = 1.0) -> tuple[Any, Any]:
    """The indices and weights of `anchor_graph`'s nearest anchors."""
    return _checked(x, anchors, _inputs.require_integer(s, "s", least=1), 0, beta)[:2]


def farthest_anchors(x: Any, anchors: Any, o: int) -> Any:
    """The indices of `anchor_graph`'s farthest anchors."""
    return _checked(x, anchors, 0, _inputs.require_integer(o, "o", least=1), 1.0)[2]


def _checked(x: Any, anchors: Any, s: int, o: int, beta: float) -> tuple[Any, Any, Any]:
    beta = _inputs.require_real(beta, "beta", 0, math.inf, "()")
    with safe_after_fork():
        rows, u = _inputs.as_tensor(x, "x"), _inputs.as_tensor(anchors, "anchors")
        if rows.ndim != 2 or u.ndim != 2 or rows.shape[1] != u.shape[1] or u.shape[1] == 0:
            shapes = f"{tuple(rows.shape)} and {tuple(u.shape)}"
            raise ValueError(f"x and anchors must have the shapes (n, d) and (m, d), not {shapes}")
        if max(s, o) > len(u):
            raise ValueError(
                f"{'s' if s > o else 'o'} is {max(s, o)}, but there are {len(u)} anchors"
            )
        dtype = _inputs.result_type(rows, u)
        rows, u = rows.to(dtype), u.to(rows.device, dtype)
        _inputs.require_finite(Rows(rows, rows.shape[1]), "x")
        _inputs.require_finite(Rows(u, u.shape[1]), "anchors")
        nearest, weights, farthest = anchor_graph_op(rows, u, s, o, beta)
        return _inputs.like(x, nearest), _inputs.like(x, weights), _inputs.like(x, farthest)


def _unit_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows at unit length, and the factors that took them there; both 0 for a zero row."""
    largest = x.detach().abs().amax(1, keepdim=True)  # keeps the squares in range
    has_length = (largest > 0) & largest.isfinite()
    x = (x / largest.where(has_length, 1)).where(has_length, 1)
    shrink = has_length / x.norm(dim=1, keepdim=True)
    return x * shrink, shrink / largest.where(has_length, 1)


def anchor_graph_twin(
    x: Tensor, anchors: Tensor, s: int, o: int, beta: float
) -> tuple[Tensor, Tensor, Tensor]:
    """In float64, so that equal anchors get equal keys once those are rounded."""
    rows, (units, factors) = _unit_rows(x.double())[0], _unit_rows(anchors.double())
    parts = []
    for span in blocks(len(x), len(anchors)):
        keys = ((factors > 0).T / 2 - rows[span] @ units.T).to(x.dtype)  # distance^2 / 2 + constant
        least, nearest = (each[:, :s] for each in keys.sort(dim=1, stable=True))
        weights = torch.softmax((least[:, :1] - least).double() / beta / beta, dim=1).to(x.dtype)
        farthest = keys.argsort(dim=1, descending=True, stable=True)[:, :o].sort(dim=1).values
        parts.append((nearest, weights, farthest))
    nearest, weights, farthest = map(torch.cat, zip(*parts, strict=True))
    return nearest, weights, farthest


def _empty(x: Tensor, anchors: Tensor, s: int, o: int, beta: float) -> tuple[Tensor, ...]:
    n = x.shape[0]
    return (
        x.new_empty(n, s, dtype=torch.int64),
        x.new_empty(n, s),
        x.new_empty(n, o, dtype=torch.int64),
    )


def _native(
    kernels: Any, x: Tensor, anchors: Tensor, s: int, o: int, beta: float
) -> tuple[Tensor, ...]:
    out = _empty(x, anchors, s, o, beta)
    kernels.anchor_graph(x, anchors, s, o, beta, *out)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, anchors, _, _, ctx.beta = inputs
    ctx.save_for_backward(x, anchors, *output[:2])


def _backward(ctx: Any, _: Tensor, grad: Tensor, __: Tensor) -> tuple[Any, ...]:
    x, anchors, nearest, weights = ctx.saved_tensors
    for_cosines = weights * (grad - (weights * grad).sum(1, keepdim=True)) / ctx.beta**2
    (rows, row_factors), (units, unit_factors) = _unit_rows(x), _unit_rows(anchors)
    for_rows, for_units = torch.zeros_like(rows), torch.zeros_like(units)
    for chosen, slope in zip(nearest.unbind(1), for_cosines.unbind(1), strict=True):
        for_rows = for_rows + slope[:, None] * units[chosen]
        for_units = for_units.index_add(0, chosen, slope[:, None] * rows)

    def through_length(grad: Tensor, unit: Tensor, factors: Tensor) -> Tensor:
        return (grad - (grad * unit).sum(1, keepdim=True) * unit) * factors

    for_x = through_length(for_rows, rows, row_factors)
    return for_x, through_length(for_units, units, unit_factors), None, None, None


# s or o may be 0. `farthest` ascends by index, so that every device lists it alike.
anchor_graph_op = register(
    "anchor_graph(Tensor x, Tensor anchors, int s, int o, float beta) -> (Tensor, Tensor, Tensor)",
    twin=anchor_graph_twin,
    native=_native,
    fake=_empty,
    gradient=(_save, _backward),
)
