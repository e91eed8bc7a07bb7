"""The audit: its guarantee by simulation, and what it makes of a user's answers."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from dagefast import AutoLabeler, DagefastWarning, InputError, load
from dagefast.diagnostics.accuracy import wilson
from dagefast.diagnostics.certificate import NestedTests, certified_places, exact_interval, forecast
from dagefast.diagnostics.shares import audited_shares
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


def audits(error_rates, looks=(300,), count=300):
    """Yield the least true accuracy of the sets that each audit certifies, and the last size."""
    rng, n = np.random.default_rng(0), len(error_rates)
    is_right = np.diff(np.floor(np.r_[0, error_rates.cumsum()])) == 0
    tests = NestedTests(np.sort(error_rates), 0.95, 0.9)
    for _ in range(count):
        places = rng.permutation(n)
        sets = [certified_places(tests, places[:m], is_right[places[:m]])[0] for m in looks]
        yield min(is_right[rows].mean() if len(rows) else 1 for rows in sets), len(sets[-1])


@pytest.mark.parametrize(
    "error_rates",
    [np.full(20_000, 0.052), np.linspace(0.04, 0.07, 20_000), np.linspace(0.08, 0.025, 20_000)],
    ids=["just short everywhere", "ranked well", "ranked the wrong way"],
)
def test_it_fails_in_at_most_a_tenth_of_the_audits_however_often_one_looks(error_rates):
    accuracies, _ = np.transpose(list(audits(error_rates, range(100, 601, 100), count=200)))
    assert np.mean(accuracies < 0.95) <= 0.1


def test_it_covers_most_of_the_rows_that_qualify():
    error_rates = 0.5 * np.linspace(0, 1, 20_000) ** 4  # the first 84% are 95% right
    accuracies, sizes = np.transpose(list(audits(error_rates)))
    assert sizes.mean() > 0.75 * 0.84 * 20_000
    assert 0 < np.mean(accuracies < 0.95) <= 0.1


def test_more_answers_are_advised_only_where_they_are_likely_to_help():
    def audit(count, every_wrong):
        places = np.arange(count) * (30_000 // count)
        is_right = np.arange(1, count + 1) % every_wrong > 0
        return certified_places(NestedTests(np.full(30_000, 0.01), 0.95, 0.9), places, is_right)

    rows, more = audit(50, 1000)
    assert (len(rows), more > 0) == (0, True)
    assert len(audit(50 + more, 1000)[0]) > 0
    assert [(len(rows), more) for rows, more in (audit(300, 3), audit(300, 1000))] == [
        (0, 0),
        (30_000, 0),
    ]
    assert exact_interval(75, 76, 0.9) == pytest.approx(binomtest(75, 76).proportion_ci(0.9))


def test_the_forecast_offers_a_target_that_is_within_reach():
    assert forecast(np.linspace(0, 0.02, 5000), 300, 0.95, 0.9).lower_target is None
    text, lower = forecast(np.linspace(0.05, 0.4, 5000), 300, 0.95, 0.9)
    assert "certify no row as 95% right" in text
    assert 0.7 <= lower <= 0.8


@pytest.mark.parametrize(("bias", "most_width"), [(0, 0.85), (1.5, 0.95), (None, 1.02)])
def test_the_audits_shares_hold_and_are_narrower_than_its_counts(bias, most_width):
    rng = np.random.default_rng(0)
    logits = 2.5 * rng.normal(size=(8000, 3)) + [1.5, 0, -1.5]
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    said = rng.permutation(logits) if bias is None else logits + np.array([bias, 0, 0])
    proba, true = softmax(said, axis=1), np.bincount(truth) / 8000
    holds, widths = [], []
    for _ in range(300):
        places = rng.permutation(8000)[:300]
        _, low, high = audited_shares(proba, places, truth[places], 0.9).T
        holds.append((low <= true) & (true <= high))
        counted = [wilson(share, 300) for share in np.bincount(truth[places]) / 300]
        widths.append((high - low).sum() / np.diff(counted).sum())
    assert np.mean(holds) >= 0.88
    assert np.mean(widths) < most_width


def test_one_corrected_label_gives_another_audit(model):
    corrected, row = Y.copy(), model.labeled_indices_[0]
    corrected[row] = "mid" if Y[row] != "mid" else "low"
    rows = model.audit_rows(50)
    assert len(np.intersect1d(rows, model.update(corrected).audit_rows(50))) < 10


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
    assert proof.class_shares.share.tolist() == pytest.approx([1 / 3] * 3, abs=0.04)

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
