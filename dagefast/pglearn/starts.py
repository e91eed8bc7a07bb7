"""Weights to start a descent from, for standardised rows.

A dozen steps move a weight by a small factor, so the start decides which columns count.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dagefast.encode.components import principal_components
from dagefast.encode.scaling import Scaling
from dagefast.encode.units import share_units, unit_variance_weights
from dagefast.ops._rows import Rows
from dagefast.pglearn.holdout import Seeds

_COMPONENTS = 20


@dataclass(frozen=True)
class Starts:
    rows: Rows
    given: Tensor  # (d,) the user's own units: variances over the largest; 0 for a constant column
    zero: Tensor  # (d,) float64: where x = 0 lies among the standardised rows
    share_units: bool
    labels: Seeds
    seed: int

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, labels: Seeds, seed: int) -> "Starts":
        scale = scaling.scale if scaling.scale.any() else np.ones(rows.width)
        variances = torch.from_numpy((scale / scale.max()) ** 2).to(rows.values)
        zero = torch.from_numpy(-scaling.centre * scaling.factors).to(rows.values.device)
        return cls(rows, variances, zero, share_units(rows, scaling), labels, seed)

    @cached_property
    def standardised(self) -> Tensor:
        return unit_variance_weights(self.rows)

    @cached_property
    def structure(self) -> Tensor:
        """The share of each column that the leading principal components explain.

        A column of noise shares nothing with the others, and gets next to none.
        """
        n, d = len(self.rows), self.rows.width
        rank = max(1, min(_COMPONENTS, d // 3, n // 8))
        means, directions, sizes = principal_components(self.rows, rank, self.seed)
        explained = (directions * sizes).square().sum(1)
        total = self.rows.squared().column_sums() - n * means.square()
        return (explained / total.clamp(min=1e-6 * n)).clamp(1e-3, 1)

    @cached_property
    def not_noise(self) -> Tensor:
        """1 for most columns, and less for those with far less structure than is usual here."""
        usual = self.structure.square().sum() / self.structure.sum()
        return (2.5 * self.structure / usual).clamp(max=1).pow(3)

    @cached_property
    def structured(self) -> Tensor:
        """Columns by their structure: in the user's units, but none louder than a typical one."""
        level = (self.structure * self.given).sum() / self.structure.sum()
        return self.structure.square() * self.given / self.given.maximum(level)

    @cached_property
    def relevance(self) -> Tensor:
        return class_relevance(self.rows.take(self.labels.nodes), self.labels)


def class_relevance(labeled: Rows, labels: Seeds) -> Tensor:
    """The share of each column's variance that lies between the classes, beyond chance."""
    count, c = len(labeled), labels.n_classes
    members = torch.nn.functional.one_hot(labels.classes, c).to(labeled.values)
    sums = labeled.tensor().t() @ members  # (d, c)
    offset = sums.sum(1).square() / count
    between = (sums.square() / members.sum(0).clamp(min=1)).sum(1) - offset
    total = labeled.squared().column_sums() - offset
    chance = (c - 1) / max(count - 1, c)
    shares = (between / total.clamp(min=1e-6) - chance) / (1 - chance)
    return shares.clamp(0.02, 1)
