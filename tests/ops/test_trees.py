"""Growing trees and walking them, against scikit-learn's and on cases to check by eye."""

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

from dagefast.ops.kernels.grow_trees import grow_trees
from dagefast.ops.kernels.tree_leaves import mean_over_leaves, mean_within_leaves, tree_leaves

KEY = torch.tensor([0, 0])


def grow(x, classes, weights=None, tries=1, at_random=False, max_leaves=512, max_depth=20):
    weights = torch.ones(1, len(x)) if weights is None else torch.as_tensor(weights)
    x, classes = torch.as_tensor(x).float(), torch.as_tensor(classes)
    settings = tries, at_random, max_leaves, max_depth
    return list(grow_trees(x, classes, weights.int(), KEY, *settings))


def same_leaf(leaves):
    return np.asarray(leaves)[:, None] == np.asarray(leaves)


def test_a_tree_that_tries_every_column_splits_as_scikit_learns(instruction_set):
    rng = np.random.default_rng(0)
    classes, weights = np.sort(rng.integers(4, size=300)), rng.integers(1, 40, 300)
    x = np.float32(rng.normal(size=(300, 3)) + 0.5 * classes[:, None])
    trees = grow(x, classes, weights[None], tries=60, max_depth=3)
    peer = DecisionTreeClassifier(criterion="entropy", max_depth=3).fit(x, classes, weights)
    got = tree_leaves(torch.from_numpy(x), trees, 3)[0]
    assert len(got.unique()) == 8
    np.testing.assert_array_equal(same_leaf(got), same_leaf(peer.apply(x)))


def test_best_cuts_spread_over_the_gap_and_drawn_ones_over_the_range(instruction_set):
    x, classes, weights = [[0], [1], [3], [8]], [0, 0, 1, 1], torch.ones(200, 4)
    for at_random, (low, high) in {False: (1, 3), True: (0, 8)}.items():
        roots, _, threshold, _ = grow(x, classes, weights, at_random=at_random)
        quantiles = threshold[roots].quantile(torch.tensor([0, 0.5, 1]))
        np.testing.assert_allclose(quantiles, np.linspace(low, high, 3), atol=(high - low) / 10)


@pytest.mark.parametrize("at_random", [False, True])
def test_neighbouring_numbers_in_one_of_many_columns_are_told_apart(instruction_set, at_random):
    x = torch.zeros(2, 50)
    x[:, 37] = torch.tensor([1, np.nextafter(np.float32(1), 2)])
    leaves = tree_leaves(x, grow(x, [0, 1], torch.ones(30, 2), at_random=at_random), 1)
    assert (leaves[:, 0] != leaves[:, 1]).all()


def test_equal_rows_one_class_and_no_label_make_a_leaf(instruction_set):
    roots, *_, children = grow([[1], [1], [2]], [0, 1, 1], [[1, 1, 0], [0, 1, 1], [0, 0, 0]])
    assert roots.tolist() == [0, 1, 2]
    assert children.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_a_tree_keeps_to_its_leaves_and_its_depth(instruction_set):
    x, classes = torch.arange(64.0)[:, None], torch.arange(64)
    for limit, count in (({}, 64), ({"max_leaves": 11}, 11), ({"max_depth": 4}, 16)):
        assert len(tree_leaves(x, grow(x, classes, **limit), 20).unique()) == count


def test_a_row_reaches_the_same_leaf_alone_and_among_others(native):
    rng = np.random.default_rng(0)
    x, classes = torch.from_numpy(rng.random((1500, 5), np.float32)), np.arange(1500) // 500
    weights = rng.random((4, 1500)) < [[0.02], [0.2], [1], [1]]  # two are too large to be swept
    trees = grow(x, classes, weights, max_leaves=2000)
    alone = torch.cat([tree_leaves(row[None], trees, 20) for row in x[::50]], 1)
    assert tree_leaves(x, trees, 20)[:, ::50].equal(alone)


def test_means_between_rows_and_leaves(instruction_set):
    leaves = torch.tensor([[0, 0, 1], [2, 3, 3]], dtype=torch.int32)
    of_leaves = torch.tensor([[0.0], [2], [10], [20]])
    assert mean_over_leaves(leaves, 1, of_leaves).flatten().tolist() == [5, 10, 11]
    assert mean_over_leaves(leaves, 2, of_leaves).flatten().tolist() == [0, 0, 2, 10, 20, 20]
    of_rows = torch.tensor([[1.0, 3, 5], [10, 20, 40]])[..., None]
    assert mean_within_leaves(leaves, 5, of_rows).flatten().tolist() == [2, 5, 10, 30, 0]
