"""Equation 6 of the DAGE paper: each row's nearest anchors, and its farthest."""

from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import row_blocks
from dagefast.ops.dispatch import register


def _unit_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows at unit length, and the factors to it. Both are 0 for a zero row."""
    largest = x.detach().abs().amax(1, keepdim=True)  # keeps the squares in range
    has_length = (largest > 0) & largest.isfinite()
    x = (x / largest.where(has_length, 1)).where(has_length, 1)
    shrink = has_length / x.norm(dim=1, keepdim=True)
    return x * shrink, shrink / largest.where(has_length, 1)


def anchor_graph_twin(
    x: Tensor, anchors: Tensor, s: int, o: int, beta: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the nearest anchors, their weights and the farthest anchors, by sorting all keys.

    The products are in float64, so that equal anchors get equal keys once those are rounded.
    """
    rows, _ = _unit_rows(x.double())
    units, factors = _unit_rows(anchors.double())
    parts = []
    for span in row_blocks(len(x), len(anchors)):
        keys = ((factors > 0).T / 2 - rows[span] @ units.T).to(x.dtype)  # distance^2 / 2 + constant
        smallest, nearest = (part[:, :s] for part in keys.sort(dim=1, stable=True))
        logits = (smallest[:, :1] - smallest).double() / beta / beta
        weights = torch.softmax(logits, dim=1).to(x.dtype)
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


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, anchors, _, _, ctx.beta = inputs
    ctx.save_for_backward(x, anchors, *output[:2])


def _backward(ctx: Any, _: Tensor, grad: Tensor, __: Tensor) -> tuple[Any, ...]:
    x, anchors, nearest, weights = ctx.saved_tensors
    for_cosines = weights * (grad - (weights * grad).sum(1, keepdim=True)) / ctx.beta**2
    rows, row_factors = _unit_rows(x)
    units, unit_factors = _unit_rows(anchors)
    for_rows = torch.zeros_like(rows)
    for_units = torch.zeros_like(units)
    for chosen, slope in zip(nearest.unbind(1), for_cosines.unbind(1), strict=True):
        for_rows = for_rows + slope[:, None] * units[chosen]
        for_units = for_units.index_add(0, chosen, slope[:, None] * rows)

    def through_length(grad: Tensor, unit: Tensor, factors: Tensor) -> Tensor:
        return (grad - (grad * unit).sum(1, keepdim=True) * unit) * factors

    for_x = through_length(for_rows, rows, row_factors)
    return for_x, through_length(for_units, units, unit_factors), None, None, None


# s or o may be 0. `farthest` ascends by index, so that every device lists it alike.
anchor_graph = register(
    "anchor_graph(Tensor x, Tensor anchors, int s, int o, float beta) -> (Tensor, Tensor, Tensor)",
    twin=anchor_graph_twin,
    fake=_empty,
    gradient=(_save, _backward),
)
