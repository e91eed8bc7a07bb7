"""Labels new rows with a saved model, a batch at a time, so that they need not fit in memory."""

import copy
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from dagefast.classifier import Classifier
from dagefast.cluster import Partitions, tasks_on
from dagefast.diagnostics.calibration import Prediction
from dagefast.diagnostics.drift import DriftMonitor
from dagefast.encode.encoder import Encoder
from dagefast.encode.parsing import DecimalMark
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.io import predictions, run_folder
from dagefast.io.edges import read_edges
from dagefast.io.formats import files_of, suffix_of
from dagefast.io.keys import RowKeys, has_column
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.parts import TablePart, open_parts, write_part
from dagefast.io.reading import read_new_rows
from dagefast.io.table import guess_columns
from dagefast.jobs.callbacks import SILENT, Callbacks
from dagefast.jobs.outputs import count_statuses, prediction_columns, require_probabilities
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
    scheduler: str | None = None,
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
    tally = _Tally(model, model.drift_monitor(), min_confidence, runners_up)

    def labeled_frames() -> Iterator[pd.DataFrame]:
        batches = read_new_rows(data, read, model.encoder_, notes, edges is not None)
        for cells, x, encoder in batches:
            graph = (
                read_edges(edges, RowKeys(cells, id_column), notes)
                if edges and len(cells)
                else None
            )
            yield tally.labeled(cells, x, encoder, graph)

    if scheduler:
        names = [column.name for column in model.encoder_.columns or [] if column.is_used]
        if edges or not writes_parts or not (opened := open_parts(data, read, *names)):
            raise InputError(
                "--scheduler needs a table in parts, a folder as --out, and no --edges"
            )
        notes += opened[0].notes
        with tasks_on(scheduler) as tasks, _replacing_parts(out) as draft:
            paths = [
                (draft / predictions.part_name(i, len(opened[1])),) for i in range(len(opened[1]))
            ]
            task = partial(_label_part, replace(tally, model=model.for_tasks()))
            with callbacks.progress("Labeling") as progress:
                for own in list(Partitions(opened[1], (), tasks).map(task, paths, progress)):
                    tally.add(*own)
    elif writes_parts:
        with _replacing_parts(out) as draft:
            for number, frame in enumerate(labeled_frames()):
                predictions.write_parquet(draft / predictions.part_name(number), [frame])
    else:
        is_parquet = out.suffix.lower() in predictions.PARQUET
        write = predictions.write_parquet if is_parquet else predictions.write_csv
        with replacing(out) as draft:
            write(draft, labeled_frames())
            if out.exists() and not predictions.can_replace(out, draft):
                notes.append(run_folder.set_aside(out))
    if tally.n_strays:
        notes.append(f"{tally.n_strays:,} guesses are no class, and count as no guess")
    for message in notes:
        callbacks.note(message)
    if tally.monitor and (finding := tally.monitor.finding()):
        warnings.warn(finding, DagefastWarning, stacklevel=2)
    return tally.counts


@dataclass
class _Tally:
    """Labels batches, and keeps count of their statuses and their drift."""

    model: Classifier
    monitor: DriftMonitor | None
    min_confidence: float
    runners_up: int
    counts: Counter[str] = field(default_factory=Counter)
    n_strays: int = 0  # guesses that are no class

    def labeled(self, cells: pd.DataFrame, x: Any, encoder: Encoder, graph: Any) -> pd.DataFrame:
        """Return the cells with our columns. A header without rows gets them too."""
        model = self.model
        if len(cells):
            encoded = model.encode(x, encoder)
            prediction = model.predict_details(encoded, graph)
            if names := [name for name in model.source_names if has_column(cells, name)]:
                columns = guess_columns(cells, names).set_axis(names, axis=1)
                guesses = model.add_guesses(prediction, columns)
                self.n_strays += guesses.count_strays(model.classes_)
            if self.monitor:
                self.monitor.add(encoded, prediction.novel)
        else:
            nothing = Prediction.from_proba(np.empty((0, len(model.classes_))))
            prediction = replace(nothing, decision=model.decision)
        added = prediction_columns(model.classes_, prediction, self.min_confidence, self.runners_up)
        self.counts.update(count_statuses(added))
        return predictions.side_by_side(cells.reset_index(drop=True), added)

    def add(self, counts: Counter[str], monitor: DriftMonitor | None, n_strays: int) -> None:
        """Take in those of a task."""
        self.n_strays += n_strays
        self.counts.update(counts)
        if self.monitor and monitor:
            self.monitor.merge(monitor)


def _label_part(
    empty: _Tally, part: TablePart, path: Path
) -> tuple[Counter[str], DriftMonitor | None, int]:
    tally = replace(empty, monitor=copy.copy(empty.monitor), counts=Counter())
    frames = (
        tally.labeled(cells, *part.features(cells, tally.model.encoder_), None)
        for cells in map(predictions.without_predictions, part.batches())
    )
    write_part(path, frames)
    return tally.counts, tally.monitor, tally.n_strays


@contextmanager
def _replacing_parts(out: Path) -> Iterator[Path]:
    """Yield a folder beside `out`, which then takes its place."""
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as name:
        (draft := Path(name, "new").absolute()).mkdir()
        yield draft
        for left in draft.glob(".*.part"):  # by a worker that died
            left.unlink()
        if out.exists():
            first = min(draft.iterdir())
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
    if run.is_dir() and place in [
        (run / name).resolve() for name in (*run_folder.RESULTS, run_folder.PARTS)
    ]:
        raise InputError(f"{out} belongs to the run in {run}: choose another --out")
