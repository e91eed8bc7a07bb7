"""The predictions' columns, as the jobs write them and read them back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dagefast.base import SemiSupervisedClassifier
from dagefast.diagnostics.calibration import Prediction
from dagefast.encode.cells import with_text
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.formats import open_table
from dagefast.io.formats.folders import PartedTable
from dagefast.io.keys import ROW, with_unique_names
from dagefast.io.options import FileOptions
from dagefast.io.predictions import (
    ADDED_LABEL,
    CERTIFIED,
    CONFIDENCE,
    LABEL,
    POSITIVE,
    STATUS,
    runner_up_columns,
    side_by_side,
)
from dagefast.io.table import InputData

_DECIMALS = 6


def require_probabilities(is_calibrated: bool) -> None:
    """Refuse --min-confidence for a method whose scores only rank the rows."""
    if not is_calibrated:
        raise InputError(
            "--min-confidence needs --method auto: the others' confidences only rank the rows, "
            "and are no probabilities"
        )


def prediction_columns(
    classes: np.ndarray, prediction: Prediction, min_confidence: float, runners_up: int
) -> pd.DataFrame:
    """Return each row's label, confidence and status, and those of its runners-up, as text."""
    names = pd.Index(classes.astype(str), dtype="string[pyarrow]")
    confidence = prediction.confidence
    needs_review = prediction.novel | (confidence < min_confidence)
    statuses = pd.Index(["predicted", "review", "unreached"], dtype="string[pyarrow]")
    columns = {
        LABEL: names.take(prediction.codes),
        CONFIDENCE: _as_text(confidence),
        STATUS: statuses.take(np.select([prediction.unreached, needs_review], [2, 1], default=0)),
    }
    if prediction.decision is not None:
        columns[POSITIVE] = _as_text(prediction.proba[:, prediction.decision.positive])
    if runners_up:
        codes, proba = prediction.runners_up(runners_up)
        for i in range(codes.shape[1]):
            label_column, confidence_column = runner_up_columns(i + 1)
            columns[label_column] = names.take(codes[:, i])
            columns[confidence_column] = _as_text(proba[:, i])
    return pd.DataFrame(columns)


def count_statuses(columns: pd.DataFrame) -> dict[str, int]:
    """Return the number of rows with each status, the commonest first."""
    return {str(status): count for status, count in columns[STATUS].value_counts().items()}


@dataclass(frozen=True)
class FittedLabels:
    """What a run says of some of its own rows."""

    classes: np.ndarray
    prediction: Prediction
    is_given: np.ndarray
    min_confidence: float
    runners_up: int
    answers: Mapping[int, str] = field(default_factory=dict)  # of an audit; they may be no class
    is_certified: np.ndarray | None = None

    @classmethod
    def of(cls, model: SemiSupervisedClassifier, min_confidence: float, runners_up: int) -> Self:
        """Take all rows of a fit."""
        is_given = np.zeros(len(model.transduction_), bool)
        is_given[model.labeled_indices_] = True
        return cls(
            model.classes_, model.transduction_details(), is_given, min_confidence, runners_up
        )

    def take(self, span: slice) -> Self:
        """Return consecutive rows, numbered from 0."""
        rows = range(len(self.is_given))[span]
        return replace(
            self,
            prediction=self.prediction.take(span),
            is_given=self.is_given[span],
            answers={row - rows.start: name for row, name in self.answers.items() if row in rows},
            is_certified=None if self.is_certified is None else self.is_certified[span],
        )

    def columns(self) -> pd.DataFrame:
        """Return our columns."""
        prediction, rows, names = self.prediction, list(self.answers), list(self.answers.values())
        if rows:
            codes = pd.Index(self.classes.astype(str)).get_indexer(pd.Index(names))
            prediction = replace(prediction, proba=prediction.proba.copy())
            prediction.proba[rows] = codes[:, None] == np.arange(len(self.classes))
        columns = prediction_columns(self.classes, prediction, self.min_confidence, self.runners_up)
        columns.loc[self.is_given, STATUS] = "given"
        if rows:
            columns.loc[rows, LABEL] = names
            columns.loc[rows, [CONFIDENCE, STATUS]] = "1", "audited"
        if self.is_certified is not None:
            columns[CERTIFIED] = np.where(self.is_certified, "true", "false")
        return columns


def prediction_frames(run: Path) -> Iterator[pd.DataFrame]:
    """Yield the cells of a run's predictions, a batch of rows at a time."""
    if (parts := run_folder.predictions_in(run)).is_dir():
        return PartedTable(parts, sorted(parts.iterdir()), FileOptions(), ()).frames()
    options = FileOptions(delimiter=",", encoding="utf-8", header_line=1)
    return open_table(run / run_folder.PREDICTIONS, options).frames()


def predictions_of(run: Path, rows: np.ndarray) -> pd.DataFrame:
    """Return the cells of some rows of a run's predictions, in the order of `rows`."""
    found = [frame[frame.index.isin(rows)] for frame in prediction_frames(run)]
    return with_text(pd.concat(found).loc[rows])


def with_row_numbers(rows: np.ndarray, cells: pd.DataFrame) -> pd.DataFrame:
    """Put the column "row" before those rows' cells."""
    if ROW in cells.columns:  # the data's own
        is_same = cells[[ROW]].astype(str).iloc[:, 0].tolist() == list(map(str, rows))
        cells = cells.drop(columns=ROW) if is_same else cells.rename(columns={ROW: f"{ROW}'"})
    return side_by_side(pd.DataFrame({ROW: rows}), cells.reset_index(drop=True))


def issues_with_cells(issues: pd.DataFrame, data: InputData) -> pd.DataFrame:
    """Return `label_issues_` and then those rows' cells, which makes it a file for --labels."""
    rows = issues[ROW].to_numpy()
    cells = with_row_numbers(rows, with_text(data.table.iloc[data.keys.places(rows)]))
    ours = issues.drop(columns=ROW).round({"score": _DECIMALS})
    cells = cells.drop(columns=ADDED_LABEL, errors="ignore")
    return with_unique_names(side_by_side(cells.iloc[:, :1], ours, cells.iloc[:, 1:]))


def _as_text(proba: np.ndarray) -> "pd.Index[str]":
    return pd.Index(
        pd.arrays.ArrowStringArray(pa.array(proba.astype(float).round(_DECIMALS)).cast(pa.string()))
    )
