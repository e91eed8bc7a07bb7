"""scikit-learn's protocol, and data that breaks such methods."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils import shuffle
from sklearn.utils.estimator_checks import parametrize_with_checks

from dagefast import AutoLabeler
from tests.samples import accuracy, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*(are unreached|nothing could be validated)")


def fit(x, y, **settings):
    return AutoLabeler(random_state=0, **settings).fit(x, y)


def assert_distributions(proba):
    assert (proba >= 0).all()
    np.testing.assert_allclose(proba.sum(1), 1)


@parametrize_with_checks(
    [AutoLabeler(time_limit=1e-9)],  # the search then tries one start, which is just as repeatable
    expected_failed_checks=lambda _: {"check_classifiers_classes": "here -1 means unlabeled"},
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_neither_threads_nor_scale_change_the_result():
    x, _, y = digits(250, 3)
    want = fit(x, y, n_jobs=1).label_distributions_
    np.testing.assert_array_equal(fit(x * 2.0**-70, y, n_jobs=3).label_distributions_, want)


def test_an_island_and_a_far_query_get_low_confidence():
    x, truth = clusters([0, 1, 50])
    with pytest.warns(UserWarning, match="40 of 120 rows are unreached"):
        model = fit(x, np.where(truth < 2, hide_labels(truth, 4), -1))
    np.testing.assert_array_equal(model.transduction_[:80], truth[:80])
    far = np.vstack(
        [model.label_distributions_[80:], model.predict_proba([[1e3] * 3, [-1e300] * 3])]
    )
    assert_distributions(far)
    assert far.max() < 0.6


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.ones((6, 2)), [0, 0, 1, 1, -1, -1]),
        (np.zeros((6, 300)), [0, 0, 1, 1, -1, -1]),
        ([[0], [1]], ["a", "b"]),
        ([[0], [0], [1], [1], [1]], [0, 1, 0, 1, -1]),
        (sp.eye_array(300, format="csr"), [0, 1] * 3 + [-1] * 294),
        (
            np.r_[np.random.default_rng(0).random((30, 40)), [[1e12] * 40]],
            [0, 1, 2] * 3 + [-1] * 22,
        ),
    ],
)
def test_degenerate_rows_get_distributions(x, y):
    model = fit(x, y)
    assert_distributions(model.label_distributions_)
    assert_distributions(model.predict_proba(x))


def test_lopsided_labels_do_not_swallow_a_class():
    x, truth = clusters([0, 1], size=100, spread=0.35)
    y = np.full(200, -1)
    y[:18], y[100:102] = 0, 1
    assert accuracy(fit(x, y), truth, y) > 0.85


def test_with_every_row_labeled_it_is_an_ordinary_classifier():
    x, truth = shuffle(*digits(800)[:2], random_state=0)  # as stored, even rows have other digits
    assert fit(x[::2], truth[::2], time_limit=1e-9).score(x[1::2], truth[1::2]) > 0.95


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"network": "yes"}, {}, "network must be one of"),
        ({"priors": [1]}, {}, "priors must be a positive number for each"),
        ({}, {"groups": [1, 2]}, r"80 rows, but groups has the shape \(2,\)"),
        ({}, {"graph": sp.eye_array(3)}, "graph must have the shape"),
    ],
)
def test_a_bad_argument_is_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        AutoLabeler(**settings).fit(*clusters([0, 1]), **arguments)
