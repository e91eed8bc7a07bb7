"""The tables of results, and how they are written into docs/benchmarks.

A page holds each table in a named block, between two HTML comments:

    <!-- table: NAME -->
    ...
    <!-- end of table: NAME -->

`write` replaces a block's content. The rest of the page is written by hand, and is left as it is.
"""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import pandas as pd
import psutil

PAGES = Path(__file__).resolve().parents[1] / "docs" / "benchmarks"


@dataclass(frozen=True)
class Table:
    """A table of results."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        """Return the table as GitHub Markdown."""
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)

    def show(self, title: str) -> None:
        """Print the table under a title."""
        print(f"\n### {title}\n\n{self.markdown()}", flush=True)


def cell(value: float | None, digits: int = 1) -> str:
    """Format a number, or leave the cell empty if there is none."""
    return "" if pd.isna(value) else f"{value:.{digits}f}"


def mean_and_deviation(values: pd.Series, digits: int = 1) -> str:
    """Format the mean and, of several values, the sample standard deviation."""
    deviation = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    return cell(values.mean(), digits) + deviation


def require_block(page: str, name: str) -> tuple[str, str]:
    """Return a page's text before and after the content of one block."""
    text = (PAGES / page).read_text(encoding="utf-8")
    start, end = f"<!-- table: {name} -->", f"<!-- end of table: {name} -->"
    if text.count(start) != 1 or text.count(end) != 1 or text.index(end) < text.index(start):
        raise click.ClickException(f"{page} needs one {start}, followed by one {end}")
    return text[: text.index(start)] + start, text[text.index(end) :]


def write(page: str, name: str, table: Table, command: str) -> None:
    """Put a table into its block, above a line that gives the command and the machine."""
    before, after = require_block(page, name)
    source = f"Command: `{command}`. Machine: {describe_machine()}."
    text = f"{before}\n\n{table.markdown()}\n\n{source}\n\n{after}"
    (PAGES / page).write_text(text, encoding="utf-8")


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
