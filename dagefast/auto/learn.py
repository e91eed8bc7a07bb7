"""PG-Learn's graphs within AutoLabeler: learning them, and spreading labels over them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.auto.prepare import Prepared
from dagefast.core.context import FitContext, no_progress, thread_pool
from dagefast.core.labeled import NO_FOLD, CrossValidation, subsample
from dagefast.graph.classifier import ConfiguredGraph, GraphClassifier, PrunedGraph
from dagefast.graph.knn_graph import unit_mass
from dagefast.graph.propagation import scores_to_proba, spread_in_folds
from dagefast.pglearn.objective import ranking_loss
from dagefast.pglearn.search import choose_mu, search_graph
from dagefast.pglearn.starts import SearchSpace

_MAX_NEGATIVES = 64  # in a loss that is only reported


@dataclass(frozen=True)
class LearnedGraphs:
    """A graph that was learned from all labels, and one without each fold."""

    by_fold: dict[int, ConfiguredGraph]  # by the fold that it has not seen; NO_FOLD: it saw all
    search: list[dict[str, Any]]  # the trials on all labels, the best first

    def without(self, fold: int) -> ConfiguredGraph:
        """Return a graph that has seen no label of this fold, which may have been empty then."""
        return self.by_fold.get(fold, self.by_fold[NO_FOLD])


def learn_graphs(
    prepared: Prepared, validation: CrossValidation, context: FitContext
) -> LearnedGraphs:
    """Run one short search for each fit, on a sample of the nodes if they are many."""
    nodes, recipe, seed = prepared.nodes.rows, prepared.recipe.search, prepared.seed
    sample = subsample(
        len(nodes), validation.labeled, recipe.sample_rows, np.random.default_rng(seed)
    )
    statistics = prepared.statistics
    if sample.rows is not None:
        statistics = replace(statistics, rows=nodes.take(sample.rows))
    space = SearchSpace(statistics)
    for config in space.starts:  # before the threads share the space
        space.candidates(config)
    recipe = replace(recipe, sample_rows=len(statistics.rows))

    def learn(fit: int, own: FitContext) -> tuple[ConfiguredGraph, list[dict[str, Any]]]:
        if own.timed_out():
            return prepared.start_graph, []
        labeled = sample.labeled.take(validation.trains[fit, sample.has_label])
        trials, config = search_graph(space, labeled, recipe, seed, own)
        graph = ConfiguredGraph.build(nodes, config, "exact")
        return graph, [trial.describe() for trial in trials]

    # The first fit has all threads, since the others would wait for the searches that they share.
    first = 1 / len(validation)
    graph, search = learn(0, context.portion(0, first))
    folds = range(1, len(validation))
    workers = max(1, context.workers // max(len(folds), 1))
    of_fold = replace(context, workers=workers, progress=no_progress)
    with thread_pool(context.portion(first, 1), nodes.values.device, report=True) as parallel_map:
        try:
            graphs = [graph, *parallel_map(lambda fit: learn(fit, of_fold)[0], folds)]
        finally:
            of_fold.cancel()  # Ctrl-C must not wait for the searches
    return LearnedGraphs(dict(zip(validation.fold_of_fit, graphs, strict=True)), search)


@dataclass(frozen=True)
class LearnedSpreading:
    """Label spreading on PG-Learn's graphs."""

    classifier: GraphClassifier  # of all labels
    oof_unreached: Tensor  # (labels,) whether no path led from a held-out label to another
    search: list[dict[str, Any]]  # empty if the labels can validate nothing


def spread_on_learned(
    prepared: Prepared, validation: CrossValidation, learned: LearnedGraphs | None
) -> tuple[LearnedSpreading, Tensor]:
    """Return the result, and the probabilities (fits, c, nodes). Unlearned, the start serves."""
    labeled = validation.labeled
    mu = choose_mu(prepared.recipe.search, prepared.nodes.rows, labeled)
    graph = prepared.start_graph if learned is None else learned.without(NO_FOLD)
    pruned = graph.pruned(labeled)
    classifier = GraphClassifier.from_graph(graph, pruned, labeled, mu, None, equal_mass=True)
    if learned is None:
        proba, reached = _spread(pruned, validation, mu)
    else:
        proba = classifier.proba.T.float().expand(len(validation), -1, -1).contiguous()
        reached = classifier.reached.repeat(len(validation), 1)
        for fit, fold in enumerate(validation.fold_of_fit[1:], 1):
            own = validation.training_set(fit)
            one_fit = CrossValidation.from_folds(own, torch.full_like(own.classes, NO_FOLD))
            proba[fit], reached[fit] = _spread(learned.without(fold).pruned(own), one_fit, mu)
    proba[0] = classifier.proba.T
    oof_unreached = validation.held_out(~reached[:, None])[:, 0]
    search = (learned and learned.search) or _describe_start(prepared, validation, proba)
    return LearnedSpreading(classifier, oof_unreached, search), proba


def _spread(graph: PrunedGraph, validation: CrossValidation, mu: float) -> tuple[Tensor, Tensor]:
    """Return each fit's probabilities, (fits, c, nodes), and the nodes that its labels reach."""
    labeled, (indptr, columns, weights) = validation.labeled, graph.p
    strengths = unit_mass(graph.degrees, labeled.indices).float()
    p = [indptr, columns, weights.where(weights > 1e-15, 0).float()]  # none is subnormal
    scores = spread_in_folds(p, validation, strengths, mu)
    proba = scores_to_proba(scores.mul_(labeled.weight_per_label(validation.counts)[..., None]))

    component = _components(graph)
    labels_in_component = proba.new_zeros(len(validation), len(component))
    labels_in_component.index_add_(1, component[labeled.indices], validation.trains.float())
    return proba, labels_in_component[:, component] > 0


def _components(graph: PrunedGraph) -> Tensor:
    indptr, columns, weights = (part.cpu().numpy() for part in graph.p)
    edges = sp.csr_array((weights > 0, columns, indptr), shape=(len(graph.degrees),) * 2, copy=True)
    edges.eliminate_zeros()
    # The graph is symmetric, so these are its components, which SciPy finds without a transpose.
    component = connected_components(edges, connection="strong")[1]
    return torch.from_numpy(component.astype(np.int64)).to(graph.degrees.device)


def _describe_start(
    prepared: Prepared, validation: CrossValidation, proba: Tensor
) -> list[dict[str, Any]]:
    """Return the start as a search of one trial that took no step."""
    is_tested = validation.fit_of_label > 0
    tested = validation.labeled.take(is_tested)
    if len(tested.classes.unique()) < 2 or len(prepared.nodes.rows) == 1:
        return []
    scores = validation.held_out(proba)[is_tested]
    negatives = torch.arange(0, len(tested), 1 + len(tested) // _MAX_NEGATIVES, device=proba.device)
    loss = ranking_loss(scores, tested.classes, negatives, prepared.recipe.search.temperature)
    accuracy = (scores.argmax(1) == tested.classes).double().mean()
    return [prepared.start.describe([float(loss)], float(accuracy))]
