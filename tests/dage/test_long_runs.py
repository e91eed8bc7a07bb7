"""Checkpoints, signals and divergence."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from dagefast import DAGE
from dagefast.dage import loop
from dagefast.dage.recipes import RECIPES
from dagefast.dage.trainer import Trainer
from dagefast.exceptions import InputError
from dagefast.store import tensor_file
from tests.samples import citations, digits

pytestmark = pytest.mark.filterwarnings("ignore:DAGE was no better")

KILLED = """
import os, sys
from dagefast.dage import loop
from tests.dage.test_long_runs import fit
loop._SECONDS_BETWEEN_CHECKPOINTS = {between}
def kill(step, steps, losses):
    if step == {step}:
        os.kill(os.getpid(), {signal})
fit({kind!r}, kill, checkpoint=sys.argv[1])
"""


def fit(kind="text", progress=None, change=lambda *data: data, **settings):
    if kind == "text":
        x, _, y, graph = citations(per_class=20)
    else:
        x, _, y = digits(200, per_class=6)
        x, graph = x.reshape(-1, 8, 8), None
    model = DAGE(**{"steps": 20, "batch_size": 16, "n_jobs": 1, "random_state": 0} | settings)
    return model.fit(*change(x, y, graph), progress=progress)


def saved_step(path):
    return tensor_file.read(path, "checkpoint", 3)[0]["step"]


@pytest.mark.parametrize(
    ("kind", "number", "step", "between", "saved"),
    [("images", signal.SIGTERM, 4, 1e9, 5), ("text", signal.SIGKILL, 11, 0, 11)],
)
def test_a_killed_run_resumes_to_the_same_weights(
    tmp_path, python, kind, number, step, between, saved
):
    path = tmp_path / "state"
    script = KILLED.format(between=between, step=step, signal=int(number), kind=kind)
    assert python("-c", script, path).returncode == -number
    assert saved_step(path) == saved
    seen = []
    resumed = fit(
        kind, lambda step, *_: seen.append(step), checkpoint=path, resume=True, random_state=None
    )
    unbroken = fit(kind)
    assert seen[0] == saved + 1
    for name in ("student_", "teacher_"):
        got, want = (getattr(model, name).state_dict() for model in (resumed, unbroken))
        torch.testing.assert_close(got, want, rtol=0, atol=0)
    assert (resumed.history_, resumed.comparison_) == (unbroken.history_, unbroken.comparison_)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda x, y, graph: (x[::-1], y, graph), {}, r"data has changed since \(its rows"),
        (lambda x, y, graph: (x, np.roll(y, 1), graph), {}, r"\(its labels"),
        (lambda x, y, graph: (x, y, None), {}, r"\(its graph"),
        (lambda *data: data, {"steps": 30}, "steps was 20, and is now 30"),
        (lambda *data: data, {"steps": None}, "steps was 20, and is now None"),
        (lambda *data: data, {"recipe": "paper"}, "recipe was default, and is now paper"),
        (lambda *data: data, {"augment": False}, "augment was True, and is now False"),
        (lambda *data: data, {"hops": 2}, "hops was 3, and is now 2"),
        (lambda *data: data, {"random_state": 1}, "seed has changed"),
    ],
)
def test_resume_refuses_a_change_and_keeps_the_file(tmp_path, change, settings, message):
    path = tmp_path / "state"
    fit(checkpoint=path, time_limit=1e-9)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        fit(change=change, checkpoint=path, resume=True, **settings)
    assert path.read_bytes() == before


def test_a_resumed_run_keeps_its_recipe_when_the_defaults_change(tmp_path, monkeypatch):
    unbroken = fit().teacher_.state_dict()
    fit(checkpoint=tmp_path / "state", time_limit=1e-9)
    for kind, recipe in RECIPES["default"].items():
        monkeypatch.setitem(RECIPES["default"], kind, replace(recipe, embedding_size=7))
    assert fit().teacher_.config.embedding_size == 7
    resumed = fit(checkpoint=tmp_path / "state", resume=True).teacher_.state_dict()
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "does not match its checksum"),
        (lambda content: content.replace(b'"version":"3"', b'"version":"4"'), "newer dagefast"),
    ],
)
def test_a_damaged_checkpoint_is_named(tmp_path, damage, message):
    path = tmp_path / "state"
    fit(checkpoint=path, time_limit=1e-9)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        fit(checkpoint=path, resume=True)


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    train_step = Trainer.train_step

    def spoil(trainer):
        train_step(trainer)
        if trainer.step == 6:
            trainer.student.h.weight.data.fill_(torch.nan)

    monkeypatch.setattr(Trainer, "train_step", spoil)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(FloatingPointError, match=r"NaN .* by step 6.*last good checkpoint"):
        fit(checkpoint=tmp_path / "state")
    assert saved_step(tmp_path / "state") == 5


def test_tensorboard_gets_the_losses(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    history = fit(log_dir=tmp_path).history_
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("loss/embedding")
    assert [e.value for e in logged] == pytest.approx([entry["embedding"] for entry in history])
