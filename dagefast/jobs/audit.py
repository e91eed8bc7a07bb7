"""Audits a run: draws the rows to check, and turns their answers into a certificate."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from dagefast.auto.estimator import AutoLabeler
from dagefast.core import USUAL
from dagefast.diagnostics.certificate import CANNOT_TELL
from dagefast.exceptions import InputError
from dagefast.io import predictions, run_folder
from dagefast.io.formats import h5ad
from dagefast.io.keys import RowKeys, find_column, has_column
from dagefast.io.labels import DEFAULT_LABEL, as_known_classes, read_labels
from dagefast.io.reading import read_label_file
from dagefast.io.table import guess_columns
from dagefast.jobs import outputs
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.parts import rewrite_parts
from dagefast.jobs.record import record_of_audit
from dagefast.loading import load_with_rows
from dagefast.report import page

_MAX_ANSWERS = 20_000  # of a run in parts, whose other rows are not held
# For the copies of the predictions in the input's own format.
_UPDATERS = {run_folder.WORKBOOK: predictions.update_workbook, run_folder.ANNDATA: h5ad.update_obs}


def audit_rows(run: Path, n: int = USUAL.n, callbacks: Callbacks = SILENT) -> pd.DataFrame:
    """Return random rows to check: the column "row", their cells, and an empty label column.

    The model's labels and any guesses are left out, since an answer leans towards what it has seen.
    """
    model, label = _open(run)
    rows, expected = model.audit_rows(n), model.audit_forecast(n, USUAL.target, USUAL.confidence)
    lower = expected.lower_target and f". For that, pass --target {expected.lower_target} later"
    callbacks.note(f"{expected.text}{lower or ''}")
    cells = predictions.drop_own_columns(outputs.predictions_of(run, rows))[0]
    cells = cells.drop(columns=model.source_names, errors="ignore")
    if has_column(cells, label):
        cells = cells.drop(columns=cells.columns[find_column(cells, label)])
    return outputs.with_row_numbers(rows, cells.assign(**{label: ""}))


def run_keys(run: Path, rows: np.ndarray | None = None) -> RowKeys:
    """Return the keys of a run's rows, or of some that ascend, as the run read them."""
    settings = run_folder.read_record(run)["settings"]
    cells = (
        pd.concat(outputs.prediction_frames(run))
        if rows is None
        else outputs.predictions_of(run, rows)
    )
    cells = predictions.drop_own_columns(cells)[0]
    label = next((n for n in (settings["label"], DEFAULT_LABEL) if n and has_column(cells, n)), "")
    id_column = settings["id"] if settings["id"] and has_column(cells, settings["id"]) else None
    label_column = cells.columns[find_column(cells, label)] if label else None
    guessed = guess_columns(cells, settings.get("weak_label", ())).columns
    keys = RowKeys(cells, id_column, label_column, None, guessed)
    keys.numbers = rows
    return keys


def certify(
    run: Path,
    answers: Path | Mapping[int, str],
    *,
    target: float = USUAL.target,
    confidence: float = USUAL.confidence,
    callbacks: Callbacks = SILENT,
) -> AutoLabeler:
    """Judge a run by the filled-in file of `audit_rows`, and return its model, with `certificate_`.

    The certified rows are marked, and each answer becomes its row's label in the predictions. In
    place of the file, `answers` may map the run's row numbers to classes, with "" for a skip.
    """
    _open(run)  # before the lock, which would create the folder
    with run_folder.locked(run):
        model, label = _open(run)
        if isinstance(answers, Path):
            run_folder.refuse_to_overwrite([run / name for name in run_folder.RESULTS], [answers])
            answers = _read_answers(answers, run, model, label, callbacks)
        rows, names = _in_audit_order(model, answers)
        certificate = model.certify(rows, names, target, confidence)
        record = run_folder.read_record(run)
        record["certificate"] = record_of_audit(certificate)
        settings, is_certified = record["settings"], np.zeros(len(model.transduction_), bool)
        is_certified[certificate.rows] = True
        labels = replace(
            outputs.FittedLabels.of(model, settings["min_confidence"], settings["runners_up"]),
            answers={row: name for row, name in answers.items() if name},
            is_certified=is_certified,
        )
        _write(run, model, labels, record, callbacks)
    return model


def _open(run: Path) -> tuple[AutoLabeler, str]:
    """Return the run's model, and the name of its label column."""
    model = load_with_rows(run)
    if model.describe().diagnostics is None:
        raise InputError(f"{run} is not of the default --method, which alone can be audited")
    if not run.is_dir() or not run_folder.is_as_written(run_folder.predictions_in(run)):
        raise InputError(
            f"an audit needs a run's folder with {run_folder.predictions_in(run).name} as it was "
            f"written, but that of {run} is missing or has been edited: train again"
        )
    record = run_folder.read_record(run)
    if "certificate" not in record and predictions.CERTIFIED in next(
        outputs.prediction_frames(run)
    ):
        raise InputError(
            f"the data has a column {predictions.CERTIFIED!r}, which an audit adds: rename it, and "
            "train again"
        )
    return cast(AutoLabeler, model), record["settings"]["label"] or DEFAULT_LABEL


def _read_answers(
    path: Path, run: Path, model: AutoLabeler, label: str, callbacks: Callbacks
) -> dict[int, str]:
    notes: list[str] = []
    among = np.sort(model.audit_rows(_MAX_ANSWERS)) if run_folder.has_parts(run) else None
    keys = run_keys(run, among)
    cells, _ = read_label_file(path, [label, DEFAULT_LABEL], keys, notes)
    classes = list(map(str, model.classes_))
    names, more_notes = read_labels(cells.tolist(), None, classes, allow_others=True)
    for message in notes + more_notes:
        callbacks.note(message)
    respelled = as_known_classes(names, classes)
    by_row = {
        keys.number(row): respelled.get(n, n) for row, n in zip(cells.index, names, strict=True)
    }
    if not any(by_row.values()):
        raise InputError(f"{path} holds no answer: fill in its label column")
    return by_row


def _in_audit_order(model: AutoLabeler, by_row: Mapping[int, str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the audit's rows up to the last that has an answer, and the answers or None."""
    order = model.audit_rows(len(model.transduction_))
    places = np.flatnonzero(np.isin(order, list(by_row)))
    if len(places) < len(by_row) or places[-1] >= 2 * len(places) + 10:
        raise InputError(
            "these rows are not this run's audit, or most of them have no answer. An audit is "
            "void after `dagefast train`: draw a new one, and fill it in from the top"
        )
    rows = order[: places[-1] + 1]
    answers = {row: name or CANNOT_TELL for row, name in by_row.items()}
    return rows, np.array([answers.get(row) for row in rows.tolist()], dtype=object)


def _write(
    run: Path, model: AutoLabeler, labels: outputs.FittedLabels, record: Any, callbacks: Callbacks
) -> None:
    """Write our columns for all rows anew, since an earlier audit's answers may be among them."""
    with run_folder.staging(run, record) as folder:
        if run_folder.has_parts(run):
            with callbacks.progress("Writing") as progress:
                record["rows"] = rewrite_parts(run, folder, labels, progress)
        else:
            record["rows"] = _rewrite_files(run, folder, labels.columns())
        model.save(folder / run_folder.MODEL)
        if (run / run_folder.ISSUES).is_file():
            shutil.copyfile(run / run_folder.ISSUES, folder / run_folder.ISSUES)
        if (run / run_folder.REPORT).exists():
            html = (run / run_folder.REPORT).read_text(encoding="utf-8", errors="replace")
            html = page.with_audit(html, model)
            (folder / run_folder.REPORT).write_text(html, encoding="utf-8")
        for message in run_folder.keep_edits(run):
            callbacks.note(f"{message}, without the audit's results")


def _rewrite_files(run: Path, folder: Path, columns: pd.DataFrame) -> dict[Any, int]:
    """Write the predictions and their copies, and count the rows of each status."""
    if "data_set" in run_folder.read_record(run):  # its test rows follow, and stay as they are
        tests = pd.concat(
            frame[frame.index >= len(columns)] for frame in outputs.prediction_frames(run)
        )
        tests[predictions.CERTIFIED] = "false"
        columns = pd.concat([columns, tests[columns.columns]])
    frames = (
        predictions.side_by_side(
            frame.drop(columns=columns.columns, errors="ignore"), columns.loc[frame.index]
        )
        for frame in outputs.prediction_frames(run)
    )
    predictions.write_csv(folder / run_folder.PREDICTIONS, frames)
    for name in (name for name in _UPDATERS if (run / name).exists()):
        shutil.copyfile(run / name, folder / name)
        if run_folder.is_as_written(run / name):
            _UPDATERS[name](folder / name, columns)
    return outputs.count_statuses(columns)
