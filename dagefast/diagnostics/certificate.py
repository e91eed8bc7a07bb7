"""A guarantee from an audit, by Learn then Test (Angelopoulos et al., 2021).

The rows are ranked before any answer is seen, which gives nested sets. Each is tested, from the
smallest on, by an exact binomial test of "its labels are less right than the target". The tests
stop at the first that fails, so the guarantee holds for all at once, whatever the ranking is worth.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, betaincinv

from dagefast.store.schema import stored

_N_SETS = 40
# The first set is to hold this multiple of the answers that would pass if all were right. With
# fewer, one error ends the tests; with more, a small set that qualifies is never tried.
_START = 2.4
# More answers help if they are likely to certify this much more of the rows.
_MIN_GAIN = 0.05
_GROWTH = (1.25, 1.5, 2, 3, 5, 10)


@stored("Certificate")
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
    n_rows, n_answers : int
        The numbers of those rows, and of the answers.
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


def certify(
    ranked: np.ndarray, places: np.ndarray, is_right: np.ndarray, target: float, confidence: float
) -> Certificate:
    """Judge the rows `ranked`, the surest first, by a random sample at these `places` among them.

    Rows that the audit has found wrong are taken out of the result, which only makes it more right.
    """
    n, m, wrong = len(ranked), len(places), places[~is_right]
    sizes = _set_sizes(n, m, target, confidence)
    counts, errors = (np.searchsorted(np.sort(each), sizes) for each in (places, wrong))
    size = _largest_passing(sizes, counts, errors, target, confidence)
    rows = np.setdiff1d(ranked[:size], ranked[wrong])
    tail, right = (1 - confidence) / 2, m - len(wrong)
    low = betaincinv(right, len(wrong) + 1, tail) if right else 0
    high = betaincinv(right + 1, len(wrong), 1 - tail) if len(wrong) else 1
    return Certificate(
        rows=rows,
        lower_bound=target if len(rows) else 0.0,
        target=target,
        confidence=confidence,
        accuracy=right / m,
        accuracy_interval=(float(low), float(high)),
        n_rows=n,
        n_answers=m,
        more_answers=_more_answers(n, places, wrong, size, target, confidence),
    )


def _set_sizes(n: int, m: int, target: float, confidence: float) -> np.ndarray:
    """Start where a set is likely to hold enough of the m answers to pass."""
    least = np.log(1 - confidence) / np.log(target)  # answers that pass if all are right
    start = min(_START * least / m, 1)
    return np.unique(np.ceil(n * np.linspace(start, 1, _N_SETS)).astype(int))


def _largest_passing(
    sizes: np.ndarray, counts: np.ndarray, errors: np.ndarray, target: float, confidence: float
) -> int:
    """Return the last size before the first test that fails, or 0."""
    passes = (errors < counts) & (bdtr(errors, counts, 1 - target) <= 1 - confidence)
    return int(sizes[np.logical_and.accumulate(passes)].max(initial=0))


def _more_answers(
    n: int, places: np.ndarray, wrong: np.ndarray, size: int, target: float, confidence: float
) -> int:
    """Suppose that further answers show the error rates of these, with half an error added."""
    m = len(places)
    for total in sorted({min(10 * int(np.ceil(m * growth / 10)), n) for growth in _GROWTH}):
        sizes = _set_sizes(n, total, target, confidence)
        counts, errors = (np.searchsorted(np.sort(each), sizes) for each in (places, wrong))
        added = np.floor((total - m) * sizes / n).astype(int)
        rates = (errors + (1 - target) / 2 + 0.5 * (errors > 0)) / (counts + 1)
        expected = errors + np.round(added * rates).astype(int)
        if (
            _largest_passing(sizes, counts + added, expected, target, confidence)
            >= size + _MIN_GAIN * n
        ):
            return total - m
    return 0
