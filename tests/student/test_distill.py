import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from safetensors.numpy import load_file
from sklearn.datasets import load_digits
from sklearn.inspection import permutation_importance

from dagefast import AutoLabeler, DagefastWarning, InputError, load
from dagefast.auto import distill
from dagefast.encode.pruning import Pruning
from tests.samples import citations
from tests.student.tables import customers, partly

NEW, TRUTH = customers(2000, seed=1)
quietly = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")


def tickets(n, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 2, n)
    words = [[f"{stem}{letter}" for letter in "abcdefghijkl"] for stem in ("card", "loan", "the")]
    texts = [" ".join([*rng.choice(words[k], 3), *rng.choice(words[2], 4)]) for k in truth]
    return texts, np.array(["card", "loan"])[truth]


def test_it_is_as_accurate_and_as_confident_as_the_ensemble(ensemble, student):
    assert student.classes_.tolist() == ensemble.classes_.tolist()
    assert student.score(NEW, TRUTH) > ensemble.score(NEW, TRUTH) - 0.01
    ours, theirs = student.predict_proba(NEW), ensemble.predict_proba(NEW)
    np.testing.assert_allclose(ours.sum(axis=1), 1)
    assert abs(ours.max(axis=1).mean() - theirs.max(axis=1).mean()) < 0.015
    agreement = np.mean(student.predict(NEW) == ensemble.predict(NEW))
    assert student.agreement_ == pytest.approx(agreement, abs=0.03)
    assert 0 <= student.regret_ < 0.01


def test_a_row_gets_the_same_result_in_any_batch_and_form(student):
    whole = student.predict_proba(NEW)
    np.testing.assert_array_equal(student.predict_proba(NEW[5:6]), whole[5:6])
    np.testing.assert_array_equal(student.predict_proba(NEW.iloc[5].to_dict()), whole[5:6])
    np.testing.assert_array_equal(student.predict_proba(NEW.iloc[:, ::-1]), whole)


def test_it_is_saved_and_pickled_whole(student, tmp_path):
    student.save(tmp_path / "small.dagefast")
    assert (tmp_path / "small.dagefast").stat().st_size < 100_000
    for other in (load(tmp_path / "small.dagefast"), pickle.loads(pickle.dumps(student))):
        np.testing.assert_array_equal(other.predict_proba(NEW), student.predict_proba(NEW))
        assert other.agreement_ == student.agreement_


def test_a_loaded_ensemble_gives_the_same_student_on_any_threads(ensemble, tmp_path, briefly):
    ensemble.save(tmp_path / "m")
    students = ensemble.distill(), load(tmp_path / "m").set_params(n_jobs=3).distill()
    np.testing.assert_array_equal(*(each.predict_proba(NEW) for each in students))


def test_scikit_learn_can_inspect_it_but_not_fit_it(student):
    found = permutation_importance(student, NEW[:25], TRUTH[:25], random_state=0)
    assert NEW.columns[found.importances_mean.argmax()] in ("age", "plan")
    with pytest.raises(InputError, match="distill"):
        student.fit(NEW, TRUTH)


@pytest.mark.parametrize("change", [{"age": 400.0}, {"income": 1e30}, {"latitude": -37.0}])
def test_it_is_not_confident_under_drift(student, change):
    with pytest.warns(DagefastWarning, match=f"unlike the training rows.*{next(iter(change))}"):
        proba = student.predict_proba(NEW.assign(**change))
    assert proba.max() < 0.45


def test_it_doubts_rows_whose_columns_no_longer_go_together():
    x, truth = load_digits(return_X_y=True)
    model = AutoLabeler(random_state=0).fit(
        x[:1400], np.where(np.arange(1400) < 150, truth[:1400], -1)
    )
    student, scrambled = model.distill(), np.random.default_rng(0).permuted(x[1400:], axis=0)
    assert student.score(x[1400:], truth[1400:]) > model.score(x[1400:], truth[1400:]) - 0.02
    assert student.predict_details(x[1400:]).novel.mean() < 0.2
    assert student.predict_details(scrambled).novel.mean() > 0.8


def test_a_row_without_evidence_is_a_guess(student):
    empty = {"age": np.nan, "plan": "", "income": None, "latitude": np.nan, "site": "unheard of"}
    prediction = student.predict_details(pd.DataFrame([empty, empty | {"age": 30.0}]))
    assert prediction.unreached.tolist() == [True, False]
    assert prediction.confidence[0] < 0.36


def test_it_keeps_the_decision_for_a_positive_class():
    (table, truth), settings = customers(900), {"positive": "middle", "min_recall": 0.97}
    model = AutoLabeler(random_state=0, **settings).fit(table, partly(truth, 120))
    student = model.distill()
    assert student.threshold_ == model.threshold_ < 0.4
    is_found = student.predict(NEW) == "middle"
    np.testing.assert_array_equal(is_found, student.predict_proba(NEW)[:, 2] >= model.threshold_)
    assert np.mean(is_found == (model.predict(NEW) == "middle")) > 0.96


@quietly
def test_its_file_has_no_row_and_nothing_that_few_rows_have(tmp_path, briefly):
    (table, truth), texts = customers(400), tickets(400)[0]
    table["note"] = [f"{text} {kind}" for text, kind in zip(texts, truth, strict=True)]
    table["bonus"] = 0.0
    table.loc[[3, 70, 150, 222], ["site", "bonus"]] = "Zanzibar", 81234.5
    table.loc[[3, 70, 150, 222], "note"] += " xylophone"
    table.loc[300:304, "site"] = "Quito"
    model = AutoLabeler(random_state=0).fit(table, partly(truth))
    model.save(tmp_path / "whole")
    model.distill().save(tmp_path / "small")
    whole, small = ((tmp_path / name).read_bytes().lower() for name in ("whole", "small"))
    for secret in (b"zanzibar", b"xylophone", b"*xylo*"):
        assert secret in whole
        assert secret not in small
    assert b"quito" in small
    for name, tensor in load_file(tmp_path / "small").items():
        assert len(table) not in tensor.shape, name
        assert not np.isclose(tensor.astype(float), 81234.5, rtol=1e-3).any()


@quietly
def test_texts_are_labeled_and_unknown_words_are_no_evidence():
    (texts, truth), (new, new_truth) = tickets(300), tickets(200, seed=1)
    student = AutoLabeler(random_state=0).fit(texts, partly(truth, 20)).distill()
    assert student.score(new, new_truth) > 0.98
    prediction = student.predict_details(["völlig fremde Wörter", ""])
    assert prediction.unreached.all()
    assert prediction.confidence.max() < 0.52


@quietly
def test_a_pruned_encoder_gives_the_features_that_the_student_learned_from():
    table = customers(200)[0].assign(note=tickets(200)[0])
    table["url"] = [f"shop.example/{('a', 'coats', 'hats')[i % 3]}/{i}" for i in range(200)]
    data = AutoLabeler().encode_training_data(table)
    assert {"parts", "text", "category"} < {column.kind for column in data.encoder.columns}
    pruning = Pruning.of(data.encoder, np.random.default_rng(0).random(data.x.shape[1]) < 0.6)
    want = pruning.encoder(table, False, "").x
    assert want.shape[1] < 0.8 * data.x.shape[1]
    np.testing.assert_allclose(pruning(data.x).toarray(), want.toarray(), atol=1e-12)


def checkerboard():
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 6, (1500, 2))
    truth = cells.sum(axis=1) % 2
    return cells + 0.1 * rng.normal(size=(1500, 2)), truth


@quietly
def test_it_tries_harder_and_then_refuses(monkeypatch):
    x, truth = checkerboard()
    model = AutoLabeler(random_state=0).fit(x, np.where(np.arange(1500) < 500, truth, -1))
    weak = distill.Effort(500, 20, (32,), good_enough=0.035)
    monkeypatch.setattr(distill, "_EFFORTS", (weak, distill._EFFORTS[0]))
    assert model.distill().score(x, truth) > 0.98
    monkeypatch.setattr(distill, "_EFFORTS", (weak, weak))
    with pytest.raises(InputError, match=r"no small network .* agrees with it on [456]\d\.\d%"):
        model.distill()


@quietly
def test_rows_that_repeat_are_not_held_against_the_student():
    table, truth = pd.DataFrame({"code": list("abcdefgh") * 50}), np.tile([0, 1, 1, 0], 100)
    student = (
        AutoLabeler(random_state=0).fit(table, np.where(table.index < 40, truth, -1)).distill()
    )
    assert student.agreement_ == student.score(table, truth) == 1


@quietly
def test_too_few_rows_are_refused():
    model = AutoLabeler().fit([[0.0], [0.1], [5.0], [5.1]], [0, 0, 1, 1])
    with pytest.raises(InputError, match="5 rows or more"):
        model.distill()


def test_a_student_of_a_model_with_a_graph_takes_no_edges(briefly):
    x, _, y, graph = citations()
    model = AutoLabeler(random_state=0).fit(sp.csr_array(x), y, graph=graph)
    with pytest.warns(DagefastWarning, match="takes no edges"):
        student = model.distill()
    with pytest.raises(InputError, match="takes no edges"):
        student.predict_details(x, graph)
