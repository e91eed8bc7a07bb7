"""Regularised quadratic discriminant analysis (Friedman, 1989), with Student's t for each class.

It finds classes that differ in their spread, such as one that surrounds another.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dagefast.auto.candidates.protocol import CandidateFit, TrainingData
from dagefast.auto.multi_view import QueryViews
from dagefast.store.schema import stored

_DEGREES_OF_FREEDOM = 5  # heavy tails, so that an outlier does not go to the widest class for sure
_BLOCK_VALUES = 2**19


@stored("QuadraticRule")
@dataclass(frozen=True)
class QuadraticPredictor:
    """Each class's density on the leading features of the whitened view."""

    means: Tensor  # (c, d)
    whitening: Tensor  # (c, d, d) lower triangular: the inverse Cholesky factor of the covariance

    def __call__(self, rows: QueryViews) -> Tensor:
        return self.log_densities(rows.features["whitened"]).T.softmax(1)

    def log_densities(self, x: Tensor) -> Tensor:
        """Return them, (c, n), up to one constant."""
        (c, d), whitening = self.means.shape, self.whitening.to(x)
        centres = (whitening @ self.means.to(x)[..., None]).flatten(0, 1)
        blocks = [
            torch.addmm(-centres, whitening.flatten(0, 1), block.T).square_().view(c, d, -1).sum(1)
            for block in x[:, :d].split(1 + _BLOCK_VALUES // (c * d))
        ]
        tails = torch.cat(blocks, 1).div_(_DEGREES_OF_FREEDOM).log1p_()
        log_determinants = whitening.diagonal(0, 1, 2).log().sum(1, keepdim=True)
        return tails.mul_(-(_DEGREES_OF_FREEDOM + d) / 2).add_(log_determinants)


def quadratic_discriminant(data: TrainingData) -> CandidateFit[QuadraticPredictor]:
    """Shrink each class's covariance to the pooled one, and that to the covariance of all rows."""
    validation, recipe = data.validation, data.recipe
    x = data.views.features["whitened"][:, : recipe.quadratic_rank].contiguous()
    labeled_x, d = x[validation.labeled.indices].double(), x.shape[1]
    one_hot, counts = validation.one_hot.double(), validation.counts.double()[..., None, None]
    means = one_hot @ labeled_x / counts[..., 0].clamp(min=1)  # (fits, c, d)
    products = (labeled_x[:, :, None] * labeled_x[:, None]).flatten(1)
    scatter = (one_hot @ products).unflatten(2, (d, d))
    scatter -= counts * means[..., None] * means[..., None, :]

    centred = (x - x.mean(0)).double()
    total = centred.T @ centred / len(x)
    total.diagonal().add_(total.trace() / d * recipe.quadratic_ridge + 1e-12)
    freedom, strength = (counts - 1).clamp(min=0), recipe.quadratic_prior_labels
    pooled = (scatter.sum(1, True) + strength * total) / (freedom.sum(1, True) + strength)
    pooled = pooled.lerp(total, recipe.quadratic_ridge)
    factors = torch.linalg.cholesky_ex((scatter + strength * pooled) / (freedom + strength)).L
    whitening = torch.linalg.solve_triangular(
        factors, torch.eye(d).to(factors), upper=False
    ).contiguous()
    fits = [QuadraticPredictor(m.clone(), w.clone()) for m, w in zip(means, whitening, strict=True)]
    return CandidateFit(torch.stack([fit.log_densities(x) for fit in fits]).softmax(1), fits[0])
