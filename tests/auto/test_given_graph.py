"""The stage for a graph that comes with the rows."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dagefast import AutoLabeler
from dagefast.graph.adjacency import SelfLoopGraph, check_graph
from tests.samples import accuracy, citations, clusters, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are unreached")

TITLE = "models on the given graph"


def fit(x, y, graph=None, **settings):
    return AutoLabeler(random_state=0, **settings).fit(x, y, graph=graph)


def random_edges(n, degree, allowed=lambda heads, tails: True):
    heads, tails = np.random.default_rng(0).integers(n, size=(2, n * degree))
    edges = sp.csr_array((1.0 * allowed(heads, tails) * (heads != tails), (heads, tails)), (n, n))
    return edges + edges.T


def test_the_average_is_by_personalised_pagerank():
    w = random_edges(40, 1).toarray() * 0.1
    values = np.random.default_rng(0).normal(size=(40, 3))
    graph = SelfLoopGraph.build(check_graph(sp.csr_array(w), 40), torch.device("cpu"))
    w = w + w[w > 0].mean() * np.eye(40)
    pagerank = 0.2 * np.linalg.inv(np.eye(40) - 0.8 * w / w.sum(1, keepdims=True))
    got = graph.average(torch.from_numpy(values).float(), 0.8, 1e-6)
    np.testing.assert_allclose(got, pagerank @ values, atol=1e-4)


@pytest.mark.parametrize("sample_rows", [10_000, 100])
def test_edges_within_classes_help_the_fitted_rows_and_new_ones(monkeypatch, sample_rows):
    recipe = replace(AutoLabeler._RECIPE, sample_rows=sample_rows)
    monkeypatch.setattr(AutoLabeler, "_RECIPE", recipe)
    x, truth, y, graph = citations()
    alone, linked = fit(x, y), fit(x, y, graph)
    assert linked.weights_[TITLE] > 0.5
    assert sum(linked.weights_.values()) == pytest.approx(1)
    assert "DAGE" not in linked.weights_
    assert accuracy(linked, truth, y) > accuracy(alone, truth, y) + 0.1
    assert linked.accuracy_table_.held_out["all"] == np.sum(y >= 0)
    assert np.mean(linked.predict(x, graph) == truth) > 0.95
    assert np.mean(linked.predict(x) == truth) > alone.score(x, truth) - 0.1
    no_edges = sp.csr_array(graph.shape)
    np.testing.assert_allclose(
        linked.predict_proba(x, no_edges), linked.predict_proba(x), atol=1e-4
    )


def test_edges_alone_carry_the_labels_where_the_features_say_nothing():
    truth = np.arange(600) % 3
    graph = random_edges(600, 9, lambda heads, tails: (heads % 3 == tails % 3) | (heads % 40 == 0))
    x, y = np.random.default_rng(0).normal(size=(600, 2)), hide_labels(truth, 10)
    assert accuracy(fit(x, y, graph), truth, y) > 0.9


def test_random_edges_lose_their_weight():
    x, truth = clusters([0, 1, 2], size=200, width=8, spread=0.8)
    y = hide_labels(truth, 20)
    linked = fit(x, y, random_edges(600, 5))
    assert accuracy(linked, truth, y) > accuracy(fit(x, y), truth, y) - 0.02
    assert linked.weights_[TITLE] < 0.5


def test_a_network_joins_when_it_is_asked_for():
    x, truth, y, graph = citations()
    model = fit(x, y, graph, network=True, time_limit=1e-9)
    assert min(model.weights_["DAGE"], model.weights_[TITLE]) > 0
    assert np.mean(model.predict(x, graph) == truth) > 0.9


def test_the_neighbours_mean_leaves_out_the_row_itself():
    w = random_edges(40, 1).toarray() * np.add.outer(np.arange(40), np.arange(40))
    values = np.random.default_rng(0).normal(size=(40, 3))
    graph = SelfLoopGraph.build(check_graph(sp.csr_array(w), 40), torch.device("cpu"))
    assert (w.sum(1) == 0).any()
    want = w @ values / w.sum(1, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(graph.neighbour_means(torch.tensor(values).float()), want, atol=1e-4)


def test_edges_between_classes_help_too():
    truth = np.arange(900) % 2
    graph = random_edges(900, 8, lambda heads, tails: heads % 2 != tails % 2)
    x = np.random.default_rng(0).normal(size=(900, 6)) + 0.5 * truth[:, None]
    linked = fit(x, y := hide_labels(truth, 15), graph)
    assert accuracy(fit(x, y), truth, y) < 0.75 < 0.9 < accuracy(linked, truth, y)
    assert np.mean(linked.predict(x, graph) == truth) > 0.9
