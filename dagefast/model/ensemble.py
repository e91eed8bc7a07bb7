"""The stacked ensemble: a weighted sum of its members' logits, and each new row's novelty."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.core.context import FitContext, Progress, no_progress, thread_pool
from dagefast.core.priors import normalize_classes_
from dagefast.diagnostics.novelty import NoveltyDetector
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.exceptions import InputError
from dagefast.matrix import Matrix
from dagefast.model.predictors import (
    AllRowsView,
    Batch,
    BatchPredictor,
    ViewPredictor,
    rows_in_view,
)
from dagefast.model.views import GraphView, NodeViews, QueryViews
from dagefast.ops.devices import kernel_threads
from dagefast.store.schema import stored

P = TypeVar("P")

# Novelty is scored on the graphs of these views, and isolation on that of the plain one.
NOVELTY_VIEWS: tuple[GraphView, ...] = ("shaped", "whitened")

_PROBABILITY_FLOOR = 0.2  # of 1 / c, so that no single member can veto a class
_BLOCK_ROWS = 8192
_BLOCK_PROBABILITIES = 2**18
# Narrow rows take larger blocks on a GPU, where each block costs hundreds of launches.
_BLOCK_VALUES_ON_GPU = 2**22
_PROBES = 256  # rows that show which views can share a search


def centred_logits(proba: Tensor, factors: Tensor) -> Tensor:
    """Scale probabilities, (..., c, n), by the classes' factors, and return centred logarithms."""
    balanced = normalize_classes_((proba + 1e-20).mul_(factors))
    logits = balanced.add_(_PROBABILITY_FLOOR / proba.shape[-2]).log_()
    return logits.sub_(logits.mean(-2, keepdim=True))


@stored
@dataclass(frozen=True)
class Member:
    """A fitted base learner. It adds `weight` times its `centred_logits` to the ensemble's."""

    title: str  # for users
    predictor: ViewPredictor | BatchPredictor | None  # None: it labels the training rows alone
    class_factors: Tensor  # (c,) from Sinkhorn balancing
    weight: float
    fraction: float  # its part of the stacking weights, which are for logits of one size


class RawPrediction(NamedTuple):
    """A prediction before calibration."""

    logits: Tensor  # (rows, c)
    reached: Tensor  # (rows,) whether a path leads to a label
    novelty: Tensor  # (rows,)


@stored
@dataclass(frozen=True)
class Ensemble:
    """All that turns encoded rows into logits."""

    views: NodeViews
    members: list[Member]
    novelty_detector: NoveltyDetector

    @property
    def fractions(self) -> dict[str, float]:
        """The members' parts of the weight by their titles, the largest first."""
        fractions: dict[str, float] = {}
        for member in self.members:
            fractions[member.title] = fractions.get(member.title, 0.0) + member.fraction
        return dict(sorted(fractions.items(), key=lambda item: -item[1]))

    def predictors(self, kind: type[P]) -> list[P]:
        """Return the members' predictors of one class."""
        return [each.predictor for each in self.members if isinstance(each.predictor, kind)]

    def predict(self, data: Encoded, edges: sp.csr_array | None = None) -> RawPrediction:
        """Predict new rows, which `edges` from `check_graph` may link among themselves."""
        if edges is not None and not any(p.takes_edges for p in self.predictors(BatchPredictor)):
            raise InputError("this model takes no edges: it was fitted without any")
        prediction, _ = self._predict_blocks(as_matrix(data.x), torch.float64)
        batch, logits = Batch(data, edges, self.views), prediction.logits
        for member in self.members:
            if isinstance(member.predictor, BatchPredictor):
                proba = member.predictor(batch).to(logits)
                own = centred_logits(proba.T, member.class_factors[:, None])
                logits.add_(own.T, alpha=member.weight)
        return prediction

    def extend(self, x: Any, view: AllRowsView, progress: Progress) -> tuple[RawPrediction, Matrix]:
        """Predict the rows of which the nodes are a sample, and return them in `view` too.

        They are many, so this takes float32 and shares a search. `predict` does neither, so that a
        row's result does not depend on the rows beside it.
        """
        ranked = self.views.views_to_rank(x[:: -(-x.shape[0] // _PROBES)])
        prediction, rows = self._predict_blocks(x, torch.float32, ranked, view, progress)
        assert rows is not None
        return prediction, rows

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _of_views(self) -> tuple[list[ViewPredictor], Tensor, Tensor]:
        """The predictors that take views, with their class factors and weights to apply at once."""
        predictors, factors, weights = [], [], []
        for member in self.members:
            if member.predictor is not None and not isinstance(member.predictor, BatchPredictor):
                predictors.append(member.predictor)
                factors.append(member.class_factors.double())
                weights.append(member.weight)
        stacked = torch.stack(factors)[..., None]
        return predictors, stacked, stacked.new_tensor(weights)[:, None, None]

    def _logits(self, rows: QueryViews, dtype: torch.dtype) -> Tensor:
        predictors, factors, weights = self._of_views
        proba = torch.stack([predictor(rows).T.to(dtype) for predictor in predictors])
        return centred_logits(proba, factors.to(dtype)).mul_(weights.to(dtype)).sum(0).T

    def _novelty(self, rows: QueryViews) -> Tensor:
        detector, edges = self.novelty_detector, rows.edges["plain"]
        novelty = detector.score_queries([rows.edges[name] for name in NOVELTY_VIEWS], edges.radii)
        around = self.views.index("plain").radii[edges.neighbours]
        outlying = detector.outliers.score(rows.features["narrow"], edges.radii, around)
        return novelty.maximum(outlying)

    def _predict_blocks(
        self,
        x: Any,
        dtype: torch.dtype,
        ranked: Collection[GraphView] = (),
        view: AllRowsView | None = None,
        progress: Progress = no_progress,
    ) -> tuple[RawPrediction, Matrix | None]:
        """Predict each row on its own, block by block, so that `x` is never copied whole.

        If a `view` is given, all rows in that view are returned too.
        """
        n, c, device = x.shape[0], self.views.learned.proba.shape[1], self.views.device
        logits = torch.empty(n, c, device=device, dtype=dtype)
        out = RawPrediction(logits, logits.new_empty(n, dtype=torch.bool), logits.new_empty(n))
        step = min(_BLOCK_ROWS, max(_BLOCK_PROBABILITIES // c, 1))
        if device.type == "cuda":
            step = max(step, _BLOCK_VALUES_ON_GPU // max(x.shape[1], c, 64))
        spans = [slice(start, start + step) for start in range(0, n, step)]

        def predict_block(span: slice) -> Matrix | None:
            rows = self.views.query(x[span], dtype, ranked)
            out.logits[span] = self._logits(rows, dtype)
            out.reached[span] = self.views.learned.reaches(rows.edges["learned"])
            out.novelty[span] = self._novelty(rows)
            return rows_in_view(rows, view) if view else None

        def blocks_in_view() -> Iterator[Matrix]:
            with thread_pool(FitContext(kernel_threads()), device) as parallel_map:
                for span, block in zip(spans, parallel_map(predict_block, spans), strict=True):
                    progress(min(span.stop, n), n)
                    if block is not None:
                        yield block

        return out, Matrix.stack(blocks_in_view(), n)
