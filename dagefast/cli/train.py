"""The arguments of `dagefast train`."""

import json
from pathlib import Path
from typing import Any

import click


def _settings(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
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


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("data")
@click.option("--label", metavar="COLUMN", help="A table's partly filled label column.")
@click.option("--n-labels", type=int, metavar="N", help="Labels to draw from a public data set.")
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The folder for predictions.csv and run.json.",
)
@click.option(
    "--method", type=click.Choice(["auto", "pglearn", "dage"]), default="auto", help="How to learn."
)
@click.option(
    "--recipe",
    default="default",
    metavar="NAME",
    help="For pglearn and dage: default, or paper. For pglearn also grid, rand_d, minent.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_settings,
    help="An argument of the estimator, such as k=10. The value may be JSON. Repeatable.",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes the result.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop learning after this long, and label with the best so far.",
)
@click.option("--device", default="auto", metavar="NAME", help="cpu, cuda, or auto: a GPU if any.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Do not learn from it. Repeatable.")
@click.option("--id", "id_column", metavar="COLUMN", help="Names the rows; not learned from.")
@click.option(
    "--group", metavar="COLUMN", help="For auto: names subjects, whose rows belong together."
)
@click.option("--unlabeled", metavar="TEXT", help="The label that means none, beside empty cells.")
@click.option("--resume", is_flag=True, help="For dage: go on from the checkpoint in DIR.")
@click.option("--tensorboard", is_flag=True, help="For dage: log the losses to DIR/tensorboard.")
def train(**arguments: Any) -> None:
    """Label every row of DATA, a CSV file in which some rows have a label.

    DATA may also name a public data set: cora, citeseer, pubmed, cifar10, svhn or mnist.
    """
    from dagefast.cli.request import Request
    from dagefast.cli.train_run import run

    run(Request(**arguments))
