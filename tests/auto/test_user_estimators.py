import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from dagefast import AutoLabeler, InputError

X = np.random.default_rng(0).integers(1000, size=(400, 3)).astype(float)
TRUTH = np.array(["even", "odd"])[X[:, 0].astype(int) % 2]
Y = np.where(np.arange(400) < 60, TRUTH, "")


class Parity(ClassifierMixin, BaseEstimator):
    """Knows a rule that no candidate can find, and that needs the numbers exactly as given."""

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, x):
        return np.c_[x[:, 0] % 2 == 0, x[:, 0] % 2 == 1].astype(float)


class Failing(Parity):
    def fit(self, x, y):
        raise RuntimeError("no licence")


def test_a_good_estimator_leads_the_stack_and_labels_new_rows():
    given = {"parity": Parity(), "linear": LogisticRegression()}
    model = AutoLabeler(estimators=given, random_state=0).fit(X, Y)
    assert next(iter(model.weights_)) == "parity"
    assert sum(model.weights_.values()) == pytest.approx(1)
    assert np.mean(model.transduction_ == TRUTH) > 0.98
    assert model.accuracy_ > 0.9
    assert np.mean(model.predict(X + 1) != TRUTH) > 0.98
    assert not hasattr(given["linear"], "coef_")
    assert clone(model).estimators.keys() == given.keys()
    assert next(iter(model.update(np.where(np.arange(400) < 80, TRUTH, "")).weights_)) == "parity"


def test_an_estimator_that_memorises_is_judged_out_of_fold():
    model = AutoLabeler(estimators={"lookup": KNeighborsClassifier(1)}, random_state=0).fit(X, Y)
    assert model.accuracy_ < 0.7


def test_it_gets_categories_and_missing_values_as_numbers_and_a_seed():
    table = pd.DataFrame({"a": np.where(X[:, 1] < 100, np.nan, X[:, 1]), "b": TRUTH})
    given = {"linear": LogisticRegression(max_iter=999), "trees": ExtraTreesClassifier(5)}
    first, second = (AutoLabeler(estimators=given, random_state=0).fit(table, Y) for _ in range(2))
    assert np.mean(first.predict(table) == TRUTH) > 0.98
    np.testing.assert_array_equal(first.label_distributions_, second.label_distributions_)


def test_it_is_pickled_but_not_saved(tmp_path):
    model = AutoLabeler(estimators={"parity": Parity()}, random_state=0).fit(X, Y)
    with pytest.raises(InputError, match=r"cannot be saved.*'parity'.*never runs code.*pickle"):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match=r"estimators of your own.*call fit"):
        copy.update(Y)


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ([Parity()], "must map names to classifiers"),
        ({"a": Parity}, r"'a' is a class: pass Parity\(\)"),
        ({"a": LinearSVC()}, "'a' has no predict_proba"),
        ({"a": Failing()}, "'a' failed: no licence"),
    ],
)
def test_an_unusable_estimator_is_named(estimators, message):
    with pytest.raises(InputError, match=message):
        AutoLabeler(estimators=estimators).fit(X, Y)
