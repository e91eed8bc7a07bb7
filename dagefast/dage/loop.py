"""The training loop: progress, checkpoints, signals, the time limit, and a check for divergence.

It also tests whether the unlabeled rows help. Some labels are held out for the first part of the
run. The teacher and a network trained on labels alone are scored on them, and then they join the
other labels.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.core.labeled import rank_in_class
from dagefast.dage.architectures import infer
from dagefast.dage.checkpoint import Checkpoint, RunLog
from dagefast.dage.losses import LossTerms
from dagefast.dage.recipes import Recipe
from dagefast.dage.trainer import Trainer
from dagefast.utils.validation import require

# It takes the step, the number of steps, and the mean of each loss since the call before.
ProgressCallback = Callable[[int, int, dict[str, float]], None]

# Each report waits for the device, so there are few.
_REPORTS_PER_RUN = 200
_MAX_STEPS_BETWEEN_REPORTS = 100
_SECONDS_BETWEEN_CHECKPOINTS = 60.0

# Under a time limit, the schedule follows the clock with this part of the time as a delay. The
# first steps are slow, and must not change a run that will end long before its limit.
_DELAY = 0.02
# After its last step, a run recalibrates both networks and labels every row.
_TIMED_ROWS = 256
_ROWS_TO_RECALIBRATE = 4096
_RESERVE_MARGIN = 1.3
_MAX_RESERVE = 0.5  # of the time

_COMPARED_AFTER = 0.4  # of the steps, the teacher is compared with labels alone
_HOLD_OUT_EVERY = 5  # of each class's labels
_MIN_HELD_OUT = 10  # fewer labels tell nothing


def train(
    trainer: Trainer,
    log: RunLog,
    checkpoint: Checkpoint | None,
    deadline: float,
    progress: ProgressCallback,
    *,
    paced: bool,
) -> None:
    """Take the remaining steps, and add them to `log`.

    If `paced`, the schedule fits itself to `deadline`. Otherwise the run stops there.
    """
    position = trainer.position
    pacer = _Pacer(trainer, deadline) if paced and deadline < math.inf else None
    deadline = pacer.end if pacer else deadline
    codes = trainer.data.codes
    n_steps = trainer.recipe.n_steps
    processes = trainer.options.processes
    held_out = _hold_out(codes, trainer.seed) if trainer.recipe.compare else None
    if held_out is not None and log.comparison is None:
        trainer.use_labels(codes.index_fill(0, held_out, -1))
    report_every = min(max(n_steps // _REPORTS_PER_RUN, 1), _MAX_STEPS_BETWEEN_REPORTS)
    reported_step = trainer.step
    saved_time = time.monotonic()
    with _deferred_signals(enabled=checkpoint is not None) as signals:
        while position.now < n_steps:
            trainer.train_step()
            if pacer:
                pacer.correct_position()
            if held_out is not None and log.comparison is None and _comparison_is_due(trainer):
                log.comparison = _compare(trainer, held_out)
                trainer.use_labels(codes)
                trainer.update_pseudo_labels()
                if pacer:
                    pacer.restart()

            now = time.monotonic()
            report_is_due = position.has_just_reached_multiple(report_every)
            stop = now >= deadline or bool(signals)
            if processes.size > 1:  # ranks must stop at one step, and asking them takes time
                stop = report_is_due and any(processes.all_gather(stop))
            stop = stop or position.now >= n_steps
            if stop or report_is_due:
                losses = _take_mean_losses(trainer, trainer.step - reported_step)
                _require_finite(trainer, losses, checkpoint)
                log.history.append({"step": trainer.step, **losses})
                reported_step = trainer.step
                save_is_due = stop or now - saved_time >= _SECONDS_BETWEEN_CHECKPOINTS
                if checkpoint and save_is_due and processes.rank == 0:
                    checkpoint.save(log)
                    saved_time = time.monotonic()
                total = trainer.step if pacer and now >= deadline else _expected_steps(trainer)
                progress(trainer.step, total, losses)
            if stop:
                break


def _expected_steps(trainer: Trainer) -> int:
    """Return the length of the run, at its pace so far."""
    return max(round(trainer.step * trainer.recipe.n_steps / trainer.position.now), trainer.step)


def _take_mean_losses(trainer: Trainer, n_steps: int) -> dict[str, float]:
    """Return each loss's mean over the last steps, and reset the sums. It waits for the device."""
    trainer.options.processes.average_([trainer.loss_sums])
    means = dict(zip(LossTerms._fields, (trainer.loss_sums / n_steps).tolist(), strict=True))
    trainer.loss_sums.zero_()
    return means


def _require_finite(
    trainer: Trainer, losses: dict[str, float], checkpoint: Checkpoint | None
) -> None:
    """Check the weights too: the last step may have spoilt them, and they are about to be saved."""
    weight_sum = sum(p.detach().sum() for p in trainer.student.parameters())
    if math.isfinite(sum(losses.values()) + float(weight_sum)):
        return
    message = f"the loss turned NaN or infinite by step {trainer.step}: lower learning_rate"
    if checkpoint and checkpoint.path.exists():
        message += f"; the last good checkpoint is kept, {checkpoint.path}"
    raise FloatingPointError(message)


@contextmanager
def _deferred_signals(*, enabled: bool) -> Iterator[list[int]]:
    """Collect the first SIGTERM or Ctrl-C, and raise it again afterwards. A second acts at once."""
    received: list[int] = []
    previous_handlers: dict[int, Any] = {}

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def defer(number: int, frame: object) -> None:
        received.append(number)
        restore_handlers()

    if enabled and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous_handlers[number] = signal.signal(number, defer)
    try:
        yield received
    finally:
        restore_handlers()
    if received:
        signal.raise_signal(received[0])


class _Pacer:
    """Moves through the schedule as fast as the time runs out, to end at a low learning rate."""

    def __init__(self, trainer: Trainer, deadline: float) -> None:
        recipe = trainer.recipe
        epoch_steps = math.ceil(len(trainer.data.inputs) / recipe.batch_size)
        most_steps = max((recipe.max_epochs or 0) * epoch_steps, recipe.n_steps)
        self._trainer = trainer
        self._least_advance = recipe.n_steps / most_steps
        reserve = _seconds_after_training(trainer)
        self.end = deadline - min(reserve, _MAX_RESERVE * max(deadline - time.monotonic(), 0))
        self.restart()

    def restart(self) -> None:
        """Spread the rest of the schedule over the rest of the time, as after a pause."""
        self._start_time = time.monotonic()
        self._start = self._trainer.position.now

    def correct_position(self) -> None:
        """Replace the advance of the step that was just taken. All ranks get the same."""
        position, total = self._trainer.position, self._trainer.recipe.n_steps
        now = time.monotonic()
        if now < self.end:  # or else the run stops where it is
            spent = (now - self._start_time) / (self.end - self._start_time)
            by_time = self._start + (total - self._start) * (spent - _DELAY) / (1 - _DELAY)
            position.now = max(position.before + self._least_advance, by_time)
        position.now = max(self._trainer.options.processes.all_gather(position.now))


def _seconds_after_training(trainer: Trainer) -> float:
    """Estimate them from a pass over a few rows. The first pass sets things up, and is slower."""
    inputs = trainer.data.inputs
    ids = torch.arange(min(_TIMED_ROWS, len(inputs)), device=inputs.device)
    for _ in range(2):
        began = time.monotonic()
        infer(trainer.teacher, inputs, ids).logits.cpu()
    seconds_per_row = (time.monotonic() - began) / len(ids)
    return _RESERVE_MARGIN * seconds_per_row * (len(inputs) + _ROWS_TO_RECALIBRATE)


def _hold_out(codes: Tensor, seed: int) -> Tensor | None:
    """Return the rows whose labels are held out, or None if they would be too few."""
    labeled = (codes >= 0).nonzero()[:, 0]
    ranks = rank_in_class(codes[labeled], np.random.default_rng(seed))
    held_out = labeled[ranks % _HOLD_OUT_EVERY == _HOLD_OUT_EVERY - 1]
    return held_out if len(held_out) >= _MIN_HELD_OUT else None


def _comparison_is_due(trainer: Trainer) -> bool:
    """Return whether the run has come far enough to be compared.

    A run that its time limit has lengthened waits no more steps than any other. Pseudo-labels
    settle early, and those that settle without a fifth of the labels stay worse.
    """
    steps = math.ceil(_COMPARED_AFTER * trainer.recipe.n_steps)
    return max(trainer.step, trainer.position.now) >= steps


def _compare(trainer: Trainer, held_out: Tensor) -> dict[str, float]:
    """Train the baseline for as many steps as the trainer has taken, and return `comparison_`."""
    data = replace(trainer.data, codes=trainer.codes, graph=None)
    recipe = _supervised_recipe(trainer.recipe, trainer.step)
    baseline = Trainer(data, recipe, seed=0, options=trainer.options)
    for _ in range(recipe.n_steps):
        baseline.train_step()
    truth = trainer.data.codes[held_out]

    def accuracy(scored: Trainer) -> float:
        logits = infer(scored.teacher, data.inputs, held_out).logits
        return torch.eq(logits.argmax(1), truth).double().mean().item()

    return {"labels": len(held_out), "dage": accuracy(trainer), "labels_alone": accuracy(baseline)}


def _supervised_recipe(recipe: Recipe, steps: int) -> Recipe:
    """Return the recipe with the supervised loss alone, and only labeled rows in a batch."""
    batch_size = max(recipe.labels_in_batch or recipe.batch_size, 2)
    return replace(
        recipe,
        embedding_weight=0,
        consistency_weight=0,
        pseudo_label_weight=0,
        pseudo_labeling=None,
        learn_graph=False,
        steps=steps,
        batch_size=batch_size,
        labels_in_batch=batch_size,
    )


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
