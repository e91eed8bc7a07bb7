"""What a fitted estimator says about itself, for run.json, the report and the command line.

Each part is None where the method has no such thing, so a caller need not know the method.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dagefast.diagnostics.certificate import Certificate


@dataclass(frozen=True)
class GraphDescription:
    """A graph that PG-Learn has learned."""

    feature_names: list[str]
    bandwidths: np.ndarray  # (d,) in each feature's own units
    standardized_weights: np.ndarray  # (d,) the same up to a factor, on standardised features
    k: int
    mu: float | None  # None where it is not kept
    search: list[dict[str, Any]]  # the configurations tried, the chosen one first
    neighbour_recall: float | None  # None after an exact search


@dataclass(frozen=True)
class TrainingDescription:
    """The training of a network."""

    steps: int
    history: list[dict[str, float]]  # the step, and the mean of each loss since the entry before
    comparison: dict[str, float] | None  # "labels", "dage" and "labels_alone"


@dataclass(frozen=True)
class EnsembleDescription:
    """A stacked ensemble."""

    summary: str
    weights: dict[str, float]  # by each candidate's title, the largest first
    priors: np.ndarray  # (c,)


@dataclass(frozen=True)
class DiagnosticsDescription:
    """The out-of-fold diagnostics of a model whose probabilities are calibrated."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    accuracy_table: pd.DataFrame
    unlabeled_helped: bool | None
    coverage: pd.DataFrame
    label_issues: np.ndarray  # rows, the most suspect first
    leaking_columns: list[tuple[str, ...]]
    unfamiliar_clusters: list[np.ndarray]  # rows, the largest cluster first
    class_report: pd.DataFrame
    class_shares: pd.DataFrame
    confusions: pd.DataFrame  # the classes "given" and "predicted", and their held-out "labels"
    commonest: tuple[Any, float]  # that class, and its proportion among all rows
    positive: Any  # the class that is decided for, or None
    threshold: float | None
    certificate: Certificate | None


@dataclass(frozen=True)
class FitDescription:
    """One fit."""

    # The model's ways to predict, by name, as keyword arguments of `predict`. The first has none.
    predictors: dict[str, dict[str, Any]]
    graph: GraphDescription | None = None
    training: TrainingDescription | None = None
    ensemble: EnsembleDescription | None = None
    diagnostics: DiagnosticsDescription | None = None
