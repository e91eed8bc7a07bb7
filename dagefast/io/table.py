"""A table of any format, as data frames of text: each cell as it was typed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import without_invisible
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io import limits
from dagefast.io.column_names import with_unique_names
from dagefast.io.options import ReadOptions
from dagefast.io.predictions import ADDED_LABEL, drop_own_columns
from dagefast.io.source import InputData, Source
from dagefast.utils.memory import require_memory
from dagefast.utils.validation import requiring_unicode

Batch: TypeAlias = pa.Array  # the text of some rows, column after column; "" is an empty cell

CELLS_IN_BATCH = 2**20
_MAX_ROWS_IN_BATCH = 2**14
_WIDE_TABLE = 2**11, 2**6  # at most so many rows, and at least so many columns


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
        self._batches = batches

    def frames(self) -> Iterator[pd.DataFrame]:
        """Yield a few megabytes of rows at a time. The index counts the table's rows."""
        start = 0
        for batch in self._checked_batches():
            yield self._as_frame([batch], start)
            start += len(batch) // len(self.header)

    def read_all(self) -> pd.DataFrame:
        """Return all rows as one frame."""
        batches, size = [], 0
        for batch in self._checked_batches():
            batches.append(batch)
            require_memory(size := size + batch.nbytes, f"reading {self.path}")  # for its features
        return self._as_frame(batches)

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """Split the columns into features and labels."""
        return self.split_cells(self.read_all(), options, needs_labels)

    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Yield the rows without the predictions of any earlier run."""
        for frame in [self.read_all()] if whole else self.frames():
            kept = [*drop_own_columns(frame)[0].columns, ADDED_LABEL]
            cells = frame.loc[:, frame.columns.isin(kept)]
            yield cells, with_unique_names(cells)

    def read_label_table(self, label: str, n_rows: int) -> pd.DataFrame:
        """Return all rows."""
        return self.read_all()

    def _checked_batches(self) -> Iterator[Batch]:
        batch = None
        for batch in filter(len, self._batches):
            if batch.nbytes > limits.MAX_CELL_CHARACTERS:
                longest = pc.max(pc.utf8_length(batch)).as_py()
                limits.check_length(f"a cell of {self.path}", longest, limits.MAX_CELL_CHARACTERS)
            yield batch
        if batch is None:
            raise InputError(f"{self.path} has a header but no rows")

    def _as_frame(self, batches: list[Batch], start: int = 0) -> pd.DataFrame:
        width = len(self.header)
        parts = [(batch, len(batch) // width) for batch in batches]
        rows = pd.RangeIndex(start, start + sum(n for _, n in parts))
        if len(rows) <= _WIDE_TABLE[0] and width >= _WIDE_TABLE[1]:
            # pandas has a fixed cost for each Arrow column, and none for those of one NumPy array.
            require_memory(64 * len(rows) * width, f"reading {self.path}")
            blocks = [batch.to_numpy(zero_copy_only=False).reshape(width, -1) for batch in batches]
            frame = pd.DataFrame(np.hstack(blocks).T, rows, dtype=object, copy=False)
        else:
            columns = (pa.chunked_array(b.slice(i * n, n) for b, n in parts) for i in range(width))
            arrays = dict(enumerate(map(pd.arrays.ArrowStringArray, columns)))
            frame = pd.DataFrame(arrays, rows, copy=False)
        return frame.set_axis(pd.Index(self.header, dtype=object), axis=1)


def batch_rows(path: Path, rows: Iterable[Sequence[str]], n_columns: int) -> Iterator[Batch]:
    """Gather the rows of a file, each of `n_columns` cells, into batches for a `Table`."""
    size, remaining = min(1 + CELLS_IN_BATCH // n_columns, _MAX_ROWS_IN_BATCH), iter(rows)
    while chunk := list(islice(remaining, size)):
        with requiring_unicode(f"a cell of {path}"):
            batch = pa.array(list(chain.from_iterable(zip(*chunk, strict=True))), pa.large_string())
        yield batch
