"""Parses numbers as people type them: with decimal commas, grouped thousands, a sign or a unit."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

DecimalMark = Literal[".", ","]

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
