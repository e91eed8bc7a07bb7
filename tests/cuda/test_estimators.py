"""Whole fits away from the CPU: on a GPU if there is one, and on two imitations of one."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from dagefast import DAGE, AutoLabeler, PGLearn, dage, ops
from dagefast.base import SemiSupervisedClassifier
from dagefast.core import context
from dagefast.dage.recipes import DEFAULT_TEXT, RECIPES
from dagefast.dage.runtime import CUDAGraphRunner
from dagefast.dage.trainer import Trainer
from dagefast.exceptions import DagefastWarning
from tests.cuda.second_device import DEVICE, SecondDevice
from tests.samples import accuracy, citations, clusters, digits, hide_labels

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def problem(kind):
    """x, the true classes, y, and a graph or None."""
    if kind == "text":
        return citations()
    if kind == "islands":  # one has no label, and some rows repeat
        x, truth = clusters([0, 1, 50], width=30)
        return (
            x[np.r_[:120, :3]],
            truth[np.r_[:120, :3]],
            np.r_[hide_labels(truth[:80], 3), [-1] * 43],
            None,
        )
    x, truth, y = digits(100 if kind == "small table" else 300, per_class=5)
    return x.reshape(-1, 8, 8).astype(np.uint8) if kind == "images" else x, truth, y, None


def fit(method, recipe, kind, **settings):
    settings["n_jobs"] = 1 if method is DAGE else None  # the others have thread pools to test
    x, truth, y, graph = problem(kind)
    if method is PGLearn:
        model = PGLearn(recipe, population=4, rounds=2, random_state=0, **settings).fit(x, y)
        assert model.predict(x[:5]).shape == (5,)
    elif recipe in ("guesses", "no labels"):
        guesses = np.where(np.arange(len(y)) % 5, truth, truth[::-1])
        model = AutoLabeler(random_state=0, **settings)
        model.fit(x, y if recipe == "guesses" else None, weak_labels=guesses)
        assert model.predict(x[:5], weak_labels=guesses[:5]).shape == (5,)
        assert len(model.describe().diagnostics.sources.names) == len(model.suggest(1))
    elif recipe == "large":
        with (
            patch.object(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, sample_rows=100)),
            patch("dagefast.auto.stand_in._AFFORDED_VALUES", 0),
            patch("dagefast.auto.stand_in._MAX_STEPS", 500),
        ):
            model = AutoLabeler(random_state=0, **settings).fit(x, y)
        assert model.predict(x[:5]).shape == model.explain(range(5)).row.shape
    elif method is AutoLabeler:
        model = AutoLabeler(random_state=0, **settings).fit(
            x, y, np.arange(len(y)) // 2, graph=graph
        )
        assert model.predict(x[:5]).shape == (5,)
    else:
        model = DAGE(recipe, random_state=0, **{"steps": 30} | settings).fit(x, y, graph)
        assert len(model.predict(x, graph)) == len(model.transform(x))
    return model, accuracy(model, truth, y)


def devices_in_pickle(model):
    found = set()

    class Looking(pickle.Pickler):
        def persistent_id(self, value):
            return found.add(value.device) or "tensor" if torch.is_tensor(value) else None

    Looking(io.BytesIO()).dump(model)
    return found


FITS = [
    (PGLearn, "default", "table"),
    (PGLearn, "default", "text"),
    (PGLearn, "default", "islands"),
    (PGLearn, "paper", "table"),
    (PGLearn, "minent", "text"),
    (AutoLabeler, None, "table"),
    (AutoLabeler, None, "text"),
    (AutoLabeler, "large", "table"),
    (AutoLabeler, "guesses", "table"),
    (AutoLabeler, "guesses", "text"),
    (AutoLabeler, "no labels", "table"),
    (DAGE, "default", "table"),
    (DAGE, "default", "images"),
    (DAGE, "default", "text"),
    (DAGE, "paper", "text"),
]
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(are unreached|no better than labels alone|no label|no row has a label)"
)


@pytest.mark.parametrize("case", FITS, ids=str)
def test_no_fit_mixes_two_devices(monkeypatch, tmp_path, case):
    short = replace(DEFAULT_TEXT, steps=30)  # for the DAGE within AutoLabeler
    monkeypatch.setitem(RECIPES["default"], "text", short)
    as_on_the_imitation = {"precision": "float32"} if case[0] is DAGE else {}
    want, _ = fit(*case, device="cpu", **as_on_the_imitation)
    mode = SecondDevice()
    monkeypatch.setattr(SemiSupervisedClassifier, "device_for", lambda *_: DEVICE)
    pool = partial(ThreadPoolExecutor, initializer=mode.__enter__)
    monkeypatch.setattr(context, "ThreadPoolExecutor", pool)
    with mode:
        settings = {"checkpoint": tmp_path / "state", "resume": True} if case[0] is DAGE else {}
        for _ in range(1 + bool(settings)):
            got, _ = fit(*case, **settings)
        with pytest.raises(RuntimeError, match="two devices"):
            torch.ones(2, device=DEVICE) + torch.ones(2)
        assert devices_in_pickle(got) == {torch.device("cpu")}
    np.testing.assert_array_equal(got.transduction_, want.transduction_)


def test_no_operator_mixes_two_devices():
    x = np.random.default_rng(0).random((20, 20))
    w = sp.csr_array(x + x.T)
    with SecondDevice():
        rows = torch.from_numpy(x).to(DEVICE)
        results = (
            *ops.knn(rows, 2, x, x[0]),
            *ops.anchor_graph(rows, x, 2, 2),
            ops.propagate(w, rows, 0.5),
        )
        assert {each.device for each in results} == {DEVICE}


@needs_gpu
def test_the_teacher_follows_on_the_gpu():
    student, teacher = (torch.nn.Linear(3, 2).cuda() for _ in range(2))
    want = (student.weight + teacher.weight) / 2
    dage.update_teacher(student, teacher, alpha=0.5)
    torch.testing.assert_close(teacher.weight, want)


@pytest.mark.parametrize("case", [(PGLearn, "default", "small table"), FITS[-1]], ids=str)
def test_the_emulated_kernels_learn_as_the_cpus_do(request, case):
    want, _ = fit(*case, device="cpu")
    request.getfixturevalue("emulated")
    got, _ = fit(*case, device="cpu")
    np.testing.assert_allclose(got.label_distributions_, want.label_distributions_, atol=0.02)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        shapes = tree_map(lambda x: x.shape if torch.is_tensor(x) else x, (args, kwargs))
        self.calls.append((function.overloadpacket.__name__, str(shapes)))
        return function(*args, **kwargs or {})


def addresses(trainer):
    """Return where each tensor lies that a captured step may use. Only the host uses the others."""
    tensors = trainer.state()
    for part in filter(None, (trainer, trainer.anchors, trainer.schedule, trainer.pseudo_labeler)):
        tensors |= {f"{type(part).__name__}.{name}": value for name, value in vars(part).items()}
    tensors["sampler.batch"] = trainer.sampler.batch
    del tensors["sampler.queue"]
    return {name: t.data_ptr() for name, t in tensors.items() if torch.is_tensor(t)}


@pytest.mark.parametrize(
    ("recipe", "kind", "settings"),
    [
        *((recipe, kind, {}) for _, recipe, kind in FITS[-4:]),
        ("paper", "images", {"network": "small_cnn", "scale": "image", "flip": True}),
    ],
)
def test_a_dage_step_could_be_a_cuda_graph(monkeypatch, recipe, kind, settings):
    """It makes the same calls each time, keeps its tensors, and takes no value to the host."""
    recordings = {}
    trainers = []
    train_step = Trainer.train_step

    def record(runner, name, step):
        with Recorder() as recorder:
            step()
        recording = recorder.calls, addresses(trainers[-1])
        assert recordings.setdefault(name, recording) == recording

    monkeypatch.setattr(Trainer, "train_step", lambda t: trainers.append(t) or train_step(t))
    monkeypatch.setattr(CUDAGraphRunner, "run", record)
    fit(DAGE, recipe, kind, device="cpu", compare=False, **settings)
    names = {name for calls, _ in recordings.values() for name, _ in calls}
    assert "addmm" in names
    waits = "_local_scalar_dense", "lift_fresh", "nonzero", "repeat_interleave", "_unique2", "equal"
    assert not names & set(waits)


@needs_gpu
@pytest.mark.parametrize("case", FITS, ids=str)
def test_a_fit_on_the_gpu_is_as_good_as_on_the_cpu(case):
    settings = {"steps": 200} if case[0] is DAGE else {}
    with torch.cuda.stream(torch.cuda.Stream()):
        model, on_gpu = fit(*case, device="cuda", **settings)
    assert devices_in_pickle(model) == {torch.device("cpu")}
    assert on_gpu > fit(*case, device="cpu", **settings)[1] - 0.15


@needs_gpu
def test_a_step_is_replayed_on_the_gpu():
    x, total, calls = torch.rand(50, 4, device="cuda"), torch.zeros((), device="cuda"), []

    def step():
        calls.append(total.add_(torch.ops.dagefast.anchor_graph(x, x, 2, 2, 1.0)[1].sum()))

    runner = CUDAGraphRunner(x.device)
    for _ in range(10):
        runner.run("step", step)
    assert (len(calls), round(total.item())) == (4, 500)


@needs_gpu
@pytest.mark.parametrize("strict", ["0", "1"])
def test_after_a_failed_capture_the_gpu_still_draws_random_numbers(monkeypatch, strict):
    monkeypatch.setenv("DAGEFAST_STRICT", strict)
    draws = []
    runner = CUDAGraphRunner(torch.device("cuda", 0))

    def step():
        draws.append(torch.rand((), device="cuda").item())  # a capture cannot wait

    for _ in range(3):
        runner.run("step", step)
    expected = pytest.raises(RuntimeError) if strict == "1" else pytest.warns(DagefastWarning)
    with expected as caught:
        runner.run("step", step)
    assert "could not be recorded" in str(caught.value if strict == "1" else caught[0].message)
    runner.run("step", step)
    assert len(set(draws)) == (4 if strict == "1" else 5)


@needs_gpu
def test_lack_of_memory_on_the_gpu_is_explained():
    x = torch.rand(2**20, 1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError, match="the GPU ran out of memory: knn needs"):
        ops.knn(x, len(x) - 1)
