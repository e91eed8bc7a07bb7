"""Several views of standardised rows, and the training rows' nodes in each.

Which view suits the classes is not known beforehand. Their names are stored in model files:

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

from dagefast.encode.standardize import (
    MIN_FEATURES_TO_NORMALIZE,
    FeatureTransform,
    Standardizer,
    normalize_rows,
)
from dagefast.encode.statistics import PCA
from dagefast.graph.classifier import GraphClassifier
from dagefast.graph.knn_graph import NeighbourIndex, QueryEdges
from dagefast.matrix import Matrix, PackedMatrix
from dagefast.store.schema import stored

GraphView = Literal["plain", "shaped", "whitened", "learned"]
FeatureView = Literal["narrow", "whitened"]

# Principal components: for the models without a graph, and for the whitened graph, whose distances
# more of them would blur.
RANK = 128
_GRAPH_RANK = 40
_BLOCK_ROWS = 8192


@stored
@dataclass(frozen=True)
class ViewTransformer:
    """Computes the views of standardised rows, but for the learned one."""

    plain: FeatureTransform
    shaped: FeatureTransform | None  # None: the shaped view is the plain one
    pca: PCA  # of the plain view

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
        is_narrow = not rows.is_sparse and rows.n_features <= RANK
        narrow = shaped.values if is_narrow else components
        return (
            {"plain": plain, "shaped": shaped, "whitened": self._whitened(components, _GRAPH_RANK)},
            {"narrow": narrow, "whitened": self._whitened(components, RANK).values},
        )

    def whitened_features(self, standardizer: Standardizer, x: Any) -> Tensor:
        """Return those features alone for encoded rows, which are never copied whole."""
        spans = (slice(start, start + _BLOCK_ROWS) for start in range(0, x.shape[0], _BLOCK_ROWS))
        blocks = (standardizer.transform(x[span]).to(self.pca.means.device) for span in spans)
        return torch.cat([self._whitened(self.pca(self.plain(b)), RANK).values for b in blocks])

    def _whitened(self, components: Tensor, rank: int) -> Matrix:
        # All the way to whitening, the weak components' noise would count as much as the signal.
        scaled = components[:, :rank] / self.pca.deviations[:rank].sqrt()
        part = Matrix(scaled, scaled.shape[1])
        return normalize_rows(part) if part.n_features >= MIN_FEATURES_TO_NORMALIZE else part


@dataclass(frozen=True)
class QueryViews:
    """New rows in each view, with their edges to the nodes."""

    rows: dict[GraphView, Matrix]
    edges: dict[GraphView, QueryEdges]
    features: dict[FeatureView, Tensor]


@stored
@dataclass(frozen=True)
class NodeViews:
    """The nodes of a fit in each view, to which new rows are linked.

    A model file holds the standardised nodes alone, and `load` derives their views again.
    """

    standardizer: Standardizer
    transformer: ViewTransformer
    indexes: dict[GraphView, NeighbourIndex]  # by the canonical views, without the learned one
    learned: GraphClassifier
    nodes: Matrix | None  # standardised; None where only their views are known

    @property
    def device(self) -> torch.device:
        """Where the nodes are."""
        return self.learned.reached.device

    def index(self, view: GraphView) -> NeighbourIndex:
        """Return the nodes in one view."""
        if view == "learned":
            return self.learned.index
        return self.indexes[self.transformer.canonical(view)]

    def transform(self, x: Any) -> tuple[dict[GraphView, Matrix], dict[FeatureView, Tensor]]:
        """Return encoded rows in each view, the learned one too."""
        rows = self.standardizer.transform(x).to(self.device)
        in_view, features = self.transformer(rows)
        return in_view | {"learned": self.learned.transform(rows)}, features

    def query(self, x: Any, dtype: torch.dtype) -> QueryViews:
        """Link encoded rows to the nodes in each view, and give their features in `dtype`."""
        in_view, features = self.transform(x)
        found = {view: self.index(view).query(in_view[view]) for view in self._distinct_views}
        edges = {view: found[self.transformer.canonical(view)] for view in in_view}
        features = {view: own.to(dtype) for view, own in features.items()}
        return QueryViews(in_view, edges, features)

    def to_fields(self) -> dict[str, Any]:
        """Return what a model file holds."""
        if self.nodes is None:
            return vars(self)
        no_rows = Matrix(self.nodes.values.new_empty(0, 0), 0)
        stripped = self._with_rows(dict.fromkeys(self._distinct_views, no_rows))
        transformer = replace(self.transformer, pca=self.transformer.pca.in_dual_form())
        return vars(stripped) | {"transformer": transformer, "nodes": PackedMatrix.pack(self.nodes)}

    @classmethod
    def from_fields(cls, fields: dict[str, Any], supplied: dict[str, Any]) -> "NodeViews":
        """Undo `to_fields`."""
        views = cls(**fields)
        if views.nodes is None:
            return views
        transformer = views.transformer
        if transformer.pca.dual is not None:
            pca = transformer.pca.in_primal_form(transformer.plain(views.nodes))
            views = replace(views, transformer=replace(transformer, pca=pca))
        assert views.nodes is not None
        in_view = views.transformer(views.nodes)[0]
        return views._with_rows(in_view | {"learned": views.learned.transform(views.nodes)})

    @property
    def _distinct_views(self) -> list[GraphView]:
        return [*self.indexes, "learned"]

    def _with_rows(self, rows: dict[GraphView, Matrix]) -> "NodeViews":
        indexes = {
            view: replace(self.index(view), rows=rows[view]) for view in self._distinct_views
        }
        learned = replace(self.learned, index=indexes.pop("learned"))
        return replace(self, indexes=indexes, learned=learned)
