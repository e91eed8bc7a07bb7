"""The one join, by which labels files, answers, audits and edges find their rows.

The *lines* of a second file are compared with the data's *rows* in every column that both hold. A
line's row number is believed only while no line contradicts its own. Otherwise the rows have moved,
and each line goes to the row that has its cells.

Cells that differ as text are compared by value. A spreadsheet turns 007 into 7, 0.123456789012 into
0.123456789, True into TRUE and 2024-01-05 into 1/5/2024, and pandas turns 7 into 7.0 and NA into an
empty cell.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode import parsing
from dagefast.encode.cells import MISSING_WORDS, as_list
from dagefast.io.keys import RowKeys, concatenated, key_cells, positions

UNKNOWN = "(unknown to dagefast)"  # in a column that the data lacked when the line was written

_SAME_WORDS = {**dict.fromkeys(MISSING_WORDS, ""), "true": "1", "false": "0"}
_SIGNS = r"^[$€£] ?| ?[$€£%]$"
_NUMBER = r"^[-+(]?[\d.,' ]*\d[.,]?([eE][-+]?\d+)?\)?$"
_LAST_DIGITS = r"[.,](?P<fraction>\d+)(?:[eE]\+?(?P<exponent>-?\d{1,3}))?\)?$"
# Relative errors. A spreadsheet keeps six digits or more, and pandas' parser loses the last few.
_MAX_ERROR, _MIN_ERROR = 5e-6, 1e-12
_MAX_DATE_CHARACTERS = 50
_WITHOUT_SECONDS = r"(^|[ T])\d\d?:\d\d( ?[aApP][mM])?$"
_MAX_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Lines:
    """What the lines of a second file say of their rows."""

    cells: dict[str, pa.ChunkedArray]  # by the names of the data's columns
    numbers: np.ndarray  # (lines,) the rows' numbers when the file was written, or -1
    copies: np.ndarray  # (lines,) their places among identical rows, or -1 without all cells

    @classmethod
    def naming(cls, column: str, names: "pd.Series[str]") -> Self:
        """Return lines that give one cell each, and nothing else."""
        return cls({column: key_cells(names)}, np.full(len(names), -1), np.full(len(names), -1))

    @classmethod
    def of_all_rows(cls, keys: RowKeys, other: RowKeys) -> Self:
        """Return a line for each row of `keys`, to be joined to the `other` data."""
        names = {own: name for name in keys.key_names if (own := other.own_name(name)) is not None}
        cells = {own: keys.column(name) for own, name in names.items()}
        is_whole = len(cells) == len(keys.key_names)
        return cls(cells, np.arange(keys.n_rows), np.where(is_whole, keys.copies, -1))


class Join:
    """The data's row for each line.

    Attributes
    ----------
    rows : (lines,)
        The row's number, or -1 where no row has the line's cells, or several that differ do.
    is_repeat : (lines,)
        Whether another line has that row already, and no identical row is left.
    n_moved : int
        How many lines have found another row than the one that they number.
    """

    def __init__(self, keys: RowKeys, lines: Lines, is_wanted: Any = True) -> None:
        """Where identical rows are too few for all their lines, those that are wanted go first."""
        self._keys, self._lines = keys, lines
        n = len(lines.numbers)
        # A line's candidates are the `_counts` rows of `_candidates` from its `_starts` on.
        self._candidates = np.empty(0, np.int64)
        self._starts, self._counts = np.zeros(n, np.int64), np.zeros(n, np.int64)
        self._is_in_place = np.zeros(n, bool)  # whether the row that it numbers is among them
        self._is_exact = np.zeros(n, bool)  # whether they have its very spelling
        for names, some in self._by_known_columns():
            self._add_candidates(some, *self._compare_texts(names, some))
            self._is_exact[some] = self._counts[some] > 0
            if len(rest := some[self._counts[some] == 0]):
                self._add_candidates(rest, *self._compare_values(names, rest))

        is_numbered = lines.numbers >= 0
        if lines.cells:
            is_believed = is_numbered & self._is_in_place[is_numbered].all()
            is_found = (self._counts > 0) & ~self._is_ambiguous(~is_believed)
        else:
            is_believed = is_found = is_numbered & (lines.numbers < keys.n_rows)
        self.rows, self.is_repeat = self._assign(is_found, is_believed, np.full(n, is_wanted))
        self.n_moved = int(np.sum(is_numbered & is_found & (self.rows != lines.numbers)))

    def problem(self, line: int) -> str:
        """Say why a line has no row, by naming a row and a column."""
        keys, number = self._keys, int(self._lines.numbers[line])
        number = number if number < keys.n_rows else -1
        cells = {name: column[line : line + 1] for name, column in self._lines.cells.items()}
        cells = {name: cell for name, cell in cells.items() if cell[0].as_py() != UNKNOWN}
        if not cells and keys.numbers is not None:
            return "no row that was read has that number"
        if not cells:
            return f"rows are numbered from 0 to {keys.n_rows - 1}, unless --id names their column"
        if count := self._counts[line]:
            rows = self._candidates[self._starts[line] :][:count]
            name = next(n for n in keys.names if len(keys.column(n).take(rows).unique()) > 1)
            other = rows[np.argmax(keys.group_codes([name], rows) != 0)]
            ambiguity = (
                f"the data's rows {keys.number(rows[0])} and {keys.number(other)} both fit its "
                f"{_listed(cells)}, but differ in {name!r}"
            )
            moved = number >= 0 and self._contradiction(cells, number)
            return f"{moved}; and {ambiguity}" if moved else ambiguity
        scores = np.zeros(keys.n_rows)
        for name, cell in cells.items():
            weight = len(cells) if name == keys.id_column else 1
            scores += weight * np.asarray(pc.equal(keys.column(name), cell[0]))
        name = keys.id_column if keys.id_column in cells else next(iter(cells))
        is_named = name == keys.id_column or len(cells) == 1
        if is_named and not np.isin(*value_codes(keys.column(name), cells[name])).any():
            return f"no row of the data has {_shown(cells[name][0])} in the column {name!r}"
        nearest = number if number >= 0 and scores[number] == scores.max() else scores.argmax()
        return self._contradiction(cells, int(nearest)) or "no row of the data has all its cells"

    def _contradiction(self, cells: dict[str, pa.ChunkedArray], row: int) -> str | None:
        for name, cell in cells.items():
            own = self._keys.column(name)[row : row + 1]
            if not np.array_equal(*value_codes(own, cell)):
                return (
                    f"it has {_shown(cell[0])} in the column {name!r}, where the data's row "
                    f"{self._keys.number(row)} has {_shown(own[0])}"
                )
        return None

    def _by_known_columns(self) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yield some columns, and the lines that have a known cell in just those."""
        cells, n = self._lines.cells, len(self._starts)
        unknown = {name: np.asarray(pc.equal(column, UNKNOWN)) for name, column in cells.items()}
        patterns = np.zeros(n, np.int64)
        for is_unknown in filter(np.any, unknown.values()):
            patterns = pd.factorize(2 * patterns + is_unknown)[0]
        for pattern in np.unique(patterns):
            some = np.flatnonzero(patterns == pattern)
            if names := [name for name in cells if not unknown[name][some[0]]]:
                yield names, some

    def _compare_texts(self, names: list[str], some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a code for each of the data's rows, and for these lines. -1 equals nothing."""
        ours = concatenated([self._keys.column(name) for name in names])
        theirs = concatenated([self._lines.cells[name] for name in names]).take(some)
        codes = positions(pa.chunked_array([*ours.chunks, *theirs.chunks]), theirs)
        return codes[: len(ours)], codes[len(ours) :]

    def _compare_values(self, names: list[str], some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `_compare_texts`. Each column is parsed only for the rows that still fit a line."""
        rows, theirs = np.arange(self._keys.n_rows), np.zeros(len(some), np.int64)
        ours = np.zeros(len(rows), np.int64)
        for name in names:
            own, other = self._keys.column(name).take(rows), self._lines.cells[name].take(some)
            our_codes, their_codes = value_codes(own, other)
            size = 1 + max(our_codes.max(), their_codes.max())
            theirs, pairs = pd.factorize(size * theirs + their_codes)
            ours = pd.Index(pairs).get_indexer(pd.Index(size * ours + our_codes))
            rows, ours = rows[ours >= 0], ours[ours >= 0]
            if not len(rows):
                break
        codes = np.full(self._keys.n_rows, -1)
        codes[rows] = ours
        return codes, theirs

    def _add_candidates(self, some: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> None:
        rows = self._keys.in_order_of_copies(np.flatnonzero(ours >= 0))
        sizes = np.bincount(ours[rows], minlength=len(some))
        self._starts[some] = len(self._candidates) + (sizes.cumsum() - sizes)[theirs]
        self._counts[some] = sizes[theirs]
        self._candidates = np.r_[self._candidates, rows[np.argsort(ours[rows], kind="stable")]]
        numbers = np.minimum(self._lines.numbers[some], len(ours))
        self._is_in_place[some] = np.r_[ours, -1][numbers] == theirs

    def _is_ambiguous(self, is_searched: np.ndarray) -> np.ndarray:
        """Mark the lines whose candidates are not identical.

        A line that has a place among its copies holds every column that its row had, so rows that
        differ only in other columns were identical then.
        """
        keys, is_ambiguous = self._keys, np.zeros(len(is_searched), bool)
        has_copy = self._lines.copies >= 0
        cases = (
            (~has_copy, [name for name in keys.names if not keys.is_index(name)]),
            (has_copy & ~self._is_exact, list(self._lines.cells)),
        )
        for is_case, names in cases:
            some = np.flatnonzero(is_case & is_searched & (self._counts > 1))
            if not len(some):
                continue
            starts, first, groups = np.unique(self._starts[some], True, True)
            counts = self._counts[some[first]]
            offsets = counts.cumsum() - counts
            rows = self._candidates[np.repeat(starts - offsets, counts) + np.arange(counts.sum())]
            codes = keys.group_codes(names, rows)
            differs = np.minimum.reduceat(codes, offsets) < np.maximum.reduceat(codes, offsets)
            is_ambiguous[some] = differs[groups]
        return is_ambiguous

    def _assign(
        self, is_found: np.ndarray, is_believed: np.ndarray, is_wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give each line the row that it numbers, or else its own copy, or else any free one."""
        numbers, copies = self._lines.numbers, self._lines.copies
        lines = pd.DataFrame({"group": self._starts, "number": numbers, "is_wanted": is_wanted})
        lines = lines[is_found].assign(is_numbered=numbers[is_found] >= 0)
        # Lines with the same cells and the same number are one line, as in two files put together.
        is_twice = lines.duplicated() & lines.is_numbered
        distinct = lines[~is_twice].sort_values(["is_numbered", "number"], ascending=[False, True])
        some = distinct.index.to_numpy()
        places = np.where(copies[some] >= 0, copies[some], distinct.groupby("group").cumcount())
        places = np.where(places < self._counts[some], self._starts[some] + places, -1)
        choices = np.where(is_believed[some], numbers[some], np.r_[self._candidates, -1][places])

        rows, is_repeat = np.full(len(numbers), -1), np.zeros(len(numbers), bool)
        is_taken = np.zeros(self._keys.n_rows, bool)
        free: dict[int, Iterator[int]] = {}
        for is_in_turn in (is_wanted[some], ~is_wanted[some]):
            turn, chosen = some[is_in_turn], choices[is_in_turn]
            gets_it = (chosen >= 0) & ~is_taken[chosen] & ~pd.Index(chosen).duplicated()
            rows[turn[gets_it]], is_taken[chosen[gets_it]] = chosen[gets_it], True
            for line, choice in zip(turn[~gets_it], chosen[~gets_it], strict=True):
                start, count = self._starts[line], self._counts[line]
                candidates = self._candidates[start : start + count]
                others = () if is_believed[line] else free.setdefault(start, iter(candidates))
                row = next((each for each in others if not is_taken[each]), None)
                is_repeat[line] = row is None
                rows[line] = row if row is not None else choice if choice >= 0 else candidates[0]
                is_taken[rows[line]] = True
        if is_twice.any():
            originals = lines.assign(line=lines.index).groupby([*lines]).line.transform("first")
            twice = lines.index[is_twice]
            rows[twice], is_repeat[twice] = rows[originals[is_twice]], True
        return rows, is_repeat


def _shown(cell: pa.Scalar) -> str:
    text = cell.as_py()
    return repr(text[:_MAX_SHOWN_CHARACTERS] + "..." * (len(text) > _MAX_SHOWN_CHARACTERS))


def _listed(cells: dict[str, pa.ChunkedArray]) -> str:
    first, *others = cells
    return f"{first!r}, {_shown(cells[first][0])}" + ", and its other cells" * bool(others)


class _Values(NamedTuple):
    """What some texts stand for: each is within `errors` of its value, or has the value NaN."""

    values: np.ndarray
    errors: np.ndarray


def value_codes(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each cell of both columns, which is equal where their values are."""
    encoded = [column.combine_chunks().dictionary_encode() for column in (ours, theirs)]
    texts = [_trimmed(each.dictionary) for each in encoded]
    codes = np.array(pa.concat_arrays(texts).dictionary_encode().indices, np.int64)
    for match in (_match_numbers, _match_dates):
        if (values := match(*texts)) is not None:
            has_value = ~np.isnan(values)
            codes[has_value] = codes.max() + 1 + pd.factorize(values[has_value])[0]
    first, second = (np.asarray(each.indices) for each in encoded)
    return codes[first], codes[len(texts[0]) + second]


def _trimmed(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_normalize(pc.replace_substring(texts, "\r\n", "\n"), "NFKD")
    texts = pc.utf8_trim_whitespace(texts)
    words = pc.index_in(pc.ascii_lower(texts), pa.array(_SAME_WORDS.keys(), texts.type))
    return pc.coalesce(pa.array(_SAME_WORDS.values(), texts.type).take(words), texts)


def _match_numbers(ours: pa.Array, theirs: pa.Array) -> np.ndarray | None:
    second = _numbers(theirs)
    if np.isnan(second.values).all():
        return None
    return _rounded_alike(_numbers(ours), second)


def _numbers(texts: pa.Array) -> _Values:
    values, errors = np.full(len(texts), np.nan), np.zeros(len(texts))
    texts = pc.replace_substring_regex(texts, _SIGNS, "")
    is_number = np.asarray(pc.match_substring_regex(texts, _NUMBER))
    texts = texts.filter(is_number)
    numbers = parsing.parse_plain_numbers(texts)
    if numbers is None:
        mark = parsing.find_decimal_mark(texts)[0] or "."
        numbers = parsing.parse_numbers(as_list(texts), mark, "")
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    digits = pc.extract_regex(texts, _LAST_DIGITS)
    exponents = pc.if_else(pc.equal(digits.field("exponent"), ""), "0", digits.field("exponent"))
    last_place = np.asarray(exponents.cast(pa.int64())) - pc.utf8_length(digits.field("fraction"))
    least = _MIN_ERROR * np.abs(numbers) * (numbers != numbers.round())
    rounding = np.clip(0.5 * 10.0 ** np.minimum(last_place, 300), least, _MAX_ERROR * abs(numbers))
    values[is_number], errors[is_number] = numbers, rounding * np.asarray(digits.is_valid())
    return _Values(values, errors)


def _match_dates(ours: pa.Array, theirs: pa.Array) -> np.ndarray | None:
    """A column that does not show whether the day comes first follows the other."""
    if np.isnan(_dates(theirs, day_first=False).values).all():
        return None
    shown = [parsing.day_comes_first(texts)[0] for texts in (ours, theirs)]
    readings = []
    for guess in [order for order in shown if order is not None][:1] or [False, True]:
        first, second = (guess if order is None else order for order in shown)
        readings.append(_rounded_alike(_dates(ours, first), _dates(theirs, second)))
    return max(readings, key=lambda each: np.isin(each[len(ours) :], each[: len(ours)]).sum())


def _dates(texts: pa.Array, day_first: bool) -> _Values:
    seconds = np.full(len(texts), np.nan)
    is_short = np.asarray(pc.binary_length(texts)) <= _MAX_DATE_CHARACTERS
    may_be_date = is_short & ~np.asarray(pc.match_substring_regex(texts, _NUMBER + r"|^\D*$"))
    may_be_date |= np.asarray(pc.match_substring_regex(texts, r"^\d\d?\.\d\d?\.\d+( |$)"))
    seconds[may_be_date] = parsing.parse_dates(texts.filter(may_be_date), day_first=day_first)
    # A time without seconds is any of those in its minute.
    errors = 29.5 * np.asarray(pc.match_substring_regex(texts, _WITHOUT_SECONDS))
    return _Values(seconds + errors, errors)


def _rounded_alike(ours: _Values, theirs: _Values) -> np.ndarray:
    """Return the values of both sides, each replaced by any that the other has rounded it to.

    A long integer that nothing was rounded from is NaN, since a float cannot tell it from the next.
    """
    sides = []
    for own, other, is_coarser in ((ours, theirs, np.greater_equal), (theirs, ours, np.greater)):
        values = np.where((own.errors == 0) & (np.abs(own.values) >= 2**53), np.nan, own.values)
        order = np.argsort(other.values)[: np.count_nonzero(~np.isnan(other.values))]
        if len(order):
            borders = other.values[order[1:]] / 2 + other.values[order[:-1]] / 2
            nearest = order[np.searchsorted(borders, own.values)]
            near, error = other.values[nearest], other.errors[nearest]
            # Halves cannot overflow.
            is_within = np.abs(own.values / 2 - near / 2) <= 0.5001 * error
            is_rounded = is_within & (error > 0) & is_coarser(error, own.errors)
            values = np.where(is_rounded, near, values)
        sides.append(values)
    return np.concatenate(sides)
