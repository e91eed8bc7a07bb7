"""A folder of images, in which each subfolder but `unlabeled` is a class."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import SUFFIXES
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.label_column import DEFAULT_LABEL
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.source import InputData
from dagefast.io.table import Table, batch_rows

_PATH = "path"
_UNLABELED = {"", "unlabeled", "unlabelled", "unsup"}
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
# These images cannot be decoded. They are listed all the same, so that each is reported.
_UNSUPPORTED = (".heic", ".heif", ".avif", ".svg", ".dcm", ".raw", ".cr2", ".nef")
_BATCH_IMAGES = 2048


class ImageFolder(Table):
    """The folder as a table with the columns "path" and "label", sorted by path."""

    def __init__(self, path: Path, options: FileOptions, expected: tuple[str, ...]) -> None:
        files = list(_visible_files(path))
        paths = sorted(file for file in files if file.lower().endswith(SUFFIXES + _UNSUPPORTED))
        if not paths:
            raise InputError(f"{path} holds no image ({', '.join(SUFFIXES)})")
        if undecoded := [file for file in paths if file.encode(errors="replace").decode() != file]:
            raise InputError(f"the name {undecoded[0]!r} in {path} is not UTF-8: rename the file")
        n_others = len(files) - len(paths)
        notes = [f"{n_others:,} files in {path} are no images, and are skipped"] * bool(n_others)
        rows = zip(paths, _classes([file.split("/")[:-1] for file in paths], notes), strict=True)
        super().__init__(path, [_PATH, DEFAULT_LABEL], batch_rows(path, rows, _BATCH_IMAGES), notes)
        self.kinds, self.id_column = {_PATH: "image"}, _PATH

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """The paths name the rows, and are learned from too."""
        options = replace(options, label=DEFAULT_LABEL, id_column=None)
        return super().read_training_rows(options, needs_labels)

    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Give the paths the name of the model's column of images."""
        names = [column.name for column in encoder.columns or [] if column.kind == "image"]
        if not names:
            raise InputError(
                f"{self.path} is a folder, but the model was not fitted on image files"
            )
        for cells, x in super().stream_new_rows(encoder, whole):
            yield cells, x[[_PATH]].set_axis(names[:1], axis=1)


def _classes(folders: list[list[str]], notes: list[str]) -> list[str]:
    """Return the class of each image from the folders that it is in, the outermost first."""
    keys = [[name.strip("_").lower() for name in (*names, "", "")] for names in folders]
    outer = {names[0] for names in keys} - _UNLABELED
    depth = int(outer <= _SPLITS and any(names[1] for names in keys if names[0] in outer))
    # Beside two classes, test/ holds the images to label. train/ may well be the vehicle.
    skipped = _UNLABELED | ({"test", "testing"} if len(outer - _SPLITS) > 1 else set())
    if depth or outer & skipped:
        names = ", ".join(sorted(outer if depth else outer & skipped))
        notes.append(f"the folders {names} are taken for splits of the data, and not for classes")
    return [
        "" if key[0] in skipped or key[depth] in skipped else names[depth]
        for names, key in zip(folders, keys, strict=True)
    ]


def _visible_files(folder: Path) -> Iterator[str]:
    """Yield relative paths. Links are followed once, and the folders of runs are skipped."""
    seen = set()
    for root, subfolders, files in os.walk(folder, followlinks=True):
        here = Path(root)
        if (here != folder and run_folder.RECORD in files) or here.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(here.resolve())
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith((".", "__MACOSX"))
        )
        yield from ((here / n).relative_to(folder).as_posix() for n in files if n[0] != ".")
