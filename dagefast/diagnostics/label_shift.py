"""Label-shift estimation: the class priors of all rows, where the labels were picked by class."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.priors import class_factors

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
