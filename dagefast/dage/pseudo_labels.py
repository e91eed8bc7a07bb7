"""Pseudo-labels by label propagation. This is our addition, and no part of the DAGE paper.

As in Iscen, Tolias, Avrithis and Chum (2019), rounds of propagation over a graph alternate with
training on their result, in which each row is weighted by its confidence. Here the targets are
soft, the teacher's probabilities are propagated together with the labels, and the classes' sizes
are balanced towards the priors.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.labeled import LabeledSet
from dagefast.core.priors import balance, with_class_weights
from dagefast.dage.architectures import Outputs
from dagefast.dage.batches import ImageInputs, TrainData, centred_unit_rows
from dagefast.dage.optimization import Position
from dagefast.dage.recipes import PseudoLabeling, Recipe
from dagefast.graph.adjacency import normalized
from dagefast.graph.knn_graph import RBFAffinity, WeightedGraph
from dagefast.graph.propagation import smooth
from dagefast.matrix import Matrix, row_of_each_entry
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.power_iterations import Csr
from dagefast.pglearn.search import learn_feature_weights

# The neighbour graph, where none is given.
_K = 10
_AFFINITY = RBFAffinity(gamma=4.0)
_PGLEARN_STEPS = 6  # in each round, with `learn_graph`

# The pixels' length beside the embeddings' 1 is the first number times their squared homophily,
# which comes to about 2 for handwriting. Below the second, as in photographs, they change nothing.
_PIXEL_WEIGHT = 3.5
_MIN_PIXEL_WEIGHT = 0.4
_ROWS_TO_TEST_PIXELS = 2000

# On texts, ridge regression gives better pseudo-labels than a teacher that is early in training.
_RIDGE_UNTIL = 0.5  # of the steps
_RIDGE_TOLERANCE = 1e-3  # of the smoothing of its rows
_RIDGE_ITERATIONS = 12  # of conjugate gradients
_RIDGE_LOGIT_DEVIATION = 2.0  # its scores have no scale, and this one makes them logits


class PseudoLabeler:
    """Keeps a soft target for every row, and renews those of a pool of rows in each round."""

    def __init__(self, data: TrainData, recipe: Recipe) -> None:
        assert recipe.pseudo_labeling is not None
        device = data.inputs.device
        self.settings = recipe.pseudo_labeling
        self.targets = torch.zeros(len(data.inputs), data.n_classes, device=device)
        self._data = data
        self._recipe = recipe
        self._given_graph = None if data.graph is None else normalized(data.graph, device)
        self._period = math.ceil(recipe.n_steps / self.settings.rounds)

    def is_due(self, step: int, position: Position) -> bool:
        """Return whether a round starts with this step."""
        if step == 0:
            return not self.settings.starts_on_labels
        longest = self.settings.max_steps_between_rounds or math.inf
        return position.has_just_reached_multiple(self._period) or step % longest == 0

    def waits_for_first_round(self, step: int, position: Position) -> bool:
        """Return whether this step has no targets yet for the unlabeled rows."""
        longest = self.settings.max_steps_between_rounds or math.inf
        return self.settings.starts_on_labels and position.now < self._period and step < longest

    def update(
        self, pool: Tensor, teacher: Outputs, codes: Tensor, position: float
    ) -> Tensor | None:
        """Renew the pool's targets in place, from the teacher's outputs and the codes of its rows.

        Return PG-Learn's weights of the features f, if this round has learned any.
        """
        n_classes = self._data.n_classes
        rows = self._data.inputs.rows_for_graph(pool, teacher.embeddings)
        settings, classes = self.settings, teacher.logits.argmax(1)
        if settings.follows_homophily and self._given_graph is None:
            rows = self._with_pixels(rows, pool, classes)
        if self._recipe.learn_graph and position > 0:
            latent = centred_unit_rows(torch.cat([teacher.features, teacher.embeddings], dim=1))
            weights = _learn_bandwidths(latent, codes, n_classes, seed=int(position))
            graph = self._graph_over(latent, weights)
        else:
            weights = None
            graph = self._graph_over(rows)

        if settings.follows_homophily:
            settings = replace(settings, mu=settings.mu * homophily(graph, classes) ** 2)
        first, last = settings.teacher_weight
        if (
            first > 0
            and position < _RIDGE_UNTIL * self._recipe.n_steps
            and not self.settings.starts_on_labels
        ):
            proba = graph_ridge_proba(graph, rows, codes, n_classes, self.settings.ridge_mu)
        else:
            proba = teacher.logits.float().softmax(1)
        teacher_weight = first + (last - first) * position / self._recipe.n_steps
        self.targets[pool] = propagate_targets(
            graph, proba, codes, self._data.priors, settings, teacher_weight
        )
        return None if weights is None else weights[: teacher.features.shape[1]]

    def _with_pixels(self, embeddings: Matrix, pool: Tensor, classes: Tensor) -> Matrix:
        """Add the images' own pixels to their embeddings, as far as near pixels share a class.

        A graph of embeddings alone repeats the network's mistakes: once a style of 7 is taken for
        a 2, it is embedded among the 2s. Its pixels still lie among the 7s.
        """
        inputs = self._data.inputs
        assert isinstance(inputs, ImageInputs)
        stride = math.ceil(len(pool) / _ROWS_TO_TEST_PIXELS)
        sample = centred_unit_rows(inputs.thumbnails(pool[::stride]))
        weight = _PIXEL_WEIGHT * homophily(self._graph_over(sample), classes[::stride]) ** 2
        if weight < _MIN_PIXEL_WEIGHT:
            return embeddings
        pixels = centred_unit_rows(inputs.thumbnails(pool))
        return centred_unit_rows(torch.cat([weight * pixels.values, embeddings.values], dim=1))

    def _graph_over(self, rows: Matrix, weights: Tensor | None = None) -> Csr:
        """Return the given graph, or else that of the rows' nearest neighbours, normalised."""
        if self._given_graph is not None:
            return self._given_graph
        return WeightedGraph.build(rows, _K, _AFFINITY, "auto", weights).p


def homophily(graph: Csr, classes: Tensor) -> float:
    """Return how often an edge stays within a class: 0 if as by chance or less, and 1 if always.

    This is the assortativity coefficient of Newman (2003).
    """
    indptr, columns, _ = graph
    heads, tails = classes[row_of_each_entry(indptr)], classes[columns]
    if len(heads) == 0:
        return 0.0
    by_chance = float((heads.bincount() / len(heads)).square().sum())
    within = float((heads == tails).float().mean())
    return max(within - by_chance, 0) / max(1 - by_chance, 1e-6)


def propagate_targets(
    graph: Csr,
    teacher_proba: Tensor,
    codes: Tensor,
    priors: Tensor,
    settings: PseudoLabeling,
    teacher_weight: float,
) -> Tensor:
    """Return soft targets, (n, c), each of which sums to its row's weight in the loss.

    They come from label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004), sharpening and
    Sinkhorn balancing. The labels have a total mass of n, divided among the classes by `priors`, so
    all of `teacher_proba` counts `teacher_weight` times as much. A labeled row keeps its label.
    """
    n, c = teacher_proba.shape
    is_labeled = (codes >= 0)[:, None]
    one_hot = F.one_hot(codes.clamp(min=0), c) * is_labeled
    label_mass = one_hot / one_hot.sum(0).clamp(min=1) * (n * priors)
    proba = smooth(graph, label_mass + teacher_weight * teacher_proba, settings.mu)
    proba = balance(proba.pow(settings.sharpen_power).T, priors, settings.balance_strength).T
    confidence = (proba.amax(1, keepdim=True) - 1 / c) / (1 - 1 / c)
    return one_hot.to(proba).where(is_labeled, confidence.pow(settings.confidence_power) * proba)


def graph_ridge_proba(graph: Csr, rows: Matrix, codes: Tensor, n_classes: int, mu: float) -> Tensor:
    """Return class probabilities, (n, c), from ridge regression on rows smoothed over the graph.

    The neighbourhood of a labeled text contains many more words than the text itself. The smoothed
    rows S C X, where C centres and S averages over the graph, are never formed: the regression is
    solved in its dual form, which needs only products with their kernel matrix.
    """
    x = rows.tensor()
    labeled = (codes >= 0).nonzero()[:, 0]

    def spread(scores: Tensor) -> Tensor:
        return fixed_point(graph, scores, None, mu, _RIDGE_TOLERANCE)[0]

    row_sums = spread(rows.values.new_ones(len(rows), 1))

    def predict(dual_coef: Tensor) -> Tensor:
        """Return S C X X^T C S^T times the coefficients, which are zero on unlabeled rows."""
        scores = dual_coef.new_zeros(len(rows), n_classes).index_copy(0, labeled, dual_coef)
        scores = spread(scores / row_sums)
        scores = x @ (x.t() @ (scores - scores.mean(0)))
        return spread(scores - scores.mean(0)) / row_sums

    one_hot = F.one_hot(codes[labeled], n_classes).float()
    targets = one_hot - one_hot.mean(0)
    # The penalty is the kernel's mean diagonal, by Hutchinson's estimate of its trace.
    signs = 2.0 * torch.randint_like(targets, 2) - 1
    penalty = (signs * predict(signs)[labeled]).mean().clamp(min=1e-12)
    dual_coef = _conjugate_gradients(lambda v: predict(v)[labeled] + penalty * v, targets)
    scores = predict(dual_coef)
    return (_RIDGE_LOGIT_DEVIATION * scores / scores.std().clamp(min=1e-12)).softmax(1)


def _conjugate_gradients(multiply: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """Solve ``multiply(solution) = targets``, with all columns as one system."""
    solution = torch.zeros_like(targets)
    residual = direction = targets
    for _ in range(_RIDGE_ITERATIONS):
        product = multiply(direction)
        squared_norm = residual.square().sum()
        step = squared_norm / (direction * product).sum().clamp(min=1e-30)
        solution = solution + step * direction
        residual = residual - step * product
        direction = residual + residual.square().sum() / squared_norm.clamp(min=1e-30) * direction
    return solution


def _learn_bandwidths(rows: Matrix, codes: Tensor, n_classes: int, seed: int) -> Tensor:
    """Return the feature weights after one short trial of PG-Learn, with equal class weights."""
    labeled = with_class_weights(LabeledSet.from_codes(codes, n_classes), np.ones(n_classes))
    return learn_feature_weights(rows, labeled, _K, _AFFINITY, _PGLEARN_STEPS, seed)
