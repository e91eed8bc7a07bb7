"""What a base learner is given, and how it is declared."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from torch import Tensor

from dagefast.auto.prepare import OtherRows, Prepared
from dagefast.auto.settings import Recipe, Settings
from dagefast.auto.stacking import Scores
from dagefast.auto.weak_labels import WeakLabels
from dagefast.core.context import FitContext
from dagefast.core.labeled import CrossValidation
from dagefast.core.priors import class_factors
from dagefast.encode.encoder import Encoded
from dagefast.exceptions import InputError
from dagefast.model.ensemble import Ensemble
from dagefast.model.model import FitInputs
from dagefast.model.predictors import BatchPredictor, ViewPredictor
from dagefast.ops.kernels.balancing_factors import FEW_STEPS

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Problem:
    """The prepared rows, and the labels of several fits: all, and those outside each fold."""

    data: Encoded | None  # None once the model was stored, or its X overwritten
    inputs: FitInputs
    prepared: Prepared
    settings: Settings
    validation: CrossValidation  # on the nodes; in the last round, on all rows
    priors: Tensor  # (c,) float32: given, or a first estimate
    weak: WeakLabels  # whose rows are among the labels of `validation`
    context: FitContext
    # What slow learners keep for an update, by a name of their own. A row keeps its fold for as
    # long as this is passed on, so that nothing is tested on a label that it has learned from.
    kept: dict[str, Any] = field(default_factory=dict)
    stack: Scores | None = None  # of the rounds before
    ensemble: Ensemble | None = None  # in the last round: that stack, as it labels new rows
    prefers_whitened: bool = False  # then too: whether that view's graph has earned more weight
    others: OtherRows | None = None
    cache: dict[Hashable, Any] = field(default_factory=dict)  # for `shared`
    locks: dict[Hashable, threading.Lock] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        """The tuned numbers."""
        return self.settings.recipe

    @property
    def is_sampled(self) -> bool:
        """Whether the nodes were made from only some of the rows."""
        return self.data is not None and len(self.prepared.nodes.sample_rows) < len(self.data)

    @property
    def n_rows(self) -> int:
        """The number of all rows, with any that the fit does not hold."""
        if self.others:
            return self.others.n_rows
        return len(self.prepared.nodes.sample_rows) if self.data is None else len(self.data)

    @property
    def has_few_classes(self) -> bool:
        """Whether the probabilities are a small part of the fit's time and memory."""
        return len(self.priors) <= self.recipe.many_classes

    @property
    def balance(self) -> float:
        """How firmly a learner's class proportions are drawn to the priors."""
        common_unit = self.prepared.statistics.common_unit
        return self.recipe.balance if common_unit else self.recipe.balance_in_tables

    def scores(
        self,
        title: str,
        proba: Tensor,
        predictor: ViewPredictor | BatchPredictor | None,
        prior: float = 1,
    ) -> Scores:
        """Balance the fits' probabilities, (fits, c, nodes or rows), and reduce them to scores."""
        factors = class_factors(proba, self.priors, self.balance, FEW_STEPS)
        held_out = self.validation.held_out(proba)
        return Scores.from_proba(
            title, predictor, proba[0], held_out, factors, self.validation, prior
        )


def require_rows(data: Encoded | None, reason: str) -> Encoded:
    """Return the encoded rows, for a model that needs more than its nodes for this reason."""
    if data is None:
        raise InputError(
            f"a model that {reason} does not hold all that update needs, once it was saved or "
            "pickled or its X was overwritten: call fit(X, y) with the new labels"
        )
    return data


class Round(Enum):
    """When a learner runs. After each round, the stacker weighs what there is."""

    FIRST = auto()  # on the nodes, side by side with the others
    SECOND = auto()  # on the nodes, knowing the stack; it replaces any member of the same title
    LAST = auto()  # on all rows; it is weighed against the stack so far as a whole


class Learner(NamedTuple):
    """A base learner. One call of `fit` makes all folds' fits, of one member or of several."""

    fit: Callable[[Problem], list[Scores]]
    applies: Callable[[Problem], bool] = lambda problem: True
    round: Round = Round.FIRST
    cost: float = 0  # after the first round: its time over that round's, for the progress bar
    is_supervised: bool = False  # it is part of the baseline, which learns from labeled rows alone
    reaches_all: bool = False  # it labels the rows from which no path leads to a label


def learner(**properties: Any) -> Callable[[Callable[[Problem], list[Scores]]], Learner]:
    """Declare a function as a `Learner` with these properties."""
    return partial(Learner, **properties)


def is_table(problem: Problem) -> bool:
    """Return whether single columns have a meaning."""
    return problem.prepared.is_table


def shared(
    function: Callable[Concatenate[Problem, P], R],
) -> Callable[Concatenate[Problem, P], R]:
    """Compute a result that several learners need once for each fit."""

    @wraps(function)
    def cached(problem: Problem, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = function, args, tuple(kwargs.items())
        with problem.locks.setdefault(key, threading.Lock()):
            if key not in problem.cache:
                problem.cache[key] = function(problem, *args, **kwargs)
        return problem.cache[key]

    return cached
