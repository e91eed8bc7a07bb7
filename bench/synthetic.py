"""Synthetic data, for sizes and shapes that the real data sets lack."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import make_circles, make_moons

SHAPES = ("rings", "moons", "spirals", "blobs", "wide blobs", "manifolds")
_AFFINE_DEVIATIONS = (0.07, 0.1, 0.06), (0.1, 0.07, 0.06)


def manifolds(n: int, seed: int, width: int = 64) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and classes on ten noisy curved manifolds of six dimensions.

    The manifolds are perturbed copies of one manifold, and meet at the origin.
    """
    shapes, rng = np.random.default_rng(0), np.random.default_rng(seed)
    slopes = shapes.normal(0, 0.4, (6, width)) + shapes.normal(0, 0.12, (10, 6, width))
    phases = shapes.uniform(0, 2 * np.pi, width) + shapes.normal(0, 0.3, (10, width))
    x, truth = np.empty((n, width), np.float32), rng.integers(10, size=n)
    for name in range(10):
        rows = np.flatnonzero(truth == name)
        curve = np.sin(rng.standard_normal((len(rows), 6)) @ slopes[name] + phases[name])
        x[rows] = curve - np.sin(phases[name]) + rng.normal(0, 0.08, curve.shape)
    return x, truth


def distorted(images: np.ndarray, seed: int) -> np.ndarray:
    """Return uint8 images, (n, h, w), each under its own random affine map near the identity."""
    import torch
    from torch.nn import functional as F

    noise = np.random.default_rng([seed, 3]).standard_normal((len(images), 2, 3))
    maps = torch.from_numpy(np.eye(2, 3) + noise * _AFFINE_DEVIATIONS).float()
    out = np.empty_like(images)
    for start in range(0, len(images), 1000):
        block = torch.from_numpy(images[start : start + 1000])[:, None].float()
        grid = F.affine_grid(maps[start : start + 1000], block.shape, align_corners=False)
        out[start : start + 1000] = F.grid_sample(block, grid, align_corners=False)[:, 0].round()
    return out


def documents(n: int, seed: int, words: int = 20_000) -> tuple[sp.csr_array, np.ndarray]:
    """Return word counts and topics, for ten topics with ten subtopics each.

    A row has 100 words, most of which come from a distribution that all topics have in common.
    """
    rng = np.random.default_rng(seed)
    subtopic, zipf = rng.integers(100, size=n), 1 / np.arange(10, words + 10)
    ranks = rng.choice(words, (n, 100), p=zipf / zipf.sum())
    orders = np.array([rng.permutation(words) for _ in range(111)])
    kind = rng.choice(3, ranks.shape, p=[0.65, 0.15, 0.2])
    order = np.choose(kind, [110, 100 + subtopic[:, None] // 10, subtopic[:, None]])
    where = np.repeat(np.arange(n), 100), orders[order, ranks].ravel()
    return sp.csr_array((np.ones(ranks.size, np.float32), where), (n, words)), subtopic // 10


def subjects(count: int, repeats: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows, classes and subjects, for repeated measurements of subjects of four classes.

    Subjects differ more than the classes do, and the rows of one subject differ little.
    """
    rng = np.random.default_rng(seed)
    classes, subject = rng.permutation(count) % 4, np.repeat(np.arange(count), repeats)
    centres = rng.normal(0, 0.5, (4, 20))[classes] + rng.standard_normal((count, 20))
    return centres[subject] + rng.normal(0, 0.25, (len(subject), 20)), classes[subject], subject


def shapes(name: str, seed: int, n: int = 600) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and classes of one of the `SHAPES`: the textbook cases for unlabeled rows."""
    rng = np.random.default_rng(seed)
    if name == "rings":
        return make_circles(n, noise=0.05, factor=0.5, random_state=seed)
    if name == "moons":
        return make_moons(n, noise=0.09, random_state=seed)
    if name == "manifolds":
        return manifolds(3 * n, seed)
    truth = rng.integers(3, size=n)
    if name == "spirals":
        radii = rng.uniform(0.1, 1, n) ** 0.5
        points = radii * np.exp(1j * (5 * radii + 2 * np.pi / 3 * truth))
        return np.c_[points.real, points.imag] + rng.normal(0, 0.025, (n, 2)), truth
    width = 150 if name == "wide blobs" else 5
    centres = 3 * np.linalg.qr(rng.standard_normal((width, 3))).Q.T
    return centres[truth] + rng.standard_normal((n, width)), truth


def many_classes(n: int, seed: int, size: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and classes of overlapping Gaussians in 32 columns, with `size` rows each."""
    rng, truth = np.random.default_rng(seed), np.arange(n) % (n // size)
    centres = rng.normal(0, 0.9, (n // size, 32))
    return np.float32(centres[truth] + rng.standard_normal((n, 32))), truth


def mixed_table(rows: int, columns: int) -> pd.DataFrame:
    """Return columns of numbers, one of categories, one of dates, and a tenth of the labels."""
    rng = np.random.default_rng(0)
    times = pd.to_datetime(rng.integers(1.6e9, 1.7e9, rows), unit="s")
    numbers = pd.DataFrame(rng.normal(size=(rows, columns - 3)).round(4)).add_prefix("x")
    return numbers.assign(
        site=rng.choice(["north", "south", "east"], rows),
        seen=times.strftime("%m/%d/%Y %I:%M %p"),
        label=np.resize(["a", "b", *[None] * 18], rows),
    )
