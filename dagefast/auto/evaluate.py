"""Calibrates an ensemble's logits, and measures them on the labels that were held out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.prepare import Supervision
from dagefast.auto.recipe import Recipe
from dagefast.auto.stacking import StackedLogits
from dagefast.auto.transduction import Transduction
from dagefast.core.labeled import NO_FOLD, LabeledSet
from dagefast.diagnostics.accuracy import (
    AccuracyEstimate,
    BaselineComparison,
    Confidences,
    ValidationSet,
)
from dagefast.diagnostics.calibration import Decision, TemperatureScaling, decide
from dagefast.diagnostics.class_report import HeldOutLabels
from dagefast.diagnostics.shares import class_offsets


class Evaluation(NamedTuple):
    """Of one ensemble."""

    calibration: TemperatureScaling
    decision: Decision | None
    estimate: AccuracyEstimate
    held_out: HeldOutLabels


@dataclass(frozen=True)
class Evaluator:
    """Treats the ensemble and the supervised baseline in the same way, on the same labels."""

    supervision: Supervision
    result: Transduction
    priors: Tensor
    tempers: bool  # as `class_offsets` can
    positive: int | None
    min_recall: float | None
    recipe: Recipe

    def compare(self, baseline: StackedLogits) -> tuple[Evaluation, BaselineComparison]:
        """Evaluate the result, beside the `baseline`, whose logits are on the nodes."""
        row_map, logits = self.supervision.row_map, self.result.logits
        is_unlabeled = self._is_unlabeled[row_map.sample_rows]
        on_unlabeled = logits.logits[row_map.sample_rows[is_unlabeled]]
        ours = self._evaluate(logits.logits, on_unlabeled, logits.oof_logits[self._is_held_out])
        on_sample = row_map.nodes_to_sample(baseline.logits)
        oof_logits = baseline.oof_logits[row_map.to_sampled_labels(self._is_held_out)]
        alone = self._evaluate(on_sample, on_sample[is_unlabeled], oof_logits)

        validation = self._validation(self._is_given)
        wins, losses = validation.wins_and_losses(ours.held_out.predicted, alone.held_out.predicted)
        counts = np.bincount(validation.classes, minlength=len(self.priors))
        return ours, BaselineComparison(ours.estimate, alone.estimate, counts, wins, losses)

    @cached_property
    def _is_held_out(self) -> Tensor:
        """(labels,); all of these are in the sample."""
        return self.result.logits.folds != NO_FOLD

    @cached_property
    def _held_out(self) -> LabeledSet:
        return self.supervision.labeled_rows.take(self._is_held_out)

    @cached_property
    def _is_given(self) -> np.ndarray:
        """Which of the held-out labels are the user's own."""
        return _numpy(self.supervision.is_given[self._is_held_out])

    @cached_property
    def _is_unlabeled(self) -> Tensor:
        given = self.supervision.labeled_rows.indices[self.supervision.is_given]
        return torch.ones_like(self.result.reached).index_fill_(0, given, False)

    def _validation(self, among: np.ndarray | slice) -> ValidationSet:
        held_out = self._held_out
        groups = None if held_out.groups is None else _numpy(held_out.groups)[among]
        return ValidationSet.from_labels(
            _numpy(held_out.classes)[among], groups, _numpy(self.priors)
        )

    def _evaluate(self, logits: Tensor, on_unlabeled: Tensor, oof_logits: Tensor) -> Evaluation:
        labeled, sample_rows = self.supervision.labeled_rows, self.supervision.row_map.sample_rows
        offsets = class_offsets(logits, self.priors, len(labeled) if self.tempers else None)
        everything = self._validation(slice(None))
        weights = everything.weights / everything.group_size**self.recipe.group_discount
        calibration = TemperatureScaling.fit(
            offsets, oof_logits, self._held_out.classes, torch.from_numpy(weights).to(self.priors)
        )
        rates = None if self.positive is None else self.priors
        novelty = self.result.novelty[sample_rows[self._is_unlabeled[sample_rows]]]
        proba = _numpy(calibration(on_unlabeled, novelty, rates))
        oof_proba = _numpy(calibration(oof_logits, None, rates))[self._is_given]
        validation, decision = self._validation(self._is_given), None
        if (code := self.positive) is not None:
            own = oof_proba[validation.classes == code, code]
            rows = proba if len(proba) else _numpy(calibration(logits, None, rates))
            decision = Decision.fit(code, rows[:, code], own, self.min_recall)

        predicted, codes = decide(oof_proba, decision), decide(proba, decision)
        if_familiar = _numpy(calibration(on_unlabeled, None, rates))
        numbers = np.arange(len(codes))
        confidences = Confidences(
            held_out=oof_proba[np.arange(len(predicted)), predicted],
            unlabeled=proba[numbers, codes],
            if_familiar=if_familiar[numbers, codes],
        )
        is_counted = self.supervision.is_given & self.supervision.row_map.label_is_sampled
        counts = _numpy(labeled.take(is_counted).counts)
        estimate = AccuracyEstimate.fit(
            validation,
            predicted,
            confidences,
            counts,
            has_groups=labeled.groups is not None,
            has_all_classes=self.supervision.assumed is not None,
        )
        rows = _numpy(self._held_out.indices)[self._is_given]
        held_out = HeldOutLabels(rows, validation.classes, predicted, validation.groups)
        return Evaluation(calibration, decision, estimate, held_out)


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
