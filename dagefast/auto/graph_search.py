"""PG-Learn's search, cut to what a fit can afford.

It runs on all labels, and without each half of the folds. Each run chooses one of the informed
starts, and takes a few long steps from it. The starts' graphs need no label, so one solve on each
ranks them for all runs.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.prepare import Prepared
from dagefast.auto.problem import Problem
from dagefast.core.context import no_progress, thread_pool
from dagefast.core.labeled import NO_FOLD, CrossValidation, subsample
from dagefast.graph.classifier import ConfiguredGraph, neighbours_for
from dagefast.graph.knn_graph import KNNGraph, unit_mass
from dagefast.graph.propagation import spread_in_columns
from dagefast.pglearn.objective import normalize_scores, ranking_loss
from dagefast.pglearn.recipes import DEFAULT
from dagefast.pglearn.search import choose_mu, descend
from dagefast.pglearn.starts import SearchSpace, likeliest_start, supervised_starts
from dagefast.pglearn.trial import TrialConfig

_MAX_NEGATIVES = 256  # in the ranking loss


@dataclass(frozen=True, eq=False)
class LearnedGraphs:
    """A graph that was learned from all labels, and for each fold one that has not seen it."""

    by_fold: dict[int, ConfiguredGraph]  # by the fold that it has not seen; NO_FOLD: it saw all
    search: list[dict[str, Any]]  # the trials on all labels, the best first

    def without(self, fold: int) -> ConfiguredGraph:
        """Return a graph that has seen no label of this fold, which may have been empty then."""
        return self.by_fold.get(fold, self.by_fold[NO_FOLD])


class _Start(NamedTuple):
    config: TrialConfig  # with its neighbours
    spread: Tensor  # (labels, parts, c) what reaches each label from each part's classes


def start_graph(prepared: Prepared) -> tuple[TrialConfig, ConfiguredGraph]:
    """Return the one of PG-Learn's starts that serves where no graph is learned, and its graph."""
    if "start" not in prepared.memo:
        config, known = likeliest_start(prepared.statistics), prepared.neighbours.values()
        graph = ConfiguredGraph.build(prepared.nodes.rows, config, "exact", known)
        prepared.memo["start"] = config, graph
    return prepared.memo["start"]


def describe_start(problem: Problem, proba: Tensor) -> list[dict[str, Any]]:
    """Return that start as a search of one trial, from its probabilities, (fits, c, nodes)."""
    prepared, validation = problem.prepared, problem.validation
    is_tested = validation.fit_of_label > 0
    found = _validate(validation.held_out(proba)[is_tested], validation.labeled.classes[is_tested])
    if found is None or len(prepared.nodes.rows) == 1:
        return []
    return [start_graph(prepared)[0].describe(*found)]


def learn_graphs(problem: Problem, *, thoroughly: bool) -> LearnedGraphs:
    """Learn the graphs, on a sample of the nodes if they are many.

    Among noisy columns the result depends on the start and on every label. So `thoroughly` tries
    all starts, and leaves out one fold at a time.
    """
    prepared, context, seed = problem.prepared, problem.context, problem.inputs.seed
    nodes, settings = prepared.nodes.rows, problem.recipe
    space, validation = _sample(problem)
    is_sampled = space.statistics.rows is not nodes
    known = [] if is_sampled else list(prepared.neighbours.values())
    recipe = replace(
        DEFAULT, max_steps=settings.search_steps, learning_rate=settings.search_learning_rate
    )

    def try_start(config: TrialConfig) -> _Start | None:
        if context.timed_out():
            return None
        found = neighbours_for(space.rows(config), config, "exact", known)
        config = replace(config, start_weights=None, neighbours=found)
        return _Start(config, _spread_to_labels(space, config, validation))

    def learn(left_out: list[int]) -> tuple[ConfiguredGraph, list[dict[str, Any]]]:
        allowed = validation.trains_on_part[left_out].all(0)
        labeled = validation.labeled.take(allowed[validation.part_of_label])
        own = filter(None, map(try_start, supervised_starts(space.statistics, labeled)))
        ranked = _ranked([*starts, *own], validation, allowed)
        if not ranked or context.timed_out():
            return start_graph(prepared)[1], []
        (config, _), *others = ranked
        if (trial := descend(space, config, labeled, recipe, seed, of_run)) is None:
            return start_graph(prepared)[1], []
        config, search = trial.learned, [trial.describe(), *(entry for _, entry in others)]
        if is_sampled or config.neighbours is None:
            return ConfiguredGraph.build(nodes, config, "exact"), search
        return ConfiguredGraph.from_neighbours(
            space.rows(config), config, config.neighbours
        ), search

    # The fits that share each graph. Half of four folds leaves two, of which one can be held out.
    size = 1 if thoroughly else max(1, (len(validation) - 1) // 2)
    fits, device = list(range(len(validation))), nodes.values.device
    configs = space.starts if thoroughly else _likeliest(space.starts, settings.search_starts)
    runs = [[0], *(fits[first : first + size] for first in fits[1::size])]
    of_run = replace(context, workers=max(1, context.workers // len(runs)), progress=no_progress)
    with thread_pool(context.portion(0, 0.4), device, report=True) as parallel_map:
        starts = list(filter(None, parallel_map(try_start, configs)))
    with thread_pool(context.portion(0.4, 1), device, report=True) as parallel_map:
        try:
            graphs, searches = zip(*parallel_map(learn, runs), strict=True)
        finally:
            of_run.cancel()  # Ctrl-C must not wait for the descents
    folds, pairs = validation.fold_of_fit, zip(runs, graphs, strict=True)
    return LearnedGraphs({folds[fit]: graph for run, graph in pairs for fit in run}, searches[0])


def _likeliest(starts: list[TrialConfig], count: int) -> list[TrialConfig]:
    """Return the first starts, and the one that trusts neither the units nor the components."""
    return [*starts[:count], *(each for each in starts[count:] if each.start == "standardised")]


def _sample(problem: Problem) -> tuple[SearchSpace, CrossValidation]:
    """Return the rows to learn on, and the same fits with their labels on those."""
    statistics, whole = problem.prepared.statistics, problem.validation
    rng = np.random.default_rng(problem.inputs.seed)
    rows, labeled, kept = subsample(len(statistics.rows), whole.labeled, DEFAULT.sample_rows, rng)
    if rows is None:
        return SearchSpace(statistics), whole
    sampled = replace(
        whole, labeled=labeled, folds=whole.folds[kept], withheld=whole.withheld[kept]
    )
    return SearchSpace(replace(statistics, rows=statistics.rows.take(rows))), sampled


def _spread_to_labels(
    space: SearchSpace, config: TrialConfig, validation: CrossValidation
) -> Tensor:
    assert config.neighbours is not None
    rows, labeled = space.rows(config), validation.labeled
    graph = KNNGraph.from_neighbours(config.neighbours, config.affinity)
    p, degrees, _ = graph.weigh(rows, config.weights)
    strengths, mu = unit_mass(degrees, labeled.indices), choose_mu(DEFAULT, rows, labeled)
    by_column = spread_in_columns(p, validation, strengths, mu)[labeled.indices]
    spread = by_column.new_zeros(len(labeled), len(validation), labeled.n_classes)
    column_of_label = validation.columns[0]
    label_of_column = column_of_label.new_empty(by_column.shape[1])  # any one of its labels
    label_of_column[column_of_label] = torch.arange(len(labeled), device=by_column.device)
    spread[:, validation.part_of_label[label_of_column], labeled.classes[label_of_column]] = (
        by_column
    )
    return spread


def _ranked(
    starts: list[_Start], validation: CrossValidation, allowed: Tensor
) -> list[tuple[TrialConfig, dict[str, Any]]]:
    """Compare the starts on the `allowed` parts of the labels, each held out in turn.

    Return them with their entries for `search_`, the best first.
    """
    labeled, parts = validation.labeled, validation.part_of_label
    # (labels, parts): those from which each label is predicted.
    is_source = validation.trains_on_part[parts] & allowed
    sizes = F.one_hot(parts, len(validation)).T.float() @ validation.one_hot[0].T
    counts = is_source.float() @ sizes  # (labels, c)
    has_own_class = counts.gather(1, labeled.classes[:, None])[:, 0] > 0
    is_tested = allowed[parts] & (validation.fit_of_label > 0) & has_own_class
    weights = (is_source[..., None] * labeled.weight_per_label(counts)[:, None])[is_tested]

    entries = []
    for config, spread in starts:
        scores = normalize_scores((spread[is_tested] * weights).sum(1))
        if found := _validate(scores, labeled.classes[is_tested]):
            entries.append((config, config.describe(*found)))
    return sorted(entries, key=lambda pair: pair[0].penalized(pair[1]["held_out_loss"]))


def _validate(proba: Tensor, classes: Tensor) -> tuple[list[float], float] | None:
    """Return the loss, as a descent of no steps has it, and the accuracy. None with one class."""
    if len(classes.unique()) < 2:
        return None
    negatives = torch.arange(0, len(proba), 1 + len(proba) // _MAX_NEGATIVES, device=proba.device)
    loss = ranking_loss(proba, classes, negatives, DEFAULT.temperature)
    return [float(loss)], float((proba.argmax(1) == classes).double().mean())
