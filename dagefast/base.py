"""What the three estimators share, and how each describes its fit to the layers above them.

A description's part is None where a method has no such thing, so callers need not know the method.
"""

import numbers
import warnings
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from dagefast.classifier import Classifier
from dagefast.core import context
from dagefast.core.context import Progress
from dagefast.core.guesses import Guesses
from dagefast.core.labels import (
    UNLABELED,
    Labels,
    encode_labels,
    index_of,
    require_classes,
    require_same_order,
)
from dagefast.diagnostics.calibration import Prediction
from dagefast.diagnostics.certificate import Certificate
from dagefast.diagnostics.sources import SourceReport
from dagefast.diagnostics.suggestions import query_by_probability
from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import check_input, is_mapped
from dagefast.exceptions import DagefastWarning
from dagefast.matrix import Matrix
from dagefast.ops.devices import CPU, moved_to
from dagefast.utils.system import require_memory
from dagefast.utils.validation import listed, require_integer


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
    weights: dict[str, float]  # by each learner's title, the largest first
    priors: np.ndarray  # (c,)


@dataclass(frozen=True)
class DiagnosticsDescription:
    """The out-of-fold diagnostics of a model whose probabilities are calibrated."""

    accuracy: float
    accuracy_interval: tuple[float, float]
    accuracy_table: pd.DataFrame
    unlabeled_helped: bool | None
    coverage: pd.DataFrame
    label_issues: pd.DataFrame
    suspect_labels: np.ndarray  # rows, the most suspect first
    sources: SourceReport | None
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


_BYTES_PER_PROBABILITY = 40  # a fit holds about five float64 arrays of rows by classes at once
# Below both, two cores finish a fit in a few seconds, and a GPU's start alone takes seconds.
_MIN_ROWS_FOR_GPU = 3000
_MIN_VALUES_FOR_GPU = 2**18


class SemiSupervisedClassifier(Classifier):
    """scikit-learn's protocol for partly labeled rows.

    A subclass's `fit` starts with `_encode_for_fit` and ends with `_set_labels`. It implements
    `_predict_encoded`, `_latent_rows` and `describe`.
    """

    _STORED = (*Classifier._STORED, "labeled_indices_", "label_distributions_", "unreached_")
    _USES_N_GRAMS: ClassVar[bool] = False  # of short texts' characters, beside their words

    labeled_indices_: np.ndarray
    embed: Any
    time_limit: float | None
    random_state: Any

    def suggest(self, n: int = 20) -> np.ndarray:
        """Return the numbers of the `n` rows most worth labeling next, the best first."""
        check_is_fitted(self)
        n = require_integer(n, "n", minimum=0)
        with self._computing():
            return query_by_probability(self.label_distributions_, self.labeled_indices_, n)

    # The interface for dagefast's own jobs, report and store. It is not part of the public API.

    def describe(self) -> FitDescription:
        """Return what the fit has learned, and how it went."""
        raise NotImplementedError

    def encode_labels(self, y: Any, n: int, guesses: Guesses | None = None) -> Labels:
        """Check the labels of `n` rows, and return their classes and codes."""
        return encode_labels(y, self.unlabeled, n)

    def column_effects(
        self, data: Encoded, rows: np.ndarray, n_background: int = 8
    ) -> pd.DataFrame | None:
        """Return what each column or word adds to some fitted rows' labels, if this method can."""
        return None

    def transduction_details(self) -> Prediction:
        """Return the probabilities and flags of the rows that were fitted."""
        check_is_fitted(self)
        return Prediction.from_proba(self.label_distributions_, self.unreached_)

    def latent_rows(self, X: Any) -> Matrix:
        """Return the rows in the space where this model finds their neighbours."""
        data = self.encode(X)
        with self._computing():
            return self._latent_rows(data)

    def encode_training_data(
        self,
        X: Any,
        labels: Labels | None = None,
        hints: ColumnHints | None = None,
        progress: Progress | None = None,
    ) -> Encoded:
        """Fit a new encoder and apply it, without changing the model. `fit` takes the result."""
        if isinstance(X, Encoded):
            return X
        return self._fit_encoder(check_input(X), is_mapped(X), labels, hints, progress)

    def device_for(self, data: Encoded) -> torch.device:
        """Return where a fit on this data runs. "auto" leaves a small matrix on the CPU."""
        is_images = isinstance(data.x, torch.Tensor)
        is_small = (
            not is_images and len(data) < _MIN_ROWS_FOR_GPU and data.x.size < _MIN_VALUES_FOR_GPU
        )
        return CPU if is_small and self.device == "auto" else self._device()

    def to_fields(self) -> dict[str, Any]:
        """Return the settings and the fitted state that a model file holds."""
        fields = super().to_fields()
        settings = fields["settings"]
        if not isinstance(settings["random_state"], numbers.Integral):
            settings["random_state"] = None
        if isinstance(settings["priors"], pd.Series):
            settings["priors"] = settings["priors"].to_dict()
        return fields

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds a fit on the CPU, as a model file does, so that it opens without a GPU."""
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__() and self._fitted_device() != CPU:
            networks = [name for name, value in state.items() if isinstance(value, torch.nn.Module)]
            state |= {name: deepcopy(state[name]).cpu() for name in networks}
            state |= moved_to(CPU, {name: state[name] for name in self._STORED}) | {"device": "cpu"}
        return state

    # For subclasses.

    def _fitted_device(self) -> torch.device:
        raise NotImplementedError

    def _latent_rows(self, data: Encoded) -> Matrix:
        raise NotImplementedError

    def _encode_for_fit(
        self, X: Any, y: Any, guesses: Guesses | None = None
    ) -> tuple[Encoded, Labels]:
        """Encode the labels and then the rows, whose embedding may take minutes."""
        x = X.x if isinstance(X, Encoded) else check_input(X)
        labels = self.encode_labels(y, x.shape[0], guesses)
        require_same_order(index_of(X), y, "y")
        # A job that encodes the rows itself has checked the labels when it read them.
        if not isinstance(X, Encoded) and getattr(self, "classes", None) is None:
            counts = dict(zip(map(str, labels.classes), labels.counts.tolist(), strict=True))
            require_classes(counts, "If they are classes, list them in AutoLabeler's classes=")
        n, c = len(labels.codes), len(labels.classes)
        require_memory(_BYTES_PER_PROBABILITY * n * c, f"a fit of {n:,} rows in {c:,} classes")
        return X if isinstance(X, Encoded) else self._fit_encoder(x, is_mapped(X), labels), labels

    def _fit_encoder(
        self,
        x: Any,
        mapped: bool,
        labels: Labels | None,
        hints: ColumnHints | None = None,
        progress: Progress | None = None,
    ) -> Encoded:
        with self._computing(self._workers()):
            codes = None if labels is None else labels.codes
            return Encoder.fit_transform(
                x, mapped, self.embed, self._device(), hints, codes, progress, self._USES_N_GRAMS
            )

    def _set_labels(
        self,
        encoder: Encoder,
        unreadable_rows: Iterable[int],
        labels: Labels,
        prediction: Prediction,
    ) -> None:
        """Set the fitted attributes from the prediction for the training rows."""
        prediction.blank_out(list(unreadable_rows))
        given = np.flatnonzero(labels.codes != UNLABELED)
        prediction.proba[given] = 0  # a copy of the row may carry another label
        prediction.proba[given, labels.codes[given]] = 1
        self.encoder_ = encoder
        self.labeled_indices_ = given
        self.classes_ = labels.classes
        self.label_distributions_ = prediction.proba
        self.unreached_ = prediction.unreached
        self._derive_attributes()

    def _derive_attributes(self) -> None:
        super()._derive_attributes()
        self.transduction_ = self.classes_[self.label_distributions_.argmax(axis=1)]

    def _warn_of_gaps(
        self, labels: Labels, has_learned: bool, has_stand_ins: bool = False, stacklevel: int = 3
    ) -> None:
        """Warn of classes that could not be validated, and of rows that no label reaches."""
        if not has_stand_ins and (alone := labels.classes[labels.counts == 1].tolist()):
            names = listed(alone, 10)
            effect = "" if has_learned else ", so the graph is not learned"
            warnings.warn(
                f"nothing could be validated for the classes with only one label ({names}){effect}",
                DagefastWarning,
                stacklevel=stacklevel,
            )
        if self.unreached_.any():
            warnings.warn(
                f"{self.unreached_.sum()} of {len(self.unreached_)} rows are unreached: they are "
                "empty, or no path in the graph leads from them to a label, so theirs are "
                "low-confidence guesses; label some of them",
                DagefastWarning,
                stacklevel=stacklevel,
            )

    def _seed(self) -> int:
        return context.draw_seed(self.random_state)

    def _deadline(self) -> float:
        return context.deadline_after(self.time_limit)
