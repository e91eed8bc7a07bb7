"""One sitting: from the first answer, through the audit, to a run's folder.

The files are the state. A method that changes it returns once they are on disk, and a request that
is repeated, by a reload or from a second tab, changes nothing more.
"""

import hashlib
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from dagefast.core.class_list import nearest_class
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.class_file import read_classes
from dagefast.io.joins import DEFAULT_LABEL
from dagefast.io.label_column import read_labels
from dagefast.io.source import InputData
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.config import TrainConfig, make_estimator
from dagefast.jobs.inputs import encode_input, read_training_input
from dagefast.web import answers
from dagefast.web.advice import Stability, advise
from dagefast.web.answers import AnswerFile
from dagefast.web.auditing import Audit, Guarantee
from dagefast.web.cards import Cards
from dagefast.web.learner import Learner, Request, Snapshot

_LOCK = ".labeling.lock"
_SCREENFUL = 12
_MAX_NAME_CHARACTERS = 200
_MAX_CURVE_POINTS = 200


class Conflict(InputError):
    """The request was made from a page that is behind the sitting's state."""


@contextmanager
def opened(
    config: TrainConfig, guarantee: Guarantee, callbacks: Callbacks = SILENT
) -> Iterator["Sitting"]:
    """Start a sitting in `config.out`, or go on with the one there. Only one may use a folder."""
    if config.out.exists() and not config.out.is_dir():
        raise InputError(f"--out must be a folder, but {config.out} is a file")
    config.out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(config.out / _LOCK, timeout=0.5)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another `dagefast label` is using {config.out}") from None
    try:
        sitting = Sitting(config, guarantee, callbacks)
        try:
            yield sitting
        finally:
            sitting.close()
    finally:
        lock.release()


class Sitting:
    """The state behind the page. Its methods may be called from any thread."""

    def __init__(self, config: TrainConfig, guarantee: Guarantee, callbacks: Callbacks) -> None:
        self._folder = folder = config.out
        own = [folder / name for name in (*answers.FILES, *run_folder.RESULTS)]
        run_folder.refuse_to_overwrite(own, config.input_paths)
        model = make_estimator(replace(config, read=replace(config.read, classes=None)))
        listed = read_classes(config.read.classes) if config.read.classes else {}
        inputs = read_training_input(config, allow_no_labels=True)
        if inputs.public:
            raise InputError(f"{config.data} is a public data set, whose labels are known")
        data, self._title = inputs.data, Path(config.data).resolve().name
        self._progress = _resume(folder, data, config.data)
        self._given = np.array(data.labels, dtype=object)
        label_column = config.read.label or DEFAULT_LABEL
        self._answers = AnswerFile(folder / answers.ANSWERS, label_column, data.finder)
        checked = AnswerFile(folder / answers.AUDIT, label_column, data.finder)

        kept = read_classes(folder / answers.CLASSES) if (folder / answers.CLASSES).exists() else {}
        others = sorted({*data.labels} - {"", *kept, *listed})
        self._classes = kept | listed | dict.fromkeys(others, "")
        for label in chain(self._answers.labels.values(), checked.labels.values()):
            self._require_class(label)
        if config.positive is not None:
            self._classes.setdefault(config.positive, "")

        encoded = encode_input(model, data, None, callbacks)
        self.cards = Cards(data, encoded.encoder)
        self._lock = threading.RLock()
        self._version, self._stability = 0, Stability()
        self._is_open = self._given == ""  # whether a row may be offered
        self._is_open[list(encoded.image_errors)] = False
        self._shuffled = np.random.default_rng(config.seed).permutation(len(self._given))
        answers.write_progress(folder, self._progress)
        answers.write_classes(folder, self._classes)
        self._audit = Audit(config, guarantee, checked)
        if not self._audit.resume(self._progress.get("audit"), self._labels()):
            self._leave_audit()
        self._learner = Learner(model, inputs, encoded, self._shuffled, self._note_snapshot)
        self._update()

    def close(self) -> None:
        """Wait for the work that is going on in the background."""
        self._learner.stop()
        self._audit.wait()

    def state(self, row: int | None = None) -> dict[str, Any]:
        """Return all that the page shows. It offers `row` if that is open, or else the best one."""
        with self._lock:
            snapshot, labels = self._learner.snapshot, self._labels()
            found = Counter(labels[labels != ""].tolist())
            counts = {name: found[name] for name in self._classes}
            sizes = snapshot.guesses.class_sizes(len(labels)) if snapshot.guesses else {}
            is_auditing = self._audit.phase != "labeling"
            offered = self._audit.next_row() if is_auditing else self._next_row(snapshot, row)
            card, self._learner.shown_row = None, offered
            if offered is not None:
                card = (
                    self.cards.content(offered)
                    if is_auditing
                    else self.cards.with_guess(offered, snapshot, labels)
                )
            return {
                "title": self._title,
                "phase": self._audit.phase,
                "card": card,
                "lastStep": self._file.last_step,
                "rows": len(labels),
                "labels": found.total(),
                "classes": [
                    {
                        "name": name,
                        "description": text,
                        "labels": counts[name],
                        "rows": sizes.get(name, 0),
                    }
                    for name, text in self._classes.items()
                ],
                "curve": self._progress["curve"],
                "advice": advise(counts, self._stability.changed)._asdict(),
                "isUpdating": snapshot.version < self._version,
                "learned": snapshot.n_labels,
                "problem": self._audit.problem or snapshot.problem,
                "audit": self._audit.describe(),
            }

    def answer(self, labels: Mapping[int, str], phase: str) -> None:
        """Record some rows' classes as one step, with "" for a row that is skipped."""
        with self._lock:
            self._require_phase(phase, "labeling", "auditing")
            known = self._file.by_row
            for row, label in labels.items():
                if label:
                    self._require_class(label)
                if row in known and known[row].label not in ("", label) and label:
                    raise Conflict(
                        f"Row {row} got “{known[row].label}” in another tab, which stands."
                    )
                is_offered = self._audit.is_open(row) if phase == "auditing" else self._is_open[row]
                if not is_offered:
                    raise Conflict(f"Row {row} is not to be labeled now.")
            new = {
                r: label
                for r, label in labels.items()
                if r not in known or (label and not known[r].label)
            }
            if new:
                self._file.add(new)
            if new and phase == "labeling":
                self._update()

    def undo(self, step: int, phase: str) -> int | None:
        """Take a step back, and return its first row."""
        with self._lock:
            self._require_phase(phase, "labeling", "auditing")
            rows = self._file.undo(step)
            if rows and phase == "labeling":
                self._update()
            return rows[0] if rows else None

    def add_class(self, name: str) -> str:
        """Add a class, unless one differs from it in case or spacing alone. Return its name."""
        name = " ".join(name.split())
        if not name or len(name) > _MAX_NAME_CHARACTERS or not name.isprintable():
            raise InputError(
                f"A class needs a name of 1 to {_MAX_NAME_CHARACTERS} printable characters."
            )
        with self._lock:
            (known,), _ = read_labels([name], "", list(self._classes), allow_others=True)
            if not known:
                raise InputError(f"“{name}” would be read as no label.")
            if known not in self._classes:
                answers.write_classes(self._folder, self._classes | {known: ""})
                self._classes[known] = ""
                self._update()
            return known

    def similar(self, row: int, label: str) -> list[dict[str, Any]]:
        """Return a screenful of open rows that are like this one, and have this guess."""
        with self._lock:
            self._require_phase("labeling", "labeling")
            guesses = self._learner.snapshot.guesses
            near = guesses.nearest(row, label) if guesses else []
            rows = [row, *(other for other in near if other != row and self._can_offer(other))]
            return [self.cards.content(each, is_brief=True) for each in rows[:_SCREENFUL]]

    def start_audit(self) -> None:
        """Fit the final model in the background, write its run, and then offer its audit."""
        with self._lock:
            if len({*self._labels()} - {""}) < 2 and self._learner.snapshot.guesses is None:
                raise InputError("There is nothing to audit yet: label rows of two classes first.")
            if self._audit.phase == "labeling":
                self._audit.start(self._answers.path, self._save_audit)

    def extend_audit(self) -> None:
        """Offer as many more rows as the certificate has asked for."""
        with self._lock:
            if self._audit.phase == "done":
                self._audit.extend()
                self._save_audit()

    def finish(self) -> None:
        """Turn the audit's answers into a certificate, and mark the rows in the run."""
        with self._lock:
            if self._audit.phase == "auditing":
                self._audit.finish()
                self._save_audit()

    def go_on_labeling(self) -> None:
        """Leave the audit. More labels would void it, so its answers become labels."""
        with self._lock:
            if self._audit.phase in ("auditing", "done"):
                self._leave_audit()
                self._update()

    @property
    def _file(self) -> AnswerFile:
        return self._answers if self._audit.phase == "labeling" else self._audit.answers

    def _labels(self) -> np.ndarray:
        labels, own = self._given.copy(), self._answers.labels
        labels[list(own)] = list(own.values())
        return labels

    def _can_offer(self, row: int) -> bool:
        return bool(self._is_open[row]) and row not in self._answers.by_row

    def _next_row(self, snapshot: Snapshot, preferred: int | None) -> int | None:
        """If the user has outrun the model's queue, any open row will do."""
        first = [] if preferred is None else [preferred]
        rows = chain(first, snapshot.queue, map(int, self._shuffled))
        return next(filter(self._can_offer, rows), None)

    def _require_class(self, label: str) -> None:
        if label not in self._classes:
            hint = (
                f"; the nearest is {nearest_class(label, [*self._classes])!r}"
                if self._classes
                else ""
            )
            raise InputError(
                f"the answer {label!r} is no class of {self._folder / answers.CLASSES}{hint}"
            )

    def _require_phase(self, phase: str, *allowed: str) -> None:
        if phase != self._audit.phase or phase not in allowed:
            raise Conflict("The sitting has moved on in another tab, so this was not recorded.")

    def _update(self) -> None:
        self._version += 1
        n_skipped = len(self._answers.by_row) - len(self._answers.labels)
        self._learner.submit(Request(self._version, self._labels(), dict(self._classes), n_skipped))

    def _note_snapshot(self, snapshot: Snapshot) -> None:
        if (guesses := snapshot.guesses) is None:
            return
        with self._lock:
            number_of = {name: number for number, name in enumerate(self._classes)}
            predicted = np.full(len(self._given), -1, np.int16)
            predicted[guesses.rows] = np.array([*map(number_of.get, guesses.classes)])[
                guesses.codes
            ]
            self._stability.add(snapshot.n_labels, predicted)
            curve = [point for point in self._progress["curve"] if point[0] < snapshot.n_labels]
            curve = curve[:: 1 + len(curve) // _MAX_CURVE_POINTS]
            if snapshot.accuracy:
                curve.append([snapshot.n_labels, *(round(value, 4) for value in snapshot.accuracy)])
            self._progress["curve"] = curve
            with suppress(OSError):  # the next answer will report a full disk
                answers.write_progress(self._folder, self._progress)

    def _save_audit(self) -> None:
        with self._lock:
            self._progress["audit"] = self._audit.saved()
            answers.write_progress(self._folder, self._progress)

    def _leave_audit(self) -> None:
        """Each step may be repeated after a kill."""
        self._audit.leave()
        self._save_audit()
        if checked := self._audit.answers.labels:
            self._answers.add(checked)
        self._audit.answers.remove()


def _resume(folder: Path, data: InputData, name: str) -> dict[str, Any]:
    """Return the progress so far. Answers name their rows by number, so those must not move."""
    cells, x = data.shown_cells, data.x
    if cells.shape[1]:
        content = pd.util.hash_pandas_object(
            cells.set_axis(range(cells.shape[1]), axis=1)
        ).to_numpy()
    else:
        content = np.asarray(x.sum(axis=tuple(range(1, x.ndim)) if x.ndim > 2 else 1), np.float64)
    checksum, progress = (
        hashlib.sha256(content.tobytes()).hexdigest(),
        answers.read_progress(folder),
    )
    has_answers = any((folder / each).exists() for each in (answers.ANSWERS, answers.AUDIT))
    if has_answers and progress.get("data", checksum) != checksum:
        raise InputError(
            f"the answers in {folder} are for other rows than those of {name} now. Choose another "
            f"--out; if the rows have an --id, add --labels {folder / answers.ANSWERS}"
        )
    return {
        "curve": [],
        **(progress if has_answers or progress.get("data") == checksum else {}),
        "data": checksum,
    }
