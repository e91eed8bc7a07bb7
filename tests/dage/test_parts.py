"""The pieces of the method, each against its formula."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch import nn

from dagefast import dage
from dagefast.dage.anchors import link_to_anchors
from dagefast.dage.architectures import InputLinear, cnn13
from dagefast.dage.augment import Augmentation
from dagefast.dage.batches import BatchSampler, FeatureInputs
from dagefast.dage.optimization import Schedule
from dagefast.dage.recipes import PAPER_IMAGES
from dagefast.exceptions import InputError
from dagefast.graph.adjacency import check_graph
from dagefast.ops.inputs import as_rows


def test_cross_entropy_is_summed_over_labels_and_divided_by_the_batch():
    loss = dage.supervised_loss(torch.zeros(4, 2), torch.tensor([1, -1, -1, -1]))
    assert loss.item() == pytest.approx(math.log(2) / 4)


def test_the_embedding_loss_is_equation_4():
    table, contexts = torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([0, 1, 0])
    loss = dage.embedding_loss(torch.ones(3, 2), table, contexts, torch.tensor([1.0, -1, 0]))
    assert loss.item() == pytest.approx((math.log1p(math.exp(-1)) + math.log1p(math.exp(2))) / 3)


def test_consistency_moves_the_student_alone():
    student, teacher = (torch.tensor([[0, gap]], requires_grad=True) for gap in (0.0, math.log(3)))
    loss = dage.consistency_loss(student, teacher)
    loss.backward()
    assert loss.item() == pytest.approx(0.25**2)
    assert (student.grad.any(), teacher.grad) == (True, None)


def test_the_update_decays_weights_only_and_then_averages(backend):
    student = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)).to(
        memory_format=torch.channels_last
    )
    teacher = copy.deepcopy(student)
    for network, value in ((student, 2), (teacher, 1)):
        for tensor in network.state_dict().values():
            tensor.fill_(value)
    dage.update_teacher(student, teacher, alpha=0.75, decay=0.25)
    for name, own, average in [
        ("0.weight", 1.5, 1.125),
        ("0.bias", 2, 1.25),
        ("1.weight", 2, 1.25),
        ("1.running_mean", 2, 1.25),
    ]:
        assert (student.state_dict()[name] == own).all()
        assert (teacher.state_dict()[name] == average).all()
    with pytest.raises(InputError, match="must be a copy"):
        dage.update_teacher(student, nn.Linear(2, 2), 0.5)


def test_cnn13_has_the_papers_shape():
    network = cnn13(3)
    assert network(torch.zeros(2, 3, 32, 32)).shape == (2, 128, 6, 6)
    assert sum(isinstance(module, nn.Conv2d) for module in network.modules()) == 9


def test_a_sparse_batch_is_the_dense_one_with_dropout(backend):
    x = sp.random_array((50, 400), density=0.2, rng=0, format="csr")
    inputs, ids = FeatureInputs(as_rows(x, "x"), keep_sparse=True), torch.tensor([7, 7, 3])
    layer = InputLinear(400, 5).double()
    torch.testing.assert_close(layer(inputs.batch(ids)), layer(torch.tensor(x.toarray())[ids]))
    batch = inputs.batch(ids, Augmentation(dropout=0.5), torch.tensor([0, 1]))
    kept = torch.ops.dagefast.sparse_product(torch.eye(400).double(), *batch).numpy()
    assert 0.35 < np.count_nonzero(kept) / x[ids.numpy()].nnz < 0.65
    np.testing.assert_allclose(kept, 2 * x.toarray()[ids] * (kept != 0))
    assert (kept[0] != kept[1]).any()
    product = torch.ops.dagefast.sparse_product
    assert torch.autograd.gradcheck(lambda w: product(w, *batch), layer.weight, fast_mode=True)


def test_a_batch_has_its_quota_of_labels_and_the_rest_come_in_epochs():
    torch.manual_seed(0)
    codes = torch.tensor([0, 1, 0] + [-1] * 9)
    sampler = BatchSampler(codes, batch_size=6, labels_in_batch=2)
    batches = torch.stack([sampler.draw() or sampler.batch.clone() for _ in range(6)])
    assert (codes[batches[:, :2]] >= 0).all()
    assert batches[:, 2:].reshape(2, 12).sort().values.tolist() == [list(range(12))] * 2

    sampler.subsample_pool(6)
    assert {0, 1, 2} < set(sampler.pool.tolist()) != set(range(12))
    sampler.draw()
    assert set(sampler.batch.tolist()) <= set(sampler.pool.tolist())


@pytest.mark.parametrize(
    ("step", "rate", "ramp", "alpha"),
    [
        (0, math.exp(-5), math.exp(-5), 0),
        (400, math.exp(-1.25), math.exp(-1.25), 0.99),
        (2000, 1, 1, 0.999),
        (3750, math.exp(-12.5 / 4), 1, 0.999),
    ],
)
def test_the_papers_schedule_ramps_up_for_80_and_down_for_50_of_400_epochs(step, rate, ramp, alpha):
    schedule = Schedule(replace(PAPER_IMAGES, steps=4000), torch.device("cpu"))
    schedule.set_step(step, step)
    got = [value.item() for value in (schedule.learning_rate, schedule.loss_ramp, schedule.alpha)]
    assert got == pytest.approx([0.003 * rate, ramp, alpha])


def test_an_anchor_graph_without_its_farthest_anchors_is_refused():
    with pytest.raises(InputError, match="graph must hold arrays of the shapes"):
        dage.sample_contexts(([[0]], [[1.0]]), [0], [0, 1], seed=0)


def test_equation_7_and_longer_walks():
    path = sp.diags_array([[1.0, 3, 1, 1]], offsets=[1])  # 0 - 1 = 2 - 3 - 4
    graph, anchors = check_graph(path + path.T, 5), torch.tensor([0, 2])

    def z(hops):
        nearest, weights = link_to_anchors(graph, anchors, hops)
        return torch.zeros(5, 2).scatter_add(1, nearest, weights).tolist()

    assert z(1) == [[0, 0], [0.25, 0.75], [0, 0], [0, 1], [0, 0]]
    assert z(2)[4] == [0, 1]


def test_the_papers_augmentation_moves_whole_pixels_and_flips_only_on_request():
    torch.manual_seed(0)
    dots = torch.zeros(600, 1, 12, 16)
    dots[:, 0, 5, 4] = 1

    def places(change):
        moved = change.apply_to_images(dots).flatten(1)
        torch.testing.assert_close(moved.amax(1), torch.ones(600), atol=1e-4, rtol=0)
        return {divmod(i, 16) for i in moved.argmax(1).tolist()}

    assert places(Augmentation(pixel_shift=2)) == {(i, j) for i in range(3, 8) for j in range(2, 7)}
    assert places(Augmentation(flip=True)) == {(5, 4), (5, 11)}


@pytest.mark.parametrize("name", ["noise", "shift", "affine", "elastic", "colour", "cutout"])
def test_each_change_differs_from_image_to_image(name):
    torch.manual_seed(0)
    images = torch.rand(1, 3, 12, 16).expand(2, -1, -1, -1)
    first, second = Augmentation(**{name: 0.3}).apply_to_images(images)
    assert (first - second).abs().max() > 0.05
