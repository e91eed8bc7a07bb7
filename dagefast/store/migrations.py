"""The version of the format of fitted state, and the steps that bring older state up to it.

A step takes one object's fields, by their stored names, after its parts have been rebuilt. Model
files and pickles take the same steps.
"""

from collections.abc import Callable
from typing import Any

from dagefast.exceptions import InputError

Fields = dict[str, Any]

VERSION = 6

_TITLES_OF_VERSION_1 = {
    "learned": "the learned graph",
    "spreading plain": "spreading over rows $plain",
    "spreading shaped": "spreading over rows $shaped",
    "spreading whitened": "spreading over whitened rows",
    "poisson shaped": "Poisson learning over rows $shaped",
    "poisson whitened": "Poisson learning over whitened rows",
    "logistic": "logistic regression",
    "kernel": "kernel regression",
    "relevant": "kernel regression on the telling columns",
    "smoothed kernel": "kernel regression, smoothed over the graph",
    "mixture": "a Gaussian mixture",
    "refined mixture": "a Gaussian mixture that starts from the graphs",
    "refined graph": "the graphs' labels, sharpened and smoothed",
}


def _add_titles(fields: Fields) -> Fields:
    """Version 1 left the candidates' titles to the code that opened the model."""
    return fields | {"titles": {key: _TITLES_OF_VERSION_1[key] for key in fields["members"]}}


def _drop_repeated_view(fields: Fields) -> Fields:
    """Version 1 said that two views are the same by storing one object twice."""
    return fields | {"shaped": None} if fields["shaped"] is fields["plain"] else fields


def _add_state(fields: Fields) -> Fields:
    """Version 1 kept nothing for `update`."""
    return fields | {"_state": None} if "_blend" in fields else fields


def _add_trust(fields: Fields) -> Fields:
    """Version 2 lacked some settings, which a pickle holds as attributes, and three results."""
    added = [] if "settings" in fields else ["estimators", "classes", "positive", "min_recall"]
    if "_blend" in fields:
        added += ["_evidence", "_drift_profile", "certificate_"]
    return dict.fromkeys(added) | fields


def _add_sublinear(fields: Fields) -> Fields:
    """Version 3 took no square roots of a text's values."""
    return fields | {"sublinear": False}


def _add_audit_seed(fields: Fields) -> Fields:
    """Version 4 ordered an audit by the labeled rows alone. One that was begun must go on."""
    if "_blend" not in fields:
        return fields
    seed, labeled = getattr(fields["_state"], "seed", 0), fields["_labeled"]
    return fields | {"_audit_seed": [seed, 4, len(labeled), int(labeled.sum())]}


def _add_shares(fields: Fields) -> Fields:
    """Version 4 reported the priors with no interval, or the labels' shares if those were near."""
    import numpy as np  # which `import dagefast` must not load

    shares, held_out = fields["priors"], fields.get("held_out")
    counts = np.bincount(held_out.classes, minlength=len(shares)) if held_out else np.zeros(1)
    if np.ptp(counts) > 1 and counts.all() and np.abs(counts / counts.sum() - shares).sum() < 0.24:
        shares = counts / counts.sum()
    return fields | {"shares": np.c_[shares, np.zeros_like(shares), np.ones_like(shares)]}


def _add_answers(fields: Fields) -> Fields:
    """Version 4 kept neither an audit's answers nor the classes' shares by them."""
    import numpy as np

    empty = dict.fromkeys(("classes", "answers", "predicted"), np.empty(0, np.int64))
    return fields | empty | {"shares": np.empty((0, 3))}


# By the version that a step starts from, and the class's tag.
_STEPS: dict[tuple[int, str], Callable[[Fields], Fields]] = {
    (1, "AutoLabeler"): _add_state,
    (1, "Committee"): _add_titles,
    (1, "Views"): _drop_repeated_view,
    (2, "AutoLabeler"): _add_trust,
    (3, "FeatureView"): _add_sublinear,
    (4, "Assessment"): _add_shares,
    (4, "AutoLabeler"): _add_audit_seed,
    (4, "Certificate"): _add_answers,
}


def migrate(tag: str, fields: Fields, version: int) -> Fields:
    """Return the fields of an object that was stored in `version`, as `VERSION` has them."""
    if version > VERSION:
        raise InputError(f"the model has format version {version}: it needs a newer dagefast")
    for start in range(version, VERSION):
        if step := _STEPS.get((start, tag)):
            fields = step(fields)
    return fields
