"""Parses numbers, dates and vectors as people type them and as programs print them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dagefast.encode.cells import (
    MISSING_WORDS,
    as_list,
    evenly_spaced,
    factorize_texts,
    is_missing_word,
    read_quantities,
)
from dagefast.exceptions import InputError
from dagefast.matrix import row_blocks
from dagefast.utils.validation import as_input_error

DecimalMark = Literal[".", ","]

_USUAL_MISSING_WORDS = pa.array([*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "None"])
_PLAIN_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MAY_BE_NUMBER = re.compile(r"(?i)[-+]?([\d.]+(e[-+]?\d+)?|inf(inity)?)").fullmatch
_MIN_COLUMNS_TOGETHER = 32
_FIRST_CELLS = 8  # most columns of words are known to hold no numbers from these

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
_CURRENCY = (
    r"[A-Z]{0,2}\$|[£¥\u20a0-\u20c0]|Rs\.?|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL|SEK|NOK|DKK|PLN"
)
_WITH_UNIT = re.compile(
    rf"({_CURRENCY})? ?([-+]?\d[\d.,' ]*?) ?([^\d\s.,:/-][^\d\s]{{0,5}}|[a-z/]*m[23])?"
)
_UNIT = re.compile(
    rf"[(\[].*[)\]]|.*[%°µμ²³].*|\w{{1,4}}/\w{{1,4}}|{_CURRENCY}|(?i:[kmcdn]?(m|g|l|s|w|wh|j|v|pa|hz|mol)"
    r"|h|hr|min|sec|y|yr|in|ft|lb|oz|t|k|c|f|ppm|ppb|psi|bar|hpa|db|deg|mmhg|bpm|rpm|mph|kcal|pct"
    r"|percent|count|unit|(milli|centi|kilo)?(gram|met(er|re)|lit(er|re))|year|day|hour|minute|second)s?"
)
_MAGNITUDES = {"k": 3, "K": 3, "M": 6, "B": 9, "bn": 9}
# Ends the unit of a column in which only some cells have one of these, such as 51k beside 380.
SCALED = "×"
DURATION = "duration"  # the unit of a column of lengths of time, which are read as seconds

_DURATION = re.compile(
    r"-?(\d+ days?,? \+?)?\d+:\d\d(:\d\d(\.\d+)?)?|-?P[\dDTHMSW.]{2,}"
    r"|(\d[\d.]* ?(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) ?)+"
)
# As accountants write a loss: (50), $(50), (50) €, 50- and 50 DR. A credit, 50 CR, is positive.
_LOSS = re.compile(r"([^\d(]{0,4})\((.*)\)(\D{0,4})|(.*\d.*?) ?(?:-|D[Rr]\.?|dr)")
_CREDIT_OR_BOUND = re.compile(r"^(?:[<>]=?|[≤≥~≈]) ?| ?(?:\+|C[Rr]\.?|cr)$")

_AMBIGUOUS = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"  # its mark may be decimal, or group thousands
_SHOWS_COMMA = r"^[^,]*\d,\d+\D*$|^[^,]*\d\.\d{3}\.\d{3}\D*$"
_SHOWS_POINT = r"^[^.]*\.\d+([eE][-+]?\d+)?\D*$|^[^.]*\d,\d{3},\d{3}\D*$"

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

_MIN_MATCHING = 0.9  # the fraction of filled cells that must be vectors of one length
_MIN_BARE_INTEGERS = 8  # fewer may be a telephone number, or the groups of one large number
_PUNCTUATION = re.compile(r"\bdtype=[\w.]+|\b(np\.\w+|array|tensor)\(|[][(){},;]")
_STARTS_LIKE_VECTOR = re.compile(
    r"\s*([\[({]|array\(|tensor\(|[-+.\de]+[,; ]+[-+.\d]+[,; .])"
).match
_IS_ONE_NUMBER = re.compile(r"-?\d+(\.\d+)?").fullmatch
_IS_CUT = re.compile(r"[^a-df-z]*\d\.?[,\s]+(\.\.\.|\u2026)[,\s]+[-\d]").match


def parse_plain_numbers(text: pa.Array) -> np.ndarray | None:
    """Parse cells that are all missing or numbers as a program writes them, or else return None.

    This is the fast path before `parse_numbers`.
    """
    first = (cell.strip() for cell in text[:_FIRST_CELLS].to_pylist() if cell)
    if any(not _MAY_BE_NUMBER(cell) and not is_missing_word(cell) for cell in first):
        return None
    with suppress(pa.ArrowInvalid):
        if pc.min(pc.binary_length(text)).as_py():  # a cast that fails is slow to do so
            return np.asarray(text.cast(pa.float64()))
    text = pc.ascii_trim_whitespace(text)
    is_missing = pc.is_in(text, _USUAL_MISSING_WORDS)
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.if_else(is_missing, None, text).cast(pa.float64()))
    return None


def parse_plain_columns(frame: pd.DataFrame, positions: list[int]) -> dict[int, np.ndarray]:
    """Parse many columns of Python's strings together, which spares a wide table a cost for each.

    Return the numbers of those columns that are plain, by their positions. Of a few, return none.
    """
    parsed: dict[int, np.ndarray] = {}
    is_wide = len(positions) >= _MIN_COLUMNS_TOGETHER
    for span in row_blocks(len(positions), len(frame)) if is_wide else ():
        cells = frame.iloc[:, positions[span]].to_numpy().T
        try:
            text = pa.array(cells.ravel(), pa.large_string(), from_pandas=True)
        except (pa.ArrowException, UnicodeError):  # some cell is no text
            continue
        is_plain: Any = np.ones(len(cells), bool)
        if (numbers := parse_plain_numbers(text)) is None:
            text = pc.ascii_lower(pc.ascii_trim_whitespace(text.fill_null("")))
            is_number = pc.match_substring_regex(text, _PLAIN_NUMBER)
            is_read = pc.or_(is_number, pc.is_in(text, pa.array(MISSING_WORDS, text.type)))
            is_plain = np.asarray(is_read).reshape(cells.shape).all(axis=1)
            numbers = np.asarray(pc.if_else(is_number, text, None).cast(pa.float64()))
        pairs = zip(positions[span], numbers.reshape(cells.shape), strict=True)
        parsed.update(
            compress(pairs, is_plain & ~np.isnan(numbers.reshape(cells.shape)).all(axis=1))
        )
    return parsed


def looks_like_unit(text: str) -> bool:
    """Return whether a text is a common unit, or anything in brackets."""
    return bool(_UNIT.fullmatch(text.strip()))


def common_unit(texts: Iterable[str]) -> tuple[str, bool]:
    """Return the cells' one unit or currency sign, or "", and whether some number lacks it.

    A per cent sign is a unit only beside bare numbers, which are then percentages too.
    """
    matches = filter(None, (_WITH_UNIT.fullmatch(_without_sign(text)[1]) for text in texts))
    units = {(match[1] or "", match[3] or "") for match in matches if match[0].strip("0.,")}
    prefixes, suffixes = ({unit[side] for unit in units} for side in (0, 1))
    if len(prefixes) == 1 < len(suffixes) and suffixes <= {"", *_MAGNITUDES}:
        return prefixes.pop() + SCALED, True
    names = {prefix + suffix for prefix, suffix in units} - {""}
    is_partial = ("", "") in units
    return names.pop() if len(names) == 1 and (is_partial or names != {"%"}) else "", is_partial


def find_decimal_mark(text: pa.Array) -> tuple[DecimalMark | None, str | None]:
    """Return the decimal mark that most cells show, or None and any cell that reads both ways."""
    is_ambiguous = pc.match_substring_regex(text, _AMBIGUOUS)
    clear = text.filter(pc.invert(is_ambiguous))
    commas, points = (
        pc.match_substring_regex(clear, form).true_count for form in (_SHOWS_COMMA, _SHOWS_POINT)
    )
    if commas or points:
        return "," if commas > points else ".", None
    return None, text.filter(is_ambiguous)[0].as_py().strip() if len(clear) < len(text) else None


def parse_numbers(texts: Iterable[str], mark: DecimalMark, unit: str) -> np.ndarray:
    """Return float64 numbers, with NaN for a text that is no number with this mark and unit.

    Unless % is the unit, 35% is 0.35, as a spreadsheet has it. A bound such as <0.5 is 0.5.
    """
    cells = np.fromiter(texts, dtype=object)
    numbers = np.array(pd.to_numeric(cells, errors="coerce"), np.float64)
    if unit == DURATION:
        is_timed = np.array([bool(_DURATION.fullmatch(text)) for text in cells], bool)
        clocks = [text + ":00" * (text.count(":") == 1) for text in cells[is_timed]]
        clocks = [text.replace("d", "D") if "day" not in text else text for text in clocks]
        numbers[is_timed] = pd.to_timedelta(clocks, errors="coerce").total_seconds()
        return numbers
    needs_rewriting = np.isnan(numbers) | (mark == ",")
    plain = np.array([_to_plain(text, mark, unit) for text in cells[needs_rewriting]], dtype=object)
    numbers[needs_rewriting] = pd.to_numeric(plain, errors="coerce")
    return numbers


def _without_sign(text: str) -> tuple[str, str]:
    """Return "-" or "", and the rest of the text."""
    text = _CREDIT_OR_BOUND.sub("", text.replace("\N{MINUS SIGN}", "-"))
    if loss := _LOSS.fullmatch(text):
        return "-", "".join(filter(None, loss.groups()))
    return ("-", text[1:].lstrip()) if text.startswith("-") else ("", text)


def _to_plain(text: str, mark: DecimalMark, unit: str) -> str:
    """Rewrite a number as a program would write it."""
    bare_unit, exponent = unit.removesuffix(SCALED), ""
    sign, text = _without_sign(text.removesuffix(bare_unit).strip())
    if unit.endswith(SCALED) and (suffix := next(filter(text.endswith, _MAGNITUDES), "")):
        text, exponent = text.removesuffix(suffix), f"e{_MAGNITUDES[suffix]}"
    text = text.removeprefix(bare_unit).removesuffix(bare_unit).strip()
    if text.endswith("%") and not unit:
        text, exponent = text[:-1].strip(), "e-2"
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    elif mark == "," and "." in text:
        return ""
    return sign + text.replace(mark, ".") + exponent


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


def find_day_order(
    name: str, text: pa.Array, given: bool | None, known: bool | None = None
) -> bool | None:
    """Return whether the day comes first: as the dates show, or else as `given` or `known`."""
    shown, example = day_comes_first(text)
    day_first = next((order for order in (shown, given, known) if order is not None), None)
    if day_first is None and example:
        raise InputError(
            f"the column {name!r} holds dates such as {example}, in which the day or the "
            "month may come first: pass --dates dmy or --dates mdy (in Python, convert them "
            "with pandas.to_datetime)"
        )
    return day_first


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


class _Format(NamedTuple):
    pattern: str  # for strptime
    shift: int  # seconds that stand in it as plain text, such as a zone's name
    has_fraction: bool  # of a second, which strptime does not take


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


def as_vector(cell: Any) -> np.ndarray:
    """Return a list, an array or a text such as "[0.1, 0.2]" as a vector, and others as empty."""
    if isinstance(cell, str):
        cell = _PUNCTUATION.sub(" ", cell).replace("null", "nan").split()
    try:
        return np.asarray(cell if np.ndim(cell) == 1 else [], dtype=np.float64)
    except (TypeError, ValueError):
        return np.empty(0)


def vector_width(name: str, cells: "pd.Series[Any]", is_declared: bool) -> int:
    """Return the length that nearly all of a column's filled cells have as vectors, or else 0."""
    first = cells.array[0]
    if type(first) is str and not is_declared and (_IS_ONE_NUMBER(first) or looks_like_date(first)):
        return 0
    rows = np.flatnonzero(~np.asarray(cells.array.isna()))
    sample = np.asarray(cells.array.take(evenly_spaced(rows)), object).tolist()
    with as_input_error():  # a cell of nested lists that differ in length
        sample = [c for c in sample if (c != "" if type(c) is str else np.ndim(c) >= 0)]
    texts = [cell for cell in sample if isinstance(cell, str)]
    is_undeclared_text = len(texts) == len(sample) and not is_declared
    if is_undeclared_text and not any(map(_STARTS_LIKE_VECTOR, texts[:20])):
        return 0
    cut = [text for text in texts if _IS_CUT(_PUNCTUATION.sub(" ", text))]
    if 2 * len(cut) > len(sample):
        raise InputError(
            f"the vectors in the column {name!r} are cut short by '...', as in {cut[0][:50]!r}: "
            "save them as lists, by .tolist(), or in Parquet"
        )
    lengths = np.array([len(as_vector(cell)) for cell in sample])
    width = int(np.median(lengths)) if len(lengths) else 0
    if width < 2 or np.mean(lengths == width) < _MIN_MATCHING:
        return 0
    is_plain = is_declared or not texts or width >= _MIN_BARE_INTEGERS
    return width if is_plain or 2 * sum(map(_shows_a_vector, texts)) > len(texts) else 0


def _shows_a_vector(text: str) -> bool:
    """Tell a short vector from one number, such as 1 234.5 or the loss (1,234)."""
    return "[" in text or text.count(".") > 1 or ("(" in text and ", " in text)
