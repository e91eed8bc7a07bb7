"""The columns that train and predict add to the input's."""

import numpy as np
import pandas as pd
import pyarrow as pa

from dagefast.diagnostics.calibration import Prediction
from dagefast.io.predictions import CONFIDENCE, LABEL, POSITIVE, STATUS, runner_up_columns

_DECIMALS = 6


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


def _as_text(proba: np.ndarray) -> "pd.Index[str]":
    return pd.Index(pd.arrays.ArrowStringArray(pa.array(proba.round(_DECIMALS)).cast(pa.string())))
