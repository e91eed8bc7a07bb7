"""Gradient descent on one configuration's bandwidths, through the propagation."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.graph.classifier import GraphConfig
from dagefast.graph.knn_graph import TINY
from dagefast.graph.neighbours import Neighbours, find_neighbours, nearest_candidates, recall
from dagefast.matrix import Matrix
from dagefast.ops.devices import moved_to
from dagefast.ops.kernels.knn import knn
from dagefast.pglearn.objective import LossOnNeighbours, Objective

_NEGLIGIBLE_LOSS = 0.01  # among losses well below it, the penalties decide
_CANDIDATES = 32  # for each row
_SPARE = 8  # a ranking measures so many candidates beyond 2 k
_MIN_FEATURES_TO_RANK = 100  # with fewer, or in sparse rows, a search costs little more
# The test: of so many rows' nearest few, which carry most of the weight, so many are candidates.
_PROBES, _PROBED_K, _MIN_RECALL = 24, 8, 0.85


@dataclass(eq=False)
class Candidates:
    """Each row's nearest rows under `weights`, found on first use. Threads may share them.

    A descent changes each weight by a small factor. In images or embeddings, a row's nearest rows
    then stay among a few times as many candidates, and ranking those again can stand in for a
    search. In texts they do not: all rows are about equally far apart, and a row whose words lose
    weight becomes every row's neighbour. So a trial tests the candidates as it goes.
    """

    rows: Matrix
    weights: Tensor
    _found: Neighbours | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def can_serve(self, k: int) -> bool:
        """Return whether there are enough candidates for k neighbours, which all methods need."""
        return k + _SPARE <= _CANDIDATES < len(self.rows)

    @property
    def ranking_pays(self) -> bool:
        """Whether `ranked` is much quicker than a search."""
        return not self.rows.is_sparse and self.rows.n_features >= _MIN_FEATURES_TO_RANK

    def first(self, k: int) -> Neighbours:
        """Return each row's k nearest rows under the first weights."""
        indices, distances, _ = self._search()
        return Neighbours(indices[:, :k].contiguous(), distances[:, :k].contiguous())

    def ranked(self, weights: Tensor, k: int) -> Neighbours:
        """Return each row's k nearest candidates under other weights."""
        return nearest_candidates(self.rows, self.rows, self._tails(k), weights, k)

    def are_stale(self, weights: Tensor, k: int) -> bool:
        """Return whether a search for a few rows finds too many neighbours that `ranked` lacks."""
        tails = self._tails(k)
        probes = torch.arange(_PROBES, device=tails.device) * len(tails) // _PROBES
        queries = self.rows.take(probes).parts
        found = knn(self.rows.parts, queries, weights, 1 + min(k, _PROBED_K))[0][:, 1:]
        return recall(tails[probes], found) < _MIN_RECALL

    def _tails(self, k: int) -> Tensor:
        return self._search().indices[:, : 2 * k + _SPARE]

    def _search(self) -> Neighbours:
        with self._lock:
            if self._found is None:
                self._found = find_neighbours(self.rows, self.weights, _CANDIDATES, "exact")
            return self._found


@dataclass(frozen=True, kw_only=True)
class TrialConfig(GraphConfig):
    """The graph that a trial starts from."""

    start: str  # names the weights, for the user
    # Under these its candidate neighbours are found, once for all trials from this start. None: it
    # always searches.
    start_weights: Tensor | None = None
    neighbours: Neighbours | None = None  # under `weights`, in place of candidates
    loss_penalty: float = 1.0  # multiplies the loss when trials are compared

    def penalized(self, loss: float) -> float:
        """Return the loss by which trials are compared."""
        return (loss + _NEGLIGIBLE_LOSS) * self.loss_penalty

    def describe(self, losses: list[float], accuracy: float) -> dict[str, Any]:
        """Return an entry of the public attribute `search_`, from a descent's losses."""
        return {
            "start": self.start,
            "unit_length": self.normalizer is not None,
            "k": self.k,
            "steps": len(losses) - 1,
            "held_out_loss": losses[-1],
            "held_out_accuracy": accuracy,
            "losses": losses,
        }


class AdamOnLogs:
    """Adam (Kingma and Ba, 2015) on log a: weights stay positive, and each has its own scale.

    Its decay rates, 0.8 and 0.99, are low because a trial takes only a few steps.
    """

    def __init__(self, objective: Objective) -> None:
        self._learning_rate = objective.recipe.learning_rate
        self._steps = 0
        self._mean = self._square = np.zeros(len(objective.variances))

    def step(self, weights: Tensor, gradient: Tensor) -> Tensor:
        """Return the next weights."""
        self._steps += 1
        # In NumPy, whose calls on a short vector take a fraction of torch's time.
        a = weights.numpy()
        log_gradient = np.multiply(gradient.numpy(), a, dtype=np.float64)
        self._mean = 0.8 * self._mean + 0.2 * log_gradient
        self._square = 0.99 * self._square + 0.01 * log_gradient**2
        size = np.sqrt(self._square / (1 - 0.99**self._steps))
        direction = self._mean / (1 - 0.8**self._steps) / (size + 1e-8)
        return torch.from_numpy((a * np.exp(-self._learning_rate * direction)).astype(a.dtype))


class ProjectedGradient:
    """The slides' a <- max(0, a - gamma dg/da). gamma moves a by a fixed part of its length."""

    def __init__(self, objective: Objective) -> None:
        self._learning_rate = objective.recipe.learning_rate
        self._variances = objective.variances.cpu().double()

    def step(self, weights: Tensor, gradient: Tensor) -> Tensor:
        """Return the next weights. The step is taken in the user's own units."""
        a = weights / (self._variances + TINY)
        slope = gradient * self._variances
        slope = slope.where((a > 0) | (slope < 0), 0)
        a = a - self._learning_rate * a.norm() / (slope.norm() + TINY) * slope
        return (a.clamp(min=0) * self._variances).to(weights.dtype)


_OPTIMIZERS: dict[str, type[AdamOnLogs | ProjectedGradient]] = {
    "adam": AdamOnLogs,
    "projected": ProjectedGradient,
}


class Trial:
    """A descent that can pause. `loss` and `accuracy` always belong to the current `weights`.

    Steps change a vector of one number for each feature, so they are taken on the host.
    """

    _STATE = ("weights", "steps", "loss", "accuracy", "losses", "_optimizer", "_gradient", "_ranks")

    def __init__(
        self, objective: Objective, config: TrialConfig, rows: Matrix, candidates: Candidates | None
    ) -> None:
        """Start from `config`, on rows that it has transformed, with its start's candidates."""
        self.config = config
        self.weights = config.weights
        self.steps = 0
        self.loss = math.inf
        self.accuracy = -math.inf
        self.losses: list[float] = []  # at the start, and after each step
        self._objective = objective
        self._rows = rows
        self._candidates = candidates
        self._ranks = candidates is not None and candidates.ranking_pays  # until they are stale
        self._optimizer = _OPTIMIZERS[objective.recipe.optimizer](objective)
        self._loss_function: LossOnNeighbours | None = None
        self._found: Neighbours | None = None  # under `weights`; kept if its start's were known
        self._gradient: Tensor | None = None

    @property
    def evaluated(self) -> bool:
        """Whether the trial has a loss. A time limit may end the search before that."""
        return self.loss != math.inf

    @property
    def learned(self) -> TrialConfig:
        """The configuration with the current weights, on the rows' device."""
        return replace(
            self.config,
            weights=moved_to(self._rows.values.device, self.weights),
            neighbours=self._found,
        )

    @property
    def state(self) -> dict[str, Any]:
        """All that steps change, with which another process can go on."""
        return {name: getattr(self, name) for name in self._STATE}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def describe(self) -> dict[str, Any]:
        """Return the trial's entry in the public attribute `search_`."""
        return self.config.describe(self.losses, self.accuracy)

    def advance(self, steps: int, timed_out: Callable[[], bool] = lambda: False) -> None:
        """Take up to `steps` more steps. The start is evaluated even if the time is out."""
        recipe = self._objective.recipe
        last = min(self.steps + steps, recipe.max_steps)
        if self.steps == 0 and self._gradient is None:
            self.losses = []
            self._evaluate(search=True, with_gradient=last > 0)
        while self.steps < last and self._gradient is not None and not timed_out():
            self.weights = self._optimizer.step(self.weights.cpu(), self._gradient)
            self.steps += 1
            # A round ends on fresh neighbours: stale ones would flatter the loss.
            search = self.steps % recipe.refresh_every == 0 or self.steps == last
            self._evaluate(search, with_gradient=self.steps < recipe.max_steps)
        self._loss_function = None  # hundreds of trials may wait at once

    def _evaluate(self, search: bool, with_gradient: bool) -> None:
        objective, rows = self._objective, self._rows
        weights = moved_to(rows.values.device, self.weights)
        self._found = None
        if search or self._loss_function is None:
            found = self._neighbours(weights)
            self._found = self.config.neighbours and found
            self._loss_function = LossOnNeighbours(objective, rows, self.config.affinity, found)
        self.loss, self.accuracy, gradient = self._loss_function(weights, with_gradient)
        self.losses.append(self.loss)
        largest = np.abs(gradient.numpy()).max(initial=0)
        self._gradient = gradient if 0 < largest < math.inf else None

    def _neighbours(self, weights: Tensor) -> Neighbours:
        recipe, k = self._objective.recipe, min(self.config.k, len(self._rows) - 1)
        if self.steps == 0 and self.config.neighbours is not None:
            return self.config.neighbours
        candidates = self._candidates
        if candidates is not None and candidates.can_serve(k):
            if self.steps == 0:
                return candidates.first(k)
            if self._ranks and self.steps % recipe.refresh_every == 0:
                self._ranks = not candidates.are_stale(weights, k)
            if self._ranks:
                return candidates.ranked(weights, k)
        how = recipe.neighbours if recipe.sample_rows is None else "exact"
        return find_neighbours(self._rows, weights, k, how)
