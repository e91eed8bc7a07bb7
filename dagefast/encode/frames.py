"""Turns a data frame into a matrix, given what each of its columns holds."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from dagefast.encode import parsing
from dagefast.encode.cells import (
    TRUTH_VALUES,
    as_arrow,
    as_list,
    as_text,
    factorize_texts,
    is_numpy_number,
    is_quantity,
    normalize_text,
    read_quantities,
    unreadable,
)
from dagefast.encode.columns import Column, Ready
from dagefast.encode.words import encode_parts
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.matrix import row_blocks
from dagefast.utils.system import require_memory

Embed = Callable[[Sequence[str], Column], np.ndarray]

_FEW_ROWS = 16  # up to here, reading cell by cell is quicker
_FEW_COLUMNS = 32  # and up to here, parsing them one by one
_OBJECT = np.dtype(object)


def encode_frame(
    frame: pd.DataFrame,
    columns: list[Column],
    embed: Embed | None = None,
    ready: Ready | None = None,
    unread: list[int] | None = None,
) -> Any:
    """Return the features, sparse if there are categories or words, with NaN for a missing number.

    A missing or unseen category is all zeros, and so equally far from every known one. `embed`
    takes the cells of a column of images, or of texts that have no vocabulary. `unread` gains the
    rows with a number or a date that cannot be read, where the fit does not lead one to expect it.
    """
    reader = _Reader(frame, columns, dict(ready or {}), unread)
    used = [i for i, column in enumerate(columns) if column.is_used]
    is_sparse = any(columns[i].categories or columns[i].vocabulary for i in used)
    width = sum(columns[i].n_features for i in used) if not is_sparse else len(used)
    require_memory(8 * len(frame) * width, f"a table of {len(frame):,} rows by {width:,} numbers")
    runs = _runs(columns, used)

    def encode(run: list[int]) -> Any:
        if columns[i := run[0]].is_plain:
            return _encode_plain(reader, run)
        if ready and ready.get(i) is not None:
            return ready[i]
        return _encode_block(columns[i], frame.iloc[:, i], embed)

    if len(runs) == 1:
        return encode(runs[0])
    if is_sparse:
        return sp.hstack([sp.csr_array(encode(run)) for run in runs], format="csr")
    matrix = np.empty((len(frame), width), order="F")
    start = 0
    for block in map(encode, runs):
        matrix[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    return matrix


def _runs(columns: list[Column], positions: list[int]) -> list[list[int]]:
    """Group adjacent plain columns, which are encoded together. Any other stays alone."""
    runs = []
    for is_plain, group in groupby(positions, lambda i: columns[i].is_plain):
        run = list(group)
        runs += [run] if is_plain else [[i] for i in run]
    return runs


def _encode_block(column: Column, cells: "pd.Series[Any]", embed: Embed | None) -> Any:
    """Return the features of a column of parts, texts, images or vectors."""
    if column.kind == "parts":
        codes, texts = factorize_texts(as_arrow(cells))
        return encode_parts(texts, column.categories)[codes] * column.weight
    if column.vocabulary:
        return column.vocabulary(as_list(as_arrow(cells)))
    if column.kind != "vector":
        assert embed is not None
        return embed(as_text(cells).str.strip().tolist(), column)
    values = _vectors(cells, column)
    _refuse_infinity(np.isinf(values).any(axis=1, keepdims=True), [column], cells.index)
    return (values - column.offset) * column.weight


@dataclass(frozen=True)
class _Reader:
    """Reads a frame's plain columns as numbers. A category's code, or -1, stands for it."""

    frame: pd.DataFrame
    columns: list[Column]
    ready: Ready
    unread: list[int] | None

    def by_column(self, run: list[int]) -> list[np.ndarray]:
        """Read the columns that NumPy holds as numbers many at a time, and others one by one."""
        frame, dtypes = self.frame, self.frame.dtypes.tolist()
        numbers = [i for i in run if self.columns[i].kind == "number" and i not in self.ready]
        texts = [i for i in numbers if dtypes[i] == _OBJECT and self.columns[i].decimal_mark == "."]
        self.ready.update(parsing.parse_plain_columns(frame, texts))
        for dtype in filter(is_numpy_number, {dtypes[i] for i in numbers}):
            typed = [i for i in numbers if dtypes[i] == dtype]
            self.ready.update(zip(typed, frame.iloc[:, typed].to_numpy().T, strict=True))
        return list(map(self._column, run))

    def by_cell(self, run: list[int]) -> Any:
        """Give the result of `by_column`, without the fixed cost that pandas has for a column."""
        rows = self.frame.to_numpy(dtype=object).tolist()
        read = [[_read_cell(row[i], self.columns[i]) for i in run] for row in rows]
        values = np.array(read, dtype=np.float64).reshape(len(rows), len(run))
        slots = sorted({slot for row in read for slot, value in enumerate(row) if value is None})
        if len(slots) > _FEW_COLUMNS:
            return self.by_column(run)
        for slot in slots:
            values[:, slot] = self._column(run[slot])
        return values.T

    def _column(self, i: int) -> np.ndarray:
        if (values := self.ready.get(i)) is not None:
            return np.asarray(values)
        cells, column = self.frame.iloc[:, i], self.columns[i]
        if column.kind == "category":
            codes, texts = factorize_texts(as_arrow(cells))
            return np.array(list(map(column.code_of, texts)))[codes]
        if _is_typed_as(cells.dtype, column):
            values = read_quantities(cells)
        else:
            values = _parse(text := as_arrow(cells), column)
            self._report(text, values, column)
        if column.cycles:  # which asks for it again
            self.ready[i] = values
        return values

    def _report(self, text: pa.Array, values: np.ndarray, column: Column) -> None:
        """A few unreadable cells are no news if the fit had some too."""
        if self.unread is None or not np.isnan(values).any():
            return
        rows = np.flatnonzero(unreadable(text, values))
        if len(rows) > (np.sum(~np.isnan(values)) if column.n_unparsed else 0):
            self.unread.extend(rows.tolist())
            warnings.warn(
                f"the column {column.name!r} holds cells such as {text[rows[0]].as_py()!r}, which "
                f"are no {column.kind}s as the fit had them: their rows get no confidence",
                DagefastWarning,
                stacklevel=2,
            )


def _encode_plain(reader: _Reader, run: list[int]) -> Any:
    """Return the features of numbers, dates and categories: sparse if there is a category."""
    # A slot holds one value of each row. A date has one more for each of its cycles.
    slots = [(i, cycle) for i in run for cycle in ("", *reader.columns[i].cycles)]
    read = reader.by_cell if len(reader.frame) <= _FEW_ROWS else reader.by_column
    cells, columns = read([i for i, _ in slots]), [reader.columns[i] for i, _ in slots]
    widths, codes = np.ones(len(slots), np.int32), {}
    offsets, weights = np.array([(column.offset, column.weight) for column in columns]).T
    for slot, ((_, cycle), column) in enumerate(zip(slots, columns, strict=True)):
        if cycle:
            cells[slot], offsets[slot] = (
                parsing.cycle_of(cells[slot], cycle) * column.cycles[cycle],
                0,
            )
        elif column.kind == "category":
            widths[slot], codes[slot] = column.n_features, cells[slot].astype(np.int32)
            cells[slot] = codes[slot] >= 0
    values = np.empty((len(reader.frame), len(slots)), order="C" if codes else "F")
    for span in row_blocks(len(values), min(8 * len(slots), 2**10)):  # which fit the cache
        block = cells if len(values) <= _FEW_ROWS else [each[span] for each in cells]
        values[span] = np.array(block, np.float64).T
        _refuse_infinity(np.isinf(values[span]), columns, reader.frame.index, span.start)
    if offsets.any() or (weights != 1).any():
        values -= offsets
        values *= weights
    if not codes:
        return values
    index_type = np.int32 if values.size < 2**31 else np.int64
    features = np.tile((widths.cumsum() - widths).astype(index_type), (len(values), 1))
    for slot, own in codes.items():
        features[:, slot] += own.clip(min=0)
    indptr = np.arange(0, values.size + 1, len(slots), dtype=index_type)
    matrix = sp.csr_array((values.ravel(), features.ravel(), indptr), (len(values), widths.sum()))
    matrix.eliminate_zeros()
    return matrix


def _read_cell(cell: Any, column: Column) -> float | None:
    """Return a number or a category's code, or None for a cell that has to be parsed."""
    if column.kind == "number":
        is_number = type(cell) is float or (type(cell) in (int, bool) and abs(cell) < 2**63)
        return cell if is_number and column.decimal_mark == "." else None
    if column.kind != "category":
        return None
    if type(cell) is str and cell.isprintable():  # and so valid Unicode
        return column.code_of(normalize_text(cell))
    return -1 if cell is None or cell is pd.NA or (type(cell) is float and cell != cell) else None


def _refuse_infinity(
    is_infinite: np.ndarray, columns: list[Column], index: "pd.Index[Any]", start: int = 0
) -> None:
    if is_infinite.any():
        slot, row = np.argwhere(is_infinite.T)[0] + (0, start)
        row = index[row] if isinstance(index, pd.RangeIndex) else row
        raise InputError(f"the column {columns[slot].name!r} holds infinity at row {row}")


def _vectors(cells: "pd.Series[Any]", column: Column) -> np.ndarray:
    values = np.full((len(cells), column.width), np.nan)
    for row, vector in enumerate(map(parsing.as_vector, cells)):
        if not len(vector) and isinstance(cell := cells.iloc[row], str) and "..." in cell[1:]:
            raise InputError(f"the vector in row {row} of {column.name!r} is cut short by '...'")
        if len(vector) not in (0, column.width):
            raise InputError(
                f"the column {column.name!r} holds vectors of {column.width} numbers, "
                f"but that of row {row} has {len(vector)}"
            )
        values[row, : len(vector)] = vector
    return values


def _is_typed_as(dtype: Any, column: Column) -> bool:
    """Without the unit of durations, a model has read those of a file as their text: a count."""
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind == "m":
        return column.unit == parsing.DURATION
    return is_quantity(dtype) and (dtype.kind == "M") == (column.kind == "date")


def _parse(text: pa.Array, column: Column) -> np.ndarray:
    """Return a column of numbers or dates as float64."""
    if column.kind == "date":
        day_first = parsing.find_day_order(column.name, text, column.day_first)
        return parsing.parse_dates(text, day_first=bool(day_first))
    if column.decimal_mark == "." and (numbers := parsing.parse_plain_numbers(text)) is not None:
        return numbers
    codes, texts = factorize_texts(text)
    numbers = parsing.parse_numbers(texts, column.decimal_mark, column.unit)
    unparsed = np.flatnonzero(np.isnan(numbers))  # new rows may follow the other convention
    other_mark: parsing.DecimalMark = "," if column.decimal_mark == "." else "."
    numbers[unparsed] = parsing.parse_numbers((texts[i] for i in unparsed), other_mark, column.unit)
    for i in unparsed:
        numbers[i] = TRUTH_VALUES.get(texts[i].lower(), numbers[i])
    return numbers[codes]
