"""The baseline, the class report, and deciding for one class."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

from dagefast import AutoLabeler, DagefastWarning, InputError, load
from dagefast.diagnostics.calibration import Decision, decide
from dagefast.diagnostics.class_report import HeldOutLabels
from dagefast.diagnostics.label_issues import LabelIssues
from tests.samples import clusters

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are unreached")


def rare(seed=0, gap=0.8, n=2000, labels=300):
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(n) < 0.1
    x = (rng.normal(size=(n, 4)) + gap * is_fraud[:, None]) * 5.0 ** np.arange(4)
    truth = np.where(is_fraud, "fraud", "fine")
    return x, is_fraud, np.where(np.arange(n) < labels, truth, "")


def fit(x, y, **settings):
    return AutoLabeler(random_state=0, time_limit=1e-9, **settings).fit(x, y)


def test_a_class_that_is_hardly_found_is_named_beside_the_baseline():
    x, is_fraud, y = rare(gap=0.3)
    with pytest.warns(DagefastWarning, match=r"hardly found: 'fraud' \(\d+ of \d+\).*positive="):
        model = fit(x, y)
    assert model.baseline_accuracy_ == pytest.approx(0.9, abs=0.04)
    assert f"answering 'fine' would score about {model.baseline_accuracy_:.0%}" in model.summary_
    own = model.class_report_.loc["fraud"]
    assert own.held_out == is_fraud[:300].sum()
    assert own.rows == np.sum(model.transduction_ == "fraud")
    assert own.recall_low <= own.recall == own.correct / own.held_out < own.recall_high < 0.5


def test_precision_is_for_the_classes_true_proportions():
    classes = np.repeat([0, 1], 50)
    predicted = np.r_[[1] * 5, [0] * 45, [0] * 10, [1] * 40]
    held_out = HeldOutLabels(np.arange(100), classes, predicted, np.arange(100))
    own = held_out.class_report(np.array([0.9, 0.1])).loc[1]
    assert own.recall == pytest.approx(0.8)
    assert own.precision == pytest.approx(0.08 / (0.08 + 0.09))
    assert own.precision_high - own.precision_low > 2 * (own.recall_high - own.recall_low)
    assert (own.held_out, own.predicted, own.correct) == (50, 45, 40)
    assert held_out.confusions(np.arange(2)).to_numpy().tolist() == [[1, 0, 10], [0, 1, 5]]


def test_min_recall_is_reached_on_average_by_fitted_and_by_new_rows(tmp_path):
    recalls = []
    for seed in range(5):
        (x, is_fraud, y), (new, new_is_fraud, _) = rare(seed), rare(seed + 10)
        model = fit(x, y, positive="fraud", min_recall=0.8)
        found, new_found = model.transduction_ == "fraud", model.predict(new) == "fraud"
        np.testing.assert_array_equal(found[:300], is_fraud[:300])
        np.testing.assert_array_equal(new_found, model.predict_proba(new)[:, 1] >= model.threshold_)
        assert precision_score(is_fraud[300:], found[300:]) > 0.15
        recalls.append(
            [recall_score(is_fraud[300:], found[300:]), recall_score(new_is_fraud, new_found)]
        )
    assert (np.abs(np.mean(recalls, axis=0) - 0.83) < 0.06).all()
    assert model.accuracy_ == pytest.approx(np.mean(found == is_fraud), abs=0.08)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").transduction_, model.transduction_)


@pytest.mark.filterwarnings("ignore:.*hardly found")
def test_without_min_recall_the_f1_decides_and_suggest_hunts():
    x, is_fraud, y = rare(gap=0.6)
    plain, model = fit(x, y), fit(x, y, positive="fraud")
    scores = [f1_score(is_fraud[300:], m.transduction_[300:] == "fraud") for m in (plain, model)]
    assert scores[1] > scores[0] + 0.05
    rows = model.suggest(40)
    assert len(set(rows) - set(range(300))) == 40
    assert is_fraud[rows[::2]].mean() > 0.4
    assert model.suggest(10).tolist() == rows[:10].tolist()


@pytest.mark.parametrize(("name", "classes"), [("fraud", ["fraud", "not fraud"]), (1, [0, 1])])
def test_labels_of_the_positive_class_alone_rank_the_rest(name, classes):
    x, is_fraud, _ = rare(gap=1.5)
    y = np.full(2000, None)
    y[given := np.flatnonzero(is_fraud)[:25]] = name
    with pytest.warns(DagefastWarning, match="only rank the rows"):
        model = fit(x, y, positive=name)
    assert (model.classes_.tolist(), model.labeled_indices_.tolist()) == (classes, given.tolist())
    assert roc_auc_score(is_fraud, model.label_distributions_[:, classes.index(name)]) > 0.95
    assert f1_score(is_fraud, model.transduction_ == name) > 0.65
    assert np.isnan(model.accuracy_)
    assert model.class_report_.precision.isna().all()
    assert set(model.suspect_labels_) <= set(given)


def test_a_decision_leaves_the_other_classes_to_their_probabilities():
    proba = np.array([[0.5, 0.2, 0.3], [0.3, 0.1, 0.6], [0, 0, 1], [0.1, 0.8, 0.1]])
    assert decide(proba, Decision(1, 0.15)).tolist() == [1, 2, 2, 1]
    assert decide(proba, Decision(1, 0.0)).tolist() == [1, 1, 2, 1]
    assert decide(proba, Decision(1, 0.9)).tolist() == [0, 2, 2, 0]


def test_being_rare_does_not_make_a_label_suspect():
    proba = np.array([[0.95, 0.05], [0.999, 0.001], [0.02, 0.98]])
    issues = LabelIssues.find(np.arange(3), np.array([1, 1, 0]), proba, np.array([0.95, 0.05]))
    assert (issues.rows.tolist(), issues.suspects.tolist()) == ([1, 2, 0], [1, 2])


def test_with_one_label_a_class_there_is_no_figure():
    x, _ = clusters(range(5))
    with pytest.warns(DagefastWarning, match="nothing could be validated"):
        model = fit(x, np.where(np.arange(200) % 40, -1, np.arange(200) // 40))
    assert np.isnan(model.accuracy_)
    assert model.accuracy_interval_ == (0, 1)
    assert "%" not in model.summary_.partition("). ")[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positive": "Fraud"}, "'Fraud' has no label; the nearest class that has one is 'fraud'"),
        ({"min_recall": 0.8}, "min_recall needs positive"),
        ({"positive": "fraud", "min_recall": 80}, "min_recall must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    x, _, y = rare(n=400)
    with pytest.raises(InputError, match=message):
        fit(x, y, **settings)
