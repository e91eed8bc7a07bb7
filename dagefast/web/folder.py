"""A labeling folder: the answers, the classes and the progress, opened for today's data.

docs/reference/labeling-folder.md describes its files. answers.csv alone holds answers, so a kill
between two writes, or the loss of any other file, loses none.
"""

import json
import os
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from dagefast.core.labels import nearest_class
from dagefast.exceptions import InputError
from dagefast.io.keys import ROW, find_column, has_column, with_unique_names
from dagefast.io.labels import COPY, STEP, as_classes, stored_name
from dagefast.io.reading import DESCRIPTION, NAME, is_class_table, read_classes
from dagefast.io.run_folder import LABELING, set_aside
from dagefast.io.table import InputData
from dagefast.jobs.config import TrainConfig
from dagefast.utils.system import replacing
from dagefast.utils.validation import listed
from dagefast.web.answers import (
    Answers,
    Changes,
    as_csv,
    merge_audit,
    read_table,
    steps_of,
    with_keys,
)

ANSWERS = "answers.csv"
AUDIT = "audit.csv"
CLASSES = "classes.csv"
FILES = ANSWERS, AUDIT, CLASSES, LABELING

_VERSION = 2


@dataclass
class Progress:
    """The content of labeling.json. Version 1 had the first three fields."""

    curve: list[list[float]] = field(default_factory=list)  # labels, accuracy, and its interval
    data: str = ""  # a checksum of the rows
    audit: dict[str, Any] | None = None  # "size", "is_done", "target", and "after" which step
    version: int = 1
    rows: int = 0
    columns: list[str] = field(default_factory=list)
    key_columns: list[str] = field(default_factory=list)  # of all sittings
    renamed: dict[str, str] = field(default_factory=dict)  # the classes' new names by their old


@dataclass(frozen=True)
class Step:
    """What one action has changed."""

    number: int
    before: Changes  # the answers that it replaced
    classes: Mapping[str, str]  # as they were
    renamed: tuple[str, str] | None = None  # a class's old name, and its new one


class OwnFile:
    """Replaces only what it has written, or has been shown to be its own. All else is set aside."""

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.path, self._note = path, note
        self._known: tuple[int, ...] | None = None

    def claim(self, content: bytes | None) -> None:
        """Take the file for ours if it holds just this: what we would write of what we read."""
        if self.path.is_file() and self.path.read_bytes() == content:
            self._known = self._signature()

    def write(self, content: bytes | None) -> None:
        """Replace the file so that the new one outlasts a power cut. None removes it."""
        if (signature := self._signature()) not in (None, self._known):
            self._note(set_aside(self.path))
            self._known = signature
        if content is None and signature is None:
            return
        if content is None:
            self.path.unlink()
        else:
            with replacing(self.path) as draft:
                draft.write_bytes(content)
        self._known = self._signature()
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _signature(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns


class LabelingFolder:
    """A method that changes anything returns once that is on disk. The caller holds a lock."""

    def __init__(
        self,
        config: TrainConfig,
        data: InputData,
        declared: Mapping[str, str],
        note: Callable[[str], None],
    ) -> None:
        """Read the files, and write them again for this data. `declared` are the --classes."""
        self.path, self._note, label = config.out, note, config.read.label
        self._files = {name: OwnFile(self.path / name, note) for name in FILES}
        self.progress = self._read_progress()
        self.classes: dict[str, str] = {}  # with their descriptions
        self._written_classes = self._read_classes()
        name = data.label_column if data.source_columns or not label else label  # of an array's
        try:
            table = self._read_answers(config, data, stored_name(name))
            self.answers = Answers(table, name, data.keys, self.progress.key_columns)
        except InputError as error:
            raise InputError(
                f"{self.path / ANSWERS} cannot be continued, and is left as it is: {error}. If "
                "dagefast did not write it for this data, move it away, and pass any labels in it "
                "as --labels"
            ) from None
        self._last_step = max([self.audit_after or 0, *steps_of(table).tolist()])

        self.answer(self._gather_classes(data, declared))
        self._note_changes(data)

    @property
    def audit_after(self) -> int | None:
        """The step after which answers belong to the audit, or None without one."""
        return self.progress.audit.get("after") if self.progress.audit else None

    @property
    def labels(self) -> Mapping[int, str]:
        """The rows' classes that a model may learn from. Later changes do not show in it."""
        return ChainMap(self.own_labels, self.given)

    @property
    def counts(self) -> Counter[str]:
        """How many of `labels` each class has."""
        replaced = Counter(self.given[row] for row in self.own_labels if row in self.given)
        return self._given_counts - replaced + Counter(self.own_labels.values())

    @property
    def renamed(self) -> dict[str, str]:
        """Each former class's name of today."""
        history = self.progress.renamed
        return {old: _last_name(old, history, self.classes) for old in history}

    def answer(self, labels: Mapping[int, str]) -> Step:
        """Give some rows these classes, in place of any earlier answers."""
        step = self._next_step(labels)
        self.change(self.answers.new(labels, step.number))
        return step

    def rename(self, old: str, new: str) -> Step:
        """Give a class another name. If that is a class already, the two are merged.

        The data is never rewritten, so its own labels of the class are overruled by answers. The
        folder remembers the new name, for the labels that later data may bring.
        """
        if new in self.classes:
            classes = {name: text for name, text in self.classes.items() if name != old}
        else:
            classes = {new if name == old else name: text for name, text in self.classes.items()}
        answered = {row: each.label for row, each in self.answers.by_row.items() if each.label}
        labels = {row: new for row, name in (self.given | answered).items() if name == old}
        step = self._next_step(labels, (old, new))
        self.progress.renamed[old] = new  # which has no effect while the old name is a class
        self.save_progress()
        self.change(self.answers.new(labels, step.number), classes)
        return step

    def undo(self, step: Step) -> list[int]:
        """Put back what a step replaced, and return those rows. What has changed since stays."""
        unchanged = {row for row, each in self.answers.by_row.items() if each.step == step.number}
        before = {row: each for row, each in step.before.items() if row in unchanged}
        # A label that comes back brings its class, if that has been renamed since.
        names = {each.label if each else self.given.get(row) for row, each in before.items()}
        classes = dict(self.classes)
        if step.renamed:
            old, new = step.renamed
            names.add(old)
            in_use = {each.label for each in self.answers.changed(before).values()}
            if new not in step.classes and new not in in_use:
                classes.pop(new, None)
        earlier = {name: text for name, text in step.classes.items() if name in {*classes, *names}}
        self.change(before, earlier | classes)
        return list(before)

    def change(self, changes: Changes, classes: dict[str, str] | None = None) -> None:
        """Change some answers, and the classes. At each moment, the answers' classes are listed."""
        classes = self.classes if classes is None else classes
        self._write_classes(classes | {n: t for n, t in self.classes.items() if n not in classes})
        by_row = self.answers.changed(changes)
        self._files[ANSWERS].write(self.answers.content(by_row.values()))
        self.answers.by_row, self.classes = by_row, classes
        self._split_answers()
        with suppress(OSError):  # the change has been saved
            self._write_classes(classes)
            self._write_audit()

    def set_audit(self, state: dict[str, Any] | None) -> None:
        """Begin an audit, note how it stands, or with None end it: its answers are then labels."""
        before = self.progress.audit
        after = self._last_step if before is None else before["after"]
        self.progress.audit = state and state | {"after": after}
        try:
            self.save_progress()
        except OSError:
            self.progress.audit = before
            raise
        self._split_answers()
        with suppress(OSError):
            self._write_audit()

    def save_progress(self) -> None:
        """Write labeling.json."""
        self._files[LABELING].write(json.dumps(asdict(self.progress)).encode())

    def require_class(self, label: str) -> None:
        """Refuse a label that is no class."""
        if label not in self.classes:
            names = list(self.classes)
            hint = f"; the nearest is {nearest_class(label, names)!r}" if names else ""
            raise InputError(f"the answer {label!r} is no class of {self.path / CLASSES}{hint}")

    def _next_step(self, rows: Iterable[int], renamed: tuple[str, str] | None = None) -> Step:
        """Note what a change of these rows replaces, under a number that no other step has."""
        self._last_step += 1
        before = {row: self.answers.by_row.get(row) for row in rows}
        return Step(self._last_step, before, self.classes, renamed)

    def _split_answers(self) -> None:
        """Set the labels from before any audit, and that audit's answers with "" for a skip."""
        after = self._last_step if self.audit_after is None else self.audit_after
        answers = [(row, each) for row, each in self.answers.by_row.items() if row >= 0]
        self.own_labels = {row: a.label for row, a in answers if a.label and a.step <= after}
        self.audited = {row: a.label for row, a in answers if a.step > after}

    def _write_audit(self) -> None:
        answers = map(self.answers.by_row.__getitem__, self.audited)
        self._files[AUDIT].write(self.answers.content(answers))

    def _write_classes(self, classes: dict[str, str]) -> None:
        """A user's own table of classes stays as it is, for as long as it has them all."""
        is_there = self._files[CLASSES].path.exists()
        if classes != self._written_classes or (classes and not is_there):
            self._files[CLASSES].write(_classes_csv(classes))
            self._written_classes = classes

    def _read_classes(self) -> dict[str, str]:
        file = self._files[CLASSES]
        with suppress(InputError):  # then it is another's, and is set aside in time
            if is_class_table(file.path):
                classes = read_classes(file.path)
                file.claim(_classes_csv(classes))
                return classes
        return {}

    def _read_progress(self) -> Progress:
        file = self._files[LABELING]
        content: Any = None
        with suppress(FileNotFoundError, RecursionError, ValueError):
            content = json.loads(file.path.read_bytes())
        match content:
            case {"curve": list(), "version": int(version)} if version > _VERSION:
                raise InputError(f"{file.path} has version {version}: it needs a newer dagefast")
            case {"curve": list(), "data": str()} if content.keys() <= asdict(Progress()).keys():
                file.claim(json.dumps(content).encode())
                return Progress(**content)
        return Progress()

    def _read_answers(self, config: TrainConfig, data: InputData, column: str) -> pd.DataFrame:
        """Return the lines of answers.csv as version 2 has them, and claim it and audit.csv."""
        answers, audit, label = self._files[ANSWERS], self._files[AUDIT], config.read.label
        table = pd.DataFrame(columns=pd.Index([ROW, column, STEP], dtype=object))
        if answers.path.exists():
            table = read_table(answers.path)
            answers.claim(as_csv(table))
        if COPY in table.columns:
            audit.claim(as_csv(table[steps_of(table) > (self.audit_after or 0)]))
            if self.audit_after is None:  # a kill came before labeling.json was converted too
                self.progress.audit = None
            return _with_label_column(table, label, column)

        table, checked = _with_label_column(table, label, column), table[:0]
        with suppress(InputError):  # if it is missing, or another's
            checked = read_table(audit.path)
            audit.claim(as_csv(checked))
        checked = _with_label_column(checked, label, column)
        table, after = merge_audit(table, checked)
        self.progress.audit = self.progress.audit and self.progress.audit | {"after": after}
        return with_keys(table, data, config, self.progress.data)

    def _gather_classes(self, data: InputData, declared: Mapping[str, str]) -> dict[int, str]:
        """Set the classes, and the data's own labels. Return the new names of outdated ones."""
        kept, history = self._written_classes, self.progress.renamed
        renamed = {old: _last_name(old, history, kept) for old in history}
        self.classes |= kept
        for name, description in declared.items():
            name = renamed.get(name, name)
            self.classes[name] = description or kept.get(name, "")
        spelled = as_classes(data.labels, [*self.classes, *renamed])
        self.given = {row: spelled[name] for row, name in enumerate(data.labels) if name}
        self._given_counts = Counter(self.given.values())
        for name in sorted(self._given_counts):
            self.classes.setdefault(renamed.get(name, name), "")
        self._respell_answers(must_be_known=bool(kept))

        answered = {row for row, answer in self.answers.by_row.items() if answer.label}
        outdated = {
            row: renamed[name]
            for row, name in self.given.items()
            if name not in self.classes and row not in answered
        }
        if outdated:
            self._note(f"{len(outdated):,} labels of the data follow their renamed classes")
        return outdated

    def _respell_answers(self, must_be_known: bool) -> None:
        """A spreadsheet may have turned the class 01 into 1. A user's typo is no new class."""
        typed = {row: answer.label for row, answer in self.answers.by_row.items() if answer.label}
        spelled = as_classes(typed.values(), list(self.classes))
        for name in sorted(set(spelled.values()) - {""}):
            if must_be_known:
                self.require_class(name)
            self.classes.setdefault(name, "")
        changed = {row: spelled[name] for row, name in typed.items() if spelled[name] != name}
        self.answers.by_row |= self.answers.new(changed, None)

    def _note_changes(self, data: InputData) -> None:
        """Say how the data differs from the last sitting's, and remember it for the next."""
        before, keys, answers = self.progress, data.keys, self.answers
        changes = []
        if before.rows:
            if keys.n_rows != before.rows:
                changes.append(f"it has {keys.n_rows:,} rows in place of {before.rows:,}")
            if added := [name for name in keys.names if name not in before.columns]:
                changes.append(f"it has gained {listed(added)}")
            if dropped := [name for name in before.columns if name not in keys.names]:
                changes.append(f"it has lost {listed(dropped)}")
            if not changes and keys.checksum != before.data:
                changes.append("its rows have moved or changed")
        if answers.n_moved:
            changes.append(f"{answers.n_moved:,} answers follow their rows to other places")
        if changes:
            self._note(f"the data has changed since the last sitting: {'; '.join(changes)}")
        if answers.n_gone:
            self._note(
                f"{answers.n_gone:,} answers are for rows that the data does not have now. They "
                f"stay in {ANSWERS}, and count again if those rows come back"
            )
        given = ((self.given.get(row), name) for row, name in self.own_labels.items())
        if count := sum(own in self.classes and own != name for own, name in given):
            self._note(f"{count:,} labels of the data are replaced by those in {ANSWERS}")
        if answers.example:
            self._note(
                f"of the first answer without a row, {answers.example}. If that column changes "
                f"over time, pass an --id, or delete the column from {ANSWERS}"
            )
        before.version, before.data = _VERSION, keys.checksum
        before.rows, before.columns = keys.n_rows, keys.names
        before.key_columns = list(dict.fromkeys([*before.key_columns, *keys.key_names]))
        self.save_progress()


def _with_label_column(table: pd.DataFrame, typed: str | None, name: str) -> pd.DataFrame:
    """Version 1 named the column as --label was typed, which may be by its number."""
    found = typed if typed and not has_column(table, name) and has_column(table, typed) else name
    names = table.columns.tolist()
    names[find_column(table, found)] = name
    return with_unique_names(table.set_axis(pd.Index(names, dtype=object), axis=1))


def _classes_csv(classes: Mapping[str, str]) -> bytes | None:
    table = pd.DataFrame(classes.items(), columns=[NAME, DESCRIPTION], dtype=object)
    return as_csv(table) if classes else None


def _last_name(name: str, renamed: Mapping[str, str], classes: Mapping[str, str]) -> str:
    """Follow a class through its renamings. One that is listed again has its old name back."""
    for _ in renamed:
        name = name if name in classes else renamed.get(name, name)
    return name
