"""Principal components, Sinkhorn balancing, the kNN graph and the folds, against references."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from dagefast.core.labeled import NO_FOLD, UNASSIGNED, CrossValidation, LabeledSet, extend_folds
from dagefast.core.priors import balance
from dagefast.encode.statistics import PCA
from dagefast.graph import classifier
from dagefast.graph.classifier import ConfiguredGraph, GraphConfig
from dagefast.graph.knn_graph import KNNGraph, RBFAffinity
from dagefast.graph.neighbours import nearest_rows
from dagefast.ops.inputs import as_rows


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_principal_components_are_scikit_learns(layout):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5)) * [16, 11, 8, 6, 4] @ rng.normal(size=(5, 60))
    x = np.float32(x + rng.normal(3, 1, x.shape))
    rows = as_rows(layout(x), "x")
    pca, peer = PCA.fit(rows, 5, seed=0), decomposition.PCA(5, svd_solver="full")
    got, want = pca(rows).numpy(), peer.fit_transform(np.float64(x))
    np.testing.assert_allclose(got * np.sign((got * want).sum(0)), want, atol=1e-2)
    np.testing.assert_allclose(pca.deviations, want.std(0), rtol=1e-4)


def test_balancing_scales_rows_and_columns_until_the_means_are_the_priors():
    scores = torch.from_numpy(np.random.default_rng(0).dirichlet([5, 2, 1], 200))
    priors = torch.tensor([0.2, 0.3, 0.5], dtype=torch.float64)
    none, half, whole = (balance(3 * scores.T, priors, strength).T for strength in (0, 0.5, 1))
    torch.testing.assert_close(none, scores)
    torch.testing.assert_close(whole.mean(0), priors)
    torch.testing.assert_close(whole.sum(1), torch.ones_like(whole[:, 0]))
    assert torch.linalg.matrix_rank(whole / scores, rtol=1e-9) == 1
    assert scores.mean(0)[0] > half.mean(0)[0] > priors[0]


def test_the_knn_graph_is_the_dense_formula():
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=(40, 3)), np.array([0.5, 1, 2])
    squares = cdist(x, x, "sqeuclidean", w=a)
    is_neighbour = (squares <= np.sort(squares)[:, [5]]) & (squares > 0)
    w = np.exp(-squares) * (is_neighbour | is_neighbour.T)
    rows, weights = as_rows(x, "x"), torch.from_numpy(a)
    graph = KNNGraph.build(rows, weights, 5, RBFAffinity(), "exact")
    (indptr, columns, values), degrees, _ = graph.weigh(rows, weights)
    np.testing.assert_allclose(degrees, w.sum(1))
    got = sp.csr_array((values.numpy(), columns.numpy(), indptr.numpy())).toarray()
    np.testing.assert_allclose(got, w / np.sqrt(np.outer(w.sum(1), w.sum(1))))


def test_out_of_fold_is_cross_val_predict():
    values, folds = torch.arange(12.0) ** 2, torch.tensor([NO_FOLD, *[0, 1, 2] * 3, 2, 2])
    labeled = LabeledSet(torch.arange(12).flip(0), torch.arange(12) % 2, 2)

    validation = CrossValidation.from_folds(labeled, folds)
    means = [values[validation.training_set(fit).indices].mean() for fit in range(4)]
    got = validation.held_out(torch.stack(means)[:, None, None].expand(4, 1, 12))[:, 0]
    cv = PredefinedSplit(folds.where(folds >= 0, 3).numpy())
    want = cross_val_predict(
        DummyRegressor(), np.zeros((12, 1)), values[labeled.indices].numpy(), cv=cv
    )
    assert got[0] == 0
    np.testing.assert_allclose(got[1:], want[1:], rtol=1e-6)


def test_a_label_without_a_fold_stays_out_with_its_group():
    labeled = LabeledSet(torch.arange(4), torch.arange(4) % 2, 2, groups=torch.tensor([7, 7, 3, 5]))
    validation = CrossValidation.from_folds(labeled, torch.tensor([2, NO_FOLD, 0, NO_FOLD]))
    assert validation.trains.int().tolist() == [[1, 1, 1, 1], [1, 1, 0, 1], [0, 0, 1, 1]]
    assert validation.fit_of_label.tolist() == [2, 0, 1, 0]


def test_extended_folds_keep_the_known_ones_and_never_hold_out_a_whole_class():
    classes = torch.tensor([0, 0, 0, 0, 0, 1, 1, 2])
    known = torch.tensor([0, 1, NO_FOLD, UNASSIGNED, UNASSIGNED, 3, 3, UNASSIGNED])
    folds = extend_folds(
        LabeledSet(torch.arange(8), classes, 3), known, 4, np.random.default_rng(0)
    )
    assert folds[:3].tolist() == [0, 1, NO_FOLD]
    assert sorted(folds[3:5].tolist()) == [2, 3]
    assert folds[5:].tolist() == [NO_FOLD] * 3


def test_a_search_is_reused_under_the_same_metric_alone(monkeypatch):
    rows = as_rows(np.float32(np.random.default_rng(0).normal(size=(80, 3))), "x")
    known, searches = nearest_rows(rows, None, 5, "exact"), []
    monkeypatch.setattr(
        classifier, "nearest_rows", lambda *a: searches.append(a) or nearest_rows(*a)
    )
    for weights, is_reused in ([3.0, 3, 3], True), ([3, 3, 3.1], False):
        config = GraphConfig(torch.tensor(weights), 5, RBFAffinity(4.0))
        searches.clear()
        got = ConfiguredGraph.build(rows, config, "exact", [known])
        assert len(searches) == (not is_reused)
        want = ConfiguredGraph.build(rows, config, "exact")
        torch.testing.assert_close(got.affinities, want.affinities, rtol=1e-4, atol=0)
