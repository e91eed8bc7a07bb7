"""How many of the surest rows an audit shows to be right often enough, however often one looks.

The rows are ranked before any answer is seen, which gives nested sets. The null hypothesis of each
is that it has too many wrong labels. Half of the risk goes to tests that hold after any number of
answers, and half to a stronger one that is made once, on the first `PLANNED_ANSWERS`.
docs/methods/diagnostics.md has the formulas and the proof.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from dagefast.core.guarantee import USUAL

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
