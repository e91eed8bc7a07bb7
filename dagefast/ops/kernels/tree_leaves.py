"""Walks rows down decision trees, and takes means between the rows and their leaves."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.matrix import row_blocks
from dagefast.ops.dispatch import register


def tree_leaves_twin(x: Tensor, trees: list[Tensor], depth: int) -> Tensor:
    """Take `depth` steps down from each root."""
    roots, feature, threshold, children = trees
    blocks = []
    for span in row_blocks(len(x), len(roots)):
        nodes = roots.expand(len(x[span]), -1)
        for _ in range(depth):
            is_above = x[span].gather(1, feature[nodes].long()) > threshold[nodes]
            nodes = children[nodes, is_above.int()]
        blocks.append(nodes.T)
    return torch.cat(blocks, 1)


# x: (n, d) float32. Returns each row's leaf in each tree, (trees, n) int32.
# trees: the roots, (trees,), and each node's feature, threshold and two children. The nodes of all
# trees are numbered together, the leaves first, and a leaf is its own child. A value above the
# threshold goes to the second child.
tree_leaves = register(
    "tree_leaves(Tensor x, Tensor[] trees, int depth) -> Tensor",
    twin=tree_leaves_twin,
    fake=lambda x, trees, depth: trees[0].new_empty(trees[0].shape[0], x.shape[0]),
)


def mean_over_leaves_twin(leaves: Tensor, groups: int, values: Tensor) -> Tensor:
    """Treat a row's leaves in one group as a bag."""
    bags = leaves.unflatten(0, (groups, -1)).mT.flatten(0, 1)
    return F.embedding_bag(bags, values, mode="mean").unflatten(0, (groups, -1))


# From values (leaves, c) float32, each row's mean over its leaves, (groups, n, c). The trees form
# so many runs of equal length, each with a mean of its own.
mean_over_leaves = register(
    "mean_over_leaves(Tensor leaves, int groups, Tensor values) -> Tensor",
    twin=mean_over_leaves_twin,
    fake=lambda leaves, groups, values: values.new_empty(groups, leaves.shape[1], values.shape[1]),
    has_gpu_kernel=False,
)


def mean_within_leaves_twin(leaves: Tensor, n_leaves: int, values: Tensor) -> Tensor:
    """Sort the pairs of a tree and a row by their leaves, so that a GPU adds in a fixed order."""
    n, trees_of_group = leaves.shape[1], len(leaves) // len(values)
    leaf_of_pair, pairs = leaves.flatten().sort(stable=True)
    starts = torch.searchsorted(leaf_of_pair, torch.arange(n_leaves).to(leaf_of_pair))
    rows = pairs // (n * trees_of_group) * n + pairs % n
    return F.embedding_bag(rows, values.flatten(0, 1), starts, mode="mean")


# The reverse: from values (groups, n, c) float32, each leaf's mean over its rows, (leaves, c).
mean_within_leaves = register(
    "mean_within_leaves(Tensor leaves, int n_leaves, Tensor values) -> Tensor",
    twin=mean_within_leaves_twin,
    fake=lambda leaves, n_leaves, values: values.new_empty(n_leaves, values.shape[2]),
    has_gpu_kernel=False,
)
