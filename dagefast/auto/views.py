"""Ways to look at standardised rows. Which of them suits the classes is not known beforehand."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dagefast.encode.components import principal_components
from dagefast.ops._rows import Rows, blocks
from dagefast.pglearn.starts import Starts
from dagefast.pglearn.views import LEAST_WIDTH_FOR_UNIT_LENGTH
from dagefast.store.objects import stored

_HEAVY_TAIL = 20.0  # the largest value over the median one that is not zero
_SAMPLE = 4000  # rows, for the components


@stored("Reshaping")
@dataclass(frozen=True)
class Reshaping:
    """after × logarithm(before × (row - origin)), at unit length; or some of those steps."""

    name: str
    before: Tensor  # (d,)
    origin: Tensor | None = None  # (d,), for dense rows
    logarithm: bool = False  # asinh, which also takes zero and negative values
    after: Tensor | None = None  # (d,)
    unit_length: bool = False

    def __call__(self, rows: Rows) -> Rows:
        if self.origin is not None:
            rows = rows.with_values((rows.values - self.origin).float())
        rows = rows.scale_columns(self.before)
        if self.logarithm:
            rows = rows.with_values(rows.values.asinh())
        if self.after is not None:
            rows = rows.scale_columns(self.after)
        return at_unit_length(rows) if self.unit_length else rows


def at_unit_length(rows: Rows) -> Rows:
    return rows.scale_rows(rows.squared().row_sums().clamp(min=1e-30).rsqrt())


def choose_reshapings(starts: Starts) -> tuple[Reshaping, Reshaping]:
    """A plain view, and one that tames long rows or large values. They may be the same."""
    rows, standardised = starts.rows, Reshaping("standardised", starts.standardised.sqrt())
    if counts := _as_log_counts(starts):
        return counts, replace(counts, name="as log counts at unit length", unit_length=True)
    if not starts.share_units:
        tamed = Reshaping("on a log scale", torch.ones_like(starts.given), logarithm=True)
        logs = tamed(rows)
        variances = logs.squared().column_sums() / len(rows) - (logs.column_sums() / len(rows)) ** 2
        return standardised, replace(
            tamed, after=standardised.before / variances.clamp(min=1e-6).sqrt()
        )
    if rows.pattern is not None:
        return (_as_texts(starts),) * 2
    plain = Reshaping("as given", (starts.given * starts.not_noise).sqrt())
    if rows.width < LEAST_WIDTH_FOR_UNIT_LENGTH:
        return plain, standardised
    return plain, replace(plain, name="at unit length", origin=starts.zero, unit_length=True)


def _as_log_counts(starts: Starts) -> Reshaping | None:
    """For many dense columns of amounts: often zero, never negative, and with a heavy tail."""
    rows = starts.rows
    has_categories = (starts.standardised < 1)[starts.given > 0].float().mean() > 0.25
    if rows.pattern is not None or rows.width < LEAST_WIDTH_FOR_UNIT_LENGTH or has_categories:
        return None
    given = Reshaping("as log counts", starts.given.sqrt(), starts.zero)
    cells = given(rows.take(_some_rows(rows, 1 + 100_000 // rows.width))).values.flatten()
    amounts = cells[cells.abs() > 1e-6 * cells.abs().max()]  # the rest is the rounding of zeros
    if not 0 < len(amounts) < 0.9 * len(cells) or amounts.min() < 0:
        return None
    if amounts.max() < _HEAVY_TAIL * amounts.median():
        return None
    return replace(given, before=given.before / amounts.median(), logarithm=True)


def _as_texts(starts: Starts) -> Reshaping:
    """Counts, known by their many equal values, become TF-IDF. Other values have been weighted."""
    rows, given = starts.rows, starts.given.sqrt()
    sizes = rows.scale_columns(given).values[:: 1 + len(rows.values) // 100_000].abs()
    sizes = sizes[sizes > 0]
    if len(sizes) == 0 or ((sizes / sizes.median() - 1).abs() < 1e-3).float().mean() < 0.2:
        return Reshaping("at unit length", given, unit_length=True)
    documents = rows.with_values(torch.ones_like(rows.values)).column_sums()
    idf = ((1 + len(rows)) / (1 + documents)).log() + 1
    return Reshaping("as TF-IDF", given / sizes.median(), None, True, idf, True)


def _some_rows(rows: Rows, count: int) -> Tensor:
    return torch.arange(0, len(rows), -(-len(rows) // count), device=rows.values.device)


@stored("Projection")
@dataclass(frozen=True)
class Projection:
    """Onto the leading principal components."""

    means: Tensor  # (d,) float64, so that a row's result does not depend on its batch
    directions: Tensor  # (d, rank) float64
    deviations: Tensor  # (rank,) along them; none is below 2% of the first

    @classmethod
    def fit(cls, rows: Rows, rank: int, seed: int) -> "Projection":
        sample = rows.take(_some_rows(rows, _SAMPLE))
        means, directions, sizes = principal_components(sample, rank, seed)
        deviations = (sizes / len(sample) ** 0.5).clamp(min=1e-15)
        deviations = deviations.clamp(min=0.02 * deviations[0])
        return cls(means.double(), directions.double().contiguous(), deviations)

    def __call__(self, rows: Rows) -> Tensor:
        offset = self.means @ self.directions
        if rows.pattern is not None:
            return (rows.to(torch.float64).tensor() @ self.directions - offset).float()
        spans = blocks(len(rows), rows.width)
        return torch.cat(
            [(rows.values[at].double() @ self.directions - offset).float() for at in spans]
        )
