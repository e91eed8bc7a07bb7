"""answers.csv: every answer of every sitting, each on a line with its row's key.

The file is replaced whole, and is on disk before a change takes effect. Lines whose rows are gone
stay in it, and so do columns that a user has added.

Format version 1 named a row by its number and any --id, kept a checksum of the whole data in
labeling.json, and held an audit's answers in audit.csv alone. `merge_audit` and `with_keys` convert
it.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.formats import open_table
from dagefast.io.joins import UNKNOWN, Join
from dagefast.io.keys import ROW, RowKeys, find_column, respelled, row_numbers
from dagefast.io.labels import (
    BOOKKEEPING,
    COPY,
    STEP,
    WIDTH,
    as_lines,
    split_bookkeeping,
    stored_name,
)
from dagefast.io.options import FileOptions
from dagefast.io.predictions import csv_lines
from dagefast.io.reading import read_input
from dagefast.io.table import InputData
from dagefast.jobs.audit import run_keys
from dagefast.jobs.config import TrainConfig
from dagefast.utils.validation import adding_notes, requiring_unicode


class Answer(NamedTuple):
    """One line of the file."""

    label: str  # "" if the row was skipped
    step: int  # answers that were given together are undone together
    cells: list[str]
    text: bytes  # kept, so that a new answer costs no formatting of the others


Changes = Mapping[int, Answer | None]  # by row; None takes an answer away


def read_table(path: Path) -> pd.DataFrame:
    """Read a file of answers, which a user may have saved from a spreadsheet."""
    source = open_table(path, FileOptions(), (STEP,))
    with adding_notes(source.notes):
        table = respelled(source.read_all(), BOOKKEEPING)
    if STEP not in table.columns:
        raise InputError(f"it has no column {STEP!r}")
    return table


def as_csv(table: pd.DataFrame) -> bytes:
    """Return a table as it would be written."""
    return b"".join(_encoded(np.vstack([table.columns, table.to_numpy(object)])))


def steps_of(table: pd.DataFrame) -> np.ndarray:
    """Return each line's step. One that a user has added counts as the first."""
    return np.maximum(row_numbers(table.iloc[:, find_column(table, STEP)], 2**31), 1)


def _key_columns(keys: RowKeys, rows: np.ndarray) -> dict[str, Any]:
    """Return the cells by which a file names these rows, under the file's names."""
    columns = {stored_name(name): keys.column(name) for name in keys.key_names}
    # Arrow's `take` would first copy each whole column into one chunk.
    cells = {name: [own[row].as_py() for row in rows.tolist()] for name, own in columns.items()}
    copies = widths = [""] * len(rows)
    if not keys.is_named_by_id:
        copies, widths = keys.copies[rows].astype(str).tolist(), [str(len(cells))] * len(rows)
    return {ROW: rows.astype(str).tolist(), **cells, COPY: copies, WIDTH: widths}


class Answers:
    """The answers by their rows in today's data. Those without one have negative numbers."""

    def __init__(
        self,
        table: pd.DataFrame,
        label_column: str,
        keys: RowKeys,
        former_columns: Collection[str],
    ) -> None:
        """Find the rows of the file's lines, and give the lines those rows' keys of today.

        `former_columns` have been part of the key. A new line says that it does not know them.
        """
        self._keys, self._label_column = keys, stored_name(label_column)
        table = respelled(table, {*map(stored_name, keys.key_names)})
        labels = table[self._label_column].str.strip().to_numpy(object)
        rows = self._find_rows(table, labels != "")
        table = self._with_all_columns(table)
        self._places = {name: place for place, name in enumerate(table.columns)}
        self._header = _encoded(np.array([table.columns], object))[0]
        unknown = set(map(stored_name, former_columns))
        self._blank = [UNKNOWN if name in unknown else "" for name in self._places]
        cells, steps = table.to_numpy(object, copy=True), steps_of(table).tolist()
        self.by_row = self._answers(rows, cells, labels.tolist(), steps)

    def new(self, labels: Mapping[int, str], step: int | None) -> dict[int, Answer]:
        """Return the answers that give some rows these labels. With no step, theirs stay."""
        cells = [self.by_row[row].cells if row in self.by_row else self._blank for row in labels]
        table = np.array(cells, object).reshape(len(labels), len(self._blank))
        steps = [step or self.by_row[row].step for row in labels]
        return self._answers(np.array([*labels], np.int64), table, [*labels.values()], steps)

    def changed(self, changes: Changes) -> dict[int, Answer]:
        """Return what `by_row` would be after these changes."""
        return {row: answer for row, answer in {**self.by_row, **changes}.items() if answer}

    def content(self, answers: Iterable[Answer]) -> bytes | None:
        """Return the file of these answers, or None, since a table needs a row."""
        body = b"".join(answer.text for answer in answers)
        return self._header + body if body else None

    def _find_rows(self, table: pd.DataFrame, has_label: np.ndarray) -> np.ndarray:
        bookkeeping, cells = split_bookkeeping(table.drop(columns=self._label_column), ())
        lines = as_lines(bookkeeping, cells, self._keys)
        if len(table) and self._keys.key_names and not lines.cells:
            raise InputError("it has none of the data's columns: choose another --out")
        join = Join(self._keys, lines, has_label)
        is_gone = (join.rows < 0) | join.is_repeat
        lost = np.flatnonzero(has_label & (join.rows < 0))
        if len(added := lost[bookkeeping[STEP].iloc[lost].str.strip() == ""]):
            raise InputError(f"a line that was added to it names no row: {join.problem(added[0])}")
        self.n_moved, self.n_gone = join.n_moved, int(np.sum(is_gone & has_label))
        # Where most have no row, a column has probably changed, and an example shows which.
        self.example = join.problem(lost[0]) if 2 * len(lost) > has_label.sum() else None
        return np.where(is_gone, -1 - np.arange(len(table)), join.rows)

    def _with_all_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the columns of today's key that the table lacks, before the labels, and ours."""
        names = table.columns.tolist()
        added = [name for name in map(stored_name, self._keys.key_names) if name not in names]
        place = names.index(self._label_column)
        names = [ROW] * (ROW not in names) + names[:place] + added + names[place:]
        names += [name for name in (COPY, WIDTH) if name not in names]
        table = table.astype(object).reindex(columns=pd.Index(names, dtype=object), fill_value="")
        table[added], table[ROW] = UNKNOWN, ""
        return table

    def _answers(
        self, rows: np.ndarray, table: np.ndarray, labels: list[str], steps: list[int]
    ) -> dict[int, Answer]:
        """Fill in our cells of some lines, and return them."""
        for name, cells in _key_columns(self._keys, rows[rows >= 0]).items():
            table[rows >= 0, self._places[name]] = cells
        table[:, self._places[self._label_column]] = labels
        table[:, self._places[STEP]] = list(map(str, steps))
        answers = map(Answer, labels, steps, table.tolist(), _encoded(table))
        return dict(zip(rows.tolist(), answers, strict=True))


def _encoded(cells: np.ndarray) -> list[bytes]:
    with requiring_unicode("a column's name"):
        return [line.encode() for line in csv_lines(cells)]


def merge_audit(answers: pd.DataFrame, audit: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the lines of both files, and the step after which they are the audit's."""
    last_step = int(steps_of(answers).max(initial=0))
    audit = audit.assign(**{STEP: (last_step + steps_of(audit)).astype(str)})
    if ROW not in answers.columns or ROW not in audit.columns:
        raise InputError(f"it has no column {ROW!r}")
    answers = answers[~answers[ROW].isin(audit[ROW])]  # the audit may ask for a skipped row
    return pd.concat([answers, audit], ignore_index=True).fillna(""), last_step


def with_keys(
    table: pd.DataFrame, data: InputData, config: TrainConfig, checksum: str
) -> pd.DataFrame:
    """Add the keys of the rows that the lines number, from any copy of the data as it was.

    Lines that have an identifier need nothing more.
    """
    names = [name for name in table.columns if name not in (ROW, STEP)]
    if table.empty or any(map(data.keys.own_name, names)):
        return table
    keys = next(_unmoved_rows(data, config, checksum), None)
    if keys is None:
        raise InputError(
            "it names its rows by number alone, and the data is not known to be as it was. Run "
            "the command once on the earlier data, which gives the answers their rows' keys"
        )
    numbers = table.iloc[:, find_column(table, ROW)]
    rows = row_numbers(numbers, keys.n_rows)
    if (rows < 0).any():
        raise InputError(f"the data has no row {numbers[rows < 0].iloc[0]!r}")
    columns = pd.DataFrame(_key_columns(keys, rows), table.index, dtype=object)
    return pd.concat([columns, table.drop(columns=columns.columns, errors="ignore")], axis=1)


def _unmoved_rows(data: InputData, config: TrainConfig, checksum: str) -> Iterator[RowKeys]:
    """Yield the keys of the data, and of the folder's run, where they begin with the old rows."""
    x = data.x
    if data.shown_cells.shape[1]:
        content = _row_hashes(data.shown_cells)
    else:
        content = np.asarray(x.sum(axis=tuple(range(1, x.ndim)) if x.ndim > 2 else 1), np.float64)
    if _starts_with(content, checksum):
        yield data.keys
    if data.source_columns:  # the checksum may be of the cells as version 1 read them
        options = replace(config.read, labels=(), file=replace(config.read.file, as_released=True))
        _, old = read_input(Path(config.data), options, allow_no_labels=True)
        if _starts_with(_row_hashes(old.shown_cells), checksum):
            yield data.keys if old.keys.n_rows == data.keys.n_rows else old.keys
    with suppress(InputError, KeyError, OSError):
        if run_folder.is_as_written(config.out / run_folder.PREDICTIONS):
            keys = run_keys(config.out)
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
