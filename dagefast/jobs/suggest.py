"""Chooses the rows to label next, after a run or before any label exists."""

from pathlib import Path

import numpy as np
import pandas as pd

from dagefast.auto.estimator import AutoLabeler
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.keys import has_column
from dagefast.io.labels import DEFAULT_LABEL
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_input
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.inputs import encode_input
from dagefast.jobs.outputs import predictions_of, with_row_numbers
from dagefast.loading import load_with_rows


def suggest(
    path: Path,
    n: int = 20,
    *,
    options: ReadOptions | None = None,
    embed: str | None = None,
    seed: int = 0,
    callbacks: Callbacks = SILENT,
) -> pd.DataFrame:
    """Return the `n` rows most worth labeling, the best first: the column "row", and their cells.

    `path` is a run's folder or a model file. To choose the first labels it is the data itself, and
    only then do `options`, `embed` and `seed` apply.
    """
    options = options or ReadOptions()
    if run_folder.is_run(path) or path.suffix == Path(run_folder.MODEL).suffix:
        if embed or options != ReadOptions():
            raise InputError(f"{path} is a finished run, and takes no flag but -n")
        rows, cells = _from_run(path, n, callbacks)
    else:
        rows, cells = _from_data(path, n, options, embed, seed, callbacks)
    return with_row_numbers(rows, cells)


def _from_run(run: Path, n: int, callbacks: Callbacks) -> tuple[np.ndarray, pd.DataFrame]:
    rows = load_with_rows(run).suggest(n)
    path = run_folder.predictions_in(run)
    if not run_folder.is_as_written(path):  # its rows may have been sorted
        callbacks.note(f"{path} is missing or has been edited, so only the rows' numbers are shown")
        return rows, pd.DataFrame({DEFAULT_LABEL: ""}, index=rows)
    return rows, predictions_of(run, rows)


def _from_data(
    path: Path, n: int, options: ReadOptions, embed: str | None, seed: int, callbacks: Callbacks
) -> tuple[np.ndarray, pd.DataFrame]:
    _, data = read_input(path, options, allow_no_labels=True)
    if any(data.labels):
        callbacks.note(
            "these are first rows, chosen without the labels; `dagefast train` can use those"
        )
    model = AutoLabeler(embed=embed, random_state=seed)
    rows = model.suggest(n, encode_input(model, data, None, callbacks))
    cells = data.cells.iloc[rows]
    label = options.label or DEFAULT_LABEL
    return rows, cells if has_column(cells, label) else cells.assign(**{label: ""})
