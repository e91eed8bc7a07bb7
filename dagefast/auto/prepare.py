"""The work that needs no label, and what a fit keeps of it in memory for `update`.

A *row* is a row of X. The *sample* is the rows that most learners are fitted on: all of them,
unless they are many. A *node* is a distinct row of the sample.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.auto.settings import Recipe
from dagefast.core.context import Mapper, Progress
from dagefast.core.guesses import Guesses
from dagefast.core.labeled import UNASSIGNED, CrossValidation, LabeledSet
from dagefast.core.labels import UNLABELED, Labels, index_of
from dagefast.diagnostics.calibration import Prediction
from dagefast.diagnostics.leakage import Clusters
from dagefast.diagnostics.novelty import OutlierDetector
from dagefast.diagnostics.suggestions import MAX_ROWS, Facilities, fill_up, first_rows
from dagefast.encode.columns import UNINFORMATIVE
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix, check_input
from dagefast.encode.standardize import MIN_FEATURES_TO_NORMALIZE, FeatureTransform, Standardizer
from dagefast.encode.statistics import PCA, FeatureStatistics
from dagefast.exceptions import InputError
from dagefast.graph.classifier import deduplicate
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.graph.neighbours import Neighbours, nearest_rows
from dagefast.matrix import Matrix
from dagefast.model.model import FitInputs, Model
from dagefast.model.predictors import GraphProjection
from dagefast.model.views import RANK, FeatureView, GraphView, ViewTransformer

_CELLS_TO_INSPECT = 100_000
# Dense counts have few binary columns, at least a tenth of zeros, and a largest value far above the
# median one that is not zero.
_MAX_BINARY_FRACTION = 0.25
_MAX_FILLED_FRACTION = 0.9
_HEAVY_TAIL = 20.0


@dataclass(frozen=True)
class Nodes:
    """The distinct rows of the sample, standardised."""

    standardizer: Standardizer
    rows: Matrix
    sample_rows: Tensor  # (sample,) the row of each
    sample_nodes: Tensor  # (sample,) the node of each

    @classmethod
    def of(cls, data: Encoded, sample_rows: Tensor | None, device: torch.device) -> "Nodes":
        """Standardise the sample, and merge its identical rows. None is all rows."""
        x = as_matrix(data.x)
        if sample_rows is None:
            sample_rows = torch.arange(len(data), device=device)
        else:
            x = x[sample_rows.cpu().numpy()]
        standardizer = Standardizer.fit(x, data.encoder.common_unit)
        rows, sample_nodes = deduplicate(standardizer.transform(x).to(device))
        return cls(standardizer, rows, sample_rows, sample_nodes)

    def from_rows(self, values: Tensor) -> Tensor:
        """Return each node's value, from those of all rows."""
        out = values.new_empty(len(self.rows), *values.shape[1:])
        out[self.sample_nodes] = values[self.sample_rows]
        return out


@dataclass(frozen=True)
class Prepared:
    """The nodes in each view, with the graphs that all learners, folds and updates share."""

    nodes: Nodes
    statistics: FeatureStatistics
    is_table: bool
    transformer: ViewTransformer
    features: dict[FeatureView, Tensor]
    neighbours: dict[GraphView, Neighbours]  # by the canonical views
    graphs: dict[GraphView, WeightedGraph]
    clusters: Clusters | None  # of near-duplicates
    outliers: tuple[OutlierDetector, Tensor]  # with the nodes' scores
    memo: dict[str, Any]  # for other work that needs no label, such as a learner's own

    @property
    def is_mixed_table(self) -> bool:
        """Whether the columns have units of their own, or most are categories."""
        stats = self.statistics
        return self.is_table and (not stats.common_unit or stats.binary_fraction > 1 / 2)


def prepare(nodes: Nodes, recipe: Recipe, seed: int) -> Prepared:
    """Compute the nodes' views, and make one neighbour search for each distinct view."""
    statistics = FeatureStatistics.fit(nodes.rows, nodes.standardizer, seed)
    transformer = fit_views(statistics)
    rows, features = transformer(nodes.rows)
    distinct = dict.fromkeys(map(transformer.canonical, rows))
    found = {view: nearest_rows(rows[view], None, recipe.k, "exact") for view in distinct}
    built = {v: WeightedGraph.from_neighbours(rows[v], found[v], recipe.affinity) for v in distinct}
    radii = built["plain"].index.radii
    return Prepared(
        nodes=nodes,
        statistics=statistics,
        is_table=is_table(statistics, nodes.standardizer, recipe),
        transformer=transformer,
        features=features,
        neighbours=found,
        graphs={view: built[transformer.canonical(view)] for view in rows},
        clusters=Clusters.find(rows["plain"], found["plain"], nodes.sample_nodes),
        outliers=OutlierDetector.fit(features["narrow"], radii, found["plain"].indices),
        memo={},
    )


def first_rows_to_label(data: Encoded, count: int, seed: int) -> np.ndarray:
    """Choose rows that are spread over the whitened view, before any row has a label."""
    readable = np.setdiff1d(np.arange(len(data)), list(data.image_errors))
    if len(readable) == 0:
        raise InputError("none of the images can be read")
    shuffled = np.random.default_rng(seed).permutation(readable)
    sample = np.sort(shuffled[:MAX_ROWS])
    nodes = Nodes.of(data, torch.from_numpy(sample), torch.device("cpu"))
    transformer = fit_views(FeatureStatistics.fit(nodes.rows, nodes.standardizer, seed))
    whitened = transformer(nodes.rows)[0]["whitened"]
    chosen = Facilities.of(whitened, seed).select(count, nodes.sample_nodes.bincount())
    return fill_up(first_rows(sample, nodes.sample_nodes.numpy())[chosen], shuffled, count)


def fit_views(statistics: FeatureStatistics) -> ViewTransformer:
    """Choose the transforms by the kind of data that the statistics show."""
    plain, shaped = _choose_transforms(statistics)
    return ViewTransformer(plain, shaped, PCA.fit(plain(statistics.rows), RANK, statistics.seed))


def is_table(stats: FeatureStatistics, standardizer: Standardizer, recipe: Recipe) -> bool:
    """Return whether single columns have a meaning, as words, pixels and embeddings' do not."""
    if not stats.common_unit:
        return True
    if not stats.rows.is_sparse:
        return stats.rows.n_features <= recipe.max_table_columns
    has_words = standardizer.common_unit or stats.count_unit is not None
    return not has_words and stats.rows.n_features <= recipe.max_sparse_table_columns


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
    if rows.is_sparse or rows.n_features < MIN_FEATURES_TO_NORMALIZE:
        return None
    if stats.binary_fraction > _MAX_BINARY_FRACTION:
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


# What is kept for `update`.

_MAX_CHECKED_VALUES = 2**22


@dataclass(frozen=True)
class Learned:
    """What the slow learners have kept, and from which labels and folds."""

    kept: dict[str, Any]  # as in `Problem`
    classes: Tensor  # (rows,) UNLABELED where a row had no label
    folds: Tensor  # (rows,) UNASSIGNED where neither a row nor its group had one

    @classmethod
    def note(cls, kept: dict[str, Any], validation: CrossValidation, groups: Tensor) -> "Learned":
        """Take the labels on the rows. `groups` has a number for each row."""
        labeled, groups = validation.labeled, groups.to(validation.folds)
        fold_of_group = groups.new_full((int(groups.max()) + 1,), UNASSIGNED)
        fold_of_group[groups[labeled.indices]] = validation.folds
        return cls(kept, labeled.codes(len(groups)), fold_of_group[groups])

    def changed_fraction(self, labeled: LabeledSet) -> float:
        """Return the labels that were added, changed or removed since, over those of that time."""
        is_changed = labeled.codes(len(self.classes)) != self.classes
        return float(is_changed.sum() / (self.classes != UNLABELED).sum())


@dataclass(frozen=True)
class AllRows:
    """The graph of all rows, or of as many as the memory allows."""

    projection: GraphProjection
    graph: WeightedGraph
    node_of_row: Tensor  # (rows,) -1 where a row is not in the graph


class OtherRows(Protocol):
    """All rows, where a fit holds only some, which `dagefast.cluster` has gathered."""

    @property
    def held(self) -> np.ndarray:
        """The numbers of the fit's own rows."""

    @property
    def labels(self) -> Labels:
        """Those of all rows."""

    @property
    def guesses(self) -> Guesses | None:
        """Likewise."""

    @property
    def n_rows(self) -> int:
        """The number of all rows."""

    @property
    def typical(self) -> np.ndarray:
        """Some of the fit's own rows that are a uniform sample of all."""

    @property
    def mapper(self) -> Mapper:
        """What runs tasks."""

    def project(
        self, function: Callable[[Any], Matrix], count: int, progress: Progress
    ) -> list[Matrix]:
        """Apply the function to the encoded matrix of at most `count` random other rows."""

    def label(self, model: Model, progress: Progress) -> Prediction:
        """Predict all rows, as new ones."""


class _Table(NamedTuple):
    """A frame with a text beside other columns, of which the labels decide how far each counts."""

    frame: pd.DataFrame
    n_labels: int  # when that was last decided


@dataclass(frozen=True)
class TrainingRows:
    """The rows of a fit, and the work on them that need not be done again."""

    n_rows: int
    inputs: FitInputs
    data: Encoded | None = None  # None once the model was stored, or its X overwritten
    checksum: int | None = None  # of `data`
    table: _Table | None = None
    index: pd.Index | None = None  # of X, which a later y must not have in another order
    # These are None after a sample, since other labels make another.
    nodes: Nodes | None = None
    prepared: Prepared | None = None
    learned: Learned | None = None
    all_rows: AllRows | None = None  # and this is only there after one
    others: OtherRows | None = None  # where `data` is but a sample of the rows on a cluster

    @classmethod
    def of(cls, X: Any, data: Encoded, labels: Labels, inputs: FitInputs) -> "TrainingRows":
        """Take a user's X, and the same rows encoded."""
        columns, table = data.encoder.columns or [], None
        has_text = any(column.has_terms or column.kind == UNINFORMATIVE for column in columns)
        if has_text and len(columns) > 1 and not isinstance(X, Encoded):
            table = _Table(check_input(X).copy(), int(labels.counts.sum()))
        return cls(len(data), inputs, data, _checksum(data), table, index_of(X))

    @classmethod
    def of_stored(cls, model: Model) -> "TrainingRows":
        """Take what a model that was saved or pickled holds of its rows."""
        n, views, nodes = len(model.novelty), model.ensemble.views, None
        if views.nodes is not None and len(model.needs.sample_nodes) == n:
            node_of_row = torch.from_numpy(model.needs.sample_nodes).to(views.device)
            rows = torch.arange(n, device=views.device)
            nodes = Nodes(views.standardizer, views.nodes, rows, node_of_row)
        return cls(n, model.inputs, nodes=nodes)

    def own(self, labels: Labels) -> Labels:
        """Return the labels of these rows, from those of all."""
        return replace(labels, codes=labels.codes[self.others.held]) if self.others else labels

    def if_unchanged(self) -> "TrainingRows":
        """Return the same without `data`, as a stored model has them, if that was overwritten."""
        is_changed = self.data is not None and _checksum(self.data) != self.checksum
        return replace(self, data=None, table=None, all_rows=None) if is_changed else self

    def encoded_anew(
        self, labels: Labels, growth: float, encode: Callable[[pd.DataFrame, Labels], Encoded]
    ) -> "TrainingRows":
        """Judge a table's texts again, once its labels have grown by the fraction `growth`."""
        table, count = self.table, int(labels.counts.sum())
        if self.data is None or table is None or count < (1 + growth) * table.n_labels:
            return self
        data, table = encode(table.frame, labels), table._replace(n_labels=count)
        old, new = (
            [(c.kind, c.weight) for c in d.encoder.columns or []] for d in (self.data, data)
        )
        if old == new:
            return replace(self, table=table)
        return TrainingRows(self.n_rows, self.inputs, data, _checksum(data), table, self.index)


def _checksum(data: Encoded) -> int:
    """Return a checksum of the rows, or of evenly spaced ones. They may be the user's own array."""
    values: Any = data.x.data if sp.issparse(data.x) else data.x
    if isinstance(values, Tensor):
        values = values.cpu().numpy()
    return zlib.crc32(values[:: 1 + values.size // _MAX_CHECKED_VALUES].tobytes())
