"""The benchmarks' real data, from the folder that DAGEFAST_DATA names."""

import os
from pathlib import Path

import numpy as np
from scipy.io import loadmat

SLIDES_SETS = ("coil", "usps", "mnist", "umist", "yale")


def data_path(name: str) -> Path:
    folder = os.environ.get("DAGEFAST_DATA")
    if not folder or not (Path(folder) / name).exists():
        raise SystemExit(f"this benchmark needs {name} in the folder that DAGEFAST_DATA names")
    return Path(folder) / name


def slides_task(
    name: str, percent: int, split: int, noise: str = "none"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, true classes, and classes with -1 for hidden, in one of PG-Learn's authors' splits.

    `noise` of "normal" or "uniform" doubles the columns, with the noise in the second half.
    """
    content = loadmat(data_path(f"pglearn/{name}/{name}.mat"))
    x, truth = content["fea"].astype(np.float64), content["gnd"].ravel().astype(np.int64)
    given = loadmat(data_path(f"pglearn/{name}/{percent}PerTrain/{split}.mat"))["trainIdx"]
    given = given.ravel().astype(np.int64) - 1
    y = np.full_like(truth, -1)
    y[given] = truth[given]
    if name == "yale":  # the slides use its first five people
        x, y, truth = x[truth <= 5], y[truth <= 5], truth[truth <= 5]
    if noise != "none":
        rng = np.random.default_rng(split)
        draw = {"normal": rng.standard_normal, "uniform": rng.random}[noise]
        x = np.hstack([x, draw(x.shape)])
    return x, truth, y


def keep_labels(truth: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Class codes for a seeded draw from each class, and -1 for the other rows."""
    codes = np.unique(truth, return_inverse=True)[1]
    rng, y = np.random.default_rng(seed), np.full(len(codes), -1)
    for code in range(codes.max() + 1):
        y[rng.permutation(np.flatnonzero(codes == code))[:per_class]] = code
    return y
