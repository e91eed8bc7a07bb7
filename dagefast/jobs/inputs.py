"""Reads what DATA stands for, the user's own files or a public data set, and encodes it."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast import datasets
from dagefast.base import SemiSupervisedClassifier
from dagefast.cluster import Tasks
from dagefast.core.guesses import Guesses
from dagefast.core.labels import Labels
from dagefast.encode import LEARNED_KINDS
from dagefast.encode.cells import as_text
from dagefast.encode.columns import Column
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.io import run_folder
from dagefast.io.edges import read_edges
from dagefast.io.formats import files_of
from dagefast.io.keys import ROW, RowKeys, find_column
from dagefast.io.options import ReadOptions
from dagefast.io.reading import image_folders, read_guesses, read_input
from dagefast.io.table import InputData, Source
from dagefast.jobs import parts
from dagefast.jobs.callbacks import Callbacks
from dagefast.jobs.config import TrainConfig
from dagefast.jobs.record import Record
from dagefast.utils.validation import adding_notes, listed

_WHY_LEFT_OUT = {"identifier": "is an identifier (if not, pass --kind)", "empty": "is empty"}
_MAX_NOTED_COLUMNS = 5  # more share one note
_MAX_NAMED_COLUMNS = 20


@dataclass(frozen=True)
class TrainingInput:
    """All that a run has read. Exactly one of `source` and `public` is set."""

    data: InputData  # of a public data set, the cells have the test rows too, at the end
    origin: Record  # the keys that identify the data as it was read
    source: Source | None = None
    public: datasets.Dataset | None = None
    graph: Any = None
    groups: Any = None
    guesses: Guesses | None = None  # of the rows in `data`
    gathered: parts.Gathered | None = None  # where `data` is only a sample of a table in parts


def read_training_input(config: TrainConfig, *, allow_no_labels: bool = False) -> TrainingInput:
    """Read the data, with its labels, edges and groups."""
    path = Path(config.data)
    if config.data in datasets.NAMES and not path.is_file() and not _has_images(path):
        return _read_public(config)
    if not files_of(path):
        names = ", ".join(datasets.NAMES)
        raise InputError(f"{path} does not exist: DATA is a file, a folder, or one of {names}")
    if config.n_labels is not None:
        raise InputError("--n-labels belongs to the public data sets: a table brings its labels")
    allow_no_labels = allow_no_labels or config.needs_no_labels
    source, data = read_input(path, config.read, allow_no_labels=allow_no_labels)
    graph = read_edges(config.edges, data.keys, data.notes) if config.edges else None
    if data.x.shape[1] == 0:
        if graph is None:
            problem = f"no column beside {data.label_column!r} is left to learn from"
            raise InputError("; ".join([problem, *data.notes]))
        data.notes.append("the nodes have no features, so their edges serve as those")
        data.x = (graph + graph.T + sp.eye_array(graph.shape[0])).sign().tocsr()
    return _of_own_data(config, source, data, graph)


def gather_training_input(
    config: TrainConfig, model: Any, tasks: Tasks, callbacks: Callbacks
) -> TrainingInput | None:
    """Read a sample of a table that is to be read in parts, or return None for any other data."""
    if (opened := parts.open_if_parted(config)) is None:
        return None
    data, gathered = parts.gather(model, opened, config, tasks, callbacks)
    return replace(_of_own_data(config, opened[0], data, None), gathered=gathered)


def _of_own_data(config: TrainConfig, source: Source, data: InputData, graph: Any) -> TrainingInput:
    path, groups = Path(config.data), None
    if config.read.group:
        groups = as_text(data.table.iloc[:, find_column(data.table, config.read.group)]).str.strip()
    origin: Record = {
        "data_sha256": run_folder.checksum(path) if path.is_file() else None,
        "image_folders": [str(folder.resolve()) for folder in image_folders(path)],
    }
    guesses = read_guesses(data.table, config.read)
    return TrainingInput(data, origin, source=source, graph=graph, groups=groups, guesses=guesses)


def encode_input(
    model: SemiSupervisedClassifier, data: InputData, labels: Labels | None, callbacks: Callbacks
) -> Encoded:
    """Encode the rows, add to `data.notes` how each column is read, and report all those notes."""
    title = "Embedding" if model.embed else "Reading images"
    with adding_notes(data.notes), callbacks.progress(title) as progress:
        encoded = model.encode_training_data(data.x, labels, data.hints, progress)
    data.notes += _describe_columns(encoded.encoder)
    for message in data.notes:
        callbacks.note(message)
    return encoded


def _describe_columns(encoder: Encoder) -> list[str]:
    columns = encoder.columns or []
    notes = []
    for kind, title in LEARNED_KINDS.items():
        if names := [_name_with_size(column) for column in columns if column.kind == kind]:
            notes.append(f"read as {title}: {listed(names, _MAX_NAMED_COLUMNS, quoted=False)}")
    for unused, reason in _WHY_LEFT_OUT.items() if encoder.image_shape is None else ():
        names = [column.name for column in columns if column.kind == unused]
        if len(names) > _MAX_NOTED_COLUMNS:
            notes.append(
                f"the columns {listed(names, _MAX_NAMED_COLUMNS)} are left out: each {reason}"
            )
        else:
            notes += [f"the column {name!r} is left out: it {reason}" for name in names]
    for column in columns:
        if column.n_unparsed:
            notes.append(
                f"the column {column.name!r} holds {column.kind}s, but {column.n_unparsed} of its "
                "cells do not: they count as missing"
            )
    return notes


def _name_with_size(column: Column) -> str:
    if column.vocabulary:
        n_words = len(column.vocabulary.words) - column.vocabulary.n_gram_count
        return f"{column.name!r} ({n_words:,} words)"
    if column.categories:
        return f"{column.name!r} ({len(column.categories):,})"
    return repr(column.name)


def _has_images(path: Path) -> bool:
    """Return whether a folder that is named like a public data set holds the user's own images."""
    patterns = "*/*.png", "*/*.jpg", "*/*.jpeg"
    return path.is_dir() and any(next(path.glob(pattern), None) for pattern in patterns)


def _read_public(config: TrainConfig) -> TrainingInput:
    if config.read != ReadOptions() or config.edges:
        raise InputError(
            f"{config.data} has no columns or files for --label, --ignore, --id, --group, "
            "--unlabeled and the like"
        )
    dataset = datasets.read_dataset(config.data)
    if dataset.shortfall:
        message = f"this is {dataset.title}; results are not the full set's"
        warnings.warn(message, DagefastWarning, stacklevel=1)
    codes = dataset.draw_labels(config.n_labels, config.seed).tolist()
    labels: list[Any] = [code if code >= 0 else "" for code in codes]
    rows = np.arange(len(dataset.truth))
    split = np.where(rows < dataset.n_train, "train", "test")
    cells = pd.DataFrame({ROW: rows, "split": split, "true_label": dataset.truth})
    x = dataset.x[: dataset.n_train]
    data = InputData(cells, x, RowKeys(cells.iloc[: dataset.n_train, :0]), notes=[], labels=labels)
    origin: Record = {"data_set": dataset.title, "complete": dataset.shortfall is None}
    return TrainingInput(data, origin, public=dataset, graph=dataset.train_graph)
