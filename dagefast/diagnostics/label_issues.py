"""Given labels that may be wrong: those whose rows got another class when they were held out.

They are ranked by self-confidence (Northcutt, Jiang and Chuang, 2021).
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dagefast.store.schema import stored

# A suspect row must be so many times as likely under another class as under its own: 8 with two
# classes, and more with more, since a wrong label is then less likely to be a near miss. This
# holds for under 3% of clean labels on the tuning draws.
_MIN_RATIO, _CLASS_EXPONENT, _MAX_RATIO = 8, 0.6, 30
# Where that finds so many, the labels are noisy, and weaker evidence is enough.
_MANY_FRACTION, _MANY_LABELS, _LOOSENING = 0.04, 4, 3


@stored
@dataclass(frozen=True)
class LabelIssues:
    """The likeliest issue comes first."""

    rows: np.ndarray
    proposed: np.ndarray  # class codes; -1 where a model file has not kept them
    scores: np.ndarray  # the probability of any other class than the given one; likewise 0
    is_suspect: np.ndarray  # whether the label loses clearly

    @classmethod
    def find(
        cls, rows: np.ndarray, classes: np.ndarray, oof_proba: np.ndarray, priors: np.ndarray
    ) -> "LabelIssues":
        """Judge these rows' labels. Being of a rare class does not make one suspect."""
        own = np.arange(len(classes)), classes
        likelihoods, proposed = oof_proba / priors, oof_proba.argmax(axis=1)
        is_beaten = oof_proba.max(axis=1, initial=0) > oof_proba[own]
        best = likelihoods.max(axis=1, initial=0)
        ratio = min(_MIN_RATIO * (len(priors) - 1) ** _CLASS_EXPONENT, _MAX_RATIO)
        n_clear = np.sum(is_beaten & (best > ratio * likelihoods[own]))
        if n_clear >= _MANY_FRACTION * len(classes) + _MANY_LABELS:
            ratio /= _LOOSENING
        order = np.flatnonzero(is_beaten)[np.argsort(oof_proba[own][is_beaten], kind="stable")]
        is_suspect = best > ratio * likelihoods[own]
        return cls(rows[order], proposed[order], 1 - oof_proba[own][order], is_suspect[order])

    @property
    def suspects(self) -> np.ndarray:
        """The rows whose labels lose clearly."""
        return np.asarray(self.rows[self.is_suspect])

    def renumbered(self, numbers: np.ndarray) -> "LabelIssues":
        """Return the same, where our row i is the row `numbers[i]`."""
        return replace(self, rows=numbers[self.rows])

    def table(self, classes: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
        """Return `label_issues_`, where all rows have these `labels`."""
        is_known = self.proposed >= 0
        columns = {
            "row": self.rows,
            "given": labels[self.rows],
            "proposed": pd.Series(classes[self.proposed]).where(is_known),
            "score": np.where(is_known, self.scores, np.nan),
        }
        return pd.DataFrame(columns)
