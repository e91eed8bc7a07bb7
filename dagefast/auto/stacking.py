"""Stacking (Wolpert, 1992): a weighted sum of logits, fitted on out-of-fold predictions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.labeled import CrossValidation
from dagefast.core.priors import class_factors, normalize_classes_
from dagefast.ops.runtime.devices import moved_to, on_host_if_small
from dagefast.store.schema import stored

_PROBABILITY_FLOOR = 0.2  # of 1 / c, so that no single candidate can veto a class
# A dozen weights need no more labels than this, or labels times classes.
_MAX_LABELS = 4000
_MAX_LOGITS = 2**19
# Damped steps, until no weight changes by 0.02. A test compares the result with SciPy's.
_NEWTON_STEPS = 15
_NEWTON_DAMPING = 0.8
_NEWTON_TOLERANCE = 0.02


@stored("Voice", class_factors="factors", scale="loudness")
@dataclass(frozen=True)
class LogitScaler:
    """Turns one candidate's probabilities into centred logits, whose largest is 1 on average."""

    class_factors: Tensor  # (c,) from Sinkhorn balancing
    scale: float

    def __call__(self, proba: Tensor) -> Tensor:
        """Return the logits of probabilities, (n, c)."""
        return centred_logits(proba.T, self.class_factors[:, None]).T / self.scale


def centred_logits(proba: Tensor, factors: Tensor) -> Tensor:
    """Scale probabilities, (..., c, n), by the classes' factors, and return centred logarithms."""
    balanced = normalize_classes_((proba + 1e-20).mul_(factors))
    logits = balanced.add_(_PROBABILITY_FLOOR / proba.shape[-2]).log_()
    return logits.sub_(logits.mean(-2, keepdim=True))


class ScaledLogits(NamedTuple):
    """One candidate's logits."""

    scaler: LogitScaler  # of the fit on all labels
    logits: Tensor  # (c, nodes) of that fit
    oof_logits: Tensor  # (labels, c)

    @classmethod
    def fit(
        cls, proba: Tensor, validation: CrossValidation, priors: Tensor, balance: float
    ) -> "ScaledLogits":
        """Draw each fit's class proportions to the priors, as firmly as `balance` says.

        proba: (fits, c, nodes).
        """
        factors = class_factors(proba, priors, balance)
        return cls.from_factors(proba[0], validation.held_out(proba), factors, validation)

    @classmethod
    def from_factors(
        cls, proba: Tensor, oof_proba: Tensor, factors: Tensor, validation: CrossValidation
    ) -> "ScaledLogits":
        """Apply each fit's class factors, (fits, c, 1), to `proba` (c, nodes) and to `oof_proba`.

        The fits share one scale, so that one weight suits them all.
        """
        logits = centred_logits(proba, factors[0])
        scale = max(float(logits.amax(0).mean()), 1e-2)
        oof_logits = centred_logits(oof_proba.T, factors[validation.fit_of_label, :, 0].T).T
        oof_logits = oof_logits * ((validation.fit_of_label[:, None] > 0) / scale)
        return cls(LogitScaler(factors[0, :, 0].clone(), scale), logits.div_(scale), oof_logits)


@dataclass(frozen=True)
class StackedLogits:
    """An ensemble's logits for the nodes or the rows, and out of fold for the labels on those."""

    logits: Tensor  # (nodes or rows, c)
    oof_logits: Tensor  # (labels, c) from candidates and weights that did not see the label's fold
    folds: Tensor  # (labels,) NO_FOLD where `oof_logits` is no fair test
    weight_sum: float


def cross_fit_weights(
    oof_logits: Tensor, validation: CrossValidation, prior: Tensor, prior_strength: float
) -> tuple[Tensor, Tensor]:
    """Return the weights from all folds, and each label's logits under the other folds' weights.

    oof_logits: (candidates, labels, c). prior: (candidates,).
    """
    device, labeled, fit_of_label = oof_logits.device, validation.labeled, validation.fit_of_label
    is_used = labeled.group_subsample & (fit_of_label > 0)
    oof_logits, classes, is_used, fit_of_label, prior = on_host_if_small(
        oof_logits, labeled.classes, is_used, fit_of_label, prior
    )
    max_labels = min(_MAX_LABELS, _MAX_LOGITS // oof_logits.shape[2])
    used = is_used.nonzero()[:, 0]
    used = used[:: 1 + len(used) // max_labels]
    is_in_fit = fit_of_label[used] != torch.arange(len(validation), device=used.device)[:, None]
    weights = fit_weights(oof_logits[:, used], classes[used], is_in_fit, prior, prior_strength)
    sums = weights.sum(1, keepdim=True)
    label_weights = (weights * (sums[0] / sums))[fit_of_label]  # the sum changes no label
    stacked = (label_weights[:, None] @ oof_logits.transpose(0, 1))[:, 0]
    return moved_to(device, (weights[0].clone(), stacked))


def fit_weights(
    logits: Tensor, classes: Tensor, is_in_fit: Tensor, prior: Tensor, prior_strength: float
) -> Tensor:
    """Return the positive weights w that minimise the cross-entropy, with a pull towards `prior`.

    logits: (candidates, labels, c). is_in_fit: (fits, labels). The result is (fits, candidates).
    The penalty is prior_strength / sum(prior) times the generalised Kullback-Leibler divergence
    sum(w log(w / prior) - w). A label counts by the inverse square root of its class's size. The
    steps are Newton's, taken on the logarithms.
    """
    fits, penalty = len(is_in_fit), prior_strength / float(prior.sum())
    # Each label's own logit is taken off, which changes no probability. (candidates, c, labels)
    own = logits[:, torch.arange(len(classes), device=classes.device), classes]
    gaps = (logits.mT - own[:, None]).contiguous()
    flat = gaps.flatten(1)
    counts = is_in_fit.to(gaps)
    sizes = gaps.new_zeros(fits, gaps.shape[1]).index_add_(1, classes, counts)
    label_weights = counts / sizes[:, classes].clamp(min=1).sqrt()
    label_weights *= counts.sum(1, keepdim=True) / label_weights.sum(1, keepdim=True).clamp(min=1)
    label_weights = label_weights[:, None]

    weights = prior.expand(fits, -1)
    is_moving = torch.ones_like(weights[:, :1])
    for _ in range(_NEWTON_STEPS):
        proba = (weights @ flat).view(fits, *gaps.shape[1:]).softmax(1)
        # Negligible terms are dropped, since subnormal products would slow the processor.
        terms = gaps * F.threshold(proba, 1e-12, 0)[:, None]  # (fits, candidates, c, labels)
        expected = terms.sum(2)
        weighted = expected * label_weights
        gradient = weighted.sum(2) + penalty * (weights / prior).log()
        second_moments = terms.mul_(label_weights[:, None]).flatten(2) @ flat.T
        hessian = second_moments.baddbmm_(weighted, expected.mT, alpha=-1).double()
        hessian.diagonal(0, 1, 2).mul_(1 + 1e-5).add_(penalty / weights)  # above its rounding
        step = torch.linalg.solve_ex(hessian, gradient.double()).result.to(weights)
        weights = weights * (step / weights).clamp_(-1, 1).mul_(is_moving * -_NEWTON_DAMPING).exp_()
        is_moving = is_moving * (step.abs().amax(1, keepdim=True) > _NEWTON_TOLERANCE)
        if not is_moving.any():
            break
    return weights


def stack_onto(
    earlier: StackedLogits,
    members: Sequence[ScaledLogits],
    validation: CrossValidation,
    prior: Sequence[float],
    prior_strength: float,
) -> tuple[Tensor, Tensor, StackedLogits]:
    """Weigh an ensemble beside further members, on the folds of `validation`.

    Return the factors of their logits, their parts of the weight, and the combined logits.
    """
    oof_logits = torch.stack(
        [earlier.oof_logits / earlier.weight_sum, *(m.oof_logits for m in members)]
    )
    weights, stacked = cross_fit_weights(
        oof_logits, validation, oof_logits.new_tensor(prior), prior_strength
    )
    weight_sum = float(weights.sum())
    factors = weights / weights.new_tensor([earlier.weight_sum, *[1] * len(members)])
    logits = earlier.logits * factors[0]
    for factor, member in zip(factors[1:], members, strict=True):
        logits.addcmul_(member.logits.T, factor)
    return (
        factors,
        weights / weight_sum,
        StackedLogits(logits, stacked, validation.folds, weight_sum),
    )


def disagreement(logits: Iterable[Tensor], weights: Tensor) -> Tensor:
    """Return the weighted variance of the candidates' probabilities, as in query by committee.

    Their logits, (c, nodes), are first scaled by the sum of the weights, as the ensemble's are.
    """
    total = weights.sum()
    mean = squares = weights.new_zeros(())
    for weight, each in zip(weights / total, logits, strict=True):
        proba = (total * each).softmax(0)
        mean = mean + weight * proba
        squares = squares + weight * proba.square().sum(0)
    return (squares - mean.square().sum(0)).clamp(min=0)


@stored("Junction", scaler="voice", fraction="share")
@dataclass(frozen=True)
class StageCombiner:
    """A second level of stacking: the ensemble so far, and one stage."""

    scaler: LogitScaler  # of the stage
    weights: Tensor  # of the earlier logits, and of the stage's
    fraction: float  # the stage's part of the weight

    @classmethod
    def fit(
        cls,
        earlier: StackedLogits,
        stage: ScaledLogits,
        validation: CrossValidation,
        prior: tuple[float, float],
        prior_strength: float,
    ) -> "tuple[StageCombiner, StackedLogits]":
        """Weigh the two on the folds of `validation`, and return their combined logits too."""
        factors, fractions, combined = stack_onto(
            earlier, [stage], validation, prior, prior_strength
        )
        return cls(stage.scaler, factors, float(fractions[1])), combined

    def __call__(self, earlier_logits: Tensor, stage_proba: Tensor) -> Tensor:
        return self.weights[0] * earlier_logits + self.weights[1] * self.scaler(stage_proba)
