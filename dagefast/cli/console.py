"""Progress, notes, warnings and errors, all on standard error."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn
from torch import OutOfMemoryError

_SECONDS_BETWEEN_LINES = 60


class BadInput(click.ClickException):
    exit_code = 2


def note(message: str) -> None:
    click.echo(f"Note: {message}", err=True)


@contextmanager
def reporting() -> Iterator[list[str]]:
    """Shows warnings and bad input as one line each. Yields the warnings so far."""
    shown: list[str] = []

    def show(message: Any, *_: Any) -> None:
        shown.append(str(message))
        click.echo(f"Warning: {message}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield shown
        except ValueError as error:
            raise BadInput(str(error)) from error
        except (FloatingPointError, ImportError, OutOfMemoryError) as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise BadInput(cause) from error


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields show(done, total[, losses]). A log file, which has no bar, gets a line each minute."""
    console, columns = Console(stderr=True), [*Progress.get_default_columns(), TimeElapsedColumn()]
    with Progress(
        *columns, TextColumn("{task.fields[losses]}"), console=console, speed_estimate_period=600
    ) as bar:
        task, logged = bar.add_task(title, total=None, losses=""), time.monotonic()

        def show(done: int, total: int, losses: dict[str, float] | None = None) -> None:
            nonlocal logged
            text = ", ".join(f"{name} {loss:.3g}" for name, loss in (losses or {}).items() if loss)
            if bar.tasks[0].total is None:  # a resumed run's earlier steps say nothing of its speed
                bar.reset(task, total=total, completed=done)
            bar.update(task, completed=done, losses=text)
            if not console.is_terminal and time.monotonic() - logged >= _SECONDS_BETWEEN_LINES:
                logged, left = time.monotonic(), timedelta(seconds=bar.tasks[0].time_remaining or 0)
                click.echo(f"{title}: {done:,} of {total:,}, {left} left. {text}", err=True)

        yield show
        bar.update(task, completed=1, total=1)
