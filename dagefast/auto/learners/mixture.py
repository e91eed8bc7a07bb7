"""A Gaussian mixture with one covariance, fitted to all rows by semi-supervised EM.

scikit-learn's GaussianMixture takes no labels. For EM with labeled and unlabeled rows, see Nigam,
McCallum, Thrun and Mitchell (2000).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dagefast.auto.learners.graphs import consensus
from dagefast.auto.problem import Problem, learner, shared
from dagefast.auto.stacking import Scores
from dagefast.core.priors import balance
from dagefast.model.predictors import LinearPredictor, linear_scores

_ROWS_FOR_MARGIN = 500


class CentredFeatures(NamedTuple):
    """Features of the whitened view, or made from those."""

    z: Tensor  # (nodes, d)
    centre: Tensor  # (d,)
    covariance: Tensor  # (d, d)

    @classmethod
    def fit(cls, x: Tensor) -> "CentredFeatures":
        """Centre the features, (nodes, d)."""
        centre = x.mean(0)
        z = x - centre
        return cls(z, centre, z.T @ z / len(z))


@learner()
def from_labels(problem: Problem) -> list[Scores]:
    """Start EM from the labeled rows' class means, and the covariance of all rows."""
    fitted = fit_mixture(problem, _centred(problem), None, problem.recipe.mixture_rounds)
    return [problem.scores("a Gaussian mixture", *fitted)]


@learner()
def from_consensus(problem: Problem) -> list[Scores]:
    """Start EM from the pseudo-labels of the graphs."""
    rounds = problem.recipe.refined_mixture_rounds
    fitted = fit_mixture(problem, _centred(problem), consensus(problem), rounds)
    return [problem.scores("a Gaussian mixture that starts from the graphs", *fitted)]


@shared
def _centred(problem: Problem) -> CentredFeatures:
    return CentredFeatures.fit(problem.prepared.features["whitened"])


def fit_mixture(
    problem: Problem, features: CentredFeatures, proba: Tensor | None, rounds: int
) -> tuple[Tensor, LinearPredictor]:
    """Take rounds of EM, from responsibilities (fits, c, nodes) or else from the labels."""
    z, centre, total_covariance = features
    priors, recipe = problem.priors, problem.recipe
    labeled_nodes, given = problem.validation.labeled_nodes
    labeled_z, is_labeled = z[labeled_nodes], given.sum(1, keepdim=True) > 0
    some_z = z[:: -(-len(z) // _ROWS_FOR_MARGIN)].contiguous()
    identity = torch.eye(z.shape[1], device=z.device)
    total_variance = total_covariance.trace()
    for _ in range(rounds):
        if proba is None:
            sums, sizes = given @ labeled_z, given.sum(2, keepdim=True)
            covariance = total_covariance
        else:
            proba = balance(proba + 1e-20, priors, recipe.balance)
            sums, sizes = proba @ z, proba.sum(2, keepdim=True)  # (fits, c, d) and (fits, c, 1)
            covariance = total_covariance - (sums / (len(z) * sizes.clamp(min=1e-6))).mT @ sums
            # In the means, a labeled node counts for its own classes alone.
            change = recipe.mixture_label_weight * given - proba[..., labeled_nodes] * is_labeled
            sums, sizes = sums + change @ labeled_z, sizes + change.sum(2, keepdim=True)
        means = sums / sizes.clamp(min=1e-6)

        # The covariance is shrunk half way to a sphere. That keeps it regular, and checking so
        # would wait for a GPU.
        trace = covariance.diagonal(0, -2, -1).sum(-1)[..., None, None]
        shrunk = (
            covariance + (trace + 1e-3 * total_variance + 1e-20) / len(identity) * identity
        ) / 2
        coef = torch.linalg.solve_ex(shrunk.expand(len(means), -1, -1), means.mT).result.mT
        intercept = (means * coef).sum(2, keepdim=True) / -2

        # The responsibilities are tempered to a fixed mean margin. Only the first are sharpened.
        temperature = _mean_margin(linear_scores(coef, intercept, some_z)) / recipe.mixture_margin
        temperature = temperature.clamp(min=1e-6 if proba is None else 1)
        coef, intercept = coef / temperature, intercept / temperature
        proba = linear_scores(coef, intercept, z).softmax(1)
    assert proba is not None
    first = coef[0].T.contiguous()
    return proba, LinearPredictor("whitened", first, intercept[0, :, 0] - centre @ first)


def _mean_margin(scores: Tensor) -> Tensor:
    """Return each fit's mean gap between the two best classes, (fits, 1, 1)."""
    best, classes = scores.max(1, keepdim=True)
    second = scores.scatter_(1, classes, -torch.inf).amax(1, keepdim=True)
    return (best - second).mean(2, keepdim=True)
