"""How the schedule fits itself to `time_limit`, on a clock by which each step takes a second."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dagefast import DAGE, AutoLabeler
from dagefast.dage.recipes import RECIPES
from dagefast.dage.trainer import Trainer
from tests.samples import digits

pytestmark = pytest.mark.filterwarnings("ignore:DAGE was no better")


@pytest.fixture
def clock(monkeypatch):
    """It also notes the learning rate of each step."""
    clock = SimpleNamespace(now=0.0, rates=[], stop_at=None)
    train_step = Trainer.train_step

    def timed(trainer):
        if trainer.step == clock.stop_at:
            raise KeyboardInterrupt
        train_step(trainer)
        clock.now += 1
        clock.rates.append(trainer.schedule.learning_rate.item())

    monkeypatch.setattr(Trainer, "train_step", timed)
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    return clock


@pytest.fixture
def images(monkeypatch):
    """Their default run takes 10 steps, and 40 at most."""
    short = replace(RECIPES["default"]["images"], steps=10, max_epochs=20)
    monkeypatch.setitem(RECIPES["default"], "images", short)
    x, _, y = digits(192)
    return np.uint8(x).reshape(-1, 8, 8)[:, ::2, ::2], y


def fit(data, progress=None, **settings):
    model = DAGE(**{"n_jobs": 1, "random_state": 0, "compare": False} | settings)
    return model.fit(*data, progress=progress)


def test_a_run_that_would_take_too_long_goes_through_its_whole_schedule_in_time(clock):
    reports = []
    model = fit(digits(200)[::2], lambda *r: reports.append(r[:2]), steps=10**6, time_limit=60)
    assert model.n_steps_ == 60
    assert max(clock.rates) == pytest.approx(0.003)
    assert clock.rates[-1] < 1e-5
    assert reports[30][1] == pytest.approx(60, abs=2)
    assert reports[-1] == (60, 60)


def test_the_comparison_with_labels_alone_takes_place_within_the_time(clock):
    model = fit(digits(400, per_class=10)[::2], steps=10**6, time_limit=100, compare=True)
    assert model.comparison_["labels"] == 20
    assert clock.now == 100
    assert clock.rates[-1] < 1e-4


def test_a_limit_with_time_to_spare_changes_nothing(clock):
    data = digits(200)[::2]
    limited, free = fit(data, steps=20, time_limit=21), fit(data, steps=20)
    np.testing.assert_array_equal(limited.label_distributions_, free.label_distributions_)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, 10),
        ({"time_limit": 25}, 25),
        ({"time_limit": 1000}, 40),
        ({"time_limit": 25, "steps": 7}, 7),
    ],
)
def test_images_use_the_time_up_to_their_most_epochs(clock, images, settings, steps):
    assert fit(images, **settings).n_steps_ == steps


def test_autolabeler_trains_no_longer_for_having_a_limit(clock, images):
    AutoLabeler(network=True, time_limit=1000, n_jobs=1, random_state=0).fit(*images)
    assert len(clock.rates) == 10


@pytest.mark.parametrize("settings", [{"resume": True}, {"steps": 10}])
def test_a_run_in_pieces_ends_as_an_unbroken_one(clock, images, tmp_path, settings):
    settings = settings | {"checkpoint": tmp_path / "state", "time_limit": 4}
    assert fit(images, **settings).n_steps_ == 4
    assert fit(images, **settings | {"resume": True}).n_steps_ == 8
    got = fit(images, **settings | {"resume": True}).teacher_.state_dict()
    torch.testing.assert_close(got, fit(images).teacher_.state_dict(), rtol=0, atol=0)


def test_an_interrupted_run_fits_the_rest_of_its_schedule_to_the_new_limit(
    clock, images, tmp_path, monkeypatch
):
    monkeypatch.setattr("dagefast.dage.loop._SECONDS_BETWEEN_CHECKPOINTS", 0)
    clock.stop_at = 12
    with pytest.raises(KeyboardInterrupt):
        fit(images, checkpoint=tmp_path / "state", time_limit=20)
    clock.stop_at = None
    clock.rates.clear()
    fit(images, checkpoint=tmp_path / "state", resume=True, time_limit=15)
    assert len(clock.rates) == 15
    assert clock.rates == sorted(clock.rates, reverse=True)
    assert clock.rates[-1] < clock.rates[0] / 5
