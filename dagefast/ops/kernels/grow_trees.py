"""Grows decision trees that split by entropy: Breiman's (2001), or extremely randomised ones.

A tree grows breadth first until its leaves are pure, or it has `max_leaves` or `max_depth`. A split
tries columns that are drawn with replacement; the first draw moves on to the next column that
varies. A threshold is uniform between a column's extremes if `at_random`, and otherwise within its
best gap. Weights and entropies are integers, and the first of equal cuts wins, so every
implementation grows the same trees.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.ops.dispatch import register
from dagefast.ops.kernels.random import uniform

_LEAF, _UNUSED = -1, -2  # in place of a node's feature
_NO_CUT = 2**62  # in place of a cost
_UNITS = 1024  # of a nat; csrc/cpu/grow_trees.h repeats it


class _Level(NamedTuple):
    """The nodes of one depth in all trees, and their pairs of a node and a label."""

    node: Tensor  # (pairs,) a place among the nodes
    x: Tensor  # (pairs, d)
    weights: Tensor  # (pairs, c) in the column of the label's class
    totals: Tensor  # (nodes, c)

    def least(self, values: Tensor) -> Tensor:
        """Return each node's least value, from those of the pairs."""
        out = values.new_zeros(len(self.totals))
        return out.scatter_reduce_(0, self.node, values, "amin", include_self=False)

    def next_varying(self, columns: Tensor) -> Tensor:
        """Return the first column from each node's on, in a circle, in which its rows differ."""
        d, first = self.x.shape[1], self.least(torch.arange(len(self.node)).to(self.node))
        differs = (self.x != self.x[first[self.node]]).int()
        varies = differs.new_zeros(len(columns), d).index_add_(0, self.node, differs) > 0
        steps = (torch.arange(d).to(columns) - columns[:, None]) % d
        return steps.masked_fill_(~varies, d).argmin(1)

    def cut(self, columns: Tensor, fractions: Tensor, at_random: bool) -> tuple[Tensor, Tensor]:
        """Return the cost and the threshold of each node's cut in its column."""
        values = self.x.gather(1, columns[self.node, None])[:, 0]
        order = values.argsort(stable=True)
        order = order[self.node[order].argsort(stable=True)]
        node, low, high = self.node[order], values[order], values[order].roll(-1)
        is_gap = (node == node.roll(-1)) & (low < high)
        if at_random:
            thresholds = _between(self.least(values), -self.least(-values), fractions)[node]
            is_gap &= (low <= thresholds) & (thresholds < high)
        else:
            thresholds = _between(low, high, fractions[node])
        left = self.weights[order].cumsum(0) - (self.totals.cumsum(0) - self.totals)[node]
        costs = (_entropy(left) + _entropy(self.totals[node] - left)).where(is_gap, _NO_CUT)
        by_cost, places = self._replace(node=node), torch.arange(len(node)).to(node)
        least = by_cost.least(costs)
        return least, thresholds[by_cost.least(places.where(costs == least[node], len(node)))]


def _entropy(weights: Tensor) -> Tensor:
    """Return the entropy of each row of class weights, times their sum."""
    sizes = torch.cat([weights.sum(1, keepdim=True), weights], 1).double()
    terms = torch.xlogy(_UNITS * sizes, sizes).long()
    return terms[:, 0] - terms[:, 1:].sum(1)


def _between(low: Tensor, high: Tensor, fractions: Tensor) -> Tensor:
    thresholds = (low + fractions * (high.double() - low)).float()
    return thresholds.where(thresholds < high, low)


def grow_trees_twin(
    x: Tensor,
    classes: Tensor,
    weights: Tensor,
    key: Tensor,
    tries: int,
    at_random: bool,
    max_leaves: int,
    max_depth: int,
) -> tuple[Tensor, ...]:
    """Split the nodes of all trees level by level. Node k of tree t has the place t * room + k."""
    n_trees, room = len(weights), 2 * max_leaves - 1
    feature = classes.new_full((n_trees * room,), _UNUSED)
    threshold, first_child = x.new_zeros(len(feature)), torch.zeros_like(feature)
    feature[::room], sizes = _LEAF, classes.new_ones(n_trees)
    tree, label = weights.nonzero().T
    place, one_hot = tree * room, F.one_hot(classes)
    for _ in range(max_depth):
        if len(place) == 0:
            break
        places, node = place.unique(return_inverse=True)
        own = one_hot[label] * weights[place // room, label, None]
        totals = own.new_zeros(len(places), own.shape[1]).index_add_(0, node, own)
        level = _Level(node, x[label], own, totals)
        counters = places[:, None] * tries * 2 + torch.arange(2 * tries).to(places)
        draws = uniform(key, counters).view(-1, tries, 2)
        columns, fractions = (draws[..., 0] * x.shape[1]).long(), (draws[..., 1] * 2**16).floor()
        columns[:, 0] = level.next_varying(columns[:, 0])
        cuts = [level.cut(columns[:, j], fractions[:, j] / 2**16, at_random) for j in range(tries)]
        costs, thresholds = (torch.stack(part, 1) for part in zip(*cuts, strict=True))

        # A tree's nodes split in their order, for as long as it has room for their children.
        least, best = costs.min(1)
        splits = ((least < _NO_CUT) & ((totals > 0).sum(1) > 1)).nonzero()[:, 0]
        owner = places[splits] // room
        child = sizes[owner] + 2 * (
            torch.arange(len(owner)).to(owner) - torch.searchsorted(owner, owner)
        )
        splits, owner, child = (part[child < room] for part in (splits, owner, child))
        parents, child = places[splits], owner * room + child
        feature[parents] = columns[splits, best[splits]]
        threshold[parents], first_child[parents] = thresholds[splits, best[splits]], child
        feature[child] = feature[child + 1] = _LEAF
        sizes.index_add_(0, owner, torch.full_like(owner, 2))

        place, label = (part[feature[place] >= 0] for part in (place, label))
        place = first_child[place] + (x[label, feature[place]] > threshold[place])
    return _numbered_together(feature, threshold, first_child, room)


def _numbered_together(
    feature: Tensor, threshold: Tensor, first_child: Tensor, room: int
) -> tuple[Tensor, ...]:
    leaves, splits = (feature == _LEAF).nonzero()[:, 0], (feature >= 0).nonzero()[:, 0]
    order = torch.cat([leaves, splits])
    number = torch.zeros_like(feature).index_put_((order,), torch.arange(len(order)).to(order))
    first = first_child[splits]
    children = torch.stack([torch.cat([leaves, first]), torch.cat([leaves, first + 1])], 1)
    roots = number[::room]
    return roots.int(), feature[order].clamp(min=0).int(), threshold[order], number[children].int()


def _empty(weights: Tensor, nodes: Any) -> tuple[Tensor, ...]:
    threshold = weights.new_empty(nodes, dtype=torch.float32)
    roots, feature = weights.new_empty(weights.shape[0]), weights.new_empty(nodes)
    return roots, feature, threshold, weights.new_empty(nodes, 2)


def _native(kernels: Any, *arguments: Any) -> tuple[Tensor, ...]:
    _, _, weights, _, _, _, max_leaves, _ = arguments
    roots, *of_nodes = buffers = _empty(weights, len(weights) * (2 * max_leaves - 1))
    nodes = 2 * kernels.grow_trees(*arguments, buffers) - len(roots)
    return roots, *(part[:nodes].clone() for part in of_nodes)


# x: (labels, d) float32. classes: (labels,), ascending. weights: (trees, labels) int32, and 0 where
# a tree does not see a label. Returns the `trees` of `tree_leaves`.
grow_trees = register(
    "grow_trees(Tensor x, Tensor classes, Tensor weights, Tensor key, int tries, bool at_random,"
    " int max_leaves, int max_depth) -> (Tensor, Tensor, Tensor, Tensor)",
    twin=grow_trees_twin,
    native=_native,
    fake=lambda x, classes, weights, *_: _empty(
        weights, torch.library.get_ctx().new_dynamic_size()
    ),
    has_gpu_kernel=False,
)
