import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.exceptions import NotFittedError

from dagefast import DAGE, AutoLabeler, InputError, PGLearn, load
from dagefast.store import migrations, objects, schema, tensor_file
from tests.compatibility.kept import KEPT, VERSIONS, assert_same_outputs
from tests.compatibility.models.make import MODELS, SINCE, Y, new_rows, outputs
from tests.samples import citations, digits

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")


def stored_names(node):
    """Yield each tag in a model's tree, with its fields' names."""
    if isinstance(node, dict) and "class" in node:
        yield node["class"], frozenset(node["fields"])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from stored_names(child)


@pytest.mark.parametrize(
    ("version", "name"), [(v, n) for v in VERSIONS for n in MODELS if v >= SINCE.get(n, 1)]
)
def test_a_file_of_each_format_version_opens_whole(version, name):
    model = load(KEPT / f"v{version}-{name}.dagefast")
    want = json.loads((KEPT / f"v{version}.json").read_text())[name]
    assert_same_outputs(outputs(model, name), want)
    assert name == "student" or len(set(model.suggest(3))) == 3


@pytest.mark.parametrize("version", [1, VERSIONS[-1]])
def test_a_model_loads_and_predicts_without_the_code_that_trains(python, version):
    script = f"""
import sys
from dagefast import load
load("{KEPT}/v{version}-plain.dagefast").predict([[0, 0, 0, 0]])
print(*sys.modules)
"""
    modules = python("-c", script).stdout.split()
    of_auto = {name.split(".")[2] for name in modules if name.startswith("dagefast.auto.")}
    assert of_auto == {"estimator", "explain", "settings", "student"}
    assert not {"dagefast.dage", "dagefast.pglearn", "sklearn.tree"} & set(modules)


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_an_older_model_is_updated_as_a_new_one_is(version):
    model = load(KEPT / f"v{version}-sparse.dagefast").update(Y)
    want = MODELS["sparse"]().label_distributions_
    np.testing.assert_allclose(model.label_distributions_, want, atol=1e-3)


@pytest.mark.parametrize("kind", ["counts", "words", "embeddings"])
def test_a_file_holds_the_rows_once_and_gives_the_same_model(tmp_path, kind):
    rng = np.random.default_rng(0)
    x = {
        "counts": lambda: rng.poisson(0.2, (1500, 400)),
        "words": lambda: sp.random_array((1500, 6000), density=0.02, rng=rng).tocsr(),
        "embeddings": lambda: rng.normal(size=(1500, 400)),
    }[kind]()
    y = np.where(np.arange(1500) < 20, np.arange(1500) % 2, -1)
    model = AutoLabeler(time_limit=1e-9, random_state=0).fit(x, y)
    model.save(tmp_path / "m")
    tensors = load_file(tmp_path / "m")
    once = min(4 * np.prod(x.shape), 6 * (x != 0).sum())
    assert sum(tensor.nbytes for tensor in tensors.values()) < once + 1.3e6
    loaded = load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(x[:99]), model.predict_proba(x[:99]))
    np.testing.assert_array_equal(loaded.suggest(5), model.suggest(5))


def test_every_stored_class_is_written_as_the_newest_kept_files_have_it():
    """A change of a tag or a field needs a new version, with its own kept files."""
    fields = {"name": "a/b", "revision": "c", "medium": "text", "width": 8, "own_pooling": True}
    fields |= {"bfloat16": True}
    embedder = {"number": 0, "class": "Embedder", "fields": fields}
    assert objects.flatten(objects.rebuild(embedder, {}, 1, {}))[0] == embedder
    kept, written = set(), set()
    for path in KEPT.glob(f"v{VERSIONS[-1]}-*.dagefast"):
        kept |= set(stored_names(tensor_file.read(path, "model", VERSIONS[-1]).content))
        written |= set(stored_names(objects.flatten(load(path))[0]))
    assert written == kept
    allowed = {cls.__name__ for cls in schema.IN_MODEL_FILES}
    assert allowed == {"Embedder", *(tag for tag, _ in kept)}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_fitted_one(tmp_path, monkeypatch, name):
    model = MODELS[name]()
    model.save(tmp_path / "m.dagefast")
    monkeypatch.setattr(pickle, "Unpickler", None)
    loaded = load(tmp_path / "m.dagefast")
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(
        loaded.predict_proba(new_rows(name)), model.predict_proba(new_rows(name))
    )
    if name != "student":
        np.testing.assert_array_equal(loaded.label_distributions_, model.label_distributions_)
    assert loaded.classes_.dtype == model.classes_.dtype
    # A file keeps no strides, and a product rounds differently with others.
    assert all(t.is_contiguous() for t in objects.flatten(model)[1].values() if t.ndim == 2)


def test_sparse_rows_and_settings_of_any_type_are_kept(tmp_path):
    x, _, y, _ = citations()
    settings = {"priors": pd.Series([1, 2, 1]), "random_state": np.random.RandomState(0)}
    for model in (DAGE(steps=5, **settings), AutoLabeler(time_limit=1e-9, **settings)):
        model.fit(x, y).save(tmp_path / "m")
        np.testing.assert_array_equal(load(tmp_path / "m").predict_proba(x), model.predict_proba(x))
        assert load(tmp_path / "m").priors == {0: 1, 1: 2, 2: 1}


def test_a_backbone_of_your_own_is_asked_for(tmp_path):
    x, _, y = digits(100)
    model = DAGE(backbone=torch.nn.Linear(64, 8), steps=5, random_state=0).fit(x, y)
    model.save(path := tmp_path / "m")
    loaded = load(path, backbone=torch.nn.Linear(64, 8))
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    with pytest.raises(InputError, match="backbone="):
        load(path)
    with pytest.raises(InputError, match="do not fit the backbone"):
        load(path, backbone=torch.nn.Linear(64, 9))


def test_columns_are_matched_by_name_and_new_categories_are_no_error():
    model, rows = load(KEPT / "v1-auto.dagefast"), new_rows("auto")
    shuffled = rows.iloc[:, ::-1].rename(columns=str.upper).assign(more=1).drop(columns="ID")
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(rows))
    assert np.isfinite(model.predict_proba(rows.assign(site="Mars", note="???"))).all()
    with pytest.raises(InputError, match="needs the column 'size'"):
        model.predict(rows.drop(columns="size"))


@given(st.data())
def test_a_cut_or_altered_file_is_refused(tmp_path, data):
    whole = (KEPT / "v1-pglearn.dagefast").read_bytes()
    at, bit = data.draw(st.integers(0, len(whole) - 1)), 1 << data.draw(st.integers(0, 7))
    for content in (whole[:at], whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(InputError, match=r"cut short|damaged|no dagefast model|newer"):
            load(tmp_path / "m")


def test_a_newer_file_and_a_strange_class_are_refused(tmp_path):
    with safe_open(source := KEPT / "v1-pglearn.dagefast", "pt") as file:
        save_file(load_file(source), tmp_path / "m", file.metadata() | {"version": "99"})
    with pytest.raises(InputError, match="version 99: it needs a newer dagefast"):
        load(tmp_path / "m")
    for tag in ("pathlib.Path", "TextNetwork"):  # the latter is a tag of pickles alone
        strange = {"number": 0, "class": tag, "fields": {}}
        tensor_file.write(tmp_path / "m", "model", 1, {"model": strange}, {})
        with pytest.raises(InputError, match=f"'{tag}', which is no part of a model"):
            load(tmp_path / "m")
    with pytest.raises(NotFittedError, match="not fitted"):
        PGLearn().save(tmp_path / "m")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
KEYS = st.integers() | st.sampled_from(["tuple", "dict", "same", "number", "class"])


@given(
    st.recursive(
        SCALARS, lambda s: st.lists(s) | st.tuples(s, s) | st.dictionaries(KEYS, s), max_leaves=8
    )
)
def test_plain_values_come_back_as_they_were(value):
    root, tensors = objects.flatten(value)
    assert repr(
        objects.rebuild(json.loads(json.dumps(root)), tensors, migrations.VERSION, {})
    ) == repr(value)
