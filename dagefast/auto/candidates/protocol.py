"""What a candidate is given, and what it returns."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from torch import Tensor

from dagefast.auto.multi_view import GraphView, QueryViews, TrainingViews
from dagefast.auto.recipe import Recipe
from dagefast.core.labeled import CrossValidation

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class TrainingData:
    """All nodes, and the labels of several fits: all labels, and those outside each fold."""

    views: TrainingViews
    validation: CrossValidation  # on the nodes
    priors: Tensor  # (c,) which sum to 1
    recipe: Recipe
    seed: int
    name_proba: Tensor | None = None  # (nodes, c) by the likeness to the classes' names
    # For `shared`.
    cache: dict[Hashable, Any] = field(default_factory=dict)
    locks: dict[Hashable, threading.Lock] = field(default_factory=dict)


class Predictor(Protocol):
    """The stored part of a fitted candidate."""

    def __call__(self, rows: QueryViews) -> Tensor:
        """Return the probabilities of new rows, (rows, c)."""


Stored = TypeVar("Stored", bound=Predictor, covariant=True)


class CandidateFit(NamedTuple, Generic[Stored]):
    """A candidate's fits."""

    proba: Tensor  # (fits, c, nodes) float32
    predictor: Stored  # of the first fit, which has all labels


@dataclass(frozen=True)
class Candidate:
    """An entry of the registry."""

    key: str
    title: str  # for users; $plain and $shaped stand for the names of those views
    fit: Callable[[TrainingData], CandidateFit[Predictor]] | None  # None: the learned graph
    supervised: bool = False  # it is part of the baseline, which learns from labeled rows alone
    graph_view: GraphView | None = None  # the view whose graph alone it spreads the labels over
    for_tables: bool = False  # it is fitted only where single columns have a meaning
    needs_names: bool = False  # or only where the classes' names were embedded


def shared(
    function: Callable[Concatenate[TrainingData, P], R],
) -> Callable[Concatenate[TrainingData, P], R]:
    """Compute a result that several candidates need once for each `TrainingData`."""

    @wraps(function)
    def cached(data: TrainingData, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = function, args, tuple(kwargs.items())
        with data.locks.setdefault(key, threading.Lock()):
            if key not in data.cache:
                data.cache[key] = function(data, *args, **kwargs)
        return data.cache[key]

    return cached
