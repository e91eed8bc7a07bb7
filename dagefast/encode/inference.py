"""Infers what each column of a data frame holds, and how its numbers and dates are spelled.

docs/reference/inputs.md gives the rules.
"""

import re
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import accumulate, compress, islice
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from dagefast.encode import Kind, parsing
from dagefast.encode.cells import (
    as_arrow,
    as_list,
    evenly_spaced,
    factorize_texts,
    fold_case,
    is_dictionary,
    is_missing_word,
    is_numpy_number,
    is_quantity,
    normalize_text,
    read_quantities,
    unreadable,
)
from dagefast.encode.columns import UNINFORMATIVE, Column, ColumnHints, Ready
from dagefast.encode.image_files import DATA_URL, SUFFIXES
from dagefast.encode.parsing import DecimalMark
from dagefast.encode.words import UNSPACED, find_parts
from dagefast.exceptions import DagefastWarning, InputError

Counts = Mapping[str, int]  # how many cells hold each text

_MIN_MATCHING = 0.9  # the fraction of filled cells that must be of a kind for the column to be
# Or else of its distinct cells, if those are many: a few words, such as #DIV/0! or "pending", may
# stand in for any number of values.
_MIN_MATCHING_VALUES, _MIN_VALUES = 0.75, 12
_MIN_WITH_DIGITS = 0.5  # below this fraction of sampled cells, no numbers are parsed
_MIN_ROWS_FOR_IDENTIFIER = 20  # in fewer rows, the cells may all differ by chance
_FIRST_VALUES = 8
_OBJECT = np.dtype(object)
# Free text has several words a cell and seldom repeats. Longer cells may repeat, if there are still
# too many distinct ones for categories.
_MIN_TEXT_WORDS = 1.5
_MIN_REPEATING_TEXT_WORDS = 4
_MAX_LONG_CATEGORIES = 100
_MIN_LISTS = 20  # with more distinct lists, their items tell more than each whole one
_IS_LIST = re.compile(r"\w.*[,;|/].*\w").search
_MIN_DAYS_FOR_WEEKDAY = 14  # in fewer, the day of the week would only repeat the date
_STARTS_LIKE_NUMBER = re.compile(r".{0,5}\d")  # after a sign, a bracket or a currency, if any
# Among few values: <=50K and >50K, or 4 and 5more.
_IS_OPEN_RANGE = re.compile(r"^[<>≤≥]|\d\D?[-+]$|\d\D*(more|less|plus)$").search
_SPACED_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_ID_NAME = re.compile(r"(^|[\W_])((?i:id|uuid|key))$|[a-z]I[dD]$|^(?i:row\W?names?|unnamed: 0)$")


def describe_columns(
    frame: pd.DataFrame, hints: ColumnHints | None = None, ready: Ready | None = None
) -> list[Column]:
    """Infer each column's kind, and how its cells are to be parsed.

    `ready` gains the numbers that were parsed on the way.
    """
    hints, ready = hints or ColumnHints(), {} if ready is None else ready
    names, dtypes = [str(name) for name in frame.columns.tolist()], frame.dtypes.tolist()
    texts = [
        i for i, dtype in enumerate(dtypes) if dtype == _OBJECT and names[i] not in hints.kinds
    ]
    ready |= parsing.parse_plain_columns(frame, texts if hints.decimal_mark != "," else [])
    described = []
    for i, (name, dtype) in enumerate(zip(names, dtypes, strict=True)):
        if i in ready:
            column = _as_plain_numbers(name, ready[i])
        elif is_numpy_number(dtype) and name not in hints.kinds:
            column = Column(name, "number")
            if hints.is_file and dtype.kind != "b" and cast(Any, frame.iat[0, i]) % 1 == 0:
                column = _as_plain_numbers(name, frame.iloc[:, i].to_numpy())
        else:
            column, ready[i] = _describe(name, frame.iloc[:, i], hints)
        described.append(column)
    has_commas = any(column.decimal_mark == "," for column in described)
    if hints.decimal_mark is None and (has_commas or hints.refuse_ambiguous_marks):
        _resolve_decimal_marks(frame, described, hints, ready)
    return described


def _describe(name: str, cells: "pd.Series[Any]", hints: ColumnHints) -> tuple[Column, Any]:
    """Try the kinds in turn: a typed quantity, vectors, numbers, dates, and then words.

    Also return the numbers, where they are those that `frames` would read.
    """
    kind, dtype = hints.kinds.get(name), cells.dtype
    if kind in ("identifier", UNINFORMATIVE):
        return Column(name, kind), None
    if types.is_complex_dtype(dtype):
        raise InputError(f"Complex data not supported: the column {name!r} holds complex numbers")
    if kind in (None, "date" if dtype.kind == "M" else "number") and is_quantity(dtype):
        values = read_quantities(cells)
        if dtype.kind == "M":
            return _with_cycles(Column(name, "date"), values), values
        if dtype.kind == "m":
            return Column(name, "number", unit=parsing.DURATION), values
        return _as_plain_numbers(name, values if hints.is_file and not kind else values[:0]), values
    if kind in (None, "vector") and (width := parsing.vector_width(name, cells, bool(kind))):
        return Column(name, "vector", width=width), None
    if kind == "vector":
        raise InputError(f"the column {name!r} holds no vectors of one length, such as [0.1, 0.2]")

    text = as_arrow(cells)
    is_declared = isinstance(dtype, pd.CategoricalDtype) or is_dictionary(dtype)
    if is_declared and (not hints.is_file or len(text.unique()) <= _MAX_LONG_CATEGORIES):
        kind = kind or "category"
    if kind is None and hints.decimal_mark != ",":
        numbers = parsing.parse_plain_numbers(text)
        if numbers is not None and not np.isnan(numbers).all():
            return _as_plain_numbers(name, numbers), numbers
    sample = evenly_spaced(text.filter(np.asarray(pc.binary_length(text)) > 0))
    examples = _without_missing(_counts(*factorize_texts(sample)))
    if kind == "date" or (kind is None and _are_dates(examples, hints.day_first is None)):
        return _as_dates(name, text, hints.day_first)
    return _describe_values(name, text, kind, examples, hints.decimal_mark), None


def _describe_values(
    name: str, text: pa.Array, kind: Kind | None, examples: Counts, mark: DecimalMark | None
) -> Column:
    """Judge a column by its distinct texts: as numbers that people have typed, or as words."""
    codes, texts = factorize_texts(text)
    counts = _counts(codes, texts)
    filled = _without_missing(counts)
    if not filled and kind is None:
        return Column(name, "empty")
    has_digits = kind is None and any(
        _fraction(each, _STARTS_LIKE_NUMBER.match) >= _MIN_WITH_DIGITS
        for each in (examples, dict.fromkeys(examples, 1))
    )
    are_ranges = len(filled) < _MIN_VALUES and any(map(_IS_OPEN_RANGE, filled))
    if kind == "number" or (has_digits and not are_ranges):
        column, numbers = _as_numbers(name, texts, counts, mark)
        read = dict(compress(counts.items(), ~np.isnan(numbers)))
        if kind or _are_most(read, filled):
            if not kind and _is_identifier(name, numbers[codes]):
                return Column(name, "identifier")
            _warn_of_partial_unit(column, filled)
            return column
        _refuse_two_decimal_marks(name, filled)
    inferred = kind or _kind_of_words(examples or dict.fromkeys(filled, 1), filled)
    has_many = not kind and inferred == "category" and len(filled) > _MIN_LISTS
    if inferred == "parts" or (has_many and _fraction(examples, _IS_LIST) > 0.5):
        parts = find_parts(np.array(texts, object)[codes].tolist())
        if inferred == "parts" or 0 < 2 * len(parts) <= len(filled):
            return Column(name, "parts" if parts else "identifier", parts)
    return _as_categories(name, counts, text) if inferred == "category" else Column(name, inferred)


def _as_plain_numbers(name: str, numbers: np.ndarray) -> Column:
    return Column(name, "identifier" if _is_identifier(name, numbers) else "number")


def _as_dates(name: str, text: pa.Array, given: bool | None) -> tuple[Column, np.ndarray]:
    day_first = parsing.find_day_order(name, text, given)
    seconds = parsing.parse_dates(text, day_first=bool(day_first))
    n_unparsed = int(unreadable(text, seconds).sum())
    column = Column(name, "date", n_unparsed=n_unparsed, day_first=day_first)
    return _with_cycles(column, seconds), seconds


def _with_cycles(column: Column, seconds: np.ndarray) -> Column:
    """Add the hour where it varies, and the day of the week unless the dates are whole months."""
    seconds = seconds[~np.isnan(seconds)]
    if not len(seconds) or np.ptp(seconds) < parsing.DAY:
        return column
    some = evenly_spaced(seconds)
    days = (some // parsing.DAY).astype("datetime64[D]")
    has_days = np.ptp(seconds) >= _MIN_DAYS_FOR_WEEKDAY * parsing.DAY
    has_days = has_days and (days != days.astype("datetime64[M]")).any()
    has_hours = np.ptp(some % parsing.DAY) > 3600  # local midnight moves by an hour in summer
    return replace(column, hour_weight=float(has_hours), weekday_weight=float(has_days))


def _counts(codes: np.ndarray, texts: list[str]) -> Counts:
    return dict(zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True))


def _without_missing(counts: Counts) -> Counts:
    return {text: count for text, count in counts.items() if not is_missing_word(text)}


def _fraction(counts: Counts, matches: Callable[[str], Any]) -> float:
    matching = sum(compress(counts.values(), map(matches, counts)))
    return matching / sum(counts.values()) if counts else 1.0


def _are_most(some: Counts, filled: Counts) -> bool:
    """Return whether enough of a column's cells are of a kind for the column to be."""
    if len(some) >= max(_MIN_VALUES, _MIN_MATCHING_VALUES * len(filled)):
        return True
    return sum(some.values()) >= max(_MIN_MATCHING * sum(filled.values()), 1)


def _are_dates(examples: Counts, may_be_versions: bool) -> bool:
    """Most columns of other things show that in their first few cells."""
    if not any(map(parsing.looks_like_date, islice(examples, _FIRST_VALUES))):
        return False
    texts = list(filter(parsing.looks_like_date, examples))
    if may_be_versions and parsing.look_like_versions(texts):
        return False
    seconds = parsing.parse_dates(pa.array(texts), day_first=False)  # 45-67-89 only looks like one
    return _are_most(
        {text: examples[text] for text in compress(texts, ~np.isnan(seconds))}, examples
    )


def _is_identifier(name: str, numbers: np.ndarray) -> bool:
    """Return whether the integers count the rows, or are distinct under a name like "user_id"."""
    if len(numbers) < _MIN_ROWS_FOR_IDENTIFIER or float(numbers[0]) % 1:
        return False
    counts_with_gaps = np.mean(np.diff(numbers) == 1) >= _MIN_MATCHING  # some rows were removed
    is_range = float(numbers.max()) - float(numbers.min()) == len(numbers) - 1
    if not (is_range or counts_with_gaps or _ID_NAME.search(name.strip())):
        return False
    return bool((numbers == numbers.round()).all()) and len(np.unique(numbers)) == len(numbers)


def _kind_of_words(examples: Counts, counts: Counts) -> Kind:
    """Tell image paths, free text, categories and cells that can only be split apart."""
    if _fraction(examples, _names_an_image) >= _MIN_MATCHING:
        return "image"
    n_cells = sum(counts.values())
    seldom_repeats = len(counts) > n_cells / 2
    if seldom_repeats and _has_words(examples, _MIN_TEXT_WORDS):
        return "text"
    if len(counts) > _MAX_LONG_CATEGORIES and _has_words(examples, _MIN_REPEATING_TEXT_WORDS):
        return "text"
    return "parts" if seldom_repeats and n_cells >= _MIN_ROWS_FOR_IDENTIFIER else "category"


def _names_an_image(text: str) -> bool:
    return text[-8:].lower().endswith(SUFFIXES) or text.startswith(DATA_URL)


def _has_words(counts: Counts, mean: float) -> bool:
    """Return whether the cells have at least this many words on average. Few long ones show it."""
    needed = mean * sum(counts.values())
    words = (count * len(_SPACED_WORD.findall(text)) for text, count in counts.items())
    return any(total >= needed for total in accumulate(words))


def _as_categories(name: str, counts: Counts, cells: pa.Array) -> Column:
    """Name each category by its commonest spelling.

    Only "" and "?" are missing, because words such as "None" are too often real categories.
    """
    spellings: dict[str, list[str]] = {}
    for text in sorted(counts.keys() - {"", "?"}, key=lambda text: (-counts[text], text)):
        spellings.setdefault(fold_case(text), []).append(text)
    names = [first for first, *others in spellings.values() if others or counts[first] > 1]
    if not names:
        return Column(name, "identifier")
    column = Column(name, "category", tuple(sorted(names, key=lambda text: (text.lower(), text))))
    others = sorted(set(as_list(cells.unique())) - set(names))
    known = (text for text in others if column.code_of(normalize_text(text)) >= 0)
    return replace(column, spellings=tuple(known))


def _as_numbers(
    name: str, texts: list[str], counts: Counts, given: DecimalMark | None
) -> tuple[Column, np.ndarray]:
    """Choose the decimal mark and unit that parse most cells. A tie ("3,250") takes the point."""
    weights = np.array([0 if is_missing_word(text) else counts[text] for text in texts])

    def read(mark: DecimalMark, unit: str) -> tuple[Column, np.ndarray]:
        numbers = parsing.parse_numbers(texts, mark, unit)
        n_unparsed = int(weights[np.isnan(numbers)].sum())
        return Column(name, "number", n_unparsed=n_unparsed, decimal_mark=mark, unit=unit), numbers

    plain = read(given or ".", "")
    if not plain[0].n_unparsed:
        return plain
    unit, _ = parsing.common_unit(texts)
    marks: tuple[DecimalMark, ...] = (given,) if given else (".", ",")
    readings = [plain, *(read(mark, unit) for mark in marks if unit or mark != marks[0])]
    readings += [read(".", parsing.DURATION)] if all(r[0].n_unparsed for r in readings) else []
    return min(readings, key=lambda reading: reading[0].n_unparsed)


def _refuse_two_decimal_marks(name: str, filled: Counts) -> None:
    """Files from two places may have been joined, whose numbers would else be taken for words."""
    by_point, by_comma = (~np.isnan(parsing.parse_numbers(filled, mark, "")) for mark in (".", ","))
    points, commas = (
        list(compress(filled, own)) for own in (by_point > by_comma, by_comma > by_point)
    )
    if points and commas and _are_most(dict(compress(filled.items(), by_point | by_comma)), filled):
        raise InputError(
            f"the column {name!r} has numbers with two decimal marks, such as {points[0]} and "
            f"{commas[0]}: save all rows with one. If they are no numbers, make it a category"
        )


def _warn_of_partial_unit(column: Column, texts: Collection[str]) -> None:
    if column.unit not in ("", parsing.DURATION) and parsing.common_unit(texts)[1]:
        problem = f"have the unit {column.unit!r}, and the others are taken to be in it too"
        if column.unit.endswith(parsing.SCALED):
            problem = "end in k, M or B, which are read as thousands, millions and billions"
        message = f"only some cells of the column {column.name!r} {problem}"
        warnings.warn(message, DagefastWarning, stacklevel=2)


def _resolve_decimal_marks(
    frame: pd.DataFrame, columns: list[Column], hints: ColumnHints, ready: Ready
) -> None:
    """Give a column that reads both ways, such as 1.234 and 850, the other columns' mark."""
    shown: set[DecimalMark] = set()
    ambiguous = {}
    for i, (column, dtype) in enumerate(zip(columns, frame.dtypes, strict=True)):
        if column.kind == "number" and not is_quantity(dtype):
            text = as_arrow(frame.iloc[:, i])
            own_mark, example = parsing.find_decimal_mark(text)
            if own_mark:
                shown.add(column.decimal_mark)
            else:  # where all are like 1.234, the two readings differ only in scale
                has_plain = any(
                    re.fullmatch(r"[^.,]*[1-9][^.,]*", cell) for cell in as_list(text.unique())
                )
                ambiguous[i] = example if has_plain else None
    for i, example in ambiguous.items():
        if example and len(shown) != 1 and hints.refuse_ambiguous_marks:
            raise InputError(
                f"the column {columns[i].name!r} holds numbers such as {example}, which may be a "
                "fraction or over a thousand: pass --decimal . or --decimal ,"
            )
    for i in ambiguous if shown == {","} else ():
        columns[i], ready[i] = replace(columns[i], decimal_mark=","), None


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
            mark, unsettled[i] = parsing.find_decimal_mark(as_arrow(frame.iloc[:, i]))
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
            day_first = parsing.find_day_order(
                column.name, texts, hints.day_first, column.day_first
            )
            columns[i] = replace(column, day_first=day_first)
            if hints.day_first is None and (example := parsing.day_comes_first(texts)[1]):
                doubts[column.name] = f"dates such as {example} are", "--dates"
    note = "in the column {!r}, {} read as in the rows before, or of the fit; else pass {}"
    return columns, {name: note.format(name, *doubt) for name, doubt in doubts.items()}


def _has_comma(frame: pd.DataFrame) -> bool:
    if all(dtype == "object" for dtype in set(frame.dtypes)):
        return "," in "".join(map(str, frame.to_numpy().flat))
    return any(pc.any(pc.match_substring(as_arrow(c), ",")).as_py() for _, c in frame.items())
