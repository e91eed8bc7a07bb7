"""An opened input, and its rows split into features, labels and the cells to give back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dagefast.encode.cells import as_text, fold_name, is_dictionary, is_quantity, is_text, with_text
from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoder
from dagefast.encode.kinds import Kind
from dagefast.encode.nested import flattened, with_keys
from dagefast.exceptions import InputError
from dagefast.io.column_names import find_column, find_columns, has_column, with_unique_names
from dagefast.io.keys import ARRAY_KEY, ROW, RowKeys
from dagefast.io.label_column import DEFAULT_LABEL, accepted_labels
from dagefast.io.options import ReadOptions
from dagefast.io.predictions import ADDED_LABEL, drop_own_columns
from dagefast.utils.validation import requiring_unicode


@dataclass
class InputData:
    """The rows of one input. A reader leaves `labels` empty, and `reading.read_input` fills it."""

    table: pd.DataFrame  # for the output, in the source's types
    x: Any  # a frame of the columns to learn from, or an array
    keys: RowKeys
    notes: list[str]  # on what was decided for the user
    labels: list[str] = field(default_factory=list)  # each row's class, or "" if it has none
    hints: ColumnHints = field(default_factory=ColumnHints)
    label_column: str = DEFAULT_LABEL  # its name among the cells, once there are labels
    own_labels: "pd.Series[str] | None" = None  # the cells of the source's own label column
    added_labels: "pd.Series[str] | None" = None  # those that are in no column of the source
    # Where in the source the leading cells come from. With none, they are all our own.
    source_columns: Sequence[int] = ()

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The table as text."""
        return with_text(self.table)

    @property
    def shown_cells(self) -> pd.DataFrame:
        """The cells that tell a reader which row this is."""
        hidden = [self._added_column, self.label_column]
        hidden += [] if self.source_columns else [ROW, ARRAY_KEY]
        return self.cells.drop(columns=hidden, errors="ignore")

    def with_labels(self, labels: Mapping[int, str]) -> Self:
        """Return a copy in which these rows have these classes, in the output too."""
        name, rows, names = self._added_column, list(labels), list(labels.values())
        if name in self.table.columns[: len(self.source_columns)]:
            raise InputError(f"the data has a column {name!r}, which the run adds: rename it first")
        merged, added = np.array(self.labels, object), np.full(len(self.labels), "", object)
        if name in self.table.columns:
            added[:] = as_text(self.table[name])
        merged[rows] = added[rows] = names
        cells = self.table.copy(deep=False)
        with requiring_unicode("a column's name"):
            name.encode()
        cells[name] = pd.array(added, dtype="string[pyarrow]")
        return replace(self, table=cells, labels=merged.tolist())

    @property
    def _added_column(self) -> str:
        return self.label_column if self.own_labels is None else ADDED_LABEL


class Source(ABC):
    """An opened file or folder. It is read once, by one of the three abstract methods."""

    kinds: Mapping[str, Kind] = {}  # of the columns whose kind the format declares
    id_column: str | None = None  # which names the rows in this format, unless --id is given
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
    def read_label_table(self, label: str, n_rows: int) -> pd.DataFrame:
        """Return a table of text with labels for another source, which has `n_rows`."""

    def write_copy(self, folder: Path, frame: pd.DataFrame, columns: Sequence[int]) -> None:  # noqa: B027
        """Write the predictions in this source's format too. Most formats write nothing.

        The leading columns of `frame` are the source's `columns`.
        """

    def hints(self, options: ReadOptions) -> ColumnHints:
        """Return what the flags and the format say on how numbers and dates are spelled."""
        day_first = None if options.dates is None else options.dates == "dmy"
        return ColumnHints({}, options.decimal, day_first, self.has_semicolons, is_file=True)

    def split_cells(
        self, cells: pd.DataFrame, options: ReadOptions, needs_labels: bool
    ) -> InputData:
        """Split a frame into the features and the labels."""
        header = cells.columns
        cells, added = drop_own_columns(cells)
        if cells.shape[1] < len(header):
            self.notes.append(
                "the columns that an earlier run added are replaced, and not learned from"
            )
        source_columns = np.flatnonzero(header.isin(cells.columns)).tolist()
        if options.label is None and needs_labels:
            raise InputError("a table needs --label, the name of its partly filled label column")
        label, own, skipped = options.label or DEFAULT_LABEL, None, set()
        cells = with_keys(cells, [label, *filter(None, [options.id_column, options.group])])
        if needs_labels or has_column(cells, label):
            skipped.add(position := find_column(cells, label))
            label, own = cells.columns[position], accepted_labels(cells, position, self.notes)
        keys = RowKeys(cells, options.id_column, label if skipped else None, self.id_column)
        is_id_learned = self.kinds.get(keys.id_column or "") == "image"
        # Nested records give columns, which flags may name too, unless a flag names the whole.
        named = [*options.left_out, *options.kinds, label, *filter(None, [keys.id_column])]
        folded = set(map(fold_name, named))
        whole = [name for name in cells.columns if fold_name(name) in folded]
        nested = flattened(as_features(cells), whole)
        left_out = set(nested.columns.intersection(keys.cells.columns[list(skipped)]))
        for name in filter(None, [*options.left_out, None if is_id_learned else keys.id_column]):
            is_key = name in nested.columns and name not in cells.columns
            left_out.update([name] if is_key else keys.cells.columns[find_columns(cells, name)])
        x = nested.drop(columns=list(left_out))
        kinds = {x.columns[find_column(x, name)]: kind for name, kind in options.kinds.items()}
        return InputData(
            cells,
            x,
            keys,
            self.notes,
            hints=replace(self.hints(options), kinds={**self.kinds, **kinds}),
            label_column=label,
            own_labels=own,
            added_labels=None if added is None else as_text(added),
            source_columns=source_columns,
        )


def as_features(cells: pd.DataFrame) -> pd.DataFrame:
    """Return a file's columns under unique names, and as text unless `encode` knows their types."""
    return with_unique_names(with_text(cells, _is_known))


def _is_known(dtype: Any) -> bool:
    items = getattr(getattr(dtype, "pyarrow_dtype", None), "value_type", pa.null())
    is_vector = pa.types.is_floating(items) or pa.types.is_integer(items)
    return is_text(dtype) or is_quantity(dtype) or is_dictionary(dtype) or is_vector
