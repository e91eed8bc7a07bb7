"""The labeled set of a fit, its subsamples, and its folds for cross-validation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.labels import UNLABELED
from dagefast.matrix import Matrix

# A group's m labels of one class count as m^0.4: they are neither independent nor all the same.
_GROUP_EXPONENT = 0.4


@dataclass(frozen=True)
class LabeledSet:
    """The given labels, as indices into one matrix: the rows, a sample of them, or graph nodes.

    Identical rows share a node, so an index may occur more than once.
    """

    indices: Tensor  # (labels,)
    classes: Tensor  # (labels,)
    n_classes: int
    class_weight: Tensor | None = None  # (c,) what each class spreads in all; None: 1 a label
    groups: Tensor | None = None  # (labels,) those of one group are held out together

    @classmethod
    def from_codes(
        cls, codes: Tensor, n_classes: int, groups: Tensor | None = None
    ) -> "LabeledSet":
        """Collect the labeled rows, from a class code and perhaps a group for each row."""
        rows = (codes != UNLABELED).nonzero()[:, 0]
        return cls(rows, codes[rows], n_classes, None, None if groups is None else groups[rows])

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def counts(self) -> Tensor:
        """The number of labels in each class, (c,)."""
        zeros = self.classes.new_zeros(self.n_classes)  # bincount would wait for a GPU
        return zeros.index_add_(0, self.classes, torch.ones_like(self.classes))

    @property
    def group_subsample(self) -> Tensor:
        """A mask, (labels,), of a few of each group's labels of a class. More would repeat them."""
        if self.groups is None:
            return torch.ones_like(self.classes, dtype=torch.bool)
        pairs = self.groups * self.n_classes + self.classes
        _, pair, sizes = pairs.unique(return_inverse=True, return_counts=True)
        # The seed is fixed, so that every caller gets the same subsample.
        return rank_in_class(pair, np.random.default_rng(0)) + 1 <= sizes[pair] ** _GROUP_EXPONENT

    def codes(self, n: int) -> Tensor:
        """Undo `from_codes`, for a matrix of `n` rows."""
        return self.classes.new_full((n,), UNLABELED).index_put_((self.indices,), self.classes)

    def take(self, which: Tensor) -> "LabeledSet":
        """Return the labels that a mask or their positions select."""
        which = which.nonzero()[:, 0] if which.dtype == torch.bool else which
        groups = None if self.groups is None else self.groups[which]
        return replace(
            self, indices=self.indices[which], classes=self.classes[which], groups=groups
        )

    def mapped(self, index_map: Tensor) -> "LabeledSet":
        """Return the same labels on another matrix, where our row i is the row `index_map[i]`."""
        return replace(self, indices=index_map[self.indices])

    def weight_per_label(self, counts: Tensor) -> Tensor:
        """Divide each class's weight among its labels, of which there are `counts`, (..., c)."""
        if self.class_weight is None:
            return torch.ones_like(counts, dtype=torch.float32)
        return self.class_weight / counts.clamp(min=1)


def rank_in_class(classes: Tensor, rng: np.random.Generator) -> Tensor:
    """Return each label's position in a shuffle of its class."""
    order = torch.as_tensor(rng.permutation(len(classes)), device=classes.device)
    order = order[classes[order].argsort(stable=True)]
    counts = classes.bincount()
    rank = torch.empty_like(classes)
    rank[order] = torch.arange(len(classes), device=classes.device)
    return rank - (counts.cumsum(0) - counts)[classes]


def unlabeled_indices(n: int, labeled: Tensor) -> Tensor:
    """Return the indices below `n` that are not among `labeled`."""
    return labeled.new_ones(n, dtype=torch.bool).index_fill_(0, labeled, False).nonzero()[:, 0]


# Subsamples.

_MIN_LABELS_PER_CLASS = 4  # one for each fold


class Subsample(NamedTuple):
    """Some rows of a matrix, and the labels among them."""

    rows: Tensor | None  # indices into the matrix; None for all of its rows
    labeled: LabeledSet  # on the sample
    has_label: Tensor  # (labels,) which of the matrix's labels those are


def subsample(
    n: int,
    labeled: LabeledSet,
    size: int | None,
    rng: np.random.Generator,
    guessed: np.ndarray | None = None,
) -> Subsample:
    """Draw about `size` of `n` rows, or take all of them if `size` is None or not below `n`.

    Labeled rows fill at most half of the sample, or more where few rows lack a label. The
    `guessed` rows fill at least half of the rest, if they are so many.
    """
    if size is None or n <= size:
        return Subsample(None, labeled, torch.ones_like(labeled.indices, dtype=torch.bool))
    unlabeled = unlabeled_indices(n, labeled.indices)
    room = max(size // 2, size - len(unlabeled))
    quota = (labeled.counts * min(room / max(len(labeled), 1), 1)).clamp(min=_MIN_LABELS_PER_CLASS)
    kept = rank_in_class(labeled.classes, rng) < quota[labeled.classes]
    labeled_rows, positions = labeled.indices[kept].unique(return_inverse=True)
    count = max(size - len(labeled_rows), 0)
    drawn = unlabeled.cpu().numpy()[rng.permutation(len(unlabeled))]
    if guessed is not None:
        first = np.flatnonzero(np.isin(drawn, guessed))[: count // 2]
        drawn = np.r_[drawn[first], np.delete(drawn, first)]
    rows = torch.cat([labeled_rows, torch.from_numpy(drawn[:count]).to(labeled_rows.device)])
    return Subsample(rows, replace(labeled.take(kept), indices=positions), kept)


# Folds.

NO_FOLD = -1  # the fold of a label that is never held out
UNASSIGNED = -2  # of a label that has no fold yet


def assign_folds(labeled: LabeledSet, n_folds: int, rng: np.random.Generator) -> Tensor:
    """Return a fold for each label, stratified by class, and with each group in one fold.

    A label has NO_FOLD where holding it out would leave its class without any.
    """
    if labeled.groups is not None:
        return extend_folds(labeled, torch.full_like(labeled.classes, UNASSIGNED), n_folds, rng)
    classes = labeled.classes
    folds = (rank_in_class(classes, rng) + classes) % n_folds
    return folds.where(labeled.counts[classes] > 1, NO_FOLD)


def extend_folds(
    labeled: LabeledSet, folds: Tensor, n_folds: int, rng: np.random.Generator
) -> Tensor:
    """Give each UNASSIGNED group, in random order, to the fold that has least of its classes.

    Without groups, each label is one. The others keep their `folds`, or else get NO_FOLD: unlike
    scikit-learn's StratifiedGroupKFold, this never leaves all of a class in one fold.
    """
    group_of_label = np.arange(len(labeled))
    if labeled.groups is not None:
        group_of_label = labeled.groups.unique(return_inverse=True)[1].cpu().numpy()
    pairs = group_of_label, labeled.classes.cpu().numpy()
    sizes = sp.csr_array((np.ones(len(labeled)), pairs))  # (groups, c)
    totals = sizes.sum(axis=0)
    fold_of_group = np.full(sizes.shape[0], UNASSIGNED)
    np.maximum.at(fold_of_group, group_of_label, folds.cpu().numpy())

    def class_counts() -> np.ndarray:
        return np.asarray((fold_of_group == np.arange(n_folds)[:, None]) @ sizes)

    for fold, code in np.argwhere((class_counts() == totals) & (totals > 0)):
        fold_of_group[(fold_of_group == fold) & (sizes[:, [code]].toarray()[:, 0] > 0)] = NO_FOLD
    in_fold = class_counts()
    for group in rng.permutation(np.flatnonzero(fold_of_group == UNASSIGNED)):
        span = slice(*sizes.indptr[group : group + 2])
        classes, counts = sizes.indices[span], sizes.data[span]
        overlap = in_fold[:, classes] @ (counts / totals[classes])
        fold = np.argmin(overlap + 1e-9 * in_fold.sum(axis=1))  # ties go to the smaller fold
        if (in_fold[fold, classes] + counts < totals[classes]).all():
            in_fold[fold, classes] += counts
            fold_of_group[group] = fold
    return torch.from_numpy(fold_of_group[group_of_label].clip(NO_FOLD)).to(folds.device)


@dataclass(frozen=True)
class CrossValidation:
    """Several fits side by side: fit 0 trains on all labels, and each later one without a fold.

    Their values on the nodes have the shape (fits, c, nodes). With the nodes last, torch's sums and
    maxima over a few classes are vectorised, and several times as fast.
    """

    labeled: LabeledSet
    folds: Tensor  # (labels,) the fold that each label tests
    withheld: Tensor  # (labels,) the fold whose training it stays out of: as a rule, the same
    fold_of_fit: tuple[int, ...]  # NO_FOLD, and then each fold that tests a label, ascending

    @classmethod
    def from_folds(cls, labeled: LabeledSet, folds: Tensor) -> "CrossValidation":
        """Make a fit for each fold that holds a label.

        A label without a fold still stays out of the training when its group is held out.
        """
        withheld = folds
        if labeled.groups is not None:
            by_group = folds.new_full((int(labeled.groups.max()) + 1,), NO_FOLD)
            withheld = by_group.scatter_reduce_(0, labeled.groups, folds, "amax")[labeled.groups]
        return cls(labeled, folds, withheld, (NO_FOLD, *folds[folds != NO_FOLD].unique().tolist()))

    def __len__(self) -> int:
        return len(self.fold_of_fit)

    @cached_property
    def part_of_label(self) -> Tensor:
        """The fit that does not train on each label, (labels,), or 0 if all do."""
        return self._fit_number(self.withheld)

    @cached_property
    def fit_of_label(self) -> Tensor:
        """The fit that each label tests, (labels,), or 0 if it tests none."""
        return self._fit_number(self.folds)

    @cached_property
    def trains_on_part(self) -> Tensor:
        """Whether each fit trains on each part of the labels, (fits, parts)."""
        numbers = torch.arange(len(self), device=self.folds.device)
        return (numbers[:, None] != numbers) | (numbers == 0)

    @cached_property
    def trains(self) -> Tensor:
        """Whether each fit trains on each label, (fits, labels)."""
        return self.trains_on_part[:, self.part_of_label]

    @cached_property
    def one_hot(self) -> Tensor:
        """The classes of the labels that each fit trains on, (fits, c, labels) float32."""
        one_hot = F.one_hot(self.labeled.classes, self.labeled.n_classes).T.contiguous()
        return (one_hot * self.trains[:, None]).float()

    @cached_property
    def counts(self) -> Tensor:
        """The number of labels of each class that each fit trains on, (fits, c) float32."""
        trains = self.trains.float()
        zeros = trains.new_zeros(len(self), self.labeled.n_classes)
        return zeros.index_add_(1, self.labeled.classes, trains)

    @cached_property
    def labeled_nodes(self) -> tuple[Tensor, Tensor]:
        """The distinct labeled nodes, (m,), and each fit's labels on them, (fits, c, m)."""
        nodes, node_of_label = self.labeled.indices.unique(return_inverse=True)
        zeros = self.one_hot.new_zeros(len(self), self.labeled.n_classes, len(nodes))
        return nodes, zeros.index_add_(2, node_of_label, self.one_hot)

    @cached_property
    def columns(self) -> tuple[Tensor, Matrix]:
        """Each label's column in a solve, which has one for each class in each part.

        And which columns add up to each class of each fit: a sparse matrix, (fits * c, columns).
        """
        fits, c = len(self), self.labeled.n_classes
        pairs, column_of_label = (self.labeled.classes * fits + self.part_of_label).unique(
            return_inverse=True
        )
        fit, column = self.trains_on_part[:, pairs % fits].nonzero().T
        rows = fit * c + pairs[column] // fits
        indptr = torch.searchsorted(rows, torch.arange(fits * c + 1, device=rows.device))
        ones = torch.ones_like(rows, dtype=torch.float32)
        return column_of_label, Matrix(ones, len(pairs), (indptr, column.int()))

    def mapped(self, index_map: Tensor) -> "CrossValidation":
        """Return the same folds, with the labels on another matrix as by `LabeledSet.mapped`."""
        return replace(self, labeled=self.labeled.mapped(index_map))

    def take(self, which: Tensor) -> "CrossValidation":
        """Return the same fits, with only the labels that a mask selects."""
        folds, withheld = self.folds[which], self.withheld[which]
        return replace(self, labeled=self.labeled.take(which), folds=folds, withheld=withheld)

    def training_set(self, fit: int) -> LabeledSet:
        """Return the labels that one fit trains on."""
        return self.labeled.take(self.trains[fit])

    def held_out(self, values: Tensor) -> Tensor:
        """From values (fits, c, nodes), take each label's in the fit that it tests: (labels, c).

        A label that tests none gets zeros.
        """
        own = values[self.fit_of_label, :, self.labeled.indices]
        return own.masked_fill_(self.fit_of_label[:, None] == 0, 0)

    def _fit_number(self, folds: Tensor) -> Tensor:
        numbers = torch.zeros_like(folds)
        for fit, fold in enumerate(self.fold_of_fit[1:], 1):
            numbers.masked_fill_(folds == fold, fit)
        return numbers
