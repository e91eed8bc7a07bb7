"""What a row's own guesses say of its class, beside what the ensemble has made of its features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dagefast.core.guesses import Guesses
from dagefast.core.labels import UNLABELED
from dagefast.exceptions import InputError
from dagefast.matrix import row_blocks
from dagefast.store.schema import stored
from dagefast.utils.validation import listed


def total_evidence(tables: Tensor, votes: Tensor) -> Tensor:
    """Add up tables, (sources, c + 1, ...), at each row's votes, (rows, sources).

    A table's last row, which UNLABELED takes, is zero.
    """
    total = tables.new_zeros(len(votes), *tables.shape[2:])
    for table, own in zip(tables, votes.long().T, strict=True):
        total += table[own]
    return total


@stored
@dataclass(frozen=True)
class Sources:
    """A guessed row's logits are the ensemble's, weighted, plus its guesses' evidence."""

    names: list[str]
    evidence: np.ndarray  # (sources, c + 1, c) weighted log likelihood ratios, by guess and class
    ensemble_weight: float
    offsets: np.ndarray  # (c,) which keep the classes' priors at their whole weight

    def votes_of(self, guesses: Guesses, classes: np.ndarray) -> np.ndarray:
        """Return new rows' votes in the order of the sources: by their names, or else by place."""
        votes, names = guesses.votes(classes), guesses.sources
        if set(names) <= set(self.names):
            ordered = np.full((len(votes), len(self.names)), UNLABELED, votes.dtype)
            ordered[:, [self.names.index(name) for name in names]] = votes
            return ordered
        is_unnamed = any(each[0] in ("guesses", "source 1") for each in (names, self.names))
        if not is_unnamed or len(names) != len(self.names):
            raise InputError(
                f"weak_labels has {listed(names)}, but the model knows {listed(self.names)}"
            )
        return votes

    def update_(self, proba: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """Overwrite the probabilities of the rows that have a vote, and return those rows."""
        rows, tables = np.flatnonzero((votes != UNLABELED).any(axis=1)), self.evidence
        for span in row_blocks(len(rows), proba.shape[1]):
            own = rows[span]
            logits = self.ensemble_weight * torch.from_numpy(proba[own]).clamp(min=1e-30).log()
            logits += total_evidence(torch.from_numpy(tables), torch.from_numpy(votes[own]))
            proba[own] = (logits + torch.from_numpy(self.offsets)).softmax(1).numpy()
        return rows
