"""The table of file formats, through which every input is opened.

A reader is imported when it is first used: `dagefast --help` lists the formats from this table, and
must not wait for their libraries. docs/contributing/add-a-format.md shows how to add one.
"""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, cast

from dagefast.exceptions import InputError

if TYPE_CHECKING:
    from dagefast.io.options import FileOptions
    from dagefast.io.table import Source, Table


@dataclass(frozen=True)
class Format:
    """A file format, and the function that opens it.

    `reader` is "module:name", of a function or a class. It takes the path, the `FileOptions`, and
    the names of columns that the file should have. It gives a `Source`: for a table, a `Table`.
    """

    title: str
    kind: Literal["table", "array"]
    suffixes: tuple[str, ...]  # in lower case, without that of any compression
    reader: str
    has_sheets: bool = False  # or other tables, among which --sheet chooses
    signature: bytes | None = None  # the first bytes, which tell it under any other name


_HERE = "dagefast.io.formats"
_DELIMITED = Format("CSV, TSV", "table", (".csv", ".tsv"), f"{_HERE}.delimited:DelimitedTable")
_ZIP = Format("zip", "table", (".zip",), f"{_HERE}.folders:read_zip", True, b"PK\3\4")
_PARQUET = ".parquet", ".pq"
_ARROW = ".arrow", ".arrows", ".feather", ".ipc"
_SQLITE = ".sqlite", ".sqlite3", ".db"
_STATISTICS = ".dta", ".sav", ".zsav", ".sas7bdat"

FORMATS = [
    _DELIMITED,  # which also takes any suffix that is not listed
    Format("xlsx", "table", (".xlsx", ".xlsm"), f"{_HERE}.excel:Sheet", has_sheets=True),
    Format("xls", "table", (".xls",), f"{_HERE}.excel:read_xls", has_sheets=True),
    Format("Parquet", "table", _PARQUET, f"{_HERE}.typed:read_parquet", signature=b"PAR1"),
    Format("JSON Lines", "table", (".jsonl", ".ndjson", ".json"), f"{_HERE}.json_lines:read"),
    Format("Arrow", "table", _ARROW, f"{_HERE}.typed:read_arrow", signature=b"ARROW1"),
    Format("ARFF", "table", (".arff",), f"{_HERE}.typed:read_arff"),
    Format("SQLite", "table", _SQLITE, f"{_HERE}.typed:read_sqlite", True, b"SQLite format 3"),
    Format("Stata, SPSS, SAS", "table", _STATISTICS, f"{_HERE}.typed:read_statistics"),
    _ZIP,
    Format("npy", "array", (".npy",), f"{_HERE}.matrices:read_npy"),
    Format("npz", "array", (".npz",), f"{_HERE}.matrices:read_npz"),
    Format("mat", "array", (".mat",), f"{_HERE}.matrices:read_matlab"),
    Format(
        "svmlight", "array", (".svm", ".svmlight", ".libsvm"), f"{_HERE}.matrices:read_svmlight"
    ),
    Format("mtx", "array", (".mtx",), f"{_HERE}.matrices:read_matrix_market"),
    Format("h5ad", "array", (".h5ad",), f"{_HERE}.h5ad:AnnotatedMatrix"),
]

# These are refused by name, unless a format above takes them, as they would be misread as text.
_NOT_READ = {
    "a workbook": ".xlsb .ods .numbers",
    "a pickle": ".pkl .pickle .joblib .pt .pth",
    "an HDF5 or netCDF file": ".h5 .hdf5 .hdf .nc .loom",
    "a file of R": ".rds .rda .rdata",
    "a database": ".duckdb .mdb .accdb .dbf .sql",
    "a table": ".orc .avro .xpt .por .tfrecord",
    "an archive": ".tar .tgz .7z .rar",
    "a document": ".pdf .doc .docx .odt .rtf .pptx .html .htm .xml .yaml .yml .eml .mbox",
    "one image or recording": ".png .jpg .jpeg .gif .tif .tiff .webp .wav .mp3 .flac .mp4",
}


def titles(kind: str) -> str:
    """List the formats of one kind, for the help text."""
    return ", ".join(entry.title for entry in FORMATS if entry.kind == kind)


def open_source(path: Path, options: "FileOptions", expected: tuple[str, ...]) -> "Source":
    """Open a file of any format, a folder, or the files that a pattern such as *.csv matches.

    `expected` names columns that the file should have, which helps to find its sheet and header.
    """
    if path.is_dir():
        return resolve_name(f"{_HERE}.folders:read")(path, options, expected)
    if not path.exists() and (files := files_of(path)):
        return resolve_name(f"{_HERE}.folders:PartedTable")(path, files, options, expected)
    return _open_file(path, options, expected, FORMATS)


def open_table(path: Path, options: "FileOptions", expected: tuple[str, ...] = ()) -> "Table":
    """Open a file that must be a table, as `open_source` does."""
    tables = [entry for entry in FORMATS if entry.kind == "table"]
    return cast("Table", _open_file(path, options, expected, tables))


def files_of(path: Path) -> list[Path]:
    """Return a path that exists, or else the files that it matches as a pattern."""
    if path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (it may be absolute)
    return [file for file in matches if file.is_file()]


def is_table(name: str) -> bool:
    """Return whether a file's name is that of a table."""
    return any(suffix_of(name) in f.suffixes for f in FORMATS if f.kind == "table" and f != _ZIP)


def is_delimited(path: Path) -> bool:
    """Return whether a file is read as delimited text."""
    return _format_of(path, FORMATS) is _DELIMITED


def suffix_of(name: str) -> str:
    """Return a name's suffix in lower case, before that of any compression."""
    return Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", name.lower())).suffix


def _open_file(
    path: Path, options: "FileOptions", expected: tuple[str, ...], formats: list[Format]
) -> "Source":
    found = _format_of(path, formats)
    if options.sheet is not None and found.kind == "table" and not found.has_sheets:
        raise InputError(f"--sheet belongs to a workbook or a database, which {path} is not")
    return resolve_name(found.reader)(path, options, expected)


def _format_of(path: Path, formats: list[Format]) -> Format:
    if not path.is_file():
        raise InputError(f"{path} {'is no file' if path.exists() else 'does not exist'}")
    suffix = suffix_of(path.name)
    found = next((entry for entry in formats if suffix in entry.suffixes), _DELIMITED)
    if found is not _DELIMITED:
        return found
    for what, suffixes in _NOT_READ.items():
        if suffix in suffixes.split():
            raise InputError(
                f"{path} is {what}, and {suffix} files are not read: unpack it or save its rows as "
                "xlsx, CSV or Parquet; texts and images may also lie in a folder for each class"
            )
    with path.open("rb") as file:
        start = file.read(16)
    return next((f for f in formats if f.signature and start.startswith(f.signature)), _DELIMITED)
