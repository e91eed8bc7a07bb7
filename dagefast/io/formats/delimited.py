"""CSV, TSV and the like. The first lines give the layout, and Arrow reads the rest by blocks.

Arrow neither mends a row nor names its line, and drops a stray quote in silence. So a block with
anything of that kind goes, like the first lines, to the standard library's parser.
"""

import csv
import io
import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dagefast.encode.cells import fold_name
from dagefast.exceptions import InputError
from dagefast.io import limits
from dagefast.io.labels import DEFAULT_LABEL
from dagefast.io.layout import Layout, Row
from dagefast.io.options import FileOptions
from dagefast.io.predictions import unescape
from dagefast.io.table import Batch, Table, as_batch, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.validation import requiring_unicode

_LABEL_HEADERS = ("y", "label", "labels", "class")
_BLOCK_CHARACTERS, _BLOCK_CHARACTERS_PER_COLUMN = 2**22, 2**12
_MAX_LINES_IN_CELL = 1000  # by which a block grows, so as to end outside quotes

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


class DelimitedTable(Table):
    """Detects the encoding, delimiter, quoting and header that the options leave open."""

    def __init__(self, path: Path, options: FileOptions, expected: tuple[str, ...]) -> None:
        self._text = TextFile(path, options.encoding)
        self._dialect = _detect_dialect(self._text, options, expected)
        self.notes = self._text.notes
        self._line, self._has_joined_lines = 1, False
        with closing(self._text.lines()) as lines:
            layout = Layout(path, self._rows(lines), options, expected, self.notes)
        with requiring_unicode(f"the header of {path}"):
            header = _unescaped(layout.header)
        super().__init__(path, header, self._batches(layout), self.notes)
        self.has_semicolons = self._dialect.delimiter == ";"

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

    def _batches(self, layout: Layout) -> Iterator[Batch]:
        """Yield the rows that the layout has taken, and then those of the lines after them."""
        text, width = self._text, len(self.header)

        def gathered(rows: Iterable[Row]) -> Iterator[Batch]:
            return batch_rows(self.path, (_unescaped(cells) for _, cells in rows), width)

        with text.opened() as file:
            rest = text.lines_of(file)
            deque(islice(rest, self._line - 1), maxlen=0)  # skips those lines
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
        dialect, content = self._dialect, block.encode()
        is_known = dialect.delimiter != " " and dialect.delimiter.isascii()
        if not is_known or dialect.has_escapes or dialect.is_padded or _has_odd_marks(block):
            return None
        delimiter, has_quotes = rf"\x{ord(dialect.delimiter):02x}", dialect.quotes and '"' in block
        if has_quotes and not _is_well_quoted(content, delimiter):
            return None
        types = dict.fromkeys(map(str, range(layout.length)), pa.large_string())
        quoting = {"quote_char": has_quotes and '"', "newlines_in_values": has_quotes}
        try:
            batch = pa.csv.read_csv(
                pa.BufferReader(content),
                pa.csv.ReadOptions(
                    column_names=[*types], block_size=max(2**20, 2**11 * len(types))
                ),
                pa.csv.ParseOptions(delimiter=dialect.delimiter, **quoting),
                pa.csv.ConvertOptions(check_utf8=False, column_types=types),
            )
        except pa.ArrowInvalid:
            return None
        if (n_lines := _count_lines(content)) > len(batch) and has_quotes:
            like_a_row = rf"\n([^\r\n]*{delimiter}){{{min(layout.length - 1, 20)}}}[^\n]*\n"
            if any(pc.any(pc.match_substring_regex(c, like_a_row)).as_py() for c in batch.columns):
                return None
        if not len(batch) or not layout.is_ordinary(batch):
            return None
        self._line += n_lines
        return batch

    def _rows(self, lines: Iterator[str], n_lines: float = math.inf) -> Iterator[Row]:
        """Yield each row with the number of its first line, until `n_lines` or more are read."""
        first, path = self._line, self._text.path
        reader = self._dialect.reader(lines, is_start=first == 1)
        try:
            while reader.line_num < n_lines and (row := next(reader, None)) is not None:
                line, self._line = self._line, first + reader.line_num
                is_news = self._line > line + 1 and not self._has_joined_lines
                if is_news and self._dialect.count_swallowed(row) > 1:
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


def _has_odd_marks(block: str) -> bool:
    return any(mark in block for mark in "\0\x1a\ufeff")


def _is_well_quoted(content: bytes, delimiter: str) -> bool:
    """Return whether each quote that opens a cell also closes it. `delimiter` is a pattern."""
    end = rf"\r\n{delimiter}"
    cell = rf'("([^"]|"")*"|[^"{end}][^{end}]*|)'
    whole = pa.array([content], pa.large_binary())
    return bool(pc.match_substring_regex(whole, rf"\A{cell}([{end}]{cell})*\z").true_count)


def _count_lines(content: bytes) -> int:
    """A carriage return ends a line too, unless a line feed follows."""
    codes = np.frombuffer(content, np.uint8)
    count = np.count_nonzero(codes == ord("\n")) + content.endswith(b"\r")
    if b"\r" in content:
        count += np.count_nonzero((codes[:-1] == ord("\r")) & (codes[1:] != ord("\n")))
    return int(count)


def _detect_dialect(text: TextFile, options: FileOptions, expected: tuple[str, ...]) -> Dialect:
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
