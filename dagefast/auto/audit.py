"""Draws the rows of an audit, and checks a user's answers before they are certified."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dagefast.base import Prediction
from dagefast.core.class_list import nearest_class
from dagefast.core.labels import split_labels
from dagefast.diagnostics.certificate import Certificate, certify
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.utils.validation import require_row_numbers

_STREAM = 4  # with the fit's seed and its labeled rows, it seeds the order
_IMPOSSIBLE = 1e-9  # a random sample is so unevenly spread over the ranks no more often than this


def audit_order(n: int, labeled: np.ndarray, seed: int) -> np.ndarray:
    """Return the unlabeled rows in a random order, which is another once other rows are labeled."""
    rng = np.random.default_rng([seed, _STREAM, len(labeled), int(labeled.sum())])
    return rng.permutation(np.setdiff1d(np.arange(n), labeled))


def certify_answers(
    prediction: Prediction,
    classes: np.ndarray,
    order: np.ndarray,
    rows: Any,
    answers: Any,
    unlabeled: Any,
    target: float,
    confidence: float,
) -> Certificate:
    """Compare the answers with the predictions. `order` is from `audit_order`."""
    rows = require_row_numbers(rows, len(prediction.proba))
    is_answered, given = split_labels(answers, unlabeled)
    if len(is_answered) != len(rows):
        raise InputError(f"there are {len(rows):,} rows, but {len(is_answered):,} answers")
    if not is_answered.any():
        raise InputError("no row of the audit has an answer")
    if len(repeated := np.flatnonzero(np.bincount(rows) > 1)):
        raise InputError(f"the row {repeated[0]} is in the audit twice")
    if len(fitted := np.setdiff1d(rows, order)):
        raise InputError(
            f"the fit was given a label for the row {fitted[0]}, so that row cannot test it: "
            "draw a new audit after each fit"
        )
    is_right = np.zeros(len(rows), bool)
    is_right[is_answered] = _codes(given.tolist(), classes) == prediction.codes[rows[is_answered]]

    is_kept = ~_was_not_reached(rows, is_answered, order)
    if skipped := int(np.sum(is_kept & ~is_answered)):
        message = f"{skipped:,} rows of the audit have no answer, and count as wrong"
        warnings.warn(message, DagefastWarning, stacklevel=4)
    # Ties are broken by the row's number, since the audit's order would put its own rows first.
    candidates = np.sort(order)
    ranked = candidates[np.argsort(-prediction.confidence[candidates], kind="stable")]
    place_of_row = np.empty(len(prediction.proba), np.int64)
    place_of_row[ranked] = np.arange(len(ranked))
    places = place_of_row[rows[is_kept]]
    _require_even_spread(places, len(ranked))
    return certify(ranked, places, is_right[is_kept], target, confidence)


def _was_not_reached(rows: np.ndarray, is_answered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Mark the rows after the last answer, in our order. Those before are a random sample too."""
    start = order[: len(rows)]
    if not np.isin(rows, start).all():
        return np.zeros(len(rows), bool)
    return np.isin(rows, start[np.flatnonzero(np.isin(start, rows[is_answered]))[-1] + 1 :])


def _codes(answers: Sequence[Any], classes: np.ndarray) -> np.ndarray:
    """Return each answer's class code, or -1. A number and its text are the same class."""
    names = classes.tolist()
    known = {str(name): code for code, name in enumerate(names)}
    known |= {name: code for code, name in enumerate(names)}
    codes = np.array([known.get(answer, known.get(str(answer), -1)) for answer in answers])
    if unknown := [answer for answer, code in zip(answers, codes, strict=True) if code < 0]:
        example = (
            f"such as {unknown[0]!r}; the nearest class is {nearest_class(unknown[0], names)!r}"
        )
        if len(unknown) == len(answers):
            raise InputError(f"no answer is one of the model's classes ({example})")
        message = (
            f"{len(unknown):,} answers are no class of the model, and count as wrong ({example})"
        )
        warnings.warn(message, DagefastWarning, stacklevel=5)
    return codes


def _require_even_spread(places: np.ndarray, n: int) -> None:
    """Refuse rows that were plainly picked by their confidence, by a Kolmogorov-Smirnov test."""
    m = len(places)
    distance = np.abs((np.sort(places) + 0.5) / n - (np.arange(m) + 0.5) / m).max()
    if 2 * np.exp(-2 * m * distance**2) < _IMPOSSIBLE:
        raise InputError(
            "these rows are no random sample: they are far more or less confident than the others. "
            "Take them from audit_rows"
        )
