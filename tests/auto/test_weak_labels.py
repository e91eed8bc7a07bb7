"""Guesses from imperfect sources, and the labels that may be wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

from dagefast import AutoLabeler, DagefastWarning, InputError, load
from dagefast.core.guesses import Guesses
from dagefast.core.labels import encode_labels

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
N, NAMES = 1500, np.array(["cat", "dog", "eel"], object)
RNG = np.random.default_rng(0)
TRUTH = RNG.integers(3, size=N)
# So many columns of noise that 60 labels find the classes only roughly.
X = 0.27 * RNG.normal(size=(3, 40))[TRUTH] + RNG.normal(size=(N, 40))
Y = np.where(np.arange(N) < 60, TRUTH, -1)


def guesses(accuracy, seed=1, coverage=1.0):
    rng = np.random.default_rng(seed)
    guessed = np.where(rng.random(N) < accuracy, TRUTH, (TRUTH + rng.integers(1, 3, N)) % 3)
    return np.where(rng.random(N) < coverage, guessed, -1)


def fit(weak_labels, y=Y, x=X, **settings):
    return AutoLabeler(random_state=0, **settings).fit(x, y, weak_labels=weak_labels)


def accuracy(model, rows=Y < 0):
    return np.mean((model.transduction_ == TRUTH)[rows])


@pytest.fixture(scope="module")
def alone():
    return fit(None)


@pytest.fixture(scope="module")
def aided():
    return fit(guesses(0.8))


def test_guesses_and_labels_beat_either_alone_and_the_estimate_holds(alone, aided):
    assert accuracy(aided) > max(accuracy(alone), 0.8) + 0.06
    low, high = aided.accuracy_interval_
    assert low < accuracy(aided) < high
    assert aided.accuracy_table_.held_out["all"] == 60
    assert aided.labeled_indices_.tolist() == list(range(60))
    assert set(aided.audit_rows(N)) == set(range(60, N))
    report = aided.source_report_.loc["guesses"]
    assert report.low < 0.8 < report.high
    assert (report.coverage, report.held_out, report.helped) == (1, 60, True)
    assert alone.source_report_ is None


def test_rows_without_a_guess_gain_too(alone):
    some = guesses(0.85, coverage=0.4)
    others = (Y < 0) & (some < 0)
    assert accuracy(fit(some), others) > accuracy(alone, others) + 0.03


def test_a_useless_source_is_ignored_and_a_contrary_one_is_inverted(alone):
    useless = fit(guesses(1 / 3))
    assert abs(accuracy(useless) - accuracy(alone)) < 0.01
    assert not useless.source_report_.helped.iloc[0]
    assert accuracy(fit((TRUTH + 1) % 3)) > 0.95


def test_a_source_given_twice_counts_once(aided):
    twice = fit(np.c_[guesses(0.8), guesses(0.8)])
    np.testing.assert_allclose(twice.label_distributions_, aided.label_distributions_, atol=1e-5)
    nearly = np.where(np.arange(N) % 30, guesses(0.8), guesses(0.8, seed=2))
    confidences = [
        model.label_distributions_.max(axis=1).mean()
        for model in (
            aided,
            fit(np.c_[guesses(0.8), nearly]),
            fit(np.c_[guesses(0.8), guesses(0.8, 2)]),
        )
    ]
    assert abs(confidences[1] - confidences[0]) < (confidences[2] - confidences[0]) / 2


def test_a_rule_for_one_class_is_evidence(alone):
    fires = (TRUTH == 0) & (np.random.default_rng(3).random(N) < 0.6)
    assert accuracy(fit(np.where(fires, 0, -1)), fires) > max(accuracy(alone, fires), 0.97)


def test_a_held_out_label_does_not_reach_its_own_prediction():
    """Labels that are noise cannot be predicted, even if the source repeats the rows' structure."""
    y = np.where(np.arange(N) < 300, np.random.default_rng(4).integers(10, size=N), -1)
    model = fit((X[:, :10]).argmax(axis=1), y)
    assert model.class_report_.correct.sum() < 0.16 * 300


def test_with_no_label_it_fits_and_gives_no_estimate():
    with pytest.warns(DagefastWarning, match="no row has a label, so no accuracy"):
        model = fit(NAMES[guesses(0.75)], None)
    assert model.classes_.tolist() == NAMES.tolist()
    assert np.mean(model.transduction_ == NAMES[TRUTH]) > 0.8
    assert np.isnan(model.accuracy_)
    assert np.isnan(model.source_report_.accuracy).all()
    assert len(model.labeled_indices_) == len(model.label_issues_) == 0
    model.update(np.where(Y < 0, None, NAMES[Y]))
    assert model.accuracy_ > 0.8


def test_a_guess_that_is_no_class_abstains_and_is_counted():
    named, y = NAMES[guesses(0.8)], np.where(Y < 0, None, NAMES[Y])
    typed, blank = named.copy(), named.copy()
    typed[::10], typed[1::50], blank[::10], blank[1::50] = "I cannot tell.", "dgo", None, ""
    typed[2::10] = [f' "{name.title()}".' for name in named[2::10]]
    with pytest.warns(DagefastWarning, match="180 of the 1,500 guesses in 'llm' are no class"):
        model = fit(pd.Series(typed, name="llm"), y)
    np.testing.assert_array_equal(model.label_distributions_, fit(blank, y).label_distributions_)
    typed[1::50] = "dogg"
    assert fit(typed, None).classes_.tolist() == NAMES.tolist()


@pytest.mark.parametrize(
    ("labeled", "invented", "classes"),
    [
        ([*range(60)], 0.2, "cat dog eel"),  # the labeled rows show that "fox" is no class
        (np.flatnonzero(TRUTH < 2)[:60], 0, "cat dog eel"),
        (np.flatnonzero(TRUTH < 1)[:3], 0, "cat dog eel"),
    ],
)
def test_guesses_add_the_classes_that_the_labels_lack(labeled, invented, classes):
    named, y = NAMES[guesses(0.9)], np.full(N, None)
    named[np.random.default_rng(5).random(N) < invented], y[labeled] = "fox", NAMES[TRUTH[labeled]]
    labels = Guesses.read(named, N, -1, None).with_own_classes(encode_labels(y, -1, N, 0))
    assert labels.classes.tolist() == classes.split()
    assert labels.classes[labels.codes[labeled]].tolist() == y[labeled].tolist()


def test_the_forms_of_weak_labels_are_read_alike():
    first, second = guesses(0.8, coverage=0.5), guesses(0.7, seed=2)
    frame = pd.DataFrame({"a": np.where(first < 0, np.nan, first), "b": second.astype(str)})
    forms = [
        frame,
        dict(frame),
        [first, second],
        np.c_[first, second].tolist(),
        frame.astype("category"),
    ]
    for form in forms:
        votes = Guesses.read(form, N, -1, None).votes(np.arange(3))
        np.testing.assert_array_equal(votes, np.c_[first, second])


@pytest.mark.parametrize(
    ("weak_labels", "message"),
    [
        (guesses(0.8)[1:], "X has 1500 rows, but the guesses 'guesses' have 1499"),
        (RNG.random((N, 3)), "look like probabilities"),
        ("llm", "must hold a guess for each row"),
        (np.empty((N, 0)), "needs 1 to 1000 columns"),
        (pd.Series(guesses(0.8))[::-1], "one index in two orders"),
    ],
)
def test_bad_weak_labels_are_refused(weak_labels, message):
    with pytest.raises(InputError, match=message):
        fit(weak_labels, x=pd.DataFrame(X))


@pytest.mark.parametrize(
    ("on_labels", "message"), [(-1, "have no guesses in"), (TRUTH, "equal all 60 labels")]
)
def test_a_source_that_the_labels_cannot_check_is_named(on_labels, message):
    with pytest.warns(DagefastWarning, match=message):
        fit(np.where(Y < 0, guesses(0.8), on_labels))


@pytest.mark.parametrize("as_rows", [np.asarray, lambda x: sp.csr_array(np.tile(x > 1.5, 9) * 1.0)])
def test_new_rows_need_no_guess_and_gain_from_one(as_rows, tmp_path):
    sources = pd.DataFrame({"a": guesses(0.8), "b": guesses(0.7, seed=2)})
    x, new, truth = as_rows(X[:1000]), as_rows(X[1000:]), TRUTH[1000:]
    model, own = fit(sources[:1000], Y[:1000], x), sources[1000:]
    forms = None, own[["b"]], own[["b", "a"]]
    scores = [np.mean(model.predict(new, weak_labels=each) == truth) for each in forms]
    assert fit(None, Y[:1000], x).score(new, truth) + 0.03 < scores[0] < scores[1] < scores[2]

    model.save(tmp_path / "m.dagefast")
    for other in (load(tmp_path / "m.dagefast"), pickle.loads(pickle.dumps(model))):
        proba = other.predict_proba(new, weak_labels=own.to_numpy())
        np.testing.assert_allclose(proba, model.predict_proba(new, weak_labels=own), atol=1e-5)
        pd.testing.assert_frame_equal(other.source_report_, model.source_report_)
        assert np.mean(other.update(Y[:1000]).transduction_ == model.transduction_) > 0.99
    with pytest.raises(InputError, match="has 'c', but the model knows 'a', 'b'"):
        model.predict(new, weak_labels={"c": own.a})


def test_a_model_without_sources_takes_no_guesses(alone):
    with pytest.raises(InputError, match="fitted without any"):
        alone.predict(X, weak_labels=TRUTH)


def test_the_result_does_not_depend_on_the_threads(aided):
    one = fit(guesses(0.8), n_jobs=1)
    np.testing.assert_array_equal(one.label_distributions_, aided.label_distributions_)


def test_suggestions_go_where_the_model_and_the_source_disagree(aided):
    disagrees = aided.predict(X) != guesses(0.8)
    assert disagrees[aided.suggest(40)].mean() > 1.5 * disagrees.mean()


def test_an_empty_row_takes_its_guess():
    x = X.copy()
    x[-1] = np.nan
    model = fit(np.r_[guesses(0.9)[:-1], 2], x=x)
    assert (model.transduction_[-1], model.unreached_[-1]) == (2, False)


def test_labels_of_the_positive_class_alone_go_with_guesses():
    y = np.where(np.isin(np.arange(N), np.flatnonzero(TRUTH == 0)[:20]), 1, -1)
    alone = roc_auc_score(TRUTH == 0, fit(None, y, positive=1).label_distributions_[:, 1])
    for source in ((guesses(0.85) == 0).astype(int), np.where(guesses(0.85) == 0, 1, -1)):
        model = fit(source, y, positive=1)
        assert roc_auc_score(TRUTH == 0, model.label_distributions_[:, 1]) > alone + 0.04
        assert np.isnan(model.accuracy_)


def test_flipped_labels_head_the_issues_with_their_true_classes():
    x, given = X + 4 * np.eye(40)[TRUTH], NAMES[TRUTH]
    given[:100] = NAMES[(TRUTH[:100] + 1) % 3]
    model = fit(None, given, x)
    issues = model.label_issues_
    assert list(issues) == ["row", "given", "proposed", "score"]
    assert issues.score.is_monotonic_decreasing
    assert (issues.given == given[issues.row]).all()
    assert (issues.given != issues.proposed).all()
    top = issues[:90]
    assert np.mean((top.row < 100) & (top.proposed == NAMES[TRUTH[top.row]])) > 0.85
    assert set(model.suspect_labels_) <= set(issues.row)
    assert model.transduction_.tolist() == given.tolist()
