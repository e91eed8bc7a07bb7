"""Progress, notes, warnings and errors, all on standard error."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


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
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise BadInput(cause) from error


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
        bar.update(task, completed=1, total=1)
