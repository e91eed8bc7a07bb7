"""Estimates, flags and suggestions."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from dagefast import AutoLabeler
from dagefast.auto.learners import learned_graph
from dagefast.core.labeled import LabeledSet
from dagefast.diagnostics import leakage
from dagefast.diagnostics.accuracy import ValidationSet, wilson
from dagefast.diagnostics.calibration import TemperatureScaling
from dagefast.diagnostics.leakage import leakage_search
from dagefast.pglearn.objective import ValidationSplit
from tests.samples import accuracy, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are unreached")


def fit(x, y, groups=None):
    return AutoLabeler(random_state=0, time_limit=1e-9).fit(x, y, groups)


def test_the_estimate_and_the_confidences_come_true_on_overlapping_classes():
    x, truth = clusters([0, 0.7, 1.4], size=400, width=4, spread=1)
    model = fit(x, y := hide_labels(truth, 60))
    low, high = model.accuracy_interval_
    assert low < (got := accuracy(model, truth, y)) < high < low + 0.2
    assert low < model.accuracy_ < high
    confidence, is_right = model.label_distributions_.max(1), model.transduction_ == truth
    assert confidence[y < 0].mean() == pytest.approx(got, abs=0.07)
    kept, row = (y < 0) & (confidence >= 0.7), model.coverage().set_index("min_confidence").loc[0.7]
    assert row.rows == kept.sum()
    assert row.expected_error == pytest.approx(1 - is_right[kept].mean(), abs=0.08)
    table = model.accuracy_table_
    assert table.held_out.tolist() == [180, 60, 60, 60]
    assert table.accuracy[1] < min(table.accuracy[0], table.accuracy[2])  # it has two neighbours
    second, proba = model.runners_up()
    assert (second[(model.transduction_ == 0) & (confidence < 0.8), 0] == 1).mean() > 0.9
    assert (proba[:, 0] <= confidence).all()


def test_labels_that_mean_nothing_get_an_estimate_of_chance(monkeypatch):
    monkeypatch.setattr(learned_graph, "promises_gain", lambda problem: True)
    # A long search, which fits the noise.
    longer = replace(AutoLabeler._RECIPE, search_steps=12, search_learning_rate=0.15)
    monkeypatch.setattr(AutoLabeler, "_RECIPE", longer)
    rng, y = np.random.default_rng(0), np.r_[np.arange(120) % 2, np.full(200, -1)]
    models = [AutoLabeler(random_state=0).fit(x, y) for x in rng.normal(size=(4, 320, 30))]
    assert np.mean([model.accuracy_ for model in models]) < 0.58
    assert np.mean([model.search_[0]["held_out_accuracy"] for model in models]) > 0.62


def test_it_says_when_the_unlabeled_rows_helped():
    angle, truth = np.linspace(0, 4 * np.pi, 1200), np.arange(1200) % 2
    radius = (2 + angle) * (2 * truth - 1)
    model = fit(np.c_[radius * np.cos(angle), radius * np.sin(angle)], hide_labels(truth, 15))
    assert model.unlabeled_helped_
    assert model.accuracy_table_.labels_alone["all"] < model.accuracy_ - 0.1
    assert "the unlabeled rows helped" in model.summary_


def test_subjects_are_held_out_together_even_if_they_are_not_named():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(60), 10)
    x, truth = rng.normal(size=(60, 12))[subject] + rng.normal(0, 0.1, (600, 12)), subject % 2
    y = np.where((subject < 30) & (np.arange(600) % 10 < 4), truth, -1)
    with pytest.warns(UserWarning, match="near-duplicate.*groups="):
        untold = fit(x, y)
    for low, high in (untold.accuracy_interval_, fit(x, y, subject).accuracy_interval_):
        assert low < 0.5 < high < 0.8


def test_the_search_holds_a_group_out_in_all_its_classes():
    groups = torch.arange(32) // 4
    labeled = LabeledSet(torch.arange(32), torch.arange(32) % 2, 2, groups=groups)
    split = ValidationSplit.draw(labeled, 4, np.random.default_rng(0))
    is_used = split.column_weights.flatten(1)[:, split.source_columns] > 0
    assert len(is_used) == 32
    assert not is_used[groups[:, None] == groups].any()
    assert is_used.sum(1).tolist() == [24] * 32


def test_a_class_without_a_label_is_flagged_listed_and_suggested_first():
    x, truth, _ = digits(1200)
    x, truth, new, is_zero = x[:900], truth[:900], x[900:], truth[900:] == 0
    model = fit(x, np.where(truth == 0, -1, hide_labels(truth, 8)))
    assert (
        np.mean(model.novelty_[truth == 0] > 1) > 0.8 > 10 * np.mean(model.novelty_[truth > 0] > 1)
    )
    assert np.mean(truth[model.unfamiliar_clusters_[0]] == 0) > 0.9
    assert truth[model.suggest(1)[0]] == 0
    novelty = model.novelty(new)
    assert np.median(novelty[is_zero]) > 1 > np.quantile(novelty[~is_zero], 0.9)
    assert model.predict_proba(new[is_zero]).max(1).mean() < 0.5
    assert (model.novelty(np.random.default_rng(0).uniform(0, 16, (5, 64))) > 1).all()


def test_flipped_labels_are_kept_and_listed():
    x, truth = clusters([0, 1, 2], spread=0.15)
    y = hide_labels(truth, 12)
    flipped = np.flatnonzero(y >= 0)[[3, 20]]
    y[flipped] = (y[flipped] + 2) % 3
    model = fit(x, y)
    assert set(model.suspect_labels_[:2]) == set(flipped)
    assert len(model.suspect_labels_) < 5
    np.testing.assert_array_equal(model.transduction_[flipped], y[flipped])


def test_suggestions_are_distinct_unlabeled_and_spread_also_without_any_label():
    x, truth = clusters(range(6), size=30)
    x, truth = np.repeat(x, 2, axis=0), np.repeat(truth, 2)
    first = AutoLabeler(random_state=0).suggest(6, x)
    assert sorted(truth[first]) == list(range(6))
    model = fit(x, y := hide_labels(truth, 2))
    assert model.suggest(4).tolist() == model.suggest(9)[:4].tolist()
    assert len(np.unique(x[model.suggest(30)], axis=0)) == 30
    assert sorted(model.suggest(10_000)) == np.flatnonzero(y < 0).tolist()
    with pytest.raises(ValueError, match="X="):
        AutoLabeler().suggest(3)


@pytest.mark.parametrize(
    ("planted", "found"),
    [
        (lambda y, a: {"code": np.array(["u", "v", "w"])[y]}, [("code",)]),
        (lambda y, a: {"fee": 10 * y + a / 5}, [("fee",)]),
        (lambda y, a: {"p": a, "q": (y + a) % 3}, [("p", "q")]),
        (lambda y, a: {"is_0": y == 0, "is_1": y == 1}, [("is_0", "is_1")]),
        (lambda y, a: {"hint": y + a}, []),
    ],
)
def test_columns_that_give_the_label_away(planted, found):
    rng = np.random.default_rng(0)
    y, a = rng.integers(3, size=(2, 90))
    frame = pd.DataFrame(rng.normal(size=(90, 8)), columns=list("abcdefgh")).assign(**planted(y, a))
    assert leakage_search(AutoLabeler().encode_training_data(frame), np.arange(90), y)() == found


def test_calibration_finds_a_known_temperature():
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 6, (3000, 4)))
    draws = torch.Generator().manual_seed(0)
    classes = torch.multinomial((logits / 3).softmax(1), 1, generator=draws)[:, 0]
    fitted = TemperatureScaling.fit(logits.new_zeros(4), logits, classes, logits.new_ones(3000))
    assert fitted.inverse_temperature == pytest.approx(1 / 3, rel=0.2)
    assert torch.equal(fitted(logits).argmax(1), logits.argmax(1))


def test_an_interval_counts_subjects_whose_errors_come_together():
    assert wilson(0.8, 50) == pytest.approx((0.692, 0.877), abs=1e-3)
    subject, priors = np.arange(100) // 10, np.array([0.5, 0.5])
    assert ValidationSet.from_labels(subject % 2, None, priors).effective_sample_size(
        subject < 7
    ) == pytest.approx(100)
    assert ValidationSet.from_labels(subject % 2, subject, priors).effective_sample_size(
        subject < 7
    ) == pytest.approx(10)


def test_a_diagnostic_is_computed_once_when_it_is_read_and_from_the_rows_of_the_fit(monkeypatch):
    calls, search = [], leakage._find_leakage
    monkeypatch.setattr(leakage, "_find_leakage", lambda *a: calls.append(1) or search(*a))
    truth = np.arange(300) % 3
    x = np.c_[np.random.default_rng(0).normal(size=(300, 4)), truth]
    y = np.where(np.arange(300) < 90, truth, -1)
    read, unread = (AutoLabeler(random_state=0).fit(x, y) for _ in range(2))
    read.predict(x)
    assert not calls
    want = read.giveaways_, read.giveaways_, read.summary_
    assert (len(calls), len(want[0])) == (1, 1)

    x[:] = 0
    for model in (pickle.loads(pickle.dumps(unread)), unread):
        assert (model.giveaways_, model.summary_) == want[1:]
