"""Second files of labels: which of their columns name the rows, and which holds the labels.

The files that dagefast hands out have bookkeeping columns beside the data's: "row" and, in a
labeling folder's answers, three more. A column of the user's with such a name gets a prime.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dagefast.encode.cells import fold_name
from dagefast.exceptions import InputError
from dagefast.io.column_names import find_column, has_column, respelled, with_unique_names
from dagefast.io.joins import UNKNOWN, Join, Lines
from dagefast.io.keys import ROW, RowKeys, key_cells, row_numbers
from dagefast.io.label_column import accepted_labels
from dagefast.io.predictions import drop_own_columns
from dagefast.utils.wording import listed

STEP = "labeling_step"  # answers that were given together have the same
COPY = "row_copy"  # the row's place among identical rows, from 0
WIDTH = "row_columns"  # in how many columns those were identical
BOOKKEEPING = ROW, STEP, COPY, WIDTH


def stored_name(name: str) -> str:
    """Return the name that a column of the user's has in a file of answers."""
    return f"{name}'" if _without_primes(name) in BOOKKEEPING else name


def _without_primes(name: str) -> str:
    return fold_name(name).rstrip("'")


def split_bookkeeping(
    table: pd.DataFrame, users_names: Collection[str]
) -> "tuple[dict[str, pd.Series[str]], pd.DataFrame]":
    """Return our columns by their names, and the others without the primes that we added.

    A lone column "row" is not ours if the user has one so named, among `users_names`.
    """
    table = respelled(with_unique_names(table), (STEP, COPY, WIDTH))
    ours = {name: name for name in (STEP, COPY, WIDTH) if name in table and STEP in table}
    if has_column(table, ROW):
        found = [name for name in table if _without_primes(str(name)) == ROW]
        if ours or found[1:] or ROW not in map(fold_name, users_names):
            ours[ROW] = ROW if ROW in table else str(found[0])
    rest = table.drop(columns=list(ours.values()))
    names = [
        name.removesuffix("'") if _without_primes(name) in ours else name for name in rest.columns
    ]
    columns = {name: table[typed] for name, typed in ours.items()}
    return columns, with_unique_names(rest.set_axis(pd.Index(names, dtype=object), axis=1))


def as_lines(bookkeeping: "dict[str, pd.Series[str]]", table: pd.DataFrame, keys: RowKeys) -> Lines:
    """Return what the result of `split_bookkeeping`, without its labels, says of the rows."""
    shared = {own: name for name in table.columns if (own := keys.own_name(name)) is not None}
    shared |= {name: name for name in table.columns if name in shared}  # before a like name
    if STEP in bookkeeping and keys.id_column in shared and keys.is_named_by_id:
        # An answer's key is the identifier alone, so that it outlasts a corrected cell.
        shared = {own: name for own, name in shared.items() if own == keys.id_column}
    named = {own: name for own, name in shared.items() if not keys.is_index(own)}
    shared = named if named or ROW in bookkeeping else shared
    numbers, copies, widths = (
        row_numbers(bookkeeping[name], 2**53) if name in bookkeeping else np.full(len(table), -1)
        for name in (ROW, COPY, WIDTH)
    )
    cells = {own: key_cells(table[name]) for own, name in shared.items()}
    # Once either side has lost one of those columns, rows that differed look like copies.
    n_known = sum(np.asarray(pc.not_equal(column, UNKNOWN), int) for column in cells.values())
    return Lines(cells, numbers, np.where((widths >= 0) & (widths <= n_known), copies, -1))


def join_labels(
    path: Path, table: pd.DataFrame, label_names: Sequence[str], keys: RowKeys, notes: list[str]
) -> "pd.Series[str]":
    """Return the label cells of the table from `path`, indexed by the data's row numbers.

    The labels are in the first of `label_names` that the table has. A label without a row is an
    error, except among a labeling folder's answers, which outlast their rows. Of those,
    a skipped row is returned too, with an empty cell.
    """
    table, added = drop_own_columns(table)
    bookkeeping, table = split_bookkeeping(table, [*keys.names, *label_names])
    position = _label_position(path, table, label_names, keys)
    # In a file that we handed out, Prodigy's verdict is the data's, and not on the new label.
    cells = table.iloc[:, position] if bookkeeping else accepted_labels(table, position, notes)
    if added is not None:
        cells = added.where(added.str.strip() != "", cells)
    table = table.drop(columns=table.columns[position])
    lines = _with_an_identifier(path, table, as_lines(bookkeeping, table, keys), keys, notes)
    if ROW not in bookkeeping and len(table) == keys.n_rows:
        lines = replace(lines, numbers=np.arange(keys.n_rows))
    _require_a_way_to_join(path, table, lines, ROW in bookkeeping, keys)

    is_filled = (cells.str.strip() != "").to_numpy(bool)
    join = Join(keys, lines, is_filled)
    is_kept = is_filled & (join.rows >= 0) & ~(join.is_repeat & (STEP in bookkeeping))

    def subject(line: int) -> str:
        if keys.id_column in lines.cells:
            return repr(lines.cells[keys.id_column][line].as_py())
        if ROW in bookkeeping:
            return f"the row {bookkeeping[ROW].iloc[line]!r}"
        return f"a row as {cells.iloc[line]!r}"

    if len(lost := np.flatnonzero(is_filled & ~is_kept)):
        if STEP not in bookkeeping or not is_kept.any():
            line = int(lost[0])
            problem = f"which is no row of the data: {join.problem(line)}"
            if len(lines.cells) + (ROW in bookkeeping) > 1:
                problem += f". If only that column has changed, delete it from {path.name}"
            raise InputError(f"{path} labels {subject(line)}, {problem}")
        notes.append(
            f"{len(lost):,} of the {is_filled.sum():,} answers in {path.name} are for rows that "
            "the data does not have now, and are not used"
        )
    if len(table.columns) or bookkeeping:
        notes.append(_how_joined(path, lines, join, ROW in bookkeeping))
    if STEP in bookkeeping:  # an audit counts a skipped row
        is_kept = (join.rows >= 0) & ~join.is_repeat
    cells, rows = cells[is_kept], join.rows[is_kept]
    repeats = np.flatnonzero(pd.Index(rows).duplicated(keep=False))
    labels = cells.iloc[repeats].str.strip().str.casefold()
    if (differs := labels.groupby(rows[repeats]).transform("nunique").to_numpy() > 1).any():
        line = int(np.flatnonzero(is_kept)[repeats[differs][0]])
        name = subject(line) if keys.id_column in lines.cells else f"the row {join.rows[line]}"
        raise InputError(f"{path} gives {name} two different labels")
    return cells.set_axis(rows)


def _label_position(path: Path, table: pd.DataFrame, names: Sequence[str], keys: RowKeys) -> int:
    """Without a column so named, take the only one that is not there to name the rows."""
    for name in names:
        if has_column(table, name):
            return find_column(table, name, path)
    own_names = list(map(keys.own_name, table.columns))
    others = [i for i, own in enumerate(own_names) if own is None or own != keys.id_column]
    others = others if len(others) == 1 else [i for i in others if own_names[i] is None]
    return others[0] if len(others) == 1 else find_column(table, names[0], path)


def _with_an_identifier(
    path: Path, table: pd.DataFrame, lines: Lines, keys: RowKeys, notes: list[str]
) -> Lines:
    """Where the two share no name, look for a column that holds the rows' names under another."""
    if lines.cells or keys.is_id_given or (lines.numbers >= 0).any():
        return lines
    for name, values in table.items():
        are_numbers = (row_numbers(values, 2**53) >= 0).all()
        if (own := keys.identifier_of(values, 1 if are_numbers else 0.5)) is None:
            continue
        named = Lines.naming(own, values)
        if not are_numbers:
            notes.append(f"the column {name!r} of {path.name} is taken for the data's {own!r}")
            return named
        if not np.array_equal(Join(keys, named).rows, np.arange(keys.n_rows)):
            raise InputError(
                f"the numbers in the column {name!r} of {path} may be those of the data's "
                f"{own!r}: if so, give it that name, and otherwise delete it"
            )
    return lines


def _require_a_way_to_join(
    path: Path, table: pd.DataFrame, lines: Lines, is_numbered: bool, keys: RowKeys
) -> None:
    if [*map(fold_name, lines.cells)] == [ROW] and not is_numbered and not keys.is_id_given:
        raise InputError(
            f"the column {ROW!r} of {path} may hold row numbers, or the data's own column "
            f"{ROW!r}: pass --id {ROW} for the latter, or else rename it in the data"
        )
    if lines.cells or is_numbered:
        return
    if keys.id_column is not None and len(table.columns):
        find_column(table, keys.id_column, path)  # which raises, and lists the file's columns
    if len(table) != keys.n_rows:
        raise InputError(
            f"{path} has {len(table)} rows, and the data {keys.n_rows}: join them with --id, "
            f"or by a column {ROW!r}"
        )


def _how_joined(path: Path, lines: Lines, join: Join, is_numbered: bool) -> str:
    if not lines.cells:
        way = "by row numbers alone" if is_numbered else "in order"
        return f"{path.name} is joined {way}, which is right only if no row has moved since"
    moved = f"; {join.n_moved:,} of its rows are elsewhere in the data" if join.n_moved else ""
    return f"{path.name} is joined by {listed(lines.cells)}{moved}"
