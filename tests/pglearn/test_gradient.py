"""The gradient from the held-out loss, through the propagation and the edges, to the bandwidths."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dagefast.core.labeled import LabeledSet
from dagefast.graph import knn_graph
from dagefast.graph.knn_graph import KNNGraph, RBFAffinity
from dagefast.graph.neighbours import find_neighbours
from dagefast.ops import dispatch
from dagefast.ops.devices import only_kernels_threaded
from dagefast.ops.inputs import as_rows
from dagefast.ops.kernels import edge_distances, fixed_point, normalize_graph, power_iterations
from dagefast.pglearn import objective
from dagefast.pglearn.objective import ValidationSplit, ranking_loss
from dagefast.pglearn.recipes import RECIPES


def loss_of_weights(name, sparse=False):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 5)) * (rng.random((60, 5)) < 0.8)
    rows = as_rows(sp.csr_array(x) if sparse else x, "x")
    recipe = replace(RECIPES[name], balance=False)
    labeled = LabeledSet(torch.arange(18), torch.arange(18) % 3, 3)
    weights = torch.tensor(rng.uniform(0.2, 0.6, 5))
    split = ValidationSplit.draw(labeled, recipe.folds, rng)
    shared = objective.Objective(split, 60, torch.arange(18, 60), torch.ones(5), 0.9, recipe, 1e-13)
    affinity = RBFAffinity(4.0 if name == "default" else None)
    graph = KNNGraph.build(rows, weights, 6, affinity, "exact")
    return lambda a: objective.held_out_loss(shared, rows, graph, a)[0], weights.requires_grad_()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("recipe", ["default", "paper", "authors", "minent"])
def test_equals_finite_differences(backend, recipe, sparse):
    loss, weights = loss_of_weights(recipe, sparse)
    assert torch.autograd.grad(loss(weights), weights)[0].abs().max() > 1e-3
    assert torch.autograd.gradcheck(loss, (weights,), atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("name", ["paper", "authors"])
def test_the_paper_ranks_f_itself_and_the_authors_its_normalised_rows(name):
    rng, mu, classes = np.random.default_rng(0), 0.5, torch.arange(18) % 3
    rows, weights = as_rows(rng.normal(size=(60, 5)), "x"), torch.full((5,), 0.3).double()
    split = ValidationSplit.draw(LabeledSet(torch.arange(18), classes, 3), None, rng)
    task = objective.Objective(split, 60, torch.arange(18, 60), torch.ones(5), mu, RECIPES[name])
    graph = KNNGraph.build(rows, weights, 6, RBFAffinity(), "exact")
    indptr, columns, values = (part.numpy() for part in graph.weigh(rows, weights)[0])
    p = sp.csr_array((values, columns, indptr)).toarray()
    f = (1 - mu) * np.linalg.solve(np.eye(60) - mu * p, task.source_counts)[split.nodes]
    want = f if name == "paper" else f / f.sum(1, keepdims=True)
    loss, scores = objective.held_out_loss(task, rows, graph, weights)
    np.testing.assert_allclose(scores, want, atol=1e-6)
    assert loss == ranking_loss(scores, split.classes, split.negatives, 1)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_equals_autograd_through_the_twins(native, recipe, monkeypatch):

    loss, weights = loss_of_weights(recipe)
    (got,) = torch.autograd.grad(loss(weights), weights)
    monkeypatch.setattr(knn_graph, "edge_distances", edge_distances.edge_distances_twin)
    monkeypatch.setattr(knn_graph, "normalize_graph", normalize_graph.normalize_graph_twin)
    monkeypatch.setattr(objective, "fixed_point", fixed_point.fixed_point_twin)
    monkeypatch.setattr(objective, "power_iterations", power_iterations.power_iterations_twin)
    (want,) = torch.autograd.grad(loss(weights), weights)
    torch.testing.assert_close(got, want, rtol=1e-6, atol=1e-9)


def native_step(sparse, dtype, classes=5, temperature=8.0):
    """Enough rows for several threads, a strided median, and a sample of the negatives."""
    rng, n, d = np.random.default_rng(0), 2100, 37
    truth = np.arange(n) % classes
    x = (rng.normal(size=(n, d)) + rng.normal(size=(classes, d))[truth]) * (
        rng.random((n, d)) < 0.6
    )
    x[-3:] *= 30  # their edges are winsorized
    rows = as_rows(sp.csr_array(x) if sparse else x, "x").to(dtype)
    labeled = LabeledSet(torch.arange(600), torch.from_numpy(truth[:600]), classes)
    split = ValidationSplit.draw(labeled, 4, rng)
    recipe = replace(RECIPES["default"], temperature=temperature)
    tolerance = 1e-6 if dtype == torch.float32 else 1e-12
    task = objective.Objective(
        split, n, torch.arange(600, n), torch.ones(d), 0.9, recipe, tolerance
    )
    weights = torch.linspace(0.2, 0.6, d, dtype=dtype)
    found = find_neighbours(rows, weights, 8, "exact")
    return objective.LossOnNeighbours(task, rows, RBFAffinity(6.0), found), weights.flip(0)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "classes", "temperature"),
    [(torch.float32, 2, 8.0), (torch.float32, 19, 1.0), (torch.float64, 5, 200.0)],
)
def test_the_native_step_equals_autograd(instruction_set, sparse, dtype, classes, temperature):
    function, weights = native_step(sparse, dtype, classes, temperature)
    with dispatch.using_instruction_set("reference"):
        want = function(weights, True)
    got = function(weights, True)
    tolerance = 1e-4 if dtype == torch.float32 else 1e-6
    assert got.loss == pytest.approx(want.loss, rel=tolerance)
    assert got.accuracy == want.accuracy
    assert (got.gradient - want.gradient).norm() < tolerance * want.gradient.norm()
    assert function(weights, False).loss == got.loss


@pytest.mark.parametrize("sparse", [False, True])
def test_the_native_step_is_bit_identical_at_any_thread_count(instruction_set, sparse):
    function, weights = native_step(sparse, torch.float32, classes=19)
    with only_kernels_threaded(1):
        want = function(weights, True)
    for threads in (2, 3, 7):
        with only_kernels_threaded(threads):
            torch.testing.assert_close(function(weights, True), want, rtol=0, atol=0)


@pytest.mark.parametrize("field", ["nodes", "classes", "negatives"])
def test_the_native_step_refuses_an_index_out_of_range(field):
    function, weights = native_step(False, torch.float32)
    split = function.objective.split
    split = replace(split, **{field: getattr(split, field) - 5})
    function = replace(function, objective=replace(function.objective, split=split))
    with pytest.raises(ValueError, match=f"{field} holds an index"):
        function(weights, True)


def test_the_ranking_loss_is_the_slides_sum_over_pairs():
    scores = torch.rand(9, 3, generator=torch.Generator().manual_seed(0))
    classes = torch.tensor([0, 0, 0, 0, 1, 1, 1, 2, 2])
    terms = [
        -torch.sigmoid(scores[v, c] - scores[other, c]).log()
        for v, c in enumerate(classes)
        for other in range(9)
        if classes[other] != c
    ]
    got = ranking_loss(scores, classes, torch.arange(9), temperature=1.0)
    torch.testing.assert_close(got, torch.stack(terms).mean())


@pytest.mark.parametrize("folds", [None, 4])
def test_a_validating_row_never_sees_its_own_label(folds):
    labeled = LabeledSet(torch.arange(20), torch.arange(20) % 2, 2)
    split = ValidationSplit.draw(labeled, folds, np.random.default_rng(0))
    unspread = split.source(20, torch.ones(len(split.source_nodes)))
    assert len(split.nodes) == (10 if folds is None else 20)
    assert not split.scores(unspread).any()
    assert split.scores(unspread.sum(0).expand(20, -1)).all()
