import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from dagefast import LabeledKFold, PGLearn
from tests.samples import clusters, hide_labels

RULED_OUT = {"check_classifiers_classes": "it uses -1 as a class, and here -1 means unlabeled"}


@pytest.mark.filterwarnings("ignore:.*rows are unreached", "ignore:nothing could be validated")
@parametrize_with_checks(
    [PGLearn(population=2, rounds=1), PGLearn(population=2, rounds=1, unlabeled=None)],
    expected_failed_checks=lambda model: RULED_OUT if model.unlabeled == -1 else {},
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_model_selection_counts_labeled_rows_only():
    x, truth = clusters([0, 1])
    order = np.random.default_rng(0).permutation(len(x))
    x, y = x[order], hide_labels(truth, 12)[order]
    model = PGLearn(population=2, rounds=1, random_state=0)
    assert cross_val_score(model, x, y, cv=3).tolist() == [1, 1, 1]
    search = GridSearchCV(model, {"k": [6, 9]}, cv=LabeledKFold(3), scoring="f1_macro")
    assert search.fit(x, y).best_score_ == 1


def test_a_pickled_model_predicts_the_same():
    x, truth = clusters([0, 1], spread=0.5)
    model = PGLearn(rounds=1).fit(x, hide_labels(truth, 4))
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict_proba(x), model.predict_proba(x))
