"""Deciding for one class by a threshold on its probability, in place of the likeliest class."""

from dataclasses import dataclass

import numpy as np

from dagefast.store.schema import stored

# What the calibrated probabilities count for beside the held-out labels of the class.
_PRIOR_LABELS = 3


@stored("Decision")
@dataclass(frozen=True)
class Decision:
    """A row is of the `positive` class from this probability on, or else of the likeliest other."""

    positive: int
    threshold: float

    @classmethod
    def fit(
        cls, positive: int, proba: np.ndarray, held_out: np.ndarray, min_recall: float | None
    ) -> "Decision":
        """Maximise the expected F1 on some rows, or reach `min_recall` on average.

        `proba` has those rows' probabilities of the class, and `held_out` its labels' out of fold.
        """
        ordered = np.sort(proba)[::-1]
        found = ordered.cumsum()  # the true positives to expect among the first rows
        if min_recall is None:
            f1 = found / (np.arange(1, len(ordered) + 1) + found[-1])
            return cls(positive, float(ordered[f1.argmax()]))
        # A further positive is equally likely to fall into each gap between the held-out ones.
        # So this function of the threshold is the recall to expect (Vovk et al., 2005).
        m = len(held_out)
        knots = np.r_[min(ordered[-1], held_out.min(initial=1)), np.sort(held_out), 1]
        by_labels = np.interp(ordered, knots, np.linspace(1, 0, m + 2))
        recall = (m * by_labels + _PRIOR_LABELS * found / found[-1]) / (m + _PRIOR_LABELS)
        # Half a label to spare, since the folds' probabilities are not quite those of the whole
        # fit.
        reaches = np.flatnonzero(recall >= min_recall + min(0.5 / (m + 1), (1 - min_recall) / 3))
        return cls(positive, float(ordered[reaches[0]]) if len(reaches) else 0.0)


def decide(proba: np.ndarray, decision: Decision | None) -> np.ndarray:
    """Return each row's class code. A given label, whose probability is 1, is always kept."""
    if decision is None:
        return np.asarray(proba.argmax(axis=1))
    own, others = proba[:, decision.positive], np.delete(proba, decision.positive, axis=1).argmax(1)
    others += others >= decision.positive
    return np.where((own >= decision.threshold) & (own > 0), decision.positive, others)
