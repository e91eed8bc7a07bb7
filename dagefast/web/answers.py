"""A sitting's files. Each is replaced whole, and is on disk before a change takes effect."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dagefast.exceptions import InputError
from dagefast.io import predictions
from dagefast.io.class_file import DESCRIPTION, NAME
from dagefast.io.column_names import find_column
from dagefast.io.formats import open_table
from dagefast.io.joins import ROW, RowFinder
from dagefast.io.options import FileOptions
from dagefast.store.atomic import replacing

ANSWERS = "answers.csv"
AUDIT = "audit.csv"
CLASSES = "classes.csv"
PROGRESS = "labeling.json"
FILES = ANSWERS, AUDIT, CLASSES, PROGRESS

_STEP = "labeling_step"


class Answer(NamedTuple):
    """A row's class, or "" if it was skipped."""

    label: str
    step: int  # answers that were given together are undone together


class AnswerFile:
    """Answers by their rows, in a CSV file that `--labels` and `audit --answers` read."""

    def __init__(self, path: Path, label_column: str, finder: RowFinder) -> None:
        self.path, self._label_column, self._finder = path, label_column, finder
        # With identifiers, the file still serves once the rows have moved.
        ids = (
            [] if finder.ids is None or finder.id_column == ROW else finder.ids.str.strip().tolist()
        )
        self._ids = np.array(ids, object) if len({*ids} - {""}) == finder.n_rows else None
        self.by_row: dict[int, Answer] = self._read() if path.exists() else {}
        self._last_step = max((answer.step for answer in self.by_row.values()), default=0)

    @property
    def labels(self) -> dict[int, str]:
        """The classes of the rows that were not skipped."""
        return {row: answer.label for row, answer in self.by_row.items() if answer.label}

    @property
    def last_step(self) -> int:
        """The step that `undo` would take back next, or 0."""
        return max((answer.step for answer in self.by_row.values()), default=0)

    def add(self, labels: Mapping[int, str]) -> None:
        """Write these answers as one step. No number of a step is used twice in a sitting."""
        self._last_step += 1
        added = {row: Answer(label, self._last_step) for row, label in labels.items()}
        self._write(self.by_row | added)

    def undo(self, step: int) -> list[int]:
        """Take a step back, if it still stands, and return its rows."""
        rows = [row for row, answer in self.by_row.items() if answer.step == step]
        self._write({row: answer for row, answer in self.by_row.items() if answer.step != step})
        return rows

    def remove(self) -> None:
        """Delete the file, whose answers are kept elsewhere."""
        self.path.unlink(missing_ok=True)
        self.by_row = {}

    def _write(self, by_row: dict[int, Answer]) -> None:
        if not by_row:  # a table without rows is no file of labels
            self.remove()
            return
        columns: dict[str, Any] = {ROW: list(by_row)}
        if self._ids is not None:
            columns[str(self._finder.id_column)] = self._ids[list(by_row)]
        columns[self._label_column] = [answer.label for answer in by_row.values()]
        columns[_STEP] = [answer.step for answer in by_row.values()]
        with _durably(self.path) as draft:
            predictions.write_csv(draft, [pd.DataFrame(columns, dtype=object)])
        self.by_row = by_row

    def _read(self) -> dict[int, Answer]:
        """A user may have corrected the labels in a spreadsheet, so the table is read as any is."""
        table = open_table(self.path, FileOptions(header_line=1)).read_all()
        keys, labels, steps = (
            table.iloc[:, find_column(table, name, self.path)]
            for name in (ROW, self._label_column, _STEP)
        )
        rows = RowFinder(self._finder.n_rows).find(keys)
        if (is_bad := (rows < 0) | pd.Index(rows).duplicated()).any():
            raise InputError(f"{self.path} holds {keys[is_bad].iloc[0]!r} twice, or no such row")
        numbers = pd.to_numeric(steps, errors="coerce").fillna(1).clip(1, 2**31).astype(np.int64)
        answers = map(Answer, labels.str.strip().tolist(), numbers.tolist())
        return dict(zip(rows.tolist(), answers, strict=True))


def write_classes(folder: Path, classes: Mapping[str, str]) -> None:
    """Write the classes and their descriptions, as `--classes` reads them."""
    if classes:  # a table needs a row
        table = pd.DataFrame(classes.items(), columns=[NAME, DESCRIPTION], dtype=object)
        with _durably(folder / CLASSES) as draft:
            predictions.write_csv(draft, [table])


def read_progress(folder: Path) -> dict[str, Any]:
    """Return what `write_progress` wrote, or nothing."""
    path = folder / PROGRESS
    try:
        return dict(json.loads(path.read_text(encoding="utf-8"))) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}): delete it, as it holds no answer") from None


def write_progress(folder: Path, progress: Mapping[str, Any]) -> None:
    """Write the data's checksum, the learning curve, and the size of any audit that is going on."""
    with _durably(folder / PROGRESS) as draft:
        draft.write_text(json.dumps(progress), encoding="utf-8")


@contextmanager
def _durably(path: Path) -> Iterator[Path]:
    """Replace a file so that the new one outlasts a power cut too."""
    with replacing(path) as draft:
        yield draft
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
