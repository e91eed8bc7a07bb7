"""The classes' shares of all rows, with their intervals, however the labels were picked.

Labels that were picked by their rows, at random or for being uncertain, leave p(class | row) as it
is. Labels that were picked by their classes, so many of each, leave p(row | class) as it is. Each
case has its usual estimator, and neither works in the other case.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.priors import class_factors
from dagefast.diagnostics.accuracy import wilson
from dagefast.matrix import thinned
from dagefast.ops.devices import on_host_if_small

# Errors that the answers may have missed. Without them, a class that was never confused in a few
# hundred answers would get an interval of no width.
_UNSEEN_ERRORS = 0.75
# A fit's variances trust its model. So they are raised by a factor, and by a part of the variance
# of counting the labels. Both were set on the tuning draws.
_VARIANCE_FACTOR, _COUNTING_PART = 1.4, 0.3


def as_frame(shares: np.ndarray, classes: np.ndarray) -> pd.DataFrame:
    """Return the shares and the ends of their intervals, (c, 3), by class."""
    return pd.DataFrame(shares, pd.Index(classes, name="class"), ["share", "low", "high"])


def with_intervals(shares: np.ndarray, variances: np.ndarray, n_labels: int) -> np.ndarray:
    """Return a fit's shares, (c, 3), with Wilson's 90% interval for their variances."""
    spread = (shares * (1 - shares)).clip(min=1e-12)
    sizes = spread / (_VARIANCE_FACTOR * variances + _COUNTING_PART * spread / n_labels)
    return np.array([(p, *wilson(p, size)) for p, size in zip(shares, sizes, strict=True)])


def without_intervals(shares: np.ndarray) -> np.ndarray:
    """Return shares, (c, 3), that no label vouches for: their intervals run from 0 to 1."""
    return np.c_[shares, np.zeros_like(shares), np.ones_like(shares)]


def bounded_by_labels(shares: np.ndarray, counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Bound the shares, (c, 3), by the labels' counts: only the unlabeled rows are unknown."""
    least = counts[:, None] / n_rows
    bounded = np.clip(shares, least, least + 1 - least.sum())
    added = bounded[:, :1] - least
    bounded[:, :1] = least + added * (1 - least.sum()) / max(added.sum(), 1e-12)
    return np.c_[bounded[:, 0], bounded.min(axis=1), bounded.max(axis=1)]


def audited_shares(
    proba: np.ndarray, places: np.ndarray, answers: np.ndarray, confidence: float
) -> np.ndarray:
    """Return the shares, (c, 3), of the rows of `proba`, from the answers for a random sample.

    This is prediction-powered inference (Angelopoulos et al., 2023): the mean probability of all
    rows, corrected by its error on the sample. Each class's probabilities count as far as they
    explain its answers, so a poor model leaves the answers' own counts. The code -1 is no class.
    """
    (n, c), m = proba.shape, len(places)
    is_class, sampled = answers[:, None] == np.arange(c), proba[places]
    centred = sampled - sampled.mean(axis=0)
    # One more answer of each class agrees with the model, so that a rare one keeps a slope near 1.
    slopes = np.clip(
        ((centred * is_class).sum(axis=0) + 1) / (np.square(centred).sum(axis=0) + 1), 0, 1
    )
    counted = is_class.mean(axis=0)
    shares = np.clip(counted + slopes * (proba.mean(axis=0) - sampled.mean(axis=0)), 0, 1)
    shares *= counted.sum() / max(shares.sum(), 1e-12)

    # Wilson's interval, for as many answers as counting would need for this variance.
    squares = np.square(is_class - counted - slopes * centred).sum(axis=0)
    gains = (m * counted * (1 - counted) + _UNSEEN_ERRORS) / (squares + _UNSEEN_ERRORS)
    sizes = m * gains / max(1 - m / n, 1e-12)  # with the finite population correction
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    return np.array([(p, *wilson(p, size, z)) for p, size in zip(shares, sizes, strict=True)])


def with_given(shares: np.ndarray, n_unlabeled: int, counts: np.ndarray) -> np.ndarray:
    """Return the shares of all rows, from those of the unlabeled ones and the labels' counts."""
    return np.asarray((n_unlabeled * shares + counts[:, None]) / (n_unlabeled + counts.sum()))


# Labels that were picked by class: label-shift estimation.

# The prior standard deviation of a class's proportion, relative to it: about the mean prediction,
# and about equal classes.
_PRIOR_REL_STD = 0.5
_PRIOR_REL_STD_IF_EQUAL = _PRIOR_REL_STD / 10
# Many classes are often equal by design. The prior odds of that rise from 0 to 1 between these.
_FEW_CLASSES = 3
_MANY_CLASSES = 10
_MAX_SHRINKAGE = 4  # no class gets less than its mean prediction over this, lest noise erase it
# On unbalanced tables, less tempering loses accuracy, and more loses macro-F1.
_LABELS_TO_TEMPER = 30
_MIN_SCALE = 0.65


def shifted_priors(proba: Tensor, oof_proba: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the priors and their variances, from the predictions for all rows and held-out labels.

    The mean prediction is m = C^T priors, where row j of the confusion matrix C is class j's mean
    out-of-fold prediction. Black-box shift estimation (Lipton, Wang and Smola, 2018) solves that
    system. With few labels C is noisy, so this takes the posterior mean of the linear Gaussian
    model m = C^T priors + noise instead. It averages two priors by their evidence: one around m,
    and a narrow one around equal classes. The variances are those of the first.
    """
    mean = proba.mean(0, dtype=torch.float64)
    c = len(mean)
    confusion, noise = _confusion(proba, mean, oof_proba.double(), classes)
    variances = mean.square()
    # The covariance of independent relative changes, given that their sum is zero.
    relative = torch.diag(variances) - variances.outer(variances) / variances.sum()

    def posterior(prior_mean: Tensor, prior_covariance: Tensor) -> tuple[Tensor, ...]:
        """Return the posterior mean and variances, and the logarithm of the evidence."""
        cross_covariance = prior_covariance @ confusion
        residual = mean - confusion.T @ prior_mean
        covariance = confusion.T @ cross_covariance + noise
        solved = torch.linalg.solve(covariance, residual)
        log_evidence = -(residual @ solved + covariance.logdet()) / 2
        explained = cross_covariance.T * torch.linalg.solve(covariance, cross_covariance.T)
        left = prior_covariance.diagonal() - explained.sum(0)
        return prior_mean + cross_covariance @ solved, left, log_evidence

    hypotheses = [
        posterior(mean, _PRIOR_REL_STD**2 * relative),
        posterior(torch.full_like(mean, 1 / c), _PRIOR_REL_STD_IF_EQUAL**2 * relative),
    ]
    odds = [1, min(max(c - _FEW_CLASSES, 0) / (_MANY_CLASSES - _FEW_CLASSES), 1)]
    means, left, log_evidence = map(torch.stack, zip(*hypotheses, strict=True))
    priors = (log_evidence + mean.new_tensor(odds).log()).softmax(0) @ means
    return F.normalize(priors.maximum(mean / _MAX_SHRINKAGE), p=1, dim=0), left[0].clamp(min=0)


def class_offsets(logits: Tensor, priors: Tensor, n_labels: int | None) -> Tensor:
    """Return what to add to the logits, (n, c), so that the classes' proportions are the priors.

    A stack of few labels is surer than it should be, and matching its proportions would give a rare
    class all the rows that it truly has, right or wrong. With `n_labels`, the logits are tempered
    first, so that doubtful rows go to the large classes.
    """
    scale = 1 if n_labels is None else max(n_labels / (n_labels + _LABELS_TO_TEMPER), _MIN_SCALE)
    factors = class_factors((scale * logits.T).softmax(0), priors.to(logits), 1.0)
    return factors[:, 0].double().log() / scale


def _confusion(
    proba: Tensor, mean: Tensor, oof_proba: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the soft confusion matrix C, and the covariance that its sampling error gives m."""
    c = len(mean)
    one_hot = F.one_hot(classes, c).double()
    counts = one_hot.sum(0)[:, None]
    identity = torch.diag(torch.ones_like(mean))
    # A fit without a fold is more confused than the whole fit, by about their ratio of doubts.
    doubt_ratio = (1 - proba.amax(1)).mean() / (1 - oof_proba.amax(1)).mean().clamp(min=1e-12)
    oof_proba = one_hot.lerp(oof_proba, doubt_ratio.clamp(max=1))
    # Each class gets one more label, with the mean accuracy and evenly spread errors.
    accuracy = (oof_proba * one_hot).sum() / len(classes)
    typical = identity * accuracy + (1 - identity) * (1 - accuracy) / (c - 1)
    confusion = (one_hot.T @ oof_proba + typical) / (counts + 1)
    squares = one_hot.T @ (oof_proba - confusion[classes]).square()
    variances = (squares + confusion * (1 - confusion) + 0.1 / c) / counts.clamp(min=1)
    noise = torch.diag((mean[:, None].square() * variances / (counts + 1)).sum(0)) * c / (c - 1)
    return confusion, noise


# Labels that were picked by row, and the choice between the two estimators.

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
_MAX_ROWS = 20_000  # for all but the mean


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
    some, oof_proba = proba[thinned(len(proba), _MAX_ROWS)], oof_logits.softmax(1)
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
    some = proba[thinned(len(proba), _MAX_ROWS)].double()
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
