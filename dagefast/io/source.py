"""An opened input, and its rows split into features, labels and the cells to give back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoder
from dagefast.encode.kinds import Kind
from dagefast.exceptions import InputError
from dagefast.io.class_file import read_classes
from dagefast.io.column_names import find_column, find_columns, has_column, with_unique_names
from dagefast.io.formats import open_source
from dagefast.io.image_paths import with_full_paths
from dagefast.io.joins import DEFAULT_LABEL, ROW, RowFinder, accepted_labels
from dagefast.io.label_column import as_known_classes, read_labels
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import ADDED_LABEL, drop_own_columns, side_by_side
from dagefast.utils.validation import adding_notes


@dataclass
class InputData:
    """The rows of one input, ready for a fit."""

    cells: pd.DataFrame  # as typed, for the output
    x: Any  # a frame of the columns to learn from, or an array
    labels: list[str]  # "" where there is none
    finder: RowFinder
    notes: list[str]  # on what was decided for the user
    hints: ColumnHints = field(default_factory=ColumnHints)
    label_column: str | None = None  # its name among the cells
    # Where in the source the leading cells come from. With none, they start with our column "row".
    source_columns: Sequence[int] = ()

    @property
    def shown_cells(self) -> pd.DataFrame:
        """The cells that tell a reader which row this is."""
        hidden = [ADDED_LABEL, self.label_column, *([] if self.source_columns else [ROW])]
        return self.cells.drop(columns=hidden, errors="ignore")


class Source(ABC):
    """An opened file or folder. It is read once, by one of the three abstract methods."""

    kinds: Mapping[str, Kind] = {}  # of the columns whose kind the format declares
    has_semicolons = False  # which spreadsheets write where the comma is the decimal mark

    def __init__(self, path: Path, notes: list[str] | None = None) -> None:
        self.path = path
        self.notes = [] if notes is None else notes  # a reader may add to them as it goes on

    @abstractmethod
    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """Read all rows. With `needs_labels`, a source that has no labels of its own is refused."""

    @abstractmethod
    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Yield the cells and the X of a batch of rows at a time, or with `whole` of all rows."""

    @abstractmethod
    def read_label_cells(self, label: str | None, finder: RowFinder) -> "pd.Series[str]":
        """Return labels for the rows of another source, indexed by those rows' numbers."""

    def write_copy(self, folder: Path, frame: pd.DataFrame, columns: Sequence[int]) -> None:  # noqa: B027
        """Write the predictions in this source's format too. Most formats write nothing.

        The leading columns of `frame` are the source's `columns`.
        """

    def hints(self, options: ReadOptions) -> ColumnHints:
        """Return what the flags and the format say on how numbers and dates are spelled."""
        day_first = None if options.dates is None else options.dates == "dmy"
        return ColumnHints({}, options.decimal, day_first, self.has_semicolons)

    def split_cells(
        self, cells: pd.DataFrame, options: ReadOptions, needs_labels: bool
    ) -> InputData:
        """Split a frame of text into the features and the labels."""
        header = cells.columns
        cells, added = drop_own_columns(cells)
        if cells.shape[1] < len(header):
            self.notes.append(
                "the columns that an earlier run added are replaced, and not learned from"
            )
        source_columns = np.flatnonzero(header.isin(cells.columns)).tolist()
        finder = RowFinder.from_cells(cells, options.id_column)
        if options.label is None and needs_labels:
            raise InputError("a table needs --label, the name of its partly filled label column")
        label, own, skipped = options.label or DEFAULT_LABEL, None, set()
        if needs_labels or has_column(cells, label):
            skipped.add(position := find_column(cells, label))
            label, own = cells.columns[position], accepted_labels(cells, position, self.notes)
        is_id_learned = self.kinds.get(options.id_column or "") == "image"
        for name in filter(None, [*options.left_out, None if is_id_learned else options.id_column]):
            skipped.update(find_columns(cells, name))
        x = with_unique_names(cells).iloc[:, [i for i in range(cells.shape[1]) if i not in skipped]]
        labels, added = self.merge_labels(own, added, label, options, finder)
        if added is not None:
            cells = side_by_side(cells, added.rename(label if own is None else ADDED_LABEL))
        kinds = {x.columns[find_column(x, name)]: kind for name, kind in options.kinds.items()}
        hints = replace(self.hints(options), kinds={**self.kinds, **kinds})
        return InputData(cells, x, labels, finder, self.notes, hints, label, source_columns)

    def merge_labels(
        self,
        own: "pd.Series[str] | None",
        added: "pd.Series[str] | None",
        label: str | None,
        options: ReadOptions,
        finder: RowFinder,
    ) -> "tuple[list[str], pd.Series[str] | None]":
        """Merge the source's `own` labels, those `added` by an earlier run, and the label files.

        A later one overrules an earlier one. Return each row's class, and a column of the labels
        that are not the source's own, or None if there are no others.
        """
        declared = list(read_classes(options.classes)) if options.classes else []

        def classes_of(cells: Any, marker: str | None = options.unlabeled) -> np.ndarray:
            names, notes = read_labels(cells.tolist(), marker, declared)
            self.notes.extend(note for note in notes if note not in self.notes)
            return np.array(names, dtype=object)

        labels = np.full(finder.n_rows, "", object) if own is None else classes_of(own)
        others = [] if added is None else [(ADDED_LABEL, added)]
        for path in options.labels:
            others.append((path.name, read_label_file(path, label, finder, self.notes)))
        extra = np.full(finder.n_rows, "", object)
        for origin, cells in others:
            names = classes_of(cells)
            rows, names = cells.index.to_numpy()[names != ""], names[names != ""]
            for new, old in ({} if declared else as_known_classes(names, set(labels))).items():
                self.notes.append(f"the labels {old!r}, {new!r} are one class, {old!r}")
                names[names == new] = old
            if changed := np.sum((labels[rows] != "") & (labels[rows] != names)):
                self.notes.append(f"{changed:,} labels are replaced by those in {origin}")
            labels[rows] = extra[rows] = names
        if not others:
            return labels.tolist(), None
        # One spelling for a class in all the files.
        return classes_of(labels, "").tolist(), pd.Series(extra, dtype="string[pyarrow]")


def read_input(
    path: Path, options: ReadOptions, *, allow_no_labels: bool = False
) -> tuple[Source, InputData]:
    """Open the data, and read all its rows, with the labels of any second files."""
    with _opened(path, options.file, options.label, options.id_column) as source:
        data = source.read_training_rows(options, not (options.labels or allow_no_labels))
    image_columns = [name for name, kind in data.hints.kinds.items() if kind == "image"]
    data.x = with_full_paths(data.x, path, image_columns)
    return source, data


def read_label_file(
    path: Path, label: str | None, finder: RowFinder, notes: list[str]
) -> "pd.Series[str]":
    """Return the label cells of a second file, indexed by the numbers of the data's rows."""
    with _opened(path, FileOptions(), label, finder.id_column, ROW) as source:
        cells = source.read_label_cells(label, finder)
    notes += source.notes
    return cells


def read_new_rows(
    path: Path, options: ReadOptions, encoder: Encoder, notes: list[str], whole: bool
) -> Iterator[tuple[pd.DataFrame, Any, Encoder]]:
    """Open the data as `read_input` does. Yield batches of cells, their X, and its encoder."""
    columns = [column for column in encoder.columns or [] if column.is_used]
    image_columns = [column.name for column in columns if column.kind == "image"]
    guesses: dict[str, str] = {}  # by the column's name
    with _opened(path, options.file, *(column.name for column in columns)) as source:
        for cells, x in source.stream_new_rows(encoder, whole):
            if isinstance(x, pd.DataFrame):
                earlier = [column for column in encoder.columns or [] if column.name in guesses]
                encoder, doubts = encoder.respelled(x, source.hints(options))
                if changed := [c.name for c in earlier if c not in (encoder.columns or [])]:
                    raise InputError(
                        f"{changed[0]!r} changes its spelling: pass --dates or --decimal"
                    )
                guesses = doubts | guesses
            yield cells, with_full_paths(x, path, image_columns), encoder
    notes += [*source.notes, *guesses.values()]


@contextmanager
def _opened(path: Path, options: FileOptions, *expected: str | None) -> Iterator[Source]:
    source = open_source(path, options, tuple(filter(None, expected)))
    with adding_notes(source.notes):
        yield source
