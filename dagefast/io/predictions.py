"""The predictions, as CSV, Parquet or a workbook: the input's cells, and our columns."""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, filterfalse
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import as_arrow, with_text
from dagefast.exceptions import InputError
from dagefast.io.keys import with_unique_names
from dagefast.matrix import row_blocks
from dagefast.utils.validation import as_input_error, requiring_unicode

LABEL = "predicted_label"
CONFIDENCE = "label_confidence"
STATUS = "label_status"
POSITIVE = "positive_probability"  # with --positive
CERTIFIED = "label_certified"  # after an audit
ADDED_LABEL = "added_label"  # from a second file, where the table has a label column of its own
PARQUET = ".parquet", ".pq"

_RUNNER_UP = re.compile(r"runner_up_\d+(_confidence)?")
_FORMULA = r"^'*(\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r])"
_HARMLESS = r"^'*\s*([-+]?[\d.,' ]*\d\.?([eE][-+]?\d+)?%?|[-+]+)\s*$"  # numbers, and lone signs
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def runner_up_columns(rank: int) -> tuple[str, str]:
    """Return the names of the columns for a runner-up's class and confidence. Ranks start at 1."""
    return f"runner_up_{rank}", f"runner_up_{rank}_confidence"


def typed_cells(name: str, cells: "pd.Series[str]") -> np.ndarray:
    """Return one of our columns of text as a typed file holds it."""
    values = cells.to_numpy(object)
    if name == CERTIFIED:
        return np.asarray(values == "true")
    return values.astype(float) if _is_confidence(name) else values


def drop_own_columns(cells: pd.DataFrame) -> "tuple[pd.DataFrame, pd.Series[str] | None]":
    """Drop the columns that an earlier run added. Also return the labels that it added, if any."""
    found = [name for name in (LABEL, CONFIDENCE, STATUS) if name in cells.columns]
    if len(found) == 1:
        raise InputError(f"the data has a column {found[0]!r}, which the run adds: rename it first")
    if not found:
        return cells, None
    header = list(cells.columns)
    is_own = [name == ADDED_LABEL or _is_own(name) for name in header]
    added = cells[ADDED_LABEL] if header.count(ADDED_LABEL) == 1 else None
    return cells.loc[:, ~np.array(is_own)], added


def without_predictions(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that an earlier run added, but for the labels from second files."""
    return cells.loc[:, cells.columns.isin([*drop_own_columns(cells)[0].columns, ADDED_LABEL])]


def part_name(number: int, count: int = 0) -> str:
    """Return the name of one of so many parts. The names sort as the numbers do."""
    return f"part-{number:0{max(5, len(str(count)))}}.parquet"


def _is_own(name: str) -> bool:
    ours = LABEL, CONFIDENCE, STATUS, POSITIVE, CERTIFIED
    return name in ours or bool(_RUNNER_UP.fullmatch(name))


def _is_confidence(name: str) -> bool:
    return name == POSITIVE or (name.endswith("_confidence") and _is_own(name))


def side_by_side(*parts: "pd.DataFrame | pd.Series[str]") -> pd.DataFrame:
    """Join columns of the same rows, whose names may repeat."""
    with requiring_unicode("a column's name"):
        return pd.concat(parts, axis=1)


def write_csv(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write frames to a UTF-8 file, as `print_csv` does."""
    with path.open("w", encoding="utf-8", newline="") as file:
        print_csv(file, frames)


def print_csv(file: TextIO, frames: Iterable[pd.DataFrame]) -> None:
    """Write frames that have the same columns under one header, with formulas escaped."""
    for i, frame in enumerate(frames):
        if i == 0:
            with requiring_unicode("a column's name"):
                file.writelines(csv_lines(np.array([frame.columns], object)))
        for block in row_blocks(len(frame), frame.shape[1]):
            file.writelines(_lines(_cells_by_row(with_text(frame.iloc[block])), frame.shape[1]))


def csv_lines(cells: np.ndarray) -> list[str]:
    """Return a line for each row of an array of objects, with formulas escaped."""
    return _lines(_as_texts(cells), cells.shape[1])


def _as_texts(cells: np.ndarray) -> pa.Array:
    return pa.array(list(map(str, cells.flat)), pa.large_string())


def _cells_by_row(frame: pd.DataFrame) -> pa.Array:
    """Return the cells of `with_text` in one array. Columns of objects are taken at once."""
    if not (is_text := np.array([dtype.name != "object" for dtype in frame.dtypes])).any():
        return _as_texts(frame.to_numpy())
    parts = [as_arrow(cells) for _, cells in frame.iloc[:, is_text].items()]
    parts.append(_as_texts(frame.iloc[:, ~is_text].to_numpy().T))
    place_of_column = np.argsort(np.argsort(~is_text, kind="stable"))
    places = place_of_column * len(frame) + np.arange(len(frame))[:, None]
    return pa.concat_arrays(parts).take(places.ravel())


def _lines(cells: pa.Array, width: int) -> list[str]:
    """Join each row's cells. The module csv, which is far slower, writes those that need quotes."""
    rows = pa.FixedSizeListArray.from_arrays(escape(cells), width).cast(pa.large_list(cells.type))
    joined = pc.binary_join(rows, pa.scalar(",", cells.type))
    has_comma = np.asarray(pc.count_substring(joined, ",")) >= width
    needs_quotes = has_comma | np.asarray(pc.match_substring_regex(joined, r'^$|["\r\n]'))
    quoted: list[str] = []
    # csv quotes a bare carriage return only if its line ending holds one, so ours is put in after.
    writer = csv.writer(SimpleNamespace(write=lambda line: quoted.append(line[:-2])))
    writer.writerows(
        rows.filter(needs_quotes).flatten().to_numpy(False).reshape(-1, width).tolist()
    )
    lines = joined.to_numpy(zero_copy_only=False)
    lines[needs_quotes] = quoted
    return list(lines + "\n")


def escape(cells: pa.Array) -> pa.Array:
    """Put a ' before each cell that a spreadsheet would run."""
    if not pc.any(risky := _is_risky(cells)).as_py():
        return cells
    return pc.if_else(risky, pc.binary_replace_slice(cells, 0, 0, "'"), cells)


def unescape(cells: pa.Array) -> pa.Array:
    """Undo `escape`."""
    if not pc.any(quoted := pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.if_else(pc.and_(quoted, _is_risky(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _is_risky(cells: pa.Array) -> pa.Array:
    """Most cells start with a letter or a digit, which is far quicker to see than the patterns."""
    is_open = pc.invert(pc.ascii_is_alnum(pc.utf8_slice_codeunits(cells, 0, 1))).fill_null(False)
    others = cells.filter(is_open)
    is_formula = pc.match_substring_regex(others, _FORMULA)
    is_risky = pc.and_not(is_formula, pc.match_substring_regex(others, _HARMLESS))
    found = np.array(is_open)
    found[np.flatnonzero(found)] = np.asarray(is_risky)
    return pa.array(found)


def write_parquet(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write frames that have the same columns to one file, in the types that the first has."""
    import pyarrow.parquet as pq  # slow to import, and most commands write CSV

    tables = map(_as_arrow, frames)
    with pq.ParquetWriter(path, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                problem = f"a column's type differs between the parts ({error})"
                raise InputError(f"{problem}: pass a CSV file or a folder as --out") from None


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    frame = frame.astype({name: float for name in frame if _is_confidence(str(name))})
    if CERTIFIED in frame and frame[CERTIFIED].isin(["true", "false"]).all():
        frame[CERTIFIED] = frame[CERTIFIED] == "true"
    with requiring_unicode("a column's name"):
        columns = {
            name: pa.array(cells, pa.large_string() if cells.dtype == object else None)
            for name, cells in with_unique_names(frame).items()
        }
        return pa.table(columns)


def can_replace(old: Path, new: Path) -> bool:
    """Return whether a file is empty, or holds predictions and no column that the new ones lack."""

    def header(path: Path) -> set[str]:
        if old.suffix.lower() in PARQUET:
            import pyarrow.parquet as pq

            return set(pq.read_schema(path).names)
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            return set(next(csv.reader([file.readline(2**24)]), []))

    if old.stat().st_size == 0:
        return True
    with suppress(csv.Error, OSError, pa.ArrowException):
        names = header(old)
        lost = filterfalse(_is_own, names - header(new))
        return {LABEL, STATUS} <= names and not list(lost)
    return False


def write_workbook(path: Path, sheet: str, rows: Iterable[Iterable[Any]]) -> None:
    """Write a workbook of one sheet, in which no text is a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    with as_input_error():  # other programs allow titles that openpyxl refuses
        page = book.create_sheet(sheet)
    page.freeze_panes = "A2"

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(page, _NOT_IN_XML.sub("\ufffd", value))
        text.data_type = "s"  # or one that starts with = would be a formula
        return text if value else None

    for row in rows:
        cells = [as_cell(value) for value in row]
        with as_input_error():  # for text that XML cannot hold, or too many columns
            page.append(cells)
    book.save(path)


def update_workbook(path: Path, columns: pd.DataFrame) -> None:
    """Set our columns in a run's predictions.xlsx, of which they are the last."""
    from openpyxl import load_workbook

    book = load_workbook(path)
    page = book.worksheets[0]
    start = [cell.value for cell in page[1]].index(LABEL) + 1
    for place, (name, cells) in enumerate(columns.items(), start):
        for line, value in enumerate([name, *typed_cells(str(name), cells).tolist()], 1):
            if isinstance(value, str):
                cell = page.cell(line, place, _NOT_IN_XML.sub("\ufffd", value))
                cell.data_type = "s"  # or one that starts with = would be a formula
            else:
                page.cell(line, place).value = value
    book.save(path)
