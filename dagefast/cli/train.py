"""The command `dagefast train`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dagefast.cli.imports import importing
from dagefast.cli.options import (
    CONTEXT,
    column_options,
    file_options,
    label_options,
    output_options,
    take_flags,
)
from dagefast.io import formats

if TYPE_CHECKING:
    from dagefast.jobs.config import TrainConfig
    from dagefast.jobs.train import TrainResult

_HELP = """Label every row of DATA, of which some have a label.

DATA is a table ({tables}), a folder or a pattern of its parts, an array ({arrays}), a folder of
images or texts with a subfolder for each class, or a public data set: cora, citeseer, pubmed,
cifar10, svhn or mnist.
"""


def _parse_settings(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    settings = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not of the form NAME=VALUE")
        try:
            settings[name.strip()] = json.loads("null" if text == "None" else text)
        except json.JSONDecodeError:
            settings[name.strip()] = text
    return settings


@click.command(
    context_settings=CONTEXT,
    help=_HELP.format(tables=formats.titles("table"), arrays=formats.titles("array")),
)
@click.argument("data")
@click.option("--label", metavar="COLUMN", help="The partly filled label column, or array.")
@label_options
@click.option("--n-labels", type=int, metavar="N", help="Labels to draw from a public data set.")
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder for the predictions, the model and the report.",
)
@click.option(
    "--method", type=click.Choice(["auto", "pglearn", "dage"]), default="auto", help="How to learn."
)
@click.option(
    "--recipe",
    default="default",
    metavar="NAME",
    help="default, or paper. For dage also authors, and for pglearn grid, rand_d, minent.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_settings,
    help="An argument of the estimator, such as k=10. The value may be JSON. Repeatable.",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes the result.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Bounds the whole fit, with the reading and encoding of DATA.",
)
@click.option("--device", default="auto", metavar="NAME", help="cpu, cuda, or auto: by the size.")
@output_options
@column_options
@file_options
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster for the graph search.")
@click.option("--resume", is_flag=True, help="For dage: go on from the checkpoint in DIR.")
@click.option("--tensorboard", is_flag=True, help="For dage: log the losses to DIR/tensorboard.")
def train(**flags: Any) -> None:
    """Run the training job, and print its summary."""
    with importing():
        from dagefast.cli.console import reporting
        from dagefast.io.options import FileOptions, ReadOptions
        from dagefast.jobs import train as job
        from dagefast.jobs.config import TrainConfig

    read = take_flags(ReadOptions, flags, file=take_flags(FileOptions, flags))
    config = TrainConfig(read=read, **flags)
    with reporting() as callbacks:
        result = job.train(config, callbacks)
    if result is not None:
        _print_summary(result, config)


def _print_summary(result: "TrainResult", config: "TrainConfig") -> None:
    from dagefast.cli.console import format_counts, note, print_verdict
    from dagefast.io.run_folder import PREDICTIONS, REPORT

    record = result.record
    print_verdict(result.model)
    if config.positive is not None and "trust" in record:
        own = next(c for c in record["trust"]["class_report"] if str(c["class"]) == config.positive)
        threshold = record["trust"]["threshold"]
        note(
            f"a row is {config.positive!r} from a probability of {threshold:.3g} "
            f"on. That finds {own['correct']} of its {own['held_out']} held-out labels, and "
            f"{own['predicted'] - own['correct']} labels of other classes"
        )
    out, counts = config.out, record["rows"]
    click.echo(
        f"Labeled {sum(counts.values()):,} rows in {record['seconds']:.1f} s "
        f"({format_counts(counts)}): {out / PREDICTIONS}, {out / REPORT}"
    )
    if errors := record.get("test_error_percent"):
        rates = ", ".join(f"{name} {rate:.2f}%" for name, rate in errors.items())
        click.echo(f"Test error on {record['data_set']}: {rates}")
