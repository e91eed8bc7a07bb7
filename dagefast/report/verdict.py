"""What a run comes to, and what to do next, in plain words. An audit's figures come first."""

import math
import shlex
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dagefast.base import DiagnosticsDescription, SemiSupervisedClassifier
from dagefast.diagnostics.certificate import Certificate
from dagefast.diagnostics.class_report import audited_labels, audited_report

MIN_LABELS_FOR_RATE = 5  # with fewer held-out labels, a class gets their count and no percentage
_GOOD = 0.9  # an accuracy from which checking the labels is worth more than adding to them
_MANY_FLAGGED = 0.1
_MISSED = 0.5  # a class with a lower recall is named


class Figures(NamedTuple):
    """One figure for each thing: from the audit, or else from the held-out labels."""

    accuracy: float
    interval: tuple[float, float]
    level: float  # of the intervals
    classes: pd.DataFrame  # the columns of `class_report_` and of `class_shares_`
    confusions: pd.DataFrame
    certificate: Certificate | None
    n_flagged: int
    n_suspects: int  # among the given labels
    n_issues: int  # likewise, with those that lose narrowly

    @property
    def commonest(self) -> tuple[Any, float]:
        """That class, and its share of all rows."""
        return self.classes.share.idxmax(), float(self.classes.share.max())


class Verdict(NamedTuple):
    """A sentence each."""

    headline: str
    baseline: str
    missed: str  # or ""
    next_step: str


def figures_of(model: SemiSupervisedClassifier, diagnostics: DiagnosticsDescription) -> Figures:
    """Collect the figures of a fitted model."""
    prediction, proof = model.transduction_details(), diagnostics.certificate
    n_flagged = int(np.sum(prediction.unreached | prediction.novel))
    classes = pd.concat([diagnostics.class_report, diagnostics.class_shares], axis=1)
    estimates = diagnostics.accuracy, diagnostics.accuracy_interval
    counts = n_flagged, len(diagnostics.suspect_labels), len(diagnostics.label_issues)
    figures = Figures(*estimates, 0.9, classes, diagnostics.confusions, proof, *counts)
    if proof is None:
        return figures
    figures = figures._replace(
        accuracy=proof.accuracy, interval=proof.accuracy_interval, level=proof.confidence
    )
    if not len(proof.answers):  # which a model of format version 3 or 4 has not kept
        return figures
    classes = pd.concat([audited_report(proof), classes["rows"], proof.class_shares], axis=1)
    return figures._replace(
        classes=classes, confusions=audited_labels(proof).confusions(proof.classes)
    )


def judge(figures: Figures, positive: Any, n_labels: int, n_rows: int) -> Verdict:
    """Compare the accuracy with always answering the commonest class, and name the next step."""
    accuracy, (low, high), report = figures.accuracy, figures.interval, figures.classes
    if math.isnan(accuracy):
        return Verdict(
            "It is not known yet how good these labels are.",
            "Too few given labels could be set aside to test the model.",
            "",
            "Label at least two rows of each class, or audit a random sample of the result.",
        )
    name, share = figures.commonest
    subject = "of the new labels are" if n_labels < n_rows else "of new rows would be labeled"
    source = "By an audit, about" if figures.certificate else "About"
    headline = f"{source} {accuracy:.0%} {subject} right ({low:.0%} to {high:.0%})."
    baseline = f"Always answering “{name}” would be right for about {share:.0%}"
    baseline += "." if low > share else ", so the model is not clearly better."
    if n_labels == n_rows:
        headline, baseline = _on_given_labels(figures, n_labels), f"{headline} {baseline}"

    tested, missed = report[report.held_out >= MIN_LABELS_FOR_RATE], ""
    weakest: Any = tested.recall.idxmin() if len(tested) else None
    if positive is not None and report.held_out[positive]:
        own = report.loc[positive]
        missed = f"It finds about {own.recall:.0%} of the “{positive}” rows"
        are_right = f", and {own.precision:.0%} of its finds are right."
        missed += "." if math.isnan(own.precision) else are_right
    elif weakest is not None and tested.recall[weakest] < _MISSED:
        missed = (
            f"It finds only about {tested.recall[weakest]:.0%} of the “{weakest}” rows. "
            f"To look for those, pass --positive={shlex.quote(str(weakest))}."
        )
    return Verdict(headline, baseline, missed, _next_step(figures, n_labels, n_rows))


def _on_given_labels(figures: Figures, n_labels: int) -> str:
    if not figures.n_issues:
        return f"None of the {n_labels:,} given labels looks wrong."
    return (
        f"{figures.n_issues:,} of the {n_labels:,} given labels may be wrong, and "
        f"{figures.n_suspects:,} of those clearly look so."
    )


def _next_step(figures: Figures, n_labels: int, n_rows: int) -> str:
    if (proof := figures.certificate) and (len(proof.rows) or proof.more_answers):
        return "Rely on the certified rows." if len(proof.rows) else "Audit more rows."
    if proof:
        return "Use the audit's answers as labels, and audit again for a target within reach."
    if n_labels == n_rows and figures.n_issues:
        return "Check them from the top of label_issues.csv, or on the page (dagefast label)."
    if n_labels == n_rows:
        return "Every row has a label, so use the model for new rows (dagefast predict)."
    if (flagged := figures.n_flagged / n_rows) > _MANY_FLAGGED:
        return f"Label some of the {flagged:.0%} of rows that are unlike any labeled one."
    is_good = figures.accuracy >= _GOOD and figures.interval[0] > figures.commonest[1]
    if not is_good or n_labels < MIN_LABELS_FOR_RATE * len(figures.classes):
        return "Label more rows, starting with the suggested ones (dagefast suggest)."
    return "Audit a random sample, to certify the labels that can be relied on (dagefast audit)."


def verdict_on(model: SemiSupervisedClassifier) -> tuple[Figures, Verdict] | None:
    """Return the figures and the verdict of a model that can judge itself."""
    if (diagnostics := model.describe().diagnostics) is None:
        return None
    figures, n_rows = figures_of(model, diagnostics), len(model.transduction_)
    return figures, judge(figures, diagnostics.positive, len(model.labeled_indices_), n_rows)
