"""The training loop: reports, checkpoints, signals, the time limit, and a watch on the loss."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from dagefast.dage import comparison
from dagefast.dage.checkpoint import Checkpoint
from dagefast.dage.trainer import LOSSES, Trainer

_REPORTS, _MOST_STEPS_BETWEEN = 200, 100
_SECONDS_BETWEEN_CHECKPOINTS = 60.0

Report = Callable[[int, int, dict[str, float]], None]  # (step, steps, mean losses since the last)


@dataclass
class Record:
    history: list[dict[str, float]] = field(default_factory=list)
    comparison: dict[str, float] | None = None


def run(
    trainer: Trainer,
    record: Record,
    seed: int,
    checkpoint: Checkpoint | None,
    deadline: float,
    report: Report,
) -> None:
    """Takes the remaining steps, or those that fit before `deadline`, and fills in `record`."""
    codes, steps, team = trainer.problem.codes, trainer.steps, trainer.problem.team
    held_out = comparison.hold_out(codes, seed) if trainer.recipe.compare else None
    if held_out is not None and record.comparison is None:
        trainer.use_labels(codes.index_fill(0, held_out, -1))
    between = min(max(steps // _REPORTS, 1), _MOST_STEPS_BETWEEN)
    reported, saved_at = trainer.step, time.monotonic()
    with _deferred_signals(checkpoint is not None) as signals:
        while trainer.step < steps:
            trainer.advance()
            if held_out is not None and trainer.step == math.ceil(comparison.JUDGED_AT * steps):
                record.comparison = comparison.compare(trainer, held_out)
                trainer.admit_all_labels()
            now = time.monotonic()
            stops, is_due = now >= deadline or bool(signals), trainer.step % between == 0
            if team.size > 1:  # ranks must stop at one step, and asking them takes time
                stops = is_due and any(team.agree(stops))
            stops = stops or trainer.step == steps
            if stops or is_due:
                losses = _mean_losses(trainer, trainer.step - reported, checkpoint)
                record.history.append({"step": trainer.step, **losses})
                reported = trainer.step
                saves = stops or now - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
                if checkpoint and saves and team.rank == 0:
                    checkpoint.save(asdict(record))
                    saved_at = time.monotonic()
                report(trainer.step, steps, losses)
            if stops:
                break


def _mean_losses(trainer: Trainer, steps: int, checkpoint: Checkpoint | None) -> dict[str, float]:
    """The one place where the loop waits for the device."""
    trainer.problem.team.average_([trainer.loss_sums])
    means = dict(zip(LOSSES, (trainer.loss_sums / steps).tolist(), strict=True))
    trainer.loss_sums.zero_()
    # The weights too: the last step may have spoilt them, and they are about to be saved.
    weights = sum(p.detach().sum() for p in trainer.student.parameters())
    if not math.isfinite(sum(means.values()) + float(weights)):
        has_one = checkpoint is not None and checkpoint.path.exists()
        kept = (
            f"; the last good checkpoint is kept, {checkpoint.path}"
            if checkpoint and has_one
            else ""
        )
        raise FloatingPointError(
            f"the loss turned NaN or infinite by step {trainer.step}: lower learning_rate{kept}"
        )
    return means


@contextmanager
def _deferred_signals(wanted: bool) -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C, and raises the first again afterwards. A second acts at once."""
    received: list[int] = []
    outer: dict[int, Any] = {}

    def release() -> None:
        for number, handler in outer.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(number)
        release()

    if wanted and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                outer[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        release()
    if received:
        signal.raise_signal(received[0])
