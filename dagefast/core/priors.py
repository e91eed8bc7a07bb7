"""Class priors: a first estimate from the labels' counts, and Sinkhorn balancing towards them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.matrix import thinned
from dagefast.ops.kernels.balancing_factors import STEPS, balancing_factors

# The counts' index of dispersion is about 1 in a draw from equal classes. Up to this, it is chance.
_CHANCE_DISPERSION = 1.5
# People rarely label at random, so class sizes follow the counts' square roots at most.
_MAX_EXPONENT = 0.5
_MAX_ROWS_TO_BALANCE = 50_000  # they give a class of 1% to within 5%


def likely_class_sizes(counts: np.ndarray) -> np.ndarray:
    """Return relative class sizes: equal, unless the counts are more uneven than by chance."""
    dispersion = counts.var(ddof=1) / counts.mean()
    exponent = min(1 - _CHANCE_DISPERSION / max(dispersion, _CHANCE_DISPERSION), _MAX_EXPONENT)
    return np.asarray(counts.astype(np.float64) ** exponent)


def initial_priors(labeled: LabeledSet, n: int) -> np.ndarray:
    """Estimate the classes' proportions among `n` rows from the labels' counts alone."""
    counts, sizes = labeled.counts.cpu().numpy(), _class_sizes(labeled)
    return (counts + (n - counts.sum()) * sizes / sizes.sum()) / n


def with_class_weights(labeled: LabeledSet, priors: np.ndarray | None) -> LabeledSet:
    """Weight each class by its prior or, without priors, by its likely size."""
    sizes = _class_sizes(labeled) if priors is None else priors
    weights = torch.from_numpy(sizes / sizes.mean()).float()
    return replace(labeled, class_weight=weights.to(labeled.indices.device))


def _class_sizes(labeled: LabeledSet) -> np.ndarray:
    return likely_class_sizes(labeled.take(labeled.group_subsample).counts.cpu().numpy())


def class_factors(scores: Tensor, priors: Tensor, strength: float, steps: int = STEPS) -> Tensor:
    """Return the factors, (..., c, 1), with which `balance` scales the scores, (..., c, n)."""
    some = scores[..., thinned(scores.shape[-1], _MAX_ROWS_TO_BALANCE)]
    return balancing_factors(some.mT, priors, strength, steps)[..., None]


def balance(scores: Tensor, priors: Tensor, strength: float, steps: int = STEPS) -> Tensor:
    """Scale the scores, (..., c, n), to probabilities whose class means are nearer to the priors.

    This is Sinkhorn's iteration (Sinkhorn and Knopp, 1967), with the classes' factors raised to the
    power `strength`: with 1 the means equal the priors, and with 0 the rows are only normalised.
    """
    return normalize_classes_(scores * class_factors(scores, priors, strength, steps))


def normalize_classes_(scores: Tensor) -> Tensor:
    """Divide scores of at least 0, (..., c, n), by their sums over the classes, in place."""
    return scores.div_(scores.sum(-2, keepdim=True).clamp_(min=1e-37))
