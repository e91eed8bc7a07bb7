"""How the time and the memory of reading a table grow with its rows and its columns."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bench.measure import peak_gigabytes, timed
from bench.runner import Measures, Run, grid
from bench.synthetic import mixed_table
from bench.tables import Table, cell

# Ten times the rows, or the columns, show whether the time grows in proportion.
FILES = (
    ("csv", 20_000, 30),
    ("csv", 200_000, 30),
    ("csv", 20_000, 300),
    ("csv", 60, 50_000),
    ("jsonl", 20_000, 30),
    ("parquet", 200_000, 30),
    ("parquet", 2_000_000, 30),
    ("xlsx", 2_000, 30),
)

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


def read_file(file: str, by_pandas: bool) -> Measures:
    """Read and encode a file as `dagefast train` does, or only read it with pandas."""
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

    path, before = Path(file), peak_gigabytes()
    work = partial(FORMATS[path.suffix[1:]][1] if by_pandas else read, path)
    first, gigabytes = timed(work)[0], peak_gigabytes() - before
    again = min(timed(work)[0] for _ in range(3 if first < 2 else 1))
    return {"first seconds": first, "again seconds": again, "gigabytes": gigabytes}


def reading_row(run: Run, suffix: str, rows: int, columns: int) -> list[str]:
    """Write one file, and measure each reader in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{rows}x{columns}.{suffix}")
        FORMATS[suffix][0](mixed_table(rows, columns), path)
        megabytes = path.stat().st_size / 1e6
        cases = grid(file=[str(path)], by_pandas=(False, True))
        runs = run.cases(read_file, cases, timed=True, fresh=True)
    first, again = runs["first seconds"], runs["again seconds"]
    sizes = f"{rows:,} × {columns:,}", cell(megabytes), cell(1000 * runs.gigabytes[0], 0)
    return [
        suffix,
        *sizes,
        *(cell(each, 2) for each in (*first, *again)),
        cell(again[0] / again[1]),
    ]


def reading_table(run: Run) -> Table:
    """Tabulate how reading grows with the rows and the columns, in each format."""
    cases = run.size(FILES, [(each, 100, 6) for each in FORMATS])
    header = ["format", "rows × columns", "file, MB", "added peak MB"]
    header += ["first time", "pandas", "again", "pandas", "times as long"]
    return Table(header, [reading_row(run, *case) for case in cases])


TABLES = {"reading": reading_table}
