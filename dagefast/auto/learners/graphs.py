"""Learners that spread labels over the views' graphs."""

from collections import defaultdict

from torch import Tensor

from dagefast.auto.learners.supervised import kernel_ridge
from dagefast.auto.problem import Problem, learner, shared
from dagefast.auto.stacking import Scores
from dagefast.core.priors import balance, normalize_classes_
from dagefast.graph.propagation import (
    poisson_potentials,
    scores_to_proba,
    solve_for_fits,
    spread_labels,
)
from dagefast.model.ensemble import Member
from dagefast.model.predictors import KNNPredictor
from dagefast.model.views import GraphView
from dagefast.ops.kernels.balancing_factors import FEW_STEPS

_TOLERANCE = 1e-3  # of a solve whose result is sharpened anyway
_SMOOTHED = "the graphs' labels, sharpened and smoothed"


@learner()
def spreading(problem: Problem) -> list[Scores]:
    """Fit label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004) in the shaped view."""
    title = f"spreading over rows {problem.prepared.transformer.names['shaped']}"
    proba = scores_to_proba(_spread(problem, "shaped"))
    return [on_graph(problem, title, "shaped", proba, problem.recipe.spreading_prior)]


@learner()
def poisson_shaped(problem: Problem) -> list[Scores]:
    """Fit Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020) from the same solve."""
    title = f"Poisson learning over rows {problem.prepared.transformer.names['shaped']}"
    return [on_graph(problem, title, "shaped", _poisson(problem, "shaped"))]


@learner()
def poisson_whitened(problem: Problem) -> list[Scores]:
    """Fit it in the whitened view."""
    title, prior = "Poisson learning over whitened rows", problem.recipe.whitened_poisson_prior
    return [on_graph(problem, title, "whitened", _poisson(problem, "whitened"), prior)]


def needs_consensus(problem: Problem) -> bool:
    """Return whether to refine the graphs' labels.

    In a table that adds nothing to the trees, unless its classes may be a few clusters.
    """
    prepared = problem.prepared
    return not prepared.is_mixed_table and (problem.has_few_classes or not prepared.is_table)


@learner(applies=needs_consensus)
def smoothed_consensus(problem: Problem) -> list[Scores]:
    """Sharpen and smooth in turn, as the MBO scheme does: borders move to where rows are few."""
    graph, recipe, scores = problem.prepared.graphs["shaped"], problem.recipe, consensus(problem)
    roots = (graph.degrees + 1e-6).sqrt()
    for _ in range(recipe.refined_graph_rounds):
        source = _sharpen(problem, scores, recipe.smoothing_power).mul_(roots)
        scores = solve_for_fits(graph.p, source, recipe.smoothing_mu, _TOLERANCE).clamp_(min=1e-12)
    return [on_graph(problem, _SMOOTHED, "shaped", normalize_classes_(scores))]


@learner(applies=lambda problem: problem.weak.proba is not None)
def class_names(problem: Problem) -> list[Scores]:
    """Average the likeness to the classes' names over the graph. It is the same for every fit."""
    assert problem.weak.proba is not None
    recipe, prepared, validation = problem.recipe, problem.prepared, problem.validation
    likeness = prepared.nodes.from_rows(problem.weak.proba.T)
    around = prepared.graphs["shaped"].average(likeness, recipe.name_mu, 1e-3)
    proba = scores_to_proba(around.T.clamp(min=0).contiguous()).repeat(len(validation), 1, 1)
    per_class = max(len(validation.labeled) - len(problem.weak.rows), 0) / len(problem.priors)
    prior = recipe.name_prior / (1 + per_class / recipe.labels_to_halve_names)
    return [on_graph(problem, "the classes' names", "shaped", proba, prior)]


def on_graph(
    problem: Problem, title: str, view: GraphView, proba: Tensor, prior: float = 1
) -> Scores:
    """Let new rows take the mean of their neighbours' probabilities, (fits, c, nodes)."""
    return problem.scores(title, proba, KNNPredictor(view, proba[0].T.contiguous()), prior)


def graph_fractions(members: list[Member]) -> dict[GraphView, float]:
    """Return the stacking weight that each view's graph has earned on its own."""
    fractions: dict[GraphView, float] = defaultdict(float)
    for member in members:
        if isinstance(member.predictor, KNNPredictor) and member.title != _SMOOTHED:
            fractions[member.predictor.view] += member.fraction
    return fractions


@shared
def consensus(problem: Problem) -> Tensor:
    """Return a product of experts: spreading in two views, and a weaker kernel regression."""
    shaped, whitened = (scores_to_proba(_spread(problem, view)) for view in ("shaped", "whitened"))
    product = shaped * whitened * kernel_ridge(problem)[0].sqrt()
    return _sharpen(problem, product, problem.recipe.consensus_power)


def pseudo_labels(problem: Problem, scores: Tensor) -> Tensor:
    """Balance the scores of the last fits, (fits, c, nodes), and put each fit's labels back."""
    proba = balance(scores, problem.priors, problem.recipe.balance, FEW_STEPS)
    nodes, given = problem.validation.labeled_nodes
    given = given[-len(proba) :]
    totals = given.sum(1, keepdim=True)
    return proba.index_copy_(2, nodes, (given / totals).where(totals > 0, proba[..., nodes]))


@shared
def _spread(problem: Problem, view: GraphView) -> Tensor:
    graph = problem.prepared.graphs[view]
    return spread_labels(graph, problem.validation, problem.recipe.spreading_mu)


def _poisson(problem: Problem, view: GraphView) -> Tensor:
    potentials = poisson_potentials(problem.prepared.graphs[view], _spread(problem, view))
    inverse_lengths = potentials.square().sum(1, keepdim=True).clamp_(min=1e-24).rsqrt_()
    return potentials.mul_(problem.recipe.poisson_scale * inverse_lengths).softmax(1)


def _sharpen(problem: Problem, scores: Tensor, power: float) -> Tensor:
    """Raise the scores to a power, balance the classes, and put the given labels back."""
    relative = scores / scores.amax(1, keepdim=True).clamp_(min=1e-30)
    # The floor keeps the powers from becoming subnormal numbers, on which processors are slow.
    sharpened = relative.clamp_(min=1e-20 ** (1 / power)).pow_(power)
    return pseudo_labels(problem, sharpened)
