"""Opens a command's files: the data to train on with its labels, or the rows to predict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast.core.class_kinds import require_classes
from dagefast.encode.cells import with_text
from dagefast.encode.encoder import Encoder
from dagefast.encode.nested import with_keys
from dagefast.exceptions import InputError
from dagefast.io.class_file import read_classes
from dagefast.io.column_names import has_column
from dagefast.io.formats import open_source
from dagefast.io.image_paths import with_full_paths
from dagefast.io.keys import ROW, RowKeys
from dagefast.io.label_column import advise_on_classes, as_known_classes, read_labels
from dagefast.io.label_files import STEP, join_labels
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import ADDED_LABEL
from dagefast.io.source import InputData, Source
from dagefast.utils.validation import adding_notes
from dagefast.utils.wording import listed


def read_input(
    path: Path, options: ReadOptions, *, allow_no_labels: bool = False
) -> tuple[Source, InputData]:
    """Open the data, and read all its rows, with the labels of any second files."""
    with _opened(path, options.file, options.label, options.id_column) as source:
        data = source.read_training_rows(options, not (options.labels or allow_no_labels))
        data = _merge_labels(data, options)
    image_columns = [name for name, kind in data.hints.kinds.items() if kind == "image"]
    data.x = with_full_paths(data.x, path, image_columns)
    return source, data


def read_label_file(
    path: Path, label_names: Sequence[str], keys: RowKeys, notes: list[str]
) -> "tuple[pd.Series[str], bool]":
    """Return a second file's label cells by the data's rows, and whether the page wrote them."""
    with _opened(path, FileOptions(), *label_names, keys.id_column, ROW) as source:
        table = source.read_label_table(label_names[0], keys.n_rows)
        table = with_text(with_keys(table, [*label_names, *filter(None, [keys.id_column])]))
        cells = join_labels(path, table, label_names, keys, source.notes)
    notes += source.notes
    return cells, has_column(table, STEP)


def read_new_rows(
    path: Path, options: ReadOptions, encoder: Encoder, notes: list[str], whole: bool
) -> Iterator[tuple[pd.DataFrame, Any, Encoder]]:
    """Open the data as `read_input` does. Yield batches of cells, their X, and its encoder."""
    columns = [column for column in encoder.columns or [] if column.is_used]
    image_columns = [column.name for column in columns if column.kind == "image"]
    guesses: dict[str, str] = {}  # by the column's name
    with _opened(path, options.file, *(column.name for column in columns)) as source:
        for cells, x in source.stream_new_rows(encoder, whole):
            if isinstance(x, pd.DataFrame):
                earlier = [column for column in encoder.columns or [] if column.name in guesses]
                encoder, doubts = encoder.respelled(x, source.hints(options))
                if changed := [c.name for c in earlier if c not in (encoder.columns or [])]:
                    raise InputError(
                        f"{changed[0]!r} changes its spelling: pass --dates or --decimal"
                    )
                guesses = doubts | guesses
            yield cells, with_full_paths(x, path, image_columns), encoder
    notes += [*source.notes, *guesses.values()]


def _merge_labels(data: InputData, options: ReadOptions) -> InputData:
    """Merge the source's own labels, those that an earlier run added, and the label files.

    A later one overrules an earlier one.
    """
    declared, notes = list(read_classes(options.classes)) if options.classes else [], data.notes

    def classes_of(cells: Any, marker: str | None, allow_others: bool = False) -> np.ndarray:
        names, more = read_labels(np.asarray(cells).tolist(), marker, declared, allow_others)
        notes.extend(note for note in more if note not in notes)
        return np.array(names, dtype=object)

    labels = np.full(data.keys.n_rows, "", object)
    if data.own_labels is not None:
        labels = classes_of(data.own_labels, options.unlabeled)
    others = [] if data.added_labels is None else [(ADDED_LABEL, data.added_labels, False)]
    label_names = [*filter(None, [options.label]), data.label_column]
    others += [(p.name, *read_label_file(p, label_names, data.keys, notes)) for p in options.labels]
    is_added = np.zeros(len(labels), bool)
    for origin, cells, are_answers in others:
        # The page's answers are all classes, even one that is called None or NA.
        marker = "" if are_answers and options.unlabeled is None else options.unlabeled
        names, known = classes_of(cells, marker, allow_others=True), set(labels) - {""}
        rows, names = cells.index.to_numpy()[names != ""], names[names != ""]
        for typed, name in as_known_classes(names, declared or known).items():
            notes.append(f"the labels {name!r}, {typed!r} are one class, {name!r}")
            names[names == typed] = name
        if len(known) > 1 and len(new := set(names)) > 1 and not _folded(new) & _folded(known):
            notes.append(f"{origin} has only new classes: {listed(sorted(new))}")
        if changed := np.sum((labels[rows] != "") & (labels[rows] != names)):
            notes.append(f"{changed:,} labels are replaced by those in {origin}")
        labels[rows], is_added[rows] = names, True

    if others:
        labels = classes_of(labels, "")  # one spelling for a class in all the files
    data = replace(data, labels=labels.tolist())
    if not declared:
        counts = Counter(data.labels)
        notes += advise_on_classes(counts) if options.unlabeled is None else []
        del counts[""]
        require_classes(counts, "If they are classes, list them in --classes")
    added = dict(zip(np.flatnonzero(is_added).tolist(), labels[is_added], strict=True))
    return data.with_labels(added) if others else data


def _folded(names: set[str]) -> set[str]:
    return {name.casefold() for name in names}


@contextmanager
def _opened(path: Path, options: FileOptions, *expected: str | None) -> Iterator[Source]:
    source = open_source(path, options, tuple(filter(None, expected)))
    with adding_notes(source.notes):
        yield source
