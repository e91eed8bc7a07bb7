"""The validation loss of some bandwidths on fixed neighbours, and its gradient.

`held_out_loss` defines the loss, and autograd differentiates it in reverse mode. That takes
hundreds of small operations, so for the ranking loss at the fixed point, one native kernel does
both: csrc/cpu/held_out_loss.h or csrc/cuda/held_out_loss.cuh.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.graph.knn_graph import KNNGraph, RBFAffinity, unit_mass
from dagefast.graph.neighbours import Neighbours, find_neighbours
from dagefast.matrix import Matrix
from dagefast.ops.inputs import as_rows
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.power_iterations import power_iterations
from dagefast.ops.runtime.dispatch import Operation, run_on
from dagefast.ops.runtime.self_test import Arguments
from dagefast.pglearn.losses import entropy_loss, normalize_scores, ranking_loss
from dagefast.pglearn.recipes import DEFAULT, Recipe
from dagefast.pglearn.validation import ValidationSplit


@dataclass(frozen=True)
class Objective:
    """What all the trials of one search minimise."""

    split: ValidationSplit
    n_nodes: int
    unlabeled: Tensor  # nodes
    variances: Tensor  # (d,) from a in the user's units to weights for standardised rows
    mu: float
    recipe: Recipe
    tolerance: float = 1e-3  # of the solves: the direction of the gradient needs no more

    @cached_property
    def source_counts(self) -> Tensor:
        """The source matrix, (nodes, columns), if every label has the strength 1."""
        ones = torch.ones_like(self.split.source_nodes, dtype=torch.float32)
        return self.split.source(self.n_nodes, ones)


def held_out_loss(
    objective: Objective, rows: Matrix, graph: KNNGraph, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss, differentiable in `weights`, and the validation rows' class scores."""
    recipe, split = objective.recipe, objective.split
    p, degrees, _ = graph.weigh(rows, weights)
    strengths = unit_mass(degrees, split.source_nodes)
    source = split.source(len(rows), strengths if recipe.balance else torch.ones_like(strengths))
    if recipe.iterations is None:
        spread, _ = fixed_point(p, source, None, objective.mu, objective.tolerance)
    else:
        spread = power_iterations(p, source, source, objective.mu, recipe.iterations)
    scores = normalize_scores(split.scores(spread))
    if recipe.loss == "entropy":
        by_class = spread[objective.unlabeled].unflatten(1, split.column_weights.shape[1:]).sum(1)
        return entropy_loss(normalize_scores(by_class)), scores
    return ranking_loss(scores, split.classes, split.negatives, recipe.temperature), scores


class Evaluation(NamedTuple):
    """The objective at one point."""

    loss: float
    accuracy: float  # on the validation rows
    gradient: Tensor  # (d,) on the host; empty if it was not asked for


@dataclass(frozen=True)
class LossOnNeighbours:
    """The objective as a function of the weights, between two neighbour searches."""

    objective: Objective
    rows: Matrix
    affinity: RBFAffinity
    neighbours: Neighbours

    def __call__(self, weights: Tensor, with_gradient: bool) -> Evaluation:
        """Evaluate it, with one wait for the device."""
        recipe = self.objective.recipe
        arguments = self, weights, with_gradient
        if recipe.loss == "ranking" and recipe.iterations is None:
            results = run_on(weights.device, HELD_OUT_LOSS, arguments).cpu()
        else:
            results = _by_autograd(*arguments).cpu()
        loss, n_right = results[:2].tolist()
        return Evaluation(loss, n_right / len(self.objective.split.classes), results[2:])

    @cached_property
    def graph(self) -> KNNGraph:
        """The neighbours' graph, which the native kernels build for themselves."""
        return KNNGraph.from_neighbours(self.neighbours, self.affinity)


def _by_autograd(function: LossOnNeighbours, weights: Tensor, with_gradient: bool) -> Tensor:
    """Return one vector: the loss, the number of right validation rows, and the gradient."""
    weights = weights.detach().requires_grad_(with_gradient)
    loss, scores = held_out_loss(function.objective, function.rows, function.graph, weights)
    n_right = (scores.argmax(1) == function.objective.split.classes).sum().to(loss.dtype)
    gradient = torch.autograd.grad(loss, weights) if with_gradient else ()
    return torch.cat([torch.stack([loss.detach(), n_right]), *gradient])


def _native(
    kernels: Any, function: LossOnNeighbours, weights: Tensor, with_gradient: bool
) -> Tensor:
    objective, split = function.objective, function.objective.split
    source_counts = objective.source_counts.to(weights.dtype)
    column_weights = split.column_weights.to(weights.dtype)
    out = weights.new_empty(2 + with_gradient * len(weights))
    kernels.held_out_loss(
        function.rows.parts,
        weights,
        function.neighbours[:2],
        (source_counts, split.nodes, split.classes, column_weights, split.negatives),
        function.affinity.gamma or 0,
        objective.mu,
        objective.tolerance,
        objective.recipe.temperature,
        objective.recipe.balance,
        with_gradient,
        out,
    )
    return out


def _self_test() -> Iterator[Arguments]:
    rng, nodes = np.random.default_rng(0), torch.arange(60)
    x = rng.normal(size=(60, 5)) * (rng.random((60, 5)) < 0.8)
    split = ValidationSplit.draw(LabeledSet(nodes[:18], nodes[:18] % 3, 3), 2, rng)
    objective = Objective(split, 60, nodes[18:], torch.ones(5), 0.8, DEFAULT, tolerance=1e-6)
    for layout, dtype in product((x, sp.csr_array(x)), (torch.float32, torch.float64)):
        rows = as_rows(layout, "x").to(dtype)
        weights = torch.linspace(0.2, 0.6, 5, dtype=dtype)
        neighbours = find_neighbours(rows, weights, 6, "exact")
        yield LossOnNeighbours(objective, rows, RBFAffinity(4.0), neighbours), weights, True


HELD_OUT_LOSS = Operation("held_out_loss", _by_autograd, _native, _self_test)
