"""Small seeded problems that tests share."""

import numpy as np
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
