"""The model of a sitting. It is updated on a thread of its own, so that no answer waits for it."""

import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dagefast.base import Prediction
from dagefast.encode.encoder import Encoded
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.jobs.inputs import TrainingInput

_QUEUE_ROWS = 24  # which last a quick user for several updates
_FIRST_ROWS = 200  # which are chosen without a model
_SUPPORTING_ROWS = 3
_QUICK_SECONDS = 1e-9  # the least fit: the graph is learned only in the last one, after the sitting
_NEAREST_ROWS = 200
_FEW_LABELS = 10
_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Request:
    """All that the user has said so far."""

    version: int
    labels: np.ndarray  # (rows,) of texts, with "" for no label
    classes: Mapping[str, str]
    n_skipped: int


@dataclass(frozen=True)
class Snapshot:
    """What the model made of one request."""

    version: int
    queue: list[int]  # the rows to label next, the best first
    n_labels: int = 0
    classes: list[str] = field(default_factory=list)
    prediction: Prediction | None = None  # None until there is a model
    codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    support: dict[int, list[int]] = field(default_factory=dict)  # of the queue's rows
    accuracy: tuple[float, float, float] | None = None  # with the ends of its interval
    problem: str | None = None  # why the update has failed


class Learner:
    """Turns the newest request into a snapshot. Those that came in between are never fitted."""

    def __init__(
        self, model: Any, inputs: TrainingInput, data: Encoded, done: Callable[[Snapshot], None]
    ) -> None:
        """`model` is an unfitted estimator of the default method; `done` is given each snapshot."""
        # With a few labels, each update would warn. The page says those things in its own way.
        warnings.filterwarnings("ignore", category=DagefastWarning, module=__name__)
        self._model = model.set_params(network=False, time_limit=_QUICK_SECONDS)
        self._inputs, self._data, self._done = inputs, data, done
        self._positive = model.positive
        self._request: Request | None = None
        self._changed = threading.Condition()
        self._is_stopped = False
        self._labels_at_fit: int | None = None
        self._points: np.ndarray | None = None  # (rows, d) where the model finds neighbours
        columns = [column for column in data.encoder.columns or [] if column.is_used]
        self._is_mixed = len(columns) > 1 and any(column.vocabulary for column in columns)
        self.snapshot = Snapshot(-1, model.suggest(_FIRST_ROWS, data).tolist())
        self._first_rows = self.snapshot.queue
        self._thread = threading.Thread(target=self._run, name="dagefast-learner", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> None:
        """Ask for an update, and return at once."""
        with self._changed:
            self._request = request
            self._changed.notify()

    def stop(self) -> None:
        """Wait for the update that is running, and start no other."""
        with self._changed:
            self._is_stopped = True
            self._changed.notify()
        self._thread.join()

    def nearest(self, row: int) -> np.ndarray:
        """Return the rows nearest to this one, in order, or none without a model."""
        if self._points is None:
            return np.empty(0, np.int64)
        points = self._points
        distances = np.einsum("ij,ij->i", points, points) - 2 * np.einsum(
            "ij,j", points, points[row]
        )
        nearest = np.argpartition(distances, min(_NEAREST_ROWS, len(points) - 1))[:_NEAREST_ROWS]
        return nearest[np.argsort(distances[nearest], kind="stable")]

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._request or self._is_stopped)
                request, self._request = self._request, None
            if self._is_stopped or request is None:
                return
            try:
                self.snapshot = self._learn(request)
            except Exception as error:  # the answers are safe, so the sitting goes on
                problem = str(error) if isinstance(error, InputError | MemoryError) else repr(error)
                self.snapshot = Snapshot(request.version, self._first_rows, problem=problem)
            self._done(self.snapshot)

    def _learn(self, request: Request) -> Snapshot:
        model, labels = self._model, request.labels
        found, n_labels = set(labels) - {""}, int(np.sum(labels != ""))
        embedder = self._data.encoder.embedder
        has_names = embedder is not None and embedder.medium == "text" and len(request.classes) > 1
        if len(found) < 2 and not has_names:
            return Snapshot(request.version, self._first_rows, n_labels)
        model.set_params(
            classes=dict(request.classes) if has_names else None,
            positive=self._positive if self._positive in found else None,
            min_recall=None,
        )
        self._fit(labels, n_labels)
        queue = model.suggest(_QUEUE_ROWS + request.n_skipped)
        support = model.supporting_rows(self._data, queue, _SUPPORTING_ROWS)
        prediction = model.transduction_details()
        return Snapshot(
            request.version,
            queue.tolist(),
            n_labels,
            model.classes_.tolist(),
            prediction,
            prediction.codes,
            dict(zip(queue.tolist(), support, strict=True)),
            None if np.isnan(model.accuracy_) else (model.accuracy_, *model.accuracy_interval_),
        )

    def _fit(self, labels: np.ndarray, n_labels: int) -> None:
        """Update the model. The weight of a text beside other columns is found as labels double."""
        model, inputs, before = self._model, self._inputs, self._labels_at_fit
        if before is not None and not (self._is_mixed and n_labels >= 2 * max(before, _FEW_LABELS)):
            model.update(labels)
            return
        if self._is_mixed:
            encoded = model.encode_labels(labels, len(labels))
            self._data = model.encode_training_data(inputs.data.x, encoded, inputs.data.hints)
        model.fit(self._data, labels, inputs.groups, graph=inputs.graph)
        self._labels_at_fit = n_labels
        blocks = (
            self._data.x[start : start + _BLOCK_ROWS]
            for start in range(0, len(labels), _BLOCK_ROWS)
        )
        latent = (model.latent_rows(Encoded(self._data.encoder, block)) for block in blocks)
        self._points = np.vstack([rows.values.cpu().numpy() for rows in latent])
