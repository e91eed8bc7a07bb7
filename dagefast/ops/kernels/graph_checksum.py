"""A one-pass test that a matrix is symmetric, finite and not negative, without its transpose."""

from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import row_of_each_entry
from dagefast.ops.dispatch import register
from dagefast.ops.kernels.random import mix, shift


def graph_checksum_twin(indptr: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
    """Return the sum of each row's hashed entries."""
    i, j = row_of_each_entry(indptr), columns.long()
    bits = weights.double().view(torch.int64)
    hashes = mix(mix(i.minimum(j) << 32 | i.maximum(j)) + bits)
    is_valid = (bits >= 0) & weights.isfinite()
    terms = torch.where(is_valid, hashes * (j - i).sign(), shift(hashes, 32) | 1)
    return indptr.new_zeros(len(indptr) - 1).index_add(0, i, terms)


def _empty(indptr: Tensor, *_: Tensor) -> Tensor:
    return indptr.new_empty(indptr.shape[0] - 1)


def _native(kernels: Any, *graph: Tensor) -> Tensor:
    out = _empty(*graph)
    kernels.graph_checksum(graph, out)
    return out


# A number for each row. An entry and its mirror image hash to opposite numbers, so these sum to 0
# for a matrix that is exactly symmetric, finite and not negative, and for another only by chance.
graph_checksum = register(
    "graph_checksum(Tensor indptr, Tensor columns, Tensor weights) -> Tensor",
    twin=graph_checksum_twin,
    native=_native,
    fake=_empty,
)
