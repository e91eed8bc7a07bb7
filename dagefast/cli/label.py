"""The command `dagefast label`."""

import sys
from pathlib import Path
from typing import Any

import click

from dagefast.cli.imports import importing
from dagefast.cli.options import (
    CONTEXT,
    column_options,
    file_options,
    guarantee_options,
    label_options,
    output_options,
    take_flags,
)
from dagefast.core.guarantee import USUAL, Guarantee

# An answer's thread takes the interpreter's lock from the model's many times, each after this long.
_SWITCH_SECONDS = 0.0005


@click.command(context_settings=CONTEXT)
@click.argument("data")
@click.option("--label", metavar="COLUMN", help="The column to fill in. It may be new.")
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder for the answers, and then for the results of train.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="0 takes any free one.")
@label_options
@click.option(
    "--audit-rows", type=click.IntRange(1), default=USUAL.n, help="How many rows to check."
)
@guarantee_options
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes the result.")
@output_options
@column_options
@file_options
def label(port: int, audit_rows: int, target: float, confidence: float, **flags: Any) -> None:
    """Label rows of DATA on a local page, while the model learns; then audit its labels.

    Every answer is saved in DIR at once. To go on later, run the same command again, even if
    DATA has been sorted or has gained or lost rows.
    """
    with importing():
        from dagefast.cli.console import reporting
        from dagefast.io.options import FileOptions, ReadOptions
        from dagefast.jobs.config import TrainConfig
        from dagefast.utils.validation import require

    read = take_flags(ReadOptions, flags, file=take_flags(FileOptions, flags))
    config = TrainConfig(read=read, **flags)
    with reporting() as callbacks:
        require("flask", "web", "the labeling page")
        from dagefast.web import server, sitting

        guarantee = Guarantee(audit_rows, target, confidence)
        with (
            server.listening(port) as listener,
            sitting.opened(config, guarantee, callbacks) as own,
        ):
            sys.setswitchinterval(_SWITCH_SECONDS)
            web_server, address = server.create_server(own, listener)
            click.echo(
                f"Open {address}\nCtrl-C ends the sitting. Your answers are in {config.out}."
            )
            web_server.serve_forever()
