"""One sitting: from the first answer, through the audit, to a run's folder.

The files are the state. A method that changes it returns once they are on disk, and a request that
is repeated changes nothing more. Each request names its tab.
"""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from dagefast.auto.estimator import AutoLabeler
from dagefast.core import Guarantee
from dagefast.core.guesses import Guesses
from dagefast.core.labels import UNLABELED, Labels
from dagefast.encode.inputs import is_mapped
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.labels import read_labels
from dagefast.io.reading import read_classes
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.config import TrainConfig, make_estimator
from dagefast.jobs.inputs import encode_input, read_training_input
from dagefast.report.cards import Cards, shorten
from dagefast.web.auditing import Audit
from dagefast.web.folder import FILES, LabelingFolder, Step
from dagefast.web.learner import Learner, Request, Snapshot, Stability, advise

_LOCK = ".labeling.lock"
_SCREENFUL = 12
_MAX_NAME_CHARACTERS = 200
_MAX_CURVE_POINTS = 200
# A closed tab's row is offered again after this long. A hidden tab may ask only once a minute.
_HOLD_SECONDS = 90


class Conflict(InputError):
    """The request was made from a page that is behind the sitting's state."""


@dataclass
class Tab:
    """One person at the page, with rows that no other is offered, and an undo of their own."""

    rows: list[int] = field(default_factory=list)  # the row that it shows, and then any like it
    steps: list[Step] = field(default_factory=list)  # the last one is undone first
    seen: float = 0
    is_checking: bool = False  # it goes through the labels that may be wrong


@contextmanager
def opened(
    config: TrainConfig, guarantee: Guarantee, callbacks: Callbacks = SILENT
) -> Iterator["Sitting"]:
    """Start a sitting in `config.out`, or go on with the one there. Only one may use a folder."""
    with run_folder.holding(config.out, _LOCK, f"another `dagefast label` is using {config.out}"):
        sitting = Sitting(config, guarantee, callbacks)
        try:
            yield sitting
        finally:
            sitting.close()


class Sitting:
    """The state behind the page. Its methods may be called from any thread."""

    def __init__(self, config: TrainConfig, guarantee: Guarantee, callbacks: Callbacks) -> None:
        own = [config.out / name for name in (*FILES, *run_folder.RESULTS)]
        run_folder.refuse_to_overwrite(own, config.input_paths)
        without_classes = replace(config, read=replace(config.read, classes=None))
        model = cast(AutoLabeler, make_estimator(without_classes))
        declared = read_classes(config.read.classes) if config.read.classes else {}
        if config.positive is not None:
            declared.setdefault(config.positive, "")
        inputs = read_training_input(config, allow_no_labels=True)
        if inputs.public:
            raise InputError(f"{config.data} is a public data set, whose labels are known")
        data, self._title = inputs.data, Path(config.data).resolve().name
        data.x = _private_copy(data.x, config.out) if is_mapped(data.x) else data.x
        self._positive, self._callbacks, self.n_rows = config.positive, callbacks, data.keys.n_rows
        self._notes: list[str] = []  # on the folder, for the page
        self._said: set[str] = set()

        reporting = Callbacks(self._say_once, callbacks.progress)
        encoded = encode_input(model, replace(data, notes=list(data.notes)), None, reporting)
        self._guesses = inputs.guesses  # which no card holds, so that an audit does not show them
        sources = inputs.guesses.sources if inputs.guesses else []
        self.cards = Cards(data.shown_cells.drop(columns=sources), data.x, encoded.encoder)
        self._unreadable = set(encoded.image_errors)
        self._folder = LabelingFolder(config, data, declared, self._note)
        if inputs.guesses:
            self._take_classes_from(inputs.guesses)
        self._checked: set[int] = set()  # rows whose labels have had a second look in this sitting
        had_audit = self._folder.progress.audit is not None
        self._audit = Audit(config, guarantee, inputs, self._folder, Callbacks(self._say_once))
        if had_audit and self._audit.phase == "labeling":
            self._note("the audit was of other rows or labels, so its answers are labels now")
        self._lock = threading.RLock()
        self._tabs: dict[str, Tab] = {}  # by the names that they have given themselves
        self._version, self._stability = -1, Stability()
        self._shuffled = np.random.default_rng(config.seed).permutation(self.n_rows)
        self._learner = Learner(model, inputs, encoded, self._shuffled, self._note_snapshot)
        self._update()

    def close(self) -> None:
        """Wait for the work that is going on in the background."""
        self._learner.stop()
        self._audit.wait()

    def state(self, tab_name: str) -> dict[str, Any]:
        """Return all that a tab shows. It keeps its row for as long as that is open."""
        with self._lock:
            tab, folder, snapshot = self._visit(tab_name), self._folder, self._snapshot()
            found, phase = folder.counts, self._audit.phase
            counts = {name: found[name] for name in folder.classes}
            sizes = snapshot.results.class_sizes(self.n_rows) if snapshot.results else {}
            offered = self._offer(tab)
            card = None if offered is None else self.cards.content(offered)
            if card and phase == "labeling":
                card |= self._guess(card["row"], snapshot)
            step = self._undoable(tab)
            return {
                "title": self._title,
                "phase": phase,
                "card": card,
                "lastStep": step.number if step else 0,
                "rows": self.n_rows,
                "labels": found.total(),
                "issues": sum(map(self._is_unchecked, snapshot.issues)),
                "isChecking": tab.is_checking,
                "classes": [
                    {
                        "name": name,
                        "description": text,
                        "labels": counts[name],
                        "rows": sizes.get(name, 0),
                    }
                    for name, text in folder.classes.items()
                ],
                "curve": folder.progress.curve,
                "advice": advise(counts, self._stability.changed)._asdict(),
                "isUpdating": snapshot.version < self._version,
                "learned": snapshot.n_labels,
                "problem": self._audit.problem or snapshot.problem,
                "notes": list(self._notes),
                "audit": self._audit.describe(),
            }

    def answer(self, tab_name: str, labels: Mapping[int, str], phase: str) -> None:
        """Record some rows' classes as one step, with "" for a row that is skipped."""
        with self._lock:
            self._require_phase(phase, "labeling", "auditing")
            known, sample = self._answered(), set(self._audit.sample)
            for row, label in labels.items():
                if label:
                    self._folder.require_class(label)
                if label and known.get(row, "") not in ("", label):
                    raise Conflict(f"Row {row} got “{known[row]}” in another tab, which stands.")
                if row not in sample if phase == "auditing" else not self._needs_label(row):
                    raise Conflict(f"Row {row} is not to be labeled now.")
            skipped = {row for row in labels if labels[row] and known.get(row) == ""}
            if new := {row: labels[row] for row in labels if row not in known or row in skipped}:
                self._record(tab_name, self._folder.answer(new))

    def set_checking(self, tab_name: str, is_checking: bool) -> None:
        """Let a tab go through the labels that may be wrong, or back to the rows without one."""
        with self._lock:
            tab = self._visit(tab_name)
            tab.is_checking, tab.rows = is_checking, []

    def check(self, tab_name: str, row: int, label: str) -> None:
        """Confirm or replace a label that may be wrong."""
        with self._lock:
            self._require_phase("labeling", "labeling")
            self._folder.require_class(label)
            if self._is_unchecked(row):
                self._record(tab_name, self._folder.answer({row: label}))
                self._checked.add(row)
            elif self._folder.labels.get(row) != label:
                raise Conflict(f"Row {row} has been checked in another tab, or has no label.")

    def earlier_answers(self, text: str) -> list[dict[str, Any]]:
        """Return the answers whose rows or classes hold these words, the latest first."""
        with self._lock:
            labels, answers = self._answered(), self._folder.answers.by_row
            rows = sorted(labels, key=lambda row: -answers[row].step)
        return [
            {
                "label": labels[row],
                "card": self.cards.content(row),
                "brief": self.cards.content(row, is_brief=True),
            }
            for row in self.cards.search(text, rows, labels)[:_SCREENFUL]
        ]

    def correct(self, tab_name: str, row: int, label: str, phase: str) -> None:
        """Replace an earlier answer, whoever gave it."""
        with self._lock:
            self._require_phase(phase, "labeling", "auditing")
            self._folder.require_class(label)
            if (known := self._answered().get(row)) is None:
                raise Conflict(f"Row {row} has no answer to correct.")
            if label != known:
                self._record(tab_name, self._folder.answer({row: label}))

    def undo(self, tab_name: str, number: int, phase: str) -> None:
        """Take the tab's last step back, and show it that row again."""
        with self._lock:
            self._require_phase(phase, "labeling", "auditing")
            tab = self._visit(tab_name)
            if (step := self._undoable(tab)) is None or step.number != number:
                return
            rows = self._folder.undo(step)
            tab.steps.pop()
            self._checked -= set(rows)
            self._update()
            if step.before and not rows:
                raise Conflict("That answer has been changed in another tab, so it stands.")
            tab.rows = tab.rows if step.renamed else rows[:1]

    def add_class(self, name: str) -> str:
        """Add a class, unless one differs from it in case or spacing alone. Return its name."""
        with self._lock:
            name = _class_name(name, self._folder.classes)
            if name not in self._folder.classes:
                self._folder.change({}, self._folder.classes | {name: ""})
                self._update()
            return name

    def rename_class(self, tab_name: str, old: str, new: str, is_merge: bool) -> None:
        """Give a class a new name or, with `is_merge`, that of another class."""
        with self._lock:
            self._require_phase("labeling", "labeling")
            folder = self._folder
            folder.require_class(old)
            if old == self._positive:
                raise InputError(f"“{old}” is the class of --positive, so it keeps its name.")
            new = _class_name(new, [name for name in folder.classes if name != old])
            if new == old:
                return
            if (new in folder.classes) != is_merge:
                raise Conflict(f"“{new}” is {'no class' if is_merge else 'a class already'}.")
            self._record(tab_name, folder.rename(old, new))
            self._stability = Stability()

    def similar(self, tab_name: str, row: int, label: str) -> list[dict[str, Any]]:
        """Return a screenful of open rows that are like this one, and have this guess."""
        with self._lock:
            self._require_phase("labeling", "labeling")
            tab, guesses = self._visit(tab_name), self._snapshot().results
            near = guesses.nearest(row, label) if guesses else []
            held = self._held_rows(but=tab) | {row}
            others = [other for other in near if other not in held and self._is_open(other)]
            tab.rows = [row, *others][:_SCREENFUL]
            return [self.cards.content(each, is_brief=True) for each in tab.rows]

    def move_on(self, step: str) -> None:
        """Take a step of the audit. One that does not belong to this phase changes nothing."""
        with self._lock:
            match self._audit.phase, step:
                case "labeling", "audit":
                    if len(self._folder.counts) < 2 and self._snapshot().results is None:
                        raise InputError(
                            "There is nothing to audit yet: label rows of two classes first."
                        )
                    self._audit.start(self._lock)
                    self._release_rows()  # an audit's rows are handed out in their own order
                case "auditing", "lower":
                    self._audit.lower_target()
                case "auditing", "finish":
                    self._audit.finish()
                case "done", "extend":
                    self._audit.extend()
                case "auditing" | "done", "back":  # more labels would void the audit
                    self._folder.set_audit(None)
                    self._release_rows()
                    self._update()

    def report(self) -> bytes | None:
        """Return the run's report once the audit is done, since it shows the model's labels."""
        path = self._folder.path / run_folder.REPORT
        return path.read_bytes() if self._audit.phase == "done" and path.is_file() else None

    def _answered(self) -> Mapping[int, str]:
        """Return the answers that this phase may change, with "" for a skip."""
        if self._audit.phase != "labeling":
            return self._folder.audited
        return {row: each.label for row, each in self._folder.answers.by_row.items() if row >= 0}

    def _needs_label(self, row: int) -> bool:
        return row not in self._folder.given and row not in self._unreadable

    def _is_open(self, row: int) -> bool:
        return self._needs_label(row) and row not in self._folder.answers.by_row

    def _is_unchecked(self, row: int) -> bool:
        """Any sitting's answer for a row that the data has labeled was a second look."""
        folder = self._folder
        if row in folder.given:
            return row not in folder.answers.by_row
        return row in folder.own_labels and row not in self._checked

    def _take_classes_from(self, guesses: Guesses) -> None:
        """Begin with the guessed classes, and count the guesses that are none."""
        folder = self._folder
        if len(folder.classes) < 2:
            none = Labels(np.array(sorted(folder.classes), object), np.full(self.n_rows, UNLABELED))
            folder.change(
                {}, dict.fromkeys(guesses.with_own_classes(none).classes, "") | folder.classes
            )
        names = np.array(list(folder.classes), object)
        for note in guesses.renamed(folder.renamed).notes_on_strays(names):
            self._note(note)

    def _visit(self, tab_name: str) -> Tab:
        """Return a tab that has just made a request."""
        tab = self._tabs.setdefault(tab_name, Tab())
        tab.seen = time.monotonic()
        return tab

    def _held_rows(self, but: Tab | None = None) -> set[int]:
        """Return the rows that the open tabs show."""
        since = time.monotonic() - _HOLD_SECONDS
        tabs = (tab for tab in self._tabs.values() if tab is not but and tab.seen > since)
        return {row for tab in tabs for row in tab.rows}

    def _release_rows(self) -> None:
        for tab in self._tabs.values():
            tab.rows = []

    def _offer(self, tab: Tab) -> int | None:
        """Choose a tab's row. It shares one with another tab only when no other row is left."""
        held, own = self._held_rows(but=tab), tab.rows[:1]
        rows: Iterable[int] = ()
        if self._audit.phase == "labeling":
            # If the user has outrun the model's queue, any open row will do.
            rows = chain(own, self._learner.snapshot.queue, map(int, self._shuffled))
            rows = filter(self._is_open, rows)
            doubtful = filter(self._is_unchecked, chain(own, self._snapshot().issues))
            rows = doubtful if tab.is_checking else chain(rows, doubtful)
        elif self._audit.phase == "auditing":
            rows = (row for row in own + self._audit.sample if row not in self._folder.audited)
        offered = None
        for row in rows:
            if row not in held:
                offered = row
                break
            offered = row if offered is None else offered
        if tab.rows[:1] != [offered]:
            tab.rows = [] if offered is None else [offered]
        self._learner.shown_rows = list(self._held_rows())
        return offered

    def _guess(self, row: int, snapshot: Snapshot) -> dict[str, Any]:
        """Return the sources' guesses, the likeliest classes, and the labeled rows behind them."""
        sources = self._guesses.of_row(row) if self._guesses else {}
        shown = [
            {"name": name, "guess": shorten(each, _MAX_NAME_CHARACTERS)}
            for name, each in sources.items()
        ]
        if (given := self._folder.labels.get(row)) is not None:
            return {"sources": shown, "given": given, "proposed": snapshot.issues.get(row)}
        guesses = snapshot.results.ranked(row) if snapshot.results else []
        support = [  # without those whose labels have been changed since the snapshot
            self.cards.content(other, is_brief=True)
            for other in snapshot.support.get(row, [])
            if guesses and self._folder.labels.get(other) == guesses[0]["label"]
        ]
        return {"sources": shown, "guesses": guesses, "support": support}

    def _record(self, tab_name: str, step: Step) -> None:
        self._visit(tab_name).steps.append(step)
        self._update()

    def _undoable(self, tab: Tab) -> Step | None:
        """An audit's model has learned the earlier steps, so they stand until it is left."""
        is_late = tab.steps and tab.steps[-1].number > (self._folder.audit_after or 0)
        return tab.steps[-1] if is_late else None

    def _require_phase(self, phase: str, *allowed: str) -> None:
        if phase != self._audit.phase or phase not in allowed:
            raise Conflict("The sitting has moved on in another tab, so this was not recorded.")

    def _snapshot(self) -> Snapshot:
        """Guesses of a class that has been renamed since are left out."""
        snapshot = self._learner.snapshot
        guessed = set(snapshot.results.classes if snapshot.results else ())
        return (
            replace(snapshot, results=None, issues={})
            if guessed - self._folder.classes.keys()
            else snapshot
        )

    def _update(self) -> None:
        """Follow a change that has been saved."""
        folder, self._audit.problem = self._folder, None
        if self._audit.phase == "labeling":
            self._version += 1
            n_skipped = sum(not answer.label for answer in folder.answers.by_row.values())
            guesses = self._guesses and self._guesses.renamed(folder.renamed)
            request = Request(self._version, folder.labels, folder.classes, n_skipped, guesses)
            self._learner.submit(request)

    def _note_snapshot(self, snapshot: Snapshot) -> None:
        if (guesses := snapshot.results) is None:
            return
        with self._lock:
            number_of = {name: number for number, name in enumerate(self._folder.classes)}
            numbers = np.array([number_of.get(name, -1) for name in guesses.classes])
            predicted = np.full(self.n_rows, -1, np.int16)
            predicted[guesses.rows] = numbers[guesses.codes]
            self._stability.add(snapshot.n_labels, predicted)
            progress = self._folder.progress
            curve = [point for point in progress.curve if point[0] < snapshot.n_labels]
            curve = curve[:: 1 + len(curve) // _MAX_CURVE_POINTS]
            if snapshot.accuracy:
                curve.append([snapshot.n_labels, *(round(value, 4) for value in snapshot.accuracy)])
            progress.curve = curve
            with suppress(OSError):  # the next answer will report a full disk
                self._folder.save_progress()

    def _note(self, message: str) -> None:
        self._notes.append(message)
        self._callbacks.note(message)

    def _say_once(self, message: str) -> None:
        """Each final fit repeats the notes on the data."""
        if message not in self._said:
            self._said.add(message)
            self._callbacks.note(message)


def _class_name(typed: str, classes: Iterable[str]) -> str:
    """Return the name, or the class that differs from it in case or spacing alone."""
    name = " ".join(typed.split())
    if not name or len(name) > _MAX_NAME_CHARACTERS or not name.isprintable():
        raise InputError(
            f"A class needs a name of 1 to {_MAX_NAME_CHARACTERS} printable characters."
        )
    (known,), _ = read_labels([name], "", list(classes), allow_others=True)
    if not known:
        raise InputError(f"“{name}” would be read as no label.")
    return known


def _private_copy(x: np.ndarray, folder: Path) -> np.ndarray:
    """Map a nameless copy of a mapped array, whose own file may be saved anew during a sitting."""
    with tempfile.TemporaryFile(dir=folder) as file:
        x.tofile(file)
        return np.memmap(file, x.dtype, "r", shape=x.shape)
