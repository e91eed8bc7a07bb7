"""Equations 9 and 3 of the DAGE paper in one pass: decay the student, and average it in."""

from typing import Any

from torch import Tensor

from dagefast.ops._registry import register
from dagefast.ops._threads import kernel_threads


def update_teacher_twin(
    student: list[Tensor], teacher: list[Tensor], decays: list[float], alpha: Tensor
) -> None:
    for own, average, decay in zip(student, teacher, decays, strict=True):
        average.lerp_(own.mul_(1 - decay), (1 - alpha).to(own.dtype))


def _native(
    kernels: Any, student: list[Tensor], teacher: list[Tensor], decays: list[float], alpha: Tensor
) -> None:
    kept, threads = alpha.item(), kernel_threads()
    for own, average, decay in zip(student, teacher, decays, strict=True):
        kernels.update_teacher(own.numpy(), average.numpy(), decay, kept, threads)


# The tensors are contiguous vectors that need no gradient. alpha is a float64 scalar.
update_teacher_op = register(
    "update_teacher(Tensor(a!)[] student, Tensor(b!)[] teacher, float[] decays, Tensor alpha)"
    " -> ()",
    twin=update_teacher_twin,
    native=_native,
    fake=lambda *_: None,
)
