"""An opened input, and a table of any format: its rows as features, labels and cells to keep."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode import Kind
from dagefast.encode.cells import (
    arrow_as_text,
    as_text,
    flattened,
    fold_name,
    is_dictionary,
    is_quantity,
    is_text,
    with_keys,
    with_text,
    without_invisible,
)
from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io import limits
from dagefast.io.keys import (
    ARRAY_KEY,
    ROW,
    RowKeys,
    find_column,
    find_columns,
    has_column,
    with_unique_names,
)
from dagefast.io.labels import DEFAULT_LABEL, accepted_labels
from dagefast.io.options import ReadOptions
from dagefast.io.predictions import ADDED_LABEL, drop_own_columns, without_predictions
from dagefast.utils.system import require_memory
from dagefast.utils.validation import requiring_unicode

Batch: TypeAlias = pa.Table  # some rows, from `as_batch`: the columns in the header's order

CELLS_IN_BATCH = 2**20
_MAX_ROWS_IN_BATCH = 2**14
_MIN_ROWS_IN_BATCH = 2**7  # each column of a batch has a fixed cost
_WIDE_TABLE = 2**11, 2**6  # at most so many rows, and at least so many columns
_TEXT = pa.large_string()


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
        hidden = [self.added_column, self.label_column]
        hidden += [] if self.source_columns else [ROW, ARRAY_KEY]
        return self.cells.drop(columns=hidden, errors="ignore")

    def with_labels(self, labels: Mapping[int, str]) -> Self:
        """Return a copy in which these rows have these classes, in the output too."""
        name, rows, names = self.added_column, list(labels), list(labels.values())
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
    def added_column(self) -> str:
        """The name of the column for the labels that are in no column of the source."""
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
        return ColumnHints(
            refuse_ambiguous_marks=self.has_semicolons, is_file=True, **options.spelling
        )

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
        others = [*filter(None, [options.id_column, options.group]), *options.weak_label]
        cells = with_keys(cells, [label, *others])
        if needs_labels or has_column(cells, label):
            skipped.add(position := find_column(cells, label))
            label, own = cells.columns[position], accepted_labels(cells, position, self.notes)
        guessed = guess_columns(cells, options.weak_label).columns
        if skipped and label in guessed:
            raise InputError(f"the column {label!r} cannot be both --label and --weak-label")
        keys = RowKeys(
            cells, options.id_column, label if skipped else None, self.id_column, guessed
        )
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


def guess_columns(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns of --weak-label, as text."""
    places = dict.fromkeys(find_column(cells, name) for name in names)
    return with_text(cells.iloc[:, list(places)])


def as_features(cells: pd.DataFrame) -> pd.DataFrame:
    """Return a file's columns under unique names, and as text unless `encode` knows their types."""
    return with_unique_names(with_text(cells, _is_known))


def _is_known(dtype: Any) -> bool:
    items = getattr(getattr(dtype, "pyarrow_dtype", None), "value_type", pa.null())
    is_vector = pa.types.is_floating(items) or pa.types.is_integer(items)
    return is_text(dtype) or is_quantity(dtype) or is_dictionary(dtype) or is_vector


class Table(Source):
    """A header, whose names may repeat or be empty, and the rows in batches."""

    def __init__(
        self,
        path: Path,
        header: list[str],
        batches: Iterable[Batch],
        notes: list[str] | None = None,
    ) -> None:
        super().__init__(path, notes)
        limits.check_columns(path, len(header))
        with requiring_unicode(f"the header of {path}"):
            "".join(header).encode()
        self.header = list(map(without_invisible, header))
        self.batches = batches

    def frames(self) -> Iterator[pd.DataFrame]:
        """Yield a few megabytes of rows at a time, or an empty frame. The index counts the rows."""
        start, size = 0, _rows_in_batch(len(self.header))
        for batch in self._checked_batches():
            for offset in range(0, max(len(batch), start == 0), size):
                yield self._as_frame(batch.slice(offset, size), start + offset)
            start += len(batch)

    def read_all(self) -> pd.DataFrame:
        """Return all rows as one frame of text."""
        return with_text(self._whole())

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """Split the columns into features and labels."""
        return self.split_cells(self._whole(), options, needs_labels)

    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Yield the rows without the predictions of any earlier run."""
        for frame in [self._whole(may_be_empty=True)] if whole else self.frames():
            cells = without_predictions(frame)
            yield cells, as_features(cells)

    def read_label_table(self, label: str, n_rows: int) -> pd.DataFrame:
        """Return all rows."""
        return self.read_all()

    def _whole(self, may_be_empty: bool = False) -> pd.DataFrame:
        """A column that has several types, in the parts of a table, becomes text."""
        batches, size = [], 0
        for batch in self._checked_batches():
            batches.append(batch)
            size += batch.get_total_buffer_size()
            require_memory(size, f"reading {self.path}")  # for its features
        if not may_be_empty and not any(map(len, batches)):
            raise InputError(f"{self.path} has a header but no rows")
        if len(batches) == 1:
            return self._as_frame(batches[0], 0)
        columns: list[Any] = list(zip(*(batch.columns for batch in batches), strict=True))
        del batches, batch  # so that each column's parts are freed once they are joined
        for i, parts in enumerate(columns):
            if any(part.type != parts[0].type for part in parts[1:]):
                parts = [pa.chunked_array([arrow_as_text(part)]) for part in parts]
            chunks = [chunk for part in parts for chunk in part.chunks]
            is_split_text = len(chunks) > 1 and parts[0].type == _TEXT
            columns[i] = (
                pa.concat_arrays(chunks)
                if is_split_text
                else pa.chunked_array(chunks, parts[0].type)
            )
        return self._as_frame(as_batch(columns), 0)

    def _checked_batches(self) -> Iterator[Batch]:
        """Yield the batches that have rows, or else an empty one."""
        empty, has_rows, most = None, False, limits.MAX_CELL_CHARACTERS
        for batch in self.batches:
            for cells in batch.columns if batch.get_total_buffer_size() > most else ():
                if cells.type == _TEXT and cells.nbytes > most:
                    longest = pc.max(pc.utf8_length(cells)).as_py()
                    limits.check_length(f"a cell of {self.path}", longest, most)
            if len(batch):
                has_rows = True
                yield batch
            else:
                empty = batch
        if not has_rows:
            yield as_batch([pa.array([], _TEXT)] * len(self.header)) if empty is None else empty

    def _as_frame(self, batch: Batch, start: int) -> pd.DataFrame:
        """pandas has a fixed cost for each Arrow column, and none for those of one NumPy array."""
        types, (height, width) = set(batch.schema.types), batch.shape
        nullable = {column.type for column in batch.columns if column.null_count}
        is_wide = height <= _WIDE_TABLE[0] and width >= _WIDE_TABLE[1]
        if is_wide and types == {_TEXT} and not nullable:
            require_memory(64 * height * width, f"reading {self.path}")
            cells = pa.chunked_array(chain(*(column.chunks for column in batch.columns)), _TEXT)
            frame = pd.DataFrame(
                cells.to_numpy().reshape(width, height).T, dtype=object, copy=False
            )
        else:
            dtypes: dict[pa.DataType, Any] = {
                kind: pd.StringDtype("pyarrow") if kind == _TEXT else pd.ArrowDtype(kind)
                for kind in types
                if not pa.types.is_floating(kind)
                and (kind in nullable or not pa.types.is_integer(kind))
            }
            frame = batch.to_pandas(types_mapper=dtypes.get)
        frame.index = pd.RangeIndex(start, start + height)
        return frame.set_axis(pd.Index(self.header, dtype=object), axis=1)


def as_typed(value: Any) -> str:
    """Return a value as a person types it: None as "", and 1.0 as "1"."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def as_batch(columns: Sequence[pa.Array | pa.ChunkedArray]) -> Batch:
    """Return columns of one length as a batch."""
    return pa.Table.from_arrays(columns, np.arange(len(columns)).astype(str).tolist())


def _rows_in_batch(n_columns: int) -> int:
    """Return how many rows are labeled at a time."""
    return min(1 + CELLS_IN_BATCH // n_columns, _MAX_ROWS_IN_BATCH)


def batch_rows(path: Path, rows: Iterable[Sequence[str]], n_columns: int) -> Iterator[Batch]:
    """Gather the rows of a file, each of `n_columns` texts, into batches for a `Table`."""
    remaining = iter(rows)
    while chunk := list(islice(remaining, max(_rows_in_batch(n_columns), _MIN_ROWS_IN_BATCH))):
        with requiring_unicode(f"a cell of {path}"):
            cells = pa.array(list(chain.from_iterable(zip(*chunk, strict=True))), _TEXT)
        yield as_batch(
            [cells.slice(start, len(chunk)) for start in range(0, len(cells), len(chunk))]
        )
