"""Flags that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from dagefast.core.guarantee import USUAL
from dagefast.encode import LEARNED_KINDS

CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}
_KIND_NAMES = ", ".join(LEARNED_KINDS)

Command = Callable[..., None]
Options = TypeVar("Options")


def take_flags(cls: type[Options], flags: dict[str, Any], **given: Any) -> Options:
    """Build a dataclass from `given` and from the flags named like its fields, and remove those."""
    names = [field.name for field in fields(cls) if field.name in flags]  # type: ignore[arg-type]
    return cls(**{name: flags.pop(name) for name in names}, **given)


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
    click.option("--sheet", metavar="NAME", help="Of a workbook with several."),
    click.option(
        "--delimiter", metavar="CHARACTER", callback=_parse_delimiter, help="Between cells."
    ),
    click.option("--encoding", metavar="NAME", help="Of a text file, such as cp1251."),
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
        help="Rows below it get the status review.",
    ),
    click.option(
        "--runners-up",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Add the N next likeliest classes.",
    ),
)

label_options = _combine(
    click.option(
        "--labels",
        multiple=True,
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="More labels, joined by the columns that it shares with DATA. Repeatable.",
    ),
    click.option(
        "--unlabeled", metavar="TEXT", help="The label that means none, beside empty cells."
    ),
    click.option(
        "--classes",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="The classes, one on each line, and any description after a tab. No other is allowed.",
    ),
    click.option("--positive", metavar="CLASS", help="For auto: the class to look for."),
    click.option(
        "--min-recall",
        type=click.FloatRange(0, 1, min_open=True),
        metavar="FRACTION",
        help="How much of that class to find. By default, the best F1 decides.",
    ),
    click.option(
        "--group", metavar="COLUMN", help="For auto: names subjects, whose rows belong together."
    ),
    click.option(
        "--edges",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="A graph: source, target and an optional weight, by --id or by row number.",
    ),
)

_FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)
guarantee_options = _combine(
    click.option(
        "--target",
        type=_FRACTION,
        default=USUAL.target,
        metavar="FRACTION",
        help="At least so many of the certified labels are to be right.",
    ),
    click.option(
        "--confidence",
        type=_FRACTION,
        default=USUAL.confidence,
        metavar="PROBABILITY",
        help="With which the certificate is to hold.",
    ),
)
