"""Rows on which the labels say nothing: batches that have drifted, and rows without evidence.

For drift, each feature's two distribution functions are compared at the training deciles. The
arcsine of their roots gives each difference the same variance, so a change in a small part of the
rows shows too.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import as_matrix
from dagefast.encode.standardize import Standardizer
from dagefast.matrix import thinned
from dagefast.store.schema import stored
from dagefast.utils.validation import listed

_LEVELS = np.arange(1, 10) / 10
_MAX_ROWS = 1000  # of the training rows and of each batch
_MAX_FEATURES = 512  # of sparse rows the most filled, and of dense ones evenly spaced
MIN_DRIFT_ROWS = 30  # fewer are not judged
_RARELY_MISSING = 0.1
# A column has moved by this distance, which near its median is a part of its rows, together with
# what chance gives once in 1,000 files.
_MIN_DISTANCE = 0.2
_FALSE_ALARMS = 0.001
# Or the file has this fraction of novel rows, beyond thrice that of the training rows.
_MIN_NOVEL = 0.15


@stored
@dataclass(frozen=True)
class DriftProfile:
    """The distributions of some features among the training rows."""

    features: np.ndarray  # (m,)
    deciles: np.ndarray  # (9, m)
    fractions: np.ndarray  # (19, m) as from `_fractions`
    n_rows: int

    @classmethod
    def fit(cls, data: Encoded, features: np.ndarray | None = None) -> "DriftProfile":
        """Describe evenly spaced training rows."""
        x = _sample(data)
        features = _choose_features(x) if features is None else features
        values = _dense(x, features)
        # Of a feature that is mostly 0, the deciles are those of its other values.
        others = np.where((values == 0) & (np.mean(values == 0, axis=0) > 0.5), np.nan, values)
        known = (~np.isnan(others)).sum(axis=0)
        ranks = (_LEVELS[:, None] * known).astype(int)  # NaN sorts last
        deciles = np.nan_to_num(np.take_along_axis(np.sort(others.T.copy()).T, ranks, axis=0))
        return cls(features, deciles, _fractions(values, deciles), len(values))

    def lacks_a_column(self, data: Encoded) -> bool:
        """Return whether many rows of a table all lack a number that the fit nearly always had."""
        if len(data) < MIN_DRIFT_ROWS or data.encoder.columns is None or data.encoder.image_shape:
            return False
        usual = self.features[self.fractions[-1] < _RARELY_MISSING]
        return bool(np.isnan(_dense(_sample(data), usual)).all(axis=0).any())


class DriftMonitor:
    """Collects batches of new rows, so that a file is judged as a whole."""

    def __init__(self, profile: DriftProfile, encoder: Encoder, usual_novel: float) -> None:
        self._profile, self._encoder, self._usual_novel = profile, encoder, usual_novel
        self._n_rows = self._n_sampled = self._n_novel = 0
        self._sums: Any = 0

    def add(self, data: Encoded, is_novel: np.ndarray) -> None:
        """Count one batch."""
        self._n_rows += len(data)
        self._n_novel += int(is_novel.sum())
        if len(data):
            values = _dense(_sample(data), self._profile.features)
            self._sums += len(data) * _fractions(values, self._profile.deciles)
            self._n_sampled += len(values)

    def merge(self, other: "DriftMonitor") -> None:
        """Count the batches of another monitor too."""
        self._n_rows += other._n_rows
        self._n_sampled += other._n_sampled
        self._n_novel += other._n_novel
        self._sums = self._sums + other._sums

    def finding(self) -> str | None:
        """Return a sentence if the rows so far are unlike the training rows."""
        if self._n_rows < MIN_DRIFT_ROWS:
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
        profile = self._profile
        angles = np.arcsin(np.sqrt(np.clip([self._sums / self._n_rows, profile.fractions], 0, 1)))
        distances = np.abs(angles[0] - angles[1]).max(axis=0)
        variance = (1 / self._n_sampled + 1 / profile.n_rows) / 4
        chance = np.sqrt(2 * variance * np.log1p(2 * profile.fractions.size / _FALSE_ALARMS))
        order = np.argsort(-distances, kind="stable")
        moved = profile.features[order[distances[order] > np.hypot(_MIN_DISTANCE, chance)]]
        names = self._encoder.column_of_feature if len(moved) else []
        return list(dict.fromkeys(names[feature] for feature in moved))


def _sample(data: Encoded) -> Any:
    x = as_matrix(data.x)[thinned(len(data), _MAX_ROWS)]
    return sp.csr_array(x) if sp.issparse(x) else x


def _choose_features(x: Any) -> np.ndarray:
    if not sp.issparse(x):
        return np.arange(0, x.shape[1], -(-x.shape[1] // _MAX_FEATURES))
    filled = np.bincount(x.indices, minlength=x.shape[1])
    return np.sort(np.argsort(-filled, kind="stable")[:_MAX_FEATURES])


def _dense(x: Any, features: np.ndarray) -> np.ndarray:
    return np.asarray(x[:, features].toarray() if sp.issparse(x) else x[:, features], np.float64)


def _fractions(values: np.ndarray, deciles: np.ndarray) -> np.ndarray:
    """Return the fractions of the rows below each decile, above each, and missing."""
    slack = 1e-6 * np.abs(deciles)  # a tie stays one in float32
    below, above = (values < e for e in deciles - slack), (values > e for e in deciles + slack)
    masks = chain(below, above, [np.isnan(values)])
    return np.array([m.view(np.uint8).sum(axis=0, dtype=np.uint16) for m in masks]) / len(values)


# Rows without evidence: nothing is filled in, or nothing that a label shares.

_LABELS_FOR_EMPTY = 3  # with so many labels on empty rows, being empty says something of the class
_MIN_FEATURES, _MAX_DENSITY = 32, 0.125  # of an array in which a zero is the lack of a value


@stored
@dataclass(frozen=True)
class Evidence:
    """Tells which rows have something to go on: in their own features, or in a linked row's."""

    # (d,) of sparse rows: whether a chain of rows and shared features leads to a label.
    linked_features: np.ndarray | None
    empty_is_known: bool
    lacking: np.ndarray  # the fitted rows without evidence

    @classmethod
    def fit(
        cls, data: Encoded, standardizer: Standardizer, labeled: np.ndarray, graph: Any
    ) -> "Evidence":
        """Judge the training rows, which the user's `graph` may link."""
        is_sparse = standardizer.sparse or _is_narrow_and_sparse(data, standardizer)
        n, is_filled = len(data), _is_filled(data, is_sparse)
        empty_is_known = int((~is_filled[labeled]).sum()) >= _LABELS_FOR_EMPTY
        is_source, linked_features = is_filled.copy(), None
        if is_sparse:  # the rows and the features are the nodes of one graph
            entries = _entries(data)
            graph = sp.block_array([[graph, entries], [sp.csr_array(entries.shape[::-1]), None]])
            is_source = np.zeros(graph.shape[0], bool)
            is_source[:n] = is_filled & (np.diff(entries.indptr) == 0)  # all its numbers are 0
            is_source[:n] |= is_filled & (len(labeled) == 0)  # the classes' names label those
        is_source[labeled] = True
        is_source[:n] |= empty_is_known & ~is_filled
        is_linked = _linked_to(is_source, graph)
        if is_sparse:
            linked_features = is_linked[n:]
        return cls(linked_features, empty_is_known, np.flatnonzero(~is_linked[:n]))

    def rows_without(self, data: Encoded, graph: Any) -> np.ndarray:
        """Return the new rows that have no evidence, where `graph` may link them to each other."""
        has_evidence = is_filled = _is_filled(data, self.linked_features is not None)
        if self.linked_features is not None:
            entries = _entries(data)
            has_evidence = is_filled & (np.diff(entries.indptr) == 0)
            has_evidence |= entries @ self.linked_features
        return np.flatnonzero(~_linked_to(has_evidence | (self.empty_is_known & ~is_filled), graph))


def _is_narrow_and_sparse(data: Encoded, standardizer: Standardizer) -> bool:
    """Return whether an array is mostly zeros, though its few columns let a fit keep it dense."""
    x, encoder = data.x, data.encoder
    if encoder.columns or x.ndim > 2 or x.shape[1] < _MIN_FEATURES or standardizer.centre.any():
        return False
    n_filled = x.count_nonzero() if sp.issparse(x) else np.count_nonzero(x)
    return bool(n_filled <= _MAX_DENSITY * x.shape[0] * x.shape[1])


def _entries(data: Encoded) -> sp.csr_array:
    """Return where the rows hold a number other than 0."""
    x = sp.csr_array(as_matrix(data.x))
    entries = sp.csr_array((np.abs(x.data) > 0, x.indices, x.indptr), x.shape, copy=True)
    entries.eliminate_zeros()
    return entries


def _is_filled(data: Encoded, is_sparse: bool) -> np.ndarray:
    """A zero is a value in a column of numbers, and the lack of one among words or categories."""
    x, columns = as_matrix(data.x), data.encoder.columns
    if columns is None or data.encoder.image_shape or (is_sparse and not data.encoder.common_unit):
        n_numbers = 0 if is_sparse else x.shape[1]
    else:
        numeric = [c for c in columns if c.kind in ("number", "date", "vector")]
        n_numbers = sum(column.n_features for column in numeric)
    if sp.issparse(x):
        x = sp.csr_array(x)
        rows = np.repeat(np.arange(len(data)), np.diff(x.indptr))
        n_missing = np.bincount(rows[np.isnan(x.data)], minlength=len(data))
        has_value = np.bincount(rows[np.abs(x.data) > 0], minlength=len(data)) > 0
        is_filled = has_value | (n_missing < n_numbers)
    else:
        is_filled = np.abs(x[:, 0]) > 0 if n_numbers < x.shape[1] else ~np.isnan(x[:, 0])
        doubtful = x[~is_filled]
        has_value = (np.abs(doubtful) > 0).any(axis=1)
        is_filled[~is_filled] = has_value | (np.isnan(doubtful).sum(axis=1) < n_numbers)
    is_filled[data.empty_texts] = False
    return np.asarray(is_filled)


def _linked_to(is_source: np.ndarray, graph: Any) -> np.ndarray:
    if graph is None or is_source.all():
        return is_source
    component = connected_components(graph, directed=False)[1]
    return np.isin(component, component[is_source])
