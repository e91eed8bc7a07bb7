"""Leakage: columns from which the label can be read off, and near-duplicates of labeled rows.

A set of columns leaks if the leave-one-out error of the nearest-neighbour rule on it is next to
none, with enough labels to rule out chance. Sets are grown by forward selection.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.graph.neighbours import Neighbours
from dagefast.matrix import Matrix

Columns = tuple[str, ...]

# These bound the cost: a matrix of labels by labels for each column, and for each pair of columns.
_MAX_LABELS = 250  # below 256, as neighbours are counted in bytes
_MAX_COLUMNS = 2000
_MAX_PAIRED_COLUMNS = 40
_MAX_UNNAMED_COLUMNS = 200  # a wider plain matrix holds pixels or an embedding, and is not searched
_BATCH_DISTANCES = 2**17  # so many stay in a core's cache

_MIN_LABELS = 10
_MIN_LOG_ODDS = 3  # against chance, after a Bonferroni correction for the sets that were tried
_MAX_DISCRETE_VALUES = 12
# A leak may have a few errors of typing. Honest measurements often separate a few labels, so they
# are allowed fewer errors, and several together need many labels and no error.
_MAX_ERROR_IF_DISCRETE = 0.03
_MAX_ERROR_OF_MEASUREMENT = 0.01
_MIN_LABELS_FOR_MEASUREMENTS = 60
_MAX_SET = 3
_MAX_BINARY_SET = 12  # a one-hot encoding of the label


def leakage_search(
    data: Encoded, rows: np.ndarray, classes: np.ndarray
) -> Callable[[], list[Columns]]:
    """Copy some of these labeled rows, and return the search for columns that leak their labels."""
    # The seed is fixed, so that the finding depends on the data alone.
    kept = np.random.default_rng(0).permutation(len(rows))[:_MAX_LABELS]
    kept = kept[np.bincount(classes[kept])[classes[kept]] > 1]
    return partial(_find_leakage, data.encoder, data.x[rows[kept]], classes[kept])


def _find_leakage(encoder: Encoder, x: Any, classes: np.ndarray) -> list[Columns]:
    """Return all single columns that leak, or else one set of columns.

    Where most columns do it, the classes are just far apart, and nothing is returned.
    """
    if len(classes) < _MIN_LABELS or len(set(classes)) < 2:
        return []
    test = _LeakTest(_columns(encoder, x), classes)
    errors = test.errors_alone()
    singles: list[Columns] = [(name,) for name in errors if test.leaks((name,), errors[name])]
    if singles or len(errors) < 3 or not test.can_rule_out_chance(2):
        return singles if 2 * len(singles) <= len(errors) else []
    chosen = _forward_selection(test, sorted(errors, key=errors.__getitem__)[:_MAX_PAIRED_COLUMNS])
    if not 0 < len(chosen) < len(errors):
        return []
    return [tuple(name for name in test.columns if name in chosen)]


@dataclass(frozen=True)
class _LeakTest:
    columns: dict[str, np.ndarray]  # the labeled rows' values
    classes: np.ndarray

    @cached_property
    def _is_other_class(self) -> np.ndarray:
        return self.classes[:, None] != self.classes

    @cached_property
    def _log_odds(self) -> float:
        """Against chance. Nearest neighbours are often mutual: n labels make n / 2 guesses."""
        n = len(self.classes)
        return -n * math.log(np.bincount(self.classes).max() / n) / 2

    def _batches(self, count: int) -> list[slice]:
        step = max(1, _BATCH_DISTANCES // len(self.classes) ** 2)
        return [slice(start, start + step) for start in range(0, count, step)]

    def errors_alone(self) -> dict[str, float]:
        """Count the errors of each column by itself."""
        values = np.array(list(self.columns.values()))
        errors = []
        for batch in self._batches(len(values)):
            errors += self._errors(_sq_distances(values[batch]))
        return dict(zip(self.columns, errors, strict=True))

    def errors_with(self, base: np.ndarray, distances: np.ndarray) -> list[float]:
        """Count the errors of each of the distances, (k, n, n), when added to `base`, (n, n)."""
        batches = self._batches(len(distances))
        return [errors for batch in batches for errors in self._errors(base + distances[batch])]

    def _errors(self, distances: np.ndarray) -> list[float]:
        """Count the leave-one-out errors. A tie counts by the fraction of other classes in it.

        The distances are symmetric, so they are reduced along the axis on which NumPy is quickest.
        """
        is_nearest = distances == distances.min(axis=1, keepdims=True)
        n_nearest = is_nearest.view(np.uint8).sum(axis=1, dtype=np.uint8)
        is_nearest &= self._is_other_class
        n_wrong = is_nearest.view(np.uint8).sum(axis=1, dtype=np.uint8)
        return (n_wrong / n_nearest).sum(axis=1).tolist()

    def leaks(self, names: Columns, errors: float) -> bool:
        """Return whether so few errors on these columns show a leak."""
        n = len(self.classes)
        if errors > _MAX_ERROR_IF_DISCRETE * n or not self.can_rule_out_chance(len(names)):
            return False
        if self.have_few_values(names, max(_MAX_DISCRETE_VALUES, self.classes.max() + 1)):
            return True
        if len(names) == 1:
            return errors <= _MAX_ERROR_OF_MEASUREMENT * n
        return n >= _MIN_LABELS_FOR_MEASUREMENTS and errors == 0

    def can_rule_out_chance(self, size: int) -> bool:
        """Return whether there are labels enough to show that a set of this size leaks."""
        return self._log_odds >= _MIN_LOG_ODDS + size * math.log(len(self.columns))

    def have_few_values(self, names: Columns, most: int) -> bool:
        """Return whether none of the columns has more than `most` distinct values."""
        return all(len(np.unique(self.columns[name])) <= most for name in names)


def _forward_selection(test: _LeakTest, names: list[str]) -> Columns:
    """Start from the best pair, and add the best column until the set leaks. Empty if none does."""
    distances = _sq_distances(np.array([test.columns[name] for name in names]))
    chosen: Columns
    errors, chosen = min(
        (errors, (first, second))
        for i, first in enumerate(names, 1)
        for second, errors in zip(
            names[i:], test.errors_with(distances[i - 1], distances[i:]), strict=True
        )
    )
    max_size = min(_MAX_BINARY_SET, max(_MAX_SET, test.classes.max()))
    while not test.leaks(chosen, errors):
        options = [name for name in names if name not in chosen]
        if len(chosen) >= _MAX_SET:
            options = [name for name in options if test.have_few_values((name, *chosen), 2)]
        if not options or len(chosen) >= max_size:
            return ()
        total = distances[[names.index(name) for name in chosen]].sum(axis=0)
        errors_by_name = dict(zip(names, test.errors_with(total, distances), strict=True))
        errors, chosen = min((errors_by_name[name], (*chosen, name)) for name in options)
    return chosen


def _columns(encoder: Encoder, x: Any) -> dict[str, np.ndarray]:
    """Return numbers scaled from 0 to 1, and categories as whole numbers that lie two apart."""
    if x.ndim != 2 or (encoder.columns is None and x.shape[1] > _MAX_UNNAMED_COLUMNS):
        return {}
    if sp.issparse(x):  # a dense block is much quicker to take, but words would make too many
        x = x.toarray() if x.shape[1] <= _MAX_COLUMNS else sp.csc_array(x)
    if encoder.columns is None:
        spans = [(name, 1, "number") for name in encoder.feature_names]
    else:
        spans = [(c.name, c.n_features, c.kind) for c in encoder.columns if c.is_used]
    columns = {}
    start = 0
    for name, width, kind in spans[:_MAX_COLUMNS]:
        if kind in ("number", "date", "category"):
            block = x[:, start : start + width]
            block = block.toarray() if sp.issparse(block) else block
            if kind == "category":
                columns[name] = 2.0 * (block.argmax(axis=1) + block.any(axis=1))
            else:
                columns[name] = _scaled(block[:, 0])
        start += width
    return columns


def _scaled(values: np.ndarray) -> np.ndarray:
    """Average the ranks, which make ties, with the values themselves, which have outliers."""
    values = np.nan_to_num(values.astype(np.float64), nan=np.nanmin(values, initial=0) - 1)
    ranks = np.unique(values, return_inverse=True)[1]
    return (ranks / max(ranks.max(), 1) + (values - values.min()) / (np.ptp(values) or 1)) / 2


def _sq_distances(values: np.ndarray) -> np.ndarray:
    """Return (k, n, n) for k columns: at most 1, and infinite from a row to itself."""
    k, n = values.shape
    distances = np.empty((k, n, n), np.float32)
    np.subtract(values[:, :, None], values[:, None, :], out=distances)
    np.square(distances, out=distances)
    distances.clip(0, 1, out=distances)
    distances.reshape(k, n * n)[:, :: n + 1] = np.inf
    return distances


# Near-duplicates. Small clusters of them, such as a subject's, let held-out labels be looked up.

_MIN_LABELS_FOR_CLUSTERS = 12
_MIN_GRADED_COLUMNS = 4  # in fewer dimensions, chance alone makes such clusters
_K = 8
_GAP = 5.0  # the ratio of two successive squared distances that ends a cluster
_LINKS_WITHOUT_GAP = 4  # enough to join a row to a large component
# It matters if most labels in shared clusters agree there, and those are a quarter of all labels.
_MIN_AGREEMENT = 0.6
_MIN_FRACTION = 0.25


class Clusters(NamedTuple):
    """The nodes' clusters of near-duplicates."""

    of_node: np.ndarray  # (nodes,)
    sizes: np.ndarray  # (clusters,) in rows

    @classmethod
    def find(cls, rows: Matrix, neighbours: Neighbours, node_of_row: Tensor) -> "Clusters | None":
        """Return None where the rows have too few columns, or are too few, to tell."""
        if neighbours.indices.shape[1] < _K or _count_graded_columns(rows) < _MIN_GRADED_COLUMNS:
            return None
        copies = np.bincount(node_of_row.cpu().numpy())
        of_node = _components(neighbours, copies)
        return cls(of_node, np.bincount(of_node, copies))

    def are_small(self, n_classes: int) -> np.ndarray:
        """Mark the clusters of several rows that are well below a class in size."""
        return np.asarray((self.sizes > 1) & (self.sizes < self.sizes.sum() / (3 * n_classes)))

    def as_groups(self, labeled: LabeledSet) -> Tensor:
        """Return a group for each label on the nodes: its small cluster, or else one of its own."""
        clusters = self.of_node[labeled.indices.cpu().numpy()]
        own = len(self.sizes) + np.arange(len(labeled))
        groups = np.where(self.are_small(labeled.n_classes)[clusters], clusters, own)
        return labeled.indices.new_tensor(groups)


def near_duplicate_fraction(found: Clusters | None, labeled: LabeledSet) -> float:
    """Return the fraction of the labels whose cluster holds like labels, or 0 unless it matters."""
    if found is None or len(labeled) < _MIN_LABELS_FOR_CLUSTERS:
        return 0
    cluster, sizes = found
    is_small = found.are_small(labeled.n_classes)
    if sizes[is_small].sum() < sizes.sum() / 2:
        return 0

    clusters = cluster[labeled.indices.cpu().numpy()]
    pairs = clusters * labeled.n_classes + labeled.classes.cpu().numpy()
    _, pair, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    labels_in_cluster = np.bincount(clusters)[clusters]
    is_shared = is_small[clusters] & (labels_in_cluster > 1)
    agrees = is_shared & (pair_sizes[pair] == labels_in_cluster)
    matters = agrees.sum() >= max(_MIN_AGREEMENT * is_shared.sum(), _MIN_FRACTION * len(labeled))
    return float(agrees.mean()) if matters else 0


def _components(found: Neighbours, copies: np.ndarray) -> np.ndarray:
    """Link each node to its neighbours before the widest gap, and return its component."""
    n = len(copies)
    neighbours, distances = (part[:, :_K].cpu().numpy() for part in found[:2])
    gaps = distances[:, 1:] / distances[:, :-1].clip(min=1e-30)
    links = np.where(gaps.max(axis=1) > _GAP, 1 + gaps.argmax(axis=1), _LINKS_WITHOUT_GAP)
    heads, ranks = np.nonzero(np.arange(_K) < np.where(copies > 1, 0, links)[:, None])
    edges = sp.coo_array((np.ones(len(heads)), (heads, neighbours[heads, ranks])), shape=(n, n))
    return connected_components(edges, directed=False)[1]


def _count_graded_columns(rows: Matrix) -> int:
    """Count the columns with more than a few values. Categories make clusters of their own."""
    if rows.is_sparse:
        return rows.n_features
    ordered = rows.values[:200, :2000].sort(0).values
    return int(((ordered.diff(dim=0) != 0).sum(0) > 5).sum())
