"""The audit: its guarantee by simulation, and what it makes of a user's answers."""

import pickle

import numpy as np
import pytest
from scipy.stats import binomtest

from dagefast import AutoLabeler, DagefastWarning, InputError, load
from dagefast.diagnostics.certificate import certify
from tests.samples import clusters, hide_labels

X, CODES = clusters([0, 1, 2], size=500, spread=0.55)
TRUTH = np.array(["low", "mid", "top"], dtype=object)[CODES]
Y = np.where(hide_labels(CODES, 15) >= 0, TRUTH, None)


@pytest.fixture(scope="module")
def fitted():
    return pickle.dumps(AutoLabeler(random_state=0, time_limit=1e-9).fit(X, Y))


@pytest.fixture
def model(fitted):
    return pickle.loads(fitted)


def audits(error_rates, answers=300, count=400):
    """Yield the true accuracy of each certified set, and its size."""
    rng, n = np.random.default_rng(0), len(error_rates)
    is_right = np.diff(np.floor(np.r_[0, error_rates.cumsum()])) == 0
    for _ in range(count):
        places = rng.permutation(n)[:answers]
        rows = certify(np.arange(n), places, is_right[places], 0.95, 0.9).rows
        yield is_right[rows].mean() if len(rows) else 1, len(rows)


@pytest.mark.parametrize(
    "error_rates",
    [np.full(20_000, 0.052), np.linspace(0.04, 0.07, 20_000), np.linspace(0.08, 0.025, 20_000)],
    ids=["just short everywhere", "ranked well", "ranked the wrong way"],
)
def test_it_fails_in_at_most_a_tenth_of_the_audits(error_rates):
    accuracies, _ = np.transpose(list(audits(error_rates)))
    assert np.mean(accuracies < 0.95) <= 0.1


def test_it_covers_most_of_the_rows_that_qualify():
    error_rates = 0.5 * np.linspace(0, 1, 20_000) ** 4  # the first 84% are 95% right
    accuracies, sizes = np.transpose(list(audits(error_rates)))
    assert sizes.mean() > 0.8 * 0.84 * 20_000
    assert 0 < np.mean(accuracies < 0.95) <= 0.1


def test_the_tests_are_exact_and_so_is_the_interval():
    def audit(count, n_wrong):
        places = np.arange(count) * (1000 // count)
        return certify(np.arange(1000), places, np.arange(count) >= n_wrong, 0.95, 0.9)

    # 0.95^45 is just below 0.1, and with one error it takes 77 answers.
    passed = [len(audit(*pair).rows) for pair in [(44, 0), (45, 0), (76, 1), (77, 1)]]
    assert passed == [0, 1000, 0, 999]
    proof = audit(76, 1)
    assert proof.accuracy_interval == pytest.approx(binomtest(75, 76).proportion_ci(0.9))
    assert (proof.lower_bound, proof.more_answers > 0) == (0, True)
    assert audit(300, 100).more_answers == audit(300, 0).more_answers == 0


def test_a_certificate_is_of_the_surest_rows_and_lasts_until_a_refit(model, tmp_path):
    rows = model.audit_rows(300)
    assert model.audit_rows(400)[:300].tolist() == rows.tolist()
    assert len(set(rows) - set(model.labeled_indices_)) == 300
    proof = model.certify(rows, TRUTH[rows], target=0.95, confidence=0.9)
    is_right, confidence = model.transduction_ == TRUTH, model.label_distributions_.max(axis=1)
    assert is_right.mean() < proof.lower_bound == 0.95 <= is_right[proof.rows].mean()
    others = np.setdiff1d(np.arange(1500), [*proof.rows, *model.labeled_indices_, *rows])
    assert confidence[proof.rows].min() >= confidence[others].max()
    assert len(proof.rows) > 500
    assert proof.accuracy_interval[0] < is_right.mean() < proof.accuracy_interval[1]
    assert f"{len(proof.rows):,} rows" in str(proof)

    model.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").certificate_.rows, proof.rows)
    more = Y.copy()
    more[rows[:5]] = TRUTH[rows[:5]]
    assert model.update(more).certificate_ is None
    with pytest.raises(InputError, match="cannot test it"):
        model.certify(rows, TRUTH[rows])


def test_skipped_and_unknown_answers_count_as_wrong_unless_the_user_just_stopped(model):
    rows = model.audit_rows(300)
    answers = np.where(np.arange(300) < 200, TRUTH[rows], None)
    stopped = model.certify(rows[::-1], answers[::-1])
    assert stopped.n_answers == 200
    answers[:10] = None
    with pytest.warns(DagefastWarning, match="10 rows of the audit have no answer"):
        assert model.certify(rows, answers).accuracy < stopped.accuracy - 0.03
    answers[:10] = "lwo"
    with pytest.warns(DagefastWarning, match="'lwo'; the nearest class is 'low'"):
        assert model.certify(rows, answers).accuracy < stopped.accuracy - 0.03


def test_rows_that_were_picked_for_their_confidence_are_refused(model):
    rows = model.audit_rows(2000)
    surest = rows[np.argsort(-model.label_distributions_.max(axis=1)[rows])[:200]]
    with pytest.raises(InputError, match="no random sample"):
        model.certify(surest, TRUTH[surest])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: (rows, TRUTH[rows][1:]), "50 rows, but 49 answers"),
        (lambda rows: (rows[[0, 0]], TRUTH[rows[[0, 0]]]), "in the audit twice"),
        (lambda rows: ([1500], ["low"]), "there is no row 1500"),
        (lambda rows: (rows > 0, TRUTH[rows]), "list of row numbers"),
        (lambda rows: (rows, CODES[rows]), "no answer is one of the model's classes"),
        (lambda rows: (rows, [None] * 50), "no row of the audit has an answer"),
        (lambda rows: (rows, TRUTH[rows], 95), "target must be"),
    ],
)
def test_a_bad_audit_is_refused(model, change, message):
    with pytest.raises(InputError, match=message):
        model.certify(*change(model.audit_rows(50)))
