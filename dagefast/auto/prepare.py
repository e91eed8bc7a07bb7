"""The work that a fit does before it looks at the labels, and the labels' place in it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.candidates import CANDIDATES
from dagefast.auto.given_graph import SmoothedRows
from dagefast.auto.multi_view import TrainingViews
from dagefast.auto.recipe import Recipe
from dagefast.auto.row_map import RowMap
from dagefast.core.labeled import CrossValidation, LabeledSet, Subsample, subsample
from dagefast.diagnostics.leakage import Clusters
from dagefast.diagnostics.novelty import OutlierDetector
from dagefast.encode.scaling import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.graph.classifier import ConfiguredGraph, deduplicate
from dagefast.matrix import Matrix
from dagefast.pglearn.starts import likeliest_start
from dagefast.pglearn.trial import TrialConfig
from dagefast.store.schema import stored
from dagefast.utils.system import require_memory

_BYTES_PER_PROBABILITY = 20  # of one candidate
_BYTES_PER_FEATURE = 3000  # for the principal components
_SAMPLE_STREAM = 2  # with the fit's seed, it seeds the sample


def draw_sample(n: int, labeled_rows: LabeledSet, recipe: Recipe, seed: int) -> Subsample:
    """Take all rows or, where they are many, a sample that keeps the labels."""
    c = labeled_rows.n_classes
    size = max(recipe.sample_probabilities // c, recipe.min_sample_rows_per_class * c)
    size = min(recipe.sample_rows, size)
    rng = np.random.default_rng([seed, _SAMPLE_STREAM])
    return subsample(n, labeled_rows, size if n > 2 * size else None, rng)


def require_memory_for(n_sampled: int, n_features: int, c: int) -> None:
    """Raise an error unless the candidates fit into the memory that is free."""
    for_candidates = _BYTES_PER_PROBABILITY * len(CANDIDATES) * n_sampled * c
    require_memory(
        for_candidates + _BYTES_PER_FEATURE * n_features,
        f"a fit on {n_features:,} features in {c:,} classes",
    )


@stored("TrainingNodes")
@dataclass(frozen=True)
class TrainingNodes:
    """The distinct rows of the sample, standardised."""

    standardizer: Standardizer
    rows: Matrix
    node_of_row: Tensor  # for each row of the sample

    @classmethod
    def from_sample(cls, x: Any, common_unit: bool, sample: Subsample) -> "TrainingNodes":
        """Standardise by all rows of x, on the device that the labels are on."""
        standardizer = Standardizer.fit(x, common_unit)
        sampled = x if sample.rows is None else x[sample.rows.cpu().numpy()]
        rows = standardizer.transform(sampled).to(sample.has_label.device)
        return cls(standardizer, *deduplicate(rows))


@dataclass(frozen=True)
class Prepared:
    """The nodes with their views and graphs, which serve for any labels."""

    recipe: Recipe
    seed: int
    nodes: TrainingNodes
    statistics: FeatureStatistics
    views: TrainingViews
    start: TrialConfig  # the one of PG-Learn's starts that serves where no graph is learned
    start_graph: ConfiguredGraph
    clusters: Clusters | None  # of near-duplicates
    outliers: tuple[OutlierDetector, Tensor]  # with the nodes' scores
    smoothed: SmoothedRows | None = None  # over a given graph

    @property
    def is_table(self) -> bool:
        """Whether single columns have a meaning, as words, pixels and embeddings' do not."""
        rows, recipe = self.nodes.rows, self.recipe
        if not self.statistics.common_unit:
            return True
        if not rows.is_sparse:
            return rows.n_features <= recipe.max_table_columns
        has_words = self.nodes.standardizer.common_unit or self.statistics.count_unit is not None
        return not has_words and rows.n_features <= recipe.max_sparse_table_columns

    @property
    def balance(self) -> float:
        """How firmly a candidate's class proportions are drawn to the priors."""
        return self.recipe.balance if self.statistics.common_unit else self.recipe.balance_in_tables


def prepare(nodes: TrainingNodes, recipe: Recipe, seed: int) -> Prepared:
    """Build the nodes' views and graphs."""
    statistics = FeatureStatistics.fit(nodes.rows, nodes.standardizer, seed)
    views = TrainingViews.fit(statistics, recipe.k, recipe.affinity)
    config = likeliest_start(statistics)
    graph = ConfiguredGraph.build(nodes.rows, config, "exact", views.neighbours.values())
    plain_rows = views.graphs["plain"].index.rows
    clusters = Clusters.find(plain_rows, views.neighbours["plain"], nodes.node_of_row)
    outliers = OutlierDetector.fit(
        views.features["narrow"],
        views.graphs["plain"].index.radii,
        views.neighbours["plain"].indices,
    )
    return Prepared(recipe, seed, nodes, statistics, views, config, graph, clusters, outliers)


class Assumed(NamedTuple):
    """Labels that the user has not given, which no estimate may count."""

    is_assumed: Tensor  # (labels,)
    are_held_out: bool  # for the stacking weights


@dataclass(frozen=True)
class Supervision:
    """One set of labels, on the rows and on the nodes."""

    labeled_rows: LabeledSet
    row_map: RowMap
    validation: CrossValidation  # of the sample's labels, on the nodes
    priors: Tensor  # (c,) float32: given, or a first estimate
    assumed: Assumed | None = None
    name_proba: Tensor | None = None  # (nodes, c) by the likeness to the classes' names

    @property
    def is_given(self) -> Tensor:
        """Which of the labels on the rows are the user's own."""
        if self.assumed is None:
            return torch.ones_like(self.labeled_rows.classes, dtype=torch.bool)
        return ~self.assumed.is_assumed
