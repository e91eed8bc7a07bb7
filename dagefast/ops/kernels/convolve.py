"""A 3 × 3 convolution with optional max-pooling, on maps whose channels come last.

The CPU's kernel is Winograd's minimal filtering. A GPU runs the twins, which call cuDNN.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from dagefast.ops.devices import without_tf32
from dagefast.ops.dispatch import register


@without_tf32()
def convolve_twin(x: Tensor, weights: Tensor, pool: bool) -> tuple[Tensor, Tensor]:
    """Return the maps, (n, height, width, k), of x, (n, height, width, c), under (3, 3, c, k).

    With `pool`, each 2 × 2 window gives its largest value, and an odd side is rounded up. The
    second result then says where in its window that was, as 2 row + column, and is else empty.
    """
    maps = F.conv2d(_channels_first(x), as_torch_filters(weights), padding=1)
    if not pool:
        return _channels_last(maps), x.new_empty(0)
    maps, pixels = F.max_pool2d(maps, 2, ceil_mode=True, return_indices=True)
    width = x.shape[2]
    choices = pixels // width % 2 * 2 + pixels % width % 2
    return _channels_last(maps), _channels_last(choices).to(x.dtype)


@without_tf32()
def convolve_gradient_twin(
    grad: Tensor, x: Tensor, weights: Tensor, choices: Tensor, for_x: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradients for x, or an empty tensor unless `for_x`, and for the weights."""
    if choices.numel():
        n, height, width, k = grad.shape
        places = torch.arange(4, device=x.device).view(2, 1, 2, 1)
        windows = grad[:, :, None, :, None] * (choices[:, :, None, :, None] == places)
        grad = windows.reshape(n, 2 * height, 2 * width, k)[:, : x.shape[1], : x.shape[2]]
    grad, x, filters = _channels_first(grad), _channels_first(x), as_torch_filters(weights)
    filters_grad = conv2d_weight(x, filters.shape, grad, padding=1)
    weights_grad = filters_grad.permute(2, 3, 1, 0).contiguous()
    if not for_x:
        return x.new_empty(0), weights_grad
    x_grad = conv2d_input(x.shape, filters, grad, padding=1)
    return _channels_last(x_grad), weights_grad


def as_torch_filters(weights: Tensor) -> Tensor:
    """Return (3, 3, c, k) as (k, c, 3, 3). torch's gradient refuses some strides of a mere view."""
    return weights.permute(3, 2, 0, 1).contiguous()


def _channels_first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


def _empty(x: Tensor, weights: Tensor, pool: bool) -> tuple[Tensor, Tensor]:
    n, height, width, _ = x.shape
    if pool:
        height, width = (height + 1) // 2, (width + 1) // 2
    shape = n, height, width, weights.shape[3]
    return x.new_empty(shape), x.new_empty(shape if pool else 0)


def _empty_gradient(
    grad: Tensor, x: Tensor, weights: Tensor, choices: Tensor, for_x: bool
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if for_x else 0), weights.new_empty(weights.shape)


def _native(kernels: Any, x: Tensor, weights: Tensor, pool: bool) -> tuple[Tensor, Tensor]:
    out, choices = _empty(x, weights, pool)
    kernels.convolve(x, weights, out, choices if pool else None)
    return out, choices


def _native_gradient(
    kernels: Any, grad: Tensor, x: Tensor, weights: Tensor, choices: Tensor, for_x: bool
) -> tuple[Tensor, Tensor]:
    x_grad, weights_grad = _empty_gradient(grad, x, weights, choices, for_x)
    kernels.convolve_gradient(
        x,
        weights.transpose(2, 3),
        grad,
        choices if choices.numel() else None,
        x_grad if for_x else None,
        weights_grad,
    )
    return x_grad, weights_grad


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weights, _ = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, weights, output[1])


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Any, ...]:
    if grad is None:
        return None, None, None
    for_x = ctx.needs_input_grad[0]
    x_grad, weights_grad = convolve_gradient(grad, *ctx.saved_tensors, for_x)
    return x_grad if for_x else None, weights_grad, None


convolve = register(
    "convolve(Tensor x, Tensor weights, bool pool) -> (Tensor, Tensor)",
    twin=convolve_twin,
    native=_native,
    fake=_empty,
    gradient=(_save, _backward),
    has_gpu_kernel=False,
)

convolve_gradient = register(
    "convolve_gradient(Tensor grad, Tensor x, Tensor weights, Tensor choices, bool for_x) "
    "-> (Tensor, Tensor)",
    twin=convolve_gradient_twin,
    native=_native_gradient,
    fake=_empty_gradient,
    has_gpu_kernel=False,
)
