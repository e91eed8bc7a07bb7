"""The arguments of `dagefast suggest`."""

from pathlib import Path
from typing import Any

import click

from dagefast.cli.options import CONTEXT, column_options, file_options


@click.command(context_settings=CONTEXT)
@click.argument("place", metavar="DIR", type=click.Path(path_type=Path))
@click.option("-n", "count", type=click.IntRange(1), default=20, help="How many rows.")
@click.option("--label", metavar="COLUMN", help="For data: the column to fill in. It may be new.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="For data: fixes the result."
)
@column_options
@file_options
def suggest(**arguments: Any) -> None:
    """Print the rows most worth labeling next, as CSV. The column "row" counts from 0.

    DIR is a run's folder or, to choose the first labels, the data itself. Fill in the label
    column, and pass the file to `dagefast train --labels`.
    """
    from dagefast.cli.suggest_run import run_suggest

    run_suggest(**arguments)
