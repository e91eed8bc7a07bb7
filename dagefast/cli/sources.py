"""What DATA stands for: a table, or a public data set."""

import hashlib
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast.cli.request import Request
from dagefast.io import public, run_folder
from dagefast.io.labeled_table import find_columns, split_table
from dagefast.io.table import read_table


@dataclass(frozen=True)
class Source:
    cells: pd.DataFrame  # a row of predictions.csv for each training row, and then each test row
    x: Any
    labels: list[Any]  # "" where there is none
    record: dict[str, Any]  # for run.json
    notes: list[str] = field(default_factory=list)
    graph: Any = None
    groups: Any = None
    test: tuple[Any, np.ndarray] | None = None  # rows that the fit never sees, and their classes
    paper_settings: dict[str, Any] = field(default_factory=dict)


def read_source(request: Request) -> Source:
    path = Path(request.data)
    if request.data in public.NAMES and not path.is_file():
        return _public(request)
    if not path.is_file():
        state = "is a folder" if path.is_dir() else "does not exist"
        raise ValueError(f"{path} {state}: DATA is a CSV file, or one of {', '.join(public.NAMES)}")
    if request.label is None:
        raise ValueError("a table needs --label, the name of its partly filled label column")
    if request.n_labels is not None:
        raise ValueError("--n-labels belongs to the public data sets: a table brings its labels")
    left_out = [*request.ignore, *filter(None, (request.id_column, request.group))]
    table = split_table(read_table(path), request.label, left_out, request.unlabeled)
    run_folder.refuse_losses(request.out, path, table.cells)
    record = {"data_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    groups = None
    if request.group:
        groups = table.cells.iloc[:, find_columns(table.cells, request.group)[0]].str.strip()
    return Source(table.cells, table.features, table.labels, record, table.notes, groups=groups)


def _public(request: Request) -> Source:
    if request.label or request.ignore or request.id_column or request.group or request.unlabeled:
        raise ValueError(
            f"{request.data} has no columns for --label, --ignore, --id, --group or --unlabeled"
        )
    dataset = public.read_dataset(request.data)
    if dataset.shortfall:
        warnings.warn(f"this is {dataset.title}; results are not the full set's", stacklevel=1)
    n, rows = dataset.n_train, np.arange(len(dataset.truth))
    labels = [
        code if code >= 0 else ""
        for code in dataset.draw_labels(request.n_labels, request.seed).tolist()
    ]
    cells = {"row": rows, "split": np.where(rows < n, "train", "test"), "true_label": dataset.truth}
    is_flat = request.method == "pglearn" and dataset.x.ndim > 2
    x = dataset.x.reshape(len(rows), -1) if is_flat else dataset.x
    return Source(
        pd.DataFrame(cells),
        x[:n],
        labels,
        record={"data_set": dataset.title, "complete": dataset.shortfall is None},
        graph=dataset.train_graph,
        test=(x[n:], dataset.truth[n:]),
        paper_settings=dataset.paper_settings,
    )
