"""Gradient descent on one configuration's bandwidths, through the propagation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dagefast.ops._fixed_point import fixed_point
from dagefast.ops._power_iterations import power_iterations
from dagefast.ops._rows import Rows
from dagefast.pglearn.graph import TINY, Kernel, Neighbourhood, unit_mass
from dagefast.pglearn.holdout import Holdout
from dagefast.pglearn.losses import class_shares, entropy_loss, ranking_loss
from dagefast.pglearn.recipes import Recipe
from dagefast.pglearn.views import UnitLength

TOLERANCE = 1e-3  # of the solves inside a step: the direction of the gradient needs no more


@dataclass(frozen=True)
class Configuration:
    start: str  # what `weights` are, for the user
    weights: Tensor  # (d,) for standardised rows
    k: int
    kernel: Kernel
    view: UnitLength | None = None
    handicap: float = 1.0  # multiplies the loss when configurations are compared


@dataclass(frozen=True)
class Task:
    """What all the descents of one search share."""

    holdout: Holdout
    unlabeled: Tensor  # nodes
    variances: Tensor  # (d,) from a in the user's units to weights for standardised rows
    mu: float
    recipe: Recipe


def held_out_loss(
    task: Task, rows: Rows, near: Neighbourhood, kernel: Kernel, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss, differentiable in `weights`, and the validating rows' class shares."""
    recipe, holdout = task.recipe, task.holdout
    p, degrees, _ = near.weigh(rows, weights, kernel)
    strengths = unit_mass(degrees, holdout.seed_nodes)
    source = holdout.source(len(rows), strengths if recipe.balance else torch.ones_like(strengths))
    if recipe.iterations is None:
        spread, _ = fixed_point(p, source, None, task.mu, TOLERANCE)
    else:
        spread = power_iterations(p, source, source, task.mu, recipe.iterations)
    shares = class_shares(holdout.scores(spread))
    if recipe.loss == "entropy":
        by_class = spread[task.unlabeled].unflatten(1, holdout.mixture.shape[1:]).sum(1)
        return entropy_loss(class_shares(by_class)), shares
    return ranking_loss(shares, holdout.classes, holdout.rivals, recipe.temperature), shares


class AdamOnLogs:
    """Adam on log a: weights stay positive, and each moves at its own scale."""

    def __init__(self, task: Task) -> None:
        self._rate, self._steps = task.recipe.rate, 0
        self._mean = self._square = torch.zeros_like(task.variances)

    def step(self, weights: Tensor, gradient: Tensor) -> Tensor:
        gradient, self._steps = gradient * weights, self._steps + 1
        self._mean = self._mean.lerp(gradient, 0.2)
        self._square = self._square.lerp(gradient.square(), 0.01)
        size = (self._square / (1 - 0.99**self._steps)).sqrt()
        direction = self._mean / (1 - 0.8**self._steps) / (size + 1e-8)
        return weights * torch.exp(-self._rate * direction)


class ProjectedGradient:
    """The slides' a <- max(0, a - gamma dg/da), with gamma set so that a moves by a fixed share."""

    def __init__(self, task: Task) -> None:
        self._rate, self._variances = task.recipe.rate, task.variances.double()

    def step(self, weights: Tensor, gradient: Tensor) -> Tensor:
        a, slope = weights / (self._variances + TINY), gradient * self._variances
        slope = slope.where((a > 0) | (slope < 0), 0)
        a = a - self._rate * a.norm() / (slope.norm() + TINY) * slope
        return (a.clamp(min=0) * self._variances).to(weights.dtype)


_OPTIMIZERS: dict[str, type[AdamOnLogs | ProjectedGradient]] = {
    "adam": AdamOnLogs,
    "projected": ProjectedGradient,
}


class Descent:
    """A descent that can pause. `loss` and `accuracy` always belong to the current `weights`."""

    _STATE = ("weights", "steps", "loss", "accuracy", "losses", "_optimizer", "_gradient")

    def __init__(self, task: Task, configuration: Configuration, rows: Rows) -> None:
        self.configuration, self.weights = configuration, configuration.weights
        self.steps, self.loss, self.accuracy = 0, math.inf, -math.inf
        self.losses: list[float] = []  # at the start, and after each step
        self._task, self._rows = task, rows
        self._optimizer = _OPTIMIZERS[task.recipe.optimizer](task)
        self._near: Neighbourhood | None = None
        self._gradient: Tensor | None = None

    @property
    def evaluated(self) -> bool:
        return self.loss != math.inf

    @property
    def state(self) -> dict[str, Any]:
        """All that steps change, with which another process can go on."""
        return {name: getattr(self, name) for name in self._STATE}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def describe(self) -> dict[str, Any]:
        return {
            "start": self.configuration.start,
            "unit_length": self.configuration.view is not None,
            "k": self.configuration.k,
            "steps": self.steps,
            "held_out_loss": self.loss,
            "held_out_accuracy": self.accuracy,
            "losses": self.losses,
        }

    def advance(self, steps: int, is_late: Callable[[], bool] = lambda: False) -> None:
        recipe = self._task.recipe
        last = min(self.steps + steps, recipe.most_steps)
        if not self.evaluated:
            self._evaluate(search=True)
        while self.steps < last and self._gradient is not None and not is_late():
            self.weights = self._optimizer.step(self.weights, self._gradient)
            self.steps += 1
            # A round ends on fresh neighbours: stale ones would flatter the loss.
            self._evaluate(search=self.steps % recipe.refresh == 0 or self.steps == last)
        self._near = None  # hundreds of descents may wait at once

    def _evaluate(self, search: bool) -> None:
        task, k, kernel = self._task, self.configuration.k, self.configuration.kernel
        if search or self._near is None:
            how = task.recipe.neighbours if task.recipe.sample_rows is None else "exact"
            self._near = Neighbourhood.find(self._rows, self.weights, k, kernel, how)
        goes_on = self.steps < task.recipe.most_steps
        weights = self.weights.detach().requires_grad_(goes_on)
        loss, shares = held_out_loss(task, self._rows, self._near, kernel, weights)
        self.loss = loss.item()
        self.losses.append(self.loss)
        self.accuracy = (shares.argmax(1) == task.holdout.classes).double().mean().item()
        self._gradient = None
        if goes_on:
            (gradient,) = torch.autograd.grad(loss, weights)
            if gradient.isfinite().all() and gradient.any():
                self._gradient = gradient
