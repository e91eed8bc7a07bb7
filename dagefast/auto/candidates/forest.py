"""Decision trees as flat tensors: how they are stored, and how rows find their leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.multi_view import GraphView, QueryViews
from dagefast.matrix import Matrix
from dagefast.store.schema import stored

_BLOCK_PAIRS = 2**17  # of a row and a tree, which stay in the cache
# A threshold half way between two integers' codes can equal a third. Raised by this fraction, it
# sends that value left whatever the rounding.
_THRESHOLD_MARGIN = 1e-5


@stored("Trees")
@dataclass(frozen=True)
class Trees:
    """Binary trees whose nodes are numbered together, the leaves first. A leaf is its own child."""

    roots: Tensor  # (trees,) int32
    feature: Tensor  # (tree nodes,) int32
    threshold: Tensor  # (tree nodes,) a larger value goes to the second child
    children: Tensor  # (tree nodes, 2) int32
    n_leaves: int
    depth: int

    @classmethod
    def from_sklearn(cls, fitted: Sequence[Any]) -> "Trees":
        """Copy the structure of scikit-learn's decision trees."""
        trees = [each.tree_ for each in fitted]
        sizes = [tree.node_count for tree in trees]
        starts = np.cumsum([0, *sizes[:-1]])
        left, right, feature, threshold = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("children_left", "children_right", "feature", "threshold")
        )
        is_leaf = left < 0
        children = np.c_[left, right] + np.repeat(starts, sizes)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        order = np.argsort(~is_leaf, kind="stable")
        number = np.argsort(order).astype(np.int32)
        threshold = threshold + _THRESHOLD_MARGIN * np.abs(threshold)
        return cls(
            roots=torch.from_numpy(number[starts]),
            feature=torch.from_numpy(feature.clip(0)[order]).int(),
            threshold=torch.from_numpy(threshold[order]).float(),
            children=torch.from_numpy(number[children[order]]),
            n_leaves=int(is_leaf.sum()),
            depth=max(int(tree.max_depth) for tree in trees),
        )

    def leaves(self, x: Tensor) -> Tensor:
        """Return the leaf of each row of x, (n, d), in each tree: (n, trees) int32."""
        step = _BLOCK_PAIRS * (64 if x.is_cuda else 1) // len(self.roots)
        return torch.cat([self._descend(block) for block in x.split(step)])

    def _descend(self, x: Tensor) -> Tensor:
        nodes, children = self.roots.repeat(len(x)), self.children.flatten()
        for _ in range(self.depth):
            values = x.gather(1, self.feature.index_select(0, nodes).view(len(x), -1).long())
            is_above = values.flatten() > self.threshold.index_select(0, nodes)
            nodes = children.index_select(0, nodes.mul_(2).add_(is_above))
        return nodes.view(len(x), len(self.roots))


@stored("ForestRule")
@dataclass(frozen=True)
class ForestPredictor:
    """The mean of the probabilities in a row's leaves."""

    view: GraphView
    columns: Tensor | None  # those of sparse rows that the trees see; None: all of dense rows
    trees: Trees
    leaf_proba: Tensor  # (leaves, c)

    def __call__(self, rows: QueryViews) -> Tensor:
        leaves = self.trees.leaves(dense_columns(rows.rows[self.view], self.columns))
        return F.embedding_bag(leaves, self.leaf_proba, mode="mean")


def dense_columns(rows: Matrix, columns: Tensor | None) -> Tensor:
    """Return dense rows as they are, and of sparse rows the `columns`."""
    return rows.values if columns is None else rows.columns(columns)
