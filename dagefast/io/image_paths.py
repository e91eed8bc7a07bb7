"""Resolves the relative paths of images in a table's cells."""

import re
from collections.abc import Collection
from contextlib import suppress
from os.path import isfile  # Path.is_file would raise for a cell that is too long to be a name
from pathlib import Path
from typing import Any

import pandas as pd

from dagefast.encode.cells import as_text, is_text
from dagefast.encode.image_files import DATA_URL, SUFFIXES
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.utils.validation import requiring_unicode

_SAMPLE_CELLS = 200
_has_suffix = re.compile("|".join(map(re.escape, SUFFIXES))).search


def image_folders(data: Path) -> list[Path]:
    """Return the data's own folder and, for a table in a run's folder, those that the run noted."""
    if data.is_dir():
        return [data]
    with suppress(InputError, KeyError, OSError, TypeError):
        return [data.parent, *map(Path, run_folder.read_record(data.parent)["image_folders"])]
    return [data.parent]


def with_full_paths(x: Any, data: Path, image_columns: Collection[str] = ()) -> Any:
    """Prefix the paths in a frame with the first folder that has some of their files.

    The folders are `image_folders(data)`, and then the current one. Columns of paths that
    `image_columns` does not name are recognised by their suffixes.
    """
    if not isinstance(x, pd.DataFrame):
        return x
    x, known = x.copy(deep=False), {name.strip().casefold() for name in image_columns}
    texts, names = [i for i, dtype in enumerate(x.dtypes) if is_text(dtype)], x.columns.tolist()
    samples = x.iloc[:: 1 + len(x) // _SAMPLE_CELLS, texts].to_numpy(object).T.tolist()
    for i, own in zip(texts, samples, strict=True):
        name, sample = names[i], [cell for cell in own if type(cell) is str]
        if name.strip().casefold() not in known and not _has_suffix("\0".join(sample).lower()):
            continue
        images = [cell.strip() for cell in sample if cell.strip().lower().endswith(SUFFIXES)]
        if name.strip().casefold() in known or 2 * len(images) > len(sample):
            folders = [*image_folders(data), Path()]
            folder = next((f for f in folders if any(isfile(f / p) for p in images)), folders[0])  # noqa: PTH113
            cells = as_text(x.iloc[:, i]).str.strip()
            paths = [c if not c or c.startswith(DATA_URL) else str(folder / c) for c in cells]
            with requiring_unicode(f"the name of the folder {str(folder)!r}"):
                x.isetitem(i, pd.array(paths, dtype="string[pyarrow]"))
    return x
