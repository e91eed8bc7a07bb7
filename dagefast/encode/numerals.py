"""Numbers as people type them: with decimal commas, grouped thousands, or a unit in each cell."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

DecimalMark = Literal[".", ","]

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
_WITH_UNIT = re.compile(r"([$€£¥]?) ?([-+]?\d[\d.,' ]*?) ?([^\d\s.,:/-][^\d\s]{0,5})?")


def common_unit(texts: Iterable[str]) -> str:
    """The unit or currency sign that the cells carry, or "" if they carry several."""
    units = {found[1] + (found[3] or "") for found in map(_WITH_UNIT.fullmatch, texts) if found}
    units.discard("")
    return units.pop() if len(units) == 1 else ""


def evidence_of_mark(texts: "pd.Series[str]") -> tuple[bool, str | None]:
    """Whether some cell shows which mark is the decimal one; if not, a cell for which it matters.

    Where every cell is like 1.234, both readings are the same but for their unit.
    """
    both_ways = r"\D*[1-9]\d{0,2}[.,]\d{3}\D*"
    for part in (texts.iloc[:200], texts):  # the first few cells mostly settle it
        marked = part[part.str.contains(r"\d[.,]\d")]
        if not marked.str.fullmatch(both_ways).all():
            return True, None
    matters = 0 < len(marked) < texts.str.contains("[1-9]").sum()
    return False, marked.iloc[0].strip() if matters else None


def parse_numbers(texts: Iterable[str], mark: DecimalMark, unit: str) -> np.ndarray:
    """Float64, with NaN for a text that is no number in this convention."""
    cells = np.array(list(texts), dtype=object)
    numbers = np.array(pd.to_numeric(cells, errors="coerce"), np.float64)
    doubtful = np.isnan(numbers) | (mark == ",")
    plain = np.array([_plain(text, mark, unit) for text in cells[doubtful]], dtype=object)
    numbers[doubtful] = pd.to_numeric(plain, errors="coerce")
    return numbers


def _plain(text: str, mark: DecimalMark, unit: str) -> str:
    text = text.replace("\N{MINUS SIGN}", "-")
    if text[:1] + text[-1:] == "()":  # as accountants write a loss
        text = "-" + text[1:-1]
    if unit:
        text = text.replace(f"-{unit}", "-", 1)
        text = text.removeprefix(unit).removesuffix(unit).strip()
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    elif mark == "," and "." in text:
        return ""
    return text.replace(mark, ".")
