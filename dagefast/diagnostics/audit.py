"""Draws the rows of an audit, and checks a user's answers before they are certified."""

import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dagefast.core.labels import nearest_class, split_labels
from dagefast.diagnostics import shares
from dagefast.diagnostics.calibration import Prediction
from dagefast.diagnostics.certificate import (
    NO_CLASS,
    Certificate,
    NestedTests,
    certified_places,
    exact_interval,
)
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.utils.validation import require_row_numbers

CANNOT_TELL = object()  # the answer for a row that was looked at and skipped, even as the last one

_STREAM = 4
_IMPOSSIBLE = 1e-9  # a random sample is so unevenly spread over the ranks no more often than this


def order_seed(seed: int, labeled: np.ndarray, codes: np.ndarray) -> list[int]:
    """Return the seed of the audit's order, which is another once any row has another label."""
    checksums = (zlib.crc32(each.astype(np.int64).tobytes()) for each in (labeled, codes))
    return [seed, _STREAM, *checksums]


def audit_order(n: int, labeled: np.ndarray, seed: list[int]) -> np.ndarray:
    """Return the unlabeled rows in a random order."""
    return np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(n), labeled))


def ranked_rows(prediction: Prediction, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unlabeled rows, the surest first, and one minus their confidences."""
    # Ties are broken by the row's number, since the audit's order would put its own rows first.
    doubts, candidates = 1 - prediction.confidence, np.sort(order)
    ranked = candidates[np.argsort(doubts[candidates], kind="stable")]
    return ranked, doubts[ranked]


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
    _check_rows(rows, is_answered, order)
    codes = np.full(len(rows), NO_CLASS)
    codes[is_answered] = _codes(given.tolist(), classes)
    # Of the start of our own order, the rows up to the last answer are a random sample too.
    if is_in_order := bool(np.isin(rows, order[: len(rows)]).all()):
        by_order = np.argsort(rows)[np.argsort(np.argsort(order[: len(rows)]))]
        kept = by_order[: np.flatnonzero(is_answered[by_order])[-1] + 1]
        rows, codes, is_answered = rows[kept], codes[kept], is_answered[kept]
    if skipped := int(np.sum(~is_answered)):
        message = f"{skipped:,} rows of the audit have no answer, and count as wrong"
        warnings.warn(message, DagefastWarning, stacklevel=4)

    ranked, doubts = ranked_rows(prediction, order)
    place_of_row = np.empty(len(prediction.proba), np.int64)
    place_of_row[ranked] = np.arange(len(ranked))
    places, predicted = place_of_row[rows], prediction.codes
    _require_even_spread(places, len(ranked))
    is_right = codes == predicted[rows]
    tests = NestedTests(doubts, target, confidence)
    certified, more_answers = certified_places(tests, places, is_right, is_in_order)
    of_unlabeled = shares.audited_shares(prediction.proba[ranked], places, codes, confidence)
    counts = np.bincount(np.delete(predicted, ranked), minlength=len(classes))
    return Certificate(
        rows=np.sort(ranked[certified]),
        lower_bound=target if len(certified) else 0.0,
        target=target,
        confidence=confidence,
        accuracy=float(is_right.mean()),
        accuracy_interval=exact_interval(int(is_right.sum()), len(rows), confidence),
        n_rows=len(ranked),
        n_answers=len(rows),
        more_answers=more_answers,
        classes=classes,
        shares=shares.with_given(of_unlabeled, len(ranked), counts),
        answers=codes,
        predicted=predicted[rows],
    )


def _check_rows(rows: np.ndarray, is_answered: np.ndarray, order: np.ndarray) -> None:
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


def _codes(answers: Sequence[Any], classes: np.ndarray) -> np.ndarray:
    """Return each answer's class code, or NO_CLASS. A number and its text are the same class."""
    names = classes.tolist()
    known = {str(name): code for code, name in enumerate(names)}
    known |= {name: code for code, name in enumerate(names)}
    codes = np.array([known.get(each, known.get(str(each), NO_CLASS)) for each in answers])
    unknown = [
        a for a, code in zip(answers, codes, strict=True) if code < 0 and a is not CANNOT_TELL
    ]
    if unknown:
        example = (
            f"such as {unknown[0]!r}; the nearest class is {nearest_class(unknown[0], names)!r}"
        )
        if (codes < 0).all():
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
