"""How right each source of weak labels is, and whether it helped, by the held-out labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dagefast.core.labels import UNLABELED
from dagefast.diagnostics.accuracy import wilson
from dagefast.store.schema import stored

_Z = 1.28  # of a one-sided test at 10%
_MIN_LABELS_TO_DENY = 20
_MAX_SENTENCES = 5
_LABELS_TO_CORRECT = 2  # with so many, half of the model's error on them is taken off


@stored
@dataclass(frozen=True)
class SourceReport:
    """One entry for each source. What no label can tell is NaN."""

    names: list[str]
    coverage: np.ndarray  # (sources,) the fraction of the rows on which it names a class
    n_checked: np.ndarray  # (sources,) held-out labels among those rows
    accuracy: np.ndarray  # (sources, 3) on them all, with the ends of its 90% interval
    helped: np.ndarray  # (sources,) 1, 0, or NaN where it is too close to tell
    # The held-out labels that are right: without any guess, without their own, and with all.
    n_right: np.ndarray
    n_held_out: int

    @classmethod
    def fit(
        cls,
        names: list[str],
        votes: np.ndarray,
        rows: np.ndarray,
        proba: np.ndarray,
        tested_rows: np.ndarray,
        classes: np.ndarray,
        oof_proba: np.ndarray,
        evidence: np.ndarray,
    ) -> "SourceReport":
        """Take all rows' votes, the probabilities of some unlabeled rows, and the held-out labels.

        oof_proba: (3, labels, c), in the order of `n_right`. evidence: (sources, labels, c).
        """
        on_labels, places = votes[tested_rows].T, np.arange(len(classes))
        accuracy = [
            _accuracy(own, proba, others, classes, oof_proba[2])
            for own, others in zip(votes[rows].T, on_labels, strict=True)
        ]
        errors = np.square(oof_proba).sum(axis=2) - 2 * oof_proba[:, places, classes]  # Brier's
        overall = _is_positive(errors[0] - errors[2])
        # A source has helped if the guesses have as a whole, and its own speak for the true class.
        leads = evidence[:, places, classes] - np.log(np.exp(evidence).mean(axis=2))
        by_source = [
            _is_positive(own[has]) for own, has in zip(leads, on_labels != UNLABELED, strict=True)
        ]
        return cls(
            names,
            (votes != UNLABELED).mean(axis=0),
            (on_labels != UNLABELED).sum(axis=1),
            np.array(accuracy),
            np.array([0.0 if 0 in (own, overall) else own * overall for own in by_source]),
            (oof_proba.argmax(axis=2) == classes).sum(axis=1),
            len(classes),
        )

    def table(self) -> pd.DataFrame:
        """Return `source_report_`."""
        table = pd.DataFrame(self.accuracy, self.names, ["accuracy", "low", "high"])
        helped = [None if np.isnan(each) else bool(each) for each in self.helped]
        return table.rename_axis("source").assign(
            coverage=self.coverage, held_out=self.n_checked, helped=np.array(helped, object)
        )

    def sentences(self) -> list[str]:
        """Return one on each of the first few sources that labels could check."""
        verdicts = {True: "and helped", False: "and did not help", None: "and may have helped"}
        return [
            f"the guesses in {name!r} are about {own.accuracy:.0%} right "
            f"({own.low:.0%} to {own.high:.0%}), {verdicts[own.helped]}"
            for name, own in self.table().query("held_out > 0").head(_MAX_SENTENCES).iterrows()
        ]

    def describe(self) -> str:
        """Return a sentence on all guesses together, or "" without held-out labels."""
        if not self.n_held_out:
            return ""
        none, others, own = self.n_right / self.n_held_out
        return (
            f"Of {self.n_held_out:,} held-out labels, {own:.0%} were right with the guesses and "
            f"{none:.0%} without. As new rows, with no guess of their own, {others:.0%} were."
        )


def _accuracy(
    votes: np.ndarray,
    proba: np.ndarray,
    label_votes: np.ndarray,
    classes: np.ndarray,
    oof_proba: np.ndarray,
) -> tuple[float, float, float]:
    """Correct the mean probability of a source's guesses by its error on the labels.

    Counting would underrate the source, once labels were asked for where it is contradicted.
    """
    checked, guessed = (np.flatnonzero(each != UNLABELED) for each in (label_votes, votes))
    if len(checked) == 0:
        return np.nan, 0, 1
    is_right = label_votes[checked] == classes[checked]
    estimate = is_right.mean()
    if len(guessed) > len(checked):
        error = (is_right - oof_proba[checked, label_votes[checked]]).sum()
        estimate = proba[guessed, votes[guessed]].mean() + error / (
            len(checked) + _LABELS_TO_CORRECT
        )
    estimate = float(np.clip(estimate, 0, 1))
    return estimate, *wilson(estimate, len(checked))


def _is_positive(values: np.ndarray) -> float:
    """Return 1 if the mean clearly is, 0 if many values show no such thing, and else NaN."""
    if len(values) > 1 and values.mean() > _Z * values.std(ddof=1) / len(values) ** 0.5 + 1e-3:
        return 1.0
    return 0.0 if len(values) >= _MIN_LABELS_TO_DENY and values.mean() <= 1e-3 else np.nan
