"""Gives keys to the answers of a labeling folder in format version 1.

That version named a row by its number and any --id, kept a checksum of the whole data in
labeling.json, and held an audit's answers in audit.csv alone.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.keys import ROW, RowKeys, find_column, row_numbers
from dagefast.io.labels import STEP
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_input
from dagefast.io.table import InputData
from dagefast.jobs.audit import run_keys
from dagefast.web.answers import key_columns, steps_of


def merge_audit(answers: pd.DataFrame, audit: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the lines of both files, and the step after which they are the audit's."""
    last_step = int(steps_of(answers).max(initial=0))
    audit = audit.assign(**{STEP: (last_step + steps_of(audit)).astype(str)})
    if ROW not in answers.columns or ROW not in audit.columns:
        raise InputError(f"it has no column {ROW!r}")
    answers = answers[~answers[ROW].isin(audit[ROW])]  # the audit may ask for a skipped row
    return pd.concat([answers, audit], ignore_index=True).fillna(""), last_step


def read_as_released(path: Path, options: ReadOptions) -> InputData:
    """Read the data as the checksum of version 1 has it."""
    options = replace(options, labels=(), file=replace(options.file, as_released=True))
    return read_input(path, options, allow_no_labels=True)[1]


def with_keys(
    table: pd.DataFrame,
    data: InputData,
    folder: Path,
    checksum: str,
    released: Callable[[], InputData],
) -> pd.DataFrame:
    """Add the keys of the rows that the lines number, from any copy of the data as it was.

    Lines that have an identifier need nothing more.
    """
    names = [name for name in table.columns if name not in (ROW, STEP)]
    if table.empty or any(map(data.keys.own_name, names)):
        return table
    keys = next(_unmoved_rows(data, folder, checksum, released), None)
    if keys is None:
        raise InputError(
            "it names its rows by number alone, and the data is not known to be as it was. Run "
            "the command once on the earlier data, which gives the answers their rows' keys"
        )
    numbers = table.iloc[:, find_column(table, ROW)]
    rows = row_numbers(numbers, keys.n_rows)
    if (rows < 0).any():
        raise InputError(f"the data has no row {numbers[rows < 0].iloc[0]!r}")
    columns = pd.DataFrame(key_columns(keys, rows), table.index, dtype=object)
    return pd.concat([columns, table.drop(columns=columns.columns, errors="ignore")], axis=1)


def _unmoved_rows(
    data: InputData, folder: Path, checksum: str, released: Callable[[], InputData]
) -> Iterator[RowKeys]:
    """Yield the keys of the data, and of the folder's run, where they begin with the old rows."""
    x = data.x
    if data.shown_cells.shape[1]:
        content = _row_hashes(data.shown_cells)
    else:
        content = np.asarray(x.sum(axis=tuple(range(1, x.ndim)) if x.ndim > 2 else 1), np.float64)
    if _starts_with(content, checksum):
        yield data.keys
    if data.source_columns and _starts_with(_row_hashes((old := released()).shown_cells), checksum):
        yield data.keys if old.keys.n_rows == data.keys.n_rows else old.keys
    with suppress(InputError, KeyError, OSError):
        if run_folder.is_as_written(folder / run_folder.PREDICTIONS):
            keys = run_keys(folder)
            cells = pd.DataFrame({i: keys.cells[name] for i, name in enumerate(keys.names)})
            if keys.names and _starts_with(_row_hashes(cells), checksum):
                yield keys


def _row_hashes(cells: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(cells.set_axis(range(cells.shape[1]), axis=1)).to_numpy()


def _starts_with(content: np.ndarray, checksum: str) -> bool:
    digest = hashlib.sha256()
    for value in content.ravel():
        digest.update(value.tobytes())
        if digest.hexdigest() == checksum:
            return True
    return False
