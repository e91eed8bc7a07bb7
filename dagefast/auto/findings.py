"""A fit's diagnostics in the user's terms: tables by class name, a summary, and warnings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dagefast.auto.diagnose import Diagnostics
from dagefast.auto.pipeline import Fit
from dagefast.diagnostics.class_report import HeldOutLabels, hardly_found
from dagefast.diagnostics.leakage import near_duplicate_fraction

_MAX_NAMED = 3


def _held_out(diagnostics: Diagnostics) -> HeldOutLabels:
    return diagnostics.held_out or HeldOutLabels(*np.empty((4, 0), np.int64))


def commonest(diagnostics: Diagnostics, classes: np.ndarray) -> tuple[Any, float]:
    """Return the commonest class, and its proportion among all rows."""
    shares = diagnostics.shares[:, 0]
    return classes.tolist()[shares.argmax()], float(shares.max())


def class_report(diagnostics: Diagnostics, classes: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
    """Return `class_report_`, where the rows got these class `codes`."""
    report = _held_out(diagnostics).class_report(diagnostics.shares[:, 0])
    if diagnostics.held_out is None:  # an older model, which has kept the recalls alone
        comparison = diagnostics.comparison
        report[["recall", "recall_low", "recall_high"]] = comparison.ensemble.by_class
        report["held_out"] = comparison.n_validation
        report["correct"] = (report.recall.fillna(0) * report.held_out).round().astype(int)
    report["rows"] = np.bincount(codes, minlength=len(classes))
    return report.set_axis(pd.Index(classes, name="class"))


def confusions(diagnostics: Diagnostics, classes: np.ndarray) -> pd.DataFrame:
    """Return the held-out labels' commonest confusions."""
    return _held_out(diagnostics).confusions(classes)


def summary(
    weights: dict[str, float], diagnostics: Diagnostics, classes: np.ndarray, has_unlabeled: bool
) -> str:
    """Return `summary_`."""
    comparison = diagnostics.comparison
    *others, last = (f"{title} ({weight:.0%})" for title, weight in list(weights.items())[:3])
    choice = "Chose a blend" if comparison.n_validation.any() else "Used the fixed blend,"
    text = f"{choice} led by {', '.join(others)} and {last}. {comparison.describe(has_unlabeled)}"
    if diagnostics.held_out is None or np.isnan(comparison.ensemble.overall[0]):
        return text
    name, share = commonest(diagnostics, classes)
    return f"{text} Always answering {name!r} would score about {share:.0%}."


def warnings_of(fit: Fit, report: pd.DataFrame) -> Iterator[str]:
    """Yield what a user must know before they rely on the labels."""
    assumed, labeled = fit.supervision.assumed, fit.supervision.validation.labeled
    is_plain = fit.state.groups is None and assumed is None
    if is_plain and (fraction := near_duplicate_fraction(fit.prepared.clusters, labeled)):
        effect = "will not hold for new subjects"
        effect = effect if labeled.groups is None else "is for rows that have none"
        yield (
            f"{fraction:.0%} of the labels have a labeled near-duplicate, as repeated measurements "
            f"of one subject do, so the estimated accuracy {effect}: name the subjects with "
            "groups= or --group"
        )
    if assumed and assumed.are_held_out:
        yield (
            "all labels are of the positive class, so its probabilities only rank the rows, and no "
            "accuracy is estimated: label some other rows too"
        )
    elif len(missed := hardly_found(report)) and fit.diagnostics.decision is None:
        first = missed.sort_values("recall", kind="stable").head(_MAX_NAMED)
        counts = zip(first.index.tolist(), first.correct, first.held_out, strict=True)
        named = ", ".join(f"{name!r} ({found} of {total})" for name, found, total in counts)
        yield (
            f"of their held-out labels, these classes are hardly found: {named}"
            f"{', ...' * (len(missed) > _MAX_NAMED)}. Label more of their rows, or look for one "
            "class with positive= and min_recall= (--positive, --min-recall)"
        )
