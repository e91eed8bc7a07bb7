"""Fitted transforms of standardised rows: rescaled columns, logarithms and L2 normalisation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dagefast.matrix import Matrix, row_blocks
from dagefast.store.schema import stored

MIN_FEATURES_TO_NORMALIZE = 24  # with fewer columns, a row's length is too much to give up


def normalize_rows(rows: Matrix) -> Matrix:
    """Scale each row to unit L2 norm. A zero row stays zero."""
    return rows.scale_rows(rows.squared().row_sums().clamp(min=1e-30).rsqrt())


@stored("Reshaping")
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
        spans = row_blocks(len(rows), rows.n_features)
        if rows.is_sparse or rows.values.is_cuda or len(spans) == 1:
            return self._apply(rows)
        # By blocks, so that the steps' results stay in the cache.
        out = torch.empty_like(rows.values)
        for span in spans:
            out[span] = self._apply(rows.with_values(rows.values[span])).values
        return rows.with_values(out)

    def _apply(self, rows: Matrix) -> Matrix:
        if self.origin is not None:
            rows = rows.with_values((rows.values - self.origin).float())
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


@stored("UnitLength", origin="zero")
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
        for span in row_blocks(len(rows), rows.n_features):
            moved = rows.values[span] - self.origin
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
    squares = origin.new_empty(len(rows))
    for span in row_blocks(len(rows), rows.n_features):
        torch.sum((rows.values[span] - origin).square_().mul_(weights), 1, out=squares[span])
    return squares.sqrt_()
