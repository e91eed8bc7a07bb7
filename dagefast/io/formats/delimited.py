"""CSV, TSV and the like. The standard library parses them, as pandas pads and shifts bad rows."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dagefast.encode.cells import fold_name
from dagefast.exceptions import InputError
from dagefast.io import limits
from dagefast.io.escapes import unescape
from dagefast.io.label_column import DEFAULT_LABEL
from dagefast.io.layout import Row, find_table
from dagefast.io.options import FileOptions
from dagefast.io.table import Table, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.validation import requiring_unicode

_DELIMITERS = ",;\t| "
_LABEL_HEADERS = ("y", "label", "labels", "class")
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 100_000
_QUOTED, _ESCAPED, _UNQUOTED = {}, {"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE}  # type: ignore[var-annotated]


class DelimitedTable(Table):
    """Detects the encoding, delimiter, quoting and header that the options leave open."""

    def __init__(self, path: Path, options: FileOptions, expected: tuple[str, ...]) -> None:
        self._text = TextFile(path, options.encoding)
        self._delimiter = options.delimiter or _detect_delimiter(self._text, expected)
        self.notes = self._text.notes
        self._quoting = _UNQUOTED if options.quotes is False else _QUOTED
        if options.quotes is None and self._delimiter in "\t ":  # such files often quote nothing
            if (n_lengths := self._count_lengths(_QUOTED)) > 1:
                self._quoting = _ESCAPED if self._count_lengths(_ESCAPED) < n_lengths else _QUOTED
            if n_lengths == math.inf and self._quoting is _QUOTED:
                self._quoting = _UNQUOTED
                self.notes.append(f"quotes in {path.name} are read as text; else pass --quotes")
        header, body = find_table(path, self._rows(), options, expected, self.notes)
        with requiring_unicode(f"the header of {path}"):
            header = unescape(pa.array(header, pa.string())).to_pylist()
        batches = map(unescape, batch_rows(path, (cells for _, cells in body), len(header)))
        super().__init__(path, header, batches, self.notes)
        self.has_semicolons = self._delimiter == ";"

    def read_label_table(self, label: str, n_rows: int) -> pd.DataFrame:
        """Take a file of one column line by line, since a blank line is an unlabeled row."""
        if len(self.header) > 1:
            return self.read_all()
        self.notes.clear()
        lines = [line.strip().strip('"') for line in self._text.lines()]
        first, is_one_more = lines[0], len(lines) == n_rows + 1
        is_lone = lines.count(first) == 1
        if first.casefold() in (label.casefold(), *_LABEL_HEADERS) and (is_one_more or is_lone):
            del lines[0]
        elif is_one_more and lines[-1] and (is_lone or first == "0"):  # pandas' name for a series
            self.notes.append(
                f"the first line of {self.path.name}, {first!r}, is taken for its header"
            )
            del lines[0]
        if len(lines) != n_rows:
            hints = [
                f"{self.path} has {len(lines)} lines of labels, but the data has {n_rows} rows"
            ]
            if len(lines) == n_rows + 1:
                hints.append(
                    "If the data's first line is a row, pass --no-header; if the labels' is none, "
                    "name their header with --label"
                )
            if len(lines) > n_rows and not lines[-1]:
                hints.append("The blank lines at the end count as unlabeled rows")
            raise InputError(". ".join(hints))
        with requiring_unicode(f"a label in {self.path}"):
            return pd.DataFrame({DEFAULT_LABEL: lines}, dtype="string[pyarrow]")

    def _count_lengths(self, quoting: dict[str, Any]) -> float:
        """Count the rows' distinct lengths: infinity if a quote is stray or swallows rows."""
        lengths, reader = set(), _csv_reader(self._text.lines(), self._delimiter, quoting)
        with suppress(csv.Error):
            for row in reader:
                if _count_swallowed(row, self._delimiter):
                    return math.inf
                lengths.add(len(row))
            return len(lengths - {0})
        return math.inf

    def _rows(self) -> Iterator[Row]:
        """Yield each row with the number of its first line."""
        line, reader = 1, _csv_reader(self._text.lines(), self._delimiter, self._quoting)
        doubt = "a quote on line {} of {} joins lines that look like rows; if so, pass --no-quotes"
        try:
            for row in reader:
                if reader.line_num > line and _count_swallowed(row, self._delimiter) > 1 and doubt:
                    self.notes.append(doubt.format(line, self._text.path.name))
                    doubt = ""
                if line > 1 or not row or not row[0].startswith("sep="):
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            problem = f"a stray or unclosed quote ({error}): if quotes are text, pass --no-quotes"
            if "field limit" in str(error):
                problem = f"a cell past the limit of {limits.MAX_CELL_CHARACTERS:,} characters"
            raise InputError(f"line {line} of {self._text.path} has {problem}") from None


def _count_swallowed(row: list[str], delimiter: str) -> int:
    """Return the line breaks in a row, if each of its lines has the delimiters of a whole row."""
    lines = [line for line in delimiter.join(row).replace("\r", "\n").split("\n") if line]
    counts = {line.count(delimiter) for line in lines}
    return len(lines) - 1 if len(counts) == 1 and min(counts) >= max(len(row) - 1, 1) else 0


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
        rows = list(filter(None, _csv_reader(sample, delimiter, {"strict": False})))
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
        return has_expected and (width > 1 or len(rows[0]) == 1), consistency, width

    with suppress(csv.Error):  # reading the rows will name it
        scores = {d: score(d) for d in _DELIMITERS if any(d in line for line in sample) or d == ","}
        best = max(scores, key=scores.__getitem__)
        if scores[best][0] or scores[best][1] > 0.5:
            return best
    return ","


def _csv_reader(lines: Iterable[str], delimiter: str, dialect: dict[str, Any]) -> Any:
    """Spaces may pad the cells, and numpy.savetxt writes "# " before the header."""
    csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
    lines = (line if n else re.sub(r"^# (?=\w)", "", line) for n, line in enumerate(lines))
    dialect = {"strict": True, "skipinitialspace": delimiter == " ", **dialect}
    return csv.reader(lines, delimiter=delimiter, **dialect)
