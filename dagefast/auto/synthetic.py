"""Made-up rows around the training rows, on which a student sees how the ensemble behaves.

A few thousand rows do not pin down a network. Each made-up row starts from a training row, and
moves in one of the ways of `_MOVES`. Swapping cells follows MUNGE (Bucila, Caruana and
Niculescu-Mizil, 2006).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dagefast.matrix import Matrix

_MAX_DRAWS = 512  # for a row's swaps. More columns share them.


class _Move(NamedTuple):
    """Each amount is a limit: a row draws its own between 0 and that."""

    share: float
    is_local: bool = False  # the partner is a neighbour, and not any row
    swapped: float = 0  # the fraction of the columns that take the partner's cells
    blended: float = 0  # the way that the other numbers go towards the partner's
    # The multiple that is added of the difference between some row and its neighbour. A new row
    # differs from its nearest training row in just that way.
    shifted: float = 0
    noise: float = 0  # in standard deviations; of sparse rows, a third of the terms replaced


_MOVES = (
    _Move(0.3, swapped=0.6),
    _Move(0.15, is_local=True, swapped=0.8),
    _Move(0.3, swapped=0.05, shifted=1.1),
    _Move(0.15, blended=0.5, shifted=0.5),
    _Move(0.1, swapped=0.3, noise=3),  # far from all rows, so that the student learns to doubt
)


@dataclass(frozen=True)
class RowSynthesizer:
    """Makes standardised rows from the nodes of a fit."""

    nodes: Any  # (n, d) standardised: an array, or a CSR matrix
    neighbours: np.ndarray  # (n, k)
    chances: np.ndarray  # (n,) of being a row's start
    columns: np.ndarray  # (d,) the features of one category column share a number
    is_number: np.ndarray  # (d,)

    @classmethod
    def of(cls, nodes: Matrix, neighbours: np.ndarray, *others: np.ndarray) -> "RowSynthesizer":
        """Take the nodes from any device."""
        *index, values = (part.cpu().numpy() for part in nodes.parts)
        if index:
            values = sp.csr_array((values, *index[::-1]), shape=(len(nodes), nodes.n_features))
        return cls(values, neighbours, *others)

    def __call__(self, count: int, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
        """Return rows in the form of the nodes, and the nodes that went into each, (count, 4)."""
        moves = np.array(_MOVES, np.float32)
        own = moves[rng.choice(len(moves), count, p=[move.share for move in _MOVES])]
        swapped, blended, shifted, noise = (own[:, 2:] * rng.random((count, 4), np.float32)).T
        start, other = rng.choice(len(self.chances), (2, count), p=self.chances)
        partner = np.where(own[:, 1] > 0, self._neighbour(start, rng), other)
        beside_other = self._neighbour(other, rng)
        draws = rng.random((count, min(self.columns.max() + 1, _MAX_DRAWS)), np.float32)
        is_swapped = draws < swapped[:, None]
        sources = np.stack([start, partner, other, beside_other], axis=1)
        if sp.issparse(self.nodes):
            # Differences of sparse rows would be twice as full, so a shift drops terms instead.
            is_dropped = draws > 1 - shifted[:, None] / 3
            kept = self._weighted(start, ~(is_swapped | is_dropped), 1 - blended)
            taken = self._weighted(partner, is_swapped, np.ones(count, np.float32))
            taken += self._weighted(partner, ~is_swapped & (blended > 0)[:, None], blended)
            return self._with_terms_replaced(kept + taken, noise / 3, rng), sources
        rows, numbers = self.nodes[start], self.is_number.astype(np.float32)
        weights = np.maximum(is_swapped[:, self.columns % _MAX_DRAWS], blended[:, None] * numbers)
        rows += weights * (self.nodes[partner] - rows)
        rows += shifted[:, None] * numbers * (self.nodes[other] - self.nodes[beside_other])
        rows.clip(self.nodes.min(axis=0), self.nodes.max(axis=0), out=rows)
        far = np.flatnonzero(noise)
        rows[far] += noise[far, None] * numbers * rng.standard_normal(rows[far].shape, np.float32)
        return rows, sources

    def _neighbour(self, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.neighbours[nodes, rng.integers(self.neighbours.shape[1], size=len(nodes))]

    def _weighted(self, nodes: np.ndarray, is_taken: np.ndarray, weights: np.ndarray) -> Any:
        """Return sparse nodes with some of their columns, and a weight for each row's numbers."""
        rows = self.nodes[nodes]
        owners = np.repeat(np.arange(len(nodes)), np.diff(rows.indptr))
        rows.data *= is_taken[owners, self.columns[rows.indices] % _MAX_DRAWS] * weights[owners]
        rows.eliminate_zeros()
        return rows

    def _with_terms_replaced(self, rows: Any, fractions: np.ndarray, rng: Any) -> Any:
        """Move entries to the features of random entries of the nodes, with those values."""
        is_replaced = rng.random(rows.nnz) < np.repeat(fractions, np.diff(rows.indptr))
        entries = rng.integers(self.nodes.nnz, size=is_replaced.sum())
        rows.indices[is_replaced] = self.nodes.indices[entries]
        rows.data[is_replaced] = self.nodes.data[entries]
        rows = sp.csr_array((rows.data, rows.indices, rows.indptr), rows.shape)
        rows.sum_duplicates()
        return rows
