"""Calibrates one fit, and applies the other diagnostics to it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.ensemble import RawPrediction
from dagefast.auto.prepare import Prepared, Supervision
from dagefast.auto.recipe import Recipe
from dagefast.auto.solve import Stacked
from dagefast.auto.transduction import Transduction
from dagefast.base import Prediction
from dagefast.core.folds import NO_FOLD
from dagefast.core.labeled import LabeledSet
from dagefast.diagnostics.accuracy import AccuracyEstimate, BaselineComparison, ValidationSet
from dagefast.diagnostics.calibration import TemperatureScaling
from dagefast.diagnostics.label_issues import rank_label_issues
from dagefast.diagnostics.label_shift import class_offsets, estimate_priors
from dagefast.diagnostics.novelty import flagged_clusters, is_novel
from dagefast.graph.classifier import shrink_to_uniform
from dagefast.store.schema import stored


@stored(
    "Assessment",
    disconnection_is_common="islands_are_usual",
    comparison="audit",
    label_issues="suspects",
    sample_rows="heard",
    sample_nodes="nodes",
    disagreement="dissent",
)
@dataclass(frozen=True)
class Diagnostics:
    """The calibration of a fit, and all that is said about trusting it."""

    priors: np.ndarray  # (c,)
    calibration: TemperatureScaling
    disconnection_is_common: bool  # held-out labels often had no path to a label either
    comparison: BaselineComparison
    label_issues: np.ndarray  # rows, the most suspect first
    novelty: np.ndarray  # (rows,)
    sample_rows: np.ndarray  # as in `RowMap`
    sample_nodes: np.ndarray
    clusters: list[np.ndarray]  # of unreached or novel nodes, the largest first
    disagreement: np.ndarray  # (nodes,) among the candidates

    @property
    def cluster_rows(self) -> list[np.ndarray]:
        """The rows of each of the `clusters`."""
        return [np.sort(self.sample_rows[np.isin(self.sample_nodes, c)]) for c in self.clusters]

    def calibrate(self, raw: RawPrediction) -> Prediction:
        """Return calibrated probabilities, and the rows not to trust."""
        proba = self.calibration(raw.logits, raw.novelty)
        unreached = _is_unreached(raw, self.disconnection_is_common)
        proba[unreached] = shrink_to_uniform(self.calibration(raw.logits[unreached]))
        return Prediction(_numpy(proba), _numpy(unreached), _numpy(is_novel(raw.novelty)))


def diagnose(
    prepared: Prepared,
    supervision: Supervision,
    stacked: Stacked,
    result: Transduction,
    given_priors: np.ndarray | None,
) -> Diagnostics:
    """Estimate the priors, calibrate, estimate the accuracy, and find what looks wrong."""
    row_map, recipe = supervision.row_map, prepared.recipe
    if given_priors is None:
        priors = _estimate_priors(result, supervision.labeled_rows, prepared.statistics.common_unit)
    else:
        priors = torch.from_numpy(given_priors).to(supervision.priors.device, torch.float64)
    tempers = prepared.is_table and given_priors is None
    calibration, comparison = _calibrate_and_compare(
        supervision, stacked, result, priors, tempers, recipe
    )

    n_validation = comparison.n_validation.sum()
    min_disconnected = max(recipe.common_disconnection * n_validation, 2)
    disconnection_is_common = bool(int(stacked.spreading.oof_unreached.sum()) >= min_disconnected)
    is_flagged = _is_unreached(result.raw, disconnection_is_common) | is_novel(result.novelty)
    flagged_nodes = row_map.rows_to_nodes(
        is_flagged, is_flagged.new_zeros(len(prepared.nodes.rows))
    )
    flagged_nodes[supervision.validation.labeled.indices] = False
    return Diagnostics(
        priors=_numpy(priors),
        calibration=calibration,
        disconnection_is_common=disconnection_is_common,
        comparison=comparison,
        label_issues=_find_label_issues(supervision, result, calibration),
        novelty=_numpy(result.novelty.float()),
        sample_rows=_numpy(row_map.sample_rows),
        sample_nodes=_numpy(row_map.sample_nodes),
        clusters=flagged_clusters(prepared.views.graphs["plain"], flagged_nodes),
        disagreement=_numpy(stacked.disagreement),
    )


def _estimate_priors(result: Transduction, labeled: LabeledSet, common_unit: bool) -> Tensor:
    """In a common unit, the counts have drawn the candidates already, and do not count twice."""
    logits = result.logits
    is_used = labeled.group_subsample & (logits.folds != NO_FOLD)
    oof_proba = logits.oof_logits[is_used].softmax(1)
    counts = None if common_unit else labeled.take(labeled.group_subsample).counts
    return estimate_priors(logits.logits.softmax(1), oof_proba, labeled.classes[is_used], counts)


class _Evaluation(NamedTuple):
    calibration: TemperatureScaling
    estimate: AccuracyEstimate
    oof_proba: np.ndarray


def _calibrate_and_compare(
    supervision: Supervision,
    stacked: Stacked,
    result: Transduction,
    priors: Tensor,
    tempers: bool,
    recipe: Recipe,
) -> tuple[TemperatureScaling, BaselineComparison]:
    """Treat the ensemble and the supervised baseline in the same way, on the same labels."""
    row_map = supervision.row_map
    validates = result.logits.folds != NO_FOLD  # (labels,); all of these are in the sample
    held_out = supervision.labeled_rows.take(validates)
    groups = None if held_out.groups is None else _numpy(held_out.groups)
    validation = ValidationSet.from_labels(_numpy(held_out.classes), groups, _numpy(priors))
    weights = validation.weights / validation.group_size**recipe.group_discount
    row_is_unlabeled = torch.ones_like(result.reached)
    row_is_unlabeled.index_fill_(0, supervision.labeled_rows.indices, False)
    sample_is_unlabeled = row_is_unlabeled[row_map.sample_rows]
    unlabeled_rows = row_map.sample_rows[sample_is_unlabeled]

    def evaluate(logits: Tensor, unlabeled_logits: Tensor, oof_logits: Tensor) -> _Evaluation:
        offsets = class_offsets(logits, priors, len(supervision.labeled_rows) if tempers else None)
        calibration = TemperatureScaling.fit(
            offsets, oof_logits, held_out.classes, torch.from_numpy(weights).to(priors)
        )
        oof_proba = _numpy(calibration(oof_logits))
        # With all labels the fit is surer than without a fold, and rightly so; but not on new
        # groups, so there only the held-out labels count.
        if len(oof_proba) and (groups is not None or len(unlabeled_rows) == 0):
            confidence = float(oof_proba.max(axis=1).mean())
        elif len(unlabeled_rows):
            proba = calibration(unlabeled_logits, result.novelty[unlabeled_rows])
            confidence = float(proba.amax(1).mean())
        else:
            confidence = 1 / len(priors)
        estimate = AccuracyEstimate.fit(validation, oof_proba, confidence)
        return _Evaluation(calibration, estimate, oof_proba)

    on_rows = result.logits.logits
    ours = evaluate(on_rows, on_rows[unlabeled_rows], result.logits.oof_logits[validates])
    on_sample = row_map.nodes_to_sample(stacked.baseline.logits)
    oof_logits = stacked.baseline.oof_logits[row_map.to_sampled_labels(validates)]
    baseline = evaluate(on_sample, on_sample[sample_is_unlabeled], oof_logits)
    wins, losses = validation.wins_and_losses(ours.oof_proba, baseline.oof_proba)
    counts = _numpy(held_out.counts)
    return ours.calibration, BaselineComparison(
        ours.estimate, baseline.estimate, counts, wins, losses
    )


def _find_label_issues(
    supervision: Supervision, result: Transduction, calibration: TemperatureScaling
) -> np.ndarray:
    """Test the labels that a fold held out, and those outside the sample."""
    outside = torch.ones_like(supervision.row_map.label_is_sampled)
    is_tested = supervision.row_map.to_all_labels(supervision.validation.folds != NO_FOLD, outside)
    tested = supervision.labeled_rows.take(is_tested)
    oof_proba = calibration(result.logits.oof_logits[is_tested])
    return _numpy(tested.indices)[rank_label_issues(_numpy(oof_proba), _numpy(tested.classes))]


def _is_unreached(raw: RawPrediction, disconnection_is_common: bool) -> Tensor:
    return ~raw.reached & is_novel(raw.novelty) if disconnection_is_common else ~raw.reached


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
