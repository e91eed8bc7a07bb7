"""The command `dagefast predict`."""

from pathlib import Path
from typing import Any

import click

from dagefast.cli.imports import importing
from dagefast.cli.options import CONTEXT, file_options, output_options, spelling_options, take_flags


@click.command(context_settings=CONTEXT)
@click.argument("run", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A .csv or .parquet file; or, for parts, a folder.",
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
@spelling_options
@file_options
def predict(run: Path, data: Path, out: Path, **flags: Any) -> None:
    """Label the rows of DATA, of any size, with DIR: a run's folder or a model file."""
    with importing():
        from dagefast.cli.console import format_counts, reporting
        from dagefast.io.options import FileOptions
        from dagefast.jobs import predict as job

    options = take_flags(FileOptions, flags)
    with reporting() as callbacks:
        counts = job.predict(run, data, out, options=options, callbacks=callbacks, **flags)
    click.echo(f"Labeled {counts.total():,} rows ({format_counts(counts)}): {out}")
