"""The classifiers that an `AutoLabeler` hands out: its student, and itself for a task."""

import os
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from dagefast.classifier import Classifier
from dagefast.core.guesses import Guesses
from dagefast.core.labels import UNLABELED
from dagefast.diagnostics.calibration import Decision, Prediction
from dagefast.diagnostics.drift import DriftMonitor
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.exceptions import InputError
from dagefast.model.model import Model
from dagefast.model.student import StudentModel
from dagefast.ops.devices import CPU, moved_to
from dagefast.store.schema import stored
from dagefast.utils.system import replacing
from dagefast.utils.validation import require


@stored
class Student(Classifier):
    """A small network that predicts as an `AutoLabeler` does, and holds none of its rows.

    Its probabilities are calibrated, and close to equal for a row that is novel or empty. It takes
    the same time for a row, however many rows the ensemble was fitted on.

    Attributes
    ----------
    classes_, threshold_
        Those of the ensemble.
    agreement_ : float
        How often it gave the ensemble's label, on rows that were held out of its training.
    regret_ : float
        The accuracy that it would lose on those rows if the ensemble's probabilities were exact.
        With `positive`, a flipped decision counts by its loss of F1.
    """

    _STORED = (*Classifier._STORED, "_model", "agreement_", "regret_")
    IS_CALIBRATED = True

    _model: StudentModel
    agreement_: float
    regret_: float

    def __init__(
        self, *, unlabeled: Any = UNLABELED, n_jobs: int | None = None, device: Any = "auto"
    ) -> None:
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any) -> NoReturn:
        """Refuse: a student learns from an ensemble. scikit-learn's tools ask for this method."""
        raise InputError("a student takes no labels: call AutoLabeler().fit(X, y).distill()")

    def predict_proba(self, X: Any) -> Any:
        """Return calibrated probabilities, (n, c). A warning says if the rows have drifted."""
        return self.predict_and_compare(X, None, wants_proba=True)

    def predict(self, X: Any) -> Any:
        """Return the likeliest class of each row, or decide for the ensemble's `positive`."""
        return self.predict_and_compare(X, None, wants_proba=False)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write a file that ONNX Runtime alone can run. It needs the `onnx` extra.

        A table has an input of the shape (rows, 1) for each column in use, under its name: a float
        with NaN for a missing number, or a string with "" for a missing category. An array has the
        one input `X`. The outputs are `label` and `probabilities`.

        Raises
        ------
        InputError
            If a column holds what ONNX cannot encode: free text, dates, parts of cells, or paths.
        """
        require("onnx", "onnx", "writing an ONNX file")
        from dagefast.model.onnx_graph import to_onnx

        content = to_onnx(self._model, self.encoder_, self.classes_).SerializeToString()
        with replacing(Path(path)) as draft:
            draft.write_bytes(content)

    @property
    def threshold_(self) -> float | None:
        """The probability from which a row gets the `positive` class."""
        return self.decision.threshold if self.decision else None

    # For dagefast's own estimators, jobs and store.

    def with_fit(
        self,
        classes: np.ndarray,
        encoder: Encoder,
        model: StudentModel,
        agreement: float,
        regret: float,
    ) -> Self:
        """Take the result of a distillation."""
        self.classes_, self.encoder_, self._model = classes, encoder, model
        self.agreement_, self.regret_ = agreement, regret
        self._derive_attributes()
        return self

    @property
    def decision(self) -> Decision | None:
        """The rule for a positive class."""
        return self._model.decision

    def distill(self, *, progress: Any = None) -> Self:
        """Return itself, so that a student's file can be exported as an ensemble's is."""
        return self

    def drift_monitor(self) -> DriftMonitor:
        """Return what compares batches of new rows with the training rows."""
        return DriftMonitor(self._model.drift_profile, self.encoder_, self._model.usual_novel)

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        if graph is not None:
            raise InputError("a student takes no edges: it labels each row by its own cells")
        return self._model.predict(data)


class ForNewRows(Classifier):
    """An `AutoLabeler` without the results of its own rows, which is small enough for a task."""

    IS_CALIBRATED = True
    unlabeled, n_jobs, device = None, None, "cpu"

    def __init__(self, encoder: Encoder, classes: np.ndarray, model: Model) -> None:
        self.encoder_, self.classes_ = encoder, classes
        self._model = moved_to(CPU, model.for_new_rows())

    @property
    def decision(self) -> Decision | None:
        """The rule for a positive class."""
        return self._model.decision

    @property
    def source_names(self) -> list[str]:
        """Those of the weak labels that it was fitted with."""
        return self._model.sources.names if self._model.sources else []

    def _add_guesses(self, prediction: Prediction, guesses: Guesses) -> None:
        self._model.add_guesses(prediction, guesses, self.classes_)

    def _predict_encoded(self, data: Encoded, graph: Any) -> Prediction:
        return self._model.predict(data, graph)
