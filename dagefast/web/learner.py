"""The model of a sitting, and its advice on when to stop labeling.

The model is updated on a thread of its own, so that no answer waits for it. An update's time grows
with the rows times the classes. So of many rows, this model is fitted on a *pool*: a random part,
and all that have a label. The final fit, after the sitting, has all rows.

An estimate from labels that were picked for being hard is too rough to stop by. So the advice goes
by stabilising predictions (Bloodgood and Vijay-Shanker, 2009): whether new labels still change any.
"""

import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from dagefast.auto.estimator import AutoLabeler
from dagefast.core.guesses import Guesses
from dagefast.encode.encoder import Encoded
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.jobs.inputs import TrainingInput
from dagefast.utils.validation import listed

_QUEUE_ROWS = 24  # which last a quick user for several updates
_FIRST_ROWS = 200  # which are chosen without a model
_SUPPORTING_ROWS = 3
_NEAREST_ROWS = 200
_QUICK_SECONDS = 1e-9  # the least fit: a graph is learned only in the final one
# With these, an update takes about half a second on two cores.
_POOL_PROBABILITIES, _MIN_POOL, _MAX_POOL = 80_000, 3200, 10_000
_FEW_LABELS = 10
_RANKED_CLASSES = 10  # one for each digit's key

_WINDOW = 20  # labels
_MIN_LABELS_PER_CLASS = 3
# Fractions of all rows that the window's labels have given another class.
_SETTLED, _SLOWING = 0.02, 0.05
_MAX_NAMED = 3


@dataclass(frozen=True)
class Request:
    """All that the user has said so far."""

    version: int
    labels: Mapping[int, str]  # by row
    classes: Mapping[str, str]
    n_skipped: int
    guesses: Guesses | None  # of all rows, under the classes' present names


@dataclass(frozen=True)
class Results:
    """A model's results on its pool."""

    rows: np.ndarray  # (pool,) ascending
    classes: list[str]
    proba: np.ndarray  # (pool, c)
    codes: np.ndarray  # (pool,)
    points: np.ndarray  # (pool, d) where the model finds neighbours

    def place(self, row: int) -> int | None:
        """Return the row's place in the pool, if it has one."""
        place = int(np.searchsorted(self.rows, row))
        return place if place < len(self.rows) and self.rows[place] == row else None

    def ranked(self, row: int) -> list[dict[str, Any]]:
        """Return the row's likeliest classes with their probabilities, the guess first."""
        if (place := self.place(row)) is None:
            return []
        proba, is_guess = self.proba[place], np.arange(len(self.classes)) == self.codes[place]
        codes = np.argsort(-proba - is_guess, kind="stable")[:_RANKED_CLASSES]
        return [{"label": self.classes[code], "probability": float(proba[code])} for code in codes]

    def nearest(self, row: int, label: str) -> list[int]:
        """Return the rows near this one whose guess is `label`, the nearest first."""
        if (place := self.place(row)) is None or label not in self.classes:
            return []
        near = np.argsort(np.square(self.points - self.points[place]).sum(axis=1))[:_NEAREST_ROWS]
        return list(self.rows[near[self.codes[near] == self.classes.index(label)]].tolist())

    def class_sizes(self, n_rows: int) -> dict[str, int]:
        """Return about how many of all rows each class has."""
        sizes = np.bincount(self.codes, minlength=len(self.classes)) * n_rows / len(self.rows)
        return dict(zip(self.classes, sizes.round().astype(int).tolist(), strict=True))


@dataclass(frozen=True)
class Snapshot:
    """What the model made of one request."""

    version: int
    queue: list[int]  # the rows to label next, the best first
    n_labels: int = 0
    results: Results | None = None  # None until there is a model
    support: dict[int, list[int]] = field(default_factory=dict)  # of the queue's rows
    accuracy: tuple[float, float, float] | None = None  # with the ends of its interval
    issues: dict[int, str] = field(default_factory=dict)  # the proposed classes, likeliest first
    problem: str | None = None  # why the update has failed


class Learner:
    """Turns the newest request into a snapshot. Those that came in between are never fitted."""

    def __init__(
        self,
        model: AutoLabeler,
        inputs: TrainingInput,
        data: Encoded,
        shuffled: np.ndarray,
        done: Callable[[Snapshot], None],
    ) -> None:
        """Take an unfitted estimator, and all rows in a random order."""
        # With a few labels, each update would warn. The page says those things in its own way.
        warnings.filterwarnings("ignore", category=DagefastWarning, module=__name__)
        self._model = model.set_params(network=False, time_limit=_QUICK_SECONDS, min_recall=None)
        self._inputs, self._data, self._shuffled, self._done = inputs, data, shuffled, done
        self._positive = model.positive
        columns = [column for column in data.encoder.columns or [] if column.is_used]
        self._is_mixed = len(columns) > 1 and any(column.has_terms for column in columns)
        self._labels_at_fit, self._guessed_names = 0, list[Any]()
        self._pool = np.empty(0, np.int64)  # these three are of the last fit
        self._pool_data, self._points = data, np.empty((0, 0))

        first = np.sort(shuffled[:_MIN_POOL])
        self._first_rows = first[model.suggest(_FIRST_ROWS, data.take(first))].tolist()
        self.snapshot = Snapshot(-1, self._first_rows)
        self.shown_rows: list[int] = []  # which are explained too, if they are not in the queue
        self._requests: SimpleQueue[Request | None] = SimpleQueue()  # None ends the thread
        self._thread = threading.Thread(target=self._run, name="dagefast-learner", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> None:
        """Ask for an update, and return at once."""
        self._requests.put(request)

    def stop(self) -> None:
        """Wait for the update that is running, and start no other."""
        self._requests.put(None)
        self._thread.join()

    def _run(self) -> None:
        while request := self._requests.get():
            if not self._requests.empty():
                continue
            try:
                snapshot = self._learn(request)
            except Exception as error:  # the answers are safe, so the sitting goes on
                problem = str(error) if isinstance(error, InputError | MemoryError) else repr(error)
                snapshot = Snapshot(request.version, self._first_rows, problem=problem)
            self._done(snapshot)
            self.snapshot = snapshot

    def _learn(self, request: Request) -> Snapshot:
        model, labels = self._model, dict(request.labels)
        found, n_labels = set(labels.values()), len(labels)
        embedder = self._data.encoder.embedder
        has_names = embedder is not None and embedder.medium == "text" and len(request.classes) > 1
        guesses, names = request.guesses, np.array(list(request.classes), object)
        guessed = (
            set(np.r_[names, [""]][np.unique(guesses.votes(names))]) - {""} if guesses else set()
        )
        if len(found | guessed) < 2 and not has_names:
            return Snapshot(request.version, self._first_rows, n_labels)
        model.set_params(
            classes=dict(request.classes) if has_names or guesses else None,
            positive=self._positive if self._positive in found else None,
        )
        self._fit(labels, len(request.classes), guesses)
        pool, prediction = self._pool, model.transduction_details()
        queue = model.suggest(_QUEUE_ROWS + request.n_skipped)
        explained = np.union1d(queue, np.flatnonzero(np.isin(pool, self.shown_rows)))
        support = model.supporting_rows(self._pool_data, explained, _SUPPORTING_ROWS)
        issues = model.label_issues_
        return Snapshot(
            request.version,
            pool[queue].tolist(),
            n_labels,
            Results(
                pool, model.classes_.tolist(), prediction.proba, prediction.codes, self._points
            ),
            {
                int(pool[own]): pool[others].tolist()
                for own, others in zip(explained, support, strict=True)
            },
            None if np.isnan(model.accuracy_) else (model.accuracy_, *model.accuracy_interval_),
            dict(zip(pool[issues.row].tolist(), issues.proposed, strict=True)),
        )

    def _fit(self, labels: dict[int, str], n_classes: int, guesses: Guesses | None) -> None:
        """Update the model, or fit it anew: on another pool, or with its columns weighted anew."""
        model, inputs, n_rows = self._model, self._inputs, len(self._shuffled)
        labeled = np.fromiter(labels, np.int64, len(labels))
        size = np.clip(_POOL_PROBABILITIES // n_classes, _MIN_POOL, _MAX_POOL)
        size = size if inputs.graph is None else n_rows  # a sample would lose the edges
        # The weight of a text beside other columns comes from the labels.
        has_doubled = self._is_mixed and len(labeled) >= 2 * max(self._labels_at_fit, _FEW_LABELS)
        is_too_large = len(self._pool) - len(labeled) > 1.25 * size
        is_renamed = guesses is not None and guesses.values != self._guessed_names
        if (
            len(self._pool)
            and np.isin(labeled, self._pool).all()
            and not (has_doubled or is_too_large or is_renamed)
        ):
            model.update(_labels_of(self._pool, labels))
            return
        if self._is_mixed:
            encoded = model.encode_labels(_labels_of(np.arange(n_rows), labels), n_rows, guesses)
            self._data = model.encode_training_data(inputs.data.x, encoded, inputs.data.hints)
        pool = np.union1d(self._shuffled[:size], labeled)
        data, groups = self._data.take(pool), inputs.groups
        groups = None if groups is None else groups.iloc[pool]
        own = guesses and guesses.take(pool)
        model.fit(data, _labels_of(pool, labels), groups, weak_labels=own, graph=inputs.graph)
        self._guessed_names = guesses.values if guesses else []
        self._pool, self._pool_data, self._labels_at_fit = pool, data, len(labeled)
        self._points = model.latent_rows(data).values.cpu().numpy()


def _labels_of(rows: np.ndarray, labels: dict[int, str]) -> np.ndarray:
    return np.array([labels.get(row, "") for row in rows.tolist()], object)


class Advice(NamedTuple):
    """A sentence, and whether it is to stop."""

    text: str
    stop: bool = False


class Stability:
    """Remembers the classes that the rows had some labels ago."""

    def __init__(self) -> None:
        self._history: list[tuple[int, np.ndarray]] = []
        self.changed: float | None = None  # None until there are enough labels to tell

    def add(self, n_labels: int, predicted: np.ndarray) -> None:
        """Note each row's class or -1 after this many labels, and compare with earlier ones."""
        history = [entry for entry in self._history if entry[0] < n_labels]  # unless undone
        earlier = [entry for entry in history if entry[0] <= n_labels - _WINDOW]
        self.changed = None
        if earlier:
            before = earlier[-1][1]
            self.changed = float(np.mean((before != predicted)[(before >= 0) & (predicted >= 0)]))
        self._history = [*history[max(len(earlier) - 1, 0) :], (n_labels, predicted)]


def advise(counts: Mapping[str, int], changed: float | None) -> Advice:
    """Take each class's number of labels, and `Stability.changed`."""
    if len(counts) < 2:
        return Advice("Add your classes, and label some rows of at least two.")
    if few := sorted(
        (n for n in counts if counts[n] < _MIN_LABELS_PER_CLASS), key=counts.__getitem__
    ):
        rest = f"under {_MIN_LABELS_PER_CLASS} labels: {listed(few, _MAX_NAMED, quoted=False)}."
        if changed is not None and changed < _SETTLED:
            return Advice(
                f"You can stop, unless you expect rows of the classes with {rest}",
                stop=True,
            )
        return Advice(f"Keep going. These classes have {rest}")
    if changed is None:
        return Advice(f"Keep going: it takes {_WINDOW} more labels to see whether they still help.")
    effect = f"the last {_WINDOW} labels changed the class of {changed:.1%} of the rows."
    if changed < _SETTLED:
        return Advice(f"You can stop, and audit the result: {effect}", stop=True)
    return Advice(f"{'Nearly there' if changed < _SLOWING else 'Keep going'}: {effect}")
