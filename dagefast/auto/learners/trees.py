"""Tree ensembles, for classes that thresholds on single columns decide. scikit-learn grows them.

Each fold grows its own trees. Together they have seen every label, and are the fit on all labels.
"""

from typing import Any, NamedTuple

import numpy as np
import sklearn
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.learners.graphs import with_given_labels
from dagefast.auto.problem import Problem, is_table, learner, shared
from dagefast.auto.stacking import Scores
from dagefast.core.priors import balance
from dagefast.model.predictors import MAX_TREE_DEPTH, ForestPredictor, Trees, dense_columns
from dagefast.model.views import GraphView
from dagefast.ops.devices import moved_to

# These bound a tree's time, and the size of its leaves' probabilities.
_MAX_LABELS = 2000
_MAX_LEAVES = 512


class _Columns(NamedTuple):
    view: GraphView
    columns: Tensor | None
    x: Tensor  # (nodes, d)


class _Forest(NamedTuple):
    trees: Trees
    leaves: Tensor  # (nodes, folds, trees of a fold)
    leaf_proba: Tensor  # (leaves, c) of the labels that the trees were grown on


@learner(applies=is_table, is_supervised=True)
def random_forest(problem: Problem) -> list[Scores]:
    """Fit a random forest (Breiman, 2001), with the Bayesian bootstrap (Rubin, 1981)."""
    forest = _grow(
        problem, "best", problem.recipe.forest_trees, problem.recipe.forest_column_exponent
    )
    return [_scores(problem, "a random forest", forest, forest.leaf_proba)]


@learner(applies=is_table)
def tree_neighbours(problem: Problem) -> list[Scores]:
    """Average pseudo-labels over the rows that share leaves of extremely randomised trees.

    The trees are those of Geurts, Ernst and Wehenkel (2006). Rows that share a leaf are alike in
    the columns that matter, so a leaf's unlabeled rows steady the vote of its one or two labels.
    """
    recipe = problem.recipe
    forest = _grow(problem, "random", recipe.extra_trees, recipe.extra_column_exponent)
    n, n_folds, n_trees = forest.leaves.shape
    sharpened = _by_fold(forest, forest.leaf_proba).add_(1e-3).pow_(recipe.smoothing_power)
    proba = with_given_labels(problem, balance(sharpened, problem.priors, recipe.balance))

    leaf_of_pair, order = forest.leaves.flatten().sort(stable=True)  # pairs of a node and a tree
    starts = torch.searchsorted(leaf_of_pair, torch.arange(forest.trees.n_leaves).to(leaf_of_pair))
    by_node = proba.permute(2, 0, 1).reshape(n * n_folds, -1)
    leaf_proba = F.embedding_bag(order // n_trees, by_node, starts)
    return [_scores(problem, "rows that share leaves of trees", forest, leaf_proba)]


@shared
def _columns(problem: Problem) -> _Columns:
    """Take a view in which each column rises with the user's own, and depends on no other."""
    shaped = problem.prepared.transformer.shaped
    view: GraphView = "plain" if shaped is None or shaped.unit_length else "shaped"
    rows, columns = problem.prepared.graphs[view].index.rows, None
    if rows.is_sparse:
        filled = rows.with_values(torch.ones_like(rows.values)).column_sums()
        by_filling = filled.argsort(descending=True, stable=True)
        columns = by_filling[: problem.recipe.max_sparse_table_columns]
    return _Columns(view, columns, dense_columns(rows, columns))


def _grow(problem: Problem, splitter: str, n_trees: int, column_exponent: float) -> _Forest:
    """Grow `n_trees` in all, an equal number without each fold, or all on all labels."""
    from sklearn.tree import DecisionTreeClassifier  # half a second, which only tables need

    validation, x = problem.validation, _columns(problem).x
    labeled_x = x[validation.labeled.indices].cpu().numpy()
    classes = validation.labeled.classes.cpu().numpy()
    trains = validation.trains[1:] if len(validation) > 1 else validation.trains
    rng = np.random.RandomState(np.random.MT19937(problem.inputs.seed))
    settings: dict[str, Any] = {
        "criterion": "entropy",
        "splitter": splitter,
        "max_depth": MAX_TREE_DEPTH,
        "max_features": max(1, round(x.shape[1] ** column_exponent)),
        "max_leaf_nodes": _MAX_LEAVES,
        "random_state": rng,
    }
    fitted, leaf_proba = [], []
    with sklearn.config_context(skip_parameter_validation=True):
        for is_used in trains.cpu().numpy():
            used = np.flatnonzero(is_used)
            class_weights = np.bincount(classes[used]).clip(1) ** -0.5
            for _ in range(n_trees // len(trains)):
                own = used if len(used) <= _MAX_LABELS else rng.permutation(used)[:_MAX_LABELS]
                weights = class_weights[classes[own]]
                if splitter == "best":
                    weights *= rng.exponential(size=len(own))
                if 2 * len(class_weights) >= len(own):
                    # scikit-learn would warn of a regression. It drops rows of no weight at once.
                    own, weights = np.tile(own, 2), np.r_[weights, np.zeros_like(weights)]
                tree = DecisionTreeClassifier(**settings)
                fitted.append(tree.fit(labeled_x[own], classes[own], weights, check_input=False))
                values = tree.tree_.value[tree.tree_.children_left < 0, 0]
                leaf_proba.append(np.zeros((len(values), len(problem.priors)), np.float32))
                leaf_proba[-1][:, tree.classes_] = values
    trees = moved_to(x.device, Trees.from_sklearn(fitted))
    leaves = trees.leaves(x).view(len(x), len(trains), -1)
    return _Forest(trees, leaves, torch.from_numpy(np.concatenate(leaf_proba)).to(x.device))


def _by_fold(forest: _Forest, leaf_proba: Tensor) -> Tensor:
    """Return the mean over each fold's trees, (folds, c, nodes)."""
    means = F.embedding_bag(forest.leaves.flatten(0, 1), leaf_proba, mode="mean")
    return means.unflatten(0, forest.leaves.shape[:2]).permute(1, 2, 0).contiguous()


def _scores(problem: Problem, title: str, forest: _Forest, leaf_proba: Tensor) -> Scores:
    proba = _by_fold(forest, leaf_proba)
    if len(problem.validation) > 1:
        proba = torch.cat([proba.mean(0, keepdim=True), proba])
    view, columns, _ = _columns(problem)
    return problem.scores(title, proba, ForestPredictor(view, columns, forest.trees, leaf_proba))
