"""The unit-length view: rows that differ in brightness, loudness or length alone coincide."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dagefast.ops._rows import Rows, blocks
from dagefast.store.objects import stored

LEAST_WIDTH_FOR_UNIT_LENGTH = 24  # with fewer columns, a row's length is too much to give up


@stored("UnitLength")
@dataclass(frozen=True, eq=False)
class UnitLength:
    """Scales each row about the data's own zero, to the length that rows have on average."""

    zero: Tensor  # (d,) float64: where x = 0 lies among the standardised rows
    weights: Tensor  # (d,) under which lengths are measured
    length: float

    @classmethod
    def fit(cls, rows: Rows, zero: Tensor, weights: Tensor) -> "UnitLength":
        if rows.pattern is not None:  # moving the origin would fill the rows
            zero = torch.zeros_like(zero)
        return cls(zero, weights, float(_lengths(rows, zero, weights).mean()))

    def __call__(self, rows: Rows) -> Rows:
        lengths = _lengths(rows, self.zero, self.weights)
        factors = (self.length / lengths.where(lengths > 0, torch.inf)).clamp(max=1e6)
        if rows.pattern is not None:
            return rows.scale_rows(factors.float())
        out = torch.empty_like(rows.values)
        for span in blocks(len(rows), rows.width):
            out[span] = (rows.values[span] - self.zero) * factors[span, None] + self.zero
        return rows.with_values(out)


def _lengths(rows: Rows, zero: Tensor, weights: Tensor) -> Tensor:
    if rows.pattern is not None:
        return rows.squared().scale_columns(weights.double()).row_sums().sqrt()
    spans = blocks(len(rows), rows.width)
    return torch.cat([((rows.values[s] - zero).square() * weights).sum(1) for s in spans]).sqrt()
