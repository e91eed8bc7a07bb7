"""PG-Learn as a base learner: its likeliest start, and its search where that can help.

The search takes about as long as all other learners together. So the start is fitted with them, and
their stack decides whether a learned graph is to take its place.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.graph_search import LearnedGraphs, describe_start, learn_graphs, start_graph
from dagefast.auto.learners.graphs import graph_fractions, on_graph
from dagefast.auto.learners.supervised import kernel_ridge, relevance_scores
from dagefast.auto.problem import Problem, Round, learner, shared
from dagefast.auto.stacking import Scores
from dagefast.core.labeled import NO_FOLD, CrossValidation
from dagefast.graph.classifier import ConfiguredGraph, GraphClassifier
from dagefast.graph.knn_graph import unit_mass
from dagefast.graph.propagation import scores_to_proba, spread_in_folds
from dagefast.pglearn import recipes
from dagefast.pglearn.search import choose_mu


@dataclass(frozen=True)
class Spreading:
    """Label spreading on PG-Learn's graphs. It also tells which rows a label reaches."""

    scores: Scores
    classifier: GraphClassifier  # of all labels
    oof_unreached: Tensor  # (labels,) whether no path led from a held-out label to another
    search: list[dict[str, Any]]  # empty if the labels can validate nothing


@learner()
def start(problem: Problem) -> list[Scores]:
    """Spread the labels over the start's graph, or over those that an earlier fit has learned."""
    return [spreading(problem).scores]


def _may_learn(problem: Problem) -> bool:
    """A given graph leaves this one little weight, and a weight for each word fits only labels."""
    has_guesses, has_graph = len(problem.weak.rows) > 0, problem.inputs.graph is not None
    return not (
        "graphs" in problem.kept
        or has_guesses
        or has_graph
        or problem.prepared.statistics.holds_counts
    )


@learner(applies=_may_learn, round=Round.SECOND, cost=2)
def search(problem: Problem) -> list[Scores]:
    """Learn a graph for each fit, if there is time and the stack promises a gain."""
    if problem.context.timed_out() or not spreading(problem).search or not promises_gain(problem):
        return []
    problem.kept["graphs"] = learn_graphs(problem, thoroughly=_has_noisy_columns(problem))
    return [spreading(problem).scores]


def spreading(problem: Problem) -> Spreading:
    """Return the result on the best graphs so far."""
    return _spreading_on(problem, problem.kept.get("graphs"))


def promises_gain(problem: Problem) -> bool:
    """Return whether errors are left that weights on the columns are likely to remove."""
    assert problem.stack is not None
    rows, recipe, members = problem.prepared.nodes.rows, problem.recipe, problem.stack.members
    expected_error = 1 - float(problem.stack.logits.softmax(0).amax(0).mean())
    if expected_error < recipe.min_error_to_learn:
        return False

    of_graphs = sum(graph_fractions(members).values())
    by_columns = rows.n_features / (rows.n_features + recipe.columns_for_half_gain)
    cost = max(1, rows.values.numel() / len(rows) / recipe.costly_row_values)
    removable = expected_error * of_graphs * by_columns / cost
    is_promising = removable >= recipe.min_removable_error and not problem.prepared.is_mixed_table
    return is_promising or _has_noisy_columns(problem)


@shared
def _has_noisy_columns(problem: Problem) -> bool:
    """Return whether kernel regression gains clearly from weighing its columns."""
    recipe = problem.recipe

    def cross_entropy(scores: Scores) -> float:
        is_tested, classes = scores.folds != NO_FOLD, problem.validation.labeled.classes
        logits = recipe.lone_weight * scores.oof_logits[is_tested]
        return float(F.cross_entropy(logits, classes[is_tested]))

    unweighted = cross_entropy(problem.scores("kernel regression", *kernel_ridge(problem)))
    return unweighted - cross_entropy(relevance_scores(problem)) >= recipe.min_relevance_gain


@shared
def _spreading_on(problem: Problem, learned: LearnedGraphs | None) -> Spreading:
    validation, labeled = problem.validation, problem.validation.labeled
    mu = choose_mu(recipes.DEFAULT, problem.prepared.nodes.rows, labeled)
    if learned is None:
        graph = start_graph(problem.prepared)[1]
        scores, reached = _spread(graph, validation, mu)
    else:
        graph, fits = learned.without(NO_FOLD), []
        for fit, fold in enumerate(validation.fold_of_fit):
            own = validation.training_set(fit)
            one_fit = CrossValidation.from_folds(own, torch.full_like(own.classes, NO_FOLD))
            fits.append(_spread(learned.without(fold), one_fit, mu))
        scores, reached = map(torch.cat, zip(*fits, strict=True))
    classifier = GraphClassifier.from_graph(graph, labeled, mu, None, True, rough=scores[0].T)
    proba = scores_to_proba(scores)
    proba[0] = classifier.proba.T
    return Spreading(
        scores=on_graph(problem, "the learned graph", "learned", proba, _prior(problem)),
        classifier=classifier,
        oof_unreached=validation.held_out(~reached[:, None])[:, 0],
        search=(learned and learned.search) or describe_start(problem, proba),
    )


def _prior(problem: Problem) -> float:
    """Where the columns share a unit, the fewer the labels, the more this graph is trusted."""
    if not problem.prepared.statistics.common_unit:
        return 1
    per_class = len(problem.validation.labeled) / len(problem.priors)
    recipe = problem.recipe
    return (recipe.usual_labels_per_class / max(per_class, 2)) ** recipe.few_labels_exponent


def _spread(
    graph: ConfiguredGraph, validation: CrossValidation, mu: float
) -> tuple[Tensor, Tensor]:
    """Return each fit's scores, (fits, c, nodes), and the nodes that its labels reach."""
    labeled = validation.labeled
    pruned = graph.pruned(graph.max_sq_distance(labeled))
    strengths = unit_mass(pruned.degrees, labeled.indices).float()
    scores = spread_in_folds(pruned.in_float32, validation, strengths, mu)
    scores.mul_(labeled.weight_per_label(validation.counts)[..., None])

    component = pruned.components
    labels_in_component = scores.new_zeros(len(validation), len(component))
    labels_in_component.index_add_(1, component[labeled.indices], validation.trains.float())
    return scores, labels_in_component.index_select(1, component) > 0
