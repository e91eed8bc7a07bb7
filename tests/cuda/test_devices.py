"""Which device, process group and precision a fit takes, on a machine that claims to have GPUs."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dagefast import DAGE, AutoLabeler, PGLearn
from dagefast.dage.runtime import backend_for
from dagefast.dage.trainer import Trainer
from dagefast.encode.encoder import Encoder
from dagefast.ops import dispatch
from tests.samples import digits


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(dispatch, "automatic_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def device_for(model, x):
    return str(model.device_for(model.encode_training_data(x)))


@pytest.mark.parametrize("estimator", [AutoLabeler, PGLearn, DAGE])
def test_auto_leaves_only_small_matrices_on_the_cpu(two_gpus, estimator):
    small = np.ones((1800, 64)), sp.eye_array(2000, 50_000, format="csr")
    large = np.ones((5000, 4)), np.ones((500, 784)), np.ones((20, 8, 8), np.uint8)
    assert {device_for(estimator(), x) for x in small} == {"cpu"}
    assert {device_for(estimator(), x) for x in large} == {"cuda:0"}
    assert device_for(estimator(device="cuda:1"), small[0]) == "cuda:1"


def test_auto_takes_the_gpu_for_a_backbone_of_the_users(two_gpus):
    assert device_for(DAGE(backbone=torch.nn.Linear(4, 4)), np.ones((9, 4))) == "cuda:0"


@pytest.mark.parametrize(
    ("rank", "ranks", "device", "backend"),
    [(1, 2, "cuda:1", "nccl"), (2, 4, "cuda:0", "gloo"), (3, 4, "cuda:1", "gloo")],
)
def test_ranks_take_the_gpus_in_turn_also_to_embed(
    two_gpus, monkeypatch, rank, ranks, device, backend
):
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    embedding_on, fit = [], Encoder.fit_transform
    monkeypatch.setattr(
        Encoder, "fit_transform", lambda *a: embedding_on.append(str(a[3])) or fit(*a)
    )
    assert device_for(DAGE(distributed=True), np.ones((5000, 2))) == device
    assert embedding_on == [device]
    assert backend_for(torch.device(device)) == backend


@pytest.mark.parametrize(("precision", "allows_tf32"), [("float32", False), ("auto", True)])
def test_float32_allows_no_tf32_convolutions(precision, allows_tf32):
    x, _, y = digits(60)
    seen, backbone = set(), torch.nn.Conv2d(1, 2, 3)
    before = torch.backends.cudnn.conv.fp32_precision
    backbone.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision))
    images = np.uint8(x).reshape(-1, 8, 8)
    DAGE(backbone=backbone, steps=2, precision=precision).fit(images, y).predict(images)
    assert seen == {"tf32" if allows_tf32 else "ieee"}
    assert torch.backends.cudnn.conv.fp32_precision == before


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_a_trainer_and_its_gpu_memory_go_without_the_cycle_collector(monkeypatch, device):
    x, _, y = digits(60)
    trainers = weakref.WeakSet()
    train_step = Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda self: trainers.add(self) or train_step(self))
    DAGE(steps=6, device=device).fit(x, y)  # torch's first steps import modules, and leave frames
    gc.collect()
    gc.disable()
    try:
        alive = set()
        DAGE(steps=6, device=device).fit(x, y, progress=lambda *_: alive.add(len(trainers)))
        assert (alive, len(trainers)) == ({1}, 0)
    finally:
        gc.enable()
