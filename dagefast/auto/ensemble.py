"""The fitted ensemble, and its prediction for new rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from string import Template
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dagefast.auto.candidates.protocol import Predictor
from dagefast.auto.dage_stage import DAGEStage
from dagefast.auto.full_graph import FullGraphStage, FullGraphView, rows_in_view
from dagefast.auto.given_graph import GivenGraphStage
from dagefast.auto.multi_view import FeatureView, GraphView, QueryViews, ViewTransformer
from dagefast.auto.stacking import LogitScaler, centred_logits
from dagefast.auto.user_stage import UserStage
from dagefast.core.context import FitContext, Progress, no_progress, thread_pool
from dagefast.diagnostics.novelty import NoveltyDetector
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.encode.scaling import Standardizer
from dagefast.exceptions import InputError
from dagefast.graph.adjacency import SelfLoopGraph, check_graph
from dagefast.graph.classifier import GraphClassifier
from dagefast.graph.knn_graph import NeighbourIndex
from dagefast.graph.neighbours import recall
from dagefast.matrix import Matrix
from dagefast.ops.runtime.devices import kernel_threads
from dagefast.store.schema import stored

# Novelty is scored on the graphs of these views, and isolation on that of the plain one.
NOVELTY_VIEWS: tuple[GraphView, ...] = ("shaped", "whitened")

_BLOCK_ROWS = 8192
_BLOCK_PROBABILITIES = 2**18
# Narrow rows take larger blocks on a GPU, where each block costs hundreds of launches.
_BLOCK_VALUES_ON_GPU = 2**22
# Rows outside a sample share one search for so many nodes among the views in which, for so many
# rows, that finds this fraction of the nearest. The rest are the farthest, and weigh least.
_CANDIDATES, _PROBES, _MIN_RECALL = 24, 256, 0.8


class RawPrediction(NamedTuple):
    """A prediction before calibration."""

    logits: Tensor  # (rows, c)
    reached: Tensor  # (rows,) whether a path leads to a label
    novelty: Tensor  # (rows,)


@stored("Committee", indexes="nodes", pglearn="learned", predictors="members")
@dataclass(frozen=True)
class BaseEnsemble:
    """The fitted candidates, and their stacking weights."""

    views: ViewTransformer
    indexes: dict[GraphView, NeighbourIndex]
    pglearn: GraphClassifier
    predictors: dict[str, tuple[Predictor, LogitScaler]]  # by the candidates' keys
    titles: dict[str, str]  # by the same keys
    weights: Tensor  # (predictors,)

    def transform(
        self, rows: Matrix, dtype: torch.dtype, ranked: Collection[GraphView] = ()
    ) -> QueryViews:
        """Link standardised rows to the nodes of each graph, and give their features in `dtype`.

        The `ranked` views make no search of their own: they rank the whitened view's nearest nodes.
        """
        in_view, features = self.in_views(rows)
        candidates = self._candidates(in_view) if ranked else None
        found = {
            view: index.query(in_view[view], candidates if view in ranked else None)
            for view, index in self._distinct_indexes.items()
        }
        edges = {view: found[self.views.canonical(view)] for view in in_view}
        return QueryViews(in_view, edges, {view: x.to(dtype) for view, x in features.items()})

    def views_to_rank(self, probes: Matrix) -> list[GraphView]:
        """Return the views in which ranking finds most neighbours of these standardised rows."""
        in_view, _ = self.in_views(probes)
        candidates = self._candidates(in_view)
        views = [
            view
            for view, index in self._distinct_indexes.items()
            if recall(candidates, index.nearest(in_view[view], index.k).indices) >= _MIN_RECALL
        ]
        return views if len(views) > 1 else []  # the whitened view alone saves nothing

    def logits(self, rows: QueryViews) -> Tensor:
        """Return the weighted sum of the candidates' logits, in the features' precision."""
        dtype = rows.features["narrow"].dtype
        factors, weights = (each.to(dtype) for each in self._factors_and_weights)
        proba = [predictor(rows).T.to(dtype) for predictor, _ in self.predictors.values()]
        return centred_logits(torch.stack(proba), factors).mul_(weights).sum(0).T

    def in_views(self, rows: Matrix) -> tuple[dict[GraphView, Matrix], dict[FeatureView, Tensor]]:
        """Return standardised rows in each view, the learned graph's too."""
        in_view, features = self.views(rows)
        return in_view | {"learned": self.pglearn.transform(rows)}, features

    def _candidates(self, in_view: dict[GraphView, Matrix]) -> Tensor:
        return self.indexes["whitened"].nearest(in_view["whitened"], _CANDIDATES).indices

    @property
    def _distinct_indexes(self) -> dict[GraphView, NeighbourIndex]:
        distinct = {view: self.indexes[view] for view in map(self.views.canonical, self.indexes)}
        return distinct | {"learned": self.pglearn.index}

    @cached_property
    def _factors_and_weights(self) -> tuple[Tensor, Tensor]:
        """The scalers' class factors, and the weights over their scales, to apply all at once."""
        scalers = [scaler for _, scaler in self.predictors.values()]
        factors = torch.stack([scaler.class_factors for scaler in scalers]).double()
        weights = self.weights / factors.new_tensor([scaler.scale for scaler in scalers])
        return factors[..., None], weights[:, None, None]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@stored(
    "Blend",
    standardizer="scaling",
    base="committee",
    novelty_detector="novelty",
    full_graph="crowd",
)
@dataclass(frozen=True)
class StackedEnsemble:
    """The candidates, and the stages that were stacked onto them."""

    standardizer: Standardizer
    base: BaseEnsemble
    novelty_detector: NoveltyDetector
    full_graph: FullGraphStage | None = None
    network: DAGEStage | None = None
    given_graph: GivenGraphStage | None = None
    user: UserStage | None = None

    @property
    def weights(self) -> dict[str, float]:
        """Each candidate's and stage's fraction of the weight, by its title, the largest first."""
        base = self.base
        fractions: dict[str, float] = {}
        for key, weight in zip(base.predictors, base.weights.tolist(), strict=True):
            title = Template(base.titles[key]).safe_substitute(base.views.names)
            # Two candidates have one title where their views are the same.
            fractions[title] = fractions.get(title, 0.0) + weight / float(base.weights.sum())
        for stage in (self.full_graph, self.given_graph, self.network):
            if stage is not None:
                own = stage.fraction
                fractions = {title: fraction * (1 - own) for title, fraction in fractions.items()}
                fractions[stage.title] = own
        if self.user is not None:
            left = 1 - sum(self.user.fractions.values())
            fractions = {title: fraction * left for title, fraction in fractions.items()}
            for name, fraction in self.user.fractions.items():
                fractions[name] = fractions.get(name, 0.0) + fraction
        return dict(sorted(fractions.items(), key=lambda item: -item[1]))

    def predict(self, data: Encoded, graph: Any = None) -> RawPrediction:
        """Predict new rows, which `graph` may link among themselves."""
        if graph is not None and self.given_graph is None and self.network is None:
            raise InputError("this model takes no edges: it was fitted without any")
        x = as_matrix(data.x)
        prediction, _ = self._predict_blocks(x, torch.float64)
        logits = prediction.logits
        if self.given_graph is not None:
            edges = None
            if graph is not None:
                graph = check_graph(graph, len(data))
                edges = SelfLoopGraph.build(graph, logits.device)
            features = self.base.views.whitened_features(self.standardizer, x)
            logits = self.given_graph.combine(logits, features, edges)
        if self.network is not None:
            logits = self.network.combine(logits, data, graph)
        if self.user is not None:
            logits = self.user.combine(logits, x, self.standardizer)
        return prediction._replace(logits=logits)

    def extend(
        self, x: Any, view: FullGraphView, progress: Progress
    ) -> tuple[RawPrediction, Matrix]:
        """Predict the rows of which the nodes are a sample, and return them in `view` too.

        They are many, so this takes float32 and shares a search. `predict` does neither, so that a
        row's result does not depend on the rows beside it.
        """
        probes = self.standardizer.transform(x[:: -(-x.shape[0] // _PROBES)])
        ranked = self.base.views_to_rank(probes.to(self.base.weights.device))
        prediction, rows = self._predict_blocks(x, torch.float32, ranked, view, progress)
        assert rows is not None
        return prediction, rows

    def _novelty(self, rows: QueryViews) -> Tensor:
        detector, edges = self.novelty_detector, rows.edges["plain"]
        novelty = detector.score_queries([rows.edges[name] for name in NOVELTY_VIEWS], edges.radii)
        if detector.outliers is None:
            return novelty
        around = self.base.indexes["plain"].radii[edges.neighbours]
        return novelty.maximum(
            detector.outliers.score(rows.features["narrow"], edges.radii, around)
        )

    def _predict_blocks(
        self,
        x: Any,
        dtype: torch.dtype,
        ranked: Collection[GraphView] = (),
        view: FullGraphView | None = None,
        progress: Progress = no_progress,
    ) -> tuple[RawPrediction, Matrix | None]:
        """Predict each row on its own, block by block, so that `x` is never copied whole.

        If a `view` is given, all rows in that view are returned too.
        """
        n, c = x.shape[0], self.base.pglearn.proba.shape[1]
        device = self.base.weights.device
        logits = torch.empty(n, c, device=device, dtype=dtype)
        out = RawPrediction(logits, logits.new_empty(n, dtype=torch.bool), logits.new_empty(n))
        step = min(_BLOCK_ROWS, max(_BLOCK_PROBABILITIES // c, 1))
        if device.type == "cuda":
            step = max(step, _BLOCK_VALUES_ON_GPU // max(x.shape[1], c, 64))
        spans = [slice(start, start + step) for start in range(0, n, step)]

        def predict_block(span: slice) -> Matrix | None:
            standardized = self.standardizer.transform(x[span]).to(device)
            rows = self.base.transform(standardized, dtype, ranked)
            block = self.base.logits(rows)
            out.logits[span] = self.full_graph.combine(block, rows) if self.full_graph else block
            out.reached[span] = self.base.pglearn.reaches(rows.edges["learned"])
            out.novelty[span] = self._novelty(rows)
            return rows_in_view(rows, view) if view else None

        def blocks_in_view() -> Iterator[Matrix]:
            with thread_pool(FitContext(kernel_threads()), device) as parallel_map:
                for span, block in zip(spans, parallel_map(predict_block, spans), strict=True):
                    progress(min(span.stop, n), n)
                    if block is not None:
                        yield block

        return out, Matrix.stack(blocks_in_view(), n)
