"""Tables whose files declare their columns: Parquet, Arrow, ARFF, SQLite, Stata, SPSS and SAS.

A reader imports its own library, so that the other formats neither wait for it nor need it.
"""

import re
import sqlite3
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import as_cell, as_text
from dagefast.io import limits
from dagefast.io.layout import choose_table
from dagefast.io.options import FileOptions
from dagefast.io.table import CELLS_IN_BATCH, Batch, Table, as_batch, as_typed, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.system import require_memory
from dagefast.utils.validation import require

_ARROW_TEXTS = pa.string(), pa.large_string(), pa.string_view(), pa.null()
_DAMAGED_ARFF = "is no valid ARFF file"
_ARFF_DATE = re.compile(r"""(?i)^(@attribute\s+("[^"]*"|'[^']*'|\S+))\s+date\b.*""")
_SQLITE_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
)


def read_parquet(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open a Parquet file. Repeated texts stay in their dictionary until their size is checked."""
    import pyarrow.parquet as pq

    with limits.parsing(path, "is no Parquet file, or is cut short"):
        metadata = pq.read_metadata(path)
        schema = metadata.schema.to_arrow_schema()
        sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
        texts = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
    n_cells = metadata.num_rows * len(schema)
    limits.check_unpacked(path, max(sum(sizes), n_cells), path.stat().st_size)
    require_memory(max(sizes, default=0), f"a row group of {path}")

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, read_dictionary=texts) as file:
            for group in range(len(sizes)):
                yield from file.iter_batches(1 + 8 * CELLS_IN_BATCH // len(schema), [group])

    return _arrow_table(path, schema, batches())


def read_arrow(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open a Feather file, or a stream, as Hugging Face's data sets are saved in."""
    with limits.parsing(path, "is no Arrow file, or is cut short"):
        content = pa.memory_map(str(path)).read_buffer()
        if content[:6].to_pybytes() != b"ARROW1":
            return _arrow_table(path, (stream := pa.ipc.open_stream(content)).schema, stream)
        file = pa.ipc.open_file(content)
        return _arrow_table(path, file.schema, map(file.get_batch, range(file.num_record_batches)))


def read_arff(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open an ARFF file. A nominal attribute is a category, even if it holds numbers."""
    import arff

    text = TextFile(path, options.encoding)
    # liac-arff knows no dates, so it is told that they are strings.
    lines = (_ARFF_DATE.sub(r"\1 string", line) for line in text.lines())
    with limits.parsing(path, _DAMAGED_ARFF):
        content = arff.load(lines, return_type=arff.DENSE_GEN)
    names = [name for name, _ in content["attributes"]]

    def rows() -> Iterator[list[str]]:
        with limits.parsing(path, _DAMAGED_ARFF):
            yield from (list(map(as_typed, row)) for row in content["data"])

    table = Table(path, names, batch_rows(path, rows(), len(names)), text.notes)
    table.kinds = {name: "category" for name, kind in content["attributes"] if type(kind) is list}
    return table


def read_sqlite(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open the table or view that --sheet names, or else the only one with the expected columns."""
    address = f"{path.resolve().as_uri()}?mode=ro"
    with limits.parsing(path), closing(sqlite3.connect(address, uri=True)) as database:
        headers = {
            name: [
                row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", [name])
            ]
            for (name,) in database.execute(_SQLITE_TABLES).fetchall()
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
    return _arrow_table(path, rows.schema, rows.to_batches())


def _as_labels(cells: "pd.Series[str]") -> "pd.Series[str]":
    return as_text(cells.astype(object)).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _arrow_table(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Table:
    """Return the batches as a table in the schema's types, without pandas' unnamed index."""
    names = schema.names
    kept = [i for i, name in enumerate(names) if not name.startswith("__index_level_")]
    types = [pa.large_string() if kind in _ARROW_TEXTS else kind for kind in schema.types]

    def checked() -> Iterator[Batch]:
        size = 0
        with limits.parsing(path, "is damaged"):
            yield as_batch([pa.nulls(0, types[i]) for i in kept])  # for a file without rows
            for batch in batches:
                batch.validate(full=True)
                size += batch.num_rows + sum(map(_unpacked_size, batch.columns))
                limits.check_unpacked(path, size, path.stat().st_size)
                yield as_batch([batch.column(i).cast(types[i]) for i in kept])

    return Table(path, [names[i] for i in kept], checked())


def _unpacked_size(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray) and not pa.types.is_primitive(array.type.value_type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()
    if isinstance(array, pa.StructArray):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if hasattr(array, "values") else array.nbytes
