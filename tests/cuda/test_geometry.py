"""Shapes that span several tiles, blocks and passes of each kernel."""

import pytest
import torch

from dagefast.ops import _backend
from dagefast.ops._samples import calls

OPS = torch.ops.dagefast


def assert_equals_twin(name, *arguments):
    got = getattr(OPS, name)(*arguments)
    with _backend.using("reference"):
        torch.testing.assert_close(got, getattr(OPS, name)(*arguments), rtol=1e-4, atol=1e-5)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def test_knn_over_three_tiles_with_lists_longer_than_a_warp(native):
    assert_equals_twin("knn", [random(600, 19)], [random(9, 19)], random(19).abs(), 70)


def test_knn_for_three_blocks_of_queries(native):
    assert_equals_twin("knn", [random(135, 9)], [], torch.ones(9), 2)


def test_anchors_over_several_tiles_with_more_row_groups_than_blocks(native):
    x, anchors = (random(n, 35, dtype=torch.float64) for n in (135, 270))
    assert_equals_twin("anchor_graph", x, anchors, 2, 100, 1.0)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "name", ["bandwidth_gradient", "fixed_point", "sparse_product_gradient", "power_history"]
)
def test_two_strips_of_columns_and_several_shares_of_rows(native, name, sparse):
    assert_equals_twin(name, *calls(1, 120, 40, 36, torch.float32, sparse)[name])


def test_scores_that_start_off_a_vector_boundary(native):
    p, start, source, *rest = calls(0, 30, 2, 4, torch.float32, False)["power_iterations"]
    shifted = torch.empty(start.numel() + 1)[1:].view_as(start).copy_(start)
    assert_equals_twin("power_iterations", p, shifted, source, *rest)
