"""The list of classes, and labeling by their names, with a text model that counts letters."""

import numpy as np
import pandas as pd
import pytest

from dagefast import AutoLabeler, DagefastWarning, InputError, load
from dagefast.encode.embedder import Embedder
from tests.samples import clusters, hide_labels

TOPICS = {
    "billing": "bill bills billed",
    "login": "login logon logs",
    "shipping": "ship shops ships",
}
TRUTH = np.array(list(TOPICS), dtype=object)[np.arange(150) % 3]


@pytest.fixture
def texts(monkeypatch):
    def embed(self, items, *_):
        counts = [[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in items]
        return np.float32(counts) / np.linalg.norm(counts, axis=1, keepdims=True).clip(1), {}

    monkeypatch.setattr(Embedder, "from_name", lambda *_: Embedder("letters", "0", "text", 26))
    monkeypatch.setattr(Embedder, "__call__", lambda *a: (np.float32(embed(*a)[0]), {}))
    rng = np.random.default_rng(0)
    noise = ("".join(rng.choice(list("acfjkqruvwxyz"), 5)) for _ in TRUTH)
    topical = (" ".join(rng.choice(TOPICS[name].split(), 2)) for name in TRUTH)
    return pd.DataFrame({"text": [" ".join(pair) for pair in zip(topical, noise, strict=True)]})


def labeler(classes=tuple(TOPICS), **settings):
    return AutoLabeler(classes=classes, random_state=0, time_limit=1e-9, **settings)


@pytest.mark.filterwarnings("ignore:.*rows are unreached")
def test_the_names_alone_label_the_rows_and_count_for_no_estimate(texts, tmp_path):
    model = labeler(embed="letters").fit(texts, y := np.full(150, None))
    assert np.mean(model.transduction_ == TRUTH) > 0.9
    assert np.mean(model.predict(texts[::7]) == TRUTH[::7]) > 0.9
    assert np.isnan(model.accuracy_)
    assert len(model.labeled_indices_) == model.class_report_.held_out.sum() == 0
    assert model.label_distributions_.max() < 1
    assert model.explain([0]).labeled_rows[0] == []
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict(texts[:9]), model.predict(texts[:9]))

    rows = model.suggest(4)
    y[rows] = TRUTH[rows]
    assert model.update(y).class_report_.held_out.sum() == 4


@pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
def test_misleading_names_fade_as_labels_come(texts):
    swapped = np.roll(TRUTH, 1)
    model = labeler(embed="letters").fit(texts, None)
    first = model.weights_["the classes' names"]
    model.update(np.where(np.arange(150) < 24, swapped, None))
    assert np.mean(model.transduction_ == swapped) > 0.9
    assert model.weights_["the classes' names"] < first / 2


@pytest.mark.filterwarnings("ignore:.*rows are unreached")
def test_a_description_says_what_a_name_does_not(texts):
    model = labeler(dict(zip([1, 2, 3], TOPICS.values(), strict=True)), embed="letters")
    assert np.mean(model.fit(texts, None).transduction_ == np.arange(150) % 3 + 1) > 0.9


def test_an_empty_text_has_no_evidence_though_it_is_embedded(texts):
    texts.loc[7, "text"] = " "
    with pytest.warns(DagefastWarning, match="unreached"):
        assert labeler(embed="letters").fit(texts, None).unreached_[7]


@pytest.mark.filterwarnings("ignore:.*rows are unreached")
def test_without_a_text_model_a_class_needs_a_label():
    x, codes = clusters([0, 1])
    y = np.array(["billing", "login", None], dtype=object)[hide_labels(codes, 5)]
    with pytest.warns(DagefastWarning, match=r"no row gets them \('shipping'\)"):
        assert labeler().fit(x, y).classes_.tolist() == ["billing", "login"]
    with pytest.raises(InputError, match=r"no row has a label.*text model"):
        labeler().fit(x, [None] * 80)
    y[3] = "logn"
    with pytest.raises(InputError, match=r"'logn' of row 3 is not among.*nearest is 'login'"):
        labeler().fit(x, y)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("ab", "must be a list"),
        (["a"], "at least two"),
        (["a", "b", "a"], "'a' twice"),
        (["a", ""], "means no label"),
        ([-1, 1], "means no label"),
        ({"a": 1, "b": 2}, "description must be a text"),
    ],
)
def test_a_bad_list_is_refused(classes, message):
    with pytest.raises(InputError, match=message):
        labeler(classes).fit(np.eye(4), ["a", "b", None, None])
