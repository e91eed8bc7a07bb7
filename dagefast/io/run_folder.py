"""Writes a run's folder. Each file appears whole or not at all."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast.store.atomic import replacing

PREDICTIONS, RECORD = "predictions.csv", "run.json"
CHECKPOINT, LOGS = "checkpoint.safetensors", "tensorboard"
ADDED_COLUMNS = ("predicted_label", "label_confidence", "label_status")


def refuse_losses(folder: Path, source: Path, cells: pd.DataFrame) -> None:
    """Fail now, and not after the fit, if the results could not be written without a loss."""
    for name in (PREDICTIONS, RECORD):
        if (folder / name).exists() and (folder / name).samefile(source):
            raise ValueError(f"{name} would overwrite the input, {source}: choose another --out")
    for name in ADDED_COLUMNS:
        if name in cells.columns:
            raise ValueError(f"{source} has a column {name!r}, which the run adds: remove it first")


def create(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, but {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)


def write_predictions(
    folder: Path, cells: pd.DataFrame, labels: Any, confidence: np.ndarray, status: np.ndarray
) -> None:
    values = labels, [f"{share:.6g}" for share in confidence], status
    table = pd.concat([cells, pd.DataFrame(dict(zip(ADDED_COLUMNS, values, strict=True)))], axis=1)
    # A bare carriage return is quoted only where it is part of the line ending.
    has_return = any("\r" in "".join(map(str, column)) for _, column in cells.items())
    with replacing(folder / PREDICTIONS) as draft:
        table.to_csv(draft, index=False, lineterminator="\r\n" if has_return else "\n")


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with replacing(folder / RECORD) as draft:
        draft.write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
