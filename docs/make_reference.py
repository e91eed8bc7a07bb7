"""Writes the pages of the flags and of run.json from the code: python docs/make_reference.py."""

import ast
import inspect
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import is_typeddict

import click

from dagefast.cli.commands import main
from dagefast.jobs.record import Record

FOLDER = Path(__file__).parent / "reference"
FLAGS = """# Flags

<!-- Written by docs/make_reference.py, from dagefast/cli/commands.py. -->

These are the flags of [the commands](command-line.md), as `dagefast COMMAND --help` shows them.

"""
RUN_JSON = """# run.json

<!-- Written by docs/make_reference.py, from dagefast/jobs/record.py. -->

`dagefast train` writes this record into [its folder](command-line.md#results). A run has the keys
that its data and its method give. Rows are numbered from 0.
"""


def flags_page() -> str:
    """Return the page of the flags. One that several commands describe alike is listed once."""
    commands: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, command in main.commands.items():
        context = click.Context(command, show_default=True)
        for parameter in command.params:
            usage_and_help = parameter.get_help_record(context)
            if usage_and_help and isinstance(parameter, click.Option):
                commands[usage_and_help].append(name)
    return FLAGS + "".join(
        f"- `{usage}` ({', '.join(names)}): {' '.join(text.split())}\n"
        for (usage, text), names in sorted(commands.items())
    )


def key_list(section: type) -> str:
    """Return a list of a TypedDict's keys, each with the docstring that follows it."""
    statements = ast.parse(inspect.getsource(section)).body[0].body
    return "\n" + "".join(
        f"- `{key.target.id}`: {docstring.value.value}\n"
        for key, docstring in pairwise(statements)
        if isinstance(key, ast.AnnAssign) and isinstance(docstring, ast.Expr)
    )


def run_json_page() -> str:
    """Return the page of run.json, with a heading for each key that holds a section."""
    sections = (
        f"\n## `{key}`\n\n{section.__doc__}\n{key_list(section)}"
        for key, section in Record.__annotations__.items()
        if is_typeddict(section)
    )
    return RUN_JSON + key_list(Record) + "".join(sections)


PAGES = {FOLDER / "flags.md": flags_page, FOLDER / "run-json.md": run_json_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
