"""Principal components of standardised rows, and the statistics that weigh their columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.encode.standardize import Standardizer
from dagefast.matrix import Matrix, row_blocks
from dagefast.ops.kernels.dense_product import dense_product
from dagefast.ops.kernels.sparse_product import product, transposed_product
from dagefast.store.schema import stored

_OVERSAMPLING = 8  # extra directions, which make the leading ones accurate
_ITERATIONS = 2
_MAX_SAMPLE = 4000  # rows, which fix the leading components well enough
_MIN_RELATIVE_SINGULAR_VALUE = 1e-7  # a smaller one is rounding, and gets no direction
_MIN_RELATIVE_DEVIATION = 0.02  # of the first component's, so that whitening amplifies no rounding


def principal_components(rows: Matrix, rank: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the columns' means (d,), the directions (d, at most rank) and the singular values."""
    means, basis = _subspace(rows, rank, seed)
    loadings = _loadings(rows, means, basis).double()
    rotation, singular_values = _rotation(loadings, rank)
    return means, (loadings @ rotation).to(means), singular_values.to(means)


def _subspace(rows: Matrix, rank: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return the columns' means (d,), and a basis (n, m) of the leading components' scores.

    This is randomised subspace iteration (Halko, Martinsson and Tropp, 2011). Unlike
    `torch.pca_lowrank`, it takes its own seed, and leaves torch's generator alone.
    """
    n, d = len(rows), rows.n_features
    means = rows.column_sums() / n
    width = min(rank + _OVERSAMPLING, d, n)

    def scores(loadings: Tensor) -> Tensor:  # the products are centred, so the rows stay sparse
        return product(rows, loadings).sub_(means @ loadings)

    if width == d:  # the columns' own span is the whole
        return means, torch.linalg.qr(scores(torch.eye(d).to(means))).Q
    start = np.random.default_rng(seed).random((d, width), np.float32)
    loadings = (torch.from_numpy(start) - 0.5).to(means)
    for _ in range(_ITERATIONS):
        if d < n:  # the smaller of the two factors is made orthonormal
            loadings = torch.linalg.qr(_loadings(rows, means, scores(loadings))).Q
        else:
            loadings = _loadings(rows, means, torch.linalg.qr(scores(loadings)).Q)
    return means, torch.linalg.qr(scores(loadings)).Q


def _loadings(rows: Matrix, means: Tensor, basis: Tensor) -> Tensor:
    """Return the product of the centred rows' transpose and the basis, in the basis's type."""
    uncentred = transposed_product(rows.to(basis.dtype), basis)
    return uncentred.addr_(means.to(basis), basis.sum(0), alpha=-1)


def _rotation(loadings: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return what turns float64 loadings into their left singular vectors, and those values."""
    squares, rotation = (
        part.flip(-1) for part in torch.linalg.eigh(dense_product(loadings.T, loadings))
    )
    singular_values = squares[:rank].clamp(min=0).sqrt()
    is_resolved = singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
    rotation = (rotation[:, :rank] / singular_values).where(is_resolved, 0)
    return rotation.contiguous(), singular_values


@stored
@dataclass(frozen=True)
class PCA:
    """The projection onto the leading principal components."""

    means: Tensor  # (d,) float64, so that a row's result does not depend on its batch
    directions: Tensor  # (d, rank) float64
    deviations: Tensor  # (rank,) the standard deviations along them
    # Where sparse rows are fewer than their columns, these give the directions from the rows in
    # far fewer bytes: a basis of the scores, (rows, m) float16, and a rotation, (m, rank).
    dual: tuple[np.ndarray, Tensor] | None = None

    @classmethod
    def fit(cls, rows: Matrix, rank: int, seed: int) -> "PCA":
        """Find the components of evenly spaced rows."""
        sample = rows.evenly_spaced(_MAX_SAMPLE)
        means, basis = _subspace(sample, rank, seed)
        is_dual = rows.is_sparse and len(sample) < rows.n_features
        if is_dual:  # rounded first, and then in float64, so that any processor finds the same
            basis = basis.half().double().contiguous()
        loadings = _loadings(sample, means, basis).double()
        rotation, singular_values = _rotation(loadings, rank)
        deviations = (singular_values.to(means) / len(sample) ** 0.5).clamp(min=1e-15)
        deviations = deviations.clamp(min=_MIN_RELATIVE_DEVIATION * deviations[0])
        dual = (basis.half().cpu().numpy(), rotation) if is_dual else None
        return cls(means.double(), dense_product(loadings, rotation), deviations, dual)

    def in_dual_form(self) -> "PCA":
        """Return the same without the directions, if `in_primal_form` can restore them."""
        return self if self.dual is None else replace(self, directions=self.directions[:0])

    def in_primal_form(self, rows: Matrix) -> "PCA":
        """Restore the directions from `dual`, and from the rows that `fit` was given."""
        assert self.dual is not None
        basis, rotation = torch.from_numpy(self.dual[0]).to(self.means), self.dual[1]
        loadings = _loadings(rows.evenly_spaced(_MAX_SAMPLE), self.means, basis)
        return replace(self, directions=dense_product(loadings, rotation))

    def __call__(self, rows: Matrix) -> Tensor:
        """Return the rows' components, (n, rank) float32."""
        offset = self.means @ self.directions
        if rows.is_sparse:
            return (product(rows.to(torch.float64), self.directions) - offset).float()
        spans = row_blocks(len(rows), rows.n_features, 2**18)
        blocks = (rows.values[span].double() for span in spans)
        return torch.cat([(dense_product(x, self.directions) - offset).float() for x in blocks])


# Statistics of the columns.

_MAX_COMPONENTS = 20  # for the communalities; with more, they would begin to explain noise
# A column keeps its whole weight down to 1 / 2.5 of the usual communality. Below that the weight
# falls with the third power, so that hundreds of noisy columns do not add up.
_SIGNAL_MARGIN = 2.5
_SIGNAL_POWER = 3
_MAX_RANGE_RATIO = 4.0  # in a common unit: the widest column's range over the median column's
# So many columns whose spreads fall in turn, up to a sample's noise, are principal components.
# In all they must fall by the last factor: a table that has been standardised has equal spreads.
_MIN_COMPONENTS, _COMPONENT_SLACK, _MIN_COMPONENT_FALL = 10, 1.15, 2
_MIN_ETA_SQUARED = 0.02  # a few labels cannot rule a column out
_CELLS_TO_INSPECT = 100_000
_MIN_TIED_FRACTION = 0.2  # of sparse counts, which equal their median; weighted values do not


@dataclass(frozen=True)
class FeatureStatistics:
    """Each statistic is a tensor (d,), and all but the first two are computed on first use."""

    rows: Matrix
    raw_variance: Tensor  # in the user's units, over the largest; 0 for a constant column
    origin: Tensor  # float64: where x = 0 lies among the standardised rows
    common_unit: bool  # the columns look like pixels, counts or an embedding, and not like a table
    seed: int

    @classmethod
    def fit(cls, rows: Matrix, standardizer: Standardizer, seed: int) -> "FeatureStatistics":
        """Describe the rows that `standardizer` has made."""
        scale = standardizer.scale if standardizer.scale.any() else np.ones(rows.n_features)
        variances = torch.from_numpy((scale / scale.max()) ** 2).to(rows.values)
        origin = torch.from_numpy(-standardizer.centre * standardizer.factors)
        common_unit = has_common_unit(rows, standardizer)
        return cls(rows, variances, origin.to(rows.values.device), common_unit, seed)

    @cached_property
    def unit_variance(self) -> Tensor:
        """The result of `unit_variance_weights`."""
        return unit_variance_weights(self.rows)

    @property
    def binary_fraction(self) -> float:
        """The part of the varying columns that have two values."""
        return float((self.unit_variance < 1)[self.raw_variance > 0].float().mean())

    @cached_property
    def count_unit(self) -> Tensor | None:
        """If sparse rows hold counts: the median one, in the unit of `raw_variance`'s roots."""
        values = self.rows.scale_columns(self.raw_variance.sqrt()).values
        sizes = values[:: 1 + len(values) // _CELLS_TO_INSPECT].abs()
        sizes = sizes[sizes > 0]
        is_tied = (sizes / sizes.median() - 1).abs() < 1e-3
        return sizes.median() if is_tied.float().mean() >= _MIN_TIED_FRACTION else None

    @property
    def holds_counts(self) -> bool:
        """Whether the rows are sparse counts, such as those of words."""
        return self.rows.is_sparse and self.common_unit and self.count_unit is not None

    @cached_property
    def idf(self) -> Tensor:
        """The smoothed inverse document frequencies of sparse rows."""
        documents = self.rows.with_values(torch.ones_like(self.rows.values)).column_sums()
        return ((1 + len(self.rows)) / (1 + documents)).log() + 1

    @cached_property
    def communality(self) -> Tensor:
        """The fraction of each column's variance that the leading principal components explain.

        A column of noise has nothing in common with the others, and gets next to none.
        """
        n, d = len(self.rows), self.rows.n_features
        rank = max(1, min(_MAX_COMPONENTS, d // 3, n // 8))
        means, directions, singular_values = principal_components(self.rows, rank, self.seed)
        explained = (directions * singular_values).square().sum(1)
        total = self.rows.squared().column_sums() - n * means.square()
        return (explained / total.clamp(min=1e-6 * n)).clamp(1e-3, 1)

    @cached_property
    def signal_weight(self) -> Tensor:
        """1 for most columns, and less for those whose communality is far below the usual one."""
        usual = self.communality.square().sum() / self.communality.sum()
        return (_SIGNAL_MARGIN * self.communality / usual).clamp(max=1).pow(_SIGNAL_POWER)

    @cached_property
    def communality_weight(self) -> Tensor:
        """The squared communality, times the raw variance capped at that of a typical column."""
        typical = (self.communality * self.raw_variance).sum() / self.communality.sum()
        return self.communality.square() * self.raw_variance / self.raw_variance.maximum(typical)


def eta_squared(labeled_rows: Matrix, labeled: LabeledSet) -> Tensor:
    """Return the fraction of each column's variance that lies between the classes.

    This is the correlation ratio of one-way analysis of variance, less its value by chance.
    `labeled_rows` has one row for each label.
    """
    one_hot = torch.nn.functional.one_hot(labeled.classes, labeled.n_classes)
    rows = labeled_rows.block(torch.arange(len(labeled_rows), device=one_hot.device))
    return eta_squared_of_fits(rows, one_hot.T.to(rows)[None])[0]


def eta_squared_of_fits(labeled_rows: Tensor, one_hot: Tensor) -> Tensor:
    """Return `eta_squared`, (fits, d), for several sets of labels, (fits, c, labels)."""
    c, sizes = one_hot.shape[1], one_hot.sum(2, keepdim=True)
    count = sizes.sum(1)
    sums = one_hot @ labeled_rows  # (fits, c, d)
    offset = sums.sum(1).square() / count
    between = (sums.square() / sizes.clamp(min=1)).sum(1) - offset
    total = one_hot.sum(1) @ labeled_rows.square() - offset
    chance = (c - 1) / (count - 1).clamp(min=c)
    adjusted = (between / total.clamp(min=1e-6) - chance) / (1 - chance)
    return adjusted.clamp(_MIN_ETA_SQUARED, 1)


def max_abs(rows: Matrix) -> Tensor:
    """Return each column's largest distance from its centre."""
    sizes = rows.values.abs()
    if rows.csr_index is None:
        return sizes.amax(0)
    columns = rows.csr_index[1].long()
    return sizes.new_zeros(rows.n_features).scatter_reduce_(0, columns, sizes, "amax")


def has_common_unit(rows: Matrix, standardizer: Standardizer) -> bool:
    """Return whether the columns look like pixels, counts or an embedding, and not like a table."""
    if standardizer.common_unit or not standardizer.scale.any():
        return True
    if rows.csr_index is not None:
        # A sparse table has filled columns of numbers, and its mostly empty ones are categories.
        # A text may have a few filled columns too, its commonest words, but the others also count.
        is_centred = standardizer.centre * standardizer.factors != 0
        is_filled = torch.from_numpy(is_centred).to(rows.values.device)
        is_graded = ~_is_binary(rows)
        if not (is_filled & is_graded).any():
            return True
        columns = rows.csr_index[1].long()
        return bool(is_graded[columns[~is_filled[columns]]].float().mean() > 0.5)
    scale = standardizer.scale
    fall_in_turn = (scale[1:] <= _COMPONENT_SLACK * scale[:-1]).all()
    if (
        len(scale) >= _MIN_COMPONENTS
        and fall_in_turn
        and scale[0] > _MIN_COMPONENT_FALL * scale[-1]
    ):
        return True
    ranges = np.sort((max_abs(rows).cpu().numpy() * standardizer.scale)[standardizer.scale > 0])
    return bool(ranges[-1] <= _MAX_RANGE_RATIO * ranges[(len(ranges) - 1) // 2])


def unit_variance_weights(rows: Matrix) -> Tensor:
    """Return 1 for a column, but scale a binary one to the range 1, lest rare values count most."""
    ranges = max_abs(rows)
    return torch.where(_is_binary(rows), 1 / ranges.square().clamp(min=1), 1) * (ranges > 0)


def _is_binary(rows: Matrix) -> Tensor:
    ranges = max_abs(rows).clamp(min=1e-30)
    sizes = rows.with_values(rows.values.abs()).scale_columns(1 / ranges).values
    return rows.with_values(((sizes > 0) & (sizes < 1 - 1e-6)).float()).column_sums() == 0
