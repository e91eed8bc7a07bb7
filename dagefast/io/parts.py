"""A table's files as parts that tasks read on their own, and the labels among their rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dagefast.core.guesses import Guesses
from dagefast.encode.cells import as_text, with_keys
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io.formats import open_source, open_table
from dagefast.io.formats.folders import PartedTable, PartFile
from dagefast.io.keys import ROW, find_column, has_column, row_numbers
from dagefast.io.labels import accepted_labels, read_labels
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import drop_own_columns, write_parquet
from dagefast.io.reading import new_rows_of, read_classes, read_guesses
from dagefast.io.table import Table, as_features
from dagefast.utils.system import replacing

_MAX_COUNT = 100  # of a label's spelling, when the commonest is chosen


@dataclass(frozen=True)
class TablePart:
    """One file of a table, as `dagefast.cluster` takes it."""

    data: Path  # the whole table
    file: PartFile
    options: ReadOptions

    def __str__(self) -> str:
        return str(self.file.path)

    def batches(self) -> Iterator[pd.DataFrame]:
        """Yield the cells, under the whole table's header."""
        return self.file.table().frames()

    def features(self, batch: pd.DataFrame, encoder: Encoder) -> tuple[Any, Encoder]:
        """Return the cells to learn from, and the encoder for this file's spelling."""
        hints = replace(self.file.hints, **self.options.spelling)
        return new_rows_of(as_features(batch), self.data, encoder, hints)[:2]


def open_parts(
    path: Path, options: ReadOptions, *expected: str | None
) -> tuple[Table, list[TablePart]] | None:
    """Return the table and its parts, or None for an array or a folder of images or texts."""
    path, names = path.absolute(), tuple(filter(None, expected))  # workers have their own folders
    source = open_source(path, options.file, names)
    if not isinstance(source, Table) or (path.is_dir() and not isinstance(source, PartedTable)):
        return None
    if not isinstance(source, PartedTable):
        source = PartedTable(path, [path], options.file, names)
    return source, [TablePart(path, file, options) for file in source.files]


def write_part(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write one part of the predictions, whole or not at all, since a task may run twice."""
    if not path.parent.is_dir():
        raise InputError(f"the workers do not see {path.parent}: choose an --out that they share")
    with replacing(path) as draft:
        write_parquet(draft, frames)


class LabelCells(NamedTuple):
    """What a batch holds of labels."""

    codes: np.ndarray  # (rows,) into `texts`
    texts: list[str]
    named: np.ndarray  # the rows to which a second file or an earlier run adds a label
    guesses: Guesses | None


def wanted_rows(options: ReadOptions) -> tuple[np.ndarray, set[str]]:
    """Return the numbers and the identifiers by which the files of --labels name their rows."""
    numbers, ids = [np.empty(0, np.int64)], set[str]()
    for path in options.labels:
        table = open_table(
            path, FileOptions(), (ROW, *filter(None, [options.id_column]))
        ).read_all()
        if options.id_column and has_column(table, options.id_column):
            ids.update(table.iloc[:, find_column(table, options.id_column)].str.strip())
        elif has_column(table, ROW):
            numbers.append(row_numbers(table.iloc[:, find_column(table, ROW)], 2**53))
        else:
            raise InputError(
                f"the data is read in parts, so {path} must name its rows by --id, or by their "
                f"numbers in a column {ROW!r}"
            )
    return np.concatenate(numbers), ids


def label_cells(options: ReadOptions, ids: set[str], batch: pd.DataFrame) -> LabelCells:
    """Look at one batch. `ids` is from `wanted_rows`."""
    cells, added = drop_own_columns(batch)
    cells = with_keys(
        cells, list(filter(None, [options.label, options.id_column, *options.weak_label]))
    )
    own: Any = np.full(len(cells), "", object)
    if options.label and (not options.labels or has_column(cells, options.label)):
        own = accepted_labels(cells, find_column(cells, options.label), [])
    is_named = (
        np.zeros(len(cells), bool) if added is None else (as_text(added) != "").to_numpy(bool)
    )
    if ids and options.id_column:
        names = as_text(cells.iloc[:, find_column(cells, options.id_column)]).str.strip()
        is_named = is_named | names.isin(ids).to_numpy(bool)
    codes, texts = pd.factorize(own)
    codes = codes.astype(np.min_scalar_type(len(texts)))
    return LabelCells(codes, list(texts), is_named.nonzero()[0], read_guesses(cells, options))


def own_labels(
    found: Sequence[LabelCells], options: ReadOptions, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the names of the label column's classes, and each row's code, or -1 for none."""
    counts = Counter[str]()
    for batch in found:
        counts.update(dict(zip(batch.texts, np.bincount(batch.codes).tolist(), strict=True)))
    cells = [text for text, count in counts.items() for _ in range(min(count, _MAX_COUNT))]
    declared = list(read_classes(options.classes)) if options.classes else []
    names, more = read_labels(cells, options.unlabeled, declared)
    notes += more
    classes = pd.Index(sorted(set(names) - {""}))
    code_of = dict(zip(cells, classes.get_indexer(pd.Index(names)).tolist(), strict=True))
    codes = [np.array([code_of[text] for text in batch.texts])[batch.codes] for batch in found]
    return classes.to_numpy(object), np.concatenate(codes)
