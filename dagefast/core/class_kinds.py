"""Refuses labels that are no classes: measurements, and lists of tags."""

import re
from collections.abc import Mapping

import numpy as np

from dagefast.exceptions import InputError

_NUMBER = re.compile(
    r"[$€£¥]?\s?([-+]?\d[\d,]*(?:[.\s']\d{3})*(?:[.,]\d+)?)\s?(?:[$€£%]|[a-z]{1,3}|[A-Z]{3})?"
)
_SEPARATOR = re.compile(r"\s*[,;|#]\s*")
# Numbers are measurements from so many distinct ones on, if most labels have a value of their own.
_MIN_VALUES = 12
# Whole numbers may well be the codes of many classes: up to this one, or in a range that they fill.
_MAX_CODE, _MAX_RANGE_PER_VALUE = 1000, 5


def require_classes(counts: Mapping[str, int], way_out: str) -> None:
    """Take each label's count. `way_out` says how to declare that they are classes."""
    if _are_measurements(counts):
        examples = ", ".join(list(counts)[:3])
        raise InputError(
            f"the labels look like measurements ({len(counts):,} values such as {examples}), and "
            f"dagefast does no regression: group them into a few classes. {way_out}"
        )
    if example := _list_of_tags(counts):
        raise InputError(
            f"the labels look like lists of tags, such as {example!r}, but a row has one class: "
            f"keep one tag for each row, or fit each tag on its own. {way_out}"
        )


def _are_measurements(counts: Mapping[str, int]) -> bool:
    if len(counts) < _MIN_VALUES or 2 * len(counts) <= sum(counts.values()):
        return False
    numbers = [match[1] for match in map(_NUMBER.fullmatch, counts) if match]
    if len(numbers) < 0.9 * len(counts):
        return False
    if not all(re.fullmatch(r"\d+(\.0+)?", number) for number in numbers):
        return True
    values = np.array(numbers, float)
    return bool(values.max() > _MAX_CODE and np.ptp(values) > _MAX_RANGE_PER_VALUE * len(values))


def _list_of_tags(counts: Mapping[str, int]) -> str | None:
    """A tag also stands alone, or at another place. The parts of "Adult, male" do neither."""
    parts = {name: _SEPARATOR.split(name) for name in counts if not _NUMBER.fullmatch(name)}
    places: dict[str, set[int]] = {}
    for each in parts.values():
        for place, part in enumerate(each):
            places.setdefault(part, set()).add(place if len(each) > 1 else -1)
    lists = [name for name, each in parts.items() if len(each) > 1 and all(each)]
    of_tags = [name for name in lists if all(len(places[part]) > 1 for part in parts[name])]
    return of_tags[0] if len(of_tags) >= max(2, len(lists) / 3) else None
