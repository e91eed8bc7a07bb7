"""A training run: read the data, fit, and write the run's folder."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import has_fit_parameter

from dagefast.base import DiagnosticsDescription, SemiSupervisedClassifier
from dagefast.cluster import RemoteRows, tasks_on
from dagefast.dage.checkpoint import is_checkpoint
from dagefast.datasets import Dataset
from dagefast.encode.encoder import Encoded
from dagefast.environment import info
from dagefast.io import predictions, run_folder
from dagefast.io.keys import RowKeys
from dagefast.jobs import parts
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.config import TrainConfig, make_estimator
from dagefast.jobs.inputs import (
    TrainingInput,
    encode_input,
    gather_training_input,
    read_training_input,
)
from dagefast.jobs.outputs import (
    FittedLabels,
    count_statuses,
    issues_with_cells,
    prediction_columns,
)
from dagefast.jobs.record import Record, record_of_fit
from dagefast.report import page
from dagefast.utils import launched_ranks
from dagefast.utils.validation import adding_notes, listed, require_real

_LEAST_SECONDS = 1e-9  # a limit must be positive; this one asks for the least possible fit
_MAX_NOTED_LEAKS = 10
_MAX_NOTED_CLUSTERS = 3
_MAX_NOTED_ROWS = 8


@dataclass(frozen=True)
class TrainResult:
    """A finished run."""

    model: SemiSupervisedClassifier
    record: Record  # as in run.json, but for the files' checksums


def train(
    config: TrainConfig, callbacks: Callbacks = SILENT, inputs: TrainingInput | None = None
) -> TrainResult | None:
    """Label every row of the data, and write the predictions, model, report and run.json.

    `inputs` stands for the files of `config`, where they have been read already. Under torchrun,
    only the first rank writes, and the others return None.
    """
    start = time.perf_counter()
    is_writer = launched_ranks()[0] == 0
    model = make_estimator(config)
    # An address that fails does so now, and not after minutes of reading.
    with _recording_warnings() as warned, tasks_on(config.scheduler, model.n_jobs) as tasks:
        results = [config.out / name for name in run_folder.RESULTS]
        run_folder.refuse_to_overwrite(results, config.input_paths)
        inputs = inputs or gather_training_input(config, model, tasks, callbacks)
        inputs = inputs or read_training_input(config)
        if inputs.gathered or run_folder.has_parts(config.out):
            run_folder.refuse_to_replace_parts(config.out, config.input_paths)
        data = inputs.data
        with adding_notes(data.notes):
            if inputs.public and config.positive and config.positive.isdecimal():
                model.set_params(positive=int(config.positive))  # its classes are numbers
            # Bad labels are refused before the rows are encoded, which may take minutes.
            labels = model.encode_labels(data.labels, len(data.labels), inputs.guesses)
            if guesses := inputs.gathered.guesses if inputs.gathered else inputs.guesses:
                data.notes += guesses.notes(labels)

        with run_folder.locked(config.out) if is_writer else nullcontext():
            encoded = encode_input(model, data, labels, callbacks)
            if inputs.gathered:
                encoded = replace(encoded, fitted_rows=inputs.gathered.held)
            if is_writer:
                _check_checkpoint(model, config.resume, callbacks)
            fit(model, encoded, inputs, config, callbacks, time.perf_counter() - start)
            if not is_writer:
                return None
            diagnostics = model.describe().diagnostics
            findings = _list_findings(diagnostics, data.keys)
            for message in findings:
                callbacks.note(message)

            record: Record = {
                **_record_of_setup(model, encoded, inputs, config),
                "notes": [*data.notes, *findings],
                "warnings": warned,
                **record_of_fit(model),
            }
            with run_folder.staging(config.out, record) as folder:
                title, notes = Path(config.data).resolve().name, [*warned, *findings, *data.notes]
                record |= _write_predictions(folder, model, inputs, config, callbacks)
                if diagnostics:
                    issues = issues_with_cells(diagnostics.label_issues, data)
                    predictions.write_csv(folder / run_folder.ISSUES, [issues])
                model.save(folder / run_folder.MODEL)
                html = page.render(
                    model, encoded, data.x, data.shown_cells, title, notes, data.keys.ids
                )
                (folder / run_folder.REPORT).write_text(html, encoding="utf-8", errors="replace")
                for message in run_folder.keep_edits(config.out, inputs.gathered is not None):
                    callbacks.note(message)
                record["seconds"] = round(time.perf_counter() - start, 3)
    return TrainResult(model, record)


def fit(
    model: SemiSupervisedClassifier,
    encoded: Encoded,
    inputs: TrainingInput,
    config: TrainConfig,
    callbacks: Callbacks,
    seconds_spent: float,
) -> None:
    """Fit in the time that is left, with whichever of the groups, graph and cluster it takes."""
    params = model.get_params()
    if inputs.public and params.get("recipe") in ("paper", "authors"):
        published = inputs.public.paper_settings
        model.set_params(**{name: published[name] for name in published if name in params})
        model.set_params(**config.settings)
    if (limit := model.time_limit) is not None:
        left = require_real(limit, "time_limit", 0, math.inf, "(]") - seconds_spent
        model.set_params(time_limit=max(left, _LEAST_SECONDS))
    offered = {
        "groups": inputs.groups,
        "weak_labels": inputs.guesses,
        "graph": inputs.graph,
        "scheduler": config.scheduler,
    }
    arguments = {name: value for name, value in offered.items() if has_fit_parameter(model, name)}
    with callbacks.progress("Training" if config.method == "dage" else "Learning") as progress:
        if gathered := inputs.gathered:
            labels = gathered.labels(
                model.encode_labels(inputs.data.labels, len(encoded), inputs.guesses)
            )
            others = RemoteRows(
                gathered.partitions, gathered.held, labels, encoded.encoder, gathered.guesses
            )
            model.fit_gathered(encoded, others, inputs.groups, progress)
        else:
            model.fit(encoded, inputs.data.labels, progress=progress, **arguments)
    model.set_params(time_limit=limit)  # the user's own, for the model file and run.json
    training = model.describe().training
    if training and (comparison := training.comparison):
        callbacks.note(
            f"on {comparison['labels']} held-out labels, part of the way through, DAGE scored "
            f"{comparison['dage']:.0%} and labels alone {comparison['labels_alone']:.0%}"
        )


def _check_checkpoint(model: SemiSupervisedClassifier, resume: bool, callbacks: Callbacks) -> None:
    """Note that there is nothing to resume, or set aside another program's file in its place."""
    path = model.get_params().get("checkpoint")
    if path and resume and not path.exists():
        callbacks.note(f"there is no {path} to resume from, so the run starts afresh")
    elif path and not resume and path.is_file() and not is_checkpoint(path):
        callbacks.note(run_folder.set_aside(path))


@contextmanager
def _recording_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the warnings, which are still shown as they would have been."""
    messages: list[str] = []
    show = warnings.showwarning

    def record_and_show(message: Any, *details: Any) -> None:
        messages.append(str(message))
        show(message, *details)

    with warnings.catch_warnings():
        warnings.showwarning = record_and_show  # type: ignore[assignment]
        yield messages


def _list_findings(diagnostics: DiagnosticsDescription | None, keys: RowKeys) -> list[str]:
    """Describe the sources, and the target leakage, suspect labels and unfamiliar clusters."""
    if diagnostics is None:
        return []
    findings = diagnostics.sources.sentences() if diagnostics.sources else []
    for names in diagnostics.leaking_columns[:_MAX_NOTED_LEAKS]:
        joined = " and ".join(map(repr, names))
        subject = f"columns {joined} together give" if len(names) > 1 else f"column {joined} gives"
        findings.append(
            f"the {subject} the label away: if that would not be known for a new row, --ignore it"
        )
    if len(rows := diagnostics.suspect_labels):
        findings.append(
            f"{len(rows):,} given labels look wrong, and are kept: rows {_list_rows(rows, keys)}"
        )
    findings += [
        f"{len(rows):,} rows lie together and are unlike any labeled class: "
        f"rows {_list_rows(rows, keys)}"
        for rows in diagnostics.unfamiliar_clusters[:_MAX_NOTED_CLUSTERS]
    ]
    return findings


def _list_rows(rows: np.ndarray, keys: RowKeys) -> str:
    names = rows if keys.ids is None else keys.ids.iloc[keys.places(rows)]
    return listed(names, _MAX_NOTED_ROWS, quoted=False)


def _write_predictions(
    folder: Path,
    model: SemiSupervisedClassifier,
    inputs: TrainingInput,
    config: TrainConfig,
    callbacks: Callbacks,
) -> Record:
    """Write all rows with our columns, and return what run.json says of them."""
    labels = FittedLabels.of(model, config.min_confidence, config.runners_up)
    if gathered := inputs.gathered:
        partitions, added = gathered.partitions, parts.added_labels(inputs.data, gathered.held)
        with callbacks.progress("Writing") as progress:
            counts = parts.write_parts(
                folder / run_folder.PARTS, partitions, labels, added, progress
            )
        tasks = {"parts": len(partitions.parts), "seconds": round(partitions.tasks.seconds, 3)}
        return {"rows": counts, "tasks": tasks}
    columns, record = labels.columns(), Record()
    if public := inputs.public:
        tested, record["test_error_percent"] = _label_test_rows(model, public, config)
        columns = pd.concat([columns, tested], ignore_index=True)
    frame = predictions.side_by_side(inputs.data.cells, columns)
    predictions.write_csv(folder / run_folder.PREDICTIONS, [frame])
    if inputs.source:
        inputs.source.write_copy(folder, frame, inputs.data.source_columns)
    return {"rows": count_statuses(columns), **record}


def _label_test_rows(
    model: SemiSupervisedClassifier, public: Dataset, config: TrainConfig
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return our columns for a public data set's test rows, and each predictor's error on them."""
    x, truth, errors = public.x[public.n_train :], public.truth[public.n_train :], {}
    prediction = model.predict_details(x)
    for name, arguments in model.describe().predictors.items():
        labels = model.predict(x, **arguments) if arguments else model.classes_[prediction.codes]
        errors[name] = round(100 * float(np.mean(labels != truth)), 2)
    columns = prediction_columns(
        model.classes_, prediction, config.min_confidence, config.runners_up
    )
    return columns, errors


def _record_of_setup(
    model: SemiSupervisedClassifier, encoded: Encoded, inputs: TrainingInput, config: TrainConfig
) -> Record:
    """Return what run.json says on the flags, the data, the machine and the encoding."""
    params, embedder, backend = model.get_params(), model.encoder_.embedder, info()
    # --set overrules these flags.
    as_used = {name: params[name] for name in ("recipe", "time_limit", "device") if name in params}
    return {
        "settings": config.as_flags() | as_used,
        **inputs.origin,
        "versions": backend.pop("versions"),
        "backend": backend | {"device": str(model.device_for(encoded))},
        "classes": model.classes_.tolist(),
        "columns": {column.name: column.kind for column in model.encoder_.columns or []},
        "pretrained": {"name": embedder.name, "revision": embedder.revision} if embedder else None,
    }
