"""The fixed point of label spreading, (I - mu P) F = source.

It is solved by conjugate gradients (Hestenes and Stiefel, 1952), for all columns at once.
"""

import math
from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import Matrix
from dagefast.ops.dispatch import register
from dagefast.ops.kernels.power_iterations import Csr, edge_products

# Conjugate gradients gain a bit of accuracy in at most about sqrt(condition number) steps.
_FLOAT64_BITS = 53


def fixed_point_twin(
    p: Csr, source: Tensor, start: Tensor | None, mu: float, tol: float
) -> tuple[Tensor, Tensor]:
    """Return F and its residual. Working in float64 spares it the native solver's restarts."""
    matrix = Matrix.from_parts(p, len(source)).to(torch.float64).tensor()

    def apply(x: Tensor) -> Tensor:
        return x - mu * torch.sparse.mm(matrix, x)

    largest = torch.nn.functional.pad(source.detach().abs(), (0, 0, 0, 1)).amax(0).double()
    scale = largest.where(largest > 0, 1)  # keeps squares in range
    b = source / scale
    x = torch.zeros_like(b) if start is None else start / scale * (largest > 0)
    residual = direction = b - apply(x)
    source_norms = b.square().sum(0)
    norms = residual.square().sum(0)
    condition_number = (1 + mu) / (1 - mu)
    for _ in range(int(_FLOAT64_BITS * math.sqrt(condition_number))):
        is_active = norms > max(tol / 2, 1e-16) ** 2 * source_norms
        if not is_active.any():
            break
        image = apply(direction)
        step = is_active * norms / (direction * image).sum(0).where(is_active, 1)
        x = x + step * direction
        residual = residual - step * image
        previous = norms
        norms = residual.square().sum(0)
        direction = residual + is_active * norms / previous.where(is_active, 1) * direction
    errors = ((b - apply(x)).square().sum(0) / source_norms.clamp(min=1)).sqrt()
    return (x * scale).to(source.dtype), torch.nn.functional.pad(errors.detach(), (0, 1)).max()


def _empty(p: Csr, source: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return source.new_empty(source.shape), source.new_empty((), dtype=torch.float64)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    p, _, _, ctx.mu, ctx.tol = inputs
    ctx.save_for_backward(*p, output[0])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    """Solve the adjoint system, which is the same system because it is symmetric."""
    *p, solution = ctx.saved_tensors
    adjoint, _ = fixed_point(p, grad, None, ctx.mu, ctx.tol)
    for_p = ctx.mu * edge_products(p[0], p[1], adjoint, solution) if p[2].requires_grad else None
    return [None, None, for_p], adjoint, None, None, None


# Returns F, and the largest relative residual among its columns. `start` is a first guess.
fixed_point = register(
    "fixed_point(Tensor[] p, Tensor source, Tensor? start, float mu, float tol)"
    " -> (Tensor, Tensor)",
    twin=fixed_point_twin,
    fake=_empty,
    gradient=(_save, _backward),
)
