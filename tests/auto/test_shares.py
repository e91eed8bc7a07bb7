"""The classes' shares and the priors, however the labels were picked."""

import numpy as np
import pytest
import torch
from sklearn.metrics import recall_score

from dagefast import AutoLabeler
from dagefast.diagnostics.shares import estimate_priors

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")


def overlapping(seed, n=3000):
    """Return rows of a large class and of two small ones that overlap it."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, n, p=[0.65, 0.2, 0.15])
    return rng.normal(size=(n, 6)) + 1.3 * np.eye(6)[truth], truth


def labels_of(truth, rows):
    return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)


def fit(x, y, seed=0):
    return AutoLabeler(random_state=seed, time_limit=1e-9).fit(x, y)


@pytest.mark.parametrize("seed", range(3))
def test_suggested_labels_keep_the_small_classes(seed):
    x, truth = overlapping(seed)
    rows = np.arange(20)
    model = fit(x, labels_of(truth, rows), seed)
    while len(rows) < 200:
        rows = np.r_[rows, model.suggest(30)]
        model.update(labels_of(truth, rows))
    assert recall_score(truth, model.transduction_, average=None).min() > 0.35
    assert model.class_shares_.share.tolist() == pytest.approx([0.65, 0.2, 0.15], abs=0.08)


def test_the_shares_are_no_count_of_the_predictions():
    x, truth = overlapping(0)
    model = fit(x / 3 + np.random.default_rng(1).normal(size=x.shape), labels_of(truth, range(200)))
    shares = model.class_shares_
    assert shares.share.sum() == pytest.approx(1)
    assert shares.low[0] < np.mean(truth == 0) < shares.high[0] < np.mean(model.transduction_ == 0)


def test_the_shares_of_a_fully_labeled_table_are_its_counts():
    x, truth = overlapping(0, 300)
    model = fit(x, truth)
    for column in ("share", "low", "high"):
        np.testing.assert_allclose(model.class_shares_[column], np.bincount(truth) / 300)
    assert "unlabeled rows" not in model.summary_


def test_identical_rows_get_the_labels_shares():
    y = np.r_[np.repeat([0, 1, 2], [11, 10, 9]), np.full(90, -1)]
    model = fit(np.ones((120, 3)), y)
    assert model.label_distributions_[-1] == pytest.approx([11 / 30, 10 / 30, 9 / 30], abs=0.06)
    assert model.accuracy_interval_[0] < 0.37 < model.accuracy_interval_[1]


def test_many_nearly_even_labels_from_the_border_do_not_empty_a_class():
    """One class's labels are at the border, and the other's sure ones hide that on average."""
    logits = torch.tensor([[2.0, 0], [0, 2.0]])[(torch.arange(3000) % 3 == 0).long()]
    classes = (torch.arange(200) >= 75).long()
    held_out = torch.tensor([[0.8, 0], [0, 2.5]])[classes]
    priors, _, are_selected = estimate_priors(logits, held_out, classes, classes.bincount())
    assert not are_selected
    assert priors[1] > 0.25


def test_labels_from_the_border_that_are_equally_many_by_chance_are_not_picked_by_class():
    """Undoing their poor confusion matrix would add to the 70% that the large class has."""
    margins = torch.linspace(-1.8, 4.2, 3000)
    logits, classes = torch.stack([margins, -margins], 1), torch.arange(200) % 2
    held_out = torch.tensor([[0.2, -0.2], [-0.2, 0.2]])[classes]
    priors, _, are_selected = estimate_priors(logits, held_out, classes, classes.bincount())
    assert are_selected
    assert priors[0] == pytest.approx(0.7, abs=0.03)
