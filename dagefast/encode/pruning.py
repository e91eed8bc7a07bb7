"""An encoder without some of its categories and words, for a model that must not show them."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import scipy.sparse as sp

from dagefast.encode.cells import normalize_text
from dagefast.encode.columns import Column
from dagefast.encode.encoder import Encoder


@dataclass(frozen=True)
class Pruning:
    """The smaller encoder, and the way from the whole one's features to its own."""

    encoder: Encoder
    features: np.ndarray  # those of the whole encoder that remain

    @classmethod
    def of(cls, encoder: Encoder, is_kept: np.ndarray) -> "Pruning":
        """Drop the categories, parts and terms whose features are not kept. Numbers all remain."""
        if not encoder.feature_spans:
            return cls(encoder, np.arange(len(is_kept)))
        remains, columns = np.ones_like(is_kept), list(encoder.columns or [])
        for i, span in encoder.feature_spans.items():
            if columns[i].categories or columns[i].vocabulary:
                columns[i] = _pruned(columns[i], is_kept[span])
                remains[span] = is_kept[span] & columns[i].is_used
        return cls(replace(encoder, columns=columns), np.flatnonzero(remains))

    def __call__(self, x: Any) -> Any:
        """Return what the smaller encoder gives for the rows of which `x` has the features."""
        x = x if len(self.features) == x.shape[1] else x[:, self.features]
        columns = self.encoder.columns or []
        if not any(column.vocabulary for column in columns):
            return x
        x, blocks = sp.csr_array(x), []
        for i, span in self.encoder.feature_spans.items():
            vocabulary = columns[i].vocabulary
            blocks.append(vocabulary.normalized(x[:, span]) if vocabulary else x[:, span])
        return sp.hstack(blocks, format="csr")


def _pruned(column: Column, is_kept: np.ndarray) -> Column:
    if column.vocabulary:
        vocabulary = column.vocabulary.restricted(is_kept)
        if len(vocabulary.words) > vocabulary.n_gram_count:
            return replace(column, vocabulary=vocabulary)
    elif is_kept.any():
        spellings = [s for s in column.spellings if is_kept[column.code_of(normalize_text(s))]]
        categories = tuple(compress(column.categories, is_kept))
        return replace(column, categories=categories, spellings=tuple(spellings))
    return Column(column.name, "identifier")
