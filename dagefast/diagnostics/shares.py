"""The classes' shares of all rows, with their intervals."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from dagefast.diagnostics.accuracy import wilson

# Errors that the answers may have missed. Without them, a class that was never confused in a few
# hundred answers would get an interval of no width.
_UNSEEN_ERRORS = 0.75
# A fit's variances trust its model. So they are raised by a factor, and by a part of the variance
# of counting the labels. Both were set on the tuning draws.
_VARIANCE_FACTOR, _COUNTING_PART = 1.4, 0.3


def as_frame(shares: np.ndarray, classes: np.ndarray) -> pd.DataFrame:
    """Return the shares and the ends of their intervals, (c, 3), by class."""
    return pd.DataFrame(shares, pd.Index(classes, name="class"), ["share", "low", "high"])


def with_intervals(shares: np.ndarray, variances: np.ndarray, n_labels: int) -> np.ndarray:
    """Return a fit's shares, (c, 3), with Wilson's 90% interval for their variances."""
    spread = (shares * (1 - shares)).clip(min=1e-12)
    sizes = spread / (_VARIANCE_FACTOR * variances + _COUNTING_PART * spread / n_labels)
    return np.array([(p, *wilson(p, size)) for p, size in zip(shares, sizes, strict=True)])


def without_intervals(shares: np.ndarray) -> np.ndarray:
    """Return shares, (c, 3), that no label vouches for: their intervals run from 0 to 1."""
    return np.c_[shares, np.zeros_like(shares), np.ones_like(shares)]


def bounded_by_labels(shares: np.ndarray, counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Bound the shares, (c, 3), by the labels' counts: only the unlabeled rows are unknown."""
    least = counts[:, None] / n_rows
    bounded = np.clip(shares, least, least + 1 - least.sum())
    added = bounded[:, :1] - least
    bounded[:, :1] = least + added * (1 - least.sum()) / max(added.sum(), 1e-12)
    return np.c_[bounded[:, 0], bounded.min(axis=1), bounded.max(axis=1)]


def audited_shares(
    proba: np.ndarray, places: np.ndarray, answers: np.ndarray, confidence: float
) -> np.ndarray:
    """Return the shares, (c, 3), of the rows of `proba`, from the answers for a random sample.

    This is prediction-powered inference (Angelopoulos et al., 2023): the mean probability of all
    rows, corrected by its error on the sample. Each class's probabilities count as far as they
    explain its answers, so a poor model leaves the answers' own counts. The code -1 is no class.
    """
    (n, c), m = proba.shape, len(places)
    is_class, sampled = answers[:, None] == np.arange(c), proba[places]
    centred = sampled - sampled.mean(axis=0)
    # One more answer of each class agrees with the model, so that a rare one keeps a slope near 1.
    slopes = np.clip(
        ((centred * is_class).sum(axis=0) + 1) / (np.square(centred).sum(axis=0) + 1), 0, 1
    )
    counted = is_class.mean(axis=0)
    shares = np.clip(counted + slopes * (proba.mean(axis=0) - sampled.mean(axis=0)), 0, 1)
    shares *= counted.sum() / max(shares.sum(), 1e-12)

    # Wilson's interval, for as many answers as counting would need for this variance.
    squares = np.square(is_class - counted - slopes * centred).sum(axis=0)
    gains = (m * counted * (1 - counted) + _UNSEEN_ERRORS) / (squares + _UNSEEN_ERRORS)
    sizes = m * gains / max(1 - m / n, 1e-12)  # with the finite population correction
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    return np.array([(p, *wilson(p, size, z)) for p, size in zip(shares, sizes, strict=True)])


def with_given(shares: np.ndarray, n_unlabeled: int, counts: np.ndarray) -> np.ndarray:
    """Return the shares of all rows, from those of the unlabeled ones and the labels' counts."""
    return np.asarray((n_unlabeled * shares + counts[:, None]) / (n_unlabeled + counts.sum()))
