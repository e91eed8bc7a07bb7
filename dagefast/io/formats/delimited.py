"""CSV, TSV and the like. The first lines give the layout, and Arrow reads the rest by blocks.

Arrow neither mends a row nor names its line, and drops a stray quote in silence. So a block with
anything of that kind goes, like the first lines, to the standard library's parser.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dagefast.encode.cells import fold_name
from dagefast.exceptions import InputError
from dagefast.io import limits
from dagefast.io.escapes import unescape
from dagefast.io.label_column import DEFAULT_LABEL
from dagefast.io.layout import Layout, Row
from dagefast.io.options import FileOptions
from dagefast.io.table import Batch, Table, as_batch, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.validation import requiring_unicode

_DELIMITERS = ",;\t| "
_LABEL_HEADERS = ("y", "label", "labels", "class")
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 100_000
_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN = 2**22, 2**12
_MAX_LINES_IN_CELL = 1000  # by which a block grows, so as to end outside quotes
_QUOTED, _ESCAPED, _UNQUOTED = {}, {"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE}  # type: ignore[var-annotated]


class DelimitedTable(Table):
    """Detects the encoding, delimiter, quoting and header that the options leave open."""

    def __init__(self, path: Path, options: FileOptions, expected: tuple[str, ...]) -> None:
        self._text = TextFile(path, options.encoding)
        self._delimiter = options.delimiter or _detect_delimiter(self._text, expected)
        self.notes = self._text.notes
        self._quoting = self._detect_quoting(options.quotes)
        self._line, self._has_joined_lines = 1, False
        batches = self._read(options, expected)
        super().__init__(path, next(batches).column(0).to_pylist(), batches, self.notes)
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

    def _read(self, options: FileOptions, expected: tuple[str, ...]) -> Iterator[Batch]:
        """Yield the header as a column, and then the rows."""
        text, path = self._text, self._text.path
        with text.opened() as file:
            rest = text.lines_of(file)
            layout = Layout(path, self._rows(rest), options, expected, self.notes)
            limits.check_columns(path, width := len(layout.header))

            def gathered(rows: Iterable[Row]) -> Iterator[Batch]:
                return batch_rows(path, (_unescaped(cells) for _, cells in rows), width)

            with requiring_unicode(f"the header of {path}"):
                yield pa.table({"name": _unescaped(layout.header)})
            # A short, wide table is not worth a second batch.
            yield from gathered(layout.body(chain(layout.head, self._rows(rest, width // 2**8))))
            size = max(_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN * width)
            while block := file.read(size):
                block += file.readline(limits.MAX_LINE_CHARACTERS + 1)
                ends: list[str] = []
                n_quotes = block.count('"') if text.has_quotes else 0
                while n_quotes % 2 and len(ends) < _MAX_LINES_IN_CELL and (line := next(rest, "")):
                    ends.append(line)
                    n_quotes += line.count('"')
                block += "".join(ends)
                if (batch := self._parse_ordinary(block, layout)) is not None:
                    yield from gathered(layout.release())
                    yield as_batch([*map(unescape, batch.columns)]) if "'" in block else batch
                else:
                    lines = list(text.lines_of(io.StringIO(block, newline="")))
                    yield from gathered(layout.body(self._rows(chain(lines, rest), len(lines))))
        layout.finish()

    def _parse_ordinary(self, block: str, layout: Layout) -> Batch | None:
        """Return the block's rows, or None unless all are whole, well quoted, and of the table."""
        delimiter, are_quoted = self._delimiter, self._quoting is _QUOTED and '"' in block
        is_known = (
            self._quoting in (_QUOTED, _UNQUOTED) and delimiter != " " and delimiter.isascii()
        )
        if not is_known or any(mark in block for mark in "\0\x1a\ufeff"):
            return None
        content, end = block.encode(), rf"\r\n\x{ord(delimiter):02x}"
        cell = rf'(?:"(?:[^"]|"")*"|[^"{end}][^{end}]*|)'
        whole = pa.array([content] * are_quoted, pa.large_binary())
        if pc.match_substring_regex(whole, rf"\A{cell}(?:[{end}]{cell})*\z").false_count:
            return None
        names = list(map(str, range(layout.length)))
        try:
            batch = pa.csv.read_csv(
                pa.BufferReader(content),
                pa.csv.ReadOptions(column_names=names, block_size=max(2**20, 2**11 * len(names))),
                pa.csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=are_quoted and '"',
                    newlines_in_values=are_quoted,
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        codes = np.frombuffer(content, np.uint8)
        n_lines = np.count_nonzero(codes == 10)
        if "\r" in block:  # which ends a line of its own, unless a line feed follows
            n_lines += np.count_nonzero((codes[:-1] == 13) & (codes[1:] != 10)) + (
                block[-1] == "\r"
            )
        if are_quoted and n_lines > len(batch):  # a cell may hold lines that look like rows
            row = rf"\n(?:[^\r\n]*{end[4:]}){{{min(layout.length - 1, 20)}}}[^\n]*\n"
            if any(pc.any(pc.match_substring_regex(each, row)).as_py() for each in batch.columns):
                return None
        if not len(batch) or not layout.is_ordinary(batch):
            return None
        self._line += int(n_lines)
        return batch

    def _detect_quoting(self, quotes: bool | None) -> dict[str, Any]:
        """Take the way of quoting under which the rows' lengths agree best."""
        text, delimiter = self._text, self._delimiter
        if quotes is False or not text.has_quotes:
            return _UNQUOTED
        rows = _csv_reader(islice(text.lines(), _SAMPLE_LINES), delimiter, {"strict": False})
        with suppress(csv.Error):
            are_padded = [row[-1].startswith(" ") for row in rows if len(row) > 1]
            if 2 * sum(are_padded) > len(are_padded):
                return {"skipinitialspace": True}
        with text.opened() as file:
            has_escapes = any('\\"' in block for block in iter(lambda: file.read(2**22), ""))
        may_be_text = quotes is None and delimiter in "\t "  # such files often quote nothing
        if not (has_escapes or may_be_text) or (n_lengths := self._count_lengths(_QUOTED)) <= 1:
            return _QUOTED
        if has_escapes and self._count_lengths(_ESCAPED) < n_lengths:
            return _ESCAPED
        if may_be_text and n_lengths == math.inf:
            self.notes.append(f"quotes in {text.path.name} are read as text; else pass --quotes")
            return _UNQUOTED
        return _QUOTED

    def _count_lengths(self, quoting: dict[str, Any]) -> float:
        """Count the rows' distinct lengths: infinity if a quote is stray or swallows rows."""
        lengths, reader = set(), _csv_reader(self._text.lines(), self._delimiter, quoting)
        with suppress(csv.Error):
            for line, row in enumerate(reader, 1):
                if reader.line_num > line and _count_swallowed(row, self._delimiter):
                    return math.inf
                lengths.add(len(row))
            return len(lengths - {0})
        return math.inf

    def _rows(self, lines: Iterator[str], n_lines: float = math.inf) -> Iterator[Row]:
        """Yield each row with the number of its first line, until `n_lines` or more are read."""
        first, path = self._line, self._text.path
        reader = _csv_reader(lines, self._delimiter, self._quoting, is_start=first == 1)
        try:
            while reader.line_num < n_lines and (row := next(reader, None)) is not None:
                line, self._line = self._line, first + reader.line_num
                is_news = self._line > line + 1 and not self._has_joined_lines
                if is_news and _count_swallowed(row, self._delimiter) > 1:
                    self._has_joined_lines = True
                    self.notes.append(
                        f"a quote on line {line} of {path.name} joins lines that look like rows; "
                        "if so, pass --no-quotes"
                    )
                if line > 1 or not row or not row[0].startswith("sep="):
                    yield line, row
        except csv.Error as error:
            problem = f"a stray or unclosed quote ({error}): if quotes are text, pass --no-quotes"
            if "field limit" in str(error):
                problem = f"a cell past the limit of {limits.MAX_CELL_CHARACTERS:,} characters"
            raise InputError(f"line {self._line} of {path} has {problem}") from None


def _unescaped(cells: list[str]) -> list[str]:
    is_plain = "\0'" not in "\0".join(["", *cells])
    return cells if is_plain else unescape(pa.array(cells, pa.string())).to_pylist()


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


def _csv_reader(
    lines: Iterable[str], delimiter: str, dialect: dict[str, Any], is_start: bool = True
) -> Any:
    """Spaces may pad the cells, and numpy.savetxt writes "# " before the header."""
    csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
    lines = (
        line if n or not is_start else re.sub(r"^# (?=\w)", "", line)
        for n, line in enumerate(lines)
    )
    dialect = {"strict": True, "skipinitialspace": delimiter == " ", **dialect}
    return csv.reader(lines, delimiter=delimiter, **dialect)
