"""The entries of P = D^-1/2 W D^-1/2, for a CSR matrix W with row sums D."""

from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import row_of_each_entry
from dagefast.ops.dispatch import register


def _inverse_root_degrees(indptr: Tensor, weights: Tensor) -> Tensor:
    degrees = weights.new_zeros(len(indptr) - 1, dtype=torch.float64)
    degrees = degrees.index_add(0, row_of_each_entry(indptr), weights.double())
    return degrees.where(degrees > 0, torch.inf).rsqrt()


def normalize_graph_twin(indptr: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
    """Return P's entries. A node with no edge has a zero row."""
    scale = _inverse_root_degrees(indptr, weights)
    return (weights * scale[row_of_each_entry(indptr)] * scale[columns]).to(weights.dtype)


def normalize_graph_gradient_twin(
    indptr: Tensor, columns: Tensor, weights: Tensor, grad: Tensor
) -> Tensor:
    """Return the gradient for W's entries, given that for P's."""
    rows = row_of_each_entry(indptr)
    scale = _inverse_root_degrees(indptr, weights)
    half = grad * (weights * scale[rows] * scale[columns]) / 2
    through_degree = torch.zeros_like(scale).index_add(0, rows, half).index_add(0, columns, half)
    return ((grad * scale[columns] - (through_degree * scale)[rows]) * scale[rows]).to(grad.dtype)


def _empty(indptr: Tensor, columns: Tensor, weights: Tensor, *_: Tensor) -> Tensor:
    return weights.new_empty(weights.shape)


def _native(kernels: Any, *graph: Tensor) -> Tensor:
    out = _empty(*graph)
    kernels.normalize_graph(graph, out)
    return out


def _native_gradient(kernels: Any, *graph_and_grad: Tensor) -> Tensor:
    out = _empty(*graph_and_grad)
    kernels.normalize_graph_gradient(graph_and_grad[:3], graph_and_grad[3], out)
    return out


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return None, None, normalize_graph_gradient(*ctx.saved_tensors, grad)


normalize_graph = register(
    "normalize_graph(Tensor indptr, Tensor columns, Tensor weights) -> Tensor",
    twin=normalize_graph_twin,
    native=_native,
    fake=_empty,
    gradient=(_save, _backward),
)

# From the gradient for P's entries to that for W's.
normalize_graph_gradient = register(
    "normalize_graph_gradient(Tensor indptr, Tensor columns, Tensor weights, Tensor grad)"
    " -> Tensor",
    twin=normalize_graph_gradient_twin,
    native=_native_gradient,
    fake=_empty,
)
