"""Finds how a text file delimits and quotes its cells."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from dagefast.encode.cells import fold_name
from dagefast.io import limits
from dagefast.io.options import FileOptions
from dagefast.io.text_files import TextFile

_DELIMITERS = ",;\t| "
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 100_000


class Dialect(NamedTuple):
    """How a file's lines are split into cells."""

    delimiter: str
    quotes: bool = True  # whether they enclose cells
    has_escapes: bool = False  # a backslash before a quote within a cell
    is_padded: bool = False  # by spaces before a cell's opening quote

    def reader(self, lines: Iterable[str], is_start: bool = True, strict: bool = True) -> Any:
        """Return the standard library's parser. numpy.savetxt writes "# " before the header."""
        csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
        pairs = enumerate(lines, not is_start)
        return csv.reader(
            (line if n else re.sub(r"^# (?=\w)", "", line) for n, line in pairs),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            escapechar="\\" if self.has_escapes else None,
            skipinitialspace=self.is_padded or self.delimiter == " ",
            strict=strict,
        )

    def count_swallowed(self, row: list[str]) -> int:
        """Return the line breaks in a row, if each of its lines has a whole row's delimiters."""
        lines = [line for line in self.delimiter.join(row).replace("\r", "\n").split("\n") if line]
        counts = {line.count(self.delimiter) for line in lines}
        return len(lines) - 1 if len(counts) == 1 and min(counts) >= max(len(row) - 1, 1) else 0


def detect_dialect(text: TextFile, options: FileOptions, expected: tuple[str, ...]) -> Dialect:
    """Take the way of quoting under which the rows' lengths agree best."""
    usual = Dialect(options.delimiter or _detect_delimiter(text, expected))
    if options.quotes is False or not text.has_quotes:
        return usual._replace(quotes=False)
    with suppress(csv.Error):
        rows = list(usual.reader(islice(text.lines(), _SAMPLE_LINES), strict=False))
        is_padded = 2 * sum(bool(row[1:]) and row[1].startswith(" ") for row in rows) > len(rows)
        if is_padded and not options.as_released and any(c[:2] == ' "' for r in rows for c in r):
            return usual._replace(is_padded=True)
    with text.opened() as file:
        has_escapes = any('\\"' in block for block in iter(lambda: file.read(2**22), ""))
    may_be_text = options.quotes is None and usual.delimiter in "\t "  # these often quote nothing
    if not (has_escapes or may_be_text) or (n_lengths := _count_lengths(text, usual)) <= 1:
        return usual
    if (
        has_escapes
        and _count_lengths(text, escaped := usual._replace(has_escapes=True)) < n_lengths
    ):
        return escaped
    if may_be_text and n_lengths == math.inf:
        text.notes.append(f"quotes in {text.path.name} are read as text; else pass --quotes")
        return usual._replace(quotes=False)
    return usual


def _count_lengths(text: TextFile, dialect: Dialect) -> float:
    """Count the rows' distinct lengths: infinity if a quote is stray or swallows rows."""
    lengths, reader = set(), dialect.reader(text.lines())
    with suppress(csv.Error):
        for number, row in enumerate(reader, 1):
            if reader.line_num > number and dialect.count_swallowed(row):
                return math.inf
            lengths.add(len(row))
        return len(lengths - {0})
    return math.inf


def _detect_delimiter(text: TextFile, expected: tuple[str, ...]) -> str:
    """Return the delimiter that gives an expected column, and that splits most lines alike."""
    sample: list[str] = []
    for line in islice(text.lines(), _SAMPLE_LINES):
        sample.append(line)
        if len(sample) > 2 and sum(map(len, sample[1:-1])) > _SAMPLE_CHARACTERS:
            break
    if sample and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0])):
        return declared[1]
    wanted = set(map(fold_name, expected))

    def score(delimiter: str) -> tuple[bool, float, int]:
        rows = list(filter(None, Dialect(delimiter).reader(sample, strict=False)))
        rows = rows or [[""]]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        is_spaced = delimiter == " "
        headers = [*rows[:1], *islice((row for row in rows if len(row) >= width), not is_spaced)]
        has_expected = any(not wanted.isdisjoint(map(fold_name, row)) for row in headers)
        consistency = (count + (len(rows[0]) == width)) / len(rows) if width > 1 else 0.0
        if is_spaced:  # or it would split the words of a single column
            is_table = sample[0].count('" "') or re.fullmatch(r"[-+.\deEna\s]+", sample[-1])
            is_even = count >= 0.9 * len(rows) - 1 and len(rows[0]) >= width - 1
            is_table = is_even and any(rows[0][1:]) and (has_expected or is_table)
            return (has_expected, min(consistency, 0.51), 0) if is_table else (False, 0, 0)
        has_whole_rows = any(len(row) == len(rows[0]) for row in rows[1:])  # if most are cut short
        return (
            has_expected and (width > 1 or len(rows[0]) == 1 or has_whole_rows),
            consistency,
            width,
        )

    with suppress(csv.Error):  # reading the rows will name it
        scores = {d: score(d) for d in _DELIMITERS if any(d in line for line in sample) or d == ","}
        best = max(scores, key=scores.__getitem__)
        if scores[best][0] or scores[best][1] > 0.5:
            return best
    return ","
