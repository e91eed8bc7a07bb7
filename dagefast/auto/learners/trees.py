"""Tree ensembles, for classes that thresholds on single columns decide.

Each fold grows its own trees. Together they have seen every label, and are the fit on all labels.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.learners.graphs import pseudo_labels
from dagefast.auto.problem import Problem, is_table, learner, shared
from dagefast.auto.settings import Forest
from dagefast.auto.stacking import Scores
from dagefast.model.predictors import MAX_TREE_DEPTH, ForestPredictor, Trees, dense_columns
from dagefast.model.views import GraphView
from dagefast.ops.devices import CPU, moved_to
from dagefast.ops.kernels.grow_trees import grow_trees
from dagefast.ops.kernels.tree_leaves import mean_over_leaves, mean_within_leaves

# These bound a tree's time.
_MAX_LABELS = 2000
_MAX_TRIES = 128
_MEAN_WEIGHT = 16  # of a label, as a whole number


class _Columns(NamedTuple):
    view: GraphView
    columns: Tensor | None
    x: Tensor  # (nodes, d)


class _Forest(NamedTuple):
    trees: Trees
    leaves: Tensor  # (trees, nodes) the folds' trees in turn
    leaf_proba: Tensor  # (leaves, c) of the labels that the trees were grown on


def _is_table_of_few_classes(problem: Problem) -> bool:
    return is_table(problem) and problem.has_few_classes


def _can_pick_columns(problem: Problem) -> bool:
    recipe, per_class = problem.recipe, len(problem.validation.labeled) / len(problem.priors)
    has_choice = problem.prepared.nodes.rows.n_features >= recipe.columns_to_bag
    return _is_table_of_few_classes(problem) and has_choice and per_class >= recipe.labels_to_bag


@learner(applies=is_table, is_supervised=True)
def random_forest(problem: Problem) -> list[Scores]:
    """Fit a random forest (Breiman, 2001), with the Bayesian bootstrap (Rubin, 1981)."""
    forest = _grow(problem, problem.recipe.random_forest)
    return [_scores(problem, "a random forest", forest, forest.leaf_proba)]


@learner(applies=_can_pick_columns, is_supervised=True)
def bagged_trees(problem: Problem) -> list[Scores]:
    """Bag trees whose splits try most columns (Breiman, 1996), for classes that a few decide."""
    forest, prior = _grow(problem, problem.recipe.bagged_trees), problem.recipe.bagged_prior
    return [_scores(problem, "bagged trees", forest, forest.leaf_proba, prior)]


@learner(applies=_is_table_of_few_classes)
def tree_neighbours(problem: Problem) -> list[Scores]:
    """Average pseudo-labels over the rows that share leaves of extremely randomised trees.

    The trees are those of Geurts, Ernst and Wehenkel (2006). Rows that share a leaf are alike in
    the columns that matter, so a leaf's unlabeled rows steady the vote of its one or two labels.
    """
    recipe = problem.recipe
    forest = _grow(problem, recipe.extra_trees)
    votes = _by_fold(problem, forest, forest.leaf_proba)
    proba = pseudo_labels(problem, votes.add_(1e-3).pow_(recipe.smoothing_power))
    leaf_proba = mean_within_leaves(forest.leaves, forest.trees.n_leaves, proba.mT)
    return [_scores(problem, "rows that share leaves of trees", forest, leaf_proba)]


@shared
def tree_columns(problem: Problem) -> _Columns:
    """Take a view in which each column rises with the user's own, and depends on no other."""
    shaped = problem.prepared.transformer.shaped
    view: GraphView = "plain" if shaped is None or shaped.unit_length else "shaped"
    rows, columns = problem.prepared.graphs[view].index.rows, None
    if rows.is_sparse:
        filled = rows.with_values(torch.ones_like(rows.values)).column_sums()
        by_filling = filled.argsort(descending=True, stable=True)
        columns = by_filling[: problem.recipe.max_sparse_table_columns]
    return _Columns(view, columns, dense_columns(rows, columns))


def _grow(problem: Problem, size: Forest) -> _Forest:
    """Grow an equal number of trees without each fold, or all on all labels."""
    x, labeled, seed = tree_columns(problem).x, problem.validation.labeled, problem.inputs.seed
    nodes, classes, tries = labeled.indices, labeled.classes, _tries(x, size.column_exponent)
    weights = _label_weights(*moved_to(CPU, (classes, _fits(problem))), size, [seed, tries])
    trees = grow(x[nodes], classes, weights, size, seed)
    n_leaves = trees.n_leaves
    leaves = trees.leaves(x)

    cells = leaves.index_select(1, nodes) * labeled.n_classes + classes
    totals = x.new_zeros(n_leaves, labeled.n_classes)
    totals.view(-1).index_add_(0, cells.flatten(), weights.flatten().to(x))  # whole numbers: exact
    return _Forest(trees, leaves, totals.div_(totals.sum(1, keepdim=True)))


def grow(x: Tensor, classes: Tensor, weights: Tensor, size: Forest, seed: int) -> Trees:
    """Grow a tree on the rows x, (m, d), for each row of whole `weights`, (trees, m)."""
    classes, by_class = classes.sort(stable=True)
    roots, feature, threshold, children = grow_trees(
        *moved_to(CPU, (x[by_class], classes)),
        weights.index_select(1, by_class.cpu()),
        torch.tensor([seed, size.at_random]),
        _tries(x, size.column_exponent),
        size.at_random,
        size.max_leaves,
        MAX_TREE_DEPTH,
    )
    n_leaves = (len(feature) + len(roots)) // 2
    return moved_to(x.device, Trees(roots, feature, threshold, children, n_leaves, MAX_TREE_DEPTH))


def _tries(x: Tensor, exponent: float) -> int:
    return int(min(round(x.shape[1] ** exponent), _MAX_TRIES))


def _fits(problem: Problem) -> Tensor:
    """Return which labels each group of trees is grown on, (groups, labels)."""
    trains = problem.validation.trains
    return trains[1:] if len(trains) > 1 else trains


def _label_weights(classes: Tensor, trains: Tensor, size: Forest, seed: list[int]) -> Tensor:
    """Return each tree's weights, (trees, labels), by the inverse square root of a class's size."""
    rng, codes, is_used = np.random.default_rng(seed), classes.numpy(), trains.numpy()
    sizes = np.array([np.bincount(codes, used)[codes] for used in is_used])
    weights = (is_used / np.sqrt(sizes.clip(1))).repeat(size.n_trees(len(codes)) // len(trains), 0)
    if len(codes) > _MAX_LABELS:
        draws = np.where(weights > 0, rng.random(weights.shape), 1)
        weights *= draws < np.partition(draws, _MAX_LABELS)[:, _MAX_LABELS, None]
    weights *= _MEAN_WEIGHT * (weights > 0).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    if not size.at_random:
        weights *= rng.standard_exponential(weights.shape)
    return torch.from_numpy(np.ceil(weights).astype(np.int32))


def _by_fold(problem: Problem, forest: _Forest, leaf_proba: Tensor) -> Tensor:
    """Return the mean over each fold's trees, (folds, c, nodes)."""
    return mean_over_leaves(forest.leaves, len(_fits(problem)), leaf_proba).mT.contiguous()


def _scores(
    problem: Problem, title: str, forest: _Forest, leaf_proba: Tensor, prior: float = 1
) -> Scores:
    proba = _by_fold(problem, forest, leaf_proba)
    if len(problem.validation) > 1:
        proba = torch.cat([proba.mean(0, keepdim=True), proba])
    view, columns, _ = tree_columns(problem)
    return problem.scores(
        title, proba, ForestPredictor(view, columns, forest.trees, leaf_proba), prior
    )
