"""Calibrates one fit, and applies the other diagnostics to it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.ensemble import RawPrediction
from dagefast.auto.evaluate import Evaluator
from dagefast.auto.prepare import Prepared, Supervision
from dagefast.auto.solve import Stacked
from dagefast.auto.transduction import Transduction
from dagefast.base import Prediction
from dagefast.core.labeled import NO_FOLD
from dagefast.diagnostics.accuracy import BaselineComparison
from dagefast.diagnostics.calibration import Decision, TemperatureScaling
from dagefast.diagnostics.class_report import HeldOutLabels, rank_label_issues
from dagefast.diagnostics.novelty import flagged_clusters, is_novel
from dagefast.diagnostics.shares import (
    ClassPriors,
    bounded_by_labels,
    estimate_priors,
    without_intervals,
)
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
    shares: np.ndarray  # (c, 3) of all rows, with the ends of their intervals
    calibration: TemperatureScaling
    disconnection_is_common: bool  # held-out labels often had no path to a label either
    comparison: BaselineComparison
    label_issues: np.ndarray  # rows, the most suspect first
    novelty: np.ndarray  # (rows,)
    sample_rows: np.ndarray  # as in `RowMap`
    sample_nodes: np.ndarray
    clusters: list[np.ndarray]  # of unreached or novel nodes, the largest first
    disagreement: np.ndarray  # (nodes,) among the candidates
    decision: Decision | None = None
    held_out: HeldOutLabels | None = None  # None in models of format versions 1 and 2

    @property
    def cluster_rows(self) -> list[np.ndarray]:
        """The rows of each of the `clusters`."""
        return [np.sort(self.sample_rows[np.isin(self.sample_nodes, c)]) for c in self.clusters]

    def calibrate(self, raw: RawPrediction) -> Prediction:
        """Return calibrated probabilities, and the rows not to trust."""
        # A threshold below 1 / c would give every doubtful row to the positive class.
        rates = (
            None if self.decision is None else torch.from_numpy(self.priors).to(raw.logits.device)
        )
        proba = self.calibration(raw.logits, raw.novelty, rates)
        unreached = _is_unreached(raw, self.disconnection_is_common)
        if rates is None:
            proba[unreached] = shrink_to_uniform(self.calibration(raw.logits[unreached]))
        novel = is_novel(raw.novelty)
        return Prediction(_numpy(proba), _numpy(unreached), _numpy(novel), self.decision)

    def guess(self, prediction: Prediction, rows: np.ndarray) -> None:
        """Give rows without evidence the commonest class, at nearly equal probabilities."""
        priors = torch.from_numpy(self.priors)[None]
        prediction.proba[rows] = _numpy(priors if self.decision else shrink_to_uniform(priors))
        prediction.unreached[rows] = True


def diagnose(
    prepared: Prepared,
    supervision: Supervision,
    stacked: Stacked,
    result: Transduction,
    given_priors: np.ndarray | None,
    positive: int | None,
    min_recall: float | None,
) -> Diagnostics:
    """Estimate the priors, calibrate, estimate the accuracy, and find what looks wrong."""
    row_map, recipe = supervision.row_map, prepared.recipe
    priors, shares, are_selected = _estimate_priors(result, supervision)
    if given_priors is not None:
        priors = torch.from_numpy(given_priors).to(supervision.priors.device, torch.float64)
    if supervision.assumed and supervision.assumed.are_held_out:  # of one class, they tell nothing
        shares = without_intervals(_numpy(priors))
    counts = _numpy(supervision.labeled_rows.take(supervision.is_given).counts)
    # Labels from the classes' borders have shown where those are, which tempering would move.
    tempers = prepared.is_table and given_priors is None and positive is None and not are_selected
    evaluator = Evaluator(supervision, result, priors, tempers, positive, min_recall, recipe)
    ours, comparison = evaluator.compare(stacked.baseline)

    n_validation = int((result.logits.folds != NO_FOLD).sum())
    min_disconnected = max(recipe.common_disconnection * n_validation, 2)
    disconnection_is_common = bool(int(stacked.spreading.oof_unreached.sum()) >= min_disconnected)
    is_flagged = _is_unreached(result.raw, disconnection_is_common) | is_novel(result.novelty)
    flagged_nodes = row_map.rows_to_nodes(
        is_flagged, is_flagged.new_zeros(len(prepared.nodes.rows))
    )
    flagged_nodes[supervision.validation.labeled.indices] = False
    return Diagnostics(
        priors=_numpy(priors),
        shares=bounded_by_labels(shares, counts, len(result.reached)),
        calibration=ours.calibration,
        disconnection_is_common=disconnection_is_common,
        comparison=comparison,
        label_issues=_find_label_issues(supervision, result, ours.calibration, priors),
        novelty=_numpy(result.novelty.float()),
        sample_rows=_numpy(row_map.sample_rows),
        sample_nodes=_numpy(row_map.sample_nodes),
        clusters=flagged_clusters(prepared.views.graphs["plain"], flagged_nodes),
        disagreement=_numpy(stacked.disagreement),
        decision=ours.decision,
        held_out=ours.held_out,
    )


def _estimate_priors(result: Transduction, supervision: Supervision) -> ClassPriors:
    logits, labeled = result.logits, supervision.labeled_rows
    is_used = labeled.group_subsample & (logits.folds != NO_FOLD)
    counts = labeled.take(labeled.group_subsample).counts
    return estimate_priors(
        logits.logits, logits.oof_logits[is_used], labeled.classes[is_used], counts
    )


def _find_label_issues(
    supervision: Supervision, result: Transduction, calibration: TemperatureScaling, priors: Tensor
) -> np.ndarray:
    """Test the labels that a fold held out, and those outside the sample."""
    outside = torch.ones_like(supervision.row_map.label_is_sampled)
    is_tested = supervision.row_map.to_all_labels(supervision.validation.folds != NO_FOLD, outside)
    is_tested &= supervision.is_given
    tested = supervision.labeled_rows.take(is_tested)
    logits = result.logits.oof_logits[is_tested]
    is_outside = ~supervision.row_map.label_is_sampled[is_tested]
    if is_outside.any() and not is_outside.all():  # the later stages have added nothing to those
        sizes = logits.amax(1)
        logits[is_outside] *= sizes[~is_outside].mean() / sizes[is_outside].mean().clamp(min=1e-6)
    oof_proba = replace(calibration, label_noise=0)(logits)
    issues = rank_label_issues(_numpy(oof_proba), _numpy(tested.classes), _numpy(priors))
    return _numpy(tested.indices)[issues]


def _is_unreached(raw: RawPrediction, disconnection_is_common: bool) -> Tensor:
    return ~raw.reached & is_novel(raw.novelty) if disconnection_is_common else ~raw.reached


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
