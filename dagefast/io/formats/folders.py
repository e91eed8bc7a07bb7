"""A folder: of a table's parts, or of images or texts with a subfolder for each class."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import pandas as pd

from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import SUFFIXES
from dagefast.encode.kinds import Kind
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.formats import is_table, suffix_of
from dagefast.io.formats.parts import read_parts
from dagefast.io.labels import DEFAULT_LABEL
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.table import InputData, Table, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.validation import listed

_PATH, _TEXT = "path", "text"
_UNLABELED = {"", "unlabeled", "unlabelled", "unsup"}
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
# These images cannot be decoded. They are listed all the same, so that each is reported.
_UNSUPPORTED = (".heic", ".heif", ".avif", ".svg", ".dcm", ".raw", ".cr2", ".nef")
_BATCH_FILES = 2048
_is_hidden = re.compile(r"\.|(__MACOSX|_SUCCESS|_temporary|_(common_)?metadata)$").match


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
        table = read_parts(path, [path / file for file in chosen], options, expected)
    if n_others := len(files) - len(chosen):
        kind = f"{suffix} files" if suffix else "images"
        table.notes.append(f"{n_others:,} files in {path} are no {kind}, and are skipped")
    return table


def suffix_to_read(files: list[str]) -> str | None:
    """Return the suffix of a folder's texts or parts, or None for images."""
    suffixes = (each for each, _ in Counter(map(suffix_of, files)).most_common())
    known = (each for each in suffixes if each == ".txt" or is_table(f"a{each}"))
    return next(known, None) if sum(map(_is_image, files)) < 2 else None


def _is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + _UNSUPPORTED)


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
        super().__init__(path, header, batch_rows(path, rows(), _BATCH_FILES), notes)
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
