"""The power method, F <- mu P F + source, and the gradient of that truncated iteration.

`edge_products` is the gradient of a sparse product for the matrix's entries. `fixed_point` needs
it too.
"""

import math
from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import Matrix, row_blocks, row_of_each_entry
from dagefast.ops.dispatch import register

Csr = list[Tensor]  # [indptr, columns, values] of a symmetric (n, n) matrix

# The gradient's segments have sqrt(iterations) steps, which needs the least memory. Within these
# limits they are longer, so that fewer iterates are computed twice.
_MAX_SEGMENT_STEPS = 64
_MAX_SEGMENT_VALUES = 2**22


def power_iterations_twin(
    p: Csr, start: Tensor, source: Tensor, mu: float, iterations: int
) -> Tensor:
    """Return the last iterate."""
    matrix = Matrix.from_parts(p, len(start)).tensor()
    scores = start.clone()
    for _ in range(iterations):
        scores = mu * torch.sparse.mm(matrix, scores) + source
    return scores


def power_history_twin(p: Csr, start: Tensor, source: Tensor, mu: float, iterations: int) -> Tensor:
    """Return every iterate, the start too, as (n, iterations + 1, c)."""
    iterates = [start]
    for _ in range(iterations):
        iterates.append(power_iterations_twin(p, iterates[-1], source, mu, 1))
    return torch.stack(iterates, dim=1)


def edge_products_twin(indptr: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return left[i] . right[j] for each entry (i, j)."""
    rows = row_of_each_entry(indptr)
    spans = row_blocks(len(columns), left.shape[1])
    return torch.cat([(left[rows[span]] * right[columns[span]]).sum(1) for span in spans])


def _empty(p: Csr, start: Tensor, *_: Any) -> Tensor:
    return start.new_empty(start.shape)


def _empty_history(p: Csr, start: Tensor, source: Tensor, mu: float, iterations: int) -> Tensor:
    return start.new_empty(start.shape[0], iterations + 1, start.shape[1])


def _native(
    kernels: Any, out: Tensor, p: Csr, start: Tensor, source: Tensor, mu: float, iterations: int
) -> Tensor:
    """Fill `out` with the last iterate, or with all of them if it has three dimensions."""
    history = out.ndim == 3
    kernels.power_iterations(p, start, source, mu, iterations, history, out)
    return out


def _gradients(
    p: Csr, start: Tensor, source: Tensor, mu: float, iterations: int, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients for P's entries, the start and the source, from the last iterate's.

    With A_t the gradient for F_t: A_t = mu P A_(t+1), and P's is mu sum_t A_(t+1) F_t^T. The
    iterates are recomputed from checkpoints, a segment at a time, so that few are held at once.
    """
    affordable = min(_MAX_SEGMENT_STEPS, _MAX_SEGMENT_VALUES // max(start.numel(), 1))
    segment = max(math.isqrt(iterations), affordable, 1)
    checkpoints = [start]
    for _ in range(segment, iterations, segment):
        checkpoints.append(power_iterations(p, checkpoints[-1], source, mu, segment))
    for_p = torch.zeros_like(p[2])
    for_source = torch.zeros_like(grad)
    zeros = torch.zeros_like(grad)
    for first in reversed(range(0, iterations, segment)):
        steps = min(segment, iterations - first)
        iterates = power_history(p, checkpoints.pop(), source, mu, steps - 1)
        adjoints = power_history(p, grad, zeros, mu, steps - 1).flip(1)
        for_p += mu * edge_products(p[0], p[1], adjoints.flatten(1), iterates.flatten(1))
        for_source += adjoints.sum(1)
        grad = power_iterations(p, adjoints[:, 0], zeros, mu, 1)
    return for_p, grad, for_source


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    p, start, source, ctx.mu, ctx.iterations = inputs
    ctx.save_for_backward(*p, start, source)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    *p, start, source = ctx.saved_tensors
    for_p, for_start, for_source = _gradients(p, start, source, ctx.mu, ctx.iterations, grad)
    return [None, None, for_p], for_start, for_source, None, None


_ARGUMENTS = "(Tensor[] p, Tensor start, Tensor source, float mu, int iterations) -> Tensor"

power_iterations = register(
    f"power_iterations{_ARGUMENTS}",
    twin=power_iterations_twin,
    native=lambda kernels, *args: _native(kernels, _empty(*args), *args),
    fake=_empty,
    gradient=(_save, _backward),
)

# Every iterate, the start too: (n, iterations + 1, c).
power_history = register(
    f"power_history{_ARGUMENTS}",
    twin=power_history_twin,
    native=lambda kernels, *args: _native(kernels, _empty_history(*args), *args),
    fake=_empty_history,
)


# out[entry (i, j)] = left[i] . right[j]
edge_products = register(
    "edge_products(Tensor indptr, Tensor columns, Tensor left, Tensor right) -> Tensor",
    twin=edge_products_twin,
    fake=lambda indptr, columns, left, right: left.new_empty(columns.shape),
)
