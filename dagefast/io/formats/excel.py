"""A sheet of an xlsx or xls workbook: its values, and never its formulas."""

import datetime
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from dagefast.io import limits, run_folder
from dagefast.io.layout import Layout, Row, choose_table
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import typed_cells, write_workbook
from dagefast.io.table import InputData, Table, as_typed, batch_rows
from dagefast.utils.system import require_memory
from dagefast.utils.validation import require

_ROWS_FOR_HEADER = 60
_DAMAGED = "is no xlsx workbook, is damaged, or has a password"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')

Merged = tuple[int, int, int]  # a range's first column, from 0, and its first and last line


class Sheet(Table):
    """The sheet that the options name, or else the only one with the expected columns."""

    def __init__(self, path: Path, options: FileOptions, expected: tuple[str, ...]) -> None:
        self.path, self.notes = path, []
        self._content = path.read_bytes()  # once, as someone may save the workbook during a fit
        self._values: dict[int, list[Any]] = {}  # by line, until the line is known to be a row
        self._typed_rows: list[list[Any]] | None = None
        with limits.parsing(path, _DAMAGED):
            require_memory(limits.check_zip(path), f"reading {path}")
            pages = {page.title: page for page in self._open(formulas=True).worksheets}
            tops = {
                title: map(_as_text, chain(*page.iter_rows(1, _ROWS_FOR_HEADER, values_only=True)))
                for title, page in pages.items()
            }
            self._title = choose_table(path, tops, options.sheet, expected)
            with pages[self._title]._get_source() as file:  # a read-only sheet keeps no ranges
                ranges = [range_boundaries(each.decode()) for each in _MERGED.findall(file.read())]
        merged = [(left - 1, top, bottom) for left, top, _, bottom in ranges]
        rows = self._rows(pages[self._title], [] if options.as_released else merged)
        layout = Layout(path, rows, options, expected, self.notes, is_sheet=True)

        def cells() -> Iterator[list[str]]:
            for line, row in layout.body(chain(layout.head, rows)):
                values = self._values.pop(line)
                if self._typed_rows is not None:
                    self._typed_rows.append(values + [None] * (len(row) - len(values)))
                yield row
            layout.finish()

        header = layout.header
        super().__init__(path, header, batch_rows(path, cells(), len(header)), self.notes)

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """Also keep the cells' own values, so that numbers and dates stay such in the copy."""
        self._typed_rows = []
        return super().read_training_rows(options, needs_labels)

    def write_copy(self, folder: Path, frame: pd.DataFrame, columns: Sequence[int]) -> None:
        """Write predictions.xlsx."""
        added = [typed_cells(str(n), c).tolist() for n, c in frame.iloc[:, len(columns) :].items()]
        pairs = zip(self._typed_rows or [], *added, strict=True)
        rows = ([*(row[i] for i in columns), *ours] for row, *ours in pairs)
        write_workbook(folder / run_folder.WORKBOOK, self._title, [frame.columns, *rows])

    def _open(self, formulas: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            file = io.BytesIO(self._content)
            book = openpyxl.load_workbook(file, True, data_only=not formulas, keep_links=False)
        for page in book.worksheets:
            page.reset_dimensions()  # some programs write wrong ones
        return book

    def _rows(self, page: Any, merged: list[Merged]) -> Iterator[Row]:
        for line, values in _filled_down(self._values_of(page), merged):
            self._values[line] = values
            yield line, list(map(_as_text, values))

    def _values_of(self, page: Any) -> Iterator[list[Any]]:
        """Yield each line's values. The saved ones of any formulas need a second parser."""
        saved, unsaved = None, []
        with limits.parsing(self.path, _DAMAGED):
            for line, row in enumerate(page.rows, 1):
                if formulas := [i for i, cell in enumerate(row) if cell.data_type == "f"]:
                    saved = saved or enumerate(self._open(formulas=False)[page.title].rows, 1)
                    row = next(each for number, each in saved if number == line)
                    unsaved += [
                        row[i] for i in formulas if (row[i].value, row[i].data_type) == (None, "n")
                    ]
                yield [_unescaped(cell.value) for cell in row]
        if unsaved:
            self.notes.append(
                f"{len(unsaved):,} formulas, from {unsaved[0].coordinate} on, have no saved value, "
                "and are read as empty: open the workbook in a spreadsheet, and save it"
            )


def read_xls(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open a workbook of Excel 97 to 2003."""
    xlrd = require("xlrd", "xls", "reading an .xls file")

    def value_of(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment if cell.value >= 1 else moment.time()
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    with limits.parsing(path, "is no xls workbook (if it is text or xlsx, rename it)"):
        book = xlrd.open_workbook(path, io.StringIO(), formatting_info=True)  # for merged cells
        pages = {p.name: [list(map(value_of, row)) for row in p.get_rows()] for p in book.sheets()}
    tops = {name: map(_as_text, chain(*rows[:_ROWS_FOR_HEADER])) for name, rows in pages.items()}
    title = choose_table(path, tops, options.sheet, expected)
    merged = [(left, top + 1, last) for top, last, left, _ in book[title].merged_cells]
    notes: list[str] = []
    lines = _filled_down(pages[title], merged)
    rows = ((line, list(map(_as_text, values))) for line, values in lines)
    layout = Layout(path, rows, options, expected, notes, is_sheet=True)
    body = [cells for _, cells in layout.body(chain(layout.head, rows))]
    layout.finish()
    return Table(path, layout.header, batch_rows(path, body, len(layout.header)), notes)


def _filled_down(
    rows: Iterable[list[Any]], merged: list[Merged]
) -> Iterator[tuple[int, list[Any]]]:
    """Number the lines that are not empty, and give each the value of any cell merged into it."""
    waiting = sorted(merged, key=lambda each: -each[1])
    held: dict[int, tuple[Any, int]] = {}  # by column: the value, and its last line
    for line, values in enumerate(rows, 1):
        while waiting and waiting[-1][1] <= line:
            column, _, last = waiting.pop()
            if column < len(values):
                held[column] = values[column], last
        if any(value not in (None, "") for value in values):
            for column, (value, last) in held.items():
                if line <= last:
                    values += [None] * (column + 1 - len(values))
                    values[column] = value
            yield line, values


def _unescaped(value: Any) -> Any:
    """Excel writes a carriage return as _x000D_."""
    is_escaped = isinstance(value, str) and "_x00" in value
    return unescape(value).replace("\r\n", "\n").replace("\r", "\n") if is_escaped else value


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value).upper() if isinstance(value, bool) else as_typed(value)
