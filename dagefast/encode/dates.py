"""Dates as people type them."""

import re
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"([ T,]+(at )?\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d:?(\d\d)?)?)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}{_TIME}", re.I)
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.])(\d{{1,2}})\2(\d{{4}}|\d\d){_TIME}", re.I)
_WORDED = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{1,2}}(st|nd|rd|th|\.)?[- ]{_MONTH}|{_MONTH} \d{{1,2}}(st|nd|rd|th)?)"
    rf"[-, ]+(\d{{4}}|\d\d){_TIME}",
    re.I,
)


def looks_like_date(text: str) -> bool:
    return any(form.fullmatch(text) for form in (_YEAR_FIRST, _YEAR_LAST, _WORDED))


def day_comes_first(texts: Iterable[str]) -> tuple[bool, str | None]:
    """What the cells show; or else a guess, and a cell that can be read both ways."""
    found = [each for each in map(_YEAR_LAST.fullmatch, texts) if each]
    days_first = any(int(each[1]) > 12 for each in found)
    if days_first != any(int(each[3]) > 12 for each in found):
        return days_first, None
    if all(each[2] == "." for each in found):  # nobody writes the month first with dots
        return True, None
    return False, next((each[0] for each in found if int(each[1]) != int(each[3])), None)


def parse_dates(texts: "pd.Index[str]", day_first: bool) -> np.ndarray:
    """Seconds since 1970, with NaN for a text that is no date. Without a zone, a time is UTC."""
    cells = texts.to_numpy(dtype=object)
    seconds = in_seconds(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))
    for at in np.flatnonzero(np.isnan(seconds)):
        if looks_like_date(cells[at]):
            with warnings.catch_warnings(action="ignore"):  # of a cell in the other order
                first = day_first and not _YEAR_FIRST.fullmatch(cells[at])
                moment = pd.to_datetime(cells[at], dayfirst=first, errors="coerce", utc=True)
            seconds[at] = np.nan if pd.isna(moment) else moment.timestamp()
    return seconds


def in_seconds(moments: pd.DatetimeIndex) -> np.ndarray:
    since = moments - pd.Timestamp(0, tz="UTC").as_unit("s")
    return np.array(since.total_seconds(), dtype=np.float64)
