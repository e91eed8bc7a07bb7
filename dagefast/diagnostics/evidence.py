"""Rows that hold no evidence of any class: nothing is filled in, or nothing that a label shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.features.scaling import Standardizer
from dagefast.store.schema import stored

_LABELS_FOR_EMPTY = 3  # with so many labels on empty rows, being empty says something of the class
_MIN_FEATURES, _MAX_DENSITY = 32, 0.125  # of an array in which a zero is the lack of a value


@stored("Evidence")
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
