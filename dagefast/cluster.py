"""AutoLabeler on rows that one process cannot hold: the same steps, as tasks on their partitions.

The *driver* is the process that calls `fit`. It gathers a sample that holds the labels, and fits
the encoder and the learners on that. Tasks project rows for the graph, search its clusters, and
label every row, and the driver keeps the results. They run on a Dask client or, without one, on
threads. A task depends on its arguments alone, so no label depends on the workers.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from dagefast.auto.estimator import AutoLabeler
from dagefast.auto.student import ForNewRows
from dagefast.classifier import Classifier
from dagefast.core.context import (
    FitContext,
    Progress,
    ahead,
    count_workers,
    dask_client,
    no_progress,
    thread_pool,
    wait_for,
)
from dagefast.core.guesses import Guesses
from dagefast.core.labeled import LabeledSet, subsample
from dagefast.core.labels import UNLABELED, Labels, encode_groups, require_classes, split_labels
from dagefast.diagnostics.calibration import PackedProbabilities, Prediction
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import as_matrix, check_input
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.matrix import Matrix
from dagefast.model.model import Model
from dagefast.ops.devices import CPU, only_kernels_threaded
from dagefast.utils.system import require_memory
from dagefast.utils.validation import is_dask

_STREAM = 6  # with the fit's seed
_MAX_GATHERED_LABELS = 100_000  # more are kept in the results, and teach nothing
_BATCH_ROWS = 2**14
_TASKS_PER_THREAD = 3  # that wait on a cluster, so that no worker does


class Part(Protocol):
    """Consecutive rows that one task reads. Its `str` names it."""

    def batches(self) -> Iterator[Any]:
        """Yield a few megabytes of rows at a time, as frames or arrays."""

    def features(self, batch: Any, encoder: Encoder) -> tuple[Any, Encoder]:
        """Return a batch's X, and the encoder that reads this part's spelling."""


class Tasks:
    """Runs functions on a Dask client or, without one, on so many threads."""

    def __init__(self, client: Any, threads: int) -> None:
        self._client, self._threads = client, threads
        self.seconds = 0.0  # for which the driver has waited

    def __call__(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield the results in order. An item is a tuple if it holds a Dask partition."""
        began = time.perf_counter()
        if self._client is None:
            with thread_pool(FitContext(self._threads), CPU) as parallel_map:
                yield from parallel_map(partial(_run, function), iter(items))
        else:
            import dask

            count = _TASKS_PER_THREAD * max(sum(self._client.nthreads().values()), 1)
            submit = partial(self._client.submit, _run, function, pure=False)
            futures = (submit(self._started(item)) for item in items)
            # A task carries the networks, which a dead worker would take along if it held them.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                yield from (wait_for(self._client, future) for future in ahead(futures, count))
        self.seconds += time.perf_counter() - began

    def _started(self, item: Any) -> Any:
        if isinstance(item, tuple) and is_dask(item[0]):
            return self._client.compute(item[0]), *item[1:]
        return item


@contextmanager
def tasks_on(scheduler: Any, n_jobs: Any = None) -> Iterator[Tasks]:
    """Yield the tasks of a scheduler's address or client, or of this machine for None."""
    with dask_client(scheduler) as client:
        yield Tasks(client, count_workers(n_jobs))


def _run(function: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, tuple) and is_dask(item[0]):
        item = item[0].compute(scheduler="synchronous"), *item[1:]
    with only_kernels_threaded(1):
        return function(item)


def _on_part(function: Callable[..., Any], item: tuple[Any, ...]) -> Any:
    """Call the function with a part and its arguments, and name the part if it is bad."""
    try:
        return function(*item)
    except InputError as error:
        name = str(item[0])
        raise InputError(str(error) if name in str(error) else f"{name}: {error}") from None


@dataclass(frozen=True)
class Partitions:
    """All rows, as `Part`s or as Dask's delayed ones, with the number of rows in each."""

    parts: Sequence[Any]
    lengths: Sequence[int]
    tasks: Tasks

    @classmethod
    def scan(
        cls, parts: Sequence[Any], tasks: Tasks, look: Callable[[Any], Any], progress: Progress
    ) -> tuple["Partitions", list[Any]]:
        """Count the rows, and return what `look` finds in each batch, with the batch's length."""
        found = list(cls(parts, (), tasks).map(partial(_scan, look), [()] * len(parts), progress))
        lengths = [sum(length for length, _ in batches) for batches in found]
        return cls(parts, lengths, tasks), [each for batches in found for each in batches]

    @property
    def n_rows(self) -> int:
        """The number of all rows."""
        return sum(self.lengths)

    @property
    def spans(self) -> list[slice]:
        """The rows of each part."""
        ends = np.cumsum(self.lengths).tolist()
        return [slice(end - length, end) for end, length in zip(ends, self.lengths, strict=True)]

    def map(
        self,
        function: Callable[..., Any],
        arguments: Iterable[tuple[Any, ...]],
        progress: Progress = no_progress,
    ) -> Iterator[Any]:
        """Yield the function's result for each part and its further arguments."""
        items = ((part, *own) for part, own in zip(self.parts, arguments, strict=True))
        for done, result in enumerate(self.tasks(partial(_on_part, function), items), 1):
            progress(done, len(self.parts))
            yield result

    def on_rows(
        self, function: Callable[[Part, Any], Any], rows: np.ndarray | None, progress: Progress
    ) -> Iterator[Any]:
        """Yield the function's result for each part and batch of these ascending rows, or all."""
        spans, arguments = self.spans, [(length, None) for length in self.lengths]
        if rows is not None:
            by_part = np.split(rows, np.searchsorted(rows, [span.start for span in spans[1:]]))
            pairs = zip(spans, by_part, strict=True)
            arguments = [(span.stop - span.start, own - span.start) for span, own in pairs]
        for results in self.map(partial(_on_rows, function), arguments, progress):
            yield from results

    def take(self, rows: np.ndarray, progress: Progress = no_progress) -> Any:
        """Gather these ascending rows."""
        batches = list(self.on_rows(_unchanged, rows, progress))
        if isinstance(batches[0], pd.DataFrame | pd.Series):
            return pd.concat(batches, ignore_index=True)
        return sp.vstack(batches, "csr") if sp.issparse(batches[0]) else np.concatenate(batches)


def _scan(look: Callable[[Any], Any], part: Part) -> list[tuple[int, Any]]:
    return [(batch.shape[0], look(batch)) for batch in part.batches() if batch.shape[0]]


def _on_rows(
    function: Callable[[Part, Any], Any], part: Part, length: int, rows: np.ndarray | None
) -> list[Any]:
    if rows is not None and len(rows) == 0:
        return []
    results, start = [], 0
    for batch in part.batches():
        first, start = start, start + batch.shape[0]
        if rows is not None:
            own = rows[slice(*np.searchsorted(rows, [first, start]))] - first
            batch = batch.iloc[own] if hasattr(batch, "iloc") else batch[own]
        if batch.shape[0]:
            results.append(function(part, batch))
    if start != length:
        raise InputError(
            f"it had {length:,} rows, and now has {start:,}: it changed during the run"
        )
    return results


def _unchanged(part: Part, batch: Any) -> Any:
    return batch


def _encoded(part: Part, batch: Any, encoder: Encoder) -> Encoded:
    x, encoder = part.features(batch, encoder)
    return encoder(check_input(x), False, "the model")


# The fit.


def rows_to_gather(model: AutoLabeler, labels: Labels, guesses: Guesses | None) -> np.ndarray:
    """Return the driver's rows: the labeled ones, and some times the learners' sample of others."""
    labeled = LabeledSet.from_codes(torch.from_numpy(labels.codes), len(labels.classes))
    size = 4 * model.recipe.sample_rows + 2 * min(len(labeled), _MAX_GATHERED_LABELS)
    rng = np.random.default_rng([model.draw_seed(), _STREAM])
    if len(labeled) == 0 and guesses is None:
        return np.sort(rng.permutation(len(labels.codes))[:size])
    rows = subsample(len(labels.codes), labeled, size, rng, guesses.rows if guesses else None).rows
    return np.arange(len(labels.codes)) if rows is None else np.sort(rows.numpy())


@dataclass(frozen=True)
class RemoteRows:
    """The `OtherRows` of a fit on gathered rows."""

    partitions: Partitions
    held: np.ndarray
    labels: Labels
    encoder: Encoder
    guesses: Guesses | None = None

    @property
    def n_rows(self) -> int:
        """The number of all rows."""
        return self.partitions.n_rows

    @property
    def mapper(self) -> Tasks:
        """What runs the tasks of the neighbour search."""
        return self.partitions.tasks

    @property
    def typical(self) -> np.ndarray:
        """The places of the gathered rows, with the labeled ones thinned to their share of all."""
        is_labeled = self.labels.codes[self.held] != UNLABELED
        share = np.mean(self.labels.codes != UNLABELED)
        if share == 1 or is_labeled.all():
            return np.arange(len(self.held))
        count = round(np.sum(~is_labeled) * share / (1 - share))
        labeled = np.random.default_rng(0).permutation(np.flatnonzero(is_labeled))
        return np.sort(np.r_[np.flatnonzero(~is_labeled), labeled[:count]])

    def project(
        self, function: Callable[[Any], Matrix], count: int, progress: Progress
    ) -> list[Matrix]:
        """Apply the function to the encoded matrix of at most `count` random other rows."""
        rng, n = np.random.default_rng(_STREAM), self.n_rows
        rows = (
            rng.choice(n, min(count, n), replace=False)
            if count < n - len(self.held)
            else np.arange(n)
        )
        task = partial(_project, function, self.encoder)
        return list(self.partitions.on_rows(task, np.setdiff1d(rows, self.held), progress))

    def label(self, model: Model, progress: Progress) -> Prediction:
        """Predict all rows, as new ones."""
        n, c = self.n_rows, len(model.priors)
        require_memory(n * (6 * c + 30), f"the probabilities of {n:,} rows in {c:,} classes")
        logs, novelty = np.empty((n, c), np.float16), np.empty(n, np.float32)
        unreached, start = np.empty(n, bool), 0
        task = partial(_label, ForNewRows(self.encoder, np.arange(c), model))
        for results in self.partitions.on_rows(task, None, progress):
            span = slice(start, start := start + len(results[0]))
            logs[span], novelty[span], unreached[span] = results
        proba = PackedProbabilities(logs).unpacked()
        return replace(Prediction.from_proba(proba, unreached), novelty=novelty)


def _project(function: Callable[[Any], Matrix], encoder: Encoder, part: Part, batch: Any) -> Matrix:
    return function(as_matrix(_encoded(part, batch, encoder).x))


def _label(model: Classifier, part: Part, batch: Any) -> tuple[np.ndarray, ...]:
    prediction = model.predict_details(_encoded(part, batch, model.encoder_))
    assert prediction.novelty is not None
    novelty = np.where(prediction.novel, prediction.novelty.clip(min=1.01), prediction.novelty)
    return PackedProbabilities.pack(prediction.proba).logs, novelty, prediction.unreached


# Dask's frames and arrays.


@dataclass(frozen=True)
class _DaskPart:
    """A partition that has been computed."""

    name: str
    rows: Any

    def __str__(self) -> str:
        return self.name

    def batches(self) -> Iterator[Any]:
        rows = getattr(self.rows, "iloc", self.rows)
        return (rows[at : at + _BATCH_ROWS] for at in range(0, self.rows.shape[0], _BATCH_ROWS))

    def features(self, batch: Any, encoder: Encoder) -> tuple[Any, Encoder]:
        return batch, encoder


def _parts_of(collection: Any, name: str) -> list[Any]:
    from dask.delayed import delayed

    partitions = np.ravel(_in_whole_rows(collection).to_delayed())
    part = delayed(_DaskPart)
    return [part(f"partition {i} of {name}", each) for i, each in enumerate(partitions)]


def _in_whole_rows(collection: Any) -> Any:
    is_array = hasattr(collection, "rechunk")
    if is_array and collection.numblocks[1:] != (1,) * (collection.ndim - 1):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def _index_sums(batch: Any) -> np.ndarray | None:
    """Return a checksum of a batch's index, and one that the order of its rows changes too."""
    if not hasattr(batch, "index"):
        return None
    hashes = pd.util.hash_array(np.asarray(batch.index))
    return np.array([hashes.sum(), hashes @ np.arange(len(hashes), dtype=np.uint64)])


def _given_labels(unlabeled: Any, batch: Any) -> tuple[Any, ...]:
    is_labeled, given = split_labels(batch, unlabeled)
    return np.flatnonzero(is_labeled), given, _index_sums(batch)


def _scan_beside(
    X: Partitions, collection: Any, name: str, look: Callable[[Any], Any]
) -> tuple[Partitions, list[Any]]:
    """Scan a Dask collection that must have a row for each row of X."""
    partitions, found = Partitions.scan(_parts_of(collection, name), X.tasks, look, no_progress)
    if partitions.n_rows != X.n_rows:
        raise InputError(f"X has {X.n_rows} rows, but {name} has {partitions.n_rows}")
    return partitions, found


def _gather_labels(
    model: AutoLabeler, y: Any, X: Partitions, seen: list[Any], guesses: Guesses | None
) -> Labels:
    """Only the labels come to the driver. `seen` has the lengths and `_index_sums` of X."""
    if not is_dask(y):
        return model.encode_labels(y, X.n_rows, guesses)
    _, found = _scan_beside(X, y, "y", partial(_given_labels, model.unlabeled))
    _require_one_order(seen, [sums for _, (*_, sums) in found], "y")
    starts = np.cumsum([0, *(length for length, _ in found)])
    rows = np.concatenate([start + own[0] for start, (_, own) in zip(starts, found, strict=False)])
    values = [value for _, (_, given, _) in found for value in given.tolist()]
    if guesses:  # which may add classes, so the labels of all rows are needed
        cells = np.full(X.n_rows, None)
        cells[rows] = values
        return model.encode_labels(cells, X.n_rows, guesses)
    given = model.encode_labels([*values, None], len(values) + 1)
    codes = np.full(X.n_rows, UNLABELED)
    codes[rows] = given.codes[:-1]
    return Labels(given.classes, codes)


def _require_one_order(seen: list[Any], theirs: list[Any], name: str) -> None:
    ours = [sums for _, sums in seen]
    if len(ours) == len(theirs) and ours[0] is not None and theirs[0] is not None:
        is_same = np.array(ours) == np.array(theirs)
        if np.sum(ours, axis=0)[0] == np.sum(theirs, axis=0)[0] and not is_same.all():
            raise InputError(
                f"X and {name} have one index in two orders, as after a shuffle: take both from "
                "one frame that is persisted or read from files"
            )


def _read_guesses(unlabeled: Any, batch: Any) -> tuple[Guesses, Any]:
    return Guesses.read(batch, batch.shape[0], unlabeled, None), _index_sums(batch)


def _gather_guesses(
    model: AutoLabeler, weak_labels: Any, X: Partitions, seen: list[Any]
) -> Guesses:
    """Only their codes come to the driver."""
    if not is_dask(weak_labels):
        return Guesses.read(weak_labels, X.n_rows, model.unlabeled, None)
    _, found = _scan_beside(X, weak_labels, "weak_labels", partial(_read_guesses, model.unlabeled))
    _require_one_order(seen, [sums for _, (_, sums) in found], "weak_labels")
    return Guesses.joined([guesses for _, (guesses, _) in found])


def fit(
    model: AutoLabeler,
    X: Any,
    y: Any,
    groups: Any,
    weak_labels: Any,
    scheduler: Any,
    progress: Progress | None,
) -> None:
    """Fit the model to a Dask frame or array, by default on the current client."""
    context = FitContext(1, progress=progress or no_progress)
    with tasks_on(scheduler or _current_client(), model.n_jobs) as tasks:
        parts, scanning = _parts_of(X, "X"), context.portion(0, 0.1).progress
        partitions, seen = Partitions.scan(parts, tasks, _index_sums, scanning)
        if partitions.n_rows == 0:
            raise InputError("X is empty: it has 0 rows")
        guesses = (
            None if weak_labels is None else _gather_guesses(model, weak_labels, partitions, seen)
        )
        labels = _gather_labels(model, y, partitions, seen, guesses)
        for note in guesses.notes(labels) if guesses else ():
            warnings.warn(note, DagefastWarning, stacklevel=3)
        if model.classes is None:
            counts = dict(zip(map(str, labels.classes), labels.counts.tolist(), strict=True))
            require_classes(counts, "If they are classes, list them in AutoLabeler's classes=")
        held = rows_to_gather(model, labels, guesses)
        x = partitions.take(held, context.portion(0.1, 0.2).progress)
        if is_dask(groups):
            of_groups, _ = _scan_beside(partitions, groups, "groups", len)
            groups = of_groups.take(held)
        elif groups is not None:
            groups = encode_groups(groups, partitions.n_rows)[held]
        own = Labels(labels.classes, labels.codes[held])
        data = model.encode_training_data(x, own)
        others = RemoteRows(partitions, held, labels, data.encoder, guesses)
        model.fit_gathered(data, others, groups, context.portion(0.2, 1).progress)


def predict(model: Classifier, X: Any, wants_proba: bool) -> Any:
    """Return a Dask collection of the labels or the probabilities, by the partitions of X."""
    from dask.delayed import delayed

    classes, shared = model.classes_, delayed(model.for_tasks(), traverse=False)
    if hasattr(X, "map_partitions"):
        meta = _predict_frame(X._meta, model, wants_proba)
        return X.map_partitions(_predict_frame, shared, wants_proba, meta=meta)
    X, dropped = _in_whole_rows(X), list(range(1 + wants_proba, X.ndim))
    chunks = (X.chunks[0], (len(classes),))[: 1 + wants_proba]
    meta = np.empty((0, 0)) if wants_proba else classes[:0]
    return X.map_blocks(
        _predict_block, shared, wants_proba, drop_axis=dropped, chunks=chunks, meta=meta
    )


def _predict_block(x: Any, model: Classifier, wants_proba: bool) -> np.ndarray:
    if x.shape[0] == 0:
        return np.empty((0, len(model.classes_))) if wants_proba else model.classes_[:0]
    with only_kernels_threaded(1):
        prediction = model.predict_details(x)
    return np.asarray(prediction.proba if wants_proba else model.classes_[prediction.codes])


def _predict_frame(x: Any, model: Classifier, wants_proba: bool) -> Any:
    result = _predict_block(x, model, wants_proba)
    if wants_proba:
        return pd.DataFrame(result, x.index, model.classes_)
    return pd.Series(result, x.index, name="predicted_label")


def _current_client() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None
