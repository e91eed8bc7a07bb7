from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from bench.synthetic import manifolds
from dagefast import DAGE, AutoLabeler, PGLearn, ops
from dagefast.encode.standardize import Standardizer
from dagefast.graph import neighbours
from dagefast.model import ensemble
from dagefast.ops.devices import only_kernels_threaded
from dagefast.ops.inputs import as_rows
from dagefast.utils import system
from tests.command import dagefast, record
from tests.samples import accuracy, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*(are unreached|no better than labels alone)")


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, sample_rows=500))
    monkeypatch.setattr(ensemble, "_BLOCK_ROWS", 700)


def test_approximate_neighbours_have_exact_distances_and_an_honest_recall():
    x, weights = (
        torch.from_numpy(manifolds(6000, 0, width=16)[0]),
        torch.rand(16, generator=torch.Generator().manual_seed(0)),
    )
    x[0] += 1000  # alone in its list
    found = neighbours.find_neighbours(as_rows(x, "x"), weights, 8, "approximate")
    true = ops.knn(x, 8, feature_weights=weights)[0]
    recall = (true[:, :, None] == found.indices[:, None]).any(2).double().mean().item()
    assert 0.95 < recall < 1
    assert found.recall == pytest.approx(recall, abs=0.01)
    torch.testing.assert_close(found.distances, (x[found.indices] - x[:, None]).square() @ weights)
    assert (found.distances.diff() >= 0).all()
    assert (found.indices != torch.arange(6000)[:, None]).all()


@pytest.mark.parametrize("k", [1, 5, 60])
def test_inverted_lists_give_distinct_rows_on_any_number_of_threads(k):
    """Many rows tie, one column has no weight, and most lists hold fewer than 60 rows."""
    x = torch.from_numpy(np.random.default_rng(0).integers(0, 9, (2500, 4))).float()
    rows, weights, results = as_rows(x, "x"), torch.tensor([1.0, 2, 0, 0.5]), []
    for threads in (1, 3):
        with only_kernels_threaded(threads):
            results.append(neighbours.find_neighbours(rows, weights, k, "approximate"))
    indices, distances, _ = results[0]
    assert torch.equal(indices, results[1].indices)
    assert (torch.cat([indices, torch.arange(2500)[:, None]], 1).sort().values.diff() > 0).all()
    torch.testing.assert_close(distances, (x[indices] - x[:, None]).square() @ weights)
    assert (distances == ops.knn(x, k, feature_weights=weights)[1]).float().mean() > 0.9


def test_rows_without_structure_get_the_exact_search():
    x = torch.randn(6000, 200, generator=torch.Generator().manual_seed(0))
    found = neighbours.find_neighbours(as_rows(x, "x"), torch.ones(200), 8, "approximate")
    assert found.recall is None
    assert torch.equal(found.indices, ops.knn(x, 8)[0])


@pytest.mark.parametrize("noise_columns", [0, 400])
def test_views_share_a_search_only_where_it_finds_their_neighbours(noise_columns):
    x, truth, _ = digits(1200)
    x = np.hstack([x, np.random.default_rng(0).uniform(0, 16, (1200, noise_columns))])
    model = AutoLabeler(time_limit=1e-9, random_state=0).fit(x[:800], hide_labels(truth[:800], 5))
    fitted = model._model.ensemble
    ranked = fitted.views.views_to_rank(x[800:])
    assert ("plain" in ranked) == (noise_columns == 0)
    extended = fitted.extend(x[800:], "whitened", lambda *_: None)[0].logits
    exact = fitted.predict(model.encode(x[800:])).logits
    assert (extended.argmax(1) == exact.argmax(1)).float().mean() > 0.98


def test_without_faiss_a_large_search_stays_exact_and_says_how_long(monkeypatch):
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 100)
    monkeypatch.setattr(neighbours, "find_spec", lambda name: None)
    x, _, y = digits(200)
    with pytest.warns(UserWarning, match=r'will take about \d+ seconds.*pip install "\.\[faiss\]"'):
        assert PGLearn(rounds=1).fit(x, y).neighbour_recall_ is None


def test_the_recall_is_recorded(tmp_path, monkeypatch, small_sample, no_report):
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 2500)
    x, truth = manifolds(3000, 0)
    np.savez(tmp_path / "d.npz", x=x, y=hide_labels(truth, 10))
    for method in ("auto", "pglearn"):
        dagefast("train", tmp_path / "d.npz", "--out", tmp_path, "--method", method)
        assert record(tmp_path)["neighbours"]["search"] == "approximate"
        assert 0.95 < record(tmp_path)["neighbours"]["recall"] < 1


@pytest.mark.parametrize("kind", ["dense", "sparse", "mostly labeled"])
def test_a_sample_and_the_full_graph_label_about_as_well_as_all_candidates(small_sample, kind):
    x, truth, _ = digits(1700)
    if kind == "sparse":  # words for the dark pixels, among many that never occur
        x = sp.hstack([sp.csr_array(x // 6), sp.csr_array((1700, 300))], format="csr")
    y = hide_labels(truth, 100 if kind == "mostly labeled" else 10)
    flipped = np.flatnonzero(y >= 0)[-1]
    y[flipped] = (y[flipped] + 1) % 10
    model = AutoLabeler(random_state=0).fit(x, y, np.arange(1700) // 2)
    assert model.weights_["spreading over all rows"] > 0.1
    assert accuracy(model, truth, y) > 0.9
    assert model.accuracy_ == pytest.approx(accuracy(model, truth, y), abs=0.07)
    assert np.mean(model.predict(x) == model.transduction_) > 0.95
    assert flipped in model.suspect_labels_
    assert (y[model.suggest(10)] == -1).all()


def test_a_memory_map_is_scaled_a_block_at_a_time(tmp_path, monkeypatch, small_sample):
    x, truth = clusters([0, 1], size=6000, width=800, spread=1)
    np.save(tmp_path / "x.npy", np.float32(x))
    mapped, y, sizes, transform = (
        np.load(tmp_path / "x.npy", "r"),
        hide_labels(truth, 5),
        [],
        Standardizer.transform,
    )
    monkeypatch.setattr(
        Standardizer, "transform", lambda self, x: sizes.append(len(x)) or transform(self, x)
    )
    for model in (AutoLabeler(time_limit=1e-9), DAGE(steps=30, pseudo_label_weight=0)):
        assert accuracy(model.set_params(random_state=0).fit(mapped, y), truth, y) > 0.95
    assert max(sizes) <= len(x) / 2


@pytest.mark.parametrize("shape", [(64,), (8, 8)])
def test_dage_learns_the_same_from_a_memory_map(tmp_path, shape):
    x, _, y = digits(200)
    np.save(tmp_path / "x.npy", x := np.uint8(x).reshape(-1, *shape))
    held, mapped = (
        DAGE(steps=10, random_state=0).fit(rows, y)
        for rows in (x, np.load(tmp_path / "x.npy", "r"))
    )
    np.testing.assert_array_equal(held.label_distributions_, mapped.label_distributions_)


def test_a_fit_beyond_the_memory_at_hand_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(system, "available_bytes", lambda: 10**9)
    with pytest.raises(MemoryError, match=r"100,000 rows in 1,000 classes needs about 4\.0 GB"):
        AutoLabeler().fit(np.zeros((100_000, 1)), np.arange(100_000) % 1000)
    with pytest.raises(ValueError, match="limit is 10,000"):
        AutoLabeler().fit(np.zeros((20_000, 1)), np.arange(20_000))
