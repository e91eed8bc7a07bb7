"""Training on a table that is read in parts: the driver's sample, and predictions as parts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast import cluster
from dagefast.auto.estimator import AutoLabeler
from dagefast.cluster import Partitions, Tasks
from dagefast.core.context import Progress
from dagefast.core.guesses import Guesses
from dagefast.core.labels import UNLABELED, Labels
from dagefast.encode.cells import as_text
from dagefast.encode.columns import ColumnHints
from dagefast.encode.inference import describe_columns
from dagefast.exceptions import InputError
from dagefast.io import predictions, run_folder
from dagefast.io.formats import files_of
from dagefast.io.options import ReadOptions
from dagefast.io.parts import (
    TablePart,
    label_cells,
    open_parts,
    own_labels,
    wanted_rows,
    write_part,
)
from dagefast.io.reading import with_all_labels
from dagefast.io.table import InputData, Table
from dagefast.jobs.callbacks import Callbacks
from dagefast.jobs.config import TrainConfig
from dagefast.jobs.outputs import FittedLabels, count_statuses
from dagefast.utils.system import available_bytes
from dagefast.utils.validation import adding_notes

# A table that is read whole takes about so many times its files' size, with its fit.
_BYTES_PER_STORED_BYTE = 12
_MAX_WHOLE_BYTES = 2**30  # beyond it, tasks are quicker too
_HEAD_ROWS = 1000


@dataclass(frozen=True)
class Gathered:
    """All rows of a table in parts, and which of them the driver holds as its `InputData`."""

    partitions: Partitions
    held: np.ndarray
    own_classes: np.ndarray  # of the label column
    own_codes: np.ndarray  # (all rows,) into those
    guesses: Guesses | None  # of all rows

    def labels(self, of_held: Labels) -> Labels:
        """Return those of all rows. The held rows' have been merged with any second files'."""
        codes = pd.Index(of_held.classes).get_indexer(pd.Index(self.own_classes))
        merged = np.r_[codes, UNLABELED][self.own_codes]
        merged[self.held] = of_held.codes
        return Labels(of_held.classes, merged)


def open_if_parted(config: TrainConfig) -> tuple[Table, list[TablePart]] | None:
    """Return the table's parts if a cluster is to read them, or if they are too large to hold."""
    path = Path(config.data)
    if config.method != "auto" or config.edges or not (paths := files_of(path)):
        return None
    files = path.rglob("*") if path.is_dir() else paths
    size = sum(file.stat().st_size for file in files if file.is_file())
    is_large = size > min(_MAX_WHOLE_BYTES, available_bytes() / _BYTES_PER_STORED_BYTE)
    if is_large or (config.scheduler and not path.is_file()):
        return open_parts(path, config.read, config.read.label, config.read.id_column)
    return None


def gather(
    model: AutoLabeler,
    opened: tuple[Table, list[TablePart]],
    config: TrainConfig,
    tasks: Tasks,
    callbacks: Callbacks,
) -> tuple[InputData, Gathered]:
    """Read the labels of all rows, and then the driver's sample."""
    (source, parts), options = opened, config.read
    needs_labels = not (options.labels or config.needs_no_labels)
    with adding_notes(source.notes):
        head = next(parts[0].batches())[:_HEAD_ROWS]
        first = Table(source.path, source.header, []).split_cells(head, options, needs_labels)
        numbers, ids = wanted_rows(options)
        with callbacks.progress("Reading the labels") as progress:
            partitions, found = Partitions.scan(
                parts, tasks, partial(label_cells, options, ids), progress
            )
        if not found:
            raise InputError(f"{config.data} has a header but no rows")
        classes, codes = own_labels([batch for _, batch in found], options, source.notes)
        starts = np.cumsum([0, *(length for length, _ in found)])
        named = [start + batch.named for start, (_, batch) in zip(starts, found, strict=False)]
        named.append(numbers[(numbers >= 0) & (numbers < len(codes))])
        batches = [batch.guesses for _, batch in found if batch.guesses]
        guesses = Guesses.joined(batches) if batches else None
        held = cluster.rows_to_gather(model, Labels(classes, codes), guesses)
        held = np.union1d(held, np.concatenate(named))
        with callbacks.progress("Reading a sample") as progress:
            cells = partitions.take(held, progress)
        data = source.split_cells(cells, options, needs_labels)
        data.keys.numbers = held
        if data.own_labels is not None:
            data.own_labels = pd.Series(np.r_[classes, [""]][codes[held]], dtype="string[pyarrow]")
        data = with_all_labels(data, options, source.path)
    data.hints = _with_identifiers(data.hints, first.x)
    return data, Gathered(partitions, held, classes, codes, guesses)


def _with_identifiers(hints: ColumnHints, head: pd.DataFrame) -> ColumnHints:
    """Add the columns whose numbers count a file's first rows, which a sample would not show."""
    if head.empty:
        return hints
    counting = head.loc[:, [str(cell).isdecimal() for cell in head.iloc[0]]]
    columns = describe_columns(counting, replace(hints, kinds={}))
    kinds: dict[str, Any] = {c.name: c.kind for c in columns if c.kind == "identifier"}
    return replace(hints, kinds={**kinds, **hints.kinds})


def added_labels(data: InputData, held: np.ndarray) -> "pd.Series[str] | None":
    """Return the column that holds the labels of second files, by the numbers of all rows."""
    if data.added_column not in data.table.columns:
        return None
    return as_text(data.table[data.added_column]).set_axis(pd.Index(held))


def write_parts(
    folder: Path,
    partitions: Partitions,
    labels: FittedLabels,
    added: "pd.Series[str] | None",
    progress: Progress,
) -> Mapping[str, int]:
    """Write each part with our columns, and count the rows of each status."""
    folder.mkdir()

    def arguments() -> Iterator[tuple[Any, ...]]:
        for number, span in enumerate(partitions.spans):
            path = folder.absolute() / predictions.part_name(number, len(partitions.parts))
            own = None if added is None else added.loc[span.start : span.stop - 1]
            yield (
                path,
                labels.take(span),
                None if own is None else own.set_axis(own.index - span.start),
            )

    counts = sum(partitions.map(_write_part, arguments(), progress), Counter[str]())
    for left in folder.glob(".*.part"):  # by a worker that died
        left.unlink()
    return dict(counts.most_common())


def rewrite_parts(
    run: Path, folder: Path, labels: FittedLabels, progress: Progress
) -> Mapping[str, int]:
    """Write a run's parts again into `folder`, on this machine."""
    import pyarrow.parquet as pq

    opened = open_parts(run / run_folder.PARTS, ReadOptions())
    assert opened is not None
    lengths = [pq.read_metadata(part.file.path).num_rows for part in opened[1]]
    with cluster.tasks_on(None) as tasks:
        partitions = Partitions(opened[1], lengths, tasks)
        return write_parts(folder / run_folder.PARTS, partitions, labels, None, progress)


def _write_part(
    part: TablePart, path: Path, labels: FittedLabels, added: "pd.Series[str] | None"
) -> Counter[str]:
    counts = Counter[str]()

    def frames() -> Iterator[pd.DataFrame]:
        for batch in part.batches():
            rows = batch.index
            assert isinstance(rows, pd.RangeIndex)
            columns = labels.take(slice(rows.start, rows.stop)).columns()
            if len(columns) != len(batch):
                raise InputError("it has gained rows during the run")
            counts.update(count_statuses(columns))
            cells = predictions.without_predictions(batch)
            if added is not None:
                cells = cells.assign(**{str(added.name): added.reindex(rows, fill_value="")})
            yield predictions.side_by_side(cells, columns.set_axis(rows))

    write_part(path, frames())
    if counts.total() != len(labels.is_given):
        raise InputError("it has lost rows during the run")
    return counts
