"""Reads cells that hold a vector: a list, an array, or the text that a program prints for one."""

import re
from typing import Any

import numpy as np
import pandas as pd

from dagefast.encode.dates import looks_like_date
from dagefast.exceptions import InputError
from dagefast.utils.validation import as_input_error

_SAMPLE_CELLS = 500
_MIN_MATCHING = 0.9  # the fraction of filled cells that must be vectors of one length
_MIN_BARE_INTEGERS = 8  # fewer may be a telephone number, or the groups of one large number
_PUNCTUATION = re.compile(r"\bdtype=[\w.]+|\b(np\.\w+|array|tensor)\(|[][(){},;]")
_STARTS_LIKE_VECTOR = re.compile(
    r"\s*([\[({]|array\(|tensor\(|[-+.\de]+[,; ]+[-+.\d]+[,; .])"
).match
_IS_ONE_NUMBER = re.compile(r"-?\d+(\.\d+)?").fullmatch
_IS_CUT = re.compile(r"[^a-df-z]*\d\.?[,\s]+(\.\.\.|\u2026)[,\s]+[-\d]").match


def as_vector(cell: Any) -> np.ndarray:
    """Return a list, an array or a text such as "[0.1, 0.2]" as a vector, and others as empty."""
    if isinstance(cell, str):
        cell = _PUNCTUATION.sub(" ", cell).replace("null", "nan").split()
    try:
        return np.asarray(cell if np.ndim(cell) == 1 else [], dtype=np.float64)
    except (TypeError, ValueError):
        return np.empty(0)


def vector_width(name: str, cells: "pd.Series[Any]", is_declared: bool) -> int:
    """Return the length that nearly all of a column's filled cells have as vectors, or else 0."""
    first = cells.array[0]
    if type(first) is str and not is_declared and (_IS_ONE_NUMBER(first) or looks_like_date(first)):
        return 0
    rows = np.flatnonzero(~np.asarray(cells.array.isna()))
    sample = np.asarray(cells.array.take(rows[:: 1 + len(rows) // _SAMPLE_CELLS]), object).tolist()
    with as_input_error():  # a cell of nested lists that differ in length
        sample = [c for c in sample if (c != "" if type(c) is str else np.ndim(c) >= 0)]
    texts = [cell for cell in sample if isinstance(cell, str)]
    if (
        len(texts) == len(sample)
        and not is_declared
        and not any(map(_STARTS_LIKE_VECTOR, texts[:20]))
    ):
        return 0
    if 2 * len(cut := [text for text in texts if _IS_CUT(_PUNCTUATION.sub(" ", text))]) > len(
        sample
    ):
        raise InputError(
            f"the vectors in the column {name!r} are cut short by '...', as in {cut[0][:50]!r}: "
            "save them as lists, by .tolist(), or in Parquet"
        )
    lengths = np.array([len(as_vector(cell)) for cell in sample])
    width = int(np.median(lengths)) if len(lengths) else 0
    if width < 2 or np.mean(lengths == width) < _MIN_MATCHING:
        return 0
    is_plain = is_declared or not texts or width >= _MIN_BARE_INTEGERS
    return width if is_plain or 2 * sum(map(_shows_a_vector, texts)) > len(texts) else 0


def _shows_a_vector(text: str) -> bool:
    """Tell a short vector from one number, such as 1 234.5 or the loss (1,234)."""
    return "[" in text or text.count(".") > 1 or ("(" in text and ", " in text)
