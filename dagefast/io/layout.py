"""Finds the table in a file: its sheet, and its rows under a title, among gaps and footnotes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import fold_name, is_missing_word
from dagefast.encode.parsing import looks_like_unit
from dagefast.exceptions import InputError
from dagefast.io.options import FileOptions
from dagefast.utils.validation import listed

Row = tuple[int, list[str]]  # the line's number, and the cells

_HEAD_ROWS = 60
_MAX_FOOTNOTES = 10
_MAX_GAP = 64  # columns between a sheet's table and one of its names
_MAX_UNNAMED = 8  # more empty columns after the last named one are a spreadsheet's padding
_MAX_SUBHEADERS = 3
_is_number = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*").fullmatch
_is_total = re.compile(r"(?i)\s*(grand )?(totals?|sum)\s*:?\s*").fullmatch
_is_orange_word = re.compile(
    r"[cdstmi]|continuous|discrete|string|time|class|meta|ignore"
).fullmatch
# In the last line of the header that Qualtrics writes, and of SurveyMonkey's.
_is_survey_word = re.compile(r'\{"ImportId":.*|(Open-Ended )?Response').fullmatch


class Layout:
    """A table's header, from its first rows, and the rules for those below. A sheet's are ragged.

    Every row that is not empty is part of the table, or is named in `notes` by `finish`.
    """

    def __init__(
        self,
        path: Path,
        rows: Iterator[Row],
        options: FileOptions,
        expected: tuple[str, ...],
        notes: list[str],
        is_sheet: bool = False,
    ) -> None:
        """Take the first rows from `rows`. `expected` names columns that the header should have."""
        self._path, self._notes, self._is_sheet = path, notes, is_sheet
        first_line, wanted = options.header_line or 1, set(map(fold_name, expected))
        filled = (row for row in rows if row[0] >= first_line and any(map(str.strip, row[1])))
        self.head = list(islice(filled, _HEAD_ROWS))  # in the end, without the header
        if not self.head:
            raise InputError(f"{path} is empty" + f" from line {first_line} on" * (first_line > 1))
        header = self._take_header(options, wanted)
        self.length = width = len(header)  # of a line, with any padding
        places = [i for i, name in enumerate(header) if name.strip()] or [0]
        longest = max((len(cells) for _, cells in self.head), default=0)
        while is_sheet and len(places) > 1 and places[-1] > max(places[-2], longest) + _MAX_GAP:
            notes.append(
                f"the name {header[places.pop()][:60]!r} is far from the table, and skipped"
            )
        named = places[-1] + 1
        if is_sheet or width - named > _MAX_UNNAMED:
            width = named
            while any(len(cells) > width and cells[width] for _, cells in self.head):
                width += 1
            if self.length - width > _MAX_UNNAMED:
                notes.append(f"{self.length - width:,} empty columns without a name are skipped")
        self.header = (header + [""] * width)[:width]
        self._n_repeats = 0
        self._strays: list[int] = []  # lines with cells beside the table
        self._short: list[int] = []
        self._pending: list[Row] = []  # footnotes and totals, if no ordinary row follows them

    def body(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield those of the next rows that belong to the table, at the header's width."""
        header, width = self.header, len(self.header)
        for line, cells in rows:
            if not any(map(str.strip, cells)):
                continue
            if width > 1 and cells[:width] == header and not header[-1].isdecimal():
                self._n_repeats += 1
            elif len(self._pending) < _MAX_FOOTNOTES and self._may_be_footnote(cells):
                self._pending.append((line, cells))
            else:
                yield from self.release()
                row = (line, cells) if len(cells) == width else self._fitted(line, cells)
                if self._strays[-1:] != [line] or any(row[1]):
                    yield row

    def release(self) -> Iterator[Row]:
        """Yield the rows that looked like footnotes, now that an ordinary one has followed."""
        while self._pending:
            yield self._fitted(*self._pending.pop(0))

    def is_ordinary(self, rows: pa.Table) -> bool:
        """Return whether `body` would pass all these rows as they are."""
        first, blank = rows.column(0), np.arange(len(rows))
        if rows.num_columns != len(self.header) or pc.index(first, self.header[0]).as_py() >= 0:
            return False
        for cells in rows.columns:
            cells = cells if cells is first else cells.take(blank)
            if not len(blank := blank[np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), ""))]):
                return not self._may_be_footnote([first[-1].as_py(), ""])
        return False

    def finish(self) -> None:
        """Note what was left out or filled in."""
        if self._n_repeats:
            self._notes.append(f"{self._n_repeats} rows repeat the header, and are skipped")
        for lines, what in (
            (self._strays, "cells beside the table are skipped"),
            (self._short, "missing last cells are read as empty"),
        ):
            if lines:
                self._notes.append(f"{what} in {len(lines):,} rows, from line {lines[0]}")
        for line, cells in self._pending:
            self._notes.append(f"line {line} is skipped as a footnote or total: {cells[0][:60]!r}")

    def _take_header(self, options: FileOptions, wanted: set[str]) -> list[str]:
        head, name, note = self.head, self._path.name, self._notes.append
        if start := not options.header_line and _find_start(
            [r for _, r in head], wanted, self._is_sheet
        ):
            del head[:start]
            note(f"{name} is read from line {head[0][0]} on; if wrong, pass --header-line")
        top, *below = (cells for _, cells in head)
        if options.no_header or (not options.header_line and _is_data(top, below, wanted)):
            if not options.no_header:
                note(f"{name} has no header, so its columns are 1, 2, ...; else --header-line")
            return [str(i + 1) for i in range(len(top))]
        header = list(head.pop(0)[1])
        is_one_short = not self._is_sheet and {len(row) - 1 for row in below} == {len(top)}
        if is_one_short and _has_row_names(below):
            note(f"the header of {name} is one name short: its rows start with names")
            header.insert(0, "")
        for _ in range(_count_subheaders(header, below, options.as_released)):
            what = "the columns' units or types, or more of the header"
            note(f"line {head.pop(0)[0]} is skipped: it holds {what}")
        return header

    def _fitted(self, line: int, cells: list[str]) -> Row:
        """Cut or fill a row. In a text file, one that lacks a cell may be damaged."""
        width, is_bad = len(self.header), any(map(str.strip, cells[self.length :]))
        if not self._is_sheet and len(cells) < width:
            self._short.append(line)
            numbers, always_filled = self._usual_columns
            own = (cells[i].strip() for i in numbers if i < len(cells))
            is_shifted = not all(_is_number(cell) or is_missing_word(cell) for cell in own)
            # One such column may be the labels', if those come first.
            is_bad = is_shifted or sum(i >= len(cells) for i in always_filled) > 1
        if is_bad and not self._is_sheet:
            raise InputError(
                f"line {line} of {self._path} has {len(cells)} cells, but the header has "
                f"{self.length}: a cell that holds the delimiter or a line break needs quotes (see "
                "--delimiter and --header-line)"
            )
        if any(cells[width:]) and (self._is_sheet or width < self.length):
            self._strays.append(line)
        return line, cells[:width] + [""] * (width - len(cells))

    @cached_property
    def _usual_columns(self) -> tuple[list[int], list[int]]:
        """Those that hold numbers in the first rows, and those that nearly all of them fill."""
        rows = [cells for _, cells in self.head]
        filled = [
            i for i, own in enumerate(zip_longest(*rows)) if np.mean(list(map(bool, own))) > 0.9
        ]
        return _number_columns([row for row in rows if len(row) >= len(self.header)]), filled

    def _may_be_footnote(self, cells: list[str]) -> bool:
        first = cells[0]
        if len(self.header) < 3 or not first[:1].strip() or first[0] in "-0123456789":
            return False
        if (len(cells) == 1 and not self._is_sheet) or _is_total(first):
            return True
        return bool(re.match(r"(?i)(sources?|notes?):", first)) and not any(cells[1:])


def choose_table(
    path: Path,
    tables: Mapping[str, Iterable[str]],
    wanted: str | None,
    expected: tuple[str, ...],
    noun: str = "sheet",
) -> str:
    """Return the table that --sheet names, or else the only one whose top has an expected name."""
    tops = {name: set(map(fold_name, set(top))) for name, top in tables.items()}
    choices = list(tables)
    if wanted is not None:
        found = [name for name in choices if name.casefold() == wanted.casefold()]
    else:
        choices = found = (
            [name for name in choices if tops[name] & set(map(fold_name, expected))]
            or [name for name in choices if tops[name] - {""}]
            or choices
        )
    if not tables:
        raise InputError(f"{path} is empty")
    if len(found) != 1:
        problem = f"several {noun}s" if wanted is None else f"no {noun} {wanted!r}"
        raise InputError(f"{path} has {problem}: pass --sheet with one of {listed(choices, 50)}")
    return found[0]


def _find_start(head: list[list[str]], wanted: set[str], is_sheet: bool) -> int:
    """Return the position of the first row with an expected name, or else of the first full one."""
    filled = [sum(map(bool, map(str.strip, cells))) for cells in head]
    lengths = [0 if is_sheet else len(cells) for cells in head]
    length = Counter(lengths[len(head) // 3 :]).most_common(1)[0][0]
    usual = sorted(filled)[len(filled) * 2 // 3]
    full = [i for i, count in enumerate(filled) if 2 * count > usual]
    sparse = [i for i in range(len(head)) if i not in full and lengths[i] == length]
    ordered = sorted(full, key=lambda i: lengths[i] != length) + sparse
    named = (i for i in ordered if _has_name(head[i], wanted))
    return next(chain(named, (i for i in full if lengths[i] >= length - 1)), 0)


def _has_name(cells: list[str], wanted: set[str]) -> bool:
    """Return whether a row holds an expected name that cannot be a column's number."""
    names = {name for name in wanted if not name.isdecimal() or len(name) > len(str(len(cells)))}
    return bool(names) and not names.isdisjoint(map(fold_name, cells))


def _number_columns(rows: list[list[str]]) -> list[int]:
    columns = zip(*rows[:20], strict=False)
    filled = ([cell for cell in cells if not is_missing_word(cell.strip())] for cells in columns)
    return [i for i, cells in enumerate(filled) if cells and all(map(_is_number, cells))]


def _over_numbers(top: list[str], below: list[list[str]]) -> list[str]:
    """Return the filled cells of `top` whose columns hold numbers."""
    places = _number_columns([row[: len(top)] for row in below if len(row) >= len(top)])
    return [top[i] for i in places if not is_missing_word(top[i].strip())]


def _recurs(top: list[str], below: list[list[str]]) -> bool:
    pairs = (pair for row in below if row != top for pair in zip(top, row, strict=False))
    return any(cell == other and cell.strip() for cell, other in pairs)


def _is_data(top: list[str], below: list[list[str]], wanted: set[str]) -> bool:
    """Return whether the first row is like the others. Years or wavelengths may name columns."""
    if _has_name(top, wanted) or not all(map(_is_number, _over_numbers(top, below))):
        return False
    numbers = [float(cell) for cell in top if re.fullmatch(r"\s*\d{1,9}(\.\d+)?\s*", cell)]
    steps = set(np.diff(numbers).tolist())
    is_counting = steps == {1} and (len(numbers) > 2 or numbers[0] == 0)
    if is_counting or (len(numbers) > 7 and (min(steps) > 0 or max(steps) < 0)):
        return False
    return any(_over_numbers(top, below)) or _recurs(top, below)


def _has_row_names(rows: list[list[str]]) -> bool:
    """Tell R's tables from those whose rows end in a delimiter."""
    return len({row[0] for row in rows}) == len(rows) > 1 and any(row[-1] for row in rows)


def _count_subheaders(header: list[str], rows: list[list[str]], are_titles_rows: bool) -> int:
    """Count the first rows that say more about the columns. In doubt a row holds data."""
    count = 0
    for i, top in enumerate(rows[: min(_MAX_SUBHEADERS, max(len(rows) - 2, 0))]):
        below = rows[i + 1 :]
        if any(map(_is_number, top)) or _recurs(top, below):
            break
        data = below[_MAX_SUBHEADERS - 1 :] if len(below) > 2 * _MAX_SUBHEADERS else below
        words, filled = _over_numbers(top, data), list(filter(None, top))
        are_types = all(map(_is_orange_word, filled)) and (words or "class" in filled)
        are_units = 2 * sum(map(looks_like_unit, words)) > len(words) >= len(filled) / 2
        # Titles stand over numbers, and over a column whose other cells repeat.
        repeating = (len(set(own)) <= len(own) / 2 for own in zip_longest(*data))
        over_categories = any(cell and does for cell, does in zip(top, repeating, strict=False))
        are_titles = words and over_categories and len(filled) > max(len(words), 2 * len(top) / 3)
        is_merged = _recurs(top, [header])  # a name of the header goes on in this row
        are_titles = are_titles or is_merged or any(map(_is_survey_word, filled))
        if are_types or are_units or (are_titles and not are_titles_rows):
            count = i + 1
    return count
