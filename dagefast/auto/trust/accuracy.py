"""What the held-out labels say: the accuracy, whether unlabeled rows helped, and suspect labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from dagefast.store.objects import stored

_Z = 1.645  # for 90%
_EFFICIENCY, _PRIOR_LABELS = 0.8, 3  # folds share their training labels; the calibration's prior
_LABELS_TO_CORRECT = 30  # with so many, half of the confidences' error on them is taken off


@dataclass(frozen=True)
class Judges:
    """The labels that were held out."""

    classes: np.ndarray
    groups: np.ndarray  # from 0; each its own where none were given
    weights: np.ndarray  # of mean 1, half way to the priors, which these labels have shaped

    @classmethod
    def of(cls, classes: np.ndarray, groups: np.ndarray | None, priors: np.ndarray) -> "Judges":
        if len(classes) == 0:
            return cls(classes, classes, np.empty(0))
        groups = np.arange(len(classes)) if groups is None else np.unique(groups, False, True)[1]
        weights = np.sqrt(priors[classes] / (np.bincount(classes)[classes] + 2))
        return cls(classes, groups, weights / weights.mean())

    @property
    def crowding(self) -> np.ndarray:
        """How many labels share each one's group."""
        return np.bincount(self.groups)[self.groups]

    def worth(self, is_right: np.ndarray, among: Any = slice(None)) -> float:
        """As many independent labels as would tell as much. A group's errors come together."""
        weights, groups, is_right = self.weights[among], self.groups[among], is_right[among]
        if len(weights) == 0:
            return 0
        errors = weights * (is_right - (weights @ is_right + 0.5) / (weights.sum() + 1))
        clumping = max(np.square(np.bincount(groups, errors)).sum() / np.square(errors).sum(), 1)
        return float(weights.sum() ** 2 / np.square(weights).sum() / clumping)


@stored("Estimate")
@dataclass(frozen=True)
class Estimate:
    overall: tuple[float, float, float]  # the accuracy, and the ends of its 90% interval
    by_class: np.ndarray  # (c, 3) the same, of the rows that truly are of each class

    @classmethod
    def of(cls, judges: Judges, held_out: np.ndarray, expected: float) -> "Estimate":
        """From the judges' calibrated shares, and the mean confidence on the rows in question."""
        is_right, n = held_out.argmax(axis=1) == judges.classes, len(held_out)
        error = judges.weights @ (is_right - held_out.max(axis=1)) / (n + _LABELS_TO_CORRECT)
        accuracy = float(np.clip(expected + error, 0, 1))
        worth = _EFFICIENCY * judges.worth(is_right) + _PRIOR_LABELS
        by_class = np.tile([np.nan, 0, 1], (held_out.shape[1], 1))
        for name in np.unique(judges.classes):
            own = judges.classes == name
            share = is_right[own].mean()
            by_class[name] = share, *wilson(share, judges.worth(is_right, own))
        return cls((accuracy, *wilson(accuracy, worth)), by_class)


@stored("Audit")
@dataclass(frozen=True)
class Audit:
    ours: Estimate
    alone: Estimate  # of the candidates that learn from labels alone
    judges: np.ndarray  # (c,) held-out labels
    wins: int  # groups, or labels, on which the blend did better than those candidates
    losses: int

    @staticmethod
    def compare(judges: Judges, ours: np.ndarray, alone: np.ndarray) -> tuple[int, int]:
        """Wins and losses, from both sides' held-out shares."""
        lead = (ours.argmax(axis=1) == judges.classes) * 1 - (
            alone.argmax(axis=1) == judges.classes
        )
        leads = np.bincount(judges.groups, lead)
        return int((leads > 0).sum()), int((leads < 0).sum())

    @property
    def helped(self) -> bool | None:
        """By a sign test at 10%. None where the labels are too few to tell."""
        games = self.wins + self.losses
        if games and bdtrc(self.wins - 1, games, 0.5) < 0.1:
            return True
        return False if self.wins <= self.losses and self.judges.sum() >= 20 else None

    def table(self, classes: np.ndarray) -> pd.DataFrame:
        sides = [np.vstack([side.overall, side.by_class]) for side in (self.ours, self.alone)]
        names = ["accuracy", "low", "high", "labels_alone", "labels_alone_low", "labels_alone_high"]
        table = pd.DataFrame(np.hstack(sides), pd.Index(["all", *classes], name="class"), names)
        table.insert(0, "held_out", [self.judges.sum(), *self.judges])
        return table

    def __str__(self) -> str:
        ours, alone = (
            f"{accuracy:.0%} (90% interval {low:.0%} to {high:.0%})"
            for accuracy, low, high in (self.ours.overall, self.alone.overall)
        )
        if not self.judges.any():
            return (
                f"No label could be held out, so only the confidences suggest an accuracy: {ours}."
            )
        verdict = {
            True: "the unlabeled rows helped",
            False: "the unlabeled rows were no better than labels alone",
            None: "it is too close to tell whether the unlabeled rows helped",
        }[self.helped]
        return (
            f"Estimated accuracy {ours}, against {alone} for labels alone: "
            f"on {self.judges.sum():,} held-out labels, {verdict}."
        )


def wilson(share: float, count: float) -> tuple[float, float]:
    pull = _Z**2 / count
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def rank_suspects(held_out: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The labels that lose clearly to another class when held out, the least likely first."""
    own = held_out[np.arange(len(classes)), classes]
    suspects = np.flatnonzero(held_out.max(axis=1, initial=0) > 2 * own)
    return suspects[np.argsort((own / held_out.max(axis=1, initial=0))[suspects], kind="stable")]


def coverage_table(confidence: np.ndarray) -> pd.DataFrame:
    least = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
    kept = np.array([(confidence >= each).sum() for each in least])
    errors = np.array([(1 - confidence[confidence >= each]).sum() for each in least])
    table = {"min_confidence": least, "rows": kept, "coverage": kept / max(len(confidence), 1)}
    return pd.DataFrame(table | {"expected_error": errors / np.maximum(kept, 1)})[kept > 0]
