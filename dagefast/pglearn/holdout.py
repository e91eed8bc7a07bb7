"""Which labels seed the propagation, and which validate it.

Labels are dealt into bundles within each class, and each bundle spreads in a column of its own.
Propagation is linear, so one solve holds out every bundle in turn: a validating row adds up the
columns of each class, all but its own.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

_MOST_PAIRS = 2**18  # in the ranking loss; beyond it, a sample of the rows stand as rivals
_MOST_COLUMNS = 128  # beyond it there are fewer folds, down to two


@dataclass(frozen=True)
class Seeds:
    """The given labels. Copies of a row share a node, so a node may have several."""

    nodes: Tensor  # (labels,)
    classes: Tensor  # (labels,)
    class_mass: Tensor | None  # (c,) what each class spreads in all; None: 1 for each label
    n_classes: int

    @property
    def counts(self) -> Tensor:
        return self.classes.bincount(minlength=self.n_classes)

    def take(self, which: Tensor) -> "Seeds":
        return replace(self, nodes=self.nodes[which], classes=self.classes[which])

    def mass_per_label(self, counts: Tensor) -> Tensor:
        """For `counts` (..., c) seeding labels in each class."""
        if self.class_mass is None:
            return torch.ones_like(counts, dtype=torch.float32)
        return self.class_mass / counts.clamp(min=1)


@dataclass(frozen=True)
class Holdout:
    seed_nodes: Tensor  # (seeds,)
    seed_columns: Tensor  # (seeds,) bundle * c + class
    nodes: Tensor  # (validating,)
    classes: Tensor  # (validating,)
    mixture: Tensor  # (validating, bundles, c): what each column counts for in each row
    rivals: Tensor  # places in `nodes`

    @classmethod
    def draw(cls, seeds: Seeds, folds: int | None, rng: np.random.Generator) -> "Holdout":
        """Hold out each of `folds` folds in turn or, without folds, one half for good."""
        c, counts = seeds.n_classes, seeds.counts
        rank = rank_in_class(seeds.classes, rng)
        if folds is None:
            bundle, validates = torch.zeros_like(rank), rank % 2 == 1
            is_seed, bundles = ~validates, 1
        else:
            bundles = min(folds, int(counts.max()), max(2, _MOST_COLUMNS // c))
            bundle, validates = rank % bundles, counts[seeds.classes] > 1
            is_seed = torch.ones_like(validates)
        columns = bundle * c + seeds.classes
        sizes = columns[is_seed].bincount(minlength=bundles * c)
        used = rank.new_ones(int(validates.sum()), bundles * c, dtype=torch.float32)
        if folds is not None:
            used.scatter_(1, columns[validates, None], 0)
        seeding = (used * sizes).unflatten(1, (bundles, c)).sum(1, keepdim=True)
        mixture = used.unflatten(1, (bundles, c)) * seeds.mass_per_label(seeding)
        rivals = rng.permutation(len(used))[: max(_MOST_PAIRS // max(len(used), 1), 32)]
        return cls(
            seeds.nodes[is_seed],
            columns[is_seed],
            seeds.nodes[validates],
            seeds.classes[validates],
            mixture,
            torch.as_tensor(np.sort(rivals), device=rank.device),
        )

    @property
    def can_rank(self) -> bool:
        """Whether rows of two classes validate, which the ranking loss needs."""
        return len(self.classes.unique()) > 1

    def source(self, n: int, strengths: Tensor) -> Tensor:
        zeros = strengths.new_zeros(n, self.mixture.shape[1] * self.mixture.shape[2])
        return zeros.index_put_((self.seed_nodes, self.seed_columns), strengths, accumulate=True)

    def scores(self, spread: Tensor) -> Tensor:
        """The validating rows' class scores, from the spread columns of all rows."""
        return (spread.index_select(0, self.nodes).view(self.mixture.shape) * self.mixture).sum(1)


def rank_in_class(classes: Tensor, rng: np.random.Generator) -> Tensor:
    """Each label's place in a shuffle of its class."""
    order = torch.as_tensor(rng.permutation(len(classes)), device=classes.device)
    order = order[classes[order].argsort(stable=True)]
    counts = classes.bincount()
    rank = torch.empty_like(classes)
    rank[order] = torch.arange(len(classes), device=classes.device)
    return rank - (counts.cumsum(0) - counts)[classes]
