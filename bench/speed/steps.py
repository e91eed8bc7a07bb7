"""The table's rows for whole steps of the two methods."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from bench.data import data_path, keep_labels
from bench.speed import inputs
from bench.speed.peers import with_scipy
from bench.speed.race import seconds_to_reach
from bench.speed.work import THREADS, Inputs, Work
from dagefast import DAGE
from dagefast.dage.architectures import infer
from dagefast.dage.trainer import Trainer, TrainOptions
from dagefast.datasets import read_dataset
from dagefast.encode.inputs import check_input
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.graph.neighbours import find_neighbours
from dagefast.matrix import Matrix
from dagefast.ops.runtime.devices import only_kernels_threaded, using_threads
from dagefast.pglearn.objective import LossOnNeighbours, Objective, ValidationSplit
from dagefast.pglearn.recipes import PAPER


def _our_graph_step(k: int, mu: float, tol: float, **arrays: np.ndarray) -> Callable[[], Any]:
    x, a, seeds, nodes, classes = (
        torch.from_numpy(arrays[name]) for name in ("x", "a", "seeds", "nodes", "classes")
    )
    column_weights, everyone = torch.ones(len(nodes), 1, seeds.shape[1]), torch.arange(len(nodes))
    split = ValidationSplit(*seeds.nonzero().T, nodes, classes, column_weights, everyone)
    objective = Objective(split, len(x), nodes, a, mu, replace(PAPER, iterations=None))
    rows = Matrix(x, x.shape[1])

    def run() -> torch.Tensor:
        with only_kernels_threaded(THREADS):
            found = find_neighbours(rows, a, k, "auto")
            return LossOnNeighbours(objective, rows, RBFAffinity(), found)(a, True).gradient

    return run


def _check_gradient(result: Any, x: np.ndarray, a: np.ndarray, **objective: Any) -> None:
    """Against the adjoint, solved tightly. The slides' 50 iterations give about its direction."""
    want, got = with_scipy.adjoint_step(x=x, a=a, **objective | {"tol": 1e-6})(), np.asarray(result)
    assert got @ want > 0.98 * np.linalg.norm(got) * np.linalg.norm(want)
    assert 0.8 < np.linalg.norm(got) / np.linalg.norm(want) < 1.2


def graph_step(name: str, rows: int, target: float, *peers: str) -> Work:
    """The neighbours, the graph, the propagation, the ranking loss, and all d derivatives."""

    def make(tiny: bool) -> Inputs:
        x, truth = inputs.mnist(rows, tiny)
        seeding, nodes = np.arange(0, len(x), 20), np.arange(10, len(x), 20)
        seeds = np.zeros((len(x), 10), np.float32)
        seeds[seeding, truth[seeding]] = 1
        a = np.float32(np.random.default_rng(0).uniform(2, 4, x.shape[1]) / x.var(axis=0).sum())
        settings = {"k": 10, "mu": 0.97, "tol": Objective.tolerance}
        return {"x": x, "a": a, "seeds": seeds, "nodes": nodes, "classes": truth[nodes], **settings}

    return Work(name, target, make, _our_graph_step, peers, _check_gradient)


def _trainer(model: DAGE, x: Any, y: np.ndarray) -> tuple[Trainer, Callable[[Any], Any]]:
    """Return a trainer on the CPU as `DAGE.fit` makes it, and a function from rows to inputs."""
    encoded, labels = model.set_params(device="cpu")._encode_for_fit(x, y)
    recipe, preprocessor, data = model._prepare(encoded, labels, graph=None)
    torch.manual_seed(model.random_state)

    def preprocess(rows: Any) -> Any:
        return preprocessor(encoded.encoder(check_input(rows), False, "DAGE"), data.inputs.device)

    return Trainer(data, recipe, model.random_state, TrainOptions()), preprocess


def _our_text_steps(x: Any, y: np.ndarray, steps: int) -> Callable[[], Any]:
    trainer, _ = _trainer(DAGE("paper", random_state=0), x, y)
    labeled = np.flatnonzero(y >= 0)

    def run() -> float:
        with using_threads(THREADS, for_torch=1):
            for _ in range(steps):
                trainer.train_step()
            logits = infer(trainer.teacher, trainer.data.inputs, torch.from_numpy(labeled)).logits
        return float(np.mean(logits.argmax(1).numpy() == y[labeled]))

    return run


def _citeseer(tiny: bool) -> Inputs:
    if tiny:
        x = sp.csr_array(inputs.tf_idf("", tiny) > 0, dtype=np.float32)
        return {"x": x, "y": np.r_[np.arange(12) % 3, np.full(288, -1)], "steps": 250}
    data_path("planetoid")
    dataset = read_dataset("citeseer")
    return {"x": dataset.x[: dataset.n_train], "y": dataset.draw_labels(None, 0), "steps": 250}


def _check_fit(accuracy: float, **_: Any) -> None:
    assert accuracy > 0.9


def our_image_race(x: np.ndarray, y: np.ndarray, seed: int, **goal: Any) -> tuple[float, float]:
    trainer, preprocess = _trainer(DAGE(network="small_cnn", random_state=seed), x, y)

    def predict(pixels: np.ndarray) -> torch.Tensor:
        return infer(trainer.teacher, preprocess(pixels)).logits

    return seconds_to_reach(lambda _: trainer.train_step(), predict, **goal)


def image_race_inputs(tiny: bool) -> Inputs:
    x, truth = inputs.mnist(70_000, tiny)
    side, n = int(x.shape[1] ** 0.5), len(x) * 6 // 7
    x = np.uint8(x.clip(0, 1) * 255 + 0.5).reshape(-1, side, side)
    goal = {"goal": 0.3 if tiny else 0.97, "steps_between": 10 if tiny else 50, "patience": 600}
    return {
        "x": x[:n],
        "y": keep_labels(truth[:n], 10, 0),
        "seed": 0,
        "test": x[n:],
        "truth": truth[n:],
        **goal,
    }


_ADJOINTS = "scipy.adjoint_step", "torch.autograd_step"
TABLE = [
    graph_step("PG-Learn step, MNIST 1,000", 1000, 10, *_ADJOINTS),
    graph_step("PG-Learn step, MNIST 10,000", 10_000, 10, *_ADJOINTS),
    graph_step(
        "PG-Learn step, MNIST 1,000, against forward mode", 1000, 100, "scipy.forward_mode_step"
    ),
    Work(
        "250 DAGE steps, Citeseer",
        3,
        _citeseer,
        _our_text_steps,
        ("training.text_steps",),
        _check_fit,
    ),
]
