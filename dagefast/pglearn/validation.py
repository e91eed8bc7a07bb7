"""Which labels are spread, and which validate the result.

The labels of each class are assigned to folds, and each fold of each class is spread in a column
of its own. Propagation is linear, so one solve holds out every fold in turn: a validation row adds
up the columns of each class, all but its own.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dagefast.core.labeled import LabeledSet, assign_folds, rank_in_class

_MAX_PAIRS = 2**18  # in the ranking loss; beyond it, the negatives are a sample of the rows
_MIN_NEGATIVES = 32
_MAX_COLUMNS = 128  # of one solve; beyond it there are fewer folds, down to two


@dataclass(frozen=True)
class ValidationSplit:
    """The source of one solve, and how the validation rows' class scores follow from it."""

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
