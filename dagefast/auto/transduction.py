"""An ensemble's results on all rows: those of the nodes, and of the stages that join afterwards.

Here, tensors have a row for each row and label of X, and not only for those of the sample.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dagefast.auto.candidates import CANDIDATES
from dagefast.auto.dage_stage import DAGEStage, TrainedNetworks
from dagefast.auto.ensemble import BaseEnsemble, RawPrediction, StackedEnsemble
from dagefast.auto.full_graph import FullGraphStage, FullGraphView
from dagefast.auto.given_graph import GivenGraphStage
from dagefast.auto.prepare import Prepared, Supervision
from dagefast.auto.recipe import Recipe
from dagefast.auto.solve import Stacked
from dagefast.auto.stacking import StackedLogits
from dagefast.auto.user_stage import UserStage
from dagefast.core.context import FitContext
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.graph.neighbours import APPROXIMATE_FROM, Search, search_seconds
from dagefast.graph.propagation import spread_labels


@dataclass(frozen=True)
class Transduction:
    """An ensemble, and its results on all rows."""

    ensemble: StackedEnsemble
    logits: StackedLogits
    reached: Tensor  # (rows,)
    novelty: Tensor  # (rows,)

    @property
    def raw(self) -> RawPrediction:
        """The rows' results, in the form that new rows get theirs."""
        return RawPrediction(self.logits.logits, self.reached, self.novelty)


def from_nodes(stacked: Stacked, supervision: Supervision) -> Transduction:
    """Give each row its node's results, where the nodes are made from all rows."""
    logits, reached, novelty = map(supervision.row_map.nodes_to_sample, _on_nodes(stacked))
    return Transduction(stacked.ensemble, replace(stacked.logits, logits=logits), reached, novelty)


def from_sample(
    stacked: Stacked,
    supervision: Supervision,
    prepared: Prepared,
    data: Encoded,
    search: Search,
    context: FitContext,
) -> Transduction:
    """Predict the rows outside the sample and, if there is time, add a graph of all rows."""
    ensemble, row_map, labeled = stacked.ensemble, supervision.row_map, supervision.labeled_rows
    view = _view_for_all_rows(ensemble.base, len(data))
    predicted, rows = ensemble.extend(as_matrix(data.x), view, context.portion(0, 0.5).progress)
    logits, reached, novelty = map(row_map.nodes_to_rows, _on_nodes(stacked), predicted)
    del predicted
    # A label outside the sample was not learned from either, but belongs to no fold.
    earlier = StackedLogits(
        logits,
        row_map.to_all_labels(stacked.logits.oof_logits, logits[labeled.indices]),
        row_map.to_all_labels(stacked.logits.folds, torch.full_like(labeled.indices, NO_FOLD)),
        stacked.logits.weight_sum,
    )
    if context.has_deadline:
        needed = search_seconds(rows, prepared.recipe.k, search)
        if needed + _spreading_seconds(prepared, supervision, len(rows)) > context.seconds_left:
            return Transduction(ensemble, earlier, reached, novelty)
    stage, combined = FullGraphStage.fit(
        view,
        rows,
        labeled,
        earlier,
        priors=supervision.priors,
        balance=prepared.balance,
        search=search,
        recipe=prepared.recipe,
    )
    return Transduction(replace(ensemble, full_graph=stage), combined, reached, novelty)


def with_given_graph(
    earlier: Transduction, prepared: Prepared, supervision: Supervision
) -> Transduction:
    """Add the stage for a given graph, if there is one. It reaches further than the learned one."""
    if prepared.smoothed is None:
        return earlier
    stage, logits = GivenGraphStage.fit(
        prepared.smoothed,
        CrossValidation.from_folds(supervision.labeled_rows, earlier.logits.folds),
        earlier.logits,
        priors=supervision.priors,
        balance=prepared.balance,
        recipe=prepared.recipe,
    )
    ensemble = replace(earlier.ensemble, given_graph=stage)
    return Transduction(ensemble, logits, torch.ones_like(earlier.reached), earlier.novelty)


def with_network(
    earlier: Transduction, networks: TrainedNetworks, labeled_rows: LabeledSet, recipe: Recipe
) -> Transduction:
    """Add DAGE, which reaches every row."""
    stage, logits = DAGEStage.fit(networks, labeled_rows, earlier.logits, recipe)
    ensemble = replace(earlier.ensemble, network=stage)
    return Transduction(ensemble, logits, torch.ones_like(earlier.reached), earlier.novelty)


def with_user_estimators(
    earlier: Transduction,
    estimators: dict[str, Any],
    data: Encoded,
    labeled_rows: LabeledSet,
    prepared: Prepared,
) -> Transduction:
    """Add the user's own classifiers."""
    stage, logits = UserStage.fit(
        estimators,
        as_matrix(data.x),
        prepared.nodes.standardizer,
        CrossValidation.from_folds(labeled_rows, earlier.logits.folds),
        earlier.logits,
        prepared.recipe,
        prepared.seed,
    )
    return replace(earlier, ensemble=replace(earlier.ensemble, user=stage), logits=logits)


def _on_nodes(stacked: Stacked) -> RawPrediction:
    reached = stacked.ensemble.base.pglearn.reached
    return RawPrediction(stacked.logits.logits, reached, stacked.novelty)


def _view_for_all_rows(base: BaseEnsemble, n: int) -> FullGraphView:
    """For dense rows, take the view whose graph has earned more weight on the sample.

    A sample's components miss most words, so sparse rows stay so while an exact search is quick.
    """
    if base.indexes["shaped"].rows.is_sparse:
        return "shaped" if n < APPROXIMATE_FROM else "whitened"
    weights = dict(zip(base.predictors, base.weights.tolist(), strict=True))
    whitened, shaped = (
        sum(weights[each.key] for each in CANDIDATES if each.graph_view == view)
        for view in ("whitened", "shaped")
    )
    return "whitened" if whitened > shaped else "narrow"


def _spreading_seconds(prepared: Prepared, supervision: Supervision, n: int) -> float:
    """Time the sample's spreading. A graph that outgrows the cache takes thrice as long a row."""
    graph, began = prepared.views.graphs["whitened"], time.perf_counter()
    spread_labels(graph, supervision.validation, prepared.recipe.spreading_mu).cpu()
    return 3 * (time.perf_counter() - began) * n / len(graph.degrees)
