"""The timed parts: the public operators beside their peers, and whole fits beside the host's."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.feature_extraction.text import TfidfTransformer

from bench import synthetic, torch_peers, works
from bench.measure import best_time, fit
from bench.tasks import Draw, Task
from dagefast import DAGE, AutoLabeler, PGLearn

DIGITS = Task("digits", "digits", 5)
MANIFOLDS = Task("manifolds", "manifolds", 100, rows=50_000)


class Result(NamedTuple):
    work: str
    dagefast: str
    against: str = ""
    aim: str = ""


@dataclass(frozen=True)
class Setting:
    device: torch.device
    tiny: bool  # only to check that the benchmarks run

    def draw(self, task: Task) -> Draw:
        return (task.tiny() if self.tiny else task).draw(0)

    def compare(self, work: str, runs: dict[str, Callable[[], Any]], aim: str = "") -> Result:
        """The best time of each library, until the device has finished. dagefast's is first."""
        wait = torch.cuda.synchronize if self.device.type == "cuda" else lambda: None
        wait()
        times = {
            library: best_time(lambda run=run: (run(), wait()), 0 if self.tiny else 0.25)[0]
            for library, run in runs.items()
        }
        ours = times.pop("dagefast")
        ratios = ", ".join(f"{theirs / ours:.1f}× {name}" for name, theirs in times.items())
        return Result(work, f"{1000 * ours:,.{3 if ours < 0.01 else 1}f} ms", ratios, aim)


def _moved(value: Any, device: torch.device) -> Any:
    if sp.issparse(value):
        parts = (torch.from_numpy(part) for part in (value.indptr, value.indices, value.data))
        return torch.sparse_csr_tensor(*parts, value.shape).to(device)
    return torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value


def _faiss_knn(x: torch.Tensor, k: int) -> Callable[[], Any]:
    import faiss

    import_module("faiss.contrib.torch_utils")  # lets it take tensors on the GPU
    memory = faiss.StandardGpuResources()
    return lambda: [faiss.knn_gpu(memory, x, x, k + 1)[1][:, 1:]]


def operators(cases: list[works.Work], setting: Setting) -> Iterator[Result]:
    """Each is beside torch and any faiss-gpu, after a first run whose result is checked."""
    for work in cases:
        inputs = work.inputs(setting.tiny)
        moved = {name: _moved(value, setting.device) for name, value in inputs.items()}
        graph = {"w": inputs["w"]} if "w" in inputs else {}  # which the peer moves for itself
        runs = {"dagefast": work.ours(**moved), "torch": work.peers["torch"](**moved | graph)}
        if "faiss" in work.peers and setting.device.type == "cuda":
            with suppress(ImportError, AttributeError):  # faiss is missing, or is faiss-cpu
                runs["faiss-gpu"] = _faiss_knn(**moved)
        for run in runs.values():
            result = run()
            on_host = result.cpu() if torch.is_tensor(result) else [part.cpu() for part in result]
            work.check(on_host, **inputs)
        yield setting.compare(work.name, runs, "3× the fastest")


def _documents(tiny: bool) -> sp.csr_array:
    counts, _ = synthetic.documents(120 if tiny else 20_000, 0)
    return sp.csr_array(TfidfTransformer().fit_transform(counts), dtype=np.float32).sorted_indices()


def _graph(tiny: bool) -> tuple[sp.csr_array, np.ndarray]:
    n = 120 if tiny else 70_000
    seeds = np.float32(np.arange(n)[:, None] % 100 == np.arange(10))
    return works.knn_graph(works.normal(n, 8)), seeds


def _fit(estimator: type, drawn: Draw, setting: Setting, device: Any) -> tuple[Any, str, float]:
    """The model, a table's cell with its time and its accuracy, and its time."""
    short = {"steps": 20} if estimator is DAGE and setting.tiny else {}
    model = estimator(device=device, random_state=0, **short)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        measures = fit(drawn, model)
    return model, "{seconds:.2f} s, {accuracy:.1f}%".format(**measures), measures["seconds"]


def whole_fits(setting: Setting) -> Iterator[Result]:
    """The first fit also pays for CUDA's start, its libraries' loading, and the self-tests."""
    _, first, _ = _fit(AutoLabeler, setting.draw(DIGITS), setting, setting.device)
    yield Result("a process's first fit: AutoLabeler, digits", first)
    for estimator in (AutoLabeler, PGLearn, DAGE):
        _fit(estimator, DIGITS.tiny().draw(0), replace(setting, tiny=True), setting.device)
        for task in (DIGITS, MANIFOLDS):
            drawn = setting.draw(task)
            ours, result, seconds = _fit(estimator, drawn, setting, setting.device)
            host, on_host, host_seconds = _fit(estimator, drawn, setting, "cpu")
            work = f"{estimator.__name__}, {task.name}, {len(drawn.y):,} rows"
            yield Result(work, result, f"{host_seconds / seconds:.1f}× the host's {on_host}")
        models = {"dagefast": ours, "the host": host}
        runs = {name: partial(model.predict, drawn.x[:1]) for name, model in models.items()}
        assert all(run()[0] == drawn.truth[0] for run in runs.values()) or setting.tiny
        yield setting.compare(f"{estimator.__name__}, then `predict` of one row", runs)


def million_rows(setting: Setting) -> Iterator[Result]:
    drawn = setting.draw(replace(MANIFOLDS, rows=1_000_000))
    for when in ("a process's first fit", "a later fit"):
        _, result, _ = _fit(AutoLabeler, drawn, setting, setting.device)
        yield Result(f"AutoLabeler, manifolds, {len(drawn.y):,} rows: {when}", result, "", "10 s")


def cnn13_epoch(setting: Setting) -> Iterator[Result]:
    """500 steps of the paper's recipe, on random images of CIFAR-10's size, after a warm-up."""
    n, side, steps = (8, 12, 4) if setting.tiny else (5000, 32, 600)
    images = np.random.default_rng(0).integers(0, 256, (n, side, side, 3), np.uint8)
    y, times = np.where(np.arange(n) < max(4, 0.08 * n), np.arange(n) % 10, -1), {}
    settings = {"steps": steps, "batch_size": min(n, 100), "flip": True, "scale": "image"}
    model = DAGE("paper", device=setting.device, **settings)
    model.fit(images, y, progress=lambda step, *_: times.update({step: time.perf_counter()}))
    first = min(step for step in times if step > steps / 6)
    seconds = 500 * (times[steps] - times[first]) / (steps - first)
    yield Result("an epoch of CNN-13", f"{seconds:.2f} s", "", "3 s")


_KNN_SHAPES = (20_000, 16), (20_000, 128), (10_000, 784), (100_000, 64)
_ANCHOR_SHAPES = (50_000, 128), (50_000, 10), (100, 128)
_SPARSE = works.knn("TF-IDF of 20,000 × 20,000", _documents, sparse=True)
_PROPAGATION = [
    works.propagation("50 power iterations, 70,000 rows", 50, _graph),
    works.propagation("fixed point at mu = 0.99, 70,000 rows", None, _graph),
]
TIMED: dict[str, Callable[[Setting], Iterator[Result]]] = {
    "knn": partial(operators, [works.random_knn(*shape) for shape in _KNN_SHAPES]),
    "sparse-knn": partial(operators, [replace(_SPARSE, peers={"torch": torch_peers.sparse_knn})]),
    "anchors": partial(operators, [works.anchors(*shape) for shape in _ANCHOR_SHAPES]),
    "propagation": partial(operators, _PROPAGATION),
    "cnn13": cnn13_epoch,
    "million": million_rows,
    "fits": whole_fits,  # the longest, so last
}
