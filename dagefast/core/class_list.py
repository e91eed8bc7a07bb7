"""A user's list of the classes, with an optional description of each."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from dagefast.core.labels import UNLABELED, Labels, encode_labels
from dagefast.exceptions import InputError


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
