"""Given labels that look wrong."""

import numpy as np

# A row must be so many times as likely under another class as under its own: 8 with two classes,
# and more with more, since a wrong label is then less likely to be a near miss. This lists under 3%
# of clean labels on the tuning draws.
_MIN_RATIO, _CLASS_EXPONENT, _MAX_RATIO = 8, 0.6, 30
# Where that finds so many, the labels are noisy, and weaker evidence is enough.
_MANY_FRACTION, _MANY_LABELS, _LOOSENING = 0.04, 4, 3


def rank_label_issues(oof_proba: np.ndarray, classes: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the labels that lose clearly to another class out of fold, the least likely first.

    The probabilities are divided by the priors, so that being rare does not count against a label.
    """
    likelihoods = oof_proba / priors
    own = likelihoods[np.arange(len(classes)), classes]
    best = likelihoods.max(axis=1, initial=0)
    ratio = min(_MIN_RATIO * (len(priors) - 1) ** _CLASS_EXPONENT, _MAX_RATIO)
    is_beaten = oof_proba.argmax(axis=1) != classes
    if np.sum(is_beaten & (best > ratio * own)) >= _MANY_FRACTION * len(classes) + _MANY_LABELS:
        ratio /= _LOOSENING
    issues = np.flatnonzero(is_beaten & (best > ratio * own))
    return issues[np.argsort((own / best)[issues], kind="stable")]
