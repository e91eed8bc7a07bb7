"""Compares two columns by their values, since a program that saves a table spells it anew.

A spreadsheet turns 007 into 7, 0.123456789012 into 0.123456789, True into TRUE and 2024-01-05 into
1/5/2024, and pandas turns 7 into 7.0 and NA into an empty cell.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode import dates, numerals
from dagefast.encode.cells import MISSING_WORDS, as_list, parse_plain_numbers

_SAME_WORDS = {**dict.fromkeys(MISSING_WORDS, ""), "true": "1", "false": "0"}
_SIGNS = r"^[$€£] ?| ?[$€£%]$"
_NUMBER = r"^[-+(]?[\d.,' ]*\d[.,]?([eE][-+]?\d+)?\)?$"
_LAST_DIGITS = r"[.,](?P<fraction>\d+)(?:[eE]\+?(?P<exponent>-?\d{1,3}))?\)?$"
# Relative errors. A spreadsheet keeps six digits or more, and pandas' parser loses the last few.
_MAX_ERROR, _MIN_ERROR = 5e-6, 1e-12
_MAX_DATE_CHARACTERS = 50
_WITHOUT_SECONDS = r"(^|[ T])\d\d?:\d\d( ?[aApP][mM])?$"


class _Values(NamedTuple):
    """What some texts stand for: each is within `errors` of its value, or has the value NaN."""

    values: np.ndarray
    errors: np.ndarray


def value_codes(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each cell of both columns, which is equal where their values are."""
    encoded = [column.combine_chunks().dictionary_encode() for column in (ours, theirs)]
    texts = [_trimmed(each.dictionary) for each in encoded]
    codes = np.array(pa.concat_arrays(texts).dictionary_encode().indices, np.int64)
    for match in (_match_numbers, _match_dates):
        if (values := match(*texts)) is not None:
            has_value = ~np.isnan(values)
            codes[has_value] = codes.max() + 1 + pd.factorize(values[has_value])[0]
    first, second = (np.asarray(each.indices) for each in encoded)
    return codes[first], codes[len(texts[0]) + second]


def _trimmed(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_normalize(pc.replace_substring(texts, "\r\n", "\n"), "NFKD")
    texts = pc.utf8_trim_whitespace(texts)
    words = pc.index_in(pc.ascii_lower(texts), pa.array(_SAME_WORDS.keys(), texts.type))
    return pc.coalesce(pa.array(_SAME_WORDS.values(), texts.type).take(words), texts)


def _match_numbers(ours: pa.Array, theirs: pa.Array) -> np.ndarray | None:
    second = _numbers(theirs)
    if np.isnan(second.values).all():
        return None
    return _rounded_alike(_numbers(ours), second)


def _numbers(texts: pa.Array) -> _Values:
    values, errors = np.full(len(texts), np.nan), np.zeros(len(texts))
    texts = pc.replace_substring_regex(texts, _SIGNS, "")
    is_number = np.asarray(pc.match_substring_regex(texts, _NUMBER))
    texts = texts.filter(is_number)
    numbers = parse_plain_numbers(texts)
    if numbers is None:
        mark = numerals.find_decimal_mark(texts)[0] or "."
        numbers = numerals.parse_numbers(as_list(texts), mark, "")
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    digits = pc.extract_regex(texts, _LAST_DIGITS)
    exponents = pc.if_else(pc.equal(digits.field("exponent"), ""), "0", digits.field("exponent"))
    last_place = np.asarray(exponents.cast(pa.int64())) - pc.utf8_length(digits.field("fraction"))
    least = _MIN_ERROR * np.abs(numbers) * (numbers != numbers.round())
    rounding = np.clip(0.5 * 10.0 ** np.minimum(last_place, 300), least, _MAX_ERROR * abs(numbers))
    values[is_number], errors[is_number] = numbers, rounding * np.asarray(digits.is_valid())
    return _Values(values, errors)


def _match_dates(ours: pa.Array, theirs: pa.Array) -> np.ndarray | None:
    """A column that does not show whether the day comes first follows the other."""
    if np.isnan(_dates(theirs, day_first=False).values).all():
        return None
    shown = [dates.day_comes_first(texts)[0] for texts in (ours, theirs)]
    readings = []
    for guess in [order for order in shown if order is not None][:1] or [False, True]:
        first, second = (guess if order is None else order for order in shown)
        readings.append(_rounded_alike(_dates(ours, first), _dates(theirs, second)))
    return max(readings, key=lambda each: np.isin(each[len(ours) :], each[: len(ours)]).sum())


def _dates(texts: pa.Array, day_first: bool) -> _Values:
    seconds = np.full(len(texts), np.nan)
    is_short = np.asarray(pc.binary_length(texts)) <= _MAX_DATE_CHARACTERS
    may_be_date = is_short & ~np.asarray(pc.match_substring_regex(texts, _NUMBER + r"|^\D*$"))
    may_be_date |= np.asarray(pc.match_substring_regex(texts, r"^\d\d?\.\d\d?\.\d+( |$)"))
    seconds[may_be_date] = dates.parse_dates(texts.filter(may_be_date), day_first=day_first)
    # A time without seconds is any of those in its minute.
    errors = 29.5 * np.asarray(pc.match_substring_regex(texts, _WITHOUT_SECONDS))
    return _Values(seconds + errors, errors)


def _rounded_alike(ours: _Values, theirs: _Values) -> np.ndarray:
    """Return the values of both sides, each replaced by any that the other has rounded it to.

    A long integer that nothing was rounded from is NaN, since a float cannot tell it from the next.
    """
    sides = []
    for own, other, is_coarser in ((ours, theirs, np.greater_equal), (theirs, ours, np.greater)):
        values = np.where((own.errors == 0) & (np.abs(own.values) >= 2**53), np.nan, own.values)
        order = np.argsort(other.values)[: np.count_nonzero(~np.isnan(other.values))]
        if len(order):
            borders = other.values[order[1:]] / 2 + other.values[order[:-1]] / 2
            nearest = order[np.searchsorted(borders, own.values)]
            near, error = other.values[nearest], other.errors[nearest]
            is_within = (
                np.abs(own.values / 2 - near / 2) <= 0.5001 * error
            )  # halves cannot overflow
            is_rounded = is_within & (error > 0) & is_coarser(error, own.errors)
            values = np.where(is_rounded, near, values)
        sides.append(values)
    return np.concatenate(sides)
