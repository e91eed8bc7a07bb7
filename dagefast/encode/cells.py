"""A column's cells as text or as numbers, whatever type they came in."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

MISSING_WORDS = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", ".", "\\n")


def is_quantity(cells: "pd.Series[Any]") -> bool:
    return types.is_numeric_dtype(cells) or cells.dtype.kind in "mM"


def as_text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    """As typed, with "" for a missing value. The number 1.0 is "1", as a file would have it."""
    text = cells.astype("string[pyarrow]").fillna("")
    return text.str.removesuffix(".0") if types.is_float_dtype(cells) else text


def distinct(cells: "pd.Series[Any]") -> "tuple[np.ndarray, pd.Index[str]]":
    """Each cell's place among the texts, which are trimmed and in one Unicode form."""
    codes, typed = pd.factorize(as_text(cells))
    places, texts = pd.factorize(typed.str.normalize("NFKC").str.strip())
    return places[codes], pd.Index(texts)


def fold_case(texts: "pd.Index[str]") -> "pd.Index[str]":
    """Single letters keep theirs: codes such as a and A often differ."""
    return texts.where(texts.str.len() == 1, texts.str.lower())


def fold_name(name: str) -> str:
    """A column's, but for its spaces, case and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def plain_numbers(cells: "pd.Series[Any]") -> np.ndarray | None:
    """The quick way, for cells that are empty or numbers as a program writes them."""
    text = pc.ascii_trim_whitespace(pa.array(as_text(cells)))
    try:
        numbers = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def as_vector(cell: Any) -> np.ndarray:
    """From a list, an array, or text such as "[0.1, 0.2]". Anything else is empty."""
    if isinstance(cell, str):
        text = cell.strip()
        cell = text[1:-1].replace(",", " ").split() if text[:1] + text[-1:] == "[]" else []
    try:
        return np.asarray(cell if np.ndim(cell) == 1 else [], dtype=np.float64)
    except (TypeError, ValueError):
        return np.empty(0)
