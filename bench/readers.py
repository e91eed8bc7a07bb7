"""Measure how the time and the memory of reading a table grow with its rows and columns."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from timeit import repeat, timeit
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
LONG_SHAPES = ((2_000_000, 30), (200_000, 300))  # ten times the second of SHAPES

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


def measure(name: str, by_pandas: bool) -> dict[str, float]:
    """Read and encode a file as `dagefast train` does, or only read it with pandas, four times."""
    from dagefast import AutoLabeler
    from dagefast.core.labels import encode_labels
    from dagefast.io.options import ReadOptions
    from dagefast.io.reading import read_input
    from dagefast.jobs.callbacks import SILENT
    from dagefast.jobs.inputs import encode_input

    def read(path: Path) -> None:
        _, data = read_input(path, ReadOptions("label"))
        labels = encode_labels(data.labels, None, len(data.labels))
        encode_input(AutoLabeler(), data, labels, SILENT)

    path, before = Path(name), peak_gigabytes()
    run = partial(FORMATS[path.suffix[1:]][1] if by_pandas else read, path)
    first, gigabytes = timeit(run, "gc.enable()", number=1), peak_gigabytes() - before
    again = min(repeat(run, "gc.enable()", number=1, repeat=3 if first < 2 else 1))
    return {"first": first, "again": again, "gigabytes": gigabytes}


def table_row(suffix: str, rows: int, columns: int) -> list[str]:
    """Write one file, and measure each reader in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rows.{suffix}")
        FORMATS[suffix][0](make_table(rows, columns), path)
        megabytes = path.stat().st_size / 1e6
        ours, theirs = (
            run_cases(measure, [{"name": str(path), "by_pandas": by_pandas}], 1, None).iloc[0]
            for by_pandas in (False, True)
        )
    seconds = (f"{run[which]:.2f}" for which in ("first", "again") for run in (ours, theirs))
    sizes = f"{rows:,} × {columns:,}", f"{megabytes:.1f}", f"{1000 * ours.gigabytes:.0f}"
    return [suffix, *sizes, *seconds, f"{ours.again / theirs.again:.1f}"]


@click.command(cls=TableCommand, output=OUTPUT, help=__doc__)
def main() -> Iterator[Table]:
    cases = [
        (suffix, rows // 10 if suffix == "xlsx" else rows, columns)
        for suffix in FORMATS
        for rows, columns in SHAPES
    ]
    cases += [(suffix, *shape) for suffix in ("csv", "parquet") for shape in LONG_SHAPES]
    cases += [("csv", *shape) for shape in WIDE_SHAPES]
    rows = [table_row(*case) for case in sorted(cases, key=lambda case: case[0])]
    header = ["format", "rows × columns", "file, MB", "added peak MB"]
    header += ["first time", "pandas", "again", "pandas", "times as long"]
    yield Table("reading", header, rows)


if __name__ == "__main__":
    main()
