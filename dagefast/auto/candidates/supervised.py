"""Candidates that learn from the labeled rows alone. In each, every class counts alike.

They are written in torch because they run on the fit's device and inside its thread pool, where
scikit-learn's own pools of threads would compete with the kernels'.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.candidates.predictors import (
    KernelRidgePredictor,
    LinearPredictor,
    kernel_scores,
    laplacian_kernel,
    linear_scores,
)
from dagefast.auto.candidates.protocol import CandidateFit, TrainingData, shared
from dagefast.auto.multi_view import FeatureView
from dagefast.auto.recipe import Recipe
from dagefast.core.labeled import CrossValidation
from dagefast.encode.statistics import eta_squared_of_fits
from dagefast.ops.runtime.devices import moved_to, on_host_if_small

_ROWS_FOR_BANDWIDTH = 200


def logistic(data: TrainingData) -> CandidateFit[LinearPredictor]:
    """Fit logistic regression on the narrow view."""
    x, recipe = data.views.features["narrow"], data.recipe
    return fit_logistic(x, "narrow", data.validation, recipe.logistic_penalty, recipe)


def fit_logistic(
    x: Tensor, view: FeatureView, validation: CrossValidation, penalty: float, recipe: Recipe
) -> CandidateFit[LinearPredictor]:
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
    return CandidateFit(linear_scores(slopes.float(), intercept.float(), x).softmax(1), predictor)


@shared
def kernel_ridge(data: TrainingData) -> CandidateFit[KernelRidgePredictor]:
    """Fit kernel ridge regression to the centred one-hot labels."""
    factors = torch.ones_like(data.views.features["narrow"][0])
    return _kernel_ridge(data, factors, slice(None))


def relevance_kernel_ridge(data: TrainingData) -> CandidateFit[KernelRidgePredictor]:
    """Fit kernel ridge regression, with each column scaled by how well it separates the classes."""
    x, validation = data.views.features["narrow"], data.validation
    relevance = eta_squared_of_fits(x[validation.labeled.indices], validation.one_hot)
    fits = [_kernel_ridge(data, each, slice(i, i + 1)) for i, each in enumerate(relevance)]
    return CandidateFit(torch.cat([fit.proba for fit in fits]), fits[0].predictor)


def _kernel_ridge(
    data: TrainingData, factors: Tensor, fits: slice
) -> CandidateFit[KernelRidgePredictor]:
    """Make some of the fits with one kernel: exp(-distance / the mean distance to a label)."""
    validation, recipe = data.validation, data.recipe
    labeled, trains = validation.labeled, validation.trains[fits]
    x = data.views.features["narrow"] * factors
    kept = _support_labels(data)
    kept = kept[trains[0, kept]]  # the first of the fits has the labels of all the others
    vectors = x[labeled.indices[kept]]
    some_rows = x[:: -(-len(x) // _ROWS_FOR_BANDWIDTH)]
    bandwidth = torch.cdist(some_rows, vectors).mean().clamp(min=1e-12)
    vectors = vectors / bandwidth

    kernel = laplacian_kernel(vectors.double(), vectors.double())
    one_hot = F.one_hot(labeled.classes[kept], labeled.n_classes).double()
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
    return CandidateFit(scores.mul_(to_logits).softmax(1), predictor)


@shared
def _support_labels(data: TrainingData) -> Tensor:
    """Return the positions of all labels, or of an even part of each class."""
    by_class = data.validation.labeled.classes.argsort(stable=True)
    return by_class[:: -(-len(by_class) // data.recipe.max_kernel_labels)]


def _ridge_solution(kernel: Tensor, one_hot: Tensor, penalty: float) -> Tensor:
    c = one_hot.shape[1]
    system = kernel.clone()
    system.diagonal().add_(one_hot @ one_hot.mean(0), alpha=penalty * c)  # by the class's size
    # The ridge keeps the system positive definite, and checking that would wait for a GPU.
    factor = torch.linalg.cholesky_ex(system.T).L
    return torch.cholesky_solve(one_hot - 1 / c, factor).float()
