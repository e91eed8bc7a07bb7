"""One table in several files, as Spark and Dask write it, or in a zip archive."""

import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from dagefast.exceptions import InputError
from dagefast.io import limits, run_folder
from dagefast.io.formats import is_table, open_table
from dagefast.io.keys import choose_table, with_unique_names
from dagefast.io.options import FileOptions
from dagefast.io.table import Batch, Table, as_batch
from dagefast.utils.validation import listed

_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")  # Hive's folders, such as year=2024
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_parts(
    path: Path, files: list[Path], options: FileOptions, expected: tuple[str, ...]
) -> Table:
    """Read the files in the order of their numbers, and match their columns by name."""
    files = [f for f in files if f.stat().st_size and not run_folder.is_own(f)] or files
    files = sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(30), str(file)))

    def opened(file: Path) -> tuple[Table, list[str], dict[str, str]]:
        part = open_table(file, options, expected)
        inside = file.relative_to(path) if path.is_dir() else file
        pairs = _PARTITION.findall(inside.as_posix())
        values = {unquote(key): unquote(value).replace(_NO_VALUE, "") for key, value in pairs}
        return part, with_unique_names(pd.DataFrame(columns=part.header)).columns.tolist(), values

    headers: dict[Path, list[str]] = {}
    for file in files:
        part, names, values = opened(file)
        headers[file] = [*names, *values]
        if file == files[0]:
            kinds, has_semicolons = part.kinds, part.has_semicolons
    header, notes = list(dict.fromkeys(name for own in headers.values() for name in own)), []
    for file, own in headers.items():
        if lacking := [name for name in header if name not in own]:
            n_shared = len(set(own) & set(headers[files[0]]))
            if 2 * n_shared < max(len(own), len(headers[files[0]])):
                raise InputError(
                    f"the files of {path} are no one table: {file} lacks {listed(lacking)}"
                )
            notes.append(f"{file} lacks {listed(lacking)}, whose cells are read as empty")

    def batches() -> Iterator[Batch]:
        for part, names, values in map(opened, files):
            for batch in part.batches:
                columns = dict(zip(names, batch.columns, strict=True))
                for name in (name for name in header if name not in columns):
                    value = pa.scalar(values.get(name, ""), pa.large_string())
                    columns[name] = pa.repeat(value, len(batch))
                yield as_batch([columns[name] for name in header])
            notes.extend(note for note in part.notes if note not in notes)

    table = Table(path, header, batches(), notes)
    table.kinds, table.has_semicolons = kinds, has_semicolons
    return table


def read_zip(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Unpack the archive's only table, or the one that --sheet names, into a temporary folder."""
    folder = Path(tempfile.mkdtemp(prefix="dagefast-"))
    try:
        with (
            limits.parsing(path, "is no zip archive, or is damaged"),
            zipfile.ZipFile(path) as packed,
        ):
            limits.check_zip(path)
            names = [n for n in packed.namelist() if not n.endswith("/") and Path(n).name[0] != "."]
            tables = [name for name in names if is_table(name)] or names * (len(names) == 1)
            if not tables or Path(tables[0]).suffix.lower() == ".zip":
                raise InputError(f"{path} holds no table: unpack it, and pass its folder")
            if len(tables) > 1:
                tables = [choose_table(path, dict.fromkeys(tables, ()), options.sheet, (), "file")]
                options = replace(options, sheet=None)
            file = Path(packed.extract(tables[0], folder))
        table = open_table(file, options, expected)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(table, shutil.rmtree, folder, ignore_errors=True)
    return table
