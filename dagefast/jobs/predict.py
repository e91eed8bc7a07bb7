"""Labels new rows with a saved model, a batch at a time, so that they need not fit in memory."""

import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from dagefast.diagnostics.calibration import Prediction
from dagefast.encode.parsing import DecimalMark
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.io import predictions, run_folder
from dagefast.io.edges import read_edges
from dagefast.io.formats import files_of, suffix_of
from dagefast.io.keys import RowKeys
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.reading import read_new_rows
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.outputs import prediction_columns, require_probabilities
from dagefast.loading import load
from dagefast.utils.system import replacing

_MISLEADING_SUFFIXES = (".xlsx", ".xls", ".gz", ".zip", ".json", ".jsonl", ".feather", ".arrow")
_is_part = re.compile(r"part-\d+\.parquet").fullmatch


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
    holds anything but earlier predictions. Its suffix chooses CSV or Parquet; without one, a folder
    or a pattern as `data` gives a folder of Parquet parts.
    """
    writes_parts = not out.suffix and not data.is_file() and not out.is_file()
    _check_output(out, run, data, edges, writes_parts)
    model = load(run, embed=embed)
    if min_confidence:
        require_probabilities(model.IS_CALIBRATED)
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
            if len(cells):
                graph = read_edges(edges, RowKeys(cells, id_column), notes) if edges else None
                encoded = model.encode(x)
                prediction = model.predict_details(encoded, graph)
                if monitor:
                    monitor.add(encoded, prediction.novel)
            else:  # a header without rows still gets all our columns
                nothing = Prediction.from_proba(np.empty((0, len(model.classes_))))
                prediction = replace(nothing, decision=model.decision)
            added = prediction_columns(model.classes_, prediction, min_confidence, runners_up)
            counts.update(added[predictions.STATUS].tolist())
            yield predictions.side_by_side(cells.reset_index(drop=True), added)

    if writes_parts:
        _write_parts(out, labeled_frames())
    else:
        is_parquet = out.suffix.lower() in predictions.PARQUET
        write = predictions.write_parquet if is_parquet else predictions.write_csv
        with replacing(out) as draft:
            write(draft, labeled_frames())
            if out.exists() and not predictions.can_replace(out, draft):
                notes.append(run_folder.set_aside(out))
    for message in notes:
        callbacks.note(message)
    if monitor and (finding := monitor.finding()):
        warnings.warn(finding, DagefastWarning, stacklevel=2)
    return counts


def _write_parts(out: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write a folder beside `out`, which then takes its place."""
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as name:
        (draft := Path(name, "new")).mkdir()
        for number, frame in enumerate(frames):
            predictions.write_parquet(draft / f"part-{number:05}.parquet", [frame])
        if out.exists():
            first = draft / "part-00000.parquet"
            if not all(predictions.can_replace(part, first) for part in out.iterdir()):
                raise InputError(
                    f"{out} holds other data than these predictions: choose another --out"
                )
            out.replace(Path(name, "old"))
        draft.replace(out)


def _check_output(out: Path, run: Path, data: Path, edges: Path | None, writes_parts: bool) -> None:
    if out.suffix.lower() in _MISLEADING_SUFFIXES:
        raise InputError(
            f"--out is written as plain CSV or Parquet, so it cannot end in {out.suffix}"
        )
    place, suffix = out.resolve(), suffix_of(out.name) or ".parquet"
    if data.is_dir():  # a later read of it would take the predictions for rows
        from dagefast.io.formats.folders import suffix_to_read, visible_files

        is_part = place.is_relative_to(data.resolve())
        is_part = is_part and suffix_to_read(list(visible_files(data))) == suffix
    else:
        is_part = not data.exists() and place.match(str(data.resolve()))
    inputs = [*files_of(data), *filter(None, [edges])]
    if is_part or (writes_parts and any(p.resolve().is_relative_to(place) for p in inputs)):
        raise InputError(f"{out} would overwrite or join the input, {data}: choose another --out")
    if not writes_parts:
        run_folder.refuse_to_overwrite([out], [*inputs, run, run / run_folder.MODEL])
    elif out.exists() and not all(_is_part(path.name) for path in out.iterdir()):
        raise InputError(f"{out} holds other files than predictions: choose another --out")
    if run.is_dir() and place in [(run / name).resolve() for name in run_folder.RESULTS]:
        raise InputError(f"{out} belongs to the run in {run}: choose another --out")
