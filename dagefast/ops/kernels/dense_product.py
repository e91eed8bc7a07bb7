"""The product of two dense matrices, with the same bits on any number of threads.

torch's own product lacks that property, and so gets one thread during a fit.
"""

from typing import Any

from torch import Tensor

from dagefast.ops.dispatch import register


def dense_product_twin(left: Tensor, right: Tensor) -> Tensor:
    """Return ``left @ right``."""
    return left @ right


def _empty(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(left.shape[0], right.shape[1])


def _native(kernels: Any, left: Tensor, right: Tensor) -> Tensor:
    out, is_transposed = _empty(left, right), left.stride(0) < left.stride(1)
    kernels.dense_product(left.T if is_transposed else left, is_transposed, right, out)
    return out


# `left` may be a transpose, which is not copied. `right` is copied, and should be the smaller.
dense_product = register(
    "dense_product(Tensor left, Tensor right) -> Tensor",
    twin=dense_product_twin,
    native=_native,
    fake=_empty,
    has_gpu_kernel=False,
)
