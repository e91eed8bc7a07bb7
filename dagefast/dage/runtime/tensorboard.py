"""The losses as TensorBoard scalars."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagefast.dage.runtime.loop import ProgressCallback
from dagefast.utils.validation import require


@contextmanager
def logging_to_tensorboard(
    progress: ProgressCallback, log_dir: Any, steps_taken: int
) -> Iterator[ProgressCallback]:
    """Yield a callback that logs the losses to `log_dir`, if there is one, and calls `progress`."""
    if log_dir is None:
        yield progress
        return
    require("tensorboard", "tensorboard", "logging the losses")
    from torch.utils.tensorboard.writer import SummaryWriter

    def log_and_report(step: int, n_steps: int, losses: dict[str, float]) -> None:
        for name, loss in losses.items():
            writer.add_scalar(f"loss/{name}", loss, step)
        progress(step, n_steps, losses)

    # Purging hides what a killed run logged after its last checkpoint.
    with SummaryWriter(str(log_dir), purge_step=steps_taken + 1) as writer:
        yield log_and_report
