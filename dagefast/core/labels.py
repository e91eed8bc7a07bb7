"""A user's labels, list of classes, groups and priors: their checks, and their codes."""

import numbers
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from torch import Tensor

from dagefast.exceptions import DagefastWarning, InputError
from dagefast.ops.inputs import cupy_to_host
from dagefast.utils.validation import as_input_error

UNLABELED = -1
MAX_CLASSES = 10_000
# Values that often stand for "no label": words, PyTorch's ignore_index, and -1 in unsigned types.
_MARKER_WORDS = ("unknown", "unlabeled", "unlabelled", "unassigned", "-100", "255", "65535")


@dataclass(frozen=True)
class Labels:
    """The classes, and each row's class code."""

    classes: np.ndarray  # (c,) sorted
    codes: np.ndarray  # (n,) int64: an index in `classes`, or UNLABELED

    @property
    def counts(self) -> np.ndarray:
        """The number of labels of each class."""
        return np.bincount(self.codes[self.codes != UNLABELED], minlength=len(self.classes))

    def without_rows(self, rows: list[int]) -> "Labels":
        """Return the labels without those of `rows`, whose images cannot be read."""
        codes = self.codes.copy()
        codes[rows] = UNLABELED
        rest = Labels(self.classes, codes)
        if lost := self.classes[(rest.counts == 0) & (self.counts > 0)].tolist():
            raise InputError(f"no labeled image of the class {lost[0]!r} can be read")
        return rest

    def with_classes(self, is_kept: np.ndarray) -> "Labels":
        """Return the same labels, with only these classes."""
        return Labels(self.classes[is_kept], np.r_[is_kept.cumsum() - 1, UNLABELED][self.codes])


def split_labels(y: Any, unlabeled: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows have a label, and those labels in their plainest common type.

    None, NaN and "" never are labels, and nor is the marker `unlabeled`.
    """
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    y = as_vector(y)
    markers = ["", unlabeled, str(unlabeled)] if unlabeled is not None else [""]
    if isinstance(unlabeled, numbers.Integral):
        markers.append(f"{unlabeled}.0")
    if y.dtype.kind == "U":
        markers.append("nan")  # what np.array(["a", np.nan]) holds
    cells = pd.Series(y, dtype=object)
    is_labeled = ~(cells.isna() | cells.isin(markers)).to_numpy()
    given = y[is_labeled]
    if given.dtype == object and all(isinstance(v, numbers.Real | np.bool_) for v in given):
        given = np.array(given.tolist())
    return is_labeled, given


def label_in_collection(value: Any) -> Any:
    """Return the one label in a list or a mapping of scores, or None. Other values stay."""
    if isinstance(value, dict) and isinstance(value.get("choices"), list):  # Label Studio's
        value = value["choices"]
    elif isinstance(value, dict):
        value = [
            k for k, score in value.items() if not isinstance(score, int | float) or score > 0.5
        ]
    if not isinstance(value, list | tuple | set):
        return value
    if len(set(map(str, value))) > 1:  # annotators who agree give one
        raise InputError(
            f"a row has several labels, {str(value)[:80]}, but a row has one class: keep one "
            "of them, or join them into one name"
        )
    return next(iter(value), None)


def advise_on_marker(counts: Counter[str]) -> tuple[str, str] | None:
    """Return a class that may well mean "no label", and why. "" counts the unlabeled rows."""
    total = counts.total()
    for rank, (name, count) in enumerate(counts.most_common()):
        is_most = rank == 0 and not counts[""] and len(counts) > 2 and 2 * count > total
        if is_most:
            return name, f"no row is left to label, and {name!r} fills {count / total:.0%} of them"
        if name.casefold() in _MARKER_WORDS[:5]:
            return name, f"{name!r} is read as a class"
    return None


def index_of(rows: Any) -> pd.Index | None:
    """Return the index of a frame or a series."""
    return rows.index if isinstance(rows, pd.DataFrame | pd.Series) else None


def require_same_order(index: pd.Index | None, values: Any, name: str) -> None:
    """Refuse a pandas argument that has X's index in another order. Rows pair up by position."""
    other = index_of(values)
    if index is None or other is None or len(index) != len(other) or index.equals(other):
        return
    if index.nlevels == other.nlevels and index.isin(other).all() and other.isin(index).all():
        raise InputError(
            f"X and {name} have one index in two orders: pass {name}.loc[X.index] to pair their "
            f"rows by the index, or {name}.to_numpy() to pair them by position"
        )


def as_vector(y: Any) -> np.ndarray:
    """Return y as a NumPy array of one dimension, in which each label keeps its type."""
    y = y.detach().cpu().numpy() if isinstance(y, Tensor) else cupy_to_host(y)
    if isinstance(y, np.ma.MaskedArray):
        y = np.where(np.ma.getmaskarray(y), np.array(None), y.data.astype(object))
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    with as_input_error():  # several columns, or rows that differ in shape
        if isinstance(y, list | tuple) or is_categorical:
            y = np.array(y, dtype=object)  # NumPy would turn ["a", -1] into text
        elif isinstance(y, pd.Series) and not isinstance(y.dtype, np.dtype):
            y = y.to_numpy(dtype=object)
        y = np.asarray(y)
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
    if y.dtype == object and not {list, set, dict}.isdisjoint(map(type, y)):
        y = np.fromiter(map(label_in_collection, y), object, len(y))
    return np.asarray(y)


def encode_labels(y: Any, unlabeled: Any, rows: int, min_classes: int = 2) -> Labels:
    """Check y against the number of rows in X, and return its classes and codes."""
    is_labeled, given = split_labels(y, unlabeled)
    if len(is_labeled) != rows:
        raise InputError(f"X has {rows} rows, but y has {len(is_labeled)}")
    if given.dtype.kind in "fc":
        whole = np.isfinite(given) & (given == given.round())
        if not whole.all():
            row = np.flatnonzero(is_labeled)[~whole][0]
            value = given[~whole][0]
            raise InputError(
                f"Unknown label type: y is continuous ({value} at row {row}), "
                "but classes are whole numbers or text: dagefast does no regression on measurements"
            )
    try:
        with as_input_error():  # labels that are arrays have no order
            classes, given_codes = np.unique(given, return_inverse=True)
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in given}))
        raise InputError(f"Unknown label type: y mixes {kinds} labels") from None
    if len(classes) == 0 < min_classes:
        raise InputError("no row has a label: label some rows of at least two classes")
    if len(classes) == 1 < min_classes:
        is_default = isinstance(unlabeled, int | float | np.number) and unlabeled == UNLABELED
        hint = f" (if {unlabeled} is a class, pass unlabeled=None)" if is_default else ""
        raise InputError(
            f"the labels hold only one class, {classes.tolist()[0]!r}: "
            f"label some rows of a second{hint if not is_labeled.all() else ''}"
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"the labels hold {len(classes):,} classes, and the limit is {MAX_CLASSES:,}: "
            "are they identifiers or measurements?"
        )
    codes = np.full(rows, UNLABELED, dtype=np.int64)
    codes[is_labeled] = given_codes
    labels = Labels(classes, codes)
    if unlabeled is not None and is_labeled.all():
        advice = advise_on_marker(Counter(dict(zip(map(str, classes), labels.counts, strict=True))))
        if advice and advice[0].casefold() in (*_MARKER_WORDS, "0"):
            message = f"{advice[1]}; if it means no label, pass it as unlabeled="
            warnings.warn(message, DagefastWarning, stacklevel=4)
    return labels


def encode_groups(groups: Any, rows: int) -> np.ndarray:
    """Return a group code for each row. A row whose group is missing or "" is a group by itself."""
    groups = groups.cpu().numpy() if isinstance(groups, Tensor) else cupy_to_host(groups)
    with as_input_error():  # rows that differ in shape
        cells = np.asarray(groups, dtype=object)
    if cells.shape != (rows,):
        raise InputError(f"X has {rows} rows, but groups has the shape {cells.shape}")
    try:
        with as_input_error():  # groups that are arrays, or texts that are not valid Unicode
            codes = pd.factorize(pd.Series(cells).replace("", None))[0]
    except TypeError as error:
        raise InputError(f"each group must be a number or a text: {error}") from None
    return np.where(codes >= 0, codes, rows + np.arange(rows))


def encode_priors(priors: Any, classes: np.ndarray) -> np.ndarray:
    """Return class priors that sum to 1, from a mapping or a sequence in the classes' order."""
    names = classes.tolist()
    if isinstance(priors, dict | pd.Series):
        priors = dict(priors)
        if set(priors) != set(names):
            raise InputError(f"priors name the classes {list(priors)}, but the labels hold {names}")
        priors = [priors[name] for name in names]
    try:
        values = np.asarray(priors, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != classes.shape or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"priors must be a positive number for each of {names}, not {priors!r}")
    return np.asarray(values / values.sum())


# A user's list of the classes.


def nearest_class(name: Any, classes: Sequence[Any]) -> Any:
    """Return the class whose spelling is most like this name."""
    by_text = {str(each).casefold(): each for each in classes}
    return by_text[get_close_matches(str(name).casefold(), by_text, n=1, cutoff=0)[0]]


def check_class_list(classes: Any, unlabeled: Any) -> dict[Any, str]:
    """Return each class's description, or "", in the sorted order of the classes."""
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise InputError(f"classes must be a list, or a mapping to descriptions, not {classes!r}")
    names = list(classes)
    descriptions = list(classes.values()) if isinstance(classes, Mapping) else [""] * len(names)
    if not all(each is None or isinstance(each, str) for each in descriptions):
        raise InputError("a class's description must be a text")
    listed = encode_labels(np.array(names, dtype=object), None, len(names), min_classes=0)
    if marker := [
        n for n, code in zip(names, listed.codes, strict=True) if code < 0 or n == unlabeled
    ]:
        raise InputError(f"classes holds {marker[0]!r}, which means no label")
    if len(listed.classes) < len(names):
        raise InputError(f"classes holds {listed.classes.tolist()[listed.counts.argmax()]!r} twice")
    if len(names) < 2:
        raise InputError("classes must list at least two classes")
    ordered = (descriptions[place] or "" for place in np.argsort(listed.codes))
    return dict(zip(listed.classes.tolist(), ordered, strict=True))


def within_class_list(labels: Labels, names: Sequence[Any]) -> Labels:
    """Return the labels with all these sorted classes, if each label is one of them."""
    code_of = {name: code for code, name in enumerate(names)}
    for code, name in enumerate(labels.classes.tolist()):
        if name not in code_of:
            raise InputError(
                f"the label {name!r} of row {np.argmax(labels.codes == code)} is not among the "
                f"classes; the nearest is {nearest_class(name, names)!r}"
            )
    new_codes = np.array([*(code_of[name] for name in labels.classes.tolist()), UNLABELED])
    dtype = object if isinstance(names[0], str) else None
    return Labels(np.array(names, dtype=dtype), new_codes[labels.codes])


# Labels that are no classes: measurements, and lists of tags.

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
