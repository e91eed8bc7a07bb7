"""A Gaussian mixture with one covariance, fitted to all rows by semi-supervised EM.

scikit-learn's GaussianMixture takes no labels.
"""

from typing import NamedTuple

from torch import Tensor

from dagefast.auto.learners.graphs import consensus, needs_consensus
from dagefast.auto.problem import Problem, learner, shared
from dagefast.auto.stacking import Scores
from dagefast.model.predictors import LinearPredictor
from dagefast.ops.kernels.mixture_em import mixture_em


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


@learner(applies=needs_consensus)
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
    (z, centre, covariance), recipe = features, problem.recipe
    proba, coef, intercept = mixture_em(
        z,
        covariance,
        *problem.validation.labeled_nodes,
        proba,
        problem.priors,
        rounds,
        recipe.balance,
        recipe.mixture_label_weight,
        recipe.mixture_margin,
    )
    first = coef[0].T.contiguous()
    return proba, LinearPredictor("whitened", first, intercept[0] - centre @ first)
