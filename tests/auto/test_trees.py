"""The tree ensembles, against their definitions, and on data that thresholds decide."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from dagefast import AutoLabeler, InputError, load
from dagefast.auto.learners import trees
from dagefast.core.labeled import CrossValidation, LabeledSet
from dagefast.core.priors import balance
from dagefast.model.predictors import ForestPredictor
from tests.auto.problems import RECIPE, fits_of, problem_of

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")


def thresholds(n=600, labels=120):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 12))
    truth = np.where(x[:, 0] > 0.4, 0, 1 + (x[:, 1] > -0.2))
    return x, truth, np.where(np.arange(n) < labels, truth, -1)


@pytest.fixture(scope="module")
def model():
    x, _, y = thresholds()
    return AutoLabeler(random_state=0).fit(x, y)


@pytest.fixture
def data(model):
    labeled = LabeledSet.from_codes(torch.from_numpy(thresholds()[2]), 3)
    validation = CrossValidation.from_folds(labeled, torch.arange(120) % 4)
    return problem_of(model, validation, torch.ones(3) / 3)


def test_each_fold_of_the_forest_fits_its_own_labels_and_no_others(data):
    labeled = data.validation.labeled
    noise = replace(
        labeled, classes=torch.from_numpy(np.random.default_rng(0).integers(3, size=120))
    )
    data = replace(data, validation=CrossValidation.from_folds(noise, data.validation.folds))
    proba = fits_of(trees.random_forest, data)[0]
    is_right = proba[:, :, labeled.indices].argmax(1) == noise.classes
    assert is_right[data.validation.trains].all()
    assert is_right[~data.validation.trains].float().mean() < 0.45
    torch.testing.assert_close(proba[0], proba[1:].mean(0))


def test_tree_neighbours_average_pseudo_labels_over_shared_leaves(data):
    forest = trees._grow(data, RECIPE.extra_trees)
    got = fits_of(trees.tree_neighbours, data)[0]
    for fold, leaves in enumerate(forest.leaves.long().T.chunk(4, 1)):
        votes = forest.leaf_proba[leaves].mean(1)
        pseudo = balance((votes.T + 1e-3) ** 3, data.priors, RECIPE.balance).T
        own = data.validation.training_set(fold + 1)
        pseudo[own.indices] = torch.eye(3)[own.classes]
        shares_leaf = (leaves[:, None] == leaves).float()  # (nodes, nodes, trees)
        want = (shares_leaf / shares_leaf.sum(1, keepdim=True)).mean(2) @ pseudo
        torch.testing.assert_close(got[fold + 1].T, want, atol=1e-3, rtol=0)


def test_thresholds_on_two_of_many_columns_are_found(model, tmp_path):
    x, truth, _ = thresholds()
    assert np.mean(model.transduction_[120:] == truth[120:]) > 0.95
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict_proba(x), model.predict_proba(x))


def test_a_tree_sees_a_bounded_number_of_its_folds_labels():
    trains = torch.arange(6000) % 4 != torch.arange(4)[:, None]
    weights = trees._label_weights(torch.arange(6000) % 3, trains, RECIPE.random_forest, [0])
    assert ((weights > 0).sum(1) == trees._MAX_LABELS).all()
    assert not weights.unflatten(0, (4, -1)).sum(1)[~trains].any()


def test_trees_take_a_table_with_many_categories():
    x, truth, y = thresholds(1500, 200)
    codes = np.random.default_rng(1).integers(400, size=1500)
    table = pd.DataFrame(x * np.arange(1, 13)).add_prefix("x").assign(town=pd.Categorical(codes))
    model = AutoLabeler(random_state=0).fit(table, y)
    assert model._rows.prepared.nodes.rows.is_sparse
    assert np.mean(model.predict(table[200:]) == truth[200:]) > 0.93


@pytest.mark.parametrize("field", ["children", "feature", "roots"])
def test_a_file_whose_trees_lead_nowhere_is_refused(tmp_path, field):
    x, _, y = thresholds(200, 60)
    model = AutoLabeler(random_state=0).fit(x, y)
    getattr(model._model.ensemble.predictors(ForestPredictor)[0].trees, field)[-1] = 10**6
    model.save(tmp_path / "m")
    with pytest.raises(InputError, match="damaged: its trees and their"):
        load(tmp_path / "m")
