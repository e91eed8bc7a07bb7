"""The baselines in bench/, each against the mathematics that defines it."""

import numpy as np
import pytest
import scipy.sparse as sp

from bench.baselines import citation, graph_learning
from bench.baselines.consistency import PiModel, TemporalEnsembling
from dagefast.dage.trainer import Trainer
from tests.samples import citations, digits


def test_the_harmonic_function_is_linear_along_a_path_and_even_where_no_label_reaches():
    path = sp.diags_array([[1.0, 1, 1, 0, 1]], offsets=[1])
    proba = graph_learning.harmonic_function(
        (path + path.T).tocsr(), np.array([0, -1, -1, 1, -1, -1])
    )
    np.testing.assert_allclose(proba[:, 1], [0, 1 / 3, 2 / 3, 1, 0.5, 0.5], atol=1e-6)


def test_aew_lowers_the_reconstruction_error_of_the_graph_that_it_returns():
    x = digits(200)[0]
    graph, losses = graph_learning.adaptive_edge_weights(x, 5)
    error = np.square(x - graph @ x / graph.sum(axis=1)[:, None]).sum()
    assert losses == sorted(losses, reverse=True)
    assert error == pytest.approx(losses[-1], rel=1e-3)
    assert error < 0.97 * losses[0]


def test_itml_stretches_the_column_that_tells_the_classes_apart():
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    x = np.column_stack([y + 0.1 * rng.normal(size=90), rng.normal(size=(90, 3))])
    factor = graph_learning.itml(x, y, rng)
    weights = (factor @ factor.T).diagonal()
    assert weights[0] > 10 * weights[1:].max()


@pytest.mark.parametrize("method", [graph_learning.aew, graph_learning.idml])
def test_graph_learning_labels_digits_and_keeps_the_given_labels(method):
    x, truth, y = digits(400)
    labels = method(x, y, 0)
    assert np.mean(labels == truth) > 0.85
    np.testing.assert_array_equal(labels[y >= 0], y[y >= 0])


@pytest.mark.parametrize(
    "method",
    [citation.manifold_regularization, citation.semi_supervised_embedding, citation.planetoid],
)
def test_the_citation_baselines_gain_from_the_edges(method):
    x, truth, y, graph = citations()
    x, graph = sp.csr_array(x), sp.csr_array(graph)
    order = np.random.default_rng(0).permutation(len(y))
    real, shuffled = (
        np.mean(method(x, y, g, 0)(x) == truth) for g in (graph, graph[order][:, order])
    )
    assert real > shuffled + 0.03


def test_planetoids_contexts_are_near_on_the_graph_or_share_a_label():
    _, _, y, graph = citations()
    rng, graph = np.random.default_rng(0), sp.csr_array(graph)
    nodes, contexts = citation.sample_planetoid_contexts(graph, y, 6000, rng)
    is_near = (graph + graph @ graph).toarray()[nodes, contexts] > 0
    assert (is_near | ((y[nodes] >= 0) & (y[nodes] == y[contexts]))).all()
    assert 0.9 <= is_near.mean() < 1


def fit(estimator, **settings):
    x, _, y = digits(64, per_class=2)
    settings = {"steps": 8, "batch_size": 32, "n_jobs": 1, "random_state": 0} | settings
    return estimator(**settings).fit(np.uint8(x).reshape(-1, 8, 8), y)


@pytest.mark.parametrize("estimator", [PiModel, TemporalEnsembling])
def test_the_consistency_baselines_have_a_target_and_it_is_not_the_teachers(monkeypatch, estimator):
    monkeypatch.delattr(Trainer, "_teacher_outputs")
    model = fit(estimator, embedding_weight=0, pseudo_label_weight=0, consistency_weight=3)
    assert model.history_[-1]["consistency"] > 0


def test_itml_is_not_swayed_by_many_rows_of_one_tight_class():
    rng, y = np.random.default_rng(0), np.r_[np.arange(60) % 3, np.zeros(2000, int)]
    x = rng.normal(size=(len(y), 4))
    x[:, 0] = 0.1 * x[:, 0] + y
    x[60:] *= 0.01
    factor = graph_learning.itml(x, y, rng)
    weights = (factor @ factor.T).diagonal()
    assert weights[0] > 100 * weights[1:].max()
