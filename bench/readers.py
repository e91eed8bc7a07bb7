"""Measure how the time and the memory of reading a table grow with its rows and columns."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from bench.runs import run_cases
from bench.scale import peak_gigabytes
from bench.tables import Output, Table, TableCommand

OUTPUT = Output("python -m bench.readers", "files.md", ("reading",))
# A usual table, then ten times its rows and ten times its columns. A workbook is a tenth as long.
SHAPES = ((20_000, 30), (200_000, 30), (20_000, 300))
WIDE_SHAPES = ((60, 5_000), (60, 50_000))

Writer = Callable[[pd.DataFrame, Path], Any]
FORMATS: dict[str, tuple[Writer, Callable[[Path], Any]]] = {
    "csv": (lambda frame, path: frame.to_csv(path, index=False), pd.read_csv),
    "jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "xlsx": (lambda frame, path: frame.to_excel(path, index=False), pd.read_excel),
}


def make_table(rows: int, columns: int) -> pd.DataFrame:
    """Return columns of numbers, one of categories, one of dates, and a tenth of the labels."""
    rng = np.random.default_rng(0)
    times = pd.to_datetime(rng.integers(1.6e9, 1.7e9, rows), unit="s")
    numbers = pd.DataFrame(rng.normal(size=(rows, columns - 3)).round(4)).add_prefix("x")
    return numbers.assign(
        site=rng.choice(["north", "south", "east"], rows),
        seen=times.strftime("%m/%d/%Y %I:%M %p"),
        label=np.resize(["a", "b", *[None] * 18], rows),  # type: ignore[arg-type]
    )


def measure(name: str) -> dict[str, float]:
    """Read and encode a file as `dagefast train` does, and then read it with pandas."""
    from dagefast import AutoLabeler
    from dagefast.core.labels import encode_labels
    from dagefast.io.options import ReadOptions
    from dagefast.io.reading import read_input
    from dagefast.jobs.callbacks import SILENT
    from dagefast.jobs.inputs import encode_input

    path = Path(name)
    before, began = peak_gigabytes(), time.perf_counter()
    _, data = read_input(path, ReadOptions("label"))
    encode_input(AutoLabeler(), data, encode_labels(data.labels, None, len(data.labels)), SILENT)
    seconds, gigabytes = time.perf_counter() - began, peak_gigabytes() - before
    began = time.perf_counter()
    FORMATS[path.suffix[1:]][1](path)
    return {"seconds": seconds, "gigabytes": gigabytes, "pandas": time.perf_counter() - began}


def table_row(suffix: str, rows: int, columns: int) -> list[str]:
    """Write one file, and measure it in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rows.{suffix}")
        FORMATS[suffix][0](make_table(rows, columns), path)
        megabytes = path.stat().st_size / 1e6
        run = run_cases(measure, [{"name": str(path)}], 1, None).iloc[0]
    measured = f"{run.seconds:.2f}", f"{1000 * run.gigabytes:.0f}", f"{run.pandas:.2f}"
    return [suffix, f"{rows:,} × {columns:,}", f"{megabytes:.1f}", *measured]


@click.command(cls=TableCommand, output=OUTPUT, help=__doc__)
def main() -> Iterator[Table]:
    cases = [
        (suffix, rows // 10 if suffix == "xlsx" else rows, columns)
        for suffix in FORMATS
        for rows, columns in SHAPES
    ]
    rows = [table_row(*case) for case in [*cases, *(("csv", *shape) for shape in WIDE_SHAPES)]]
    header = ["format", "rows × columns", "file, MB", "seconds", "added peak MB", "pandas, seconds"]
    yield Table("reading", header, rows)


if __name__ == "__main__":
    main()
