"""Writes reference/flags.md from the commands' own help: python docs/make_flags.py."""

from collections import defaultdict
from pathlib import Path

import click

from dagefast.cli.commands import main

PAGE = Path(__file__).parent / "reference" / "flags.md"
OPENING = """# Flags

<!-- Written by docs/make_flags.py, from the help in dagefast/cli/commands.py. -->

These are the flags of [the commands](command-line.md), as `dagefast COMMAND --help` shows them.

| flag | commands | meaning |
| --- | --- | --- |
"""


def page() -> str:
    """Return the page. A flag that several commands describe alike has one row."""
    commands: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, command in main.commands.items():
        context = click.Context(command, show_default=True)
        for parameter in command.params:
            usage_and_help = parameter.get_help_record(context)
            if usage_and_help and isinstance(parameter, click.Option):
                commands[usage_and_help].append(name)
    rows = [
        (f"`{usage}`", ", ".join(names), " ".join(text.split()))
        for (usage, text), names in sorted(commands.items())
    ]
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return OPENING + "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page())
