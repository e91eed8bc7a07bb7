"""Candidates that spread the labels over one graph."""

from torch import Tensor

from dagefast.auto.candidates.predictors import KNNPredictor
from dagefast.auto.candidates.protocol import CandidateFit, TrainingData, shared
from dagefast.auto.multi_view import GraphView
from dagefast.graph.propagation import poisson_potentials, scores_to_proba, spread_labels


def on_graph(view: GraphView, proba: Tensor) -> CandidateFit[KNNPredictor]:
    """Let new rows take the mean of their neighbours' probabilities, (fits, c, nodes)."""
    return CandidateFit(proba, KNNPredictor(view, proba[0].T.contiguous()))


def spreading(data: TrainingData, view: GraphView) -> CandidateFit[KNNPredictor]:
    """Fit label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004)."""
    proba = _spreading_proba(data, data.views.transformer.canonical(view))
    return on_graph(view, proba)


def poisson(data: TrainingData, view: GraphView) -> CandidateFit[KNNPredictor]:
    """Fit Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020) from the same solve."""
    scores = _scores(data, data.views.transformer.canonical(view))
    potentials = poisson_potentials(data.views.graphs[view], scores)
    inverse_lengths = potentials.square().sum(1, keepdim=True).clamp_(min=1e-24).rsqrt_()
    logits = potentials.mul_(data.recipe.poisson_scale * inverse_lengths)
    return on_graph(view, logits.softmax(1))


def class_names(data: TrainingData) -> CandidateFit[KNNPredictor]:
    """Average the likeness to the classes' names over the graph. It is the same for every fit."""
    assert data.name_proba is not None
    around = data.views.graphs["shaped"].average(data.name_proba, data.recipe.name_mu, 1e-3)
    proba = scores_to_proba(around.T.clamp(min=0).contiguous())
    return on_graph("shaped", proba.repeat(len(data.validation), 1, 1))


@shared
def _scores(data: TrainingData, view: GraphView) -> Tensor:
    return spread_labels(data.views.graphs[view], data.validation, data.recipe.spreading_mu)


@shared
def _spreading_proba(data: TrainingData, view: GraphView) -> Tensor:
    return scores_to_proba(_scores(data, view))
