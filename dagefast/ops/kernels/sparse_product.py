"""A linear layer on some rows of a sparse matrix, with dropout, and without a copy of the rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dagefast.matrix import Matrix, row_of_each_entry
from dagefast.ops.dispatch import register
from dagefast.ops.kernels.dense_product import dense_product
from dagefast.ops.kernels.random import uniform


class SparseBatch(NamedTuple):
    """Some rows of a CSR matrix, and the dropout to apply to them."""

    indptr: Tensor
    columns: Tensor
    values: Tensor
    ids: Tensor  # (b,) int64: the batch's rows
    key: Tensor  # int64 (seed, step), which fixes the dropout
    dropout: float

    def rows(self, width: int) -> Matrix:
        """Return a copy of the batch's rows, after dropout."""
        rows = Matrix(self.values, width, (self.indptr, self.columns)).take(self.ids)
        indptr, columns, values = rows.parts
        kept = uniform(self.key, row_of_each_entry(indptr) * width + columns) >= self.dropout
        return rows.with_values(kept * values * (1 / (1 - self.dropout)))


def sparse_product_twin(weights: Tensor, *batch: Any) -> Tensor:
    """Return batch @ weights, where `batch` holds the fields of a `SparseBatch`."""
    return torch.sparse.mm(SparseBatch(*batch).rows(len(weights)).tensor(), weights)


def sparse_product_gradient_twin(grad: Tensor, width: int, *batch: Any) -> Tensor:
    """Return batch.T @ grad, which is the gradient for the weights."""
    return torch.sparse.mm(SparseBatch(*batch).rows(width).tensor().t(), grad)


def _empty(weights: Tensor, *batch: Any) -> Tensor:
    return weights.new_empty(SparseBatch(*batch).ids.shape[0], weights.shape[1])


def _native(kernels: Any, weights: Tensor, *batch: Any) -> Tensor:
    out = _empty(weights, *batch)
    kernels.sparse_product(batch, weights, out)
    return out


def _native_gradient(kernels: Any, grad: Tensor, width: int, *batch: Any) -> Tensor:
    out = grad.new_empty(width, grad.shape[1])
    kernels.sparse_product_gradient(batch, grad, out)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weights, *tensors, ctx.dropout = inputs
    ctx.width = weights.shape[0]
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    batch = (*ctx.saved_tensors, ctx.dropout)
    return sparse_product_gradient(grad, ctx.width, *batch), *[None] * len(batch)


_BATCH = "Tensor indptr, Tensor columns, Tensor values, Tensor ids, Tensor key, float dropout"

# batch @ weights, differentiable in the weights.
sparse_product = register(
    f"sparse_product(Tensor weights, {_BATCH}) -> Tensor",
    twin=sparse_product_twin,
    native=_native,
    fake=_empty,
    gradient=(_save, _backward),
)

# batch.T @ grad
sparse_product_gradient = register(
    f"sparse_product_gradient(Tensor grad, SymInt width, {_BATCH}) -> Tensor",
    twin=sparse_product_gradient_twin,
    native=_native_gradient,
    fake=lambda grad, width, *_: grad.new_empty(width, grad.shape[1]),
)


def product(rows: Matrix, dense: Tensor) -> Tensor:
    """Return ``rows @ dense``, for rows in either form."""
    if rows.is_sparse:
        return sparse_product(dense, *_as_batch(rows))
    return dense_product(rows.values, dense)


def transposed_product(rows: Matrix, dense: Tensor) -> Tensor:
    """Return ``rows.T @ dense``."""
    if rows.is_sparse:
        return sparse_product_gradient(dense, rows.n_features, *_as_batch(rows))
    return dense_product(rows.values.T, dense)


def _as_batch(rows: Matrix) -> SparseBatch:
    indptr, columns, values = rows.parts
    ids = torch.arange(len(rows), device=values.device)
    return SparseBatch(indptr, columns, values, ids, key=ids.new_zeros(2), dropout=0.0)
