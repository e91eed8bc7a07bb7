"""Tables that a library reads whole or by a query: SQLite, Stata, SPSS and SAS."""

import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa

from dagefast.encode.cells import as_cell, as_text
from dagefast.io import limits
from dagefast.io.formats.parquet import arrow_table
from dagefast.io.keys import choose_table
from dagefast.io.options import FileOptions
from dagefast.io.table import Table, batch_rows
from dagefast.utils.validation import require

_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
)


def read_sqlite(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open the table or view that --sheet names, or else the only one with the expected columns."""
    address = f"{path.resolve().as_uri()}?mode=ro"
    with limits.parsing(path), closing(sqlite3.connect(address, uri=True)) as database:
        headers = {
            name: [
                row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", [name])
            ]
            for (name,) in database.execute(_TABLES).fetchall()
        }
    name = choose_table(path, headers, options.sheet, expected, "table")

    def rows() -> Iterator[list[str]]:
        columns = ", ".join(map(_quoted, headers[name]))
        with limits.parsing(path), closing(sqlite3.connect(address, uri=True)) as database:
            for row in database.execute(f"SELECT {columns} FROM {_quoted(name)}"):
                yield list(map(as_cell, row))

    return Table(path, headers[name], batch_rows(path, rows(), len(headers[name])))


def read_statistics(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Read a file of Stata, SPSS or SAS. A value that has a label gives that label."""
    suffix = path.suffix.lower()
    if suffix not in (".dta", ".sas7bdat"):
        require("pyreadstat", "spss", "reading a file of SPSS")
    with limits.parsing(path), warnings.catch_warnings(action="ignore"):
        if suffix == ".sas7bdat":
            frame = pd.read_sas(path, format="sas7bdat", encoding=options.encoding or "infer")
        else:
            frame = pd.read_stata(path) if suffix == ".dta" else pd.read_spss(path)
        # Often only some values have a label, such as an age of 99, so they are no categories yet.
        labeled = frame.select_dtypes("category")
        frame = frame.assign(**{str(name): _as_labels(cells) for name, cells in labeled.items()})
        rows = pa.Table.from_pandas(frame, preserve_index=False)
    return arrow_table(path, rows.schema, rows.to_batches())


def _as_labels(cells: "pd.Series[str]") -> "pd.Series[str]":
    return as_text(cells.astype(object)).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
