"""Candidates that start from the pseudo-labels of others: a few rounds of self-training."""

from torch import Tensor

from dagefast.auto.candidates.graph import on_graph, spreading
from dagefast.auto.candidates.mixture import mixture_of_nodes
from dagefast.auto.candidates.protocol import CandidateFit, Predictor, TrainingData, shared
from dagefast.auto.candidates.supervised import kernel_ridge
from dagefast.core.priors import balance, normalize_classes_
from dagefast.graph.propagation import solve_for_fits

_TOLERANCE = 1e-3  # of a solve whose result is sharpened anyway


def smoothed_consensus(data: TrainingData) -> CandidateFit[Predictor]:
    """Sharpen and smooth in turn, as the MBO scheme does: borders move to where rows are few."""
    graph, recipe, scores = data.views.graphs["shaped"], data.recipe, _consensus(data)
    roots = (graph.degrees + 1e-6).sqrt()
    for _ in range(recipe.refined_graph_rounds):
        source = _sharpen(data, scores, recipe.smoothing_power).mul_(roots)
        scores = solve_for_fits(graph.p, source, recipe.smoothing_mu, _TOLERANCE).clamp_(min=1e-12)
    return on_graph("shaped", normalize_classes_(scores))


def mixture_from_consensus(data: TrainingData) -> CandidateFit[Predictor]:
    """Start the Gaussian mixture's EM from the consensus."""
    return mixture_of_nodes(data, _consensus(data), data.recipe.refined_mixture_rounds)


@shared
def _consensus(data: TrainingData) -> Tensor:
    """Return a product of experts: spreading in two views, and a weaker kernel regression."""
    graphs = spreading(data, "shaped").proba * spreading(data, "whitened").proba
    return _sharpen(data, graphs * kernel_ridge(data).proba.sqrt(), data.recipe.consensus_power)


def _sharpen(data: TrainingData, scores: Tensor, power: float) -> Tensor:
    """Raise the scores to a power, balance the classes, and put the given labels back."""
    relative = scores / scores.amax(1, keepdim=True).clamp_(min=1e-30)
    # The floor keeps the powers from becoming subnormal numbers, on which processors are slow.
    sharpened = relative.clamp_(min=1e-20 ** (1 / power)).pow_(power)
    proba = balance(sharpened, data.priors, data.recipe.balance)
    nodes, given = data.validation.labeled_nodes
    totals = given.sum(1, keepdim=True)
    return proba.index_copy_(2, nodes, (given / totals).where(totals > 0, proba[..., nodes]))
