"""Finds a table's columns by the names that users type, and tells each row from the others.

A row's key is its --id, or else its cells and its place among the rows with the same cells. An
array's row has no cells, so a hash of its numbers stands for them.
"""

import difflib
import hashlib
import re
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from dagefast.encode.cells import as_arrow, as_text, fold_name
from dagefast.exceptions import InputError
from dagefast.matrix import row_blocks
from dagefast.utils.validation import listed

ROW = "row"  # the column of row numbers, which count from 0
ARRAY_KEY = "row_key"  # the column for the hash of an array's row

# Files of answers hold keys as `key_cells` and `array_keys` give them, so neither may change.
_LONGEST_CELL, _KEPT_CHARACTERS = 5000, 200
_is_nameless = re.compile(r"\s*|Unnamed: \d+").fullmatch
_FIRST_VALUES = 20  # a column that holds none of so many is no identifier of the others
_MAX_LISTED = 20


def find_columns(cells: pd.DataFrame, name: str, path: Path | None = None) -> list[int]:
    """Return the positions of the columns so named, or else so named but for spaces or case.

    A number that is no column's name counts the columns from 1.
    """
    header = cells.columns.tolist()
    found = [i for i, own in enumerate(header) if own == name]
    found = found or [i for i, own in enumerate(header) if fold_name(own) == fold_name(name)]
    if found or name in map(str, range(1, len(header) + 1)):
        return found or [int(name) - 1]
    by_folded = {fold_name(own): own for own in header}
    if similar := difflib.get_close_matches(fold_name(name), by_folded):
        hint = f"did you mean {', '.join(repr(by_folded[own]) for own in similar)}?"
    else:
        hint = f"the columns are {listed(header, _MAX_LISTED)}"
    raise InputError(f"no column {f'of {path} ' if path else ''}is named {name!r}: {hint}")


def find_column(cells: pd.DataFrame, name: str, path: Path | None = None) -> int:
    """Return the position of the one column that `find_columns` finds."""
    found = find_columns(cells, name, path)
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named {name!r}: rename all but one")
    return found[0]


def has_column(cells: pd.DataFrame, name: str) -> bool:
    """Return whether a column is so named, but for spaces or case."""
    return fold_name(name) in map(fold_name, cells.columns)


def respelled(cells: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Give each of these names that no column has to one that has it but for spaces or case."""
    header = cells.columns.tolist()
    missing = {fold_name(name): name for name in set(names) - set(header)}
    header = [own if own in names else missing.pop(fold_name(own), own) for own in header]
    return cells.set_axis(pd.Index(header, dtype=object), axis=1)


def with_unique_names(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with a prime (') after each name that repeats."""
    seen: dict[str, int] = {}  # how often, so that thousands of blank names stay short
    for name in cells.columns.tolist():
        while name in seen:
            seen[name] += 1
            name += "'" * seen[name] if seen[name] < 4 else f"'{seen[name]}"
        seen[name] = 0
    return cells.set_axis(pd.Index(list(seen), dtype=object), axis=1)


class RowKeys:
    """The columns by which other files may name the data's rows."""

    def __init__(
        self,
        cells: pd.DataFrame,
        id_column: str | None = None,
        label_column: str | None = None,
        default_id: str | None = None,
        guess_columns: Collection[str] = (),
    ) -> None:
        """Take the data's cells. Where none is named so, "row" as `id_column` means the numbers.

        `default_id` is the column that names the rows in the data's format.

        The labels are no part of a key, nor are the guesses, which may be made anew. But rows that
        have a label come last among their copies, so that an answer for one copy does not displace
        the label of another.
        """
        self.n_rows = len(cells)
        self.numbers: np.ndarray | None = None  # ascending, if these are only some of all rows
        self.cells = cells = with_unique_names(cells)
        self._is_labeled = np.zeros(self.n_rows, bool)
        if label_column is not None:
            self._is_labeled = (as_text(cells[label_column]) != "").to_numpy(bool)
        self._columns: dict[str, pa.ChunkedArray] = {}
        self.is_id_given = id_column is not None
        self.id_column = None if self.is_id_given else default_id
        if id_column is not None and (id_column != ROW or has_column(cells, ROW)):
            self.id_column = cells.columns[find_column(cells, id_column)]
        unkeyed = {label_column, *guess_columns}
        self.names: list[str] = [name for name in cells.columns.tolist() if name not in unkeyed]
        if self.id_column is not None and self.id_column == label_column:
            raise InputError(f"the column {label_column!r} cannot be both --id and --label")
        if ROW in self.names and self.id_column != ROW:
            numbers = row_numbers(cells[ROW], self.n_rows)
            if np.array_equal(numbers, np.arange(self.n_rows)):
                self.names.remove(ROW)

    def column(self, name: str) -> pa.ChunkedArray:
        """Return one of the columns in `names`."""
        if name not in self._columns:
            self._columns[name] = key_cells(self.cells[name])
        return self._columns[name]

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """Return where the rows of these numbers are among ours: past the end if they are not."""
        if self.numbers is None:
            return numbers
        found = pd.Index(self.numbers).get_indexer(pd.Index(numbers))
        return np.where((found < 0) & (numbers >= 0), self.n_rows, found)

    def number(self, place: int) -> int:
        """Return the number among all rows of one of ours."""
        return int(place if self.numbers is None else self.numbers[place])

    def own_name(self, name: str) -> str | None:
        """Return the column that has this name, but for spaces or case."""
        return self._by_name.get(name, self._by_name.get(fold_name(name)))

    def is_index(self, name: str) -> bool:
        """Return whether pandas or R has numbered the rows here, as it may do anew at each save."""
        if name == self.id_column or not _is_nameless(name):
            return False
        return bool(pc.all(pc.utf8_is_digit(self.column(name))).as_py())

    @cached_property
    def is_named_by_id(self) -> bool:
        """Whether --id gives each row a name of its own."""
        return self.id_column is not None and self._is_unique(self.id_column)

    @property
    def ids(self) -> "pd.Series[str] | None":
        """The rows' names, if each has its own."""
        is_named = self.id_column is not None and self.is_named_by_id
        return as_text(self.cells[self.id_column]) if is_named else None

    @cached_property
    def key_names(self) -> list[str]:
        """The columns of the key."""
        if self.id_column is not None and self.is_named_by_id:
            return [self.id_column]
        return [name for name in self.names if not self.is_index(name)]

    @cached_property
    def copies(self) -> np.ndarray:
        """(rows,) Each row's place among those that agree in `key_names`."""
        order = self.in_order_of_copies(np.arange(self.n_rows))
        groups = self.group_codes(self.key_names, order)
        copies = np.empty(self.n_rows, np.int64)
        copies[order] = pd.Series(groups).groupby(groups).cumcount()
        return copies

    @cached_property
    def checksum(self) -> str:
        """A hash of all the keys, in their order."""
        digest = hashlib.sha256()
        for name in self.key_names:
            for chunk in self.column(name).chunks:
                digest.update("\0".join([*chunk.to_numpy(zero_copy_only=False), ""]).encode())
        return digest.hexdigest()

    def in_order_of_copies(self, rows: np.ndarray) -> np.ndarray:
        """Return ascending rows with the labeled ones last."""
        return np.asarray(rows[np.argsort(self._is_labeled[rows], kind="stable")])

    def group_codes(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """Return a code for each of these rows, which is equal where they agree in the columns."""
        if not names:
            return np.zeros(len(rows), np.int64)
        text = concatenated([self.column(name).take(rows) for name in names])
        return positions(text, text)

    def identifier_of(self, values: "pd.Series[str]", least_share: float) -> str | None:
        """Return a column that names each row once, and holds at least this share of the values."""
        wanted = key_cells(values.str.strip())
        for name in [self.id_column] if self.id_column else self.names:
            column = self.column(name)
            if not pc.any(pc.is_in(column, wanted[:_FIRST_VALUES])).as_py():
                continue
            if np.mean(positions(wanted, column) >= 0) >= least_share and self._is_unique(name):
                return name
        return None

    @cached_property
    def _by_name(self) -> dict[str, str]:
        return {fold_name(name): name for name in self.names} | {name: name for name in self.names}

    def _is_unique(self, name: str) -> bool:
        names = pc.utf8_trim_whitespace(self.column(name))
        return bool(len(names.unique()) == self.n_rows and pc.index(names, "").as_py() < 0)


def key_cells(cells: "pd.Series[str]") -> pa.ChunkedArray:
    """Return cells as keys hold them: with no null character, and a hash in place of a long end."""
    text = pa.chunked_array([as_arrow(cells)])
    if pc.any(pc.match_substring(text, "\0")).as_py():
        text = pc.replace_substring(text, "\0", "\ufffd")
    if pc.any(pc.greater(pc.binary_length(text), _LONGEST_CELL)).as_py():
        text = pa.chunked_array([[_shortened(cell.as_py()) for cell in text]], pa.large_string())
    return text


def _shortened(cell: str) -> str:
    if len(cell) <= _LONGEST_CELL:
        return cell
    digest = hashlib.sha256(cell.replace("\r\n", "\n").encode()).hexdigest()
    return f"{cell[:_KEPT_CHARACTERS]}... {digest[:16]}"


def concatenated(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Return one text for each row, which is equal where all these cells are."""
    return pc.binary_join_element_wise(*columns, pa.scalar("\0", pa.large_string()))


def positions(texts: pa.ChunkedArray, among: pa.ChunkedArray) -> np.ndarray:
    """Return where each text first occurs among the others, or -1."""
    return np.asarray(pc.index_in(texts, among).fill_null(-1), np.int64)


def row_numbers(cells: "pd.Series[str]", n_rows: int) -> np.ndarray:
    """Return the number in each cell, or -1 where it is no row's."""
    text = pc.utf8_trim_whitespace(key_cells(cells))
    is_number = pc.match_substring_regex(text, r"^\+?\d+([.,]\d*)?([eE][-+]?\d+)?$")
    plain = pc.replace_substring(pc.if_else(is_number, text, "-1"), ",", ".")
    numbers = np.asarray(plain.cast(pa.float64()))
    return np.where((numbers < n_rows) & (numbers == numbers.round()), numbers, -1).astype(np.int64)


def array_keys(x: Any) -> "pd.Series[str]":
    """Return a multilinear hash of each row (Carter and Wegman), whatever the array's type.

    A zero adds nothing, so sparse rows get the keys of dense ones. The letter keeps a spreadsheet
    from reading a key as a number.
    """
    if sp.issparse(x):
        x = x if x.has_canonical_format else x.tocoo().tocsr()
        terms = _as_bits(x.data) * _multipliers(x.indices)
        hashes = np.diff(np.r_[np.uint64(0), terms.cumsum()][x.indptr])
    else:
        multipliers = _multipliers(np.arange(x[0].size))
        blocks = (x[block] for block in row_blocks(len(x), 16 * x[0].size))  # which fit the cache
        hashes = np.concatenate([_as_bits(b).reshape(len(b), -1) @ multipliers for b in blocks])
    return pd.Series([f"k{each:016x}" for each in hashes.tolist()], dtype="string[pyarrow]")


def _as_bits(values: np.ndarray) -> np.ndarray:
    """A product carries bits upwards only, so a float's sign and exponent are copied down."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the sum makes -0.0 a zero
    bits ^= bits >> np.uint64(32)
    bits ^= bits >> np.uint64(16)
    return np.asarray(bits)


def _multipliers(columns: np.ndarray) -> np.ndarray:
    """Return an odd number for each column, from the generator SplitMix64."""
    z = (columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((z ^ (z >> np.uint64(31))) | np.uint64(1))
