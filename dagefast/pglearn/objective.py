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

from dagefast.core.labeled import LabeledSet, assign_folds, rank_in_class
from dagefast.graph.knn_graph import KNNGraph, RBFAffinity, unit_mass
from dagefast.graph.neighbours import Neighbours, find_neighbours
from dagefast.matrix import Matrix
from dagefast.ops.dispatch import Operation, run_on
from dagefast.ops.inputs import as_rows
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.power_iterations import power_iterations
from dagefast.ops.self_test import Arguments
from dagefast.pglearn.recipes import DEFAULT, Recipe

_MAX_PAIRS = 2**18  # in the ranking loss; beyond it, the negatives are a sample of the rows
_MIN_NEGATIVES = 32
_MAX_COLUMNS = 128  # of one solve; beyond it there are fewer folds, down to two


@dataclass(frozen=True)
class ValidationSplit:
    """Which labels are spread, and which validate the result.

    The labels of each class are assigned to folds, and each fold of each class is spread in a
    column of its own. Propagation is linear, so one solve holds out every fold in turn: a
    validation row adds up the columns of each class, all but its own.
    """

    source_nodes: Tensor  # (sources,)
    source_columns: Tensor  # (sources,) fold * c + class
    nodes: Tensor  # (validation,)
    classes: Tensor  # (validation,)
    column_weights: Tensor  # (validation, folds, c): what each column counts for in each row
    negatives: Tensor  # positions in `nodes` of the rows that others are ranked against

    @classmethod
    def draw(
        cls, labeled: LabeledSet, n_folds: int | None, rng: np.random.Generator
    ) -> "ValidationSplit":
        """Hold out each of `n_folds` folds in turn or, as the slides do, one half for good."""
        c = labeled.n_classes
        rank = rank_in_class(labeled.classes, rng)
        if n_folds is None:
            validates = rank % 2 == 1
            is_source = ~validates
            fold, width = torch.zeros_like(rank), 1
        else:
            fold, width, validates = _assign_columns(labeled, rank, n_folds, rng)
            is_source = torch.ones_like(validates)
        columns = fold * c + labeled.classes

        is_used = rank.new_ones(int(validates.sum()), width * c, dtype=torch.float32)
        if n_folds is not None and labeled.groups is not None:  # a group may have several classes
            fold_of_column = torch.arange(width * c, device=rank.device) // c
            is_used.masked_fill_(fold_of_column == fold[validates, None], 0)
        elif n_folds is not None:
            is_used.scatter_(1, columns[validates, None], 0)
        column_sizes = columns[is_source].bincount(minlength=width * c)
        class_sizes = (is_used * column_sizes).unflatten(1, (width, c)).sum(1, keepdim=True)

        n_negatives = max(_MAX_PAIRS // max(len(is_used), 1), _MIN_NEGATIVES)
        negatives = np.sort(rng.permutation(len(is_used))[:n_negatives])
        return cls(
            source_nodes=labeled.indices[is_source],
            source_columns=columns[is_source],
            nodes=labeled.indices[validates],
            classes=labeled.classes[validates],
            column_weights=is_used.unflatten(1, (width, c)) * labeled.weight_per_label(class_sizes),
            negatives=torch.as_tensor(negatives, device=rank.device),
        )

    @property
    def can_rank(self) -> bool:
        """Whether rows of two classes validate, which the ranking loss needs."""
        return len(self.classes.unique()) > 1

    def source(self, n: int, strengths: Tensor) -> Tensor:
        """Return the source matrix, (n, folds * c), from each source label's strength."""
        zeros = strengths.new_zeros(n, self.column_weights.shape[1] * self.column_weights.shape[2])
        where = self.source_nodes, self.source_columns
        return zeros.index_put_(where, strengths, accumulate=True)

    def scores(self, spread: Tensor) -> Tensor:
        """Return the validation rows' class scores, from the solution for all nodes."""
        own_rows = spread.index_select(0, self.nodes).view(self.column_weights.shape)
        return (own_rows * self.column_weights).sum(1)


def _assign_columns(
    labeled: LabeledSet, rank: Tensor, n_folds: int, rng: np.random.Generator
) -> tuple[Tensor, int, Tensor]:
    """Return each label's fold, the number of folds, and which labels can be held out."""
    counts = labeled.counts
    n_folds = min(n_folds, int(counts.max()), max(2, _MAX_COLUMNS // labeled.n_classes))
    if labeled.groups is None:
        return rank % n_folds, n_folds, counts[labeled.classes] > 1
    n_folds = max(n_folds, 2)
    fold = 1 + assign_folds(labeled, n_folds, rng)  # fold 0 has those that cannot be held out
    return fold, 1 + n_folds, fold > 0


def normalize_scores(scores: Tensor) -> Tensor:
    """Divide each row of F by its sum. A row that no label reaches tends to equal scores."""
    scores = scores.clamp(min=0)  # conjugate gradients leave tiny negative scores
    floor = 1e-7 * scores.detach().mean() + 1e-20
    return (scores + floor) / (scores.sum(1, keepdim=True) + scores.shape[1] * floor)


def ranking_loss(scores: Tensor, classes: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Return the slides' pairwise ranking loss, as a mean over its pairs.

    A pair's loss is -log sigmoid(F[v, c] - F[v', c]), for v of class c and v' of another class.
    scores: (rows, c); classes: (rows,); negatives: the rows that stand as v'.
    """
    scores = temperature * scores
    gaps = scores[negatives].T.index_select(0, classes) - scores.gather(1, classes[:, None])
    is_pair = classes[:, None] != classes[negatives]
    return (torch.nn.functional.softplus(gaps) * is_pair).sum() / is_pair.sum().clamp(min=1)


def entropy_loss(scores: Tensor) -> Tensor:
    """Return the rows' mean entropy, which the baseline MinEnt takes on the unlabeled rows."""
    return -(scores * (scores + 1e-12).log()).sum() / max(len(scores), 1)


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
    scores = split.scores(spread)
    scores = normalize_scores(scores) if recipe.normalize else (1 - objective.mu) * scores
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
        if recipe.loss == "ranking" and recipe.normalize and recipe.iterations is None:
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
