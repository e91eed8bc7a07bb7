"""Standardises a matrix on any scale to float32, and rescales or normalises the result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.exceptions import InputError
from dagefast.matrix import Matrix, cached_blocks, row_blocks
from dagefast.ops.inputs import as_rows
from dagefast.store.schema import stored
from dagefast.utils.system import require_memory

# Rows are kept sparse by what they hold, not by how they came, so that both forms give one result.
_MAX_SPARSE_DENSITY = 0.125
_MIN_SPARSE_FEATURES = 256
_MEDIAN_SAMPLE = 1001  # rows
_MIN_RELATIVE_SCALE = 1e-15  # a column that varies in its last bits alone holds rounding errors
_MAX_SCALE = 1e306  # beyond it, differences overflow and the inverse loses its precision
_MAX_Z = 1e9  # standard deviations; keeps a new row's squared distances within float32


@stored
@dataclass(frozen=True)
class Standardizer:
    """The map z = (x - centre) / scale, taken in float64. A missing value gets the centre."""

    centre: np.ndarray  # (d,) medians; zero in a mostly empty column, so sparse rows stay sparse
    scale: np.ndarray  # (d,) standard deviations, and 0 for a constant column
    sparse: bool
    common_unit: bool  # the columns are known to share a unit

    @classmethod
    def fit(cls, x: Any, common_unit: bool = False) -> "Standardizer":
        """Measure the columns of a NumPy array, or of a CSR matrix without repeated entries."""
        n, d = x.shape
        sparse = d >= _MIN_SPARSE_FEATURES and _count_filled(x) <= _MAX_SPARSE_DENSITY * n * d
        with np.errstate(over="ignore", invalid="ignore"):
            centre, scale = _sparse_moments(_csr(x)) if sparse else _dense_moments(x)
        if not (is_in_range := scale < _MAX_SCALE).all():
            raise InputError(
                f"the values of feature {is_in_range.argmin()} are too far apart to compute with "
                "in float64: scale them down, or mark a placeholder such as 1e308 as missing"
            )
        scale = np.where(scale > _MIN_RELATIVE_SCALE * np.abs(centre), scale, 0)
        return cls(centre, scale, sparse=sparse, common_unit=common_unit)

    @cached_property
    def factors(self) -> np.ndarray:
        """The inverse of each column's scale, and 0 for a constant column."""
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    def transform(self, x: Any) -> Matrix:
        """Return the standardised rows, which are sparse if those of the fit were kept so."""
        factors = self.factors
        if self.sparse:
            centred = _centred_sparse(_csr(x), self.centre)
            values = _to_float32(centred.data * factors[centred.indices])
            return _sparse_rows(values, centred)
        require_memory(4 * x.shape[0] * x.shape[1], f"a matrix of the shape {x.shape}")
        out = np.empty(x.shape, np.float32)
        for span in row_blocks(*x.shape):
            centred = _centred(_take_rows(x, span), self.centre)
            with np.errstate(over="ignore"):
                centred *= factors
            out[span] = _to_float32(centred)
        return Matrix(torch.from_numpy(out), x.shape[1])

    def inverse_transform(self, z: Matrix) -> Any:
        """Return standardised rows in their own units, to the precision of float32."""
        if not z.is_sparse:
            x = z.values.cpu().numpy() * self.scale
            x += self.centre
            for span in row_blocks(len(x), x.shape[1], 2**16):
                x[span] *= np.abs(x[span]) > 1e-6 * self.scale
            return x
        indptr, columns, values = (part.cpu().numpy() for part in z.parts)
        parts = values * self.scale[columns], columns, indptr
        centres = sp.csr_array(np.ones((len(z), 1))) @ sp.csr_array(self.centre[None])
        return sp.csr_array(parts, shape=(len(z), z.n_features)) + centres

    def imputed(self, x: Any) -> Any:
        """Return rows in their own units, with a column's median for a missing value."""
        if self.sparse:
            rows = sp.csr_matrix(x, dtype=np.float64, copy=True)  # as most libraries take them
            rows.data = np.where(np.isnan(rows.data), self.centre[rows.indices], rows.data)
            return rows
        dense = _dense(x)
        return np.where(np.isnan(dense), self.centre, dense)


def _to_float32(z: np.ndarray) -> np.ndarray:
    """Clip and narrow an array that may be overwritten."""
    z.clip(-_MAX_Z, _MAX_Z, out=z)
    z += 0.0  # turns -0.0 into 0.0
    return z.astype(np.float32)


def _count_filled(x: Any) -> int:
    if sp.issparse(x):
        return int(np.count_nonzero(x.data != 0))
    return sum(int(np.count_nonzero(x[span] != 0)) for span in row_blocks(*x.shape))


def _csr(x: Any) -> Any:
    """Return CSR rows of float64, which may share the memory of `x`."""
    if not sp.issparse(x):
        return sp.csr_array(x.astype(np.float32) if x.dtype == np.float16 else x, dtype=np.float64)
    if x.format == "csr" and x.dtype == np.float64:
        return x
    x = x.tocsr()
    return sp.csr_array((x.data.astype(np.float64), x.indices, x.indptr), shape=x.shape)


def _sparse_rows(values: np.ndarray, layout: Any) -> Matrix:
    """Return the rows that have these values in the places of a CSR matrix, without the zeros."""
    if not values.all() or not layout.has_canonical_format:
        rows = sp.csr_array((values, layout.indices.copy(), layout.indptr.copy()), layout.shape)
        rows.eliminate_zeros()
        return as_rows(rows, "X")
    indptr = torch.from_numpy(layout.indptr.astype(np.int64))
    columns = torch.from_numpy(layout.indices.astype(np.int32))
    return Matrix(torch.from_numpy(values), layout.shape[1], (indptr, columns))


def _take_rows(x: Any, span: slice) -> Any:
    """Return ``x[span]``, without the copy that SciPy makes even of all rows."""
    return x if span.indices(x.shape[0]) == (0, x.shape[0], 1) else x[span]


def _dense(x: Any) -> np.ndarray:
    """Return a new array of float64."""
    if sp.issparse(x):
        return np.asarray(x.toarray(), dtype=np.float64, order="C")
    return np.array(x, dtype=np.float64, order="C")


def _centred(x: Any, centre: np.ndarray) -> np.ndarray:
    centred = _dense(x)
    centred -= centre
    centred[np.isnan(centred)] = 0
    return centred


def _centred_sparse(x: Any, centre: np.ndarray) -> Any:
    """Return the centred rows, which are `x` itself where nothing changes."""
    n = x.shape[0]
    columns = np.flatnonzero(centre != 0).astype(x.indices.dtype)
    if len(columns):
        parts = np.tile(centre[columns], n), np.tile(columns, n), len(columns) * np.arange(n + 1)
        x = x - sp.csr_array(parts, shape=x.shape)
    if (is_missing := np.isnan(x.data)).any():
        x = sp.csr_array((np.where(is_missing, 0, x.data), x.indices, x.indptr), shape=x.shape)
    return x


def _medians(x: Any) -> np.ndarray:
    """Return each column's median, which an outlier cannot move as it would a mean.

    It is taken from a sample of the rows, or from all where the sample has a missing value.
    """
    sample = _take_rows(x, slice(0, None, max(1, x.shape[0] // _MEDIAN_SAMPLE)))
    ordered = _dense(sample.T)  # (d, sampled rows)
    ordered.sort()
    medians = ordered[:, ordered.shape[1] // 2].copy()
    for column in np.flatnonzero(np.isnan(ordered[:, -1])):  # NaN sorts last
        cells = ordered[column] if sample is x else _dense(x[:, [column]])
        known = np.sort(cells[~np.isnan(cells)])
        medians[column] = known[len(known) // 2] if len(known) else 0
    return np.asarray(medians)


def _dense_moments(x: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns' centres and standard deviations, a block of rows at a time."""
    spans = row_blocks(*x.shape)
    x = _dense(x) if len(spans) == 1 else x
    centre = _medians(x)
    # Dividing by each column's largest value first keeps the squares in range at any scale.
    max_abs = np.max([np.abs(_centred(x[span], centre)).max(axis=0) for span in spans], axis=0)
    max_abs[max_abs == 0] = 1
    sums = np.zeros((2, x.shape[1]))
    for span in spans:
        centred = _centred(x[span], centre)
        centred /= max_abs
        sums += centred.sum(axis=0), np.einsum("ij,ij->j", centred, centred)
    return centre, max_abs * _deviations(sums / x.shape[0])


def _sparse_moments(x: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns' centres and standard deviations, from the stored entries."""
    n, d = x.shape
    centre = np.zeros(d)
    mostly_filled = np.flatnonzero(np.bincount(x.indices[x.data != 0], minlength=d) > n / 2)
    if len(mostly_filled):
        centre[mostly_filled] = _medians(x[:, mostly_filled])
    centred = _centred_sparse(x, centre)
    columns = centred.indices.astype(np.intp)  # each use would convert them otherwise
    max_abs = np.zeros(d)
    np.maximum.at(max_abs, columns, np.abs(centred.data))
    max_abs[max_abs == 0] = 1
    values = centred.data / max_abs[columns]
    sums = np.array([np.bincount(columns, terms, d) for terms in (values, values**2)])
    return centre, max_abs * _deviations(sums / n)


def _deviations(moments: np.ndarray) -> np.ndarray:
    """Return the standard deviations, given the first and second moments."""
    return np.asarray(np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0)))


# Transforms of standardised rows.

MIN_FEATURES_TO_NORMALIZE = 24  # with fewer columns, a row's length is too much to give up


def normalize_rows(rows: Matrix) -> Matrix:
    """Scale each row to unit L2 norm. A zero row stays zero."""
    return rows.scale_rows(rows.squared().row_sums().clamp(min=1e-30).rsqrt())


@stored
@dataclass(frozen=True)
class FeatureTransform:
    """``normalize(after * asinh(before * (row - origin)))``, or some of those steps."""

    name: str  # for users, to follow the word "rows"
    before: Tensor  # (d,)
    origin: Tensor | None = None  # (d,), for dense rows
    logarithm: bool = False  # asinh, which also takes zero and negative values
    after: Tensor | None = None  # (d,)
    unit_length: bool = False

    def __call__(self, rows: Matrix) -> Matrix:
        if rows.is_sparse or len(spans := cached_blocks(rows.values)) == 1:
            return self._apply(rows)
        out = torch.empty_like(rows.values)
        for span in spans:
            out[span] = self._apply(rows.with_values(rows.values[span])).values
        return rows.with_values(out)

    def _apply(self, rows: Matrix) -> Matrix:
        if self.origin is not None:
            rows = rows.with_values((rows.values.double() - self.origin).float())
        rows = rows.scale_columns(self.before)
        if self.logarithm:
            rows = rows.with_values(_asinh(rows.values))
        if self.after is not None:
            rows = rows.scale_columns(self.after)
        return normalize_rows(rows) if self.unit_length else rows


def _asinh(x: Tensor) -> Tensor:
    """Return asinh, to float32's absolute precision. torch's own takes four times as long."""
    size = x.abs().clamp_(max=1e18)  # its square is finite
    return size.add_(size.square().add_(1).sqrt_()).log_().copysign_(x)


@stored
@dataclass(frozen=True, eq=False)
class L2Normalizer:
    """Scales each row about the data's own origin, to the length that rows have on average.

    Rows that differ in brightness, loudness or length alone then coincide.
    """

    origin: Tensor  # (d,) float64: where x = 0 lies among the standardised rows
    weights: Tensor  # (d,) under which lengths are measured
    length: float
    to_counts: Tensor | None = None  # (d,) if sparse counts are first put on a log scale

    @classmethod
    def fit(
        cls, rows: Matrix, origin: Tensor, weights: Tensor, to_counts: Tensor | None = None
    ) -> "L2Normalizer":
        """Measure the rows' mean length."""
        if rows.is_sparse:  # moving the origin would fill the rows
            origin = torch.zeros_like(origin)
        lengths = _lengths(_log_counts(rows, to_counts), origin, weights)
        return cls(origin, weights, float(lengths.mean()), to_counts)

    def __call__(self, rows: Matrix) -> Matrix:
        rows = _log_counts(rows, self.to_counts)
        lengths = _lengths(rows, self.origin, self.weights)
        factors = (self.length / lengths.where(lengths > 0, torch.inf)).clamp(max=1e6)
        if rows.is_sparse:
            return rows.scale_rows(factors.float())
        out = torch.empty_like(rows.values)
        for span in cached_blocks(rows.values):
            moved = rows.values[span].double() - self.origin
            out[span] = moved.mul_(factors[span, None]).add_(self.origin)
        return rows.with_values(out)


def _log_counts(rows: Matrix, to_counts: Tensor | None) -> Matrix:
    """Damp repeated words, and leave a single one about as it is."""
    if to_counts is None:
        return rows
    counts = rows.scale_columns(to_counts).values.abs().clamp_(min=1)
    return rows.with_values(rows.values * (1 + counts.log()) / counts)


def _lengths(rows: Matrix, origin: Tensor, weights: Tensor) -> Tensor:
    if rows.is_sparse:
        return rows.squared().scale_columns(weights.double()).row_sums().sqrt()
    squares, weights = origin.new_empty(len(rows)), weights.double()
    for span in cached_blocks(rows.values):
        moved = rows.values[span].double() - origin
        torch.sum(moved.square_().mul_(weights), 1, out=squares[span])
    return squares.sqrt_()
