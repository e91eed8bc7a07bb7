"""`update`: other labels on the same rows."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dagefast import AutoLabeler, InputError, load
from dagefast.auto import fit as fitting
from dagefast.auto.learners import learned_graph, network
from dagefast.core.labeled import NO_FOLD
from tests.compatibility.kept import KEPT
from tests.samples import accuracy, citations, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")


def fit(x, y, *groups, graph=None, **settings):
    return AutoLabeler(random_state=0, **settings).fit(x, y, *groups, graph=graph)


def with_more(y, truth, count, seed=0):
    y = y.copy()
    added = np.random.default_rng(seed).permutation(np.flatnonzero(y < 0))[:count]
    y[added] = truth[added]
    return y


def spy(monkeypatch, module, name):
    """Return a list that gets the arguments of each call."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def assert_same(model, other, x):
    np.testing.assert_array_equal(model.label_distributions_, other.label_distributions_)
    np.testing.assert_array_equal(model.predict_proba(x), other.predict_proba(x))
    np.testing.assert_array_equal(model.classes_, other.classes_)
    np.testing.assert_array_equal(model.suggest(5), other.suggest(5))
    assert (model.summary_, model.search_) == (other.summary_, other.search_)


@pytest.fixture
def always_learns(monkeypatch):
    monkeypatch.setattr(learned_graph, "promises_gain", lambda problem: True)
    return spy(monkeypatch, learned_graph, "learn_graphs")


@pytest.fixture
def table():
    x, truth = clusters([0, 1, 2], size=100, width=3, spread=0.6)
    return x * [1, 10, 100], truth, hide_labels(truth, 10)


@pytest.mark.parametrize("change", ["more", "fewer", "corrected", "new class", "class gone"])
def test_where_nothing_was_learned_it_equals_a_fit_and_prepares_nothing(table, change, monkeypatch):
    x, truth, y = table
    first = np.where(y == 2, -1, y) if change == "new class" else y
    second = {
        "more": with_more(y, truth, 20),
        "fewer": np.where(np.arange(300) % 2, y, -1),
        "corrected": np.where(np.arange(300) == np.argmax(y == 0), 1, y),
        "new class": y,
        "class gone": np.where(y == 0, -1, y),
    }[change]
    model, fresh = fit(x, first), fit(x, second)
    prepared = spy(monkeypatch, fitting, "prepare")
    assert model.update(second) is model
    assert not prepared
    assert_same(model, fresh, x)


def test_it_follows_fresh_fits_and_learns_again_when_half_the_labels_are_new(always_learns):
    x, truth, y = digits(800, per_class=5)
    model, rounds_that_learned, gaps = fit(x, y), [], []
    for number in range(1, 7):
        always_learns.clear()
        model.update(y := with_more(y, truth, 20, seed=number))
        rounds_that_learned += [number] * len(always_learns)
        if number % 2:
            gaps.append(accuracy(model, truth, y) - accuracy(fit(x, y), truth, y))
    assert rounds_that_learned == [2, 5]  # at 90 and 150 labels
    assert abs(np.mean(gaps)) < 0.01


def test_a_new_class_learns_again(always_learns, table):
    x, _, y = table
    model = fit(x, y)
    y = np.where(np.arange(300) == np.argmax(y < 0), 3, y)
    assert_same(model.update(y), fit(x, y), x)
    assert len(always_learns) == 3


@pytest.mark.parametrize("grouped", [False, True])
def test_no_label_tests_a_graph_that_has_learned_from_it(
    always_learns, table, monkeypatch, grouped
):
    x, truth, y = table
    groups = np.arange(300) // (3 if grouped else 1)
    solved = spy(monkeypatch, fitting, "diagnose")
    model = fit(x, y, groups if grouped else None)
    taken_back = np.where(np.isin(np.arange(300), np.flatnonzero(y >= 0)[:4]), -1, y)
    model.update(taken_back).update(with_more(y, truth, 12))
    assert len(always_learns) == 1

    first, *_, last = (arguments[0].problem for arguments in solved)
    learned_in = dict(
        zip(groups[first.validation.labeled.indices], first.validation.folds, strict=True)
    )
    pairs = list(zip(groups[last.validation.labeled.indices], last.validation.folds, strict=True))
    assert all(learned_in.get(group, fold) == fold for group, fold in pairs)
    assert len({(group, int(fold)) for group, fold in pairs}) == len(dict(pairs))
    assert not (last.validation.folds == NO_FOLD).any()


def test_labels_that_mean_nothing_keep_an_estimate_of_chance(always_learns):
    rng, truth = np.random.default_rng(0), np.arange(320) % 2
    y, estimates = np.where(np.arange(320) < 120, truth, -1), []
    for x in rng.normal(size=(4, 320, 30)):
        estimates.append(fit(x, y).update(with_more(y, truth, 20)).accuracy_)
    assert len(always_learns) == 4
    assert np.mean(estimates) < 0.58


@pytest.mark.parametrize("how", ["file", "pickle", "copy"])
def test_a_stored_model_keeps_its_groups_and_graph_for_an_update(how, tmp_path):
    x, truth, y, graph = citations()
    groups, more = np.arange(len(y)) // 2, with_more(y, truth, 10)
    model = fit(x, y, groups, graph=graph)
    model.save(tmp_path / "m")
    stored = {
        "file": lambda: load(tmp_path / "m"),
        "pickle": lambda: pickle.loads(pickle.dumps(model)),
        "copy": lambda: copy.deepcopy(model),
    }[how]()
    assert_same(stored.update(more), fit(x, more, groups, graph=graph), x)


def test_many_rows_are_sampled_again_and_a_stored_model_of_them_says_why_it_cannot(
    table, monkeypatch
):
    x, truth, y = table
    monkeypatch.setattr(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, sample_rows=100))
    model, more = fit(x, y), with_more(y, truth, 10)
    with pytest.raises(InputError, match=r"has 300 rows in 3 classes.*call fit"):
        pickle.loads(pickle.dumps(model)).update(more)
    assert_same(model.update(more), fit(x, more), x)


def test_a_model_of_the_first_release_says_that_it_cannot():
    with pytest.raises(InputError, match="call fit"):
        load(KEPT / "v1-plain.dagefast").update(np.arange(48) % 2)


def test_the_networks_are_kept(table, monkeypatch):
    x, truth, y = table
    trained = spy(monkeypatch, network, "_train")
    model = fit(x, y, network=True, time_limit=1e-9).update(y := with_more(y, truth, 8))
    assert len(trained) == 5
    assert model.weights_["DAGE"] > 0
    assert model.accuracy_table_.held_out["all"] == 38
    with pytest.raises(InputError, match="trains a network"):
        copy.deepcopy(model).update(y)


def test_an_error_or_an_interrupt_leaves_the_model_as_it_was(table):
    x, truth, y = table
    model, same = fit(x, y), fit(x, y)
    for bad, message in (y[:-1], "300"), (np.full(300, -1), "label"), (y.clip(max=0), "class"):
        with pytest.raises(InputError, match=message):
            model.update(bad)

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.update(with_more(y, truth, 20), progress=interrupt)
    assert_same(model, same, x)


def test_it_needs_a_fit():
    with pytest.raises(ValueError, match="not fitted"):
        AutoLabeler().update([0, 1])


def test_changing_x_afterwards_does_not_change_an_update(table):
    x, truth, y = table
    more = with_more(y, truth, 20)
    want, model = fit(x, more), fit(changed := x.copy(), y)
    changed[:] = 0
    assert_same(model.update(more), want, x)


def test_a_text_column_that_was_left_out_counts_once_it_helps():
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 2
    fillers = [" ".join(f"n{i}" for i in rng.integers(100, size=5)) for _ in truth]
    topics = np.where(np.arange(600) < 30, "", np.array(["cold ice ", "warm sun "])[truth])
    x = pd.DataFrame({"size": truth + rng.normal(0, 1, 600), "note": np.char.add(topics, fillers)})
    x.loc[:29, "size"] = truth[:30] + rng.normal(0, 0.05, 30)
    few, many = (np.where(np.arange(600) < count, truth, -1) for count in (30, 300))
    with pytest.warns(UserWarning, match="'note' is left out"):
        model = fit(x, few, time_limit=1e-9)
    assert accuracy(model, truth, many) < 0.8
    assert accuracy(model.update(many), truth, many) > 0.9


def test_an_update_that_fails_on_a_warning_changes_nothing(monkeypatch):
    x, truth, y = digits(300)
    model = fit(x, y, time_limit=1e-9)
    before = copy.deepcopy(model)
    monkeypatch.setattr("dagefast.auto.fit.caveats", lambda *_: ["a finding"])
    with warnings.catch_warnings(action="error"), pytest.raises(Warning, match="a finding"):
        model.update(with_more(y, truth, 30))
    assert_same(model, before, x)


def test_rows_that_were_overwritten_after_the_fit_change_no_result():
    x, _, y = digits(300)
    x = np.ascontiguousarray(x, np.float32)
    model, other = (fit(rows, y, time_limit=1e-9) for rows in (x, x.copy()))
    x[:] = 0
    assert str(model.explain([50, 60])) == str(other.explain([50, 60]))


def test_predict_during_an_update_gives_the_old_model_or_the_new_one():
    x, _, y = digits()
    model, renamed = fit(x, y), np.where((y >= 0) & (y < 5), y + 10, -1)
    old, seen = model.predict(x[:50]), []
    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(model.update, renamed)
        while not updating.done():
            seen.append(model.predict(x[:50]))
        new = updating.result().predict(x[:50])
    assert seen
    assert all(np.array_equal(each, old) or np.array_equal(each, new) for each in seen)
    assert new.min() >= 10
