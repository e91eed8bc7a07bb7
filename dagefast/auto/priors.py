"""The classes' shares of all rows, which are often not those of the labels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.encode.labels import likely_class_sizes
from dagefast.pglearn.holdout import Seeds

_DOUBT = 0.5  # the deviation of a class's share, relative to it, before the held-out labels speak


def first_priors(seeds: Seeds, n: int) -> np.ndarray:
    """From the labels' counts alone."""
    counts = seeds.counts.cpu().numpy()
    sizes = likely_class_sizes(seeds.take(seeds.speaks).counts.cpu().numpy())
    return (counts + (n - counts.sum()) * sizes / sizes.sum()) / n


def estimate_priors(shares: Tensor, held_out: Tensor, classes: Tensor) -> Tensor:
    """From the predicted shares of all rows (n, c), and of held-out labels (labels, c).

    The mean prediction is a mixture of each class's mean prediction, by the priors. That is a
    linear system with noise in it, so the estimate moves from the mean prediction only as far as
    there are labels to back it. Many classes are often equal by design, so that guess competes, by
    its likelihood.
    """
    mean, held_out = shares.mean(0, dtype=torch.float64), held_out.double()
    if len(classes) == 0:
        return mean
    c, members = len(mean), F.one_hot(classes, len(mean)).double()
    counts, identity = members.sum(0)[:, None], torch.diag(torch.ones_like(mean))
    # Labels that were picked for their doubt are more confused than the other rows.
    ease = (1 - shares.amax(1)).mean() / (1 - held_out.amax(1)).mean().clamp(min=1e-12)
    held_out = members.lerp(held_out, ease.clamp(max=1))
    right = (held_out * members).sum() / len(classes)
    typical = identity * right + (1 - identity) * (1 - right) / (c - 1)  # counts as one more label
    confusion = (members.T @ held_out + typical) / (counts + 1)
    squares = members.T @ (held_out - confusion[classes]).square()
    variances = (squares + confusion * (1 - confusion) + 0.1 / c) / counts.clamp(min=1)
    noise = torch.diag((mean[:, None].square() * variances / (counts + 1)).sum(0)) * c / (c - 1)
    free = mean.square()
    spread = torch.diag(free) - free.outer(free) / free.sum()  # the sum stays 1

    def update(guess: Tensor, doubt: float) -> tuple[Tensor, Tensor]:
        """The posterior's mean, and the logarithm of the evidence."""
        gain, error = doubt**2 * spread @ confusion, mean - confusion.T @ guess
        covariance = confusion.T @ gain + noise
        surprise = torch.linalg.solve(covariance, error)
        return guess + gain @ surprise, -(error @ surprise + covariance.logdet()) / 2

    any_sizes, for_any = update(mean, _DOUBT)
    equal_sizes, for_equal = update(torch.full_like(mean, 1 / c), _DOUBT / 10)
    odds = mean.new_tensor(min(max(c - 3, 0) / 7, 1))
    priors = any_sizes.lerp(equal_sizes, (for_equal - for_any + odds.log()).sigmoid())
    return F.normalize(priors.maximum(mean / 4), p=1, dim=0)
