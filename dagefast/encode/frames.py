"""A data frame as a matrix: numbers stay, dates become seconds, categories become 0/1 columns."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api import types

from dagefast.encode.numerals import DecimalMark, common_unit, parse_numbers

MISSING_WORDS = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", ".")
_LEAST_NUMERIC_SHARE = 0.9  # of a text column's filled cells, for it to count as numbers


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "category"]
    categories: tuple[str, ...] = ()  # those seen twice or more: no other can link two rows
    unreadable: int = 0  # cells of a number column that held other text, and count as missing
    decimal_mark: DecimalMark = "."  # of numbers that come as text
    unit: str = ""

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "number":
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


def describe_columns(frame: pd.DataFrame) -> list[Column]:
    return [_describe(str(name), cells) for name, cells in frame.items()]


def encode_frame(frame: pd.DataFrame, columns: list[Column]) -> Any:
    """A float64 matrix, sparse if there are categories, with NaN for a missing number.

    A missing or unseen category is all zeros, and so equally far from every known one.
    """
    blocks = []
    for column, (_, cells) in zip(columns, frame.items(), strict=True):
        if column.kind == "number":
            blocks.append(_numbers(cells, column)[:, None])
            if np.isinf(blocks[-1]).any():
                row = np.isinf(blocks[-1]).argmax()
                raise ValueError(f"the column {column.name!r} holds infinity at row {row}")
        else:
            codes = pd.Index(column.categories).get_indexer(pd.Index(_text(cells)))
            rows = np.flatnonzero(codes >= 0)
            shape = len(frame), len(column.categories)
            blocks.append(sp.csc_array((np.ones(len(rows)), (rows, codes[rows])), shape=shape))
    if all(column.kind == "number" for column in columns):
        return np.hstack(blocks)
    return sp.hstack([sp.csc_array(block) for block in blocks]).tocsr()


def _describe(name: str, cells: "pd.Series[Any]") -> Column:
    if types.is_complex_dtype(cells):
        raise ValueError(f"Complex data not supported: the column {name!r} holds complex numbers")
    if _is_quantity(cells):
        return Column(name, "number")
    counts = _text(cells).value_counts()
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        filled = counts[~counts.index.str.lower().isin(MISSING_WORDS)]
        as_numbers = _as_numbers(name, filled)
        if as_numbers.unreadable <= (1 - _LEAST_NUMERIC_SHARE) * filled.sum():
            return as_numbers
    # Words such as "None" and "NA" are real categories too often to count as missing.
    repeated = counts.index[(counts > 1) & ~counts.index.isin(["", "?"])]
    return Column(name, "category", tuple(sorted(repeated)))


def _as_numbers(name: str, counts: "pd.Series[int]") -> Column:
    """The convention that reads most cells. A tie, as in "3,250", goes to the decimal point."""

    def read(mark: DecimalMark, unit: str) -> Column:
        unreadable = counts[np.isnan(parse_numbers(counts.index, mark, unit))].sum()
        return Column(name, "number", (), int(unreadable), mark, unit)

    plain = read(".", "")
    if not plain.unreadable:
        return plain
    unit = common_unit(counts.index)
    return min(plain, read(".", unit), read(",", unit), key=lambda column: column.unreadable)


def _is_quantity(cells: "pd.Series[Any]") -> bool:
    return types.is_numeric_dtype(cells) or cells.dtype.kind in "mM"


def _text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    return (
        cells.astype(object).where(cells.notna(), "").astype(str).str.normalize("NFKC").str.strip()
    )


def _numbers(cells: "pd.Series[Any]", column: Column) -> np.ndarray:
    if cells.dtype.kind == "M":
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if _is_quantity(cells):
        return cells.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, texts = pd.factorize(_text(cells))
    return parse_numbers(texts, column.decimal_mark, column.unit)[codes]
