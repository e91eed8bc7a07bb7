"""Audits a run: draws the rows to check, and turns their answers into a certificate."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast.diagnostics.certificate import Certificate
from dagefast.exceptions import InputError
from dagefast.io import predictions, run_folder
from dagefast.io.column_names import find_column, has_column
from dagefast.io.joins import DEFAULT_LABEL, RowFinder
from dagefast.io.label_column import as_known_classes, read_labels
from dagefast.io.source import read_label_file
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.record import describe_certificate
from dagefast.jobs.suggest import prediction_frames, with_row_numbers
from dagefast.loading import load
from dagefast.report import page


def audit_rows(run: Path, n: int = 300) -> pd.DataFrame:
    """Return random rows to check: the column "row", their cells, and an empty label column.

    The model's labels are left out, since an answer that has seen them leans towards them.
    """
    model, label = _open(run)
    rows = model.audit_rows(n)
    cells = pd.concat([frame[frame.index.isin(rows)] for frame in prediction_frames(run)])
    cells = predictions.drop_own_columns(cells.loc[rows])[0]
    if has_column(cells, label):
        cells = cells.drop(columns=cells.columns[find_column(cells, label)])
    return with_row_numbers(rows, cells).assign(**{label: ""})


def certify(
    run: Path,
    answers: Path,
    *,
    target: float = 0.95,
    confidence: float = 0.9,
    callbacks: Callbacks = SILENT,
) -> Certificate:
    """Judge a run by the filled-in file of `audit_rows`, and mark the certified rows."""
    _open(run)  # before the lock, which would create the folder
    with run_folder.locked(run):
        model, label = _open(run)
        run_folder.refuse_to_overwrite([run / name for name in run_folder.RESULTS], [answers])
        notes: list[str] = []
        cells = read_label_file(answers, label, RowFinder(len(model.transduction_)), notes)
        rows, names = _in_audit_order(model, cells, answers, notes)
        for message in notes:
            callbacks.note(message)
        certificate: Certificate = model.certify(rows, names, target, confidence)
        _write(run, model, certificate, callbacks)
    return certificate


def _open(run: Path) -> tuple[Any, str]:
    """Return the run's model, and the name of its label column."""
    model = load(run)
    if model.describe().diagnostics is None:
        raise InputError(f"{run} is not of the default --method, which alone can be audited")
    if not run.is_dir() or not run_folder.is_as_written(run / run_folder.PREDICTIONS):
        raise InputError(
            f"an audit needs a run's folder with {run_folder.PREDICTIONS} as it was written, but "
            f"that of {run} is missing or has been edited: train again"
        )
    return model, run_folder.read_record(run)["settings"]["label"] or DEFAULT_LABEL


def _in_audit_order(
    model: Any, cells: "pd.Series[str]", path: Path, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the audit's rows up to the last that has an answer, and the answers or None."""
    classes = list(map(str, model.classes_))
    names, more_notes = read_labels(cells.tolist(), None, classes, allow_others=True)
    notes += more_notes
    respelled = as_known_classes(names, classes)
    by_row = {row: respelled.get(n, n) for row, n in zip(cells.index, names, strict=True) if n}
    if not by_row:
        raise InputError(f"{path} holds no answer: fill in its label column")
    order = model.audit_rows(len(model.transduction_))
    places = np.flatnonzero(np.isin(order, list(by_row)))
    if len(places) < len(by_row) or places[-1] >= 2 * len(places) + 10:
        raise InputError(
            f"the rows of {path} are not this run's audit, or most of them have no answer. An "
            "audit is void after `dagefast train`: draw a new one, and fill it in from the top"
        )
    rows = order[: places[-1] + 1]
    return rows, np.array([by_row.get(row) for row in rows.tolist()], dtype=object)


def _write(run: Path, model: Any, certificate: Certificate, callbacks: Callbacks) -> None:
    record = run_folder.read_record(run) | {"certificate": describe_certificate(certificate)}
    copies = [name for name in (run_folder.WORKBOOK, run_folder.ANNDATA) if (run / name).exists()]
    n_rows = sum(record["rows"].values())
    is_certified = np.isin(np.arange(n_rows), certificate.rows)
    marks = np.where(is_certified, "true", "false")
    with run_folder.staging(run, record) as folder:
        frames = (
            predictions.side_by_side(
                frame.drop(columns=predictions.CERTIFIED, errors="ignore"),
                pd.DataFrame({predictions.CERTIFIED: marks[frame.index]}, frame.index),
            )
            for frame in prediction_frames(run)
        )
        predictions.write_csv(folder / run_folder.PREDICTIONS, frames)
        model.save(folder / run_folder.MODEL)
        if (run / run_folder.REPORT).exists():
            html = (run / run_folder.REPORT).read_text(encoding="utf-8", errors="replace")
            html = page.with_certificate(html, certificate)
            (folder / run_folder.REPORT).write_text(html, encoding="utf-8")
        for name in copies:
            shutil.copyfile(run / name, folder / name)
            if run_folder.is_as_written(run / name):
                predictions.mark_copy(folder / name, is_certified)
        for copy in run_folder.keep_edits(run):
            callbacks.note(f"{copy} has been edited, so the certified rows are not marked in it")
