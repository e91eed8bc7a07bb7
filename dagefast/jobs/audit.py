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
from dagefast.jobs import outputs
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.loading import load_with_rows
from dagefast.report import page

# For the copies of the predictions in the input's own format.
_UPDATERS = {run_folder.WORKBOOK: predictions.update_workbook, run_folder.ANNDATA: h5ad.update_obs}


def audit_rows(run: Path, n: int = USUAL.n, callbacks: Callbacks = SILENT) -> pd.DataFrame:
    """Return random rows to check: the column "row", their cells, and an empty label column.

    The model's labels are left out, since an answer that has seen them leans towards them.
    """
    model, label = _open(run)
    rows, expected = model.audit_rows(n), model.audit_forecast(n, USUAL.target, USUAL.confidence)
    lower = expected.lower_target and f". For that, pass --target {expected.lower_target} later"
    callbacks.note(f"{expected.text}{lower or ''}")
    cells = predictions.drop_own_columns(outputs.predictions_of(run, rows))[0]
    if has_column(cells, label):
        cells = cells.drop(columns=cells.columns[find_column(cells, label)])
    return outputs.with_row_numbers(rows, cells.assign(**{label: ""}))


def run_keys(run: Path) -> RowKeys:
    """Return the keys of a run's rows, as the data was when the run read it."""
    settings = run_folder.read_record(run)["settings"]
    cells = predictions.drop_own_columns(pd.concat(outputs.prediction_frames(run)))[0]
    label = next((n for n in (settings["label"], DEFAULT_LABEL) if n and has_column(cells, n)), "")
    id_column = settings["id"] if settings["id"] and has_column(cells, settings["id"]) else None
    return RowKeys(cells, id_column, cells.columns[find_column(cells, label)] if label else None)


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
        columns = _audited_columns(run, model, answers, record)
        is_certified = np.isin(columns.index, certificate.rows)
        columns[predictions.CERTIFIED] = np.where(is_certified, "true", "false")
        record["rows"] = columns[predictions.STATUS].value_counts().to_dict()
        record["certificate"] = outputs.record_of_audit(certificate)
        _write(run, model, columns, record, callbacks)
    return model


def _open(run: Path) -> tuple[AutoLabeler, str]:
    """Return the run's model, and the name of its label column."""
    model = load_with_rows(run)
    if model.describe().diagnostics is None:
        raise InputError(f"{run} is not of the default --method, which alone can be audited")
    if not run.is_dir() or not run_folder.is_as_written(run / run_folder.PREDICTIONS):
        raise InputError(
            f"an audit needs a run's folder with {run_folder.PREDICTIONS} as it was written, but "
            f"that of {run} is missing or has been edited: train again"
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
    cells, _ = read_label_file(path, [label, DEFAULT_LABEL], run_keys(run), notes)
    classes = list(map(str, model.classes_))
    names, more_notes = read_labels(cells.tolist(), None, classes, allow_others=True)
    for message in notes + more_notes:
        callbacks.note(message)
    respelled = as_known_classes(names, classes)
    by_row = {row: respelled.get(n, n) for row, n in zip(cells.index, names, strict=True)}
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


def _audited_columns(
    run: Path, model: AutoLabeler, answers: Mapping[int, str], record: dict[str, Any]
) -> pd.DataFrame:
    """Return our columns for all rows anew, since an earlier audit's answers may be among them."""
    answers = {row: name for row, name in answers.items() if name}
    prediction, rows, settings = model.transduction_details(), list(answers), record["settings"]
    codes = pd.Index(model.classes_.astype(str)).get_indexer(pd.Index(answers.values()))
    proba = prediction.proba.copy()
    proba[rows] = codes[:, None] == np.arange(proba.shape[1])
    columns = outputs.prediction_columns(
        model.classes_,
        replace(prediction, proba=proba),
        settings["min_confidence"],
        settings["runners_up"],
    )
    columns.loc[model.labeled_indices_, predictions.STATUS] = "given"
    columns.loc[rows, predictions.LABEL] = list(answers.values())  # which may be no class
    columns.loc[rows, [predictions.CONFIDENCE, predictions.STATUS]] = "1", "audited"
    if "data_set" in record:  # its test rows follow, and stay as they are
        tests = [frame[frame.index >= len(columns)] for frame in outputs.prediction_frames(run)]
        columns = pd.concat([columns, *(frame[columns.columns] for frame in tests)])
    return columns


def _write(
    run: Path, model: AutoLabeler, columns: pd.DataFrame, record: Any, callbacks: Callbacks
) -> None:
    copies = [name for name in _UPDATERS if (run / name).exists()]
    with run_folder.staging(run, record) as folder:
        frames = (
            predictions.side_by_side(
                frame.drop(columns=columns.columns, errors="ignore"), columns.loc[frame.index]
            )
            for frame in outputs.prediction_frames(run)
        )
        predictions.write_csv(folder / run_folder.PREDICTIONS, frames)
        model.save(folder / run_folder.MODEL)
        if (run / run_folder.REPORT).exists():
            html = (run / run_folder.REPORT).read_text(encoding="utf-8", errors="replace")
            html = page.with_audit(html, model)
            (folder / run_folder.REPORT).write_text(html, encoding="utf-8")
        for name in copies:
            shutil.copyfile(run / name, folder / name)
            if run_folder.is_as_written(run / name):
                _UPDATERS[name](folder / name, columns)
        for message in run_folder.keep_edits(run):
            callbacks.note(f"{message}, without the audit's results")
