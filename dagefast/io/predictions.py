"""The predictions, as CSV or a workbook: the input's cells, and our columns after them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from dagefast.exceptions import InputError
from dagefast.io.escapes import escape
from dagefast.matrix import row_blocks
from dagefast.utils.extras import require
from dagefast.utils.validation import as_input_error, requiring_unicode

LABEL = "predicted_label"
CONFIDENCE = "label_confidence"
STATUS = "label_status"
POSITIVE = "positive_probability"  # with --positive
CERTIFIED = "label_certified"  # after an audit
ADDED_LABEL = "added_label"  # from a second file, where the table has a label column of its own
_RUNNER_UP = re.compile(r"runner_up_\d+(_confidence)?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def runner_up_columns(rank: int) -> tuple[str, str]:
    """Return the names of the columns for a runner-up's class and confidence. Ranks start at 1."""
    return f"runner_up_{rank}", f"runner_up_{rank}_confidence"


def is_confidence(name: str) -> bool:
    """Return whether a column is one of ours that holds probabilities."""
    return name in (CONFIDENCE, POSITIVE) or (
        name.endswith("_confidence") and bool(_RUNNER_UP.fullmatch(name))
    )


def drop_own_columns(cells: pd.DataFrame) -> "tuple[pd.DataFrame, pd.Series[str] | None]":
    """Drop the columns that an earlier run added. Also return the labels that it added, if any."""
    found = [name for name in (LABEL, CONFIDENCE, STATUS) if name in cells.columns]
    if len(found) == 1:
        raise InputError(f"the data has a column {found[0]!r}, which the run adds: rename it first")
    if not found:
        return cells, None
    header = list(cells.columns)
    ours = (*found, ADDED_LABEL, POSITIVE, CERTIFIED)
    is_own = [name in ours or bool(_RUNNER_UP.fullmatch(name)) for name in header]
    added = cells[ADDED_LABEL] if header.count(ADDED_LABEL) == 1 else None
    return cells.loc[:, ~np.array(is_own)], added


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
    # csv quotes a bare carriage return only if its line ending holds one, so ours is put in after.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n")))
    for i, frame in enumerate(frames):
        if i == 0:
            with requiring_unicode("a column's name"):
                header = pa.array(list(frame.columns), pa.string())
            writer.writerow(escape(header).to_pylist())
        for block in row_blocks(len(frame), frame.shape[1]):
            cells = frame.iloc[block].to_numpy(object)
            escaped = escape(pa.array(list(map(str, cells.flat)), pa.large_string()))
            writer.writerows(escaped.to_numpy(zero_copy_only=False).reshape(cells.shape).tolist())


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


def mark_copy(path: Path, is_certified: np.ndarray) -> None:
    """Set the column of certified rows in a workbook or an .h5ad file that a run has written."""
    if path.suffix == ".h5ad":
        cells = require("anndata", "h5ad", "marking an .h5ad file").read_h5ad(path)
        cells.obs[CERTIFIED] = is_certified
        cells.write_h5ad(path, convert_strings_to_categoricals=False)
        return
    from openpyxl import load_workbook

    book = load_workbook(path)
    page = book.worksheets[0]
    column = page.max_column + (page.cell(1, page.max_column).value != CERTIFIED)
    for line, value in enumerate([CERTIFIED, *is_certified.tolist()], 1):
        page.cell(line, column, value)
    book.save(path)
