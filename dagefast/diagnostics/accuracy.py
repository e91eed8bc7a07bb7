"""The accuracy with its interval, and whether the unlabeled rows helped, from held-out labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from dagefast.store.schema import stored

_Z = 1.645  # for a 90% interval
_FOLD_EFFICIENCY = 0.8  # folds share training labels, so their errors are not independent
_PRIOR_LABELS = 3  # what the calibration's prior counts for
_LABELS_TO_CORRECT = 30  # with so many, half of the confidences' error on them is taken off
_GROUP_EFFICIENCY = 0.8  # the groups' design effect is itself uncertain
_ERRORS_TO_EXCLUDE_ALL_RIGHT = 2.5
# The parts of three doubts that are taken off the estimate, its low end and its high end. They were
# set on the tuning draws. Novel rows may be right or wrong: this is of the confidence that they
# lose.
_NOVEL_PARTS = (0.4, 0.75, 0.0)
_USUAL_NOVEL_LOSS = (
    0.02  # some rows are flagged in any data, and the labels have their share of them
)
# Labels that were picked for being hard say less of other rows, and calibrate those too low: of the
# confidence that those add.
_SELECTION_PARTS = (-0.12, 0.15, -0.55)
_GROUP_SELECTION = (
    0.5  # of the error: a fold lacks whole groups, and so errs more than the whole fit
)
# Classes with a single label suggest classes with none, if the labels were drawn at random.
_UNSEEN_PARTS = (0.6, 1.0, 0.3)
# The whole fit errs less than one without a fold, and its confidences show only some of that. The
# high end gains this part of its error, or less with over so many labels a class (tuning draws).
_FOLD_LOSS, _LABELS_ON_STEEP_CURVE = 0.12, 16
_SIGN_TEST_LEVEL = 0.1
_MIN_LABELS_TO_DENY = 20  # with fewer, a tie does not show that the unlabeled rows were no help
_COVERAGE_THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class ValidationSet:
    """The labels that were held out."""

    classes: np.ndarray
    groups: np.ndarray  # from 0; each label is its own where none were given
    weights: np.ndarray  # of mean 1

    @classmethod
    def from_labels(
        cls, classes: np.ndarray, groups: np.ndarray | None, priors: np.ndarray
    ) -> "ValidationSet":
        """Weight the labels by the square root of the ratio of their class's prior to its count.

        The whole ratio would trust the priors too far: these same labels have shaped them.
        """
        if len(classes) == 0:
            return cls(classes, classes, np.empty(0))
        if groups is None:
            groups = np.arange(len(classes))
        weights = np.sqrt(priors[classes] / (np.bincount(classes)[classes] + 2))
        return cls(classes, np.unique(groups, return_inverse=True)[1], weights / weights.mean())

    @property
    def group_size(self) -> np.ndarray:
        """The number of labels in each label's group."""
        return np.bincount(self.groups)[self.groups]

    def effective_sample_size(self, is_right: np.ndarray, among: Any = slice(None)) -> float:
        """Return Kish's effective sample size, divided by the groups' design effect."""
        weights, groups, is_right = self.weights[among], self.groups[among], is_right[among]
        if len(weights) == 0:
            return 0
        residuals = weights * (is_right - (weights @ is_right + 0.5) / (weights.sum() + 1))
        design_effect = np.square(np.bincount(groups, residuals)).sum() / np.square(residuals).sum()
        return float(weights.sum() ** 2 / np.square(weights).sum() / max(design_effect, 1))


class Confidences(NamedTuple):
    """The calibrated probabilities of the labels that some rows got."""

    held_out: np.ndarray
    unlabeled: np.ndarray
    if_familiar: np.ndarray  # of the same rows, before novelty has lowered any
    # The part of their mean that comes from guesses which no held-out label could check.
    unchecked: float = 0


@stored
@dataclass(frozen=True)
class AccuracyEstimate:
    """An accuracy, and the ends of its 90% interval."""

    overall: tuple[float, float, float]
    by_class: np.ndarray  # (c, 3) of the rows that truly are of each class

    @classmethod
    def fit(
        cls,
        validation: ValidationSet,
        predicted: np.ndarray,
        confidences: Confidences,
        counts: np.ndarray,
        *,
        has_groups: bool,
        has_all_classes: bool,
    ) -> "AccuracyEstimate":
        """Take the classes `predicted` for the held-out labels, and the `counts` of all given ones.

        There is no overall figure unless half of those were held out, in two classes or more.
        """
        is_right = predicted == validation.classes
        overall = (np.nan, 0.0, 1.0)
        if len(predicted) >= counts.sum() / 2 and len(np.unique(validation.classes)) > 1:
            unseen = 0 if has_all_classes else _unseen_fraction(counts)
            overall = _overall(validation, predicted, confidences, has_groups, unseen)
        by_class = np.tile([np.nan, 0, 1], (len(counts), 1))
        for code in np.unique(validation.classes):
            own = validation.classes == code
            recall = is_right[own].mean()
            interval = wilson(recall, validation.effective_sample_size(is_right, own))
            by_class[code] = recall, *interval
        return cls(overall, by_class)


def _unseen_fraction(counts: np.ndarray) -> float:
    """Return Good and Turing's estimate (1953) of the rows whose class has no label."""
    is_stratified = counts.max() - counts.min() <= 1
    return 0.0 if is_stratified else float(np.sum(counts == 1) / counts.sum())


def _overall(
    validation: ValidationSet,
    predicted: np.ndarray,
    confidences: Confidences,
    has_groups: bool,
    unseen: float,
) -> tuple[float, float, float]:
    """Correct the unlabeled rows' mean confidence by its error on the held-out labels.

    The interval is Wilson's, widened by what those labels cannot vouch for.
    """
    count, weights, is_right = len(predicted), validation.weights, predicted == validation.classes
    chance = (
        np.bincount(validation.classes, weights, predicted.max() + 1)[predicted]
        @ weights
        / count**2
    )
    held_out = weights @ confidences.held_out / count
    # With all labels the fit is surer than without a fold, and rightly so; but not on new groups,
    # so there only the held-out labels count.
    centre, novel, selection = held_out, 0.0, _GROUP_SELECTION * (1 - held_out) * has_groups
    if not has_groups and len(confidences.unlabeled):
        centre = confidences.if_familiar.mean()
        novel = max(centre - confidences.unlabeled.mean() - _USUAL_NOVEL_LOSS, 0)
        centre -= confidences.unchecked
        selection = max(centre - held_out, 0)
    centre += weights @ (is_right - confidences.held_out) / (count + _LABELS_TO_CORRECT)

    # Of many learners, one fits any labels a little. So a lead over chance that is within its own
    # error is shrunk, as by James and Stein; for the low end, as if that variance were doubled.
    size = validation.effective_sample_size(is_right)
    lead = max(weights @ is_right / count - chance, 0) ** 2 * size
    variances = np.array([1, 2]) * chance * (1 - chance) + 1e-9
    unproven, doubted = (max(centre - chance, 0) * variances / (lead + variances)).tolist()

    doubts = _NOVEL_PARTS, _SELECTION_PARTS, _UNSEEN_PARTS
    accuracy, low, high = (
        float(
            np.clip(
                (centre - of_novel * novel - of_selection * selection) * (1 - part * unseen), 0, 1
            )
        )
        for of_novel, of_selection, part in zip(*doubts, strict=True)
    )
    accuracy, low = max(accuracy - unproven / 2, 0), max(low - doubted, 0)
    accuracy, high = (
        min(accuracy + confidences.unchecked / 2, 1),
        min(high + confidences.unchecked, 1),
    )
    steepness = min(_LABELS_ON_STEEP_CURVE * len(np.unique(validation.classes)) / count, 1)
    high += _FOLD_LOSS * steepness * high * (1 - high) * (not has_groups)
    size = _FOLD_EFFICIENCY * size * (_GROUP_EFFICIENCY if has_groups else 1) + _PRIOR_LABELS
    may_be_perfect = (1 - high) * size < _ERRORS_TO_EXCLUDE_ALL_RIGHT
    return accuracy, wilson(low, size)[0], 1.0 if may_be_perfect else wilson(high, size)[1]


@stored
@dataclass(frozen=True)
class BaselineComparison:
    """The ensemble beside a baseline that learns from the labeled rows alone."""

    ensemble: AccuracyEstimate
    baseline: AccuracyEstimate
    n_validation: np.ndarray  # (c,) held-out labels
    wins: int  # groups, or labels, on which the ensemble did better
    losses: int

    @property
    def helped(self) -> bool | None:
        """The result of a one-sided sign test, or None where the labels are too few to tell."""
        if np.isnan(self.ensemble.overall[0]):
            return None
        n_discordant = self.wins + self.losses
        if n_discordant and bdtrc(self.wins - 1, n_discordant, 0.5) < _SIGN_TEST_LEVEL:
            return True
        has_enough = self.n_validation.sum() >= _MIN_LABELS_TO_DENY
        return False if self.wins <= self.losses and has_enough else None

    def table(self, classes: np.ndarray) -> pd.DataFrame:
        """Return both estimates, for all rows and for each class."""
        sides = [
            np.vstack([side.overall, side.by_class]) for side in (self.ensemble, self.baseline)
        ]
        names = ["accuracy", "low", "high", "labels_alone", "labels_alone_low", "labels_alone_high"]
        table = pd.DataFrame(np.hstack(sides), pd.Index(["all", *classes], name="class"), names)
        table.insert(0, "held_out", [self.n_validation.sum(), *self.n_validation])
        return table

    def describe(self, has_unlabeled: bool) -> str:
        """Return a sentence on both estimates."""
        if np.isnan(self.ensemble.overall[0]):
            return (
                "Too few labels could be held out to estimate the accuracy: label at least two "
                "rows of each class, or audit the result."
            )
        ours, alone = (
            f"{accuracy:.0%} (90% interval {low:.0%} to {high:.0%})"
            for accuracy, low, high in (self.ensemble.overall, self.baseline.overall)
        )
        if not has_unlabeled:
            return f"Estimated accuracy on new rows: {ours}."
        conclusion = {
            True: "the unlabeled rows helped",
            False: "the unlabeled rows were no better than labels alone",
            None: "it is too close to tell whether the unlabeled rows helped",
        }[self.helped]
        return (
            f"Estimated accuracy {ours}, against {alone} for labels alone: "
            f"on {self.n_validation.sum():,} held-out labels, {conclusion}."
        )


def wilson(proportion: float, count: float, z: float = _Z) -> tuple[float, float]:
    """Return Wilson's score interval (1927), by default for 90%. The count may be fractional."""
    ratio = z**2 / count
    half = np.sqrt(ratio * proportion * (1 - proportion) + ratio**2 / 4)
    low, high = ((proportion + ratio / 2 + sign * half) / (1 + ratio) for sign in (-1, 1))
    return float(np.clip(low, 0, proportion)), float(np.clip(high, proportion, 1))


def coverage_table(confidence: np.ndarray) -> pd.DataFrame:
    """Return the rows kept at some thresholds of confidence, and their expected error."""
    thresholds = np.array(_COVERAGE_THRESHOLDS)
    kept = np.array([(confidence >= threshold).sum() for threshold in thresholds])
    errors = np.array([(1 - confidence[confidence >= threshold]).sum() for threshold in thresholds])
    table = {
        "min_confidence": thresholds,
        "rows": kept,
        "coverage": kept / max(len(confidence), 1),
        "expected_error": errors / np.maximum(kept, 1),
    }
    return pd.DataFrame(table)[kept > 0]
