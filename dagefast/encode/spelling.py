"""Finds how a new file spells the numbers and dates of columns that a fit has described."""

from dataclasses import replace

import pandas as pd
import pyarrow.compute as pc

from dagefast.encode import dates, numerals
from dagefast.encode.cells import as_arrow, is_quantity
from dagefast.encode.columns import Column, ColumnHints
from dagefast.encode.inference import find_day_order


def respell(
    frame: pd.DataFrame, columns: list[Column], hints: ColumnHints
) -> tuple[list[Column], dict[str, str]]:
    """Return the columns as a file spells them, and a note for each one that is a guess.

    A hint comes first, then what the column shows, then what the other columns show, and then the
    spelling that `columns` have.
    """
    columns, doubts = list(columns), {}
    shown, unsettled = set(), {}
    is_spelled = [not is_quantity(dtype) for dtype in frame.dtypes]
    positions = [i for i, column in enumerate(columns) if column.kind == "number" and is_spelled[i]]
    has_fitted_comma = any(columns[i].decimal_mark == "," for i in positions)
    if hints.decimal_mark:
        for i in positions:
            columns[i] = replace(columns[i], decimal_mark=hints.decimal_mark)
    elif has_fitted_comma or hints.refuse_ambiguous_marks or _has_comma(frame.iloc[:, positions]):
        for i in positions:
            mark, unsettled[i] = numerals.find_decimal_mark(as_arrow(frame.iloc[:, i]))
            if mark:
                columns[i] = replace(columns[i], decimal_mark=mark)
                shown.add(mark)
                del unsettled[i]
    for i, example in unsettled.items():
        if len(shown) == 1:
            columns[i] = replace(columns[i], decimal_mark=min(shown))
        elif example:
            doubts[columns[i].name] = f"numbers such as {example} are", "--decimal"
    for i, column in enumerate(columns):
        if column.kind == "date" and is_spelled[i]:
            texts = as_arrow(frame.iloc[:, i])
            day_first = find_day_order(column.name, texts, hints.day_first, column.day_first)
            columns[i] = replace(column, day_first=day_first)
            if hints.day_first is None and (example := dates.day_comes_first(texts)[1]):
                doubts[column.name] = f"dates such as {example} are", "--dates"
    note = "in the column {!r}, {} read as in the rows before, or of the fit; else pass {}"
    return columns, {name: note.format(name, *doubt) for name, doubt in doubts.items()}


def _has_comma(frame: pd.DataFrame) -> bool:
    if all(dtype == "object" for dtype in set(frame.dtypes)):
        return "," in "".join(map(str, frame.to_numpy().flat))
    return any(pc.any(pc.match_substring(as_arrow(c), ",")).as_py() for _, c in frame.items())
