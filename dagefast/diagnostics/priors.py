"""The classes' proportions among all rows, however the labels were picked.

Labels that were picked by their rows, at random or for being uncertain, leave p(class | row) as it
is. Labels that were picked by their classes, so many of each, leave p(row | class) as it is. Each
case has its usual estimator, and neither works in the other case.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.diagnostics.label_shift import shifted_priors
from dagefast.diagnostics.shares import with_intervals, without_intervals
from dagefast.ops.runtime.devices import on_host_if_small

# Uneven labels may have been picked by class if no class has over twice as many as another, unless
# they are less certain than the other rows by this many standard errors.
_MAX_COUNT_RATIO = 2
_SELECTED_Z = 2
# Suggested labels of a few classes may be equally many by chance. Labels that were picked by class
# passed this z in 1 of 170 tuning draws, of 10 to 100 labels for each of 2 to 4 classes.
_SELECTED_Z_IF_EQUAL, _MAX_CLASSES_EQUAL_BY_CHANCE, _MIN_COUNT_TO_TELL = 3, 4, 10
# People pick few labels so. With this many in a class, either way is as likely (tuning draws).
_LABELS_AT_EVEN_ODDS = 35
# The prior standard deviations of a class's bias, and of the inverse temperature, with its mean.
# These and the next were set on the tuning draws.
_BIAS_STD, _SCALE_STD, _SCALE_MEAN = 0.55, 0.3, 1.1
_SHRINKAGE = 1.5  # James and Stein's factor towards equal classes, which many classes often are
_NEWTON_STEPS, _NEWTON_TOLERANCE = 12, 0.01
_MAX_ROWS = 20_000  # evenly spaced, for all but the mean


class ClassPriors(NamedTuple):
    """The estimates from one fit."""

    priors: Tensor  # (c,) float64, to label by
    shares: np.ndarray  # (c, 3) to report, with the ends of their 90% intervals
    are_selected: bool  # whether the labeled rows are plainly less certain than the others


def estimate_priors(
    logits: Tensor, oof_logits: Tensor, classes: Tensor, counts: Tensor
) -> ClassPriors:
    """Take the logits of all rows (n, c), those of the held-out labels, and all labels' counts."""
    proba, c = logits.softmax(1), logits.shape[1]
    if len(classes) == 0:
        mean = proba.mean(0, dtype=torch.float64)
        return ClassPriors(mean, without_intervals(mean.cpu().numpy()), False)
    some, oof_proba = proba[:: 1 + len(proba) // _MAX_ROWS], oof_logits.softmax(1)
    selection = _selection_z(some, oof_proba)
    if float(some.std(0, correction=0).max()) < 1e-6:  # all rows are alike: the labels alone tell
        priors = shares = (counts.double() + 1) / (counts.sum() + c)
        variances = shares * (1 - shares) / len(classes)
    elif (weight := _chance_of_picking_by_class(counts, selection)) == 1:
        priors, variances = shifted_priors(proba, oof_proba, classes)
        shares = priors
    else:
        shares, variances = _recalibrated_mean(logits, oof_logits, classes)
        priors = _towards_equal(shares, variances, len(classes))
        if weight:
            shifted, own = (part.to(shares) for part in shifted_priors(proba, oof_proba, classes))
            between = weight * (1 - weight) * (shifted - shares).square()
            variances = variances.lerp(own, weight) + between
            priors, shares = priors.lerp(shifted, weight), shares.lerp(shifted, weight)
    interval = with_intervals(shares.cpu().numpy(), variances.cpu().numpy(), len(classes))
    return ClassPriors(priors.to(logits.device), interval, selection >= _SELECTED_Z)


def _chance_of_picking_by_class(counts: Tensor, selection: float) -> float:
    fewest, most = int(counts.min()), int(counts.max())
    if most - fewest <= 1:
        can_tell = len(counts) <= _MAX_CLASSES_EQUAL_BY_CHANCE and fewest >= _MIN_COUNT_TO_TELL
        return 0 if can_tell and selection >= _SELECTED_Z_IF_EQUAL else 1
    if selection >= _SELECTED_Z or most > _MAX_COUNT_RATIO * fewest:
        return 0
    return _LABELS_AT_EVEN_ODDS / (_LABELS_AT_EVEN_ODDS + most)


def _selection_z(proba: Tensor, oof_proba: Tensor) -> float:
    """Return Wilcoxon's rank-sum statistic: how much less certain the labeled rows are."""
    confidences = proba.amax(1).sort().values
    ranks = torch.searchsorted(confidences, oof_proba.amax(1).to(confidences)) / len(confidences)
    return (0.5 - float(ranks.mean())) * (12 * len(ranks)) ** 0.5


def _recalibrated_mean(
    logits: Tensor, oof_logits: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean probabilities after bias-corrected temperature scaling, and their variances.

    The scaling (Alexandari, Kundaje and Shrikumar, 2020) is fitted to the held-out labels. The
    variances are those that Laplace's approximation of the biases' posterior gives the means.
    """
    scale, biases, precision = _fit_scaling(*on_host_if_small(oof_logits.double(), classes))
    proba = (scale * logits + biases.to(logits)).softmax(1)
    some = proba[:: 1 + len(proba) // _MAX_ROWS].double()
    jacobian = (torch.diag(some.mean(0)) - some.T @ some / len(some)).to(precision)
    variances = (jacobian * torch.linalg.solve(precision, jacobian)).sum(0)
    return proba.mean(0, dtype=torch.float64).to(variances), variances


def _fit_scaling(logits: Tensor, classes: Tensor) -> tuple[float, Tensor, Tensor]:
    """Return the likeliest inverse temperature and biases, and the biases' precision matrix."""
    c = logits.shape[1]
    one_hot = F.one_hot(classes, c)
    means = logits.new_tensor([_SCALE_MEAN, *[0] * c])
    penalties = logits.new_tensor([_SCALE_STD, *[_BIAS_STD] * c]) ** -2
    parameters = means.clone()
    for _ in range(_NEWTON_STEPS):
        proba = (parameters[0] * logits + parameters[1:]).softmax(1)
        centred = logits - (proba * logits).sum(1, keepdim=True)
        errors, hessian = proba - one_hot, torch.diag(penalties)
        gradient = torch.cat([(errors * logits).sum()[None], errors.sum(0)])
        hessian[0, 0] += (proba * centred.square()).sum()
        hessian[0, 1:] = hessian[1:, 0] = (proba * centred).sum(0)
        hessian[1:, 1:] += torch.diag(proba.sum(0)) - proba.T @ proba
        step = torch.linalg.solve(hessian, gradient + penalties * (parameters - means))
        size = float(step.abs().max())
        parameters -= step / max(2 * size, 1)  # a whole step may overshoot far from the optimum
        if size < _NEWTON_TOLERANCE:
            break
    return max(float(parameters[0]), 0), parameters[1:], hessian[1:, 1:]


def _towards_equal(shares: Tensor, variances: Tensor, n_labels: int) -> Tensor:
    c = len(shares)
    noise = _SHRINKAGE * max(c - 3, 0) / (c - 1) * (variances.sum() + 0.1 / n_labels)
    weight = (noise / (shares - 1 / c).square().sum().clamp(min=1e-12)).clamp(max=1)
    return F.normalize(
        shares.lerp(torch.full_like(shares, 1 / c), weight).clamp(min=1e-9), p=1, dim=0
    )
