"""Shows results, and on standard error progress, notes and errors; and sets the exit status."""

import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import click
import pandas as pd
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from torch import OutOfMemoryError
from torch.distributed import DistError

from dagefast.base import SemiSupervisedClassifier
from dagefast.exceptions import InputError
from dagefast.io.predictions import CERTIFIED, print_csv
from dagefast.io.run_folder import REPORT, predictions_in
from dagefast.jobs.callbacks import Callbacks, ShowProgress
from dagefast.jobs.record import Record
from dagefast.utils import launched_ranks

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
        warnings.showwarning = lambda message, *_: _show("Warning", message)
        try:
            yield Callbacks(partial(_show, "Note"), _progress_bar)
        except InputError as error:
            raise _BadInput(str(error)) from error
        except (DistError, FloatingPointError, ImportError, OutOfMemoryError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise _BadInput(str(error) or "the memory at hand is used up") from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise _BadInput(cause) from error


def print_table(table: pd.DataFrame) -> None:
    """Print rows as CSV in UTF-8, on standard output."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    if sys.stdout.isatty():
        table = table.map(lambda cell: printable(str(cell))).rename(columns=printable)
    print_csv(sys.stdout, [table])


def print_summary(model: SemiSupervisedClassifier, record: Record) -> None:
    """Print the result of a training run."""
    _print_verdict(model)
    if (positive := record["settings"]["positive"]) is not None:
        own = next(c for c in record["trust"]["class_report"] if str(c["class"]) == positive)
        _show(
            "Note",
            f"a row is {positive!r} from a probability of {record['trust']['threshold']:.3g} "
            f"on. That finds {own['correct']} of its {own['held_out']} held-out labels, and "
            f"{own['predicted'] - own['correct']} labels of other classes",
        )
    out, counts = Path(record["settings"]["out"]), record["rows"]
    click.echo(
        f"Labeled {sum(counts.values()):,} rows in {record['seconds']:.1f} s "
        f"({format_counts(counts)}): {predictions_in(out)}, {out / REPORT}"
    )
    if errors := record.get("test_error_percent"):
        rates = ", ".join(f"{name} {rate:.2f}%" for name, rate in errors.items())
        click.echo(f"Test error on {record['data_set']}: {rates}")


def print_certificate(model: SemiSupervisedClassifier, run: Path) -> None:
    """Print the result of an audit."""
    click.echo(model.certificate_)
    _print_verdict(model)
    click.echo(f"The column {CERTIFIED} of {predictions_in(run)} marks the certified rows.")


def format_counts(counts: Mapping[str, int]) -> str:
    """Return text such as "15 given, 163 predicted"."""
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))


def _print_verdict(model: SemiSupervisedClassifier) -> None:
    """Say how right the labels are, against what, which class is missed, and what to do next."""
    from dagefast.report.verdict import verdict_on  # the package loads matplotlib

    if judged := verdict_on(model):
        headline, baseline, missed, next_step = judged[1]
        for line in filter(None, [f"{headline} {baseline}", missed, f"Next: {next_step}"]):
            click.echo(printable(line))


def _is_first_rank() -> bool:
    """Under torchrun, only the first rank prints."""
    return launched_ranks()[0] == 0


def _show(kind: str, message: object) -> None:
    if _is_first_rank():
        click.echo(f"{kind}: {printable(str(message))}", err=True)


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
