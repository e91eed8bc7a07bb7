"""Exact nearest neighbours under per-feature weights, and an index for repeated searches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import Matrix, row_blocks
from dagefast.ops.devices import current_stream
from dagefast.ops.dispatch import Operation, register, run_on
from dagefast.ops.kernels.edge_distances import (
    Parts,
    distance_gradients,
    edge_distances_twin,
    for_parts,
)
from dagefast.ops.self_test import Arguments, for_self_test


def knn_twin(x: Parts, queries: Parts, weights: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Rule out most pairs by a float64 product, and sort the rest by their direct distance."""
    dtype = weights.dtype
    weights = weights.double()
    rows = Matrix.from_parts(x, len(weights)).to(torch.float64)
    query_rows = Matrix.from_parts(queries, rows.n_features).to(torch.float64) if queries else rows
    centre = 0 if rows.is_sparse else rows.values[0]
    scaled = rows.with_values(rows.values - centre).scale_columns(weights.sqrt())
    factor = scaled.tensor()
    row_norms = scaled.squared().row_sums()
    query_ids = torch.arange(len(query_rows), device=weights.device)
    indices = []
    distances = []
    for span in row_blocks(len(query_rows), max(len(rows), rows.n_features)):
        ids = query_ids[span]
        with torch.no_grad():
            block = (query_rows.block(ids) - centre) * weights.sqrt()
            norms = block.square().sum(1, keepdim=True) + row_norms
            if not (2 * norms <= torch.finfo(dtype).max).all():
                raise OverflowError("the squared distances are too large for their type")
            estimate = norms - 2 * (factor @ block.T).T
            slack = norms * (rows.n_features + 16) * 1e-15  # bounds the estimate's rounding error
            if not queries:
                estimate[ids - span.start, ids] = torch.inf
            kth = (estimate + slack).topk(k, largest=False).values[:, -1:]
            # The margin keeps the pairs that tie with the kth once they are rounded to `dtype`.
            is_candidate = estimate - slack <= kth * (1 + 1e-6) + torch.finfo(dtype).tiny
            slots, tails = is_candidate.nonzero().T
        exact = edge_distances_twin(query_rows.parts, rows.parts, ids[slots], tails, weights).to(
            dtype
        )
        order = exact.argsort(stable=True)
        order = order[slots[order].argsort(stable=True)]  # by (query, distance, row)
        counts = is_candidate.sum(1)
        best = order[(counts.cumsum(0) - counts)[:, None] + torch.arange(k, device=ids.device)]
        indices.append(tails[best])
        distances.append(exact[best])
    return torch.cat(indices), torch.cat(distances)


def _empty(x: Parts, queries: Parts, weights: Tensor, k: int) -> tuple[Tensor, Tensor]:
    parts = queries or x
    count = parts[0].shape[0] - (len(parts) == 3)  # indptr is one longer than the rows
    return weights.new_empty(count, k, dtype=torch.int64), weights.new_empty(count, k)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, queries, weights, _ = inputs
    ctx.x_parts = len(x)
    ctx.save_for_backward(output[0], weights, *x, *queries)


def _backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Any, ...]:
    indices, weights, *parts = ctx.saved_tensors
    x, queries = parts[: ctx.x_parts], parts[ctx.x_parts :]
    count, k = indices.shape
    heads = torch.arange(count, dtype=torch.int32, device=grad.device)[:, None].expand(count, k)
    edges = heads.flatten(), indices.flatten().int()
    for_queries, for_x, for_weights = distance_gradients(
        queries or x, x, edges, weights, grad.flatten()
    )
    if not queries and for_x is not None and for_queries is not None:
        for_x = for_x + for_queries
    return for_parts(x, for_x), for_parts(queries, for_queries), for_weights, None


# Rows come as `Matrix.parts`. With no query parts, the rows of x are the queries.
knn = register(
    "knn(Tensor[] x, Tensor[] queries, Tensor weights, int k) -> (Tensor, Tensor)",
    twin=knn_twin,
    fake=_empty,
    gradient=(_save, _backward),
)


@dataclass(frozen=True)
class KnnIndex:
    """Rows and feature weights to search. Neither may change afterwards."""

    rows: Matrix
    weights: Tensor

    def search(self, queries: Matrix, k: int) -> tuple[Tensor, Tensor]:
        """Return the indices and distances that `knn` would, but without a gradient."""
        return run_on(self.weights.device, PACKED_KNN, (self, queries, k))

    @cached_property
    def packed(self) -> dict[Any, Tensor]:
        """The packed rows by stream, since one stream could read what another has not written."""
        return {}


def _packed_knn_twin(index: KnnIndex, queries: Matrix, k: int) -> tuple[Tensor, Tensor]:
    return knn(index.rows.parts, queries.parts, index.weights, k)


def _packed_native(kernels: Any, index: KnnIndex, queries: Matrix, k: int) -> tuple[Tensor, Tensor]:
    x = index.rows.parts
    weights = index.weights
    stream = current_stream(weights.device)
    if stream not in index.packed:
        packed = weights.new_empty(kernels.packed_size(x, weights), dtype=torch.int64)
        kernels.pack_rows(x, weights, packed)
        index.packed[stream] = packed
    out = _empty(x, queries.parts, weights, k)
    kernels.packed_knn(x, index.packed[stream], queries.parts, weights, k, *out)
    return out


def _self_test() -> Iterator[Arguments]:
    for x, queries, weights, k in for_self_test("knn"):
        if queries:
            rows, query_rows = (Matrix.from_parts(parts, len(weights)) for parts in (x, queries))
            yield KnnIndex(rows, weights), query_rows, k


PACKED_KNN = Operation(
    "packed_knn", _packed_knn_twin, _packed_native, _self_test, has_cpu_kernel=False
)
