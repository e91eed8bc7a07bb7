"""The arguments of `dagefast predict`."""

from pathlib import Path
from typing import Any

import click

from dagefast.cli.options import CONTEXT, file_options, output_options


@click.command(context_settings=CONTEXT)
@click.argument("run", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help="A CSV file."
)
@output_options
@click.option("--embed", metavar="FOLDER", help="Where the pretrained encoder has moved to.")
@click.option(
    "--edges",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A graph over these rows, which are then read whole.",
)
@click.option("--id", "id_column", metavar="COLUMN", help="Names the rows in --edges.")
@file_options
def predict(**arguments: Any) -> None:
    """Label the rows of DATA, of any size, with DIR: a run's folder or a model file."""
    from dagefast.cli.predict_run import run_predict

    run_predict(**arguments)
