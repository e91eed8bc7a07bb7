"""Whether new rows, as a whole, are unlike the training rows, and in which columns.

Each feature's two distribution functions are compared at the training deciles. The arcsine of their
roots gives each difference the same variance, so a change in a small part of the rows shows too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import as_matrix
from dagefast.store.schema import stored
from dagefast.utils.wording import listed

_LEVELS = np.arange(1, 10) / 10
_MAX_ROWS = 1000  # evenly spaced, of the training rows and of each batch
_MAX_FEATURES = 512  # of sparse rows the most filled, and of dense ones evenly spaced
_MIN_ROWS = 30
_RARELY_MISSING = 0.1
# A column has moved by this distance, which near its median is a part of its rows, together with
# what chance gives once in 1,000 files.
_MIN_DISTANCE = 0.2
_FALSE_ALARMS = 0.001
# Or the file has this fraction of novel rows, beyond thrice that of the training rows.
_MIN_NOVEL = 0.15


@stored("DriftProfile")
@dataclass(frozen=True)
class DriftProfile:
    """The distributions of some features among the training rows."""

    features: np.ndarray  # (m,)
    deciles: np.ndarray  # (9, m)
    fractions: np.ndarray  # (19, m) as from `_fractions`
    n_rows: int

    @classmethod
    def fit(cls, data: Encoded) -> "DriftProfile":
        """Describe evenly spaced training rows."""
        x = _sample(data)
        features = np.arange(0, x.shape[1], -(-x.shape[1] // _MAX_FEATURES))
        if sp.issparse(x):
            filled = np.bincount(x.indices, minlength=x.shape[1])
            features = np.sort(np.argsort(-filled, kind="stable")[:_MAX_FEATURES])
        values = _dense(x, features)
        # Of a feature that is mostly 0, the deciles are those of its other values.
        others = np.where((values == 0) & (np.mean(values == 0, axis=0) > 0.5), np.nan, values)
        known = (~np.isnan(others)).sum(axis=0)
        ranks = (_LEVELS[:, None] * known).astype(int)  # NaN sorts last
        deciles = np.nan_to_num(np.take_along_axis(np.sort(others, axis=0), ranks, axis=0))
        return cls(features, deciles, _fractions(values, deciles), len(values))

    def lacks_a_column(self, data: Encoded) -> bool:
        """Return whether many rows of a table all lack a number that the fit nearly always had."""
        if len(data) < _MIN_ROWS or data.encoder.columns is None or data.encoder.image_shape:
            return False
        usual = self.features[self.fractions[-1] < _RARELY_MISSING]
        return bool(np.isnan(_dense(_sample(data), usual)).all(axis=0).any())


class DriftMonitor:
    """Collects batches of new rows, so that a file is judged as a whole."""

    def __init__(self, profile: DriftProfile | None, encoder: Encoder, usual_novel: float) -> None:
        self._profile, self._encoder, self._usual_novel = profile, encoder, usual_novel
        self._n_rows = self._n_sampled = self._n_novel = 0
        self._sums: Any = 0

    def add(self, data: Encoded, is_novel: np.ndarray) -> None:
        """Count one batch."""
        self._n_rows += len(data)
        self._n_novel += int(is_novel.sum())
        if self._profile is not None and len(data):
            values = _dense(_sample(data), self._profile.features)
            self._sums += len(data) * _fractions(values, self._profile.deciles)
            self._n_sampled += len(values)

    def finding(self) -> str | None:
        """Return a sentence if the rows so far are unlike the training rows."""
        if self._n_rows < _MIN_ROWS:
            return None
        novel, moved = self._n_novel / self._n_rows, self._moved_columns()
        if not moved and novel < 3 * self._usual_novel + _MIN_NOVEL + 1 / self._n_rows**0.5:
            return None
        parts = [f"{novel:.0%} of them are flagged as novel"]
        if moved:
            parts.insert(0, f"they differ in {listed(moved)}")
        return (
            f"these {self._n_rows:,} rows are unlike the training rows: {', and '.join(parts)}. "
            "The estimated accuracy may not hold for them: label some, and fit again with them"
        )

    def _moved_columns(self) -> list[str]:
        """Return the user's columns that have moved, the furthest first."""
        if (profile := self._profile) is None:
            return []
        angles = np.arcsin(np.sqrt(np.clip([self._sums / self._n_rows, profile.fractions], 0, 1)))
        distances = np.abs(angles[0] - angles[1]).max(axis=0)
        variance = (1 / self._n_sampled + 1 / profile.n_rows) / 4
        chance = np.sqrt(2 * variance * np.log(2 * profile.fractions.size / _FALSE_ALARMS))
        order = np.argsort(-distances, kind="stable")
        moved = profile.features[order[distances[order] > np.hypot(_MIN_DISTANCE, chance)]]
        names = self._encoder.column_of_feature if len(moved) else []
        return list(dict.fromkeys(names[feature] for feature in moved))


def _sample(data: Encoded) -> Any:
    x = as_matrix(data.x)[:: -(-len(data) // _MAX_ROWS)]
    return sp.csr_array(x) if sp.issparse(x) else x


def _dense(x: Any, features: np.ndarray) -> np.ndarray:
    return np.asarray(x[:, features].toarray() if sp.issparse(x) else x[:, features], np.float64)


def _fractions(values: np.ndarray, deciles: np.ndarray) -> np.ndarray:
    """Return the fractions of the rows below each decile, above each, and missing."""
    slack = 1e-6 * np.abs(deciles)  # a tie stays one in float32
    below, above = (
        [values < edge for edge in deciles - slack],
        [values > e for e in deciles + slack],
    )
    return np.array(
        [np.count_nonzero(m, axis=0) for m in (*below, *above, np.isnan(values))]
    ) / len(values)
