"""The corpus: public data of every kind, with the rows and labels that a task draws from each.

This module does not import dagefast, so that a benchmark may run any version of it.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bench import few_labels
from bench.data import data_path, keep_labels

_MAX_TABLE_ROWS, _MAX_OTHER_ROWS = 2000, 3000  # a graph is taken whole
_FEW_CLASSES = 10
OTHER_KINDS = ("texts", "cells", "series", "images")  # than tables and graphs


@dataclass(frozen=True)
class Draw:
    """One draw of rows and labels."""

    x: Any  # as it comes: a data frame, an array or a sparse matrix
    truth: np.ndarray  # class codes
    y: np.ndarray  # class codes, with -1 for an unlabeled row
    graph: sp.csr_array | None = None
    is_tested: np.ndarray | None = None  # the test rows of a public split

    @property
    def tested(self) -> np.ndarray:
        """Which rows are scored: as a rule, all that have no label."""
        return self.y < 0 if self.is_tested is None else self.is_tested

    def accuracy(self, labels: np.ndarray) -> float:
        """Return the percentage of the scored rows that are right."""
        return float(100 * np.mean((labels == self.truth)[self.tested]))


def names(kind: str) -> list[str]:
    """Return the data sets in one folder of the corpus, as `kind/name`."""
    return sorted(f"{kind}/{path.stem}" for path in data_path(f"corpus/{kind}").iterdir())


@cache
def load(name: str) -> tuple[Any, np.ndarray, sp.csr_array | None]:
    """Return all rows of a data set, their classes, and its graph if it has one."""
    kind, stem = name.split("/")
    (path,) = data_path(f"corpus/{kind}").glob(f"{stem}.*")
    if path.suffix == ".parquet":
        table = pd.read_parquet(path)
        return table.drop(columns="label"), table["label"].to_numpy(), None
    if path.suffix == ".h5ad":
        import anndata

        cells = anndata.read_h5ad(path)
        return sp.csr_array(cells.X), cells.obs["label"].to_numpy(), None
    content = np.load(path)
    if "x" in content:
        x = content["x"]
    else:
        parts = content["x_data"], content["x_indices"], content["x_indptr"]
        x = sp.csr_array(parts, shape=content["x_shape"])
    if "edges" not in content:
        return x, content["y"], None
    edges, n = content["edges"], x.shape[0]
    one_way = sp.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(n, n))
    return x, content["y"], one_way + one_way.T


def draw(name: str, seed: int, labels: int | None = None) -> Draw:
    """Draw a task of the corpus or, for a name without a folder, of the few-label suite.

    A table gets so many `labels` at random. Other kinds get a fixed number in each class.
    """
    if "/" not in name:
        task = few_labels.draw_task(name, seed)
        return Draw(task.x, task.truth, task.y)
    x, classes, graph = load(name)
    rng = np.random.default_rng([seed, 1])
    if graph is None:
        kept = rng.permutation(len(classes))[: _MAX_TABLE_ROWS if labels else _MAX_OTHER_ROWS]
        x = x.iloc[kept].reset_index(drop=True) if isinstance(x, pd.DataFrame) else x[kept]
        classes = classes[kept]
    truth = np.unique(classes, return_inverse=True)[1]
    if labels:
        is_given = np.arange(len(truth)) < labels
        while len(np.unique(truth[is_given])) < 2:  # as happens where one class is very rare
            is_given = rng.permutation(is_given)
        return Draw(x, truth, np.where(is_given, truth, -1))
    if name.startswith("texts/"):
        per_class = 20 if truth.max() < _FEW_CLASSES else 3
    else:
        per_class = 5 if graph is None else 20
    return Draw(x, truth, keep_labels(truth, per_class, seed), graph)
