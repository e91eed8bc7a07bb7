"""An audit: its random rows, the rows that it shows to be right often enough, and its figures.

The rows are ranked before any answer is seen, which gives nested sets. The null hypothesis of each
is that it has too many wrong labels. Half of the risk goes to tests that hold after any number of
answers, and half to a stronger one that is made once, on the first `PLANNED_ANSWERS`.
docs/methods/diagnostics.md has the formulas and the proof.
"""

import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, gammaln, logsumexp, softmax

from dagefast.core import USUAL
from dagefast.core.labels import nearest_class, split_labels
from dagefast.diagnostics import shares
from dagefast.diagnostics.calibration import Prediction
from dagefast.diagnostics.shares import as_frame
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.store.schema import stored
from dagefast.utils.validation import require_row_numbers

PLANNED_ANSWERS = USUAL.n

_N_SETS = 50
# The alternatives: the error rate of all rows, in parts of the one allowed. That of the surest
# fraction s is taken for the root of s times as much. These were set on the tuning draws.
_ALTERNATIVES = np.array([0, 0.2, 0.45, 0.7])[:, None]
# A set's weight as a start falls by e to this power where the model expects all errors allowed.
_START_DECAY = 4
# The planned test's first set is to hold this multiple of the answers that would pass if all were
# right. With fewer, one error ends the tests; with more, a small set that qualifies is never tried.
_START_ANSWERS = 2

# Takes the sets' sizes and a number of answers, the first ones. Returns those in each set, and
# those of them that are wrong.
Tally = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class NestedTests:
    """The tests of one ranking. Nothing in them depends on an answer."""

    doubts: np.ndarray  # (rows,) one minus the confidence, ascending. Only the power rests on it.
    target: float
    confidence: float

    def largest_set(self, tally: Tally, n_answers: int, is_in_order: bool = True) -> int:
        """Return the size of the largest set that passes, or 0.

        Unless the answers are in the order of their drawing, nobody knows which came first.
        """
        size = self._at_any_time(tally, n_answers)
        has_planned = n_answers == PLANNED_ANSWERS or (n_answers > PLANNED_ANSWERS and is_in_order)
        return max(size, self._as_planned(tally)) if has_planned else size

    def expected_tally(self, sizes: np.ndarray, n_answers: int) -> tuple[np.ndarray, np.ndarray]:
        """A `Tally` of the answers that the model's confidences predict."""
        sampled = n_answers / len(self.doubts)
        return np.floor(sampled * sizes), np.round(sampled * self.doubts.cumsum()[sizes - 1])

    @property
    def _risk(self) -> float:
        return (1 - self.confidence) / 2

    def _at_any_time(self, tally: Tally, n_answers: int) -> int:
        """Closed testing with e-values, in fallback's order (Hartog and Lei, 2025).

        Each set's e-value is a likelihood ratio of sampling without replacement, which is a
        supermartingale under its null hypothesis (Waudby-Smith and Ramdas, 2020).
        """
        sizes = self._sizes(1 / _N_SETS)
        fractions, too_many = sizes / len(self.doubts), self._too_many(sizes)
        counts, errors = tally(sizes, n_answers)
        fewer = np.floor(_ALTERNATIVES * np.sqrt(fractions) * too_many)
        log_mixture = logsumexp(_log_likelihood(sizes, fewer, counts, errors), axis=0)
        log_null = _log_likelihood(sizes, too_many, counts, errors)
        # So many answers may be right that the other rows cannot hold too many errors.
        is_proven = errors + sizes - counts < too_many
        log_ratios = log_mixture - np.log(len(fewer)) - np.where(log_null > -np.inf, log_null, 0)
        e_values = np.exp(np.where(is_proven, 100, np.minimum(log_ratios, 100)))

        expected = self.doubts.cumsum()[sizes - 1] / too_many
        weights = softmax(np.log(fractions) - _START_DECAY * expected)
        is_from_start = np.triu(np.ones((len(sizes), len(sizes)), bool))  # (starts, sets)
        least = np.minimum.accumulate(np.where(is_from_start, e_values, np.inf), axis=1)
        evidence = weights @ np.where(is_from_start, least, 0)
        return int(sizes[evidence >= 1 / self._risk].max(initial=0))

    def _as_planned(self, tally: Tally) -> int:
        """Learn then Test (Angelopoulos et al., 2021): exact tests, until the first one fails."""
        least = np.log(self._risk) / np.log(self.target)  # answers that pass if all are right
        sizes = self._sizes(min(_START_ANSWERS * least / PLANNED_ANSWERS, 1))
        counts, errors = tally(sizes, PLANNED_ANSWERS)
        k = np.arange(errors.max() + 1)[:, None]
        orders = _log_falling(counts, k) - gammaln(k + 1) - _log_falling(sizes, counts)
        chances = np.exp(orders + _log_likelihood(sizes, self._too_many(sizes), counts, k))
        passes = chances.sum(axis=0, where=k <= errors) <= self._risk
        return int(sizes[np.logical_and.accumulate(passes)].max(initial=0))

    def _sizes(self, first_fraction: float) -> np.ndarray:
        fractions = np.linspace(first_fraction, 1, _N_SETS)
        return np.unique(np.ceil(len(self.doubts) * fractions).astype(int))

    def _too_many(self, sizes: np.ndarray) -> np.ndarray:
        """Return the fewest wrong labels with which each set misses the target."""
        return np.asarray(np.floor((1 - self.target) * sizes + 1e-9) + 1)


def _log_likelihood(
    sizes: np.ndarray, n_wrong: np.ndarray, counts: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Of the ordered answers if a set has `n_wrong`, up to a term of `sizes` and `counts`."""
    return np.asarray(
        _log_falling(n_wrong, errors) + _log_falling(sizes - n_wrong, counts - errors)
    )


def _log_falling(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Return the logarithm of n (n - 1) ... (n - k + 1), or -inf unless k is from 0 to n."""
    logs = gammaln(n + 1) - gammaln(np.maximum(n - k, 0) + 1)
    return np.where((k >= 0) & (k <= n), logs, -np.inf)


NO_CLASS = -1  # the code of an answer that was skipped, or is no class of the model

# More answers help if they are likely to certify this much more of the rows.
_MIN_GAIN = 0.05
_GROWTH = (1.25, 1.5, 2, 3, 5, 10)
# A target is within reach if this fraction of the rows can be expected to be certified.
_WORTHWHILE = 0.4
_USUAL_TARGETS = (0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6)


@stored
@dataclass(frozen=True)
class Certificate:
    """The result of an audit, from `AutoLabeler.certify`.

    Attributes
    ----------
    rows : array of row numbers
        The certified rows, ascending. There may be none.
    lower_bound : float
        With the probability `confidence`, at least this fraction of their labels is right. It is
        the `target`, or 0 without rows.
    target, confidence : float
        As they were asked for.
    accuracy, accuracy_interval : float, and (low, high)
        Of all rows that had no label, with Clopper and Pearson's interval at that confidence.
    class_shares : DataFrame
        Each class's `share` of all rows, with the `low` and `high` ends of its interval.
    n_rows, n_answers : int
        The numbers of the rows that had no label, and of the answers.
    more_answers : int
        About how many more would certify clearly more rows, or 0 if none are likely to.
    """

    rows: np.ndarray
    lower_bound: float
    target: float
    confidence: float
    accuracy: float
    accuracy_interval: tuple[float, float]
    n_rows: int
    n_answers: int
    more_answers: int
    classes: np.ndarray  # (c,)
    shares: np.ndarray  # (c, 3)
    answers: np.ndarray  # (answers,) class codes, or NO_CLASS
    predicted: np.ndarray  # (answers,) the model's codes for those rows

    @property
    def class_shares(self) -> pd.DataFrame:
        """The classes' shares of all rows."""
        return as_frame(self.shares, self.classes)

    def __str__(self) -> str:
        low, high = self.accuracy_interval
        found = (
            f"at least {100 * self.target:g}% of the labels of {len(self.rows):,} rows "
            f"({len(self.rows) / self.n_rows:.0%} of {self.n_rows:,}) are right."
        )
        first = f"With {100 * self.confidence:g}% confidence, {found}"
        if not len(self.rows):
            first = f"No rows can be certified as {100 * self.target:g}% right."
        advice = f"About {self.more_answers:,} more answers would likely certify more rows."
        if not self.more_answers:
            advice = "More answers are unlikely to certify more rows."
        return (
            f"{first} By {self.n_answers:,} answers, the accuracy of all predicted labels is "
            f"{self.accuracy:.1%} ({low:.1%} to {high:.1%}). {advice}"
        )


class Forecast(NamedTuple):
    """What an audit can be expected to give, if the model's confidences are right."""

    text: str
    lower_target: float | None  # one that is within reach, where the one asked for is not


def forecast(doubts: np.ndarray, n_answers: int, target: float, confidence: float) -> Forecast:
    """Take one minus the confidence of each unlabeled row, ascending."""
    n_answers = min(n_answers, len(doubts))

    def certified(level: float) -> float:
        tests = NestedTests(doubts, level, confidence)
        return tests.largest_set(tests.expected_tally, n_answers) / len(doubts)

    fraction = certified(target)
    rows = f"about {fraction:.0%} of the rows" if fraction else "no row"
    text = f"{n_answers:,} answers can be expected to certify {rows} as {100 * target:g}% right"
    if fraction >= _WORTHWHILE:
        return Forecast(text, None)
    for lower in (level for level in _USUAL_TARGETS if level < target):
        if (fraction := certified(lower)) >= _WORTHWHILE:
            return Forecast(
                f"{text}, and about {fraction:.0%} of the rows as {lower:.0%} right", lower
            )
    return Forecast(f"{text}. They still measure the accuracy and the classes' shares", None)


def certified_places(
    tests: NestedTests, places: np.ndarray, is_right: np.ndarray, is_in_order: bool = True
) -> tuple[np.ndarray, int]:
    """Judge ranked rows by a random sample at these `places` among them.

    Return the places of the certified rows, and `Certificate.more_answers`. Rows that the audit
    has found wrong are taken out of the result, which only makes it more right.
    """
    n, m = len(tests.doubts), len(places)
    tally = _tally_of(places, is_right, n, 1 - tests.target)
    size = tests.largest_set(tally, m, is_in_order)
    totals = sorted({min(10 * int(np.ceil(m * growth / 10)), n) for growth in _GROWTH})
    helpful = (
        t for t in totals if tests.largest_set(tally, t, is_in_order) >= size + _MIN_GAIN * n
    )
    return np.setdiff1d(np.arange(size), places[~is_right]), next(helpful, m) - m


def exact_interval(n_right: int, count: int, confidence: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval of a proportion."""
    tail, n_wrong = (1 - confidence) / 2, count - n_right
    low = betaincinv(n_right, n_wrong + 1, tail) if n_right else 0
    high = betaincinv(n_right + 1, n_wrong, 1 - tail) if n_wrong else 1
    return float(low), float(high)


def _tally_of(places: np.ndarray, is_right: np.ndarray, n: int, allowed: float) -> Tally:
    """Answers that are yet to come show the error rates of these, with half an error added."""

    def tally(sizes: np.ndarray, n_answers: int) -> tuple[np.ndarray, np.ndarray]:
        first, wrong = places[:n_answers], places[:n_answers][~is_right[:n_answers]]
        counts, errors = (np.searchsorted(np.sort(each), sizes) for each in (first, wrong))
        added = np.minimum((n_answers - len(first)) * sizes // n, sizes - counts)
        rates = np.minimum((errors + allowed / 2 + 0.5 * (errors > 0)) / (counts + 1), 1)
        return counts + added, errors + np.round(added * rates).astype(int)

    return tally


# The rows of an audit, and a user's answers to them.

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
