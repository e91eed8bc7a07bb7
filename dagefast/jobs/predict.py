"""Labels new rows with a saved model, a batch at a time, so that they need not fit in memory."""

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pandas as pd

from dagefast.encode.numerals import DecimalMark
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.io import predictions, run_folder
from dagefast.io.edges import read_edges
from dagefast.io.keys import RowKeys
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.reading import read_new_rows
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.config import require_probabilities
from dagefast.jobs.outputs import prediction_columns
from dagefast.loading import load
from dagefast.store.atomic import replacing

_MISLEADING_SUFFIXES = (".xlsx", ".parquet", ".gz", ".jsonl")  # for a plain CSV file


def predict(
    run: Path,
    data: Path,
    out: Path,
    *,
    options: FileOptions | None = None,
    decimal: DecimalMark | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    min_confidence: float = 0.0,
    runners_up: int = 0,
    embed: str | None = None,
    edges: Path | None = None,
    id_column: str | None = None,
    callbacks: Callbacks = SILENT,
) -> Counter[str]:
    """Write the rows of `data` with their labels to `out`, and count the rows of each status.

    `run` is a run's folder or a model file. The other arguments are the flags of `dagefast
    predict`. `out` is replaced only once every row has been labeled, and is set aside first if it
    holds anything but earlier predictions.
    """
    _check_output(out, run, [data, *filter(None, [edges])])
    model = load(run, embed=embed)
    if min_confidence:
        require_probabilities(model.describe().diagnostics is not None)
    out.parent.mkdir(parents=True, exist_ok=True)
    read = ReadOptions(decimal=decimal, dates=dates, file=options or FileOptions())
    notes: list[str] = []
    counts: Counter[str] = Counter()
    monitor = model.drift_monitor()

    def labeled_frames() -> Iterator[pd.DataFrame]:
        for cells, x, encoder in read_new_rows(
            data, read, model.encoder_, notes, edges is not None
        ):
            model.encoder_ = encoder
            graph = (
                read_edges(edges, RowKeys(cells.astype(str), id_column), notes) if edges else None
            )
            encoded = model.encode(x)
            prediction = model.predict_details(encoded, graph)
            if monitor:
                monitor.add(encoded, prediction.novel)
            added = prediction_columns(model.classes_, prediction, min_confidence, runners_up)
            counts.update(added[predictions.STATUS].tolist())
            yield predictions.side_by_side(cells.reset_index(drop=True), added)

    with replacing(out) as draft:
        predictions.write_csv(draft, labeled_frames())
        if out.exists() and not predictions.can_replace(out, draft):
            notes.append(run_folder.set_aside(out))
    for message in notes:
        callbacks.note(message)
    if monitor and (finding := monitor.finding()):
        warnings.warn(finding, DagefastWarning, stacklevel=2)
    return counts


def _check_output(out: Path, run: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() in _MISLEADING_SUFFIXES:
        raise InputError(f"--out is written as plain CSV, so it cannot end in {out.suffix}")
    run_folder.refuse_to_overwrite([out], [*inputs, run, run / run_folder.MODEL])
    if run.is_dir() and out.resolve() in [(run / name).resolve() for name in run_folder.RESULTS]:
        raise InputError(f"{out} belongs to the run in {run}: choose another --out")
