"""Stacking (Wolpert, 1992): a weighted sum of logits, fitted on out-of-fold predictions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.matrix import row_of_each_entry, thinned
from dagefast.model.ensemble import Member, centred_logits
from dagefast.model.predictors import BatchPredictor, ViewPredictor
from dagefast.ops.devices import moved_to, on_host_if_small
from dagefast.ops.kernels.stacking_weights import stacking_weights

# A dozen weights need no more labels than this, or labels times classes.
_MAX_LABELS = 4000
_MAX_LOGITS = 2**19
_MAX_NODES_TO_COMPARE = 2000  # evenly spaced
# Where one learner cuts the graph cleanly, as between two rings, any that cuts more than this
# multiple of its edges has missed the clusters.
_MAX_CUT_RATIO = 3
_PRIOR_EXPONENT = 1.3  # with less, rings are lost; with more, some tables


@dataclass(frozen=True)
class Scores:
    """What a base learner returns. A stack of learners has the same form, and can join another."""

    members: list[Member]  # which predict new rows
    logits: Tensor  # (c, nodes or rows) of the fit on all labels
    oof_logits: Tensor  # (labels, c) each from a fit that has not seen the label's fold
    folds: Tensor  # (labels,) NO_FOLD where a label was not held out
    prior: float = 1  # its weight beside the others', before any label is held out
    size: float = 1  # about the mean of a row's largest logit

    @classmethod
    def from_proba(
        cls,
        title: str,
        predictor: ViewPredictor | BatchPredictor | None,
        proba: Tensor,
        oof_proba: Tensor,
        factors: Tensor,
        validation: CrossValidation,
        prior: float,
    ) -> "Scores":
        """Apply each fit's class factors, (fits, c, 1), to `proba`, (c, n), and to `oof_proba`.

        The logits are scaled to the size 1. The fits share one scale, so one weight suits them all.
        """
        logits, fit_of_label = centred_logits(proba, factors[0]), validation.fit_of_label
        scale = max(float(logits.amax(0).mean()), 1e-2)
        oof_logits = centred_logits(oof_proba.T, factors[fit_of_label, :, 0].T).T
        oof_logits = oof_logits * ((fit_of_label[:, None] > 0) / scale)
        member = Member(title, predictor, factors[0, :, 0].clone(), weight=1 / scale, fraction=1)
        return cls([member], logits.div_(scale), oof_logits, validation.folds, prior)


def stack(
    learners: Sequence[Scores], labeled: LabeledSet, prior_sum: float, prior_strength: float
) -> Scores:
    """Weigh the learners on the labels that all have held out, and return their weighted sum.

    Any other label keeps the out-of-fold logits of the first learner.
    """
    first = learners[0]
    is_tested = torch.stack([each.folds != NO_FOLD for each in learners]).all(0)
    folds = first.folds.where(is_tested, NO_FOLD)
    validation = CrossValidation.from_folds(labeled, folds)
    if len(validation) == 2:  # one fold: each half of it is stacked by weights from the other
        counter = is_tested.cumsum(0) if labeled.groups is None else labeled.groups
        validation = CrossValidation.from_folds(labeled, (counter % 2).where(is_tested, NO_FOLD))

    oof_logits = torch.stack([each.oof_logits / each.size for each in learners])
    prior = oof_logits.new_tensor([each.prior for each in learners])
    prior *= prior_sum / prior.sum()
    found, stacked = cross_fit_weights(oof_logits, validation, prior, prior_strength)
    weights: list[float] = found.tolist()
    size, logits, members = sum(weights), torch.zeros_like(first.logits), []
    for weight, each in zip(weights, learners, strict=True):
        factor = weight / each.size
        logits.add_(each.logits, alpha=factor)
        members += [
            replace(member, weight=member.weight * factor, fraction=member.fraction * weight / size)
            for member in each.members
        ]
    stacked = stacked.where(is_tested[:, None], size * oof_logits[0])
    return Scores(members, logits, stacked, folds, size=size)


def cross_fit_weights(
    oof_logits: Tensor, validation: CrossValidation, prior: Tensor, prior_strength: float
) -> tuple[Tensor, Tensor]:
    """Return the weights from all folds, and each label's logits under the other folds' weights.

    oof_logits: (learners, labels, c). prior: (learners,).
    """
    device, labeled, fit_of_label = oof_logits.device, validation.labeled, validation.fit_of_label
    is_used = labeled.group_subsample & (fit_of_label > 0)
    oof_logits, classes, is_used, fit_of_label, prior = on_host_if_small(
        oof_logits, labeled.classes, is_used, fit_of_label, prior
    )
    max_labels = min(_MAX_LABELS, _MAX_LOGITS // oof_logits.shape[2])
    used = is_used.nonzero()[:, 0]
    used = used[thinned(len(used), max_labels)]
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

    logits: (learners, labels, c). is_in_fit: (fits, labels). The result is (fits, learners).
    The pull is that of `stacking_weights`, times prior_strength / sum(prior). A label counts by the
    inverse square root of its class's size.
    """
    # Each label's own logit is taken off, which changes no probability. (learners, c, labels)
    own = logits[:, torch.arange(len(classes), device=classes.device), classes]
    gaps = (logits.mT - own[:, None]).contiguous()
    counts = is_in_fit.to(gaps)
    sizes = gaps.new_zeros(len(counts), gaps.shape[1]).index_add_(1, classes, counts)
    label_weights = counts / sizes[:, classes].clamp(min=1).sqrt()
    label_weights *= counts.sum(1, keepdim=True) / label_weights.sum(1, keepdim=True).clamp(min=1)
    return stacking_weights(gaps, label_weights, prior, prior_strength / float(prior.sum()))


def with_unsupervised_priors(
    learners: Sequence[Scores], graph: WeightedGraph | None
) -> list[Scores]:
    """Lower the prior weights of those that stand alone, or that cut the graph's clusters."""
    classes = torch.stack([each.logits.max(0).indices for each in learners], 1).int()
    some = classes[:: -(-len(classes) // _MAX_NODES_TO_COMPARE)]
    factors = ((some[:, None] != some[..., None]).float().mean((0, 1)) + 1e-2).reciprocal()
    if graph is not None:
        indptr, columns, weights = graph.p
        heads, tails = (
            classes.index_select(0, ends) for ends in (row_of_each_entry(indptr), columns)
        )
        # The parts of the edge weight. Below 0.1%, all are alike.
        cuts = weights @ (heads != tails).to(weights) / weights.sum().clamp(min=1e-30) + 1e-3
        factors *= (_MAX_CUT_RATIO * cuts.min() / cuts).clamp(max=1)
    pairs = zip(learners, factors.pow(_PRIOR_EXPONENT).tolist(), strict=True)
    return [replace(each, prior=each.prior * factor) for each, factor in pairs]


def disagreement(logits: Iterable[Tensor], stacked: Scores) -> Tensor:
    """Return the weighted variance of the members' probabilities, as in query by committee.

    Their logits, (c, nodes), are first scaled to the size of the stack's.
    """
    mean = squares = stacked.logits.new_zeros(())
    for member, each in zip(stacked.members, logits, strict=True):
        proba = (stacked.size * each).softmax(0)
        mean = mean + member.fraction * proba
        squares = squares + member.fraction * proba.square().sum(0)
    return (squares - mean.square().sum(0)).clamp(min=0)
