"""Equations 9 and 3 of the DAGE paper in one pass: weight decay, and the teacher's update.

The teacher is an exponential moving average of the student, as in Mean Teacher (Tarvainen and
Valpola, 2017).
"""

from torch import Tensor

from dagefast.ops.dispatch import register


def update_teacher_twin(
    student: list[Tensor], teacher: list[Tensor], decays: list[float], alpha: Tensor
) -> None:
    """Decay each of the student's tensors, and move the teacher's towards it, in place."""
    for own, average, decay in zip(student, teacher, decays, strict=True):
        average.lerp_(own.mul_(1 - decay), (1 - alpha).to(own.dtype))


# The tensors are contiguous vectors that need no gradient. alpha is a float64 scalar.
update_teacher = register(
    "update_teacher(Tensor(a!)[] student, Tensor(b!)[] teacher, float[] decays, Tensor alpha)"
    " -> ()",
    twin=update_teacher_twin,
    fake=lambda *_: None,
)
