"""That the ensemble follows the evidence, and that the evidence is honest."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.datasets import make_circles
from sklearn.utils import shuffle

from dagefast import AutoLabeler
from dagefast.auto import fit as fitting
from dagefast.auto.learners import learned_graph
from dagefast.auto.stacking import Scores, disagreement, fit_weights
from dagefast.core.labeled import LabeledSet, assign_folds
from dagefast.diagnostics.shares import shifted_priors
from dagefast.model.ensemble import Member
from tests.samples import accuracy, citations, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are unreached")


def fit(x, y, **settings):
    return AutoLabeler(random_state=0, **settings).fit(x, y)


def weight_of(model, *words):
    return sum(w for title, w in model.weights_.items() if any(word in title for word in words))


def test_rings_need_a_graph_and_wide_blobs_a_mixture():
    x, truth = make_circles(500, noise=0.04, factor=0.5, random_state=0)
    rings = fit(x, y := hide_labels(truth, 6))
    assert accuracy(rings, truth, y) > 0.98
    x, truth = clusters([0, 0.25], size=300, width=200, spread=1)
    blobs = fit(x, y := hide_labels(truth, 12))
    assert accuracy(blobs, truth, y) > 0.87
    assert weight_of(blobs, "mixture") > 2 * weight_of(rings, "mixture")


def test_a_table_in_which_one_column_counts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 10)) * 10.0 ** rng.uniform(-3, 3, 10)
    truth = np.int64(x[:, 0] > 0)
    assert accuracy(fit(x, y := hide_labels(truth, 15)), truth, y) > 0.9


def test_new_rows_are_labeled_about_as_well_as_the_fitted_ones():
    x, truth = shuffle(*digits(900)[:2], random_state=0)  # as stored, even rows have other digits
    model = fit(x[::2], y := hide_labels(truth[::2], 3))
    assert model.score(x[1::2], truth[1::2]) > accuracy(model, truth[::2], y) - 0.06 > 0.8
    assert np.mean(model.predict(x[::2]) == model.transduction_) > 0.95


def test_held_out_labels_have_taught_no_learner(monkeypatch):
    """With labels that mean nothing, a leak would show as held-out accuracy."""
    solutions, diagnose = [], fitting.diagnose
    monkeypatch.setattr(learned_graph, "promises_gain", lambda problem: True)
    monkeypatch.setattr(fitting, "diagnose", lambda *a: solutions.append(a[0]) or diagnose(*a))
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(120) % 2, np.full(80, -1)]
    fit(rng.normal(size=(200, 60)) * 10.0 ** rng.uniform(-2, 2, 60), y)
    assert np.mean(solutions[0].raw.logits.argmax(1).numpy()[:120] == y[:120]) > 0.9
    assert np.mean(solutions[0].stacked.oof_logits.argmax(1).numpy() == y[:120]) < 0.66


def test_with_one_label_a_class_the_blend_is_fixed():
    x, truth, y = digits(600, per_class=1)
    with pytest.warns(UserWarning, match="nothing could be validated"):
        first, second = fit(x, y), fit(x[:, ::-1], hide_labels(truth, 1, seed=1))
    assert first.summary_.startswith("Used the fixed blend")
    assert first.weights_["the learned graph"] == pytest.approx(
        second.weights_["the learned graph"], rel=0.2
    )
    assert accuracy(first, truth, y) > 0.75


def test_priors_are_estimated_where_the_labels_mislead_or_taken_as_given():
    x, truth = clusters([0, 1], size=1000, width=4, spread=0.9)
    x, truth = x[:1200], truth[:1200]
    y = hide_labels(truth, 50)
    estimated, even = fit(x, y), fit(x, y, priors={0: 1, 1: 1})
    assert estimated.priors_[0] == pytest.approx(5 / 6, abs=0.12)
    assert even.priors_.tolist() == [0.5, 0.5]
    assert accuracy(estimated, truth, y) > accuracy(even, truth, y) + 0.1


def test_word_counts_become_tf_idf():
    x, _, y, graph = citations()
    model = fit(x, y)
    assert weight_of(model, "TF-IDF") > 0 == weight_of(model, "DAGE", "given graph")
    with pytest.raises(ValueError, match="takes no edges"):
        model.predict(x, graph)


def learns(model):
    return model.search_[0]["steps"] > 0


def test_a_graph_is_learned_for_pixels_and_noisy_columns_but_not_for_a_plain_table():
    x, _, y = digits(1500, per_class=3)
    assert learns(fit(x + np.random.default_rng(0).normal(0, 6, x.shape), y))
    x, truth = clusters([0, 1, 2], size=200, width=3, spread=0.5)
    x, y = x * [1, 10, 100], hide_labels(truth, 30)
    assert not learns(fit(x, y))
    assert learns(fit(np.c_[x, np.random.default_rng(0).normal(size=(600, 30))], y))


def test_rows_that_are_costly_to_learn_from_must_promise_more(monkeypatch):
    x, _, y = digits(1500, per_class=3)
    monkeypatch.setattr(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, costly_row_values=4))
    assert not learns(fit(x + np.random.default_rng(0).normal(0, 6, x.shape), y))


def test_no_graph_is_learned_where_no_error_is_left_and_the_start_is_still_described():
    x, truth = clusters([0, 3], size=100, width=200, spread=1)
    model = fit(x, hide_labels(truth, 8))
    (start,) = model.search_
    assert (start["steps"], start["held_out_accuracy"], start["k"]) == (0, 1, 8)
    assert start["losses"] == [start["held_out_loss"]]
    assert model.feature_weights_.shape == (200,)


def test_dense_counts_with_a_heavy_tail_are_seen_as_logarithms():
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    rates = np.where(np.arange(60) % 2 == truth[:, None], 1, 3) * rng.lognormal(0, 1.6, (200, 1))
    model = fit(x := rng.poisson(rates), y := hide_labels(truth, 3))
    assert weight_of(model, "log counts") > 0
    assert accuracy(model, truth, y) > 0.9
    assert np.array_equal(fit(sp.csr_array(x), y).label_distributions_, model.label_distributions_)


def test_few_images_count_as_pixels_unless_the_network_is_asked_for():
    x, truth, y = digits(200)
    images = np.uint8(x.reshape(-1, 8, 8))
    assert np.array_equal(fit(images, y).predict_proba(images), fit(x, y).predict_proba(x))
    model = fit(images, y, network=True, time_limit=1e-9)
    assert 0 < weight_of(model, "DAGE") < 0.75  # one step has not earned its prior weight
    assert model.accuracy_table_.held_out["all"] < np.sum(y >= 0) / 3  # and one fold validates it
    assert model.score(images, truth) > 0.7


def test_weights_move_to_the_learner_that_is_right():
    classes = torch.arange(60) % 3
    right, prior = torch.eye(3)[classes], torch.tensor([1.0, 4.0])
    logits = torch.stack([right, right.roll(1, 0)])
    weights, few = fit_weights(
        logits, classes, torch.arange(60) < torch.tensor([[60], [1]]), prior, 3
    )
    assert weights[0] > 4 * weights[1]
    assert (few - prior).norm() < (weights - prior).norm()


def test_the_priors_undo_a_known_confusion():
    confusion, priors = torch.tensor([[0.8, 0.2], [0.3, 0.7]]), torch.tensor([0.8, 0.2])
    classes = torch.arange(2000) % 2
    got, _ = shifted_priors((priors @ confusion)[None], confusion[classes], classes)
    torch.testing.assert_close(got.float(), priors, atol=1e-3, rtol=0)


def test_labels_from_the_border_do_not_make_the_priors_overshoot():
    truth = (torch.arange(1000) % 10 < 3).long()
    proba = torch.tensor([[0.98, 0.02], [0.02, 0.98]])[truth]
    classes = torch.arange(60) % 2
    got, _ = shifted_priors(proba, torch.tensor([[0.65, 0.35], [0.35, 0.65]])[classes], classes)
    assert got[1] == pytest.approx(0.3, abs=0.02)


def test_disagreement_is_the_learners_variance_and_not_their_uncertainty():
    # Both are unsure of the first row, differ on the second, and agree on the third.
    one, other = torch.tensor([[[0.0, 0], [9, -9], [9, -9]], [[0, 0], [-9, 9], [9, -9]]])
    halves = [Member("", None, torch.ones(2), weight=1, fraction=0.5)] * 2
    stacked = Scores(halves, (one + other).T, torch.empty(0, 2), torch.empty(0), size=2)
    torch.testing.assert_close(disagreement([one.T, other.T], stacked), torch.tensor([0, 0.5, 0]))


def test_a_group_stays_in_one_fold_and_no_fold_takes_all_of_a_class():
    classes = np.r_[np.arange(40) % 2, 2, 2]
    groups = np.r_[np.arange(40) // 5, 8, 8]
    folds = assign_folds(
        LabeledSet(torch.arange(42), torch.tensor(classes), 3, groups=torch.tensor(groups)),
        4,
        np.random.default_rng(0),
    ).numpy()
    assert all(len(set(folds[groups == group])) == 1 for group in range(9))
    assert np.bincount(folds + 1).tolist() == [2, 10, 10, 10, 10]


@pytest.mark.filterwarnings("ignore:.*hardly found")
def test_labels_drawn_at_random_from_unbalanced_rows_are_not_evened_out():
    gaps = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = np.int64(rng.random(1000) < 0.1)
        x = (rng.normal(size=(1000, 8)) + 0.3 * truth[:, None]) * 4.0 ** np.arange(8)
        y = np.where(np.arange(1000) < 60, truth, -1)
        gaps.append(accuracy(fit(x, y), truth, y) - np.mean(truth[60:] == 0))
    assert np.mean(gaps) > -0.02
