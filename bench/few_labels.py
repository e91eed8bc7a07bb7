"""The few-label suite: ten tasks."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.io import loadmat
from sklearn.datasets import load_breast_cancer, load_digits

from bench.data import data_path, keep_labels

LABELS_PER_CLASS = {
    "letter": 5,
    "adult": 50,
    "penguins": 3,
    "isolet": 3,
    "cancer": 5,
    "mnist": 5,
    "cifar10": 4,
    "banking77": 3,
    "basehock": 10,
    "digits": 1,
}
_TABLES = {"letter": "Letter", "adult": "gtlt", "penguins": "species"}
_EMBEDDINGS = {"cifar10": "cifar10_dinov2", "banking77": "banking77_minilm"}


@dataclass(frozen=True)
class Task:
    """One draw of rows and labels from a data set."""

    name: str
    x: Any  # as it comes: a data frame, an array or a sparse matrix
    truth: np.ndarray  # class codes
    y: np.ndarray  # class codes, with -1 for an unlabeled row


@cache
def load(name: str) -> tuple[Any, np.ndarray]:
    """Return all rows of a data set, and their classes."""
    if name in _TABLES:
        table = pd.read_csv(data_path(f"tables/{name}.csv")).dropna(axis=1, how="all")
        return table.drop(columns=_TABLES[name]), table[_TABLES[name]].to_numpy()
    if name in _EMBEDDINGS:
        content = np.load(data_path(f"embeddings/{_EMBEDDINGS[name]}.npz"))
        return content["x"].astype(np.float32), content["y"]
    if name in ("isolet", "basehock"):
        content = loadmat(
            data_path("tables/isolet.mat" if name == "isolet" else "text/basehock.mat")
        )
        x = content["X"].astype(np.float64)
        return x if name == "isolet" else sp.csr_array(x), content["Y"].ravel()
    if name == "mnist":
        content = np.load(data_path("mnist/mnist.npz"))
        return content["x_test"].reshape(-1, 784) / 255, content["y_test"]
    if name == "cancer":
        x, truth = load_breast_cancer(return_X_y=True, as_frame=True)
        return x, truth.to_numpy()
    x, truth = load_digits(return_X_y=True)
    return x / 16, truth


def draw_task(name: str, seed: int, balanced: bool = True, rows: int = 3000) -> Task:
    """Draw a task's rows and labels.

    If `balanced`, every class gets the same number of labels. Otherwise the same total is drawn
    at random, with at least one label in each class.
    """
    x, classes = load(name)
    rng = np.random.default_rng([seed, 1])
    kept = rng.permutation(len(classes))[:rows]
    truth = np.unique(classes[kept], return_inverse=True)[1]
    y = keep_labels(truth, LABELS_PER_CLASS[name], seed)
    if not balanced:
        order = rng.permutation(len(truth))
        firsts = np.unique(truth[order], return_index=True)[1]
        chosen = np.r_[order[firsts], np.delete(order, firsts)][: np.sum(y >= 0)]
        y = np.where(np.isin(np.arange(len(truth)), chosen), truth, -1)
    x = x.iloc[kept].reset_index(drop=True) if isinstance(x, pd.DataFrame) else x[kept]
    return Task(name, x, truth, y)
