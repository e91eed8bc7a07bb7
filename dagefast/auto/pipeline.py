"""One fit on one set of labels: prepare, solve, learn where that can help, stack and diagnose.

`AutoLabeler.fit` and `update` both run it. They differ in what the `FitState` holds already.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto import transduction
from dagefast.auto.dage_stage import TrainedNetworks
from dagefast.auto.diagnose import Diagnostics, diagnose
from dagefast.auto.gate import learning_can_help
from dagefast.auto.given_graph import SmoothedRows
from dagefast.auto.learn import learn_graphs
from dagefast.auto.prepare import (
    Assumed,
    Prepared,
    Supervision,
    TrainingNodes,
    draw_sample,
    prepare,
    require_memory_for,
)
from dagefast.auto.recipe import Recipe
from dagefast.auto.row_map import RowMap
from dagefast.auto.solve import solve, stack
from dagefast.auto.state import FitState, Learned
from dagefast.auto.transduction import Transduction
from dagefast.core.context import FitContext
from dagefast.core.labeled import (
    NO_FOLD,
    CrossValidation,
    LabeledSet,
    Subsample,
    assign_folds,
    extend_folds,
)
from dagefast.core.labels import UNLABELED
from dagefast.core.priors import initial_priors, with_class_weights
from dagefast.dage.estimator import DAGE
from dagefast.diagnostics.leakage import near_duplicate_fraction
from dagefast.encode.inputs import as_matrix
from dagefast.exceptions import InputError
from dagefast.graph.adjacency import SelfLoopGraph
from dagefast.graph.neighbours import Search
from dagefast.ops.runtime.devices import moved_to

_FOLDS_STREAM = 1  # with the fit's seed, it seeds the folds


@dataclass(frozen=True)
class Task:
    """The labels to fit, and the user's settings."""

    n_rows: int
    labeled_rows: LabeledSet
    given_priors: np.ndarray | None
    search: Search
    network: DAGE | None  # unfitted; None where no network takes part
    estimators: dict[str, Any]  # the user's, unfitted
    recipe: Recipe
    positive: int | None = None  # the class code to decide for
    min_recall: float | None = None
    assumed: Assumed | None = None
    name_proba: Tensor | None = None  # (c, rows) by the likeness to the classes' names

    def assuming(
        self, rows: np.ndarray, codes: np.ndarray, state: FitState, *, are_held_out: bool
    ) -> "Task":
        """Return the task with more labels, which the user has not given."""
        given = self.labeled_rows
        all_codes = torch.full((self.n_rows,), UNLABELED)
        all_codes[given.indices.cpu()] = given.classes.cpu()
        all_codes[rows] = torch.from_numpy(codes)
        labeled = LabeledSet.from_codes(all_codes, given.n_classes, state.groups)
        labeled = moved_to(given.indices.device, labeled)
        assumed = Assumed(~torch.isin(labeled.indices, given.indices), are_held_out)
        return replace(self, labeled_rows=labeled, assumed=assumed)


class Fit(NamedTuple):
    """All that a fit returns."""

    result: Transduction
    diagnostics: Diagnostics
    search: list[dict[str, Any]]
    prepared: Prepared
    supervision: Supervision
    state: FitState  # for the next labels


def fit(task: Task, state: FitState, context: FitContext) -> Fit:
    """Label all rows. The quick steps come first, and the slow ones get the time that is left."""
    task = replace(task, labeled_rows=with_class_weights(task.labeled_rows, task.given_priors))
    recipe, labeled_rows, began = task.recipe, task.labeled_rows, time.monotonic()
    sample = draw_sample(task.n_rows, labeled_rows, recipe, state.seed)
    is_sampled = sample.rows is not None
    learned = state.learned
    if (
        is_sampled
        or task.assumed
        or (learned and learned.changed_fraction(labeled_rows) >= recipe.learn_again_at)
    ):
        learned = None
    solving, learning, extending, training = _divide_progress(context, is_sampled, task)

    prepared = _prepare(task, state, sample)
    if labeled_rows.groups is None and not task.assumed and not is_sampled:
        labeled_rows = _with_found_groups(labeled_rows, prepared)
        task, sample = (
            replace(task, labeled_rows=labeled_rows),
            sample._replace(labeled=labeled_rows),
        )
    supervision = _supervise(task, prepared, sample, learned)
    graphs = learned.graphs if learned else None
    solved = solve(prepared, supervision, graphs, solving)
    if learned is None and not task.assumed and learning_can_help(solved):
        learning = _with_time_to_finish(learning, time.monotonic() - began, is_sampled)
        if not learning.timed_out():
            graphs = learn_graphs(prepared, supervision.validation, learning)
            solved = solved.on_graphs(graphs)
    stacked = stack(solved)
    del solved  # the candidates' logits, before all rows need the memory

    if is_sampled:
        assert state.data is not None
        result = transduction.from_sample(
            stacked, supervision, prepared, state.data, task.search, extending
        )
    else:
        result = transduction.from_nodes(stacked, supervision)
    result = transduction.with_given_graph(result, prepared, supervision)
    networks = learned.networks if learned else None
    folds = result.logits.folds
    if task.network is not None:
        assert state.data is not None
        networks = networks or TrainedNetworks.train(
            task.network,
            state.data,
            state.scipy_graph,
            CrossValidation.from_folds(labeled_rows, folds),
            recipe,
            training,
        )
        result = transduction.with_network(result, networks, labeled_rows, recipe)
    if task.estimators:
        assert state.data is not None
        result = transduction.with_user_estimators(
            result, task.estimators, state.data, labeled_rows, prepared
        )
    diagnostics = diagnose(
        prepared, supervision, stacked, result, task.given_priors, task.positive, task.min_recall
    )

    if is_sampled:  # other labels make another sample
        state = replace(state, nodes=None, prepared=None, learned=None)
    else:
        if learned is None and (graphs or networks):
            groups = torch.arange(task.n_rows) if state.groups is None else state.groups
            learned = Learned.from_fit(graphs, networks, labeled_rows, folds, groups.to(folds))
        state = replace(state, nodes=prepared.nodes, prepared=prepared, learned=learned)
    context.portion(0, 1).progress(1, 1)
    return Fit(result, diagnostics, stacked.spreading.search, prepared, supervision, state)


def _prepare(task: Task, state: FitState, sample: Subsample) -> Prepared:
    """Take what an earlier fit has prepared from all rows, or else do that work."""
    device, c = task.labeled_rows.indices.device, task.labeled_rows.n_classes
    nodes = state.nodes if sample.rows is None else None
    if state.data is None and (nodes is None or task.network is not None or task.estimators):
        reason = "trains a network" if task.network else f"has {task.n_rows:,} rows in {c} classes"
        reason = "has estimators of your own" if task.estimators else reason
        raise InputError(
            f"a model that {reason} does not hold all that update needs, once it was saved or "
            "pickled or its X was overwritten: call fit(X, y) with the new labels"
        )
    if nodes is None:
        assert state.data is not None
        x = as_matrix(state.data.x)
        require_memory_for(task.n_rows if sample.rows is None else len(sample.rows), x.shape[1], c)
        nodes = TrainingNodes.from_sample(x, state.data.encoder.common_unit, sample)
    else:
        require_memory_for(task.n_rows, nodes.rows.n_features, c)
        if state.prepared is not None and nodes.node_of_row.device == device:
            return state.prepared
    prepared = prepare(moved_to(device, nodes), task.recipe, state.seed)
    if (graph := state.scipy_graph) is None:
        return prepared
    if sample.rows is None:
        features = prepared.views.features["whitened"][prepared.nodes.node_of_row]
    else:
        features = prepared.views.transformer.whitened_features(nodes.standardizer, x)
    return replace(
        prepared, smoothed=SmoothedRows.fit(SelfLoopGraph.build(graph, device), features)
    )


def _with_found_groups(labeled_rows: LabeledSet, prepared: Prepared) -> LabeledSet:
    """Hold near-duplicates out together, where a held-out label could otherwise be looked up."""
    on_nodes, clusters = labeled_rows.mapped(prepared.nodes.node_of_row), prepared.clusters
    if clusters is None or not near_duplicate_fraction(clusters, on_nodes):
        return labeled_rows
    return replace(labeled_rows, groups=clusters.as_groups(on_nodes))


def _supervise(
    task: Task, prepared: Prepared, sample: Subsample, learned: Learned | None
) -> Supervision:
    """Move the labels to the nodes, and assign their folds."""
    labeled_rows, node_of_row = task.labeled_rows, prepared.nodes.node_of_row
    rng = np.random.default_rng([prepared.seed, _FOLDS_STREAM])
    if learned is None:
        folds = assign_folds(sample.labeled, task.recipe.n_folds, rng)
    else:
        known = learned.folds[labeled_rows.indices]
        folds = extend_folds(labeled_rows, known, task.recipe.n_folds, rng)
    if task.assumed and not task.assumed.are_held_out:
        folds = folds.where(~task.assumed.is_assumed[sample.has_label], NO_FOLD)
    priors = task.given_priors
    if priors is None:
        priors = initial_priors(labeled_rows, task.n_rows)
    row_map, name_proba = RowMap.from_sample(sample, node_of_row), task.name_proba
    if name_proba is not None:
        on_nodes = name_proba.new_empty(len(prepared.nodes.rows), len(name_proba))
        name_proba = row_map.rows_to_nodes(name_proba.T, on_nodes)
    return Supervision(
        labeled_rows=labeled_rows,
        row_map=row_map,
        validation=CrossValidation.from_folds(sample.labeled.mapped(node_of_row), folds),
        priors=torch.from_numpy(priors).to(folds.device, torch.float32),
        assumed=task.assumed,
        name_proba=name_proba,
    )


def _with_time_to_finish(
    context: FitContext, seconds_so_far: float, is_sampled: bool
) -> FitContext:
    """Move learning's deadline forward, so that the steps after it end in time.

    Five graphs and the stacking take about as long as the quick steps before. What the rows outside
    a sample will take is not known, so there, learning stays within a sixth of the time.
    """
    seconds = context.seconds_left - seconds_so_far
    return replace(context, deadline=time.monotonic() + seconds / (6 if is_sampled else 1))


def _divide_progress(context: FitContext, is_sampled: bool, task: Task) -> list[FitContext]:
    """Return the contexts of solving, learning, extending and training, by their rough costs."""
    costs = np.array([1, 2, 8 * is_sampled, 0])
    costs[-1] = 10 * costs.sum() * (task.network is not None)
    ends = costs.cumsum() / costs.sum()
    return [context.portion(start, end) for start, end in zip([0, *ends], ends, strict=False)]
