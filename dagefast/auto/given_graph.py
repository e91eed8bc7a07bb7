"""A stage for a graph that comes with the rows: linear models on features smoothed over it.

The features are averaged by personalised PageRank (Gasteiger, Bojchevski and Günnemann, 2019) once,
before any label is seen, as in simple graph convolution (Wu et al., 2019). No network is trained.
Where linked rows differ, an average blurs the classes, so other models take a row's own features
beside its neighbours' and their neighbours' (Zhu et al., 2020).
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.candidates.mixture import CentredFeatures, fit_mixture
from dagefast.auto.candidates.predictors import LinearPredictor
from dagefast.auto.candidates.supervised import fit_logistic
from dagefast.auto.recipe import Recipe
from dagefast.auto.stacking import LogitScaler, ScaledLogits, StackedLogits, stack_onto
from dagefast.core.labeled import CrossValidation
from dagefast.encode.scaling import MIN_FEATURES_TO_NORMALIZE
from dagefast.graph.adjacency import SelfLoopGraph
from dagefast.graph.propagation import scores_to_proba, spread_in_folds
from dagefast.store.schema import stored

# A walk restarts with probability 0.1, as in that first paper.
_SMOOTHING_MU = 0.9
_TOLERANCE = 1e-3
_HOP_RANK = 48  # of the leading features, each of which comes three times
_DEGREE_SCALE = 0.5  # beside the 1 of each hop's features


@dataclass(frozen=True)
class SmoothedRows:
    """All rows' features, smoothed over the given graph. They serve for any labels."""

    graph: SelfLoopGraph
    centre: Tensor  # (d,) of the features before they were smoothed
    features: Tensor  # (rows, d)
    hop_scales: Tensor  # (4,) for the parts of `_by_hop`
    hop_features: Tensor  # (rows, 3 * rank + 1)

    @classmethod
    def fit(cls, graph: SelfLoopGraph, features: Tensor) -> "SmoothedRows":
        """Smooth the features, (rows, d), of the whitened view."""
        centre = features.mean(0)
        centred = features - centre
        parts = _by_hop(graph, centred)
        deviations = torch.stack([part.var(0, correction=0).sum().sqrt() for part in parts])
        scales = centre.new_tensor([1, 1, 1, _DEGREE_SCALE]) / deviations
        scales = scales.where(deviations > 1e-3 * deviations[0], 0).nan_to_num(0, 0)
        return cls(graph, centre, _smooth(graph, centred), scales, _joined(parts, scales))


def _by_hop(graph: SelfLoopGraph | None, centred: Tensor) -> list[Tensor]:
    """Return the rows' features, their means one and two edges away, and the degrees' logarithms.

    Those are centred in each graph, since new rows have fewer edges among themselves.
    """
    own = centred[:, :_HOP_RANK].contiguous()
    if graph is None:
        return [own, torch.zeros_like(own), torch.zeros_like(own), torch.zeros_like(own[:, :1])]
    near, log_degrees = graph.neighbour_means(own), graph.sqrt_degrees.log()
    return [own, near, graph.neighbour_means(near), log_degrees - log_degrees.mean()]


def _joined(parts: list[Tensor], scales: Tensor) -> Tensor:
    return torch.cat([part * scale for part, scale in zip(parts, scales, strict=True)], 1)


def _smooth(graph: SelfLoopGraph | None, centred: Tensor) -> Tensor:
    """An average over many neighbours is short, so wide rows are brought back to unit length."""
    smoothed = centred if graph is None else graph.average(centred, _SMOOTHING_MU, _TOLERANCE)
    return F.normalize(smoothed) if centred.shape[1] >= MIN_FEATURES_TO_NORMALIZE else smoothed


@stored("GivenGraph")
@dataclass(frozen=True)
class GivenGraphStage:
    """The linear models, and their weights beside the ensemble so far."""

    centre: Tensor  # as in `SmoothedRows`
    predictors: list[tuple[LinearPredictor, LogitScaler]]  # two on the averages, then by hop
    weights: Tensor  # of the earlier logits, and of each predictor's
    fraction: float  # the stage's part of the weight
    hop_scales: Tensor | None = None  # as in `SmoothedRows`; None without such predictors

    title = "models on the given graph"

    @classmethod
    def fit(
        cls,
        smoothed: SmoothedRows,
        validation: CrossValidation,
        earlier: StackedLogits,
        *,
        priors: Tensor,
        balance: float,
        recipe: Recipe,
    ) -> "tuple[GivenGraphStage, StackedLogits]":
        """Fit on the labels of `validation`, which are on the rows, and return the logits too.

        Label spreading over the graph joins the linear models, for the fitted rows alone.
        """
        graph, fits = smoothed.graph, []
        for x in (smoothed.features, smoothed.hop_features):
            logistic = fit_logistic(x, "whitened", validation, recipe.given_graph_penalty, recipe)
            mixture = fit_mixture(
                CentredFeatures.fit(x),
                validation,
                logistic.proba,
                recipe.refined_mixture_rounds,
                priors=priors,
                recipe=recipe,
            )
            fits += [logistic, mixture]
        strengths = 1 / graph.sqrt_degrees[validation.labeled.indices, 0]
        scores = spread_in_folds(graph.p, validation, strengths, _SMOOTHING_MU)
        spread = scores_to_proba(scores.div_(validation.counts[..., None].clamp(min=1)))
        members = [
            ScaledLogits.fit(proba, validation, priors, balance)
            for proba in (*(fit.proba for fit in fits), spread)
        ]

        factors, fractions, combined = stack_onto(
            earlier, members, validation, recipe.given_graph_prior, recipe.prior_strength
        )
        fraction = 1 - float(fractions[0])
        linear = [(fit.predictor, m.scaler) for fit, m in zip(fits, members, strict=False)]
        stage = cls(smoothed.centre, linear, factors[:-1].clone(), fraction, smoothed.hop_scales)
        return stage, combined

    def combine(self, logits: Tensor, features: Tensor, graph: SelfLoopGraph | None) -> Tensor:
        """Add this stage to the earlier logits of new rows, which `graph` may link."""
        centred = features - self.centre
        inputs = 2 * [_smooth(graph, centred).double()]
        if self.hop_scales is not None:
            inputs += 2 * [_joined(_by_hop(graph, centred), self.hop_scales).double()]
        logits = self.weights[0] * logits
        for weight, (model, scaler), x in zip(
            self.weights[1:], self.predictors, inputs, strict=True
        ):
            logits = logits + weight * scaler(model.predict_proba(x))
        return logits
