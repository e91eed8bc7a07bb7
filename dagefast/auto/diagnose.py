"""Calibrates a stack, measures it on the labels that were held out, and finds what looks wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.learners.learned_graph import Spreading
from dagefast.auto.problem import Problem
from dagefast.auto.stacking import Scores, stack
from dagefast.auto.voting import Voting
from dagefast.core.labeled import NO_FOLD, LabeledSet
from dagefast.core.labels import UNLABELED
from dagefast.diagnostics.accuracy import (
    AccuracyEstimate,
    BaselineComparison,
    Confidences,
    ValidationSet,
)
from dagefast.diagnostics.calibration import Decision, TemperatureScaling, decide
from dagefast.diagnostics.class_report import HeldOutLabels
from dagefast.diagnostics.drift import DriftProfile, Evidence
from dagefast.diagnostics.label_issues import LabelIssues
from dagefast.diagnostics.leakage import leakage_search, near_duplicate_fraction
from dagefast.diagnostics.novelty import flagged_clusters, is_novel
from dagefast.diagnostics.shares import (
    bounded_by_labels,
    class_offsets,
    estimate_priors,
    without_intervals,
)
from dagefast.diagnostics.sources import SourceReport
from dagefast.diagnostics.suggestions import LabelingNeeds
from dagefast.model.ensemble import Ensemble, RawPrediction
from dagefast.model.model import Model, is_unreached, on_demand
from dagefast.model.sources import Sources

_MAX_CONFLICTS = 500
_MIN_LABELS_TO_DOUBT = 30  # that a source has all right


@dataclass(frozen=True)
class Solution:
    """The stacked learners, and their results on all rows."""

    problem: Problem  # of the last round, whose labels are on the rows
    is_given: Tensor  # (labels,) which are the user's own, and no guesses
    is_sampled: Tensor  # (labels,) which are in the sample, as all that were held out are
    on_nodes: LabeledSet  # those
    ensemble: Ensemble
    stacked: Scores
    raw: RawPrediction
    supervised: list[Scores]  # on the nodes: the learners of the baseline
    spreading: Spreading
    disagreement: Tensor  # (nodes,) among the learners
    voting: Voting | None

    @property
    def labeled(self) -> LabeledSet:
        """The labels and the guesses, on the rows."""
        return self.problem.validation.labeled

    @property
    def is_held_out(self) -> Tensor:
        """Which of those every learner has held out."""
        return self.stacked.folds != NO_FOLD


class _Evaluation(NamedTuple):
    calibration: TemperatureScaling
    decision: Decision | None
    estimate: Callable[[], AccuracyEstimate]
    held_out: HeldOutLabels
    sources: Sources | None


def diagnose(solution: Solution, earlier: Model | None) -> Model:
    """Return the model. Without the encoded rows, the `earlier` model's findings on them stand."""
    problem, stacked, raw = solution.problem, solution.stacked, solution.raw
    settings, nodes = problem.settings, problem.prepared.nodes
    labeled, given = solution.labeled, solution.labeled.take(solution.is_given)

    # The classes' proportions.
    is_used = labeled.group_subsample & solution.is_held_out
    counts = labeled.take(labeled.group_subsample).counts
    logits = raw.logits[problem.others.typical] if problem.others else raw.logits
    priors, shares, are_selected = estimate_priors(
        logits, stacked.oof_logits[is_used], labeled.classes[is_used], counts
    )
    if (known := problem.weak.priors if settings.priors is None else settings.priors) is not None:
        priors = torch.from_numpy(known).to(raw.logits.device, torch.float64)
    if problem.weak.are_held_out:  # labels of one class tell nothing of them
        shares = without_intervals(_numpy(priors))

    # Labels from the classes' borders have shown where those are, which tempering would move.
    is_free = settings.priors is None and settings.positive is None and not are_selected
    evaluate = partial(_evaluate, solution, priors, problem.prepared.is_table and is_free)
    is_held_out = solution.is_held_out
    on_sample, oof_logits = raw.logits[nodes.sample_rows], stacked.oof_logits[is_held_out]
    ours = evaluate(logits, on_sample, oof_logits, solution.voting)

    # The rows that no label speaks for.
    min_disconnected = max(problem.recipe.common_disconnection * int(is_held_out.sum()), 2)
    disconnection_is_common = bool(int(solution.spreading.oof_unreached.sum()) >= min_disconnected)

    if (data := problem.data) is not None:
        rows, classes = _numpy(given.indices), _numpy(given.classes)
        evidence = Evidence.fit(data, nodes.standardizer, rows, problem.inputs.edges)
        leaks, memo = on_demand(leakage_search(data, rows, classes)), problem.prepared.memo
        drift_profile = memo["drift"] = memo.get("drift") or DriftProfile.fit(data)
    else:
        assert earlier is not None
        evidence, drift_profile = earlier.evidence, earlier.drift_profile
        leaks = earlier.leaking_columns
    return Model(
        inputs=problem.inputs,
        ensemble=solution.ensemble,
        search=solution.spreading.search,
        priors=_numpy(priors),
        calibration=ours.calibration,
        decision=ours.decision,
        disconnection_is_common=disconnection_is_common,
        evidence=evidence,
        drift_profile=drift_profile,
        sources=ours.sources,
        shares=bounded_by_labels(shares, _numpy(given.counts), problem.n_rows),
        comparison=on_demand(partial(_compare_with_baseline, solution, ours, evaluate)),
        held_out=ours.held_out,
        label_issues=on_demand(partial(_label_issues, solution, ours, priors)),
        leaking_columns=leaks,
        novelty=_numpy(raw.novelty.float()),
        needs=on_demand(partial(_needs, solution, ours, disconnection_is_common)),
        source_report=on_demand(partial(_report_on_sources, solution, ours, priors)),
    )


def caveats(solution: Solution) -> Iterator[str]:
    """Yield what a user must know of their labels before they rely on the estimate."""
    problem, labeled = solution.problem, solution.on_nodes
    is_plain = problem.inputs.groups is None and len(problem.weak.rows) == 0
    if is_plain and (fraction := near_duplicate_fraction(problem.prepared.clusters, labeled)):
        effect = "will not hold for new subjects"
        effect = effect if labeled.groups is None else "is for rows that have none"
        yield (
            f"{fraction:.0%} of the labels have a labeled near-duplicate, as repeated measurements "
            f"of one subject do, so the estimated accuracy {effect}: name the subjects with "
            "groups= or --group"
        )
    if problem.weak.votes is not None:
        yield from _caveats_on_sources(solution, problem.weak.votes)
    if problem.weak.are_held_out:
        yield (
            "all labels are of the positive class, so its probabilities only rank the rows, and no "
            "accuracy is estimated: label some other rows too"
        )


def _caveats_on_sources(solution: Solution, votes: np.ndarray) -> Iterator[str]:
    assert solution.problem.inputs.guesses is not None
    given = solution.labeled.take(solution.is_given)
    if len(given) == 0:
        yield (
            "no row has a label, so no accuracy is estimated, and the confidences trust the "
            "guesses: label some rows, or audit the result"
        )
        return
    on_labels, classes = votes[_numpy(given.indices)].T, _numpy(given.classes)
    for name, own, everywhere in zip(
        solution.problem.inputs.guesses.sources, on_labels, votes.T, strict=True
    ):
        coverage = np.mean(everywhere != UNLABELED)
        if (own == UNLABELED).all() and coverage * len(own) > 5:
            yield (
                f"the labeled rows have no guesses in {name!r}, so it cannot be checked against "
                "them: let that source guess those rows too"
            )
        elif len(own) >= _MIN_LABELS_TO_DOUBT and (own == classes).all():
            yield (
                f"the guesses in {name!r} equal all {len(own):,} labels. If they were copied from "
                "those, or the source has seen them, then the estimated accuracy is too high"
            )


def _compare_with_baseline(
    solution: Solution, ours: _Evaluation, evaluate: Callable[..., _Evaluation]
) -> BaselineComparison:
    """Stack the supervised learners alone, and evaluate them in the same way on the same labels."""
    recipe, nodes = solution.problem.recipe, solution.problem.prepared.nodes
    baseline = stack(
        solution.supervised, solution.on_nodes, recipe.prior_weight_sum, recipe.prior_strength
    )
    on_sample = baseline.logits[:, nodes.sample_nodes].T
    is_held_out = solution.is_held_out[solution.is_sampled]
    alone = evaluate(on_sample, on_sample, baseline.oof_logits[is_held_out])
    counts = np.bincount(ours.held_out.classes, minlength=solution.labeled.n_classes)
    wins, losses = ours.held_out.wins_and_losses(alone.held_out.predicted)
    return BaselineComparison(ours.estimate(), alone.estimate(), counts, wins, losses)


def _evaluate(
    solution: Solution,
    priors: Tensor,
    tempers: bool,
    logits: Tensor,
    on_sample: Tensor,
    oof_logits: Tensor,
    voting: Voting | None = None,
) -> _Evaluation:
    """Calibrate on all that was held out, and measure on the given labels among it.

    The logits are those of all rows that have them, of the sample, and of the held-out labels.
    """
    problem, labeled, is_held_out = solution.problem, solution.labeled, solution.is_held_out
    positive, sample_rows = problem.settings.positive, problem.prepared.nodes.sample_rows
    held_out, tested = labeled.take(is_held_out), labeled.take(is_held_out & solution.is_given)
    offsets = class_offsets(logits, priors, len(labeled) if tempers else None)
    everything = _validation_set(held_out, priors)
    weights = everything.weights / everything.group_size**problem.recipe.group_discount
    calibration = TemperatureScaling.fit(
        offsets, oof_logits, held_out.classes, torch.from_numpy(weights).to(priors)
    )

    is_unlabeled = ~torch.isin(sample_rows, labeled.indices[solution.is_given])
    on_unlabeled, novelty = on_sample[is_unlabeled], solution.raw.novelty[sample_rows[is_unlabeled]]
    rates = None if positive is None else priors
    held_out_proba, sources = calibration(oof_logits, None, rates), None
    unlabeled_rows = _numpy(sample_rows[is_unlabeled])

    def of_unlabeled(novelty: Tensor | None, sources: Sources | None) -> np.ndarray:
        proba = _numpy(calibration(on_unlabeled, novelty, rates))
        if voting and sources:
            sources.update_(proba, voting.votes[unlabeled_rows])
        return proba

    if voting:
        folds = solution.stacked.folds
        sources, held_out_proba = voting.weigh(problem, folds, held_out_proba, priors)
    oof_proba = _numpy(held_out_proba)[_numpy(solution.is_given[is_held_out])]
    validation, decision = _validation_set(tested, priors), None
    if positive is not None:
        own = oof_proba[validation.classes == positive, positive]
        of_rows = (
            of_unlabeled(novelty, sources)
            if len(novelty)
            else _numpy(calibration(logits, None, rates))
        )
        decision = Decision.fit(positive, of_rows[:, positive], own, problem.settings.min_recall)
    predicted = decide(oof_proba, decision)

    def estimate() -> AccuracyEstimate:
        proba = of_unlabeled(novelty, sources)
        chosen = np.arange(len(proba)), decide(proba, decision)
        if_familiar, unchecked = of_unlabeled(None, sources)[chosen], 0.0
        if voting and len(proba):
            gain = max(if_familiar.mean() - of_unlabeled(None, None).max(axis=1).mean(), 0)
            unchecked = gain * voting.unchecked_fraction(_numpy(tested.indices), unlabeled_rows)
        confidences = Confidences(
            held_out=oof_proba[np.arange(len(predicted)), predicted],
            unlabeled=proba[chosen],
            if_familiar=if_familiar,
            unchecked=unchecked,
        )
        return AccuracyEstimate.fit(
            validation,
            predicted,
            confidences,
            _numpy(labeled.take(solution.is_given & solution.is_sampled).counts),
            has_groups=labeled.groups is not None,
            has_all_classes=len(problem.weak.rows) > 0,
        )

    results = HeldOutLabels(
        _numpy(tested.indices), validation.classes, predicted, validation.groups
    )
    return _Evaluation(calibration, decision, estimate, results, sources)


def _needs(solution: Solution, ours: _Evaluation, disconnection_is_common: bool) -> LabelingNeeds:
    prepared, raw = solution.problem.prepared, solution.raw
    nodes, is_flagged = prepared.nodes, is_unreached(raw, disconnection_is_common)
    is_flagged = nodes.from_rows(is_flagged | is_novel(raw.novelty))
    is_flagged[solution.on_nodes.indices] = False
    clusters = flagged_clusters(prepared.graphs["plain"], is_flagged)
    sample = _numpy(nodes.sample_rows), _numpy(nodes.sample_nodes)
    conflicts = _conflicts(solution, ours)
    return LabelingNeeds(*sample, clusters, _numpy(solution.disagreement), conflicts)


def _conflicts(solution: Solution, ours: _Evaluation) -> np.ndarray:
    """Return rows of the sample whose ensemble's class no skilled source guesses."""
    if solution.voting is None or ours.sources is None:
        return np.empty(0, np.int64)
    rows, proba = _unlabeled_sample(solution, ours)
    votes = solution.voting.votes[rows]
    useful = votes[:, solution.voting.is_skilled]
    is_conflict = (useful != UNLABELED).any(axis=1) & (useful != proba.argmax(axis=1)[:, None]).all(
        axis=1
    )
    ours.sources.update_(proba, votes)
    rows = rows[is_conflict][np.argsort(proba[is_conflict].max(axis=1), kind="stable")]
    return rows[:_MAX_CONFLICTS]


def _unlabeled_sample(solution: Solution, ours: _Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Return those rows, and their probabilities without their own guesses."""
    rows = solution.problem.prepared.nodes.sample_rows
    rows = rows[~torch.isin(rows, solution.labeled.indices[solution.is_given])]
    return _numpy(rows), _numpy(ours.calibration(solution.raw.logits[rows]))


def _report_on_sources(
    solution: Solution, ours: _Evaluation, priors: Tensor
) -> SourceReport | None:
    """Compare the stacks on the nodes, since a later round has its own part in the accuracy."""
    if (voting := solution.voting) is None or ours.sources is None:
        return None
    is_held_out, labeled = solution.is_held_out, solution.labeled
    logits = voting.oof_logits.to(is_held_out.device)[:, is_held_out]
    unaided, aided = (ours.calibration(each).cpu() for each in logits)
    _, with_own = voting.weigh(solution.problem, solution.stacked.folds, aided, priors)
    oof_proba = torch.stack([unaided, aided, with_own])[:, solution.is_given[is_held_out].cpu()]
    rows, proba = _unlabeled_sample(solution, ours)
    ours.sources.update_(proba, voting.votes[rows])
    evidence = voting.held_out(labeled, is_held_out & solution.is_given)[voting.distinct]
    tested = ours.held_out.rows, ours.held_out.classes, oof_proba.numpy(), evidence.numpy()
    return SourceReport.fit(ours.sources.names, voting.votes, rows, proba, *tested)


def _validation_set(labeled: LabeledSet, priors: Tensor) -> ValidationSet:
    groups = None if labeled.groups is None else _numpy(labeled.groups)
    return ValidationSet.from_labels(_numpy(labeled.classes), groups, _numpy(priors))


def _label_issues(solution: Solution, ours: _Evaluation, priors: Tensor) -> LabelIssues:
    """Test the given labels that the nodes' learners held out, or never saw."""
    is_unseen = (solution.problem.validation.folds != NO_FOLD) | ~solution.is_sampled
    is_tested = is_unseen & solution.is_given
    tested, calibration = solution.labeled.take(is_tested), replace(ours.calibration, label_noise=0)
    rows, oof_proba = (
        _numpy(tested.indices),
        _numpy(calibration(solution.stacked.oof_logits[is_tested])),
    )
    if solution.voting and ours.sources:
        ours.sources.update_(oof_proba, solution.voting.votes[rows])
    return LabelIssues.find(rows, _numpy(tested.classes), oof_proba, _numpy(priors))


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
