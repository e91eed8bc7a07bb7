"""Shapes that span several tiles, blocks and passes of each kernel.

These also run under the sanitizers: the emulation's, and on a GPU compute-sanitizer.
"""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dagefast.core.labeled import LabeledSet
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.graph.neighbours import find_neighbours
from dagefast.ops import dispatch
from dagefast.ops.inputs import as_rows
from dagefast.ops.kernels.knn import KnnIndex
from dagefast.ops.self_test import calls
from dagefast.pglearn.objective import LossOnNeighbours, Objective, ValidationSplit
from dagefast.pglearn.recipes import DEFAULT
from tests.cuda import devices

OPS = torch.ops.dagefast


def assert_equals_twin(name, *arguments):
    got = getattr(OPS, name)(*arguments)
    with dispatch.using_instruction_set("reference"):
        torch.testing.assert_close(got, getattr(OPS, name)(*arguments), rtol=1e-4, atol=1e-5)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def sparse_rows(n, d, density):
    matrix = sp.random_array((n, d), density=density, rng=n, format="csr", dtype=np.float32)
    return as_rows(matrix, "x")


@pytest.fixture
def little_memory(cuda, monkeypatch):
    """Each pass takes one tile of rows, and the small scratch arrays share their allocations."""
    limits = {"min_request": 4096, "scratch_budget": 1}
    if cuda == "emulated":
        monkeypatch.setitem(dispatch.cpu_runners, cuda, devices.EmulatedGpu(**limits).run)
    else:
        OPS.knn_graph(torch.zeros(2, 1, dtype=torch.int64))
        ((device, gpu),) = dispatch.gpus.items()
        monkeypatch.setitem(dispatch.gpus, device, replace(gpu, **limits))


def test_knn_with_lists_longer_than_a_warp(native):
    assert_equals_twin("knn", [random(600, 19)], [random(9, 19)], random(19).abs(), 70)


@pytest.mark.parametrize("self_join", [False, True])
def test_knn_over_three_tiles_of_rows_and_of_queries(native, self_join):
    queries = [] if self_join else [random(260, 19)]
    assert_equals_twin("knn", [random(270, 19)], queries, random(19).abs(), 2)


def test_knn_whose_ties_overflow_the_shortlists(native):
    x = torch.cat([torch.zeros(300, 2), random(30, 2)])
    assert_equals_twin("knn", [x], [x[-40:]], torch.ones(2), 3)


def test_knn_over_three_shards_of_sparse_rows(native):
    rows, queries = sparse_rows(8200, 300, 0.02), sparse_rows(3, 300, 0.9)
    assert_equals_twin("knn", rows.parts, queries.parts, random(300).abs(), 4)


@pytest.mark.parametrize("sparse", [False, True])
def test_knn_in_two_passes(little_memory, sparse):
    x = sparse_rows(131, 9, 0.6).parts if sparse else [random(131, 9)]
    assert_equals_twin("knn", x, [], torch.ones(9), 2)


@pytest.mark.parametrize("sparse", [False, True])
def test_an_index_gives_the_neighbours_of_knn(cuda, sparse):
    rows = sparse_rows(150, 9, 0.6) if sparse else as_rows(random(150, 9), "x")
    index = KnnIndex(rows, weights := random(9).abs())
    for asked in (rows.take(torch.arange(1)), rows.take(torch.arange(5, 25))):
        got = index.search(asked, 3)
        with dispatch.using_instruction_set("reference"):
            torch.testing.assert_close(got, OPS.knn(rows.parts, asked.parts, weights, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_anchors_over_several_tiles_and_passes(little_memory, dtype):
    x, anchors = (random(n, 35, dtype=dtype) for n in (70, 150))
    assert_equals_twin("anchor_graph", x, anchors, 2, 100, 1.0)


@pytest.mark.parametrize(
    ("sparse", "sharpness", "groups", "balance", "classes"),
    [(False, 4.0, False, True, 3), (True, None, True, False, 2), (False, 1.0, False, True, 11)],
)
def test_the_held_out_loss_and_its_gradient_are_autograds(
    native, sparse, sharpness, groups, balance, classes
):
    rng, nodes = np.random.default_rng(0), torch.arange(150)
    x = rng.normal(size=(150, 7)) * (rng.random((150, 7)) < 0.8)
    x[140:] = x[139]  # neighbours at no distance
    labeled = torch.cat([nodes[:44], nodes[:4]])  # some nodes have two labels
    seeds = LabeledSet(labeled, labeled % classes, classes, None, labeled // 3 if groups else None)
    recipe = replace(DEFAULT, balance=balance)
    task = Objective(
        ValidationSplit.draw(seeds, 4, rng), 150, nodes[44:], torch.ones(7), 0.5, recipe, 1e-11
    )
    rows = as_rows(sp.csr_array(x) if sparse else x, "x")
    weights = torch.linspace(0.2, 0.6, 7, dtype=torch.float64)
    with dispatch.using_instruction_set("reference"):
        objective = LossOnNeighbours(
            task, rows, RBFAffinity(sharpness), find_neighbours(rows, weights, 6, "exact")
        )
        want = objective(1.1 * weights, True)
    torch.testing.assert_close(objective(1.1 * weights, True), want, rtol=1e-5, atol=1e-8)
    assert objective(1.1 * weights, False).loss == pytest.approx(want.loss)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "name", ["bandwidth_gradient", "fixed_point", "sparse_product_gradient", "power_history"]
)
def test_two_strips_of_columns_and_several_chunks_of_rows(native, name, sparse):
    assert_equals_twin(name, *calls(1, 120, 40, 36, torch.float32, sparse=sparse)[name])


def test_scores_that_start_off_a_vector_boundary(native):
    p, start, source, *rest = calls(0, 30, 2, 4, torch.float32, sparse=False)["power_iterations"]
    shifted = torch.empty(start.numel() + 1)[1:].view_as(start).copy_(start)
    assert_equals_twin("power_iterations", p, shifted, source, *rest)
