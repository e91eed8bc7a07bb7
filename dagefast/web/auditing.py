"""The last part of a sitting: the final fit, its audit and the certificate, all by `jobs`."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.jobs import audit
from dagefast.jobs.config import TrainConfig
from dagefast.jobs.train import train
from dagefast.loading import load
from dagefast.web.answers import CLASSES, AnswerFile

Phase = Literal["labeling", "fitting", "auditing", "done"]

_MORE_ANSWERS = 100  # where the certificate expects no gain, but the user asks for more


class Guarantee(NamedTuple):
    """The arguments of `dagefast audit`."""

    n: int = 300
    target: float = 0.95
    confidence: float = 0.9


class Audit:
    """The caller's lock guards all but the fit, which runs on a thread of its own."""

    def __init__(self, config: TrainConfig, guarantee: Guarantee, answers: AnswerFile) -> None:
        self._config, self._guarantee = config, guarantee
        self.answers = answers
        self.phase: Phase = "labeling"
        self.problem: str | None = None
        self._order: list[int] = []  # all unlabeled rows, of which the first `_size` are offered
        self._size = 0
        self._certificate: dict[str, Any] | None = None
        self._thread: threading.Thread | None = None

    def start(self, labels: Path, done: Callable[[], None]) -> None:
        """Run `dagefast train` with the answers in `labels`, and then call `done`."""
        read, folder = self._config.read, self._config.out
        files = [*read.labels, *([labels] if labels.exists() else [])]
        config = replace(self._config, read=replace(read, labels=files, classes=folder / CLASSES))

        def fit() -> None:
            try:
                result = train(config)  # its notes are in the report
                assert result is not None
                self._order, self._size = _audit_order(result.model), self._guarantee.n
                self._certificate = None
                self.phase = "auditing" if self._order else "done"
                done()
            except Exception as error:  # the answers are safe, so the sitting goes on
                is_expected = isinstance(error, InputError | MemoryError | OSError)
                self.phase, self.problem = "labeling", str(error) if is_expected else repr(error)

        self.phase, self.problem = "fitting", None
        self._thread = threading.Thread(target=fit, name="dagefast-fit", daemon=True)
        self._thread.start()

    def resume(self, saved: dict[str, Any] | None, labels: np.ndarray) -> bool:
        """Go on with an audit, if the run in the folder is still the one of these labels."""
        folder = self._config.out
        if not saved or not run_folder.is_run(folder):
            return False
        model = load(folder)
        given = np.flatnonzero(labels != "")
        if model.describe().diagnostics is None or not np.array_equal(
            model.labeled_indices_, given
        ):
            return False
        self._order, self._size = _audit_order(model), int(saved["size"])
        is_same = (model.transduction_[given] == labels[given]).all()
        if not is_same or not all(map(self.is_open, self.answers.by_row)):
            return False
        self._certificate = run_folder.read_record(folder).get("certificate")
        self.phase = "done" if saved["is_done"] else "auditing"
        return True

    def saved(self) -> dict[str, Any] | None:
        """Return what `resume` takes."""
        return (
            None
            if self.phase == "labeling"
            else {"size": self._size, "is_done": self.phase == "done"}
        )

    def is_open(self, row: int) -> bool:
        """Return whether the row is in the sample."""
        return row in self._order[: self._size]

    def next_row(self) -> int | None:
        """Return the first row of the sample that has no answer."""
        rows = self._order[: self._size] if self.phase == "auditing" else []
        return next((row for row in rows if row not in self.answers.by_row), None)

    def finish(self) -> None:
        """Run `dagefast audit --answers`. Without any answer, the run stays as it is."""
        if self.answers.labels:
            _, target, confidence = self._guarantee
            audit.certify(self._config.out, self.answers.path, target=target, confidence=confidence)
            self._certificate = run_folder.read_record(self._config.out)["certificate"]
        self.phase = "done"

    def extend(self) -> None:
        """Offer more rows."""
        more = self._certificate and (self._certificate["more_answers"] or _MORE_ANSWERS)
        self._size = max(len(self.answers.by_row) + (more or 0), self._size)
        self.phase = "auditing"

    def leave(self) -> None:
        """Go back to labeling."""
        self.phase = "labeling"

    def wait(self) -> None:
        """Wait for a fit that is running."""
        if self._thread:
            self._thread.join()

    def describe(self) -> dict[str, Any]:
        """Return what the page shows. Until the end, that does not say how the answers compare."""
        return {
            "answered": len(self.answers.by_row),
            "size": min(self._size, len(self._order)),
            "canExtend": len(self.answers.by_row) < len(self._order),
            "summary": self._certificate and self.phase == "done" and self._certificate["summary"],
            "files": [
                str(self._config.out / name) for name in (run_folder.PREDICTIONS, run_folder.REPORT)
            ],
        }


def _audit_order(model: Any) -> list[int]:
    n = len(model.transduction_) - len(model.labeled_indices_)
    return list(model.audit_rows(n).tolist()) if n else []
