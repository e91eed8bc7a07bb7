"""Learners that use the labeled rows alone. In each, every class counts alike.

They are written in torch because they run on the fit's device and inside its thread pool, where
scikit-learn's own pools of threads would compete with the kernels'.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.problem import Problem, is_table, learner, shared
from dagefast.auto.settings import Recipe
from dagefast.auto.stacking import Scores
from dagefast.core.labeled import CrossValidation
from dagefast.encode.statistics import eta_squared_of_fits
from dagefast.model.predictors import (
    KernelRidgePredictor,
    LinearPredictor,
    QuadraticPredictor,
    kernel_scores,
    linear_scores,
)
from dagefast.model.views import FeatureView
from dagefast.ops.devices import moved_to, on_host_if_small
from dagefast.ops.kernels.laplacian_kernel import laplacian_kernel

_ROWS_FOR_BANDWIDTH = 200


@learner(is_supervised=True)
def logistic(problem: Problem) -> list[Scores]:
    """Fit logistic regression on the narrow view."""
    x, recipe = problem.prepared.features["narrow"], problem.recipe
    fitted = fit_logistic(x, "narrow", problem.validation, recipe.logistic_penalty, recipe)
    return [problem.scores("logistic regression", *fitted)]


@learner(is_supervised=True)
def relevance_kernel(problem: Problem) -> list[Scores]:
    """Fit kernel ridge regression, with each column scaled by how well it separates the classes."""
    return [relevance_scores(problem)]


@learner(applies=is_table, is_supervised=True)
def quadratic_discriminant(problem: Problem) -> list[Scores]:
    """Fit regularised quadratic discriminant analysis (Friedman, 1989), with Student's t.

    It finds classes that differ in their spread, such as one that surrounds another. Each class's
    covariance is shrunk to the pooled one, and that to the covariance of all rows.
    """
    validation, recipe = problem.validation, problem.recipe
    x = problem.prepared.features["whitened"][:, : recipe.quadratic_rank].contiguous()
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
    proba = torch.stack([fit.log_densities(x) for fit in fits]).softmax(1)
    return [problem.scores("quadratic discriminant analysis", proba, fits[0])]


def fit_logistic(
    x: Tensor, view: FeatureView, validation: CrossValidation, penalty: float, recipe: Recipe
) -> tuple[Tensor, LinearPredictor]:
    """Fit multinomial logistic regression on features (nodes, d) from that view.

    The ridge penalty is on features of total variance 1, and includes the intercept. The steps use
    Böhning's (1992) fixed bound on the Hessian, with Nesterov's acceleration.
    """
    mean = x.mean(0)
    scale = (x - mean).square().mean(0).sum().sqrt().clamp(min=1e-12)
    design = F.pad((x[validation.labeled.indices] - mean) / scale, (0, 1), value=1.0)
    design, one_hot, counts = on_host_if_small(design, validation.one_hot, validation.counts)
    class_weights = counts.mean(1, keepdim=True) / counts.clamp(min=1e-9)
    weighted = ((class_weights[:, None] @ one_hot).mT * design).double()  # (fits, labels, d + 1)
    identity = torch.eye(design.shape[1]).to(weighted)
    bound = weighted.mT @ design.double() / 2 + penalty * identity
    inverse_bound = torch.linalg.inv_ex(bound).inverse
    # A step is coef <- coef - ((softmax - one_hot) @ weighted + penalty * coef) @ inverse_bound.
    from_residual = (weighted @ inverse_bound).float()
    from_coef = (identity - penalty * inverse_bound).float()

    coef = ahead = design.new_zeros(*counts.shape, design.shape[1])
    for step in range(recipe.logistic_steps):
        residual = (ahead @ design.T).softmax(1).sub_(one_hot)
        previous = coef
        coef = torch.bmm(ahead, from_coef).baddbmm_(residual, from_residual, alpha=-1)
        ahead = coef.lerp(previous, -step / (step + 3))
    coef = moved_to(x.device, coef).double()
    slopes = coef[..., :-1] / scale
    intercept = coef[..., -1:] - slopes @ mean.double()[:, None]
    predictor = LinearPredictor(view, slopes[0].T.contiguous(), intercept[0, :, 0].clone())
    return linear_scores(slopes.float(), intercept.float(), x).softmax(1), predictor


@shared
def kernel_ridge(problem: Problem) -> tuple[Tensor, KernelRidgePredictor]:
    """Fit kernel ridge regression to the centred one-hot labels, for others to build on."""
    factors = torch.ones_like(problem.prepared.features["narrow"][0])
    return _kernel_ridge(problem, factors, slice(None))


@shared
def relevance_scores(problem: Problem) -> Scores:
    """Return the scores of `relevance_kernel`."""
    x, validation = problem.prepared.features["narrow"], problem.validation
    relevance = eta_squared_of_fits(x[validation.labeled.indices], validation.one_hot)
    fits = [_kernel_ridge(problem, each, slice(i, i + 1)) for i, each in enumerate(relevance)]
    title, proba = "kernel regression on the telling columns", torch.cat([p for p, _ in fits])
    return problem.scores(title, proba, fits[0][1], problem.recipe.relevance_prior)


def _kernel_ridge(
    problem: Problem, factors: Tensor, fits: slice
) -> tuple[Tensor, KernelRidgePredictor]:
    """Make some of the fits with one kernel: exp(-distance / the mean distance to a label)."""
    validation, recipe = problem.validation, problem.recipe
    labeled, trains = validation.labeled, validation.trains[fits]
    x = problem.prepared.features["narrow"] * factors
    kept = _support_labels(problem)
    kept = kept[trains[0, kept]]  # the first of the fits has the labels of all the others
    vectors = x[labeled.indices[kept]]
    some_rows = x[:: -(-len(x) // _ROWS_FOR_BANDWIDTH)]
    bandwidth = torch.cdist(some_rows, vectors).mean().clamp(min=1e-12)
    vectors = vectors / bandwidth

    kernel = laplacian_kernel(vectors, vectors)
    one_hot = F.one_hot(labeled.classes[kept], labeled.n_classes).float()
    dual_coef = x.new_zeros(len(trains), labeled.n_classes, len(kept))
    dual_coef[0] = _ridge_solution(kernel, one_hot, recipe.kernel_penalty).T
    for out, is_used in zip(dual_coef[1:], trains[1:, kept], strict=True):
        used = is_used.nonzero()[:, 0]
        own_kernel = kernel.index_select(0, used).index_select(1, used)
        out[:, used] = _ridge_solution(own_kernel, one_hot[used], recipe.kernel_penalty).T

    scores = kernel_scores(x.div_(bandwidth), vectors, dual_coef.flatten(0, 1))
    scores = scores.view(len(trains), labeled.n_classes, -1)
    deviations = (scores - scores.mean((1, 2), keepdim=True)).square_().mean((1, 2), keepdim=True)
    to_logits = recipe.kernel_logit_std / deviations.sqrt().clamp(min=1e-12)
    first = (to_logits[0] * dual_coef[0]).T.contiguous()
    predictor = KernelRidgePredictor("narrow", factors / bandwidth, vectors, first)
    return scores.mul_(to_logits).softmax(1), predictor


@shared
def _support_labels(problem: Problem) -> Tensor:
    """Return the positions of all labels, or of an even part of each class."""
    by_class = problem.validation.labeled.classes.argsort(stable=True)
    return by_class[:: -(-len(by_class) // problem.recipe.max_kernel_labels)]


def _ridge_solution(kernel: Tensor, one_hot: Tensor, penalty: float) -> Tensor:
    c = one_hot.shape[1]
    system = kernel.clone()
    system.diagonal().add_(one_hot @ one_hot.mean(0), alpha=penalty * c)  # by the class's size
    # The ridge keeps the system positive definite, and checking that would wait for a GPU.
    factor = torch.linalg.cholesky_ex(system.T).L
    return torch.cholesky_solve(one_hot - 1 / c, factor)
