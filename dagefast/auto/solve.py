"""The candidates' fits on one set of labels, and their stacking."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from dagefast.auto.candidates import CANDIDATES
from dagefast.auto.candidates.graph import on_graph
from dagefast.auto.candidates.protocol import Candidate, CandidateFit, Predictor, TrainingData
from dagefast.auto.ensemble import NOVELTY_VIEWS, BaseEnsemble, StackedEnsemble
from dagefast.auto.learn import LearnedGraphs, LearnedSpreading, spread_on_learned
from dagefast.auto.prepare import Prepared, Supervision
from dagefast.auto.prior_weights import DataProperties, labeling_properties
from dagefast.auto.stacking import (
    ScaledLogits,
    StackedLogits,
    cross_fit_weights,
    disagreement,
)
from dagefast.core.context import FitContext, thread_pool
from dagefast.diagnostics.novelty import NoveltyDetector, distance_features, standardized_features


class Member(NamedTuple):
    """What is kept of a candidate's fits."""

    predictor: Predictor
    scaled: ScaledLogits
    labeling: Tensor  # (nodes,) its likeliest classes, before they are balanced


class Weighted(NamedTuple):
    """Some candidates' stacking weights, and their weighted sum."""

    weights: Tensor
    logits: StackedLogits


@dataclass(frozen=True)
class Solved:
    """The fitted candidates."""

    prepared: Prepared
    supervision: Supervision
    members: dict[str, Member]  # by the candidates' keys
    spreading: LearnedSpreading
    distance_features: Tensor  # for the novelty
    is_learned: bool  # whether PG-Learn has searched for the graph of `spreading`

    @property
    def candidates(self) -> list[Candidate]:
        """Those that were fitted, in the registry's order."""
        return [candidate for candidate in CANDIDATES if candidate.key in self.members]

    @cached_property
    def ensemble(self) -> Weighted:
        """All candidates, weighted by their out-of-fold logits."""
        return self._weigh(self.candidates)

    @cached_property
    def baseline(self) -> Weighted:
        """The supervised candidates alone."""
        return self._weigh([candidate for candidate in self.candidates if candidate.supervised])

    @property
    def graph_fraction(self) -> float:
        """The part of the weight that the candidates have which only spread labels over a graph."""
        weights = self.ensemble.weights
        is_graph = [candidate.graph_view is not None for candidate in self.candidates]
        return float(weights[is_graph].sum() / weights.sum())

    def on_graphs(self, learned: LearnedGraphs) -> "Solved":
        """Return the same, with PG-Learn's candidate on the graphs that it has learned."""
        spreading, members = _fit_on_learned(self.prepared, self.supervision, learned)
        return replace(self, members=self.members | members, spreading=spreading, is_learned=True)

    @cached_property
    def properties(self) -> tuple[DataProperties, Tensor]:
        """Those of the data and of the candidates' labelings, which give the prior weights."""
        statistics, graph = self.prepared.statistics, self.prepared.views.graphs["plain"]
        labelings = torch.stack([self.members[each.key].labeling for each in self.candidates])
        counts = self.supervision.validation.labeled.counts
        return (
            DataProperties.measure(statistics, counts, self.is_learned),
            labeling_properties(labelings, graph, statistics.common_unit),
        )

    @cached_property
    def _prior(self) -> dict[Candidate, Tensor]:
        keys = [candidate.key for candidate in self.candidates]
        prior = self.prepared.recipe.prior_coefficients.prior_weights(keys, *self.properties)
        if self.supervision.name_proba is not None:
            recipe, n_given = self.prepared.recipe, int(self.supervision.is_given.sum())
            fading = 1 + n_given / (recipe.labels_to_halve_names * len(self.supervision.priors))
            is_names = [each.needs_names for each in self.candidates]
            prior[is_names] = recipe.name_prior / len(keys) / fading
        return dict(zip(self.candidates, prior, strict=True))

    def _weigh(self, candidates: list[Candidate]) -> Weighted:
        recipe, validation = self.prepared.recipe, self.supervision.validation
        scaled = [self.members[candidate.key].scaled for candidate in candidates]
        prior = torch.stack([self._prior[candidate] for candidate in candidates])
        weights, oof_logits = cross_fit_weights(
            torch.stack([each.oof_logits for each in scaled]),
            validation,
            prior * (recipe.prior_weight_sum / prior.sum()),
            recipe.prior_strength,
        )
        logits = torch.zeros_like(scaled[0].logits)
        for weight, each in zip(weights, scaled, strict=True):
            logits.addcmul_(each.logits, weight)
        total = float(weights.sum())
        return Weighted(weights, StackedLogits(logits.T, oof_logits, validation.folds, total))


def solve(
    prepared: Prepared, supervision: Supervision, learned: LearnedGraphs | None, context: FitContext
) -> Solved:
    """Fit every candidate on all labels, and without each fold."""
    validation, priors = supervision.validation, supervision.priors
    names = supervision.name_proba
    data = TrainingData(prepared.views, validation, priors, prepared.recipe, prepared.seed, names)
    suitable = [each for each in CANDIDATES if prepared.is_table or not each.for_tables]
    suitable = [each for each in suitable if names is not None or not each.needs_names]
    suitable.sort(key=lambda each: not each.for_tables)  # the slowest first, so that none is left

    def fit_member(candidate: Candidate) -> dict[str, Member]:
        assert candidate.fit is not None
        return {candidate.key: _member(candidate.fit(data), prepared, supervision)}

    tasks = [
        partial(_fit_on_learned, prepared, supervision, learned),
        partial(distance_features, [prepared.views.graphs[v] for v in NOVELTY_VIEWS], validation),
        *(partial(fit_member, each) for each in suitable if each.fit is not None),
    ]
    with thread_pool(context, supervision.priors.device, report=True) as parallel_map:
        (spreading, members), distances, *others = parallel_map(operator.call, tasks)
    for other in others:
        members |= other
    return Solved(prepared, supervision, members, spreading, distances, learned is not None)


def _fit_on_learned(
    prepared: Prepared, supervision: Supervision, learned: LearnedGraphs | None
) -> tuple[LearnedSpreading, dict[str, Member]]:
    spreading, proba = spread_on_learned(prepared, supervision.validation, learned)
    member = _member(on_graph("learned", proba), prepared, supervision)
    return spreading, {each.key: member for each in CANDIDATES if each.fit is None}


def _member(fit: CandidateFit[Predictor], prepared: Prepared, supervision: Supervision) -> Member:
    """Reduce a candidate's fits at once, since all the candidates' would fill the memory."""
    validation, priors = supervision.validation, supervision.priors
    scaled = ScaledLogits.fit(fit.proba, validation, priors, prepared.balance)
    return Member(fit.predictor, scaled, fit.proba[0].max(0).indices)


@dataclass(frozen=True)
class Stacked:
    """The ensemble of the candidates, and its results on the nodes."""

    ensemble: StackedEnsemble  # without stages
    novelty: Tensor  # (nodes,)
    logits: StackedLogits
    baseline: StackedLogits  # of the supervised candidates alone
    disagreement: Tensor  # (nodes,) among the candidates
    spreading: LearnedSpreading


def stack(solved: Solved) -> Stacked:
    """Collect what predicts new rows, and what the diagnostics need."""
    prepared, (weights, logits) = solved.prepared, solved.ensemble
    members = {candidate.key: solved.members[candidate.key] for candidate in solved.candidates}
    base = BaseEnsemble(
        views=prepared.views.transformer,
        indexes={view: graph.index for view, graph in prepared.views.graphs.items()},
        pglearn=solved.spreading.classifier,
        predictors={key: (each.predictor, each.scaled.scaler) for key, each in members.items()},
        titles={candidate.key: candidate.title for candidate in solved.candidates},
        weights=weights,
    )
    graphs = prepared.views.graphs
    radii, (outliers, outlier_scores) = graphs["plain"].index.radii, prepared.outliers
    validation, distances = solved.supervision.validation, solved.distance_features
    features = standardized_features(distances, logits.logits, graphs["whitened"], validation)
    detector = NoveltyDetector.fit(features, radii, validation, outliers)
    return Stacked(
        ensemble=StackedEnsemble(prepared.nodes.standardizer, base, detector),
        novelty=detector.score_nodes(radii).maximum(outlier_scores),
        logits=logits,
        baseline=solved.baseline.logits,
        disagreement=disagreement((each.scaled.logits for each in members.values()), weights),
        spreading=solved.spreading,
    )
