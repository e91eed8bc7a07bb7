"""A table split into features and labels, with notes on all that was decided for the user."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dagefast.encode.frames import Column, describe_columns
from dagefast.io.label_column import read_labels

_LEAST_COUNTER = 20  # rows; a shorter run of consecutive numbers may be a measurement


@dataclass(frozen=True)
class LabeledTable:
    cells: pd.DataFrame  # as typed
    features: pd.DataFrame
    labels: list[str]  # "" where there is none
    notes: list[str]


def split_table(
    cells: pd.DataFrame, label: str, left_out: Sequence[str] = (), marker: str | None = None
) -> LabeledTable:
    label_at, *others = find_columns(cells, label)
    if others:
        raise ValueError(f"{1 + len(others)} columns are named {label!r}: rename all but one")
    labels, notes = read_labels(cells.iloc[:, label_at], marker)
    skipped = {label_at, *(at for name in left_out for at in find_columns(cells, name))}
    features = cells.iloc[:, [at for at in range(cells.shape[1]) if at not in skipped]]
    kept, categories = [], []
    for at, column in enumerate(describe_columns(features)):
        if reason := _why_useless(column, features.iloc[:, at]):
            notes.append(f"the column {column.name!r} is left out: {reason}")
            continue
        kept.append(at)
        if column.kind == "category":
            categories.append(f"{column.name!r} ({len(column.categories)})")
        if column.unreadable:
            notes.append(
                f"the column {column.name!r} holds numbers, but {column.unreadable} of its cells "
                "do not: they count as missing"
            )
    if categories:
        notes.append(f"read as categories: {', '.join(categories)}")
    if not kept:
        raise ValueError("; ".join([f"no column beside {label!r} is left to learn from", *notes]))
    features = features.iloc[:, kept]
    return LabeledTable(
        cells, features.set_axis(_distinct(features.columns), axis=1), labels, notes
    )


def find_columns(cells: pd.DataFrame, name: str) -> list[int]:
    """The places of those so named, or else so named but for spaces or case."""
    names = list(cells.columns)
    found = [at for at, own in enumerate(names) if own == name]
    found = found or [at for at, own in enumerate(names) if own.strip() == name.strip()]
    found = found or [at for at, own in enumerate(names) if own.casefold() == name.casefold()]
    if found:
        return found
    by_folded = {own.strip().casefold(): own for own in names}
    near = [by_folded[own] for own in difflib.get_close_matches(name.casefold(), by_folded)]
    listed = ", ".join(map(repr, near or names[:20])) + (", ..." if names[20:] and not near else "")
    hint = f"did you mean {listed}?" if near else f"the columns are {listed}"
    raise ValueError(f"no column is named {name!r}: {hint}")


def _why_useless(column: Column, cells: "pd.Series[str]") -> str | None:
    distinct = cells.unique()
    if len(distinct) == 1 and not distinct[0].strip():
        return "it is empty"
    if column.kind == "category":
        return None if column.categories else "its text never repeats"
    if len(distinct) == len(cells) >= _LEAST_COUNTER:
        steps = np.diff(pd.to_numeric(distinct, errors="coerce"))
        if (steps == 1).all():
            return "it counts the rows"
    return None


def _distinct(names: Iterable[str]) -> list[str]:
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "'"
        seen[name] = None
    return list(seen)
