"""A user's labels together with `classes` and `positive`: which classes a fit is to have."""

import warnings
from typing import Any

import numpy as np

from dagefast.auto.positive_only import with_other_class
from dagefast.core.labels import (
    Labels,
    check_class_list,
    encode_labels,
    nearest_class,
    within_class_list,
)
from dagefast.exceptions import DagefastWarning, InputError

_MAX_NAMED = 10


def encode_targets(
    y: Any, n: int, unlabeled: Any, classes: Any, positive: Any, embed: Any
) -> Labels:
    """Return the labels, with all of the listed `classes`."""
    min_classes = 2 if positive is None else 1
    if classes is None:
        labels = encode_labels(y, unlabeled, n, min_classes)
    else:
        names = list(check_class_list(classes, unlabeled))
        y = np.full(n, None) if y is None else y
        labels = within_class_list(encode_labels(y, unlabeled, n, min_classes=0), names)
        if embed is None:  # before the rows are encoded, which may take long
            _require_enough(labels, positive)
    positive_code(positive, labels.classes)
    return labels


def positive_code(positive: Any, classes: np.ndarray) -> int | None:
    """Return the code of the positive class, if there is one."""
    names = classes.tolist()
    if positive is not None and (np.ndim(positive) or positive not in names):
        raise InputError(
            f"the positive class {positive!r} has no label; the nearest class that has one is "
            f"{nearest_class(positive, names)!r}"
        )
    return None if positive is None else int(names.index(positive))


def with_classes_to_fit(labels: Labels, positive: Any) -> Labels:
    """Drop the classes without a label. If only the positive one is left, add one for all else."""
    _require_enough(labels, positive)
    kept = labels.without_empty_classes()
    if len(kept.classes) == 1:
        return labels if len(labels.classes) == 2 else with_other_class(kept)
    if empty := labels.classes[labels.counts == 0].tolist():
        names = ", ".join(map(repr, empty[:_MAX_NAMED])) + ", ..." * (len(empty) > _MAX_NAMED)
        message = f"{len(empty):,} classes have no label, so no row gets them ({names})"
        warnings.warn(message, DagefastWarning, stacklevel=4)
    return kept


def _require_enough(labels: Labels, positive: Any) -> None:
    found = labels.classes[labels.counts > 0].tolist()
    if len(found) < 2 and (positive is None or found != [positive]):
        problem = f"only the class {found[0]!r} has a label" if found else "no row has a label"
        raise InputError(
            f"{problem}: label some rows of at least two classes or, for texts, embed them with a "
            "text model, which can go by the classes' names"
        )
