"""A table of any format, as data frames: text as it was typed, and typed columns in their types."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import arrow_as_text, with_text, without_invisible
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io import limits
from dagefast.io.options import ReadOptions
from dagefast.io.predictions import ADDED_LABEL, drop_own_columns
from dagefast.io.source import InputData, Source, as_features
from dagefast.utils.memory import require_memory
from dagefast.utils.validation import requiring_unicode

Batch: TypeAlias = pa.Table  # some rows, from `as_batch`: the columns in the header's order

CELLS_IN_BATCH = 2**20
_MAX_ROWS_IN_BATCH = 2**14
_MIN_ROWS_IN_BATCH = 2**7  # each column of a batch has a fixed cost
_WIDE_TABLE = 2**11, 2**6  # at most so many rows, and at least so many columns
_TEXT = pa.large_string()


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
        start, size = 0, rows_in_batch(len(self.header))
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
            kept = [*drop_own_columns(frame)[0].columns, ADDED_LABEL]
            cells = frame.loc[:, frame.columns.isin(kept)]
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


def as_batch(columns: Sequence[pa.Array | pa.ChunkedArray]) -> Batch:
    """Return columns of one length as a batch."""
    return pa.Table.from_arrays(columns, np.arange(len(columns)).astype(str).tolist())


def rows_in_batch(n_columns: int) -> int:
    """Return how many rows are labeled at a time."""
    return min(1 + CELLS_IN_BATCH // n_columns, _MAX_ROWS_IN_BATCH)


def batch_rows(path: Path, rows: Iterable[Sequence[str]], n_columns: int) -> Iterator[Batch]:
    """Gather the rows of a file, each of `n_columns` texts, into batches for a `Table`."""
    remaining = iter(rows)
    while chunk := list(islice(remaining, max(rows_in_batch(n_columns), _MIN_ROWS_IN_BATCH))):
        with requiring_unicode(f"a cell of {path}"):
            cells = pa.array(list(chain.from_iterable(zip(*chunk, strict=True))), _TEXT)
        yield as_batch(
            [cells.slice(start, len(chunk)) for start in range(0, len(cells), len(chunk))]
        )
