import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from bench.synthetic import manifolds, many_classes
from dagefast import DAGE, AutoLabeler, load, ops
from dagefast.auto import stand_in
from dagefast.auto.learners import all_rows
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet, assign_folds
from dagefast.core.priors import class_factors
from dagefast.encode.standardize import Standardizer
from dagefast.graph import neighbours, propagation
from dagefast.graph.knn_graph import RBFAffinity, WeightedGraph
from dagefast.model import ensemble
from dagefast.ops.devices import only_kernels_threaded
from dagefast.ops.inputs import as_rows
from dagefast.ops.kernels.knn import KnnIndex
from dagefast.utils import system
from tests.command import dagefast, record
from tests.samples import accuracy, clusters, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*(are unreached|no better than labels alone)")


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, sample_rows=500))
    monkeypatch.setattr(ensemble, "_BLOCK_ROWS", 700)


@pytest.fixture
def with_networks(small_sample, monkeypatch):
    monkeypatch.setattr(stand_in, "_AFFORDED_VALUES", 0)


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
def test_overlapping_clusters_give_distinct_rows_on_any_number_of_threads(k):
    """Many rows tie, one column has no weight, and many clusters hold fewer than 60 rows."""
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


def test_rows_without_structure_get_a_low_recall_and_no_quadratic_search():
    x = torch.randn(20_000, 200, generator=torch.Generator().manual_seed(0))
    found = neighbours.find_neighbours(as_rows(x, "x"), torch.ones(200), 8, "approximate")
    assert found.recall == pytest.approx(
        neighbours.recall(found.indices, ops.knn(x, 8)[0]), abs=0.04
    )
    assert found.recall < 0.95


def test_without_faiss_the_clusters_are_around_random_rows(monkeypatch):
    monkeypatch.setattr("dagefast.graph.clusters.find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "faiss", None)
    x = as_rows(torch.from_numpy(manifolds(6000, 0, width=16)[0]), "x")
    assert neighbours.find_neighbours(x, torch.ones(16), 8, "approximate").recall > 0.95


def test_an_exact_search_of_many_sparse_rows_says_how_long(monkeypatch):
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 100)
    monkeypatch.setattr(neighbours, "_MIN_SECONDS_TO_WARN", 0)
    x = as_rows(sp.random_array((200, 400), density=0.05, rng=0, dtype=np.float32), "x")
    with pytest.warns(UserWarning, match=r"among 200 rows will take about \d+ seconds"):
        neighbours.find_neighbours(x, torch.ones(400), 3, "auto")


def test_the_large_graph_s_solve_gives_the_folds_of_the_small_one(monkeypatch):
    x, _, y = digits(1200)
    graph = WeightedGraph.build(as_rows(np.float32(x), "x"), 8, RBFAffinity(6.2))
    labeled = LabeledSet.from_codes(torch.from_numpy(y), 10)
    folds = assign_folds(labeled, 4, np.random.default_rng(0)).index_fill(
        0, torch.arange(3), NO_FOLD
    )
    validation, probes = CrossValidation.from_folds(labeled, folds), torch.arange(0, 1200, 7)
    monkeypatch.setattr(propagation, "_SOLVED_VALUES", 1)
    scores, on_probes, held_out = propagation.spread_on_large_graph(graph, validation, 0.9, probes)
    want = propagation.spread_labels(graph, validation, 0.9)
    close = partial(torch.testing.assert_close, rtol=0.02, atol=0.005 * float(want.max()))
    close(scores, want[0])
    close(on_probes, want[..., probes])
    close(held_out.T[3:], validation.held_out(want)[3:])


def test_a_large_model_searches_nothing_for_a_new_row_and_is_saved_whole(
    with_networks, tmp_path, monkeypatch
):
    x, truth = manifolds(9000, 0)
    model = AutoLabeler(random_state=0).fit(x[:8000], hide_labels(truth[:8000], 30))
    model.save(tmp_path / "m")
    loaded, want = load(tmp_path / "m"), model.predict_proba(x[8000:])
    assert (tmp_path / "m").stat().st_size < x[:8000].nbytes / 2
    np.testing.assert_array_equal(loaded.label_distributions_, model.label_distributions_)
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1, atol=1e-6)
    assert model.distill().score(x[8000:], truth[8000:]) > 0.9
    monkeypatch.setattr(KnnIndex, "search", None)
    np.testing.assert_array_equal(loaded.predict_proba(x[8000:]), want)
    assert loaded.score(x[8000:], truth[8000:]) > 0.92
    assert np.mean(loaded.novelty(x[8000:]) > 1) < 0.1
    with pytest.warns(UserWarning, match="100% of them are flagged as novel"):
        assert loaded.predict_proba(x[8000:] + 3).max() < 0.25


def test_an_update_keeps_the_graph_unless_a_new_label_is_outside_it(with_networks, monkeypatch):
    x, truth = manifolds(9000, 0)
    few, more, links = hide_labels(truth, 2), hide_labels(truth, 30), []
    link = all_rows._link
    monkeypatch.setattr(all_rows, "_link", lambda *given: links.append(1) or link(*given))
    for rows, n_links in ((9000, 1), (7000, 2)):
        links.clear()
        monkeypatch.setattr(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, graph_rows=rows))
        model = AutoLabeler(random_state=0).fit(x, few)
        before = accuracy(model, truth, more)
        assert accuracy(model.update(more), truth, more) > max(before, 0.88)
        assert len(links) == n_links


def test_many_labels_test_the_network_that_has_not_seen_them(with_networks, monkeypatch):
    x, truth = many_classes(6000, 0, size=300)
    y, spread, seen = np.where(np.arange(6000) < 3000, truth, -1), all_rows._spread, []
    monkeypatch.setattr(all_rows, "_spread", lambda *a: seen.append(a[2]) or spread(*a))
    model = AutoLabeler(random_state=0).fit(x, y)
    (validation,) = seen
    assert len(validation.labeled) + model.accuracy_table_.held_out["all"] == 3000
    assert model.accuracy_ == pytest.approx(accuracy(model, truth, y), abs=0.04)


def test_classes_that_take_turns_are_all_balanced():
    scores = torch.eye(2).repeat(1, 40_000) + 0.5
    factors = class_factors(scores, torch.tensor([0.5, 0.5]), 1.0)
    assert float(factors[0] / factors[1]) == pytest.approx(1, abs=0.05)


def test_the_recall_is_recorded(tmp_path, monkeypatch, small_sample, no_report):
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 2500)
    x, truth = manifolds(3000, 0)
    np.savez(tmp_path / "d.npz", x=x, y=hide_labels(truth, 10))
    for method, least in (("auto", 0.85), ("pglearn", 0.95)):
        dagefast("train", tmp_path / "d.npz", "--out", tmp_path, "--method", method)
        assert record(tmp_path)["neighbours"]["search"] == "approximate"
        assert least < record(tmp_path)["neighbours"]["recall"] < 1


def test_many_sparse_rows_are_linked_by_their_components(small_sample, monkeypatch):
    recipe = replace(AutoLabeler._RECIPE, max_sparse_graph_rows=2000)
    monkeypatch.setattr(AutoLabeler, "_RECIPE", recipe)
    rng, truth = np.random.default_rng(0), np.arange(4000) % 4
    words = rng.integers(600, size=(4000, 30)) + 400 * truth[:, None]
    places = np.arange(4000).repeat(30), words.ravel()
    x, y = sp.csr_array((np.ones(words.size), places)), hide_labels(truth, 5)
    model = AutoLabeler(random_state=0).fit(x, y)
    assert not model._rows.all_rows.graph.index.rows.is_sparse
    assert accuracy(model, truth, y) > 0.97
    assert model.score(x, truth) > 0.97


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
