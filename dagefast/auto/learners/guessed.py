"""Regressions on the nodes that have guesses, for all folds' label models at once.

The target is what a node's guesses add to the classes' prior probabilities, which is nothing for a
useless source. Each node is predicted without its own guesses, since those are added last.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.learners.graphs import on_graph
from dagefast.auto.learners.trees import grow, tree_columns
from dagefast.auto.problem import Problem
from dagefast.auto.stacking import Scores
from dagefast.matrix import Matrix, thinned
from dagefast.model.predictors import (
    ForestPredictor,
    KernelRidgePredictor,
    LinearPredictor,
    SparseLinearPredictor,
)
from dagefast.ops.devices import moved_to
from dagefast.ops.kernels.laplacian_kernel import laplacian_kernel
from dagefast.ops.kernels.sparse_product import product, transposed_product

_STREAM = 7  # with the fit's seed
_PENALTIES = torch.logspace(-5, 0, 6)  # as fractions of the largest eigenvalue
_WORD_PENALTY = 0.2  # of the sum of squares of the column in which a typical value stands
_SECOND_HOP = 2  # its weight beside the first
_BAG_NODES = 1000  # or half of them
_LEAF_PRIOR = 3  # nodes without any evidence


class Targets(NamedTuple):
    """The guessed nodes."""

    nodes: Tensor  # (m,)
    values: Tensor  # (m, fits * c) the probabilities by the guesses, less the priors
    priors: Tensor  # (c,)

    @property
    def first(self) -> Tensor:
        """The values of the fit on all labels, (m, c)."""
        return self.values[:, : len(self.priors)]

    @property
    def reliability(self) -> float:
        """The part of the true classes' variance that the guesses explain."""
        return min(float(self.first.square().sum(1).mean() / (1 - self.priors.square().sum())), 1)


def regressions(problem: Problem) -> list[Callable[[Problem, Targets], Scores]]:
    """Return those that suit the rows, the slowest first."""
    if problem.prepared.is_table and problem.has_few_classes:
        return [_forest, _kernel, _linear, _neighbours]
    if problem.prepared.nodes.rows.is_sparse:
        return [_kernel, _linear, _words, _neighbours]
    return [_kernel, _linear, _neighbours]


def _neighbours(problem: Problem, targets: Targets) -> Scores:
    """Average over the walks of one and of two edges that do not return."""
    graph = problem.prepared.graphs["shaped"]
    roots = graph.sqrt_degrees
    p = Matrix.from_parts(graph.p, len(roots))
    source = roots.new_zeros(len(roots), targets.values.shape[1] + 1)
    source[targets.nodes] = F.pad(targets.values, (0, 1), value=1) * roots[targets.nodes]
    near = product(p, source)
    sums = near + _SECOND_HOP * product(p, near).sub_(p.squared().row_sums()[:, None] * source)
    outputs = sums[:, :-1] / (sums[:, -1:].clamp(min=0) + 1e-3 * sums[:, -1].abs().mean() + 1e-30)
    proba = _as_proba(problem, targets, outputs).proba
    return on_graph(problem, "the guesses of like rows", "shaped", proba)


def _linear(problem: Problem, targets: Targets) -> Scores:
    x = problem.prepared.features["narrow"]
    centre = x.mean(0)
    scale = (x - centre).square().mean().sqrt().clamp(min=1e-12)
    outputs, coef = _ridge(F.pad((x - centre) / scale, (0, 1), value=1), targets)
    proba, factors, offsets = _as_proba(problem, targets, outputs)
    slopes = (coef[:-1] * factors / scale).double()
    intercept = coef[-1] * factors + offsets - centre.double() @ slopes
    predictor = LinearPredictor("narrow", slopes, intercept)
    return problem.scores("a linear model of the guesses", proba, predictor)


def _kernel(problem: Problem, targets: Targets) -> Scores:
    """Fit kernel ridge regression by Nyström's method (Williams and Seeger, 2001)."""
    x = problem.prepared.features["narrow"]
    landmarks = x[thinned(len(x), problem.recipe.guess_landmarks)]
    bandwidth = torch.cdist(landmarks, landmarks).mean().clamp(min=1e-12)
    landmarks = landmarks / bandwidth
    among = laplacian_kernel(landmarks, landmarks).double()
    among.diagonal().add_(1e-3)
    root, identity = torch.linalg.cholesky_ex(among).L, torch.eye(len(among)).to(among)
    whitening = torch.linalg.solve_triangular(root, identity, upper=False).float().T
    outputs, coef = _ridge(laplacian_kernel(landmarks, x / bandwidth).T @ whitening, targets)
    proba, factors, offsets = _as_proba(problem, targets, outputs)
    scales = torch.ones_like(x[0]) / bandwidth
    predictor = KernelRidgePredictor("narrow", scales, landmarks, whitening @ coef * factors)
    return _plus(problem.scores("kernel regression of the guesses", proba, predictor), offsets)


def _words(problem: Problem, targets: Targets) -> Scores:
    """Fit ridge regression as if the sparse columns were uncorrelated, as naive Bayes does."""
    rows = problem.prepared.graphs["plain"].index.rows
    own, values = rows.take(targets.nodes), targets.values - targets.values.mean(0)
    squares = own.squared()
    sums = squares.column_sums()
    penalty = _WORD_PENALTY * sums.square().sum() / sums.sum().clamp(min=1e-12) + 1e-12
    inverses = (sums + penalty).reciprocal()[:, None]
    coef = transposed_product(own, values).mul_(inverses)
    outputs = product(rows, coef)
    outputs[targets.nodes] -= product(squares, inverses) * values
    proba, factors, offsets = _as_proba(problem, targets, outputs)
    predictor = SparseLinearPredictor(coef[:, : len(factors)] * factors)
    return _plus(problem.scores("the words of the guessed rows", proba, predictor), offsets)


def _forest(problem: Problem, targets: Targets) -> Scores:
    """Grow each shallow tree on some of the nodes. A node is predicted by the other trees."""
    (view, columns, x), size = tree_columns(problem), problem.recipe.guess_forest
    m, c, seed = len(targets.nodes), len(targets.priors), problem.inputs.seed
    turns = np.arange(size.most)[:, None].repeat(m, axis=1)
    turns = np.random.default_rng([seed, _STREAM]).permuted(turns, axis=0)
    in_bag = turns % max(2, round(m / _BAG_NODES)) == 0
    in_bag[:, 0] |= ~in_bag.any(axis=1)
    weights = torch.from_numpy(in_bag.astype(np.int32))
    trees = grow(x[targets.nodes], (targets.first / targets.priors).argmax(1), weights, size, seed)

    leaves = trees.leaves(x).long()
    tree, place = moved_to(x.device, weights.nonzero().T)
    leaf, by_leaf = leaves[tree, targets.nodes[place]].sort(stable=True)
    starts = torch.searchsorted(leaf, torch.arange(trees.n_leaves + 1).to(leaf))
    sums = F.embedding_bag(place[by_leaf], targets.values, starts[:-1], mode="sum")
    means = sums / (starts.diff()[:, None] + _LEAF_PRIOR)
    # The targets' mean moves only by the fraction `reliability` with a leaf's true classes.
    leaf_proba = targets.priors + means.unflatten(1, (-1, c)) / targets.reliability
    leaf_proba = F.normalize(leaf_proba.clamp_(min=1e-6), p=1, dim=2)

    is_out = x.new_ones(len(x), size.most)
    is_out[targets.nodes[place], tree] = 0
    proba = F.embedding_bag(
        leaves.T, leaf_proba.flatten(1), mode="sum", per_sample_weights=F.normalize(is_out, p=1)
    )
    predictor = ForestPredictor(view, columns, trees, leaf_proba[:, 0].contiguous())
    proba = proba.T.contiguous().unflatten(0, (-1, c))
    return problem.scores("a forest of the guessed rows", proba, predictor)


def _ridge(x: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Return all nodes' outputs, leaving each one out, and the first fit's coefficients, (d, c).

    The penalty is that of the least leave-one-out error, which has a closed form.
    """
    own, c = x[targets.nodes], len(targets.priors)
    eigenvalues, basis = torch.linalg.eigh((own.T @ own).double())
    eigenvalues, basis = eigenvalues.float().clamp(min=0), basis.float()
    own = own @ basis
    moments = own.T @ targets.values
    inverses = (eigenvalues + _PENALTIES.to(x)[:, None] * eigenvalues[-1] + 1e-12).reciprocal()
    rests = (1 - inverses @ own.square().T).clamp(min=1e-3)[..., None]  # 1 - leverage
    some = thinned(c, 16)  # classes
    fitted = own @ (inverses[..., None] * moments[:, :c][:, some])  # (penalties, m, some)
    best = ((targets.first[:, some] - fitted) / rests).square().sum((1, 2)).argmin()
    coef = basis @ (inverses[best, :, None] * moments)
    outputs = x @ coef
    residuals = targets.values - outputs[targets.nodes]
    outputs[targets.nodes] = targets.values - residuals / rests[best]
    return outputs, coef[:, :c]


class _Softmax(NamedTuple):
    proba: Tensor  # (fits, c, nodes)
    factors: Tensor  # (c,) the first fit's logits are factors * outputs + offsets
    offsets: Tensor


def _as_proba(problem: Problem, targets: Targets, outputs: Tensor) -> _Softmax:
    """Turn a regression's outputs, (nodes, fits * c), into logits around those of the priors."""
    priors = targets.priors[:, None]
    outputs = outputs.T.contiguous().unflatten(0, (-1, len(priors)))
    means = outputs.mean(2, keepdim=True)
    factors = (priors * (1 - priors)).rsqrt()  # a rare class's probability moves less
    centred = outputs.sub_(means).mul_(factors)
    deviations = centred.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-4)
    gains = problem.recipe.kernel_logit_std / deviations
    first = factors * gains[0]
    proba = centred.mul_(gains).add_(priors.log()).softmax(1)
    return _Softmax(proba, first[:, 0], (priors.log() - means[0] * first)[:, 0])


def _plus(scores: Scores, offsets: Tensor) -> Scores:
    """Move the offsets that a predictor's logits lack into its class factors."""
    (member,) = scores.members
    factors = member.class_factors * offsets.softmax(0).clamp(min=1e-12)
    return replace(scores, members=[replace(member, class_factors=factors)])
