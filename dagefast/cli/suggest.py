"""The command `dagefast suggest`."""

from pathlib import Path
from typing import Any

import click

from dagefast.cli.imports import importing
from dagefast.cli.options import CONTEXT, column_options, file_options, take_flags


@click.command(context_settings=CONTEXT)
@click.argument("path", metavar="DIR", type=click.Path(path_type=Path))
@click.option("-n", type=click.IntRange(1), default=20, help="How many rows.")
@click.option("--label", metavar="COLUMN", help="For data: the column to fill in. It may be new.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="For data: fixes the result."
)
@column_options
@file_options
def suggest(path: Path, n: int, **flags: Any) -> None:
    """Print the rows most worth labeling next, as CSV. The column "row" counts from 0.

    DIR is a run's folder or, to choose the first labels, the data itself. Fill in the label
    column, and pass the file to `dagefast train --labels`.
    """
    with importing():
        from dagefast.cli.console import print_table, reporting
        from dagefast.io.options import FileOptions, ReadOptions
        from dagefast.jobs import suggest as job

    options = take_flags(ReadOptions, flags, file=take_flags(FileOptions, flags))
    with reporting() as callbacks:
        print_table(job.suggest(path, n, options=options, callbacks=callbacks, **flags))
