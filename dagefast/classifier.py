"""A fitted classifier: how it predicts, and how it is stored."""

import math
import os
import warnings
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dagefast.core import context
from dagefast.core.guesses import Guesses
from dagefast.core.labels import index_of, require_same_order, split_labels
from dagefast.diagnostics.calibration import Decision, Prediction
from dagefast.diagnostics.drift import MIN_DRIFT_ROWS, DriftMonitor
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import check_input, is_mapped
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.store import objects
from dagefast.utils.validation import is_dask


def cluster_for(graph: Any) -> Any:
    """Return the module to which an estimator hands Dask's collections. It stands above them."""
    if graph is not None:
        raise InputError("a graph needs all rows on one machine: pass X.compute() with it")
    return import_module("dagefast.cluster")


class Classifier(ClassifierMixin, BaseEstimator):
    """All that `load` returns can do this. A subclass implements `_predict_encoded`."""

    # The fitted attributes that a model file holds.
    _STORED: ClassVar[tuple[str, ...]] = ("encoder_", "classes_")
    IS_CALIBRATED: ClassVar[bool] = False  # or else its probabilities only rank the rows

    encoder_: Encoder
    classes_: np.ndarray
    unlabeled: Any
    n_jobs: int | None
    device: Any

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities, (n, c), for rows taken as new and each on its own."""
        return self.predict_details(X).proba

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row, taken as new and on its own."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict` on the rows that have a label."""
        require_same_order(index_of(X), y, "y")
        require_same_order(index_of(X), sample_weight, "sample_weight")
        is_labeled, given = split_labels(y, self.unlabeled)
        predicted = self.predict(X)
        if len(predicted) != len(is_labeled):
            raise InputError(f"X has {len(predicted)} rows, but y has {len(is_labeled)}")
        if not is_labeled.any():
            raise InputError("no row has a label to score: split with dagefast.LabeledKFold")
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labeled]
        return float(np.average(predicted[is_labeled] == given, weights=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `dagefast.load` opens without running code.

        The file of an `AutoLabeler` or a `PGLearn` contains the features of its training rows.
        """
        check_is_fitted(self)
        objects.write_model(Path(path), self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    # The interface for dagefast's own jobs, report and store. It is not part of the public API.

    @property
    def decision(self) -> Decision | None:
        """The rule for a positive class, if the model has one."""
        return None

    @property
    def source_names(self) -> list[str]:
        """Those of the weak labels that it was fitted with."""
        return []

    def drift_monitor(self) -> DriftMonitor | None:
        """Return what compares batches of new rows with the training rows, if this method can."""
        return None

    def predict_details(self, X: Any, graph: Any = None) -> Prediction:
        """Return the probabilities and flags of rows taken as new."""
        data = self.encode(X)
        with self._computing():
            prediction = self._predict_encoded(data, graph)
        prediction.doubt(data.unread_rows)
        prediction.blank_out(list(data.image_errors))
        if not np.isfinite(prediction.proba).all():
            raise InputError("the probabilities are NaN: the model is damaged, or X is too large")
        return prediction

    def add_guesses(self, prediction: Prediction, weak_labels: Any, index: Any = None) -> Guesses:
        """Add new rows' own guesses to their probabilities, and return them as they were read."""
        if not self.source_names:
            raise InputError(
                "this model takes no weak_labels: it was fitted without any, or is a student"
            )
        guesses = Guesses.read(weak_labels, len(prediction.proba), self.unlabeled, index)
        self._add_guesses(prediction, guesses)
        return guesses

    def predict_and_compare(
        self, X: Any, graph: Any, wants_proba: bool, weak_labels: Any = None
    ) -> Any:
        """Return labels or probabilities, and warn if the rows are unlike those of the fit."""
        if is_dask(X):
            check_is_fitted(self)
            if weak_labels is not None:
                raise InputError(
                    "for weak_labels, call predict on each partition, as by map_partitions"
                )
            return cluster_for(graph).predict(self, X, wants_proba)
        data = self.encode(X)
        prediction = self.predict_details(data, graph)
        if weak_labels is not None:
            guesses = self.add_guesses(prediction, weak_labels, index_of(X))
            for note in guesses.notes_on_strays(self.classes_):
                warnings.warn(note, DagefastWarning, stacklevel=3)
        if len(data) >= MIN_DRIFT_ROWS and (monitor := self.drift_monitor()):
            monitor.add(data, prediction.novel)
            if finding := monitor.finding():
                warnings.warn(finding, DagefastWarning, stacklevel=3)
        return prediction.proba if wants_proba else np.asarray(self.classes_[prediction.codes])

    def for_tasks(self) -> "Classifier":
        """Return what predicts as this does, with no more than that needs."""
        return self

    def encode(self, X: Any, respelled: Encoder | None = None) -> Encoded:
        """Encode new rows with the fitted encoder, or with its form for a file's spelling."""
        if not self.__sklearn_is_fitted__():  # which takes a fraction of the time of this check
            check_is_fitted(self)
        if isinstance(X, Encoded):
            return X
        with self._computing(self._workers()):
            encoder = respelled or self.encoder_
            return encoder(check_input(X), is_mapped(X), type(self).__name__, self._device())

    def to_fields(self) -> dict[str, Any]:
        """Return the settings and the fitted state that a model file holds."""
        fitted = {name: getattr(self, name) for name in self._STORED}
        return {"settings": self.get_params(deep=False) | {"device": "cpu"}, **fitted}

    @classmethod
    def from_fields(cls, fields: dict[str, Any], supplied: dict[str, Any]) -> Self:
        """Rebuild a fitted model from `to_fields`, and from what `load` was given."""
        model = cls(**fields["settings"])
        for name in cls._STORED:
            setattr(model, name, fields[name])
        model._derive_attributes()
        return model

    # For subclasses.

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        raise NotImplementedError

    def _add_guesses(self, prediction: Prediction, guesses: Guesses) -> None:
        raise NotImplementedError

    def _derive_attributes(self) -> None:
        """Set the attributes that follow from the stored ones."""
        encoder = self.encoder_
        self.n_features_in_ = math.prod(encoder.shape)
        self.__dict__.pop("feature_names_in_", None)
        if encoder.has_names and encoder.columns:
            self.feature_names_in_ = np.array([c.name for c in encoder.columns], dtype=object)

    def _workers(self) -> int:
        return context.count_workers(self.n_jobs)

    def _device(self) -> torch.device:
        return context.find_device(self.device)

    def _computing(self, torch_threads: int = 1) -> AbstractContextManager[None]:
        return context.isolated_torch(self._workers(), torch_threads)
