"""What the held-out labels or an audit show of each class."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dagefast.diagnostics.accuracy import ValidationSet, wilson
from dagefast.diagnostics.certificate import NO_CLASS, Certificate, exact_interval
from dagefast.store.schema import stored

# A class is hardly found below this recall, if it has so many held-out labels, and if the model is
# so good overall that its accuracy could hide this.
_LOW_RECALL = 0.35
_MIN_LABELS = 5
_MIN_OVERALL = 0.6


@stored
@dataclass(frozen=True)
class HeldOutLabels:
    """The given labels that were held out, and what their rows got then."""

    rows: np.ndarray
    classes: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray  # as in `ValidationSet`

    def class_report(self, priors: np.ndarray) -> pd.DataFrame:
        """Return a row for each class code, with 90% intervals.

        Precision depends on the classes' proportions, so each label is weighted by its class's
        prior over its count. Without a second class among the labels, it is unknown.
        """
        c, is_right = len(priors), self.classes == self.predicted
        counts = np.bincount(self.classes, minlength=c)
        weighted = ValidationSet(self.classes, self.groups, (priors / counts.clip(1))[self.classes])
        recalls, precisions = (np.tile([np.nan, 0, 1], (c, 1)) for _ in range(2))
        sides = [(recalls, self.classes), (precisions, self.predicted)]
        for out, codes in sides[: 1 + (np.count_nonzero(counts) > 1)]:
            for code in np.unique(codes):
                among = codes == code
                rate = np.average(is_right[among], weights=weighted.weights[among])
                out[code] = rate, *wilson(rate, weighted.effective_sample_size(is_right, among))
        names = [
            f"{name}{end}" for name in ("precision", "recall") for end in ("", "_low", "_high")
        ]
        return pd.DataFrame(np.hstack([precisions, recalls]), columns=names).assign(
            held_out=counts,
            predicted=np.bincount(self.predicted, minlength=c),
            correct=np.bincount(self.classes[is_right], minlength=c),
        )

    def wins_and_losses(self, other: np.ndarray) -> tuple[int, int]:
        """Count the groups on which these predictions beat the `other` ones, and lose to them."""
        is_right, other_is_right = self.predicted == self.classes, other == self.classes
        leads = np.bincount(self.groups, is_right.astype(int) - other_is_right)
        return int((leads > 0).sum()), int((leads < 0).sum())

    def confusions(self, names: np.ndarray) -> pd.DataFrame:
        """Return the pairs of a given and a predicted class that differ, the commonest first."""
        pairs = pd.DataFrame({"given": self.classes, "predicted": self.predicted})
        counts = pairs[self.classes != self.predicted].value_counts()
        pairs = counts.rename("labels").reset_index()
        return pairs.assign(given=names[pairs.given], predicted=names[pairs.predicted])


def audited_labels(proof: Certificate) -> HeldOutLabels:
    """Return those answers of an audit that name a class."""
    known = np.flatnonzero(proof.answers != NO_CLASS)
    return HeldOutLabels(known, proof.answers[known], proof.predicted[known], np.arange(len(known)))


def audited_report(proof: Certificate) -> pd.DataFrame:
    """Return the columns of `class_report` by plain counts, since an audit is a random sample."""
    c, labels = len(proof.classes), audited_labels(proof)
    counts = {
        "held_out": np.bincount(labels.classes, minlength=c),
        "predicted": np.bincount(proof.predicted, minlength=c),
        "correct": np.bincount(labels.classes[labels.classes == labels.predicted], minlength=c),
    }
    report = pd.DataFrame(counts, pd.Index(proof.classes, name="class"))
    for name, totals in (("precision", report.predicted), ("recall", report.held_out)):
        report[name] = report.correct / totals
        pairs = zip(report.correct, totals, strict=True)
        report[[f"{name}_low", f"{name}_high"]] = [
            exact_interval(*p, proof.confidence) for p in pairs
        ]
    return report


def hardly_found(correct: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Mark the classes that are missed most of the time, and far more than others."""
    overall = correct.sum() / max(held_out.sum(), 1)
    is_missed = correct < min(_LOW_RECALL, overall / 2) * held_out
    return np.asarray(is_missed & (held_out >= _MIN_LABELS) & (overall >= _MIN_OVERALL))
