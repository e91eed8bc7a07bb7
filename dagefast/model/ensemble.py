"""The stacked ensemble: a weighted sum of its members' logits, and each new row's novelty."""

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
from dagefast.model.predictors import (
    Batch,
    BatchPredictor,
    StandIn,
    StandInPredictor,
    StandInRows,
    ViewPredictor,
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
_BLOCK_VALUES = 2**20  # of a network's inputs
# Narrow rows take larger blocks on a GPU, where each block costs hundreds of launches.
_BLOCK_VALUES_ON_GPU = 2**22


def centred_logits(proba: Tensor, factors: Tensor) -> Tensor:
    """Scale probabilities, (..., c, n), by the classes' factors, and return centred logarithms."""
    balanced = normalize_classes_((proba + 1e-20).mul_(factors))
    logits = balanced.add_(_PROBABILITY_FLOOR / proba.shape[-2]).log_()
    return logits.sub_(logits.mean(-2, keepdim=True))


def proba_of_logits(logits: Tensor) -> Tensor:
    """Undo `centred_logits` for (n, c). A weighted mean of such logits stays above the floor."""
    proba = (1 + _PROBABILITY_FLOOR) * logits.softmax(1) - _PROBABILITY_FLOOR / logits.shape[1]
    return proba.clamp_(min=0)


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
    stand_in: StandIn | None = None  # with one, new rows are not linked to the nodes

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
        prediction = self.predict_rows(as_matrix(data.x), torch.float64)
        batch, logits = Batch(data, edges, self.views), prediction.logits
        for member in self.members:
            if isinstance(member.predictor, BatchPredictor):
                proba = member.predictor(batch).to(logits)
                own = centred_logits(proba.T, member.class_factors[:, None])
                logits.add_(own.T, alpha=member.weight)
        return prediction

    def predict_rows(
        self, x: Any, dtype: torch.dtype, progress: Progress = no_progress
    ) -> RawPrediction:
        """Add up the members that take each row on its own, by blocks, so `x` is never copied."""
        n, (_, factors, _) = x.shape[0], self._of_views
        c, device = factors.shape[1], factors.device
        logits = torch.empty(n, c, device=device, dtype=dtype)
        out = RawPrediction(logits, logits.new_ones(n, dtype=torch.bool), logits.new_empty(n))
        step = min(_BLOCK_ROWS, max(_BLOCK_PROBABILITIES // c, 1))
        if self.stand_in and not sp.issparse(x):
            step = min(step, max(_BLOCK_VALUES // x.shape[1], 64))
        if device.type == "cuda":
            step = max(step, _BLOCK_VALUES_ON_GPU // max(x.shape[1], c, 64))
        spans = [slice(start, start + step) for start in range(0, n, step)]

        def predict_block(span: slice) -> None:
            rows: QueryViews | StandInRows
            if self.stand_in:
                rows = self.stand_in(x[span])
                out.novelty[span] = rows.novelty
            else:
                rows = self.views.query(x[span], dtype)
                out.reached[span] = self.views.learned.reaches(rows.edges["learned"])
                out.novelty[span] = self._novelty(rows)
            out.logits[span] = self._logits(rows, dtype)

        context = FitContext(kernel_threads(), progress=progress)
        with thread_pool(context, device, report=True) as parallel_map:
            list(parallel_map(predict_block, spans))
        return out

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _of_views(self) -> tuple[list[ViewPredictor], Tensor, Tensor]:
        """The predictors that take views, with their class factors and weights to apply at once."""
        predictors: list[ViewPredictor] = []
        weights: list[float] = []
        factors = []
        for member in self.members:
            if isinstance(member.predictor, StandInPredictor) and predictors:  # they come first
                weights[0] += member.weight
            elif member.predictor is not None and not isinstance(member.predictor, BatchPredictor):
                predictors.append(member.predictor)
                factors.append(member.class_factors.double())
                weights.append(member.weight)
        stacked = torch.stack(factors)[..., None]
        return predictors, stacked, stacked.new_tensor(weights)[:, None, None]

    def _logits(self, rows: QueryViews | StandInRows, dtype: torch.dtype) -> Tensor:
        predictors, factors, weights = self._of_views
        proba = torch.stack([predictor(rows).T.to(dtype) for predictor in predictors])
        return centred_logits(proba, factors.to(dtype)).mul_(weights.to(dtype)).sum(0).T

    def _novelty(self, rows: QueryViews) -> Tensor:
        detector, edges = self.novelty_detector, rows.edges["plain"]
        novelty = detector.score_queries([rows.edges[name] for name in NOVELTY_VIEWS], edges.radii)
        around = self.views.index("plain").radii[edges.neighbours]
        outlying = detector.outliers.score(rows.features["narrow"], edges.radii, around)
        return novelty.maximum(outlying)
