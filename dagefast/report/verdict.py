"""What a run comes to, and what to do next, in plain words."""

import math
from typing import NamedTuple

from dagefast.description import DiagnosticsDescription
from dagefast.diagnostics.class_report import hardly_found

_GOOD = 0.9  # an accuracy from which checking the labels is worth more than adding to them
_MANY_FLAGGED = 0.1
_FEW_LABELS = 5  # a class, on average


class Verdict(NamedTuple):
    """Three sentences or so."""

    headline: str
    evidence: str
    next_step: str


def judge(diagnostics: DiagnosticsDescription, n_labels: int, flagged_fraction: float) -> Verdict:
    """Compare the estimate with always answering the commonest class, and name the next step."""
    accuracy, (low, high) = diagnostics.accuracy, diagnostics.accuracy_interval
    if math.isnan(accuracy):
        return Verdict(
            "It is not known yet how good these labels are.",
            "Too few given labels could be set aside to test the model.",
            "Label at least two rows of each class, or audit a random sample of the result.",
        )
    name, share = diagnostics.commonest
    report, is_better = diagnostics.class_report, low > share
    evidence = (
        f"By the given labels, about {accuracy:.0%} are right, and likely between {low:.0%} and "
        f"{high:.0%}. Always answering “{name}” would be right for about {share:.0%}."
    )
    headline = f"About {accuracy:.0%} of the new labels are right"
    headline += "." if is_better else ", which is not clearly better than always giving one answer."
    if (positive := diagnostics.positive) is not None and report.held_out[positive]:
        own = report.loc[positive]
        headline = f"It finds about {own.recall:.0%} of the “{positive}” rows"
        headline += (
            "."
            if math.isnan(own.precision)
            else f", and {own.precision:.0%} of its finds are right."
        )
    missed = hardly_found(report).index.tolist()
    if flagged_fraction > _MANY_FLAGGED:
        step = f"Label some of the {flagged_fraction:.0%} of rows that are unlike any labeled one."
    elif missed:
        step = f"Label more rows of “{missed[0]}”, most of which the model misses."
    elif accuracy < _GOOD or not is_better or n_labels < _FEW_LABELS * len(report):
        step = "Label more rows, starting with those under “Rows to label next”."
    else:
        step = (
            "Audit a random sample of about 300 rows, to certify the labels that can be relied on."
        )
    return Verdict(headline, evidence, step)
