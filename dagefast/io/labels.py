"""Labels in a file's column or in a second file: which cells are labels, and of which rows.

The files that dagefast hands out have bookkeeping columns beside the data's: "row" and, in a
labeling folder's answers, three more. A column of the user's with such a name gets a prime.
"""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dagefast.core.labels import advise_on_marker, label_in_collection, nearest_class
from dagefast.encode.cells import TRUTH_VALUES, as_text, fold_name, without_invisible
from dagefast.exceptions import InputError
from dagefast.io.joins import UNKNOWN, Join, Lines
from dagefast.io.keys import (
    ROW,
    RowKeys,
    find_column,
    has_column,
    key_cells,
    respelled,
    row_numbers,
    with_unique_names,
)
from dagefast.io.predictions import drop_own_columns
from dagefast.utils.validation import listed

DEFAULT_LABEL = "label"  # the label column's name, where the user gives none
STEP = "labeling_step"  # answers that were given together have the same
COPY = "row_copy"  # the row's place among identical rows, from 0
WIDTH = "row_columns"  # in how many columns those were identical
BOOKKEEPING = ROW, STEP, COPY, WIDTH

_MARKERS = {"-1", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_MIN_CASED_LETTERS = 5  # from this many letters in both cases, the case is part of the class
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.0+|,00?)?|[-+]?\d\.\d{6,}e\+\d\d")


def read_labels(
    cells: Iterable[str],
    marker: str | None,
    declared: Sequence[str] = (),
    allow_others: bool = False,
) -> tuple[list[str], list[str]]:
    """Return each cell's class, or "" if it has none, and notes on what was decided.

    Empty cells are unlabeled, and so are those that equal `marker`. With neither, one usual marker
    such as -1 or NA is. Each of the `declared` classes is a class of its own, and no other is,
    unless `allow_others`.
    """
    cells = list(cells)
    counts, plain_counts = Counter(cells), Counter[str]()
    plain = _without_lists({cell: without_invisible(cell).strip() for cell in counts}, declared)
    for cell, count in counts.items():
        plain_counts[plain[cell]] += count
    spellings = _group_spellings(plain_counts, declared)
    usual = [key for key in spellings if key.casefold() in _MARKERS and key not in declared]
    if marker is not None:
        markers = [key for key in spellings if key.casefold() == _key(marker).casefold()]
    else:  # the commonest, though "None" is often a class; beside one class, so is -1
        doubtful = {"-1", "none", "null"} if len(spellings) - len(usual) < 2 else set()
        sure = [key for key in usual if key.casefold() not in doubtful]
        markers = sorted(sure, key=lambda key: key.casefold() == "none")[:1]
        markers = [] if "" in spellings and not declared else markers
    notes, class_of = [], {}
    for key, typed in spellings.items():
        name = "" if key in markers else typed[0]
        if declared and name and name not in declared and not allow_others:
            nearest = nearest_class(name, declared)
            raise InputError(
                f"the label {name!r} is not among the --classes; the nearest is {nearest!r}"
            )
        class_of.update(dict.fromkeys(typed, name))
        if marker is None and key in markers:
            notes.append(
                f"{typed[0]!r} is read as unlabeled; if it is a class, pass --unlabeled=''"
            )
        elif marker is None and key in usual and ("" in spellings or markers):
            notes.append(f"{name!r} is read as a class; if it is none, pass --unlabeled={name}")
        if name and len(typed) > 1:
            notes.append(f"the labels {str(typed)[1:-1]} are one class, {name!r}")
    return list(map({cell: class_of[plain[cell]] for cell in counts}.__getitem__, cells)), notes


def advise_on_classes(labels: Iterable[str]) -> list[str]:
    """Return a note if one of the classes of all rows may well mean "no label"."""
    advice = advise_on_marker(Counter(labels))
    return [f"{advice[1]}; if it means no label, pass --unlabeled={advice[0]}"] if advice else []


def accepted_labels(table: pd.DataFrame, position: int, notes: list[str]) -> "pd.Series[str]":
    """Return a column of labels, without those that Prodigy's column "answer" does not accept."""
    cells = as_text(table.iloc[:, position])
    if table.columns.tolist().count("answer") != 1 or cells.name == "answer":
        return cells
    is_refused = (verdicts := as_text(table["answer"])).isin(["reject", "ignore"])
    if not (is_refused | verdicts.isin(["accept", ""])).all():
        return cells
    if count := (is_refused & (cells != "")).sum():
        notes.append(f"{count:,} labels are left out, as their 'answer' is reject or ignore")
    return cells.where(~is_refused, "")


def _without_lists(plain: dict[str, str], declared: Sequence[str]) -> dict[str, str]:
    """Replace lists and objects by their one label. Beside other text, [0, 10] is an interval."""
    filled = {text for text in plain.values() if text and text.casefold() not in _MARKERS}
    are_lists = all(text[0] + text[-1] in ("[]", "{}") for text in filled)
    for cell, text in plain.items():
        is_collection = are_lists or re.match(r"\{|\[\s*(\]|['\"])", text)
        if is_collection and text in filled and text not in declared:
            literal = re.sub(r"(?<=: )(true|false)\b", lambda word: word[0].title(), text)
            value = text
            with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
                value = ast.literal_eval(re.sub(r"(?<=[^\s,[])' '", "', '", literal))
            label = label_in_collection(value)
            plain[cell] = "" if label is None else str(label).strip()
    return plain


def _key(text: str) -> str:
    """Return the text with its spaces and Unicode form normalised, and 1.0 as 1."""
    key = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").split())
    is_whole = _WHOLE.fullmatch(key) and (number := float(key.replace(",", "."))).is_integer()
    return str(int(number)) if is_whole else key


def _group_spellings(counts: Counter[str], declared: Sequence[str]) -> dict[str, list[str]]:
    """Group spellings that agree in `_key` but for case: the declared or commonest first."""
    letters = {text for text in counts if len(text) == 1 and text.islower()}
    is_case_sensitive = sum(letter.upper() in counts for letter in letters) >= _MIN_CASED_LETTERS
    groups = {name: [name] for name in declared}
    folded = Counter(_key(name).casefold() for name in declared)
    known = {key: name for name in declared if folded[key := _key(name).casefold()] == 1}
    for text, _ in counts.most_common():
        if text not in declared:
            key = _key(text) if is_case_sensitive else _key(text).casefold()
            groups.setdefault(known.get(key, key), []).append(text)
    return groups


def as_known_classes(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Map a second file's labels to the first's classes of the same value.

    A spreadsheet saves 007 as 7. Where each side has only truth values, 1 and yes are True too.
    """
    names, known = set(names) - {""}, set(known) - {""}
    values = {n: float(n) for n in names | known if re.fullmatch(r"\d+(\.\d+)?", n)}
    truths = {n: TRUTH_VALUES.get(n.casefold(), values.get(n)) for n in names | known}
    by_value: dict[float | None, list[str]] = {}
    for name, value in (truths if {*truths.values()} <= {0, 1} else values).items():
        by_value.setdefault(value, []).append(name)
    pairs = [sorted(pair, key=names.__contains__) for pair in by_value.values() if len(pair) == 2]
    return {new: old for old, new in sorted(pairs) if old not in names and new not in known}


def as_classes(names: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """Map each of these labels to the class that it spells, or else to itself."""
    names = list(set(names))
    plain, _ = read_labels(names, "", classes, allow_others=True)
    respelled = as_known_classes(plain, classes)
    return {name: respelled.get(own, own) for name, own in zip(names, plain, strict=True)}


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
    copies = np.where((widths >= 0) & (widths <= n_known), copies, -1)
    return Lines(cells, keys.places(numbers), copies)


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
        name = (
            subject(line)
            if keys.id_column in lines.cells
            else f"the row {keys.number(join.rows[line])}"
        )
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
