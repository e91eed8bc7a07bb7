"""Several files as one table: a table's parts, images or texts in class folders, or a zip file."""

import os
import re
import shutil
import tempfile
import weakref
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from dagefast.encode import Kind
from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import SUFFIXES
from dagefast.exceptions import InputError
from dagefast.io import limits, run_folder
from dagefast.io.formats import is_table, open_table, suffix_of
from dagefast.io.keys import with_unique_names
from dagefast.io.labels import DEFAULT_LABEL
from dagefast.io.layout import choose_table
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.table import Batch, InputData, Table, as_batch, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.validation import listed

_PATH, _TEXT = "path", "text"
_UNLABELED = {"", "unlabeled", "unlabelled", "unsup"}
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
# These images cannot be decoded. They are listed all the same, so that each is reported.
_UNSUPPORTED = (".heic", ".heif", ".avif", ".svg", ".dcm", ".raw", ".cr2", ".nef")
_CELLS_PER_FILE = 2048  # in a batch, a file counts as a row of so many cells
_is_hidden = re.compile(r"\.|(__MACOSX|_SUCCESS|_temporary|_(common_)?metadata)$").match

_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")  # Hive's folders, such as year=2024
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Read the folder's images, if it has several, or else its commonest kind of text or table."""
    if (path / "_delta_log").is_dir():  # whose files hold deleted rows too
        raise InputError(f"{path} is a Delta Lake table, which is not read: save it as Parquet")
    files = sorted(visible_files(path))
    suffix = suffix_to_read(files)
    chosen = [f for f in files if (suffix_of(f) == suffix if suffix else _is_image(f))]
    if not chosen:
        others = (
            f", but only files that end in {listed(dict.fromkeys(map(suffix_of, files)))}"
            * bool(files)
        )
        raise InputError(f"{path} holds no image, .txt file or part of a table{others}")
    if undecoded := [file for file in chosen if file.encode(errors="replace").decode() != file]:
        raise InputError(f"the name {undecoded[0]!r} in {path} is not UTF-8: rename the file")
    if suffix in (None, ".txt"):
        table: Table = ClassFolders(path, chosen, "text" if suffix else "image", options.encoding)
    else:
        table = PartedTable(path, [path / file for file in chosen], options, expected)
    if n_others := len(files) - len(chosen):
        kind = f"{suffix} files" if suffix else "images"
        table.notes.append(f"{n_others:,} files in {path} are no {kind}, and are skipped")
    return table


class ClassFolders(Table):
    """The files as a table with the columns "path", "label" and, of texts, "text"."""

    def __init__(self, path: Path, files: list[str], kind: Kind, encoding: str | None) -> None:
        notes: list[str] = []
        classes = _classes([file.split("/")[:-1] for file in files], notes)
        self._kind, self._learned = kind, _TEXT if kind == "text" else _PATH

        def rows() -> Iterator[list[str]]:
            for file, name in zip(files, classes, strict=True):
                if kind == "text":
                    yield [file, "".join(TextFile(path / file, encoding).lines()).strip(), name]
                else:
                    yield [file, name]

        header = list(dict.fromkeys([_PATH, self._learned, DEFAULT_LABEL]))
        super().__init__(path, header, batch_rows(path, rows(), _CELLS_PER_FILE), notes)
        self.kinds, self.id_column = {self._learned: kind}, _PATH

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """The paths name the rows, and those of images are learned from too."""
        options = replace(options, label=DEFAULT_LABEL, id_column=None)
        return super().read_training_rows(options, needs_labels)

    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Give the files the name of the model's column of their kind."""
        names = [column.name for column in encoder.columns or [] if column.kind == self._kind]
        if not names:
            raise InputError(f"{self.path} holds {self._kind}s, which the model was not fitted on")
        for cells, x in super().stream_new_rows(encoder, whole):
            yield cells, x[[self._learned]].set_axis(names[:1], axis=1)


@dataclass(frozen=True)
class PartFile:
    """One file of a table, and all that is needed to read it under the whole table's header."""

    path: Path
    options: FileOptions
    expected: tuple[str, ...]
    header: list[str]
    values: dict[str, str]  # of the columns that its folders' names give
    hints: ColumnHints

    def table(self) -> Table:
        """Open it. A column that it lacks is empty."""
        part = open_table(self.path, self.options, self.expected)
        names = _unique_names(part)

        def batches() -> Iterator[Batch]:
            for batch in part.batches:
                columns = dict(zip(names, batch.columns, strict=True))
                for name in (name for name in self.header if name not in columns):
                    value = pa.scalar(self.values.get(name, ""), pa.large_string())
                    columns[name] = pa.repeat(value, len(batch))
                yield as_batch([columns[name] for name in self.header])

        return Table(self.path, self.header, batches(), part.notes)


class PartedTable(Table):
    """Files in the order of their numbers, with their columns matched by name."""

    def __init__(
        self, path: Path, files: list[Path], options: FileOptions, expected: tuple[str, ...]
    ) -> None:
        files = [f for f in files if f.stat().st_size and not run_folder.is_own(f)] or files
        files = sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(30), str(file)))
        values = {file: _partition_values(path, file) for file in files}
        headers = {}
        for file in files:
            part = open_table(file, options, expected)
            headers[file] = [*_unique_names(part), *values[file]]
            if file == files[0]:
                self.kinds, self.has_semicolons = part.kinds, part.has_semicolons
        header, notes = list(dict.fromkeys(name for own in headers.values() for name in own)), []
        for file, own in headers.items():
            if lacking := [name for name in header if name not in own]:
                n_shared = len(set(own) & set(headers[files[0]]))
                if 2 * n_shared < max(len(own), len(headers[files[0]])):
                    raise InputError(
                        f"the files of {path} are no one table: {file} lacks {listed(lacking)}"
                    )
                notes.append(f"{file} lacks {listed(lacking)}, whose cells are read as empty")
        hints = self.hints(ReadOptions())
        self.files = [PartFile(f, options, expected, header, values[f], hints) for f in files]
        super().__init__(path, header, self._batches(), notes)

    def _batches(self) -> Iterator[Batch]:
        for part in (file.table() for file in self.files):
            yield from part.batches
            self.notes.extend(note for note in part.notes if note not in self.notes)


def _unique_names(part: Table) -> list[str]:
    return with_unique_names(pd.DataFrame(columns=part.header)).columns.tolist()


def _partition_values(path: Path, file: Path) -> dict[str, str]:
    if file == path:
        return {}
    pairs = _PARTITION.findall((file.relative_to(path) if path.is_dir() else file).as_posix())
    return {unquote(key): unquote(value).replace(_NO_VALUE, "") for key, value in pairs}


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


def suffix_to_read(files: list[str]) -> str | None:
    """Return the suffix of a folder's texts or parts, or None for images."""
    suffixes = (each for each, _ in Counter(map(suffix_of, files)).most_common())
    known = (each for each in suffixes if each == ".txt" or is_table(f"a{each}"))
    return next(known, None) if sum(map(_is_image, files)) < 2 else None


def visible_files(folder: Path) -> Iterator[str]:
    """Yield relative paths. Links are followed once, and the folders of runs are skipped."""
    seen = set()
    for root, subfolders, files in os.walk(folder, followlinks=True):
        here = Path(root)
        if (here != folder and run_folder.RECORD in files) or here.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(here.resolve())
        subfolders[:] = sorted(filterfalse(_is_hidden, subfolders))
        paths = (here / name for name in filterfalse(_is_hidden, files))
        yield from (p.relative_to(folder).as_posix() for p in filterfalse(run_folder.is_own, paths))


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + _UNSUPPORTED)


def _classes(folders: list[list[str]], notes: list[str]) -> list[str]:
    """Return the class of each file from the folders that it is in, the outermost first."""
    keys = [[name.strip("_").lower() for name in (*names, "", "")] for names in folders]
    outer = {names[0] for names in keys} - _UNLABELED
    depth = int(outer <= _SPLITS and any(names[1] for names in keys if names[0] in outer))
    # Beside two classes, test/ holds the files to label. train/ may well be the vehicle.
    skipped = _UNLABELED | ({"test", "testing"} if len(outer - _SPLITS) > 1 else set())
    if depth or outer & skipped:
        names = ", ".join(sorted(outer if depth else outer & skipped))
        notes.append(f"the folders {names} are taken for splits of the data, and not for classes")
    return [
        "" if key[0] in skipped or key[depth] in skipped else names[depth]
        for names, key in zip(folders, keys, strict=True)
    ]
