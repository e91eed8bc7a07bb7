"""Parses dates and times as people type them: one cell gives a format, and Arrow applies it."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import as_list, evenly_spaced, factorize_texts, read_quantities

DAY = 86_400  # seconds

# Hours ahead of UTC. Where a name has several meanings, it is the North American or European one.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2}
_ZONES |= {"eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "edt": -4, "est": -5}
_ZONES |= {"cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_MAX_FORMATS = 200  # in one column
_YEAR_1000 = -30_610_224_000  # %Y takes a year of two digits too, for one of the first century
_FRACTION = r"(?P<time>:\d\d:\d\d)[.,](?P<digits>\d+)"

# These patterns are for lower case. A group of one letter is named for its directive of strptime.
_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH = rf"(?P<b>(?:{_NAMES})(?:r?uary|ch|il|e|y|ust|tember|ober|ember)?)[a-z]*\.?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:(?P<Y>\d{4})|(?P<y>\d\d))"
_WEEKDAY = r"(?:(?:(?P<a>(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]*day)?)|[a-z]{3,9}),? )?"
_CLOCK = (
    r"(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d(?:[.,]\d+)?))? ?(?P<p>[ap]m)? ?"
    rf"(?P<zone>{'|'.join(_ZONES)})?(?P<z>[-+]\d\d:?(?:\d\d)?)?"
)
_TIME = rf"(?:[ t,:]+(?:at )?{_CLOCK})?"
_YEAR_LAST = rf"(?P<first>\d\d?)(?:[-/]|\. ?)(?P<then>\d\d?)(?:[-/]|\. ?){_YEAR}"
_FORMS = (
    rf"{_YEAR_LAST}{_TIME}",
    rf"(?P<Y>\d{{4}})[-/.年년] ?(?P<m>\d\d?)[-/.月월] ?(?P<d>\d\d?)[.日일]?{_TIME}",
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}[-/, ]*{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH} +{_DAY} {_CLOCK} ?{_YEAR}",
    rf"(?P<Y>\d{{4}})[- ]{_MONTH}[- ]{_DAY}{_TIME}",
    r"(?P<Y>(?:19|20)\d\d)[-/年](?P<m>0[1-9]|1[0-2])月?",
    r"(?P<m>0?[1-9]|1[0-2])/(?P<Y>(?:19|20)\d\d)",
    rf"{_MONTH}[- ](?P<Y>\d{{4}})",
    _CLOCK,
)


class _Format(NamedTuple):
    pattern: str  # for strptime
    shift: int  # seconds that stand in it as plain text, such as a zone's name
    has_fraction: bool  # of a second, which strptime does not take


def looks_like_date(text: str) -> bool:
    """Return whether the text is a date in digits or with an English month, a time, or both."""
    return (match := _match(text.lower())) is not None and int(match.groupdict().get("H") or 0) < 25


def look_like_versions(texts: list[str]) -> bool:
    """Return whether all are like 7.3.11, with no padding and no day past 12 to show a date."""
    return all(re.fullmatch(r"(1[0-2]|\d)\.(0|[1-9]\d?)\.\d\d?", text) for text in texts)


def day_comes_first(cells: pa.Array) -> tuple[bool | None, str | None]:
    """Return whether the day comes before the month, or None and any cell that reads both ways."""
    for some in (evenly_spaced(cells), cells):  # a sample mostly shows it
        parts = pc.extract_regex(some, rf"^\s*{_YEAR_LAST}")
        some, parts = some.filter(parts.is_valid()), parts.drop_null()
        first, then = (np.asarray(parts.field(name).cast(pa.int8())) for name in ("first", "then"))
        is_day, is_month = (bool(np.any((part > 12) & (part < 32))) for part in (first, then))
        if is_day != is_month:
            return is_day, None
    if pc.all(pc.match_substring_regex(some, r"^\s*\d+\.")).as_py():
        return True, None  # nobody writes the month first with dots
    return None, next((cell.as_py().strip() for cell in some.filter(first != then)), None)


def parse_dates(cells: pa.Array, *, day_first: bool) -> np.ndarray:
    """Return seconds since 1970, or NaN for a text that is no date. UTC is the default zone.

    A time without a date is on the first day of 1970.
    """
    codes: slice | np.ndarray = slice(None)
    if pc.string_is_ascii(cells).false_count:
        codes, texts = factorize_texts(cells)
        cells = pa.array(texts, pa.string())
    cells = pc.ascii_trim_whitespace(cells)
    seconds = np.full(len(cells), np.nan)
    is_iso = np.asarray(pc.utf8_is_digit(pc.utf8_slice_codeunits(cells, 0, 4)))
    iso = pd.to_datetime(as_list(cells.filter(is_iso)), format="ISO8601", errors="coerce", utc=True)
    seconds[is_iso] = read_quantities(pd.Series(iso))

    rows = np.flatnonzero(np.isnan(seconds) & (np.asarray(pc.binary_length(cells)) > 0))
    cells, tried = pc.ascii_lower(cells.take(rows)), {None}
    for order in (day_first, not day_first):  # a day past 12 may stand in either place
        while len(tried) < _MAX_FORMATS:
            forms = (_format_of(cell.as_py(), order) for cell in cells)
            if (form := next((form for form in forms if form not in tried), None)) is None:
                break
            tried.add(form)  # type: ignore[arg-type]
            seconds[rows] = _apply(form, cells)
            is_left = np.isnan(seconds[rows])
            rows, cells = rows[is_left], cells.filter(is_left)
    return seconds[codes]


def cycle_of(seconds: np.ndarray, name: str) -> np.ndarray:
    """Return the "hour" from noon or the "weekday" from Thursday, the middles of their cycles."""
    days = np.floor(seconds / DAY)
    return (seconds - DAY * days) / 3600 - 12 if name == "hour" else (days + 3) % 7 - 3


def _match(text: str) -> re.Match[str] | None:
    forms = _FORMS if re.search(r"\d", text) else ()
    return next(filter(None, (re.fullmatch(form, text, re.ASCII) for form in forms)), None)


def _format_of(text: str, day_first: bool) -> _Format | None:
    if (match := _match(text)) is None:
        return None
    parts = {name: part for name, part in match.groupdict().items() if part}
    directives = {name: f"%{name}" for name in parts if len(name) == 1}
    if "first" in parts:
        directives |= {"first": "%d", "then": "%m"} if day_first else {"first": "%m", "then": "%d"}
    shift, hour = -3600 * _ZONES[parts.get("zone", "utc")], int(parts.get("H", 0))
    if "p" in parts and 1 <= hour <= 12:
        directives["H"] = "%I"
    elif "p" in parts or hour > 23:  # as in 13:00 pm or 24:00, which strptime would not take
        shift += 3600 * (hour or 12 * (parts["p"] == "pm"))
        del directives["H"]
    if "Y" not in parts and "y" not in parts:
        shift += 25_567 * DAY  # from strptime's year 1900
    for name in sorted(directives, key=match.start, reverse=True):
        text = text[: match.start(name)] + directives[name] + text[match.end(name) :]
    return _Format(text, shift, has_fraction=len(parts.get("S", "")) > 2)


def _apply(form: _Format, cells: pa.Array) -> np.ndarray:
    seconds = np.full(len(cells), float(form.shift))
    if form.has_fraction:
        digits = pc.extract_regex(cells, _FRACTION).field("digits")
        seconds += np.asarray(pc.utf8_replace_slice(digits, 0, 0, "0.").cast(pa.float64()))
        cells = pc.replace_substring_regex(cells, _FRACTION, r"\1")
    seconds += np.asarray(pc.strptime(cells, form.pattern, "s", True).cast(pa.int64()), np.float64)
    return np.where(seconds < _YEAR_1000, np.nan, seconds)
