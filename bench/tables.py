"""The tables of results, and how a benchmark command writes them into docs/benchmarks.

A page holds each table in a named block, between two HTML comments:

    <!-- table: NAME -->
    ...
    <!-- end of table: NAME -->

A command declares its page and its blocks as an `Output`, and yields a `Table` for each block.
With `--write`, each table replaces the content of its block, above a line that gives the command
and the machine. The rest of the page is written by hand, and is left as it is.
"""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import psutil

PAGES = Path(__file__).resolve().parents[1] / "docs" / "benchmarks"


@dataclass(frozen=True)
class Table:
    """A table of results. Its name is that of its block."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        """Return the table as GitHub Markdown."""
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)

    def show(self) -> None:
        """Print the table under its name."""
        print(f"\n### {self.name}\n\n{self.markdown()}", flush=True)


@dataclass(frozen=True)
class Output:
    """The blocks of one page that one command writes."""

    command: str  # as a reader would type it, without --write
    page: str  # a file in PAGES
    blocks: tuple[str, ...]

    def check_page(self) -> None:
        """Fail if the page lacks one of the blocks, so that a long run is not wasted."""
        text = (PAGES / self.page).read_text(encoding="utf-8")
        for name in self.blocks:
            replace_block(text, name, "")

    def write(self, table: Table) -> None:
        """Replace the table's block, and record the command and the machine below the table."""
        if table.name not in self.blocks:
            raise ValueError(f"`{self.command}` does not declare the table {table.name!r}")
        path = PAGES / self.page
        content = f"{table.markdown()}\n\nCommand: `{self.command}`. Machine: {describe_machine()}."
        text = replace_block(path.read_text(encoding="utf-8"), table.name, content)
        path.write_text(text, encoding="utf-8")


def replace_block(text: str, name: str, content: str) -> str:
    """Return a page's text with new content between the markers of one block."""
    start, end = f"<!-- table: {name} -->", f"<!-- end of table: {name} -->"
    if text.count(start) != 1 or text.count(end) != 1 or text.index(end) < text.index(start):
        raise click.ClickException(f"the page needs one {start}, followed by one {end}")
    return f"{text[: text.index(start)]}{start}\n\n{content}\n\n{text[text.index(end) :]}"


def describe_machine() -> str:
    """Return the processor, its instruction set, the cores that may be used, and any GPU."""
    import torch  # not above, where it would add to the peak memory that is measured for a peer

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.M) if psutil.LINUX else None
    processor = " ".join(model[1].split()) if model else platform.processor() or platform.machine()
    instructions = torch.backends.cpu.get_cpu_capability().replace("AVX512", "AVX-512")
    if instructions not in ("DEFAULT", "NO AVX"):
        processor += f" with {instructions}"
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count()
    description = f"{processor}, {cores} {'core' if cores == 1 else 'cores'}"
    if torch.cuda.is_available():
        description += f", and {torch.cuda.get_device_name()}"
    return description


class TableCommand(click.Command):
    """A command whose function yields tables. It prints them, and adds the flag `--write`.

    The pages describe the run with the default options, so `--write` refuses any other. The
    exceptions are `--jobs`, `--log` and the `neutral_options`, which change no table's content.
    """

    def __init__(
        self, *arguments: Any, output: Output, neutral_options: Sequence[str] = (), **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        self.output = output
        self.neutral_options = {"jobs", "log", *neutral_options}
        description = f"Also write the tables into docs/benchmarks/{output.page}."
        self.params.append(click.Option(["--write"], is_flag=True, help=description))

    def invoke(self, ctx: click.Context) -> None:
        """Run the benchmark, and hand on each table as soon as it is complete."""
        write = ctx.meta["write"] = ctx.params.pop("write")
        if write:
            self._require_default_options(ctx)
            self.output.check_page()
        for table in super().invoke(ctx):
            table.show()
            if write:
                self.output.write(table)

    def _require_default_options(self, ctx: click.Context) -> None:
        defaults = self.make_context(self.name, []).params
        changed = [
            option.opts[0]
            for option in self.params
            if option.name in ctx.params.keys() - self.neutral_options
            and ctx.params[option.name] != defaults[option.name]
        ]
        if changed:
            raise click.UsageError(
                f"--write needs the run that {self.output.page} describes: "
                f"leave out {' and '.join(changed)}, or --write",
                ctx,
            )
