"""Several views of standardised rows. Which of them suits the classes is not known beforehand.

The views' names are stored in model files:

    plain      the rows in their own units, or standardised
    shaped     the same with long rows or large values tamed: at unit length, or on a log scale
    whitened   the plain view's leading principal components, half way to whitened
    narrow     a dense matrix of few columns: the shaped rows, or else the principal components
    learned    the rows as PG-Learn's graph measures them
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from dagefast.encode.scaling import (
    MIN_FEATURES_TO_NORMALIZE,
    FeatureTransform,
    Standardizer,
    normalize_rows,
)
from dagefast.encode.statistics import PCA, FeatureStatistics
from dagefast.graph.knn_graph import QueryEdges, RBFAffinity, WeightedGraph
from dagefast.graph.neighbours import Neighbours, nearest_rows
from dagefast.matrix import Matrix
from dagefast.store.schema import stored

GraphView = Literal["plain", "shaped", "whitened", "learned"]
FeatureView = Literal["narrow", "whitened"]

# Principal components: for the models without a graph, and for the whitened graph, whose distances
# more of them would blur.
_RANK = 128
_GRAPH_RANK = 40
_BLOCK_ROWS = 8192

_CELLS_TO_INSPECT = 100_000
# Dense counts have few binary columns, at least a tenth of zeros, and a largest value far above the
# median one that is not zero.
_MAX_BINARY_FRACTION = 0.25
_MAX_FILLED_FRACTION = 0.9
_HEAVY_TAIL = 20.0


@stored("Views", pca="projection")
@dataclass(frozen=True)
class ViewTransformer:
    """Computes the views of standardised rows."""

    plain: FeatureTransform
    shaped: FeatureTransform | None  # None: the shaped view is the plain one
    pca: PCA  # of the plain view

    @classmethod
    def fit(cls, statistics: FeatureStatistics) -> "ViewTransformer":
        """Choose the transforms by the kind of data that the statistics show."""
        plain, shaped = _choose_transforms(statistics)
        return cls(plain, shaped, PCA.fit(plain(statistics.rows), _RANK, statistics.seed))

    @property
    def names(self) -> dict[str, str]:
        """How the plain and the shaped view are described to users."""
        return {"plain": self.plain.name, "shaped": (self.shaped or self.plain).name}

    def canonical(self, view: GraphView) -> GraphView:
        """Return one name for two views that are the same, so that no work is done twice."""
        return "plain" if view == "shaped" and self.shaped is None else view

    def __call__(self, rows: Matrix) -> tuple[dict[GraphView, Matrix], dict[FeatureView, Tensor]]:
        """Return the rows for each graph, and the dense features for the other models."""
        plain = self.plain(rows)
        shaped = plain if self.shaped is None else self.shaped(rows)
        components = self.pca(plain)
        is_narrow = not rows.is_sparse and rows.n_features <= _RANK
        narrow = shaped.values if is_narrow else components
        return (
            {"plain": plain, "shaped": shaped, "whitened": self._whitened(components, _GRAPH_RANK)},
            {"narrow": narrow, "whitened": self._whitened(components, _RANK).values},
        )

    def whitened_features(self, standardizer: Standardizer, x: Any) -> Tensor:
        """Return those features alone for encoded rows, which are never copied whole."""
        spans = (slice(start, start + _BLOCK_ROWS) for start in range(0, x.shape[0], _BLOCK_ROWS))
        blocks = (standardizer.transform(x[span]).to(self.pca.means.device) for span in spans)
        return torch.cat([self._whitened(self.pca(self.plain(b)), _RANK).values for b in blocks])

    def _whitened(self, components: Tensor, rank: int) -> Matrix:
        # All the way to whitening, the weak components' noise would count as much as the signal.
        scaled = components[:, :rank] / self.pca.deviations[:rank].sqrt()
        part = Matrix(scaled, scaled.shape[1])
        return normalize_rows(part) if part.n_features >= MIN_FEATURES_TO_NORMALIZE else part


@dataclass(frozen=True)
class TrainingViews:
    """The nodes of a fit in each view, with the graphs that all candidates and folds share."""

    transformer: ViewTransformer
    neighbours: dict[GraphView, Neighbours]
    graphs: dict[GraphView, WeightedGraph]
    features: dict[FeatureView, Tensor]

    @classmethod
    def fit(cls, statistics: FeatureStatistics, k: int, affinity: RBFAffinity) -> "TrainingViews":
        """Make one neighbour search for each distinct view."""
        transformer = ViewTransformer.fit(statistics)
        rows, features = transformer(statistics.rows)
        distinct = dict.fromkeys(map(transformer.canonical, rows))
        found = {view: nearest_rows(rows[view], None, k, "exact") for view in distinct}
        built = {
            view: WeightedGraph.from_neighbours(rows[view], found[view], affinity)
            for view in distinct
        }
        graphs = {view: built[transformer.canonical(view)] for view in rows}
        return cls(transformer, found, graphs, features)


@dataclass(frozen=True)
class QueryViews:
    """New rows in each view, with their edges to the fitted nodes."""

    rows: dict[GraphView, Matrix]
    edges: dict[GraphView, QueryEdges]
    features: dict[FeatureView, Tensor]


def _choose_transforms(
    stats: FeatureStatistics,
) -> tuple[FeatureTransform, FeatureTransform | None]:
    rows = stats.rows
    standardized = FeatureTransform("standardised", stats.unit_variance.sqrt())
    if log_counts := _as_log_counts(stats):
        return log_counts, replace(
            log_counts, name="as log counts at unit length", unit_length=True
        )
    if not stats.common_unit:
        ones = torch.ones_like(stats.raw_variance)
        log_scale = FeatureTransform("on a log scale", ones, logarithm=True)
        logs = log_scale(rows)
        variances = logs.squared().column_sums() / len(rows) - (logs.column_sums() / len(rows)) ** 2
        after = standardized.before / variances.clamp(min=1e-6).sqrt()
        return standardized, replace(log_scale, after=after)
    if rows.is_sparse:
        return _as_texts(stats), None
    plain = FeatureTransform("as given", (stats.raw_variance * stats.signal_weight).sqrt())
    if rows.n_features < MIN_FEATURES_TO_NORMALIZE:
        return plain, standardized
    return plain, replace(plain, name="at unit length", origin=stats.origin, unit_length=True)


def _as_log_counts(stats: FeatureStatistics) -> FeatureTransform | None:
    """Recognise many dense columns of amounts: often zero, never negative, with a heavy tail."""
    rows = stats.rows
    binary_fraction = (stats.unit_variance < 1)[stats.raw_variance > 0].float().mean()
    if rows.is_sparse or rows.n_features < MIN_FEATURES_TO_NORMALIZE:
        return None
    if binary_fraction > _MAX_BINARY_FRACTION:
        return None
    raw = FeatureTransform("as log counts", stats.raw_variance.sqrt(), stats.origin)
    cells = raw(rows.evenly_spaced(1 + _CELLS_TO_INSPECT // rows.n_features)).values.flatten()
    amounts = cells[cells.abs() > 1e-6 * cells.abs().max()]  # the rest is the rounding of zeros
    if not 0 < len(amounts) < _MAX_FILLED_FRACTION * len(cells) or amounts.min() < 0:
        return None
    if amounts.max() < _HEAVY_TAIL * amounts.median():
        return None
    return replace(raw, before=raw.before / amounts.median(), logarithm=True)


def _as_texts(stats: FeatureStatistics) -> FeatureTransform:
    """Turn sparse counts into TF-IDF. Other sparse values have been weighted already."""
    scale = stats.raw_variance.sqrt()
    if stats.count_unit is None:
        return FeatureTransform("at unit length", scale, unit_length=True)
    return FeatureTransform(
        "as TF-IDF", scale / stats.count_unit, logarithm=True, after=stats.idf, unit_length=True
    )
