"""The last part of a sitting: the final fit, its audit and the certificate, all by `jobs`."""

import threading
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from dagefast.auto.estimator import AutoLabeler
from dagefast.core import Guarantee
from dagefast.diagnostics.certificate import Forecast
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.joins import Join, Lines
from dagefast.jobs import audit
from dagefast.jobs.callbacks import Callbacks
from dagefast.jobs.config import TrainConfig
from dagefast.jobs.inputs import TrainingInput
from dagefast.jobs.train import train
from dagefast.loading import load
from dagefast.web.folder import ANSWERS, CLASSES, LabelingFolder

Phase = Literal["labeling", "fitting", "auditing", "done"]

_MORE_ANSWERS = 100  # where the certificate expects no gain, but the user asks for more


class Audit:
    """The caller's lock guards all but the fit, which runs on a thread of its own."""

    def __init__(
        self,
        config: TrainConfig,
        guarantee: Guarantee,
        inputs: TrainingInput,
        folder: LabelingFolder,
        callbacks: Callbacks,
    ) -> None:
        """Go on with the folder's audit, if its run has today's rows and labels. Else end it."""
        self._config, self._guarantee, self._folder = config, guarantee, folder
        self._inputs, self._callbacks = inputs, callbacks
        self.problem: str | None = None
        self._order = np.empty(0, np.int64)  # all unlabeled rows. The first are the sample.
        self._run_rows = self._order  # each row's number in the run, since when it may have moved
        self._certificate: dict[str, Any] | None = None
        self._forecast: Forecast | None = None
        self._is_fitting = False
        self._thread: threading.Thread | None = None
        if folder.progress.audit and not self._resume():
            folder.set_audit(None)

    @property
    def phase(self) -> Phase:
        """How far the sitting has come."""
        if (saved := self._folder.progress.audit) is None:
            return "fitting" if self._is_fitting else "labeling"
        return "done" if saved["is_done"] else "auditing"

    @property
    def sample(self) -> list[int]:
        """The rows to check, in their order."""
        saved = self._folder.progress.audit
        return list(self._order[: saved["size"] if saved else 0].tolist())

    def start(self, lock: AbstractContextManager[Any]) -> None:
        """Start `dagefast train` on the rows that the page shows, whatever their file holds now."""
        read, out, data = self._config.read, self._config.out, self._inputs.data
        files = [*read.labels, *[out / ANSWERS] * bool(self._folder.own_labels)]
        config = replace(self._config, read=replace(read, labels=files, classes=out / CLASSES))
        self._folder.change({})  # the fit reads the classes' file, which may have been removed
        given, answers = self._folder.given, self._folder.own_labels
        guesses = self._inputs.guesses and self._inputs.guesses.renamed(self._folder.renamed)

        def fit() -> None:
            try:
                labels = [given.get(row, "") for row in range(data.keys.n_rows)]
                labeled = replace(data, labels=labels, notes=list(data.notes))
                labeled = labeled.with_labels(answers) if answers else labeled
                inputs = replace(self._inputs, data=labeled, guesses=guesses)
                result = train(config, self._callbacks, inputs)
                assert result is not None
                model = cast(AutoLabeler, result.model)
                with lock:
                    self._order, self._run_rows = _audit_order(model), np.arange(len(labels))
                    self._certificate = None
                    self._forecast = self._forecast_of(model)
                    self._save(self._guarantee.n, is_done=not len(self._order))
            except Exception as error:  # the answers are safe, so the sitting goes on
                is_expected = isinstance(error, InputError | MemoryError | OSError)
                self.problem = str(error) if is_expected else repr(error)
            finally:
                self._is_fitting = False

        self._is_fitting, self.problem = True, None
        self._thread = threading.Thread(target=fit, name="dagefast-fit", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Run `dagefast audit --answers`. Without any answer, the run stays as it is."""
        out, target, confidence = self._config.out, self._target, self._guarantee.confidence
        labels = {int(self._run_rows[row]): name for row, name in self._folder.audited.items()}
        if any(labels.values()):
            audit.certify(
                out, labels, target=target, confidence=confidence, callbacks=self._callbacks
            )
            self._certificate = run_folder.read_record(out)["certificate"]
        self._save(len(self.sample), is_done=True)

    def lower_target(self) -> None:
        """Take the target that the forecast offers. After an answer, that would be a second try."""
        if (target := self._lower_target) is not None:
            self._folder.set_audit({"size": len(self.sample), "is_done": False, "target": target})

    def extend(self) -> None:
        """Offer as many more rows as the certificate has asked for."""
        more = self._certificate and (self._certificate["more_answers"] or _MORE_ANSWERS)
        self._save(max(len(self._folder.audited) + (more or 0), len(self.sample)), is_done=False)

    def wait(self) -> None:
        """Wait for a fit that is running."""
        if self._thread:
            self._thread.join()

    def describe(self) -> dict[str, Any]:
        """Return what the page shows. Until the end, that does not say how the answers compare."""
        return {
            "answered": len(self._folder.audited),
            "size": len(self.sample),
            "forecast": self._forecast and self._forecast.text,
            "target": self._target,
            "lowerTarget": self._lower_target,
            "canExtend": len(self._folder.audited) < len(self._order),
            "summary": self._certificate and self.phase == "done" and self._certificate["summary"],
            "files": [
                str(self._config.out / name) for name in (run_folder.PREDICTIONS, run_folder.REPORT)
            ],
        }

    @property
    def _target(self) -> float:
        """The one that the audit began with, whatever the flag says now."""
        return float((self._folder.progress.audit or {}).get("target", self._guarantee.target))

    @property
    def _lower_target(self) -> float | None:
        lower = self._forecast and self._forecast.lower_target
        is_open = self.phase == "auditing" and not self._folder.audited and not self._certificate
        return lower if lower and lower < self._target and is_open else None

    def _forecast_of(self, model: AutoLabeler) -> Forecast | None:
        n, _, confidence = self._guarantee
        return model.audit_forecast(n, self._target, confidence) if len(self._order) else None

    def _save(self, size: int, is_done: bool) -> None:
        self._folder.set_audit({"size": size, "is_done": is_done, "target": self._target})

    def _resume(self) -> bool:
        out, keys, labels = self._config.out, self._inputs.data.keys, self._folder.labels
        results = out / run_folder.PREDICTIONS, out / run_folder.MODEL
        if not run_folder.is_run(out) or not all(map(run_folder.is_as_written, results)):
            return False
        model = cast(AutoLabeler, load(out))
        if model.describe().diagnostics is None or len(model.transduction_) != keys.n_rows:
            return False
        join = Join(keys, Lines.of_all_rows(audit.run_keys(out), keys))
        given = model.labeled_indices_
        fitted = dict(zip(join.rows[given].tolist(), model.transduction_[given], strict=True))
        if (join.rows < 0).any() or join.is_repeat.any() or fitted != dict(labels):
            return False
        self._order, self._run_rows = join.rows[_audit_order(model)], np.argsort(join.rows)
        self._certificate = run_folder.read_record(out).get("certificate")
        self._forecast = self._forecast_of(model)
        return self._folder.audited.keys() <= set(self.sample)


def _audit_order(model: AutoLabeler) -> np.ndarray:
    n = len(model.transduction_) - len(model.labeled_indices_)
    return np.asarray(model.audit_rows(n) if n else [], np.int64)
