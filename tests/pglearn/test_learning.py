"""That PG-Learn learns, and that each setting does what it says."""

import time

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.datasets import make_moons
from sklearn.feature_extraction.text import TfidfTransformer

from dagefast import PGLearn
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.pglearn.starts import unsupervised_starts
from tests.samples import accuracy, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are unreached")


def test_follows_a_manifold_that_the_labels_alone_cannot_show():
    x, truth = make_moons(400, noise=0.05, random_state=0)
    y = hide_labels(truth, 2)
    model = PGLearn(random_state=0).fit(x, y)
    assert accuracy(model, truth, y) > 0.99
    assert model.score(*make_moons(100, noise=0.05, random_state=1)) > 0.98


@pytest.mark.parametrize("recipe", ["default", "paper", "authors", "minent", "grid", "rand_d"])
def test_every_recipe_labels_digits(recipe):
    x, truth, y = digits()
    budget = {"population": 60} if recipe in ("grid", "rand_d") else {"population": 6, "rounds": 2}
    model = PGLearn(recipe, **budget, random_state=0).fit(x, y)
    assert accuracy(model, truth, y) > 0.8
    np.testing.assert_allclose(model.label_distributions_.sum(1), 1)
    assert (model.transduction_ == y)[y != -1].all()


def test_noise_columns_lose_their_weight():
    x, truth, y = digits(600, per_class=6)
    x = np.hstack([x / 16, np.random.default_rng(0).normal(size=x.shape)])
    model = PGLearn(random_state=0).fit(x, y)
    shares = model.feature_weights_ * x.var(0)
    assert shares[64:].sum() < 0.1 * shares.sum()
    assert accuracy(model, truth, y) > 0.88


def test_the_descent_finds_the_column_that_matters():
    """No column shares structure with another here, so only the gradient can tell."""
    rng = np.random.default_rng(0)
    x = rng.random((500, 6))
    truth = (x[:, 2] > 0.5).astype(int)
    for recipe in ("default", "paper"):
        weights = PGLearn(recipe, random_state=0).fit(x, hide_labels(truth, 40)).feature_weights_
        assert weights[2] > 2 * np.delete(weights, 2).max()


def test_feature_weights_are_in_each_columns_own_units():
    x, truth = clusters([0, 1], spread=0.3)
    x, y = x * [1, 1e3, 1e6], hide_labels(truth, 6)
    before = PGLearn(random_state=0).fit(x, y).feature_weights_
    after = PGLearn(random_state=0).fit(4 * x, y).feature_weights_
    np.testing.assert_allclose(after, before / 16, rtol=1e-4)
    assert before[0] > 1e3 * before[1] > 1e6 * before[2]


def test_a_seed_fixes_the_result_at_any_number_of_jobs():
    x, _, y = digits()
    first, *others = (PGLearn(n_jobs=n, random_state=3).fit(x, y) for n in (1, 2, 5, 17))
    for other in others:
        np.testing.assert_array_equal(other.label_distributions_, first.label_distributions_)
    reseeded = PGLearn(random_state=4).fit(x, y)
    assert not np.array_equal(reseeded.feature_weights_, first.feature_weights_)


def test_the_dropped_half_is_replaced_and_the_kept_half_goes_on():
    x, _, y = digits()
    tried = PGLearn("paper", population=4, rounds=3, random_state=0).fit(x, y).search_
    steps = [entry["steps"] for entry in tried]
    assert len(tried) == 4 + 2 + 2
    assert max(steps) >= 6 * min(step for step in steps if step)
    assert tried[0]["held_out_accuracy"] == max(entry["held_out_accuracy"] for entry in tried)


def test_the_time_limit_returns_the_best_so_far(monkeypatch):
    x, truth, y = digits()
    whole = PGLearn(random_state=0).fit(x, y)
    now, reports = [time.monotonic()], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def tick(done, total):
        reports.append(done / total)
        now[0] += 1

    cut = PGLearn(time_limit=2.5, n_jobs=1, random_state=0).fit(x, y, progress=tick)
    assert 1 <= len(cut.search_) < len(whole.search_)
    assert reports == sorted(reports)
    assert accuracy(cut, truth, y) > 0.8
    assert len(PGLearn(time_limit=1e-300).fit(x, y).search_) == 1


def test_k_mu_and_priors_are_used_as_given():
    x, _, y = digits()

    def fit(**setting):
        return PGLearn(rounds=1, random_state=0, **setting).fit(x, y)

    usual, with_k, with_mu = fit(), fit(k=3), fit(mu=0.5)
    assert (usual.k_, with_k.k_, with_mu.mu_) == (8, 3, 0.5)
    assert {trial["k"] for trial in with_k.search_} == {3}
    assert (usual.transduction_ != with_k.transduction_).any()
    # With a lower mu, a row hears less from far labels of other classes.
    assert with_mu.label_distributions_.max(1).mean() > usual.label_distributions_.max(1).mean()
    with_priors = fit(priors=[1] * 9 + [50])
    gains = with_priors.label_distributions_.sum(0) - usual.label_distributions_.sum(0)
    assert gains[9] > 5 * gains[:9].max()


def test_a_large_table_is_searched_on_a_sample_and_labeled_whole():
    x, truth = clusters([0, 1, 2], size=2000, spread=0.2)
    y = hide_labels(truth, 5)
    assert accuracy(PGLearn(rounds=1, random_state=0).fit(x, y), truth, y) > 0.99


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_torch_modes_do_not_matter(mode):
    x, _, y = digits(150, 3)
    threads, want = torch.get_num_threads(), PGLearn(rounds=1, random_state=0).fit(x, y)
    with mode():
        got = PGLearn(rounds=1, random_state=0).fit(torch.tensor(x), torch.tensor(y))
    np.testing.assert_array_equal(got.feature_weights_, want.feature_weights_)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"recipe": "best"}, "recipe must be one of default, paper"),
        ({"k": 0}, "k must be an integer of at least 1"),
        ({"mu": 1}, r"mu must be a number in \(0, 1\)"),
        ({"time_limit": -1}, "time_limit must be a number"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"priors": [1, 2, 3]}, "priors must be a positive number for each"),
        ({"priors": {0: 1, 7: 1}}, "priors name the classes"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    x, truth = clusters([0, 1])
    with pytest.raises(ValueError, match=message):
        PGLearn(**setting).fit(x, truth)


@pytest.mark.parametrize(("name", "least"), [("usps", 0.88), ("yale", 0.85)])
def test_on_the_slides_data(data, name, least):
    from bench.tasks import slides_task

    data(f"pglearn/{name}")
    x, truth, y = slides_task(name, percent=10, split=1)
    assert accuracy(PGLearn(random_state=0).fit(x, y), truth, y) > least


def test_raw_word_counts_start_as_tf_idf():
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    topical = rng.poisson(np.where(np.arange(900) % 3 == truth[:, None], 0.11, 0.01))
    x = sp.csr_array(topical * rng.geometric(0.7, topical.shape))
    standardizer = Standardizer.fit(x)
    rows = standardizer.transform(x)
    start = unsupervised_starts(FeatureStatistics.fit(rows, standardizer, 0))[0]
    got = start.transform(rows).scale_columns(start.weights.sqrt()).tensor().to_dense().numpy()
    want = TfidfTransformer(sublinear_tf=True).fit_transform(x).toarray()
    np.testing.assert_allclose(got / np.linalg.norm(got[0]), want, atol=1e-4)
    model = PGLearn(random_state=0).fit(x, y := hide_labels(truth, 8))
    assert "TF-IDF" in [trial["start"] for trial in model.search_]
    assert min(accuracy(model, truth, y), np.mean(model.predict(x) == truth)) > 0.8
