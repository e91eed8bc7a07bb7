import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp

from dagefast import AutoLabeler, DagefastWarning, InputError
from dagefast.encode.embedder import Embedder
from tests.student.tables import customers, partly

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")

WITHOUT_US = """
import pickle, sys
sys.modules.update(dict.fromkeys(["torch", "dagefast", "onnx", "pandas", "sklearn"]))
import onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
outputs = session.run(["label", "probabilities"], pickle.load(sys.stdin.buffer))
sys.stdout.buffer.write(pickle.dumps(outputs))
"""


def columns_of(table, dtype=np.float32):
    return {
        name: cells.to_numpy(dtype)[:, None]
        if cells.dtype.kind in "fib"
        else cells.fillna("").to_numpy(object)[:, None]
        for name, cells in table.items()
    }


def assert_same(student, x, inputs, folder):
    student.to_onnx(folder / "m.onnx")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    labels, proba = session.run(["label", "probabilities"], inputs)
    np.testing.assert_allclose(proba, student.predict_proba(x), atol=1e-4)
    assert labels.tolist() == student.predict(x).tolist()
    return session


def distilled(x, truth, **settings):
    return AutoLabeler(random_state=0, **settings).fit(x, partly(truth)).distill()


def test_it_runs_without_torch_or_dagefast(student, tmp_path):
    table = customers(300, seed=1)[0]
    table.loc[:9, "plan"] = ["unseen", "", None, "BASIC", "basic ", "Plus", "?", "0", "plus", "x"]
    table.loc[10:12, "site"] = ["7.0", "North", "8"]
    table.loc[5:20, "age"] = np.nan
    table.loc[30] = [np.nan, "", np.nan, np.nan, "unseen"]
    table.loc[31:32, "age"] = 1e30, 90
    student.to_onnx(tmp_path / "m.onnx")
    command = [sys.executable, "-c", WITHOUT_US, tmp_path / "m.onnx"]
    printed = subprocess.check_output(command, input=pickle.dumps(columns_of(table)), cwd=tmp_path)
    labels, proba = pickle.loads(printed)
    np.testing.assert_allclose(proba, student.predict_proba(table), atol=1e-4)
    assert labels.tolist() == student.predict(table).tolist()


def test_the_inputs_are_the_columns_and_take_one_row_or_none(student, tmp_path):
    table = customers(1)[0]
    session = assert_same(student, table, columns_of(table), tmp_path)
    kinds = ["float", "string", "float", "float", "string"]
    assert [(each.name, each.type, each.shape) for each in session.get_inputs()] == [
        (name, f"tensor({kind})", ["rows", 1]) for name, kind in zip(table, kinds, strict=True)
    ]
    assert [each.shape for each in session.run(None, columns_of(table[:0]))] == [(0,), (0, 3)]


@pytest.mark.parametrize("kind", ["embeddings", "amounts", "counts", "images", "indicators"])
def test_an_array_is_the_input_x(kind, tmp_path, briefly):
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    rates = rng.random((3, 400))[truth]
    x = {
        "embeddings": lambda: np.where(rates < 0.01, np.nan, rates + rng.normal(size=rates.shape)),
        "amounts": lambda: rng.poisson(rates * rng.lognormal(0, 2, 400)),
        "counts": lambda: sp.csr_array(rng.poisson(0.3 * rates**6)),
        "images": lambda: np.uint8(200 * rates * rng.random(rates.shape)).reshape(-1, 20, 20),
        "indicators": lambda: rng.random((300, 60)) < 0.2 * rates[:, :60],
    }[kind]()
    student, dense = distilled(x, truth), np.float32(x.toarray() if sp.issparse(x) else x)
    dense[0] = 0
    assert_same(student, dense, {"X": dense}, tmp_path)
    np.testing.assert_allclose(
        student.predict_proba(x[1:]), student.predict_proba(dense[1:]), atol=1e-6
    )


def test_vectors_beside_columns_and_a_decision(tmp_path, briefly):
    table, truth = customers(300)
    vectors = np.random.default_rng(0).normal(size=(300, 40)) + (truth == "low")[:, None]
    with_vectors = table.assign(vector=list(vectors)).iloc[:, [1, 0, 5, 2, 4]]
    student = distilled(with_vectors, truth == "low", positive=True, min_recall=0.99)
    inputs = columns_of(table.drop(columns="latitude")) | {"vector": np.float32(vectors)}
    assert_same(student, with_vectors, inputs, tmp_path)


def test_a_column_that_float32_would_blur_makes_the_numbers_doubles(tmp_path, briefly):
    table, truth = customers(300)
    table["age"] += 1e9
    assert_same(distilled(table, truth), table, columns_of(table, np.float64), tmp_path)


def test_a_pretrained_encoder_s_embedding_is_the_input(tmp_path, monkeypatch, briefly):
    vectors = np.random.default_rng(0).normal(size=(300, 32)) + (np.arange(300) % 2)[:, None]
    unit = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    texts, embedder = [f"text number {i}" for i in range(300)], Embedder("a/b", "c", "text", 32)
    monkeypatch.setattr(Embedder, "from_name", lambda *_: replace(embedder))
    monkeypatch.setattr(
        Embedder, "__call__", lambda _, items, *__: (unit[list(map(texts.index, items))], {})
    )
    for x, name in ((texts, "X"), (pd.DataFrame({"question": texts}), "question")):
        student = distilled(x, np.arange(300) % 2, embed="a/b")
        session = assert_same(student, x, {name: np.float32(vectors)}, tmp_path)
        assert session.get_modelmeta().custom_metadata_map["embedding"] == "a/b"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("opened", lambda truth: pd.date_range("2024-01-01", periods=len(truth))),
        ("remark", lambda truth: [f"rather {kind} at {i}" for i, kind in enumerate(truth)]),
        ("page", lambda truth: [f"shop.example/{kind}/{i}" for i, kind in enumerate(truth)]),
        ("label", lambda truth: np.cos(np.arange(len(truth)))),
    ],
)
def test_a_column_that_onnx_cannot_take_is_refused_by_name(name, cells, tmp_path, briefly):
    table, truth = customers(300)
    student = distilled(table.assign(**{name: cells(truth)}), truth)
    with pytest.raises(InputError, match=f"ONNX .* '{name}'"):
        student.to_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_numbers_that_were_typed_with_a_unit_are_named(tmp_path, briefly):
    table, truth = customers(300)
    student = distilled(table.assign(age=[f"{age:.1f} kg" for age in table.age]), truth)
    with pytest.warns(DagefastWarning, match="takes 'age' as plain numbers"):
        student.to_onnx(tmp_path / "m.onnx")
