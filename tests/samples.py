"""Small seeded problems that tests share."""

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits


def hide_labels(truth, per_class, seed=0):
    rng, y = np.random.default_rng(seed), np.full(len(truth), -1)
    for name in np.unique(truth):
        y[rng.permutation(np.flatnonzero(truth == name))[:per_class]] = name
    return y


def clusters(centres, size=40, width=3, spread=0.1, seed=0):
    truth = np.repeat(np.arange(len(centres)), size)
    noise = np.random.default_rng(seed).normal(0, spread, (len(truth), width))
    return np.asarray(centres, float)[truth, None] + noise, truth


def digits(rows=400, per_class=4):
    x, truth = (array[:rows] for array in load_digits(return_X_y=True))
    return x, truth, hide_labels(truth, per_class)


def accuracy(model, truth, y):
    return float(np.mean((model.transduction_ == truth)[y == -1]))


def citations(n=300, per_class=5):
    """Sparse documents of three topics, whose links mostly stay within a topic."""
    rng, truth = np.random.default_rng(0), np.arange(n) % 3
    odds = np.where(np.arange(300) % 3 == truth[:, None], 0.04, 0.012)
    x = sp.csr_array((rng.random(odds.shape) < odds).astype(np.float32))
    links = np.triu(rng.random((n, n)) < np.where(truth == truth[:, None], 0.05, 0.002), 1)
    return x, truth, hide_labels(truth, per_class), sp.csr_array((links | links.T).astype(float))
