"""Finds a table's columns by the names that users type."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import pandas as pd

from dagefast.encode.cells import fold_name
from dagefast.exceptions import InputError
from dagefast.utils.wording import listed

_MAX_LISTED = 20


def find_columns(cells: pd.DataFrame, name: str, path: Path | None = None) -> list[int]:
    """Return the positions of the columns so named, or else so named but for spaces or case.

    A number that is no column's name counts the columns from 1.
    """
    header = cells.columns.tolist()
    found = [i for i, own in enumerate(header) if own == name]
    found = found or [i for i, own in enumerate(header) if fold_name(own) == fold_name(name)]
    if found or name in map(str, range(1, len(header) + 1)):
        return found or [int(name) - 1]
    by_folded = {fold_name(own): own for own in header}
    if similar := difflib.get_close_matches(fold_name(name), by_folded):
        hint = f"did you mean {', '.join(repr(by_folded[own]) for own in similar)}?"
    else:
        hint = f"the columns are {listed(header, _MAX_LISTED)}"
    raise InputError(f"no column {f'of {path} ' if path else ''}is named {name!r}: {hint}")


def find_column(cells: pd.DataFrame, name: str, path: Path | None = None) -> int:
    """Return the position of the one column that `find_columns` finds."""
    found = find_columns(cells, name, path)
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named {name!r}: rename all but one")
    return found[0]


def choose_table(
    path: Path,
    tables: Mapping[str, Iterable[str]],
    wanted: str | None,
    expected: tuple[str, ...],
    noun: str = "sheet",
) -> str:
    """Return the table that --sheet names, or else the only one whose top has an expected name."""
    tops = {name: set(map(fold_name, set(top))) for name, top in tables.items()}
    choices = list(tables)
    if wanted is not None:
        found = [name for name in choices if name.casefold() == wanted.casefold()]
    else:
        choices = found = (
            [name for name in choices if tops[name] & set(map(fold_name, expected))]
            or [name for name in choices if tops[name] - {""}]
            or choices
        )
    if not tables:
        raise InputError(f"{path} is empty")
    if len(found) != 1:
        problem = f"several {noun}s" if wanted is None else f"no {noun} {wanted!r}"
        raise InputError(f"{path} has {problem}: pass --sheet with one of {listed(choices, 50)}")
    return found[0]


def has_column(cells: pd.DataFrame, name: str) -> bool:
    """Return whether a column is so named, but for spaces or case."""
    return fold_name(name) in map(fold_name, cells.columns)


def respelled(cells: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Give each of these names that no column has to one that has it but for spaces or case."""
    header = cells.columns.tolist()
    missing = {fold_name(name): name for name in set(names) - set(header)}
    header = [own if own in names else missing.pop(fold_name(own), own) for own in header]
    return cells.set_axis(pd.Index(header, dtype=object), axis=1)


def with_unique_names(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with a prime (') after each name that repeats."""
    seen: dict[str, int] = {}  # how often, so that thousands of blank names stay short
    for name in cells.columns.tolist():
        while name in seen:
            seen[name] += 1
            name += "'" * seen[name] if seen[name] < 4 else f"'{seen[name]}"
        seen[name] = 0
    return cells.set_axis(pd.Index(list(seen), dtype=object), axis=1)
