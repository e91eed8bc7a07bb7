"""Labels that are no classes, and classes that only look so."""

import numpy as np
import pandas as pd
import pytest

from dagefast import AutoLabeler, InputError, PGLearn
from dagefast.core.labels import require_classes
from tests.command import QUICK, dagefast

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
PRICES = RNG.lognormal(5, 1, 60)
TAGS = ["joy", "love", "joy,love", "anger", "anger,joy", "love,anger"] * 10
REFUSED = {
    "prices": (PRICES.round(2).tolist(), "measurements"),
    "prices as text": ([f"${price:,.2f}" for price in PRICES], "measurements"),
    "whole prices": ((1000 * PRICES).astype(int).tolist(), "measurements"),
    "tags": (TAGS, "lists of tags"),
    "tags with #": ([each.replace(",", "#") for each in TAGS], "lists of tags"),
}


def padded(labels):
    return np.array([*labels, *[None] * (len(X) - len(labels))], dtype=object)


@pytest.mark.parametrize(("labels", "name"), REFUSED.values(), ids=REFUSED)
def test_measurements_and_tags_are_refused_by_name(labels, name, tmp_path):
    for model in (AutoLabeler(), PGLearn()):
        with pytest.raises(InputError, match=name):
            model.fit(X, padded(labels))
    pd.DataFrame(X).add_prefix("x").assign(y=padded(labels)).to_csv(tmp_path / "t.csv", index=False)
    flags = "--label", "y", "--out", tmp_path / "run", *QUICK
    assert name in dagefast("train", tmp_path / "t.csv", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (RNG.integers(1, 101, 50).tolist(), None),
        (["Adult, male", "Adult, female", "Child, male", "Child, female"] * 5, None),
        (TAGS, sorted(set(TAGS))),
    ],
    ids=["codes of many classes", "commas in names", "declared"],
)
def test_classes_that_only_look_so_are_fitted_without_a_librarys_warning(labels, classes, recwarn):
    model = AutoLabeler(classes=classes, time_limit=1e-9, random_state=0).fit(X, padded(labels))
    assert set(model.classes_) == set(labels)
    assert {each.category.__name__ for each in recwarn} <= {"DagefastWarning"}


@pytest.mark.parametrize("form", ["{}.250,75", "{} 250,75", "{}\u00a0250,75 €", "{}'250.75"])
def test_prices_with_grouped_thousands_are_measurements_too(form):
    with pytest.raises(InputError, match="look like measurements"):
        require_classes({form.format(number): 1 for number in range(1, 30)}, "")
