"""Small models that between them hold every stored class but the pretrained encoder's.

Run this file to write the model files and pickles of the newest format version into this folder.
Those of each older version were written by this file as it was then, and are never written again.
"""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast import DAGE, AutoLabeler, LabeledKFold, PGLearn, load
from dagefast.store.migrations import VERSION

ROWS = np.arange(48)
Y = np.where(ROWS < 12, np.array(["low", "high"])[ROWS % 2], "")


def new_rows(name, rows=ROWS[:4] + 100):
    wave = np.sin(np.outer(rows, np.arange(1, 26))) + (rows % 2)[:, None] * np.cos(np.arange(25))
    if name == "pglearn":
        return wave * (1 + rows % 5)[:, None]
    if name in ("plain", "large"):
        return wave[:, :4]
    if name.endswith("sparse"):
        words = (rows[:, None] * np.arange(1, 9)) % 13 + 9 * (rows % 2)[:, None]
        where = np.repeat(np.arange(len(rows)), 8), words.ravel()
        return sp.csr_array((np.ones(words.size), where), shape=(len(rows), 256))
    if name == "dage":
        return np.uint8(128 + 60 * wave).reshape(-1, 5, 5)
    table = pd.DataFrame(
        {
            "id": [f"r{row}" for row in rows],
            "size": [f"{value:.2f} kg".replace(".", ",") for value in wave[:, 0] + 3],
            "day": [f"{13 + row % 9}/02/2024" for row in rows],
            "site": np.array(["north", "south", "west"])[rows % 3],
            "note": [f"rather {('cold', 'warm')[row % 2]} at {row}" for row in rows],
        }
    )
    # Models before version 6 were fitted without these, and so pass them by.
    return table.assign(
        at=[f"2024-{1 + row % 5:02}-{1 + row % 27:02} {8 + 9 * (row % 2)}:30" for row in rows],
        page=[f"shop.example/{('coats', 'shorts')[row % 2]}/{row}" for row in rows],
    )


def _auto():
    """With the last round: a graph of all rows after a sample, a given graph, and a network."""
    recipe = replace(AutoLabeler._RECIPE, sample_rows=20)
    small_sample = patch.object(AutoLabeler, "_RECIPE", recipe)
    graph = sp.eye_array(48, k=2) + sp.eye_array(48, k=-2)
    with small_sample, patch("dagefast.auto.learners.network.DAGE", _tiny_dage):
        model = AutoLabeler(network=True, random_state=0)
        return model.fit(new_rows("auto", ROWS), Y, graph=graph)


def _large():
    """With the two networks that label the rows of a large fit."""
    small_sample = patch.object(
        AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, sample_rows=20)
    )
    with (
        small_sample,
        patch("dagefast.auto.stand_in._AFFORDED_VALUES", 0),
        patch("dagefast.auto.stand_in._WIDTHS", (16, 16)),
        patch("dagefast.auto.large_graph._WIDTHS", (16, 16)),
    ):
        return AutoLabeler(random_state=0).fit(new_rows("large", ROWS), Y)


def _plain():
    """With a decision for one class and a certificate, but for the files before version 3."""
    model = AutoLabeler(classes=["low", "high"], positive="high", random_state=0)
    rows = model.fit(new_rows("plain", ROWS), Y).audit_rows(30)
    model.certify(rows, Y[rows % 2], target=0.8)
    return model


def _tiny_dage(**settings):
    return DAGE(network="text", steps=20, anchors=8, **settings)


MODELS = {
    "auto": _auto,
    "plain": _plain,
    "large": _large,
    "sparse": lambda: AutoLabeler(random_state=0).fit(new_rows("sparse", ROWS), Y),
    "guessed-sparse": lambda: AutoLabeler(random_state=0).fit(
        new_rows("sparse", ROWS), Y, weak_labels=Y[(ROWS + (ROWS % 7 == 0)) % 2]
    ),
    "student": lambda: AutoLabeler(random_state=0).fit(new_rows("student", ROWS), Y).distill(),
    "pglearn": lambda: PGLearn(rounds=1, random_state=0).fit(new_rows("pglearn", ROWS), Y),
    "dage": lambda: _tiny_dage(random_state=0).fit(new_rows("dage", ROWS), Y),
}
SINCE = {
    "large": 8,
    "student": 8,
    "guessed-sparse": 8,
}  # the first format version of each, where that is not 1


def outputs(model, name):
    """What a model that was stored must still give."""
    result = {"proba": model.predict_proba(new_rows(name)).tolist()}
    if name == "student":
        return result | {"agreement": model.agreement_}
    result["transduction"] = model.transduction_.tolist()
    if isinstance(model, AutoLabeler):
        result |= {
            "accuracy": model.accuracy_,
            "summary": model.summary_,
            "weights": model.weights_,
        }
    return result


if __name__ == "__main__":
    here, expected = Path(__file__).parent, {}
    for name, fit in MODELS.items():
        if not (path := here / f"v{VERSION}-{name}.dagefast").exists():
            fit().save(path)
        expected[name] = outputs(load(path), name)
    (here / f"v{VERSION}.json").write_text(json.dumps(expected) + "\n")
    models = {name: fit() for name, fit in MODELS.items()}
    pickled = {name: (model, outputs(model, name)) for name, model in models.items()}
    unfitted = [AutoLabeler(network=False), PGLearn(k=3), DAGE(steps=7), LabeledKFold(3)]
    (here / f"v{VERSION}.pickle").write_bytes(pickle.dumps((pickled, unfitted)))
