"""Shows tables, and on standard error progress, notes and errors; and sets the exit status."""

import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import click
import pandas as pd
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from torch import OutOfMemoryError
from torch.distributed import DistError

from dagefast.base import SemiSupervisedClassifier
from dagefast.exceptions import InputError
from dagefast.io.predictions import print_csv
from dagefast.jobs.callbacks import Callbacks, ShowProgress
from dagefast.utils.system import launched_ranks

_SECONDS_BETWEEN_LINES = 60
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _BadInput(click.ClickException):
    exit_code = 2

    def format_message(self) -> str:
        return printable(self.message)


def printable(text: str) -> str:
    """Spell out control characters, by which a cell could command the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


@contextmanager
def reporting() -> Iterator[Callbacks]:
    """Yield a job's callbacks, and show its warnings and expected errors as one line each.

    Any other exception, a plain ValueError too, is a bug of ours, and keeps its traceback.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            yield Callbacks(note, _progress_bar)
        except InputError as error:
            raise _BadInput(str(error)) from error
        except (DistError, FloatingPointError, ImportError, OutOfMemoryError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise _BadInput(str(error) or "the memory at hand is used up") from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise _BadInput(cause) from error


def note(message: str) -> None:
    """Show a note."""
    if _is_first_rank():
        click.echo(f"Note: {printable(message)}", err=True)


def print_table(table: pd.DataFrame) -> None:
    """Print rows as CSV in UTF-8, on standard output."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    if sys.stdout.isatty():
        table = table.map(lambda cell: printable(str(cell))).rename(columns=printable)
    print_csv(sys.stdout, [table])


def print_verdict(model: SemiSupervisedClassifier) -> None:
    """Say how right the labels are, against what, which class is missed, and what to do next."""
    from dagefast.report.verdict import verdict_on

    if judged := verdict_on(model):
        headline, baseline, missed, next_step = judged[1]
        for line in filter(None, [f"{headline} {baseline}", missed, f"Next: {next_step}"]):
            click.echo(printable(line))


def format_counts(counts: Mapping[str, int]) -> str:
    """Return text such as "15 given, 163 predicted"."""
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))


def _is_first_rank() -> bool:
    """Under torchrun, only the first rank prints."""
    return launched_ranks()[0] == 0


def _show_warning(message: Any, *details: Any) -> None:
    if _is_first_rank():
        click.echo(f"Warning: {printable(str(message))}", err=True)


@contextmanager
def _progress_bar(title: str) -> Iterator[ShowProgress]:
    """Show a bar on a terminal. A log file gets a line each minute instead."""
    console = Console(stderr=True, quiet=not _is_first_rank())
    columns: list[Any] = [
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        "{task.fields[losses]}",
    ]
    bar = Progress(*columns, console=console, speed_estimate_period=600)
    last_line = time.monotonic()

    def show(done: int, total: int, losses: dict[str, float] | None = None) -> None:
        nonlocal last_line
        text = ", ".join(f"{name} {loss:.3g}" for name, loss in (losses or {}).items() if loss)
        if not bar.tasks:  # only now: there may be no work, or a resumed run's earlier steps
            bar.add_task(title, total=total, completed=done, losses=text)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, losses=text)
        if not console.is_terminal and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            left = timedelta(seconds=bar.tasks[0].time_remaining or 0)
            console.out(f"{title}: {done:,} of {total:,}, {left} left. {text}")

    try:
        yield show
        for task in bar.task_ids:
            bar.update(task, completed=1, total=1)
    finally:
        if bar.tasks:
            bar.stop()
