"""Weighted squared distances along edges, and the gradient from edges to bandwidths."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import Matrix, row_blocks
from dagefast.ops.dispatch import register

Parts = list[Tensor]  # `Matrix.parts`


def _differences(
    x: Parts, y: Parts, heads: Tensor, tails: Tensor, width: int
) -> Iterator[tuple[slice, Tensor]]:
    """Yield x[heads] - y[tails] for one block of edges at a time, with the block's range."""
    left = Matrix.from_parts(x, width)
    right = Matrix.from_parts(y, width)
    for edges in row_blocks(len(heads), width):
        yield edges, left.block(heads[edges]) - right.block(tails[edges])


def edge_distances_twin(
    x: Parts, y: Parts, heads: Tensor, tails: Tensor, weights: Tensor
) -> Tensor:
    """Return each edge's weighted squared length."""
    differences = _differences(x, y, heads, tails, len(weights))
    return torch.cat([(weights * difference * difference).sum(1) for _, difference in differences])


def bandwidth_gradient_twin(
    x: Parts, y: Parts, heads: Tensor, tails: Tensor, grad: Tensor, width: int
) -> Tensor:
    """Return the gradient for the feature weights, given that for the edges' lengths."""
    differences = _differences(x, y, heads, tails, width)
    return sum(
        (grad[edges] @ difference.square() for edges, difference in differences),
        grad.new_zeros(width),
    )


def _native_gradient(
    kernels: Any, x: Parts, y: Parts, heads: Tensor, tails: Tensor, grad: Tensor, width: int
) -> Tensor:
    out = grad.new_empty(width)
    kernels.bandwidth_gradient(x, y, heads, tails, grad, out)
    return out


def distance_gradients(
    x: Parts, y: Parts, edges: tuple[Tensor, Tensor], weights: Tensor, grad: Tensor
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Return the gradients for the values of x and y and for the weights, where required."""
    heads, tails = edges
    width = len(weights)
    for_weights = None
    if weights.requires_grad:
        for_weights = bandwidth_gradient(x, y, heads, tails, grad, width)
    if not x[-1].requires_grad and not y[-1].requires_grad:
        return None, None, for_weights
    for_x, for_y = (Matrix.from_parts([*p[:-1], torch.zeros_like(p[-1])], width) for p in (x, y))
    for span, difference in _differences(x, y, heads, tails, width):
        slope = 2 * grad[span, None] * weights * difference
        for_x.add_block_(heads[span], slope)
        for_y.add_block_(tails[span], -slope)
    return for_x.values, for_y.values, for_weights


def for_parts(parts: Parts, for_values: Tensor | None) -> list[Tensor | None]:
    """Return a gradient for `Matrix.parts`: the values come last, and the indices have none."""
    return [*[None] * (len(parts) - 1), for_values] if parts else []


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, y, heads, tails, weights = inputs
    ctx.x_parts = len(x)
    ctx.save_for_backward(heads, tails, weights, *x, *y)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    heads, tails, weights, *parts = ctx.saved_tensors
    x, y = parts[: ctx.x_parts], parts[ctx.x_parts :]
    for_x, for_y, for_weights = distance_gradients(x, y, (heads, tails), weights, grad)
    return for_parts(x, for_x), for_parts(y, for_y), None, None, for_weights


# out[e] = sum_m weights[m] (x[heads[e], m] - y[tails[e], m])^2, with int32 heads and tails.
edge_distances = register(
    "edge_distances(Tensor[] x, Tensor[] y, Tensor heads, Tensor tails, Tensor weights) -> Tensor",
    twin=edge_distances_twin,
    fake=lambda x, y, heads, tails, weights: weights.new_empty(heads.shape),
    gradient=(_save, _backward),
)

# out[m] = sum_e grad[e] (x[heads[e], m] - y[tails[e], m])^2, without an (edges, width) array.
bandwidth_gradient = register(
    "bandwidth_gradient(Tensor[] x, Tensor[] y, Tensor heads, Tensor tails, Tensor grad,"
    " SymInt width) -> Tensor",
    twin=bandwidth_gradient_twin,
    native=_native_gradient,
    fake=lambda x, y, heads, tails, grad, width: grad.new_empty(width),
)
