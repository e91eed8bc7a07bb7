"""The commands and their flags.

A command imports its job, and with it torch, only once it runs, so that --help is quick.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from dagefast.cli.imports import importing
from dagefast.core import USUAL, Guarantee
from dagefast.encode import LEARNED_KINDS
from dagefast.io import formats
from dagefast.version import __version__

Command = Callable[..., None]
Options = TypeVar("Options")

_CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}
_PATH = click.Path(path_type=Path)
_SEED = click.IntRange(0, 2**32 - 1)
_FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)
_KIND_NAMES = ", ".join(LEARNED_KINDS)
# An answer's thread takes the interpreter's lock from the model's many times, each after this long.
_SWITCH_SECONDS = 0.0005
_TRAIN_HELP = """Label every row of DATA, of which some have a label.

DATA is a table ({tables}), a folder or a pattern of its parts, an array ({arrays}), a folder of
images or texts with a subfolder for each class, or a public data set: cora, citeseer, pubmed,
cifar10, svhn or mnist.
"""


def _take_flags(cls: type[Options], flags: dict[str, Any], **given: Any) -> Options:
    """Build a dataclass from `given` and from the flags named like its fields, and remove those."""
    names = [field.name for field in fields(cls) if field.name in flags]  # type: ignore[arg-type]
    return cls(**{name: flags.pop(name) for name in names}, **given)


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


def _parse_delimiter(
    context: click.Context, option: click.Parameter, text: str | None
) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("it must be one character, or tab")
    return text


def _parse_kinds(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    kinds = dict(pair.rpartition("=")[::2] for pair in pairs)
    if not all(name and kind in LEARNED_KINDS for name, kind in kinds.items()):
        raise click.BadParameter(f"it must be COLUMN=KIND, with a kind among {_KIND_NAMES}")
    return kinds


def _combine(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


file_options = _combine(
    click.option("--sheet", metavar="NAME", help="The sheet to read, of a workbook with several."),
    click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=_parse_delimiter,
        help="What stands between cells: one character, or tab.",
    ),
    click.option("--encoding", metavar="NAME", help="A text file's encoding, such as cp1251."),
    click.option(
        "--header-line",
        type=click.IntRange(1),
        metavar="N",
        help="The line that names the columns.",
    ),
    click.option(
        "--no-header", is_flag=True, help="The first line is a row; columns are 1, 2, ..."
    ),
    click.option("--quotes/--no-quotes", default=None, help="Whether quotes enclose cells."),
    click.option(
        "--features", metavar="NAME", help="The array to use in an .npz, .mat or .h5ad file."
    ),
)

spelling_options = _combine(
    click.option("--decimal", type=click.Choice([".", ","]), help="The numbers' decimal mark."),
    click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2024."),
)

column_options = _combine(
    click.option(
        "--ignore", multiple=True, metavar="COLUMN", help="Do not learn from it. Repeatable."
    ),
    click.option("--id", "id_column", metavar="COLUMN", help="Names the rows; not learned from."),
    click.option(
        "--kind",
        "kinds",
        multiple=True,
        metavar="COLUMN=KIND",
        callback=_parse_kinds,
        help=f"Read it as one of {_KIND_NAMES}. Repeatable.",
    ),
    spelling_options,
    click.option(
        "--embed", metavar="MODEL", help="For texts or images: a Hugging Face name, or a folder."
    ),
)

output_options = _combine(
    click.option(
        "--min-confidence",
        type=click.FloatRange(0, 1),
        default=0.0,
        metavar="PROBABILITY",
        help="Rows below it get the status review. It needs the method auto.",
    ),
    click.option(
        "--runners-up",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Add the N next likeliest classes, with their confidences.",
    ),
)

label_options = _combine(
    click.option(
        "--labels",
        multiple=True,
        metavar="FILE",
        type=_PATH,
        help="More labels, joined by the columns that it shares with DATA. Repeatable.",
    ),
    click.option(
        "--weak-label",
        multiple=True,
        metavar="COLUMN",
        help="For auto: guessed classes, as from a language model or a rule. Repeatable.",
    ),
    click.option(
        "--unlabeled", metavar="TEXT", help="The label that means none, beside empty cells."
    ),
    click.option(
        "--classes",
        metavar="FILE",
        type=_PATH,
        help="The classes, one on each line, and any description after a tab. No other is allowed.",
    ),
    click.option("--positive", metavar="CLASS", help="For auto: the class to look for."),
    click.option(
        "--min-recall",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="FRACTION",
        help="How much of the class of --positive to find. By default, the best F1 decides.",
    ),
    click.option(
        "--group", metavar="COLUMN", help="For auto: names subjects, whose rows belong together."
    ),
    click.option(
        "--edges",
        metavar="FILE",
        type=_PATH,
        help="A graph: source, target and an optional weight, by --id or by row number.",
    ),
)

guarantee_options = _combine(
    click.option(
        "--target",
        type=_FRACTION,
        default=USUAL.target,
        metavar="FRACTION",
        help="The least fraction of the certified labels that is to be right.",
    ),
    click.option(
        "--confidence",
        type=_FRACTION,
        default=USUAL.confidence,
        metavar="PROBABILITY",
        help="The probability with which the certificate is to hold.",
    ),
)


@click.group(context_settings=_CONTEXT)
@click.version_option(__version__, prog_name="dagefast")
def main() -> None:
    """Semi-supervised classification: many rows, few labels, nothing to tune."""


@main.command(
    context_settings=_CONTEXT,  # `python -m dagefast.train` runs it outside the group
    help=_TRAIN_HELP.format(tables=formats.titles("table"), arrays=formats.titles("array")),
)
@click.argument("data")
@click.option("--label", metavar="COLUMN", help="The partly filled label column, or array.")
@label_options
@click.option("--n-labels", type=int, metavar="N", help="Labels to draw from a public data set.")
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=_PATH,
    help="The folder for the predictions, the model and the report.",
)
@click.option(
    "--method", type=click.Choice(["auto", "pglearn", "dage"]), default="auto", help="How to learn."
)
@click.option(
    "--recipe",
    default="default",
    metavar="NAME",
    help="default, paper or authors. For pglearn also grid, rand_d and minent.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_settings,
    help="An argument of the estimator, such as k=10. The value may be JSON. Repeatable.",
)
@click.option("--seed", type=_SEED, default=0, help="Fixes the result.")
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
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster: reads parts, and searches.")
@click.option("--resume", is_flag=True, help="For dage: go on from the checkpoint in DIR.")
@click.option("--tensorboard", is_flag=True, help="For dage: log the losses to DIR/tensorboard.")
def train(**flags: Any) -> None:
    """Run the training job, and print its summary."""
    with importing():
        from dagefast.cli.console import print_summary, reporting
        from dagefast.io.options import FileOptions, ReadOptions
        from dagefast.jobs import train as job
        from dagefast.jobs.config import TrainConfig

    read = _take_flags(ReadOptions, flags, file=_take_flags(FileOptions, flags))
    with reporting() as callbacks:
        result = job.train(TrainConfig(read=read, **flags), callbacks)
    if result is not None:
        print_summary(result.model, result.record)


@main.command()
@click.argument("run", metavar="DIR", type=_PATH)
@click.argument("data", type=_PATH)
@click.option(
    "--out",
    required=True,
    metavar="FILE",
    type=_PATH,
    help="A .csv or .parquet file; or, for parts, a folder.",
)
@output_options
@click.option("--embed", metavar="FOLDER", help="Where the pretrained encoder has moved to.")
@click.option(
    "--edges",
    metavar="FILE",
    type=_PATH,
    help="A graph over these rows, which are then read whole.",
)
@click.option("--id", "id_column", metavar="COLUMN", help="Names the rows in --edges.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster, whose workers label parts.")
@spelling_options
@file_options
def predict(run: Path, data: Path, out: Path, **flags: Any) -> None:
    """Label the rows of DATA, of any size, with DIR: a run's folder or a model file."""
    with importing():
        from dagefast.cli.console import format_counts, reporting
        from dagefast.io.options import FileOptions
        from dagefast.jobs import predict as job

    options = _take_flags(FileOptions, flags)
    with reporting() as callbacks:
        counts = job.predict(run, data, out, options=options, callbacks=callbacks, **flags)
    click.echo(f"Labeled {counts.total():,} rows ({format_counts(counts)}): {out}")


@main.command()
@click.argument("run", metavar="DIR", type=_PATH)
@click.option("--out", required=True, metavar="FILE", type=_PATH, help="A .dagefast or .onnx file.")
def export(run: Path, out: Path) -> None:
    """Write a small network that predicts as DIR's model does, and holds none of its rows."""
    with importing():
        from dagefast.cli.console import printable, reporting
        from dagefast.jobs import export as job

    with reporting() as callbacks:
        student = job.export(run, out, callbacks)
    agreement = f"agrees with the model on {student.agreement_:.1%} of rows that it had not seen"
    click.echo(printable(f"The student {agreement}: {out}, {out.stat().st_size / 1000:,.0f} kB"))


@main.command()
@click.argument("path", metavar="DIR", type=_PATH)
@click.option("-n", type=click.IntRange(1), default=20, help="How many rows.")
@click.option("--label", metavar="COLUMN", help="For data: the column to fill in. It may be new.")
@click.option("--seed", type=_SEED, default=0, help="For data: fixes the result.")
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

    options = _take_flags(ReadOptions, flags, file=_take_flags(FileOptions, flags))
    with reporting() as callbacks:
        print_table(job.suggest(path, n, options=options, callbacks=callbacks, **flags))


@main.command()
@click.argument("run", metavar="DIR", type=_PATH)
@click.option("-n", type=click.IntRange(1), default=USUAL.n, help="How many rows to check.")
@click.option(
    "--answers", metavar="FILE", type=_PATH, help="The audit's rows, with their true labels."
)
@guarantee_options
def audit(run: Path, n: int, answers: Path | None, **guarantee: float) -> None:
    """Find the largest set of a run's labels that is provably right often enough.

    First print a random sample of the rows, as CSV, and fill in their label column. Then pass that
    file as --answers: the certified rows are marked in the predictions of DIR.
    """
    for name in ["n"] if answers else guarantee:
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            problem = "-n draws the rows, without" if answers else f"--{name} needs"
            raise click.UsageError(f"{problem} --answers")
    with importing():
        from dagefast.cli.console import print_certificate, print_table, reporting
        from dagefast.jobs import audit as job

    with reporting() as callbacks:
        if answers is None:
            print_table(job.audit_rows(run, n, callbacks))
        else:
            print_certificate(job.certify(run, answers, callbacks=callbacks, **guarantee), run)


@main.command()
@click.argument("data")
@click.option("--label", metavar="COLUMN", help="The column to fill in. It may be new.")
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=_PATH,
    help="The folder for the answers, and then for the results of train.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="0 takes any free port.")
@label_options
@click.option(
    "--audit-rows", type=click.IntRange(1), default=USUAL.n, help="How many rows to check."
)
@guarantee_options
@click.option("--seed", type=_SEED, default=0, help="Fixes the result.")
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

    read = _take_flags(ReadOptions, flags, file=_take_flags(FileOptions, flags))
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


@main.command("info")
def show_info() -> None:
    """Show what is built, found and in use."""
    from dagefast.cli.console import reporting
    from dagefast.environment import info

    with reporting():
        click.echo(json.dumps(info(), indent=2))
