"""The CUDA kernels beside torch, CuPy and faiss-gpu, and an epoch of CNN-13. It needs no data."""

import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import click
import numpy as np
import torch

from bench.runs import print_table
from bench.speed import inputs, kernels
from bench.speed.peers import with_torch
from bench.speed.work import best_time
from dagefast import DAGE, ops
from dagefast.ops._samples import copied_to

Runs = dict[str, Callable[[], Any]]  # dagefast's first
Case = tuple[str, float, Runs, Callable[[Any], None]]  # its name, the aim, the runs, the check


def _optional(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        return None


def anchors(n: int, d: int, device: str) -> Case:
    arrays = inputs.normal(n, d), inputs.normal(500, d)
    x, u = (torch.from_numpy(array).to(device) for array in arrays)
    runs = {
        "dagefast": lambda: ops.anchor_graph(x, u, 5, 100),
        "torch": with_torch.anchor_graph(x, u, 5, 100),
    }
    name = f"top-5 and farthest-100 of 500 anchors, {n:,} × {d}"
    return name, 3, runs, lambda result: kernels.check_anchors(result, *arrays, 5, 100)


def knn(n: int, d: int, device: str) -> Case:
    array = inputs.normal(n, d)
    x = torch.from_numpy(array).to(device)
    runs = {"dagefast": lambda: ops.knn(x, 10), "torch": with_torch.knn(x, 10)}
    if x.is_cuda and hasattr(faiss := _optional("faiss"), "StandardGpuResources"):
        import_module("faiss.contrib.torch_utils")  # lets it take tensors on the GPU
        resources = faiss.StandardGpuResources()
        runs["faiss-gpu"] = lambda: [faiss.knn_gpu(resources, x, x, 11)[1][:, 1:]]
    return f"10-NN graph, {n:,} × {d}", 1.5, runs, lambda got: kernels.check_knn(got, array, 10)


def propagation(n: int, iterations: int | None, device: str) -> Case:
    w = inputs.knn_graph(inputs.normal(n, 8))
    seeds = np.float32(np.arange(n)[:, None] % 100 == np.arange(10))
    y = torch.from_numpy(seeds).to(device)
    parts = (torch.from_numpy(part).to(device) for part in (w.indptr, w.indices, w.data))
    graph = torch.sparse_csr_tensor(*parts, w.shape)
    runs = {
        "dagefast": lambda: ops.propagate(graph, y, 0.99, iterations),
        "torch": with_torch.propagate(w, y, 0.99, iterations),
    }
    if y.is_cuda and iterations and (sparse := _optional("cupyx.scipy.sparse")):
        runs["CuPy"] = _cupy_series(sparse.csr_matrix(w), y, iterations)
    name = f"{iterations} power iterations" if iterations else "fixed point at mu = 0.99"
    return (
        f"{name}, {n:,} rows",
        3,
        runs,
        lambda got: kernels.check_scores(got, w, seeds, 0.99, iterations),
    )


def _cupy_series(w: Any, y: torch.Tensor, iterations: int) -> Callable[[], Any]:
    cupy = import_module("cupy")
    seeds, rows = cupy.asfortranarray(cupy.from_dlpack(y)), w.tocoo().row

    def run() -> torch.Tensor:
        scale, step = (w @ cupy.ones(len(seeds), w.dtype)) ** -0.5, w.copy()
        step.data *= 0.99 * scale[rows] * scale[w.indices]
        scores = source = 0.01 * seeds
        for _ in range(iterations):
            scores = step @ scores + source
        return torch.from_dlpack(scores)

    return run


def rows_of(cases: list[Case], device: str, seconds: float) -> Iterator[list[str]]:
    def waited_for(run: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: (run(), device == "cpu" or torch.cuda.synchronize())[0]

    for name, aim, runs, check in cases:
        times = {}
        for library, run in runs.items():
            check(copied_to("cpu", run()))
            times[library], _ = best_time(waited_for(run), seconds)
        ours = times.pop("dagefast")
        ratios = ", ".join(f"{time / ours:.1f}× {library}" for library, time in times.items())
        yield [name, f"{1000 * ours:.3g} ms", ratios, f"{aim}×"]


def seconds_of_an_epoch(device: str, tiny: bool) -> float:
    """500 steps of the paper's recipe, on random images of CIFAR-10's size, after a warm-up."""
    n, side, steps = (8, 12, 4) if tiny else (5000, 32, 600)
    images = np.random.default_rng(0).integers(0, 256, (n, side, side, 3), np.uint8)
    y, times = np.where(np.arange(n) < max(4, 0.08 * n), np.arange(n) % 10, -1), {}
    model = DAGE(
        "paper", steps=steps, batch_size=min(n, 100), flip=True, scale="image", device=device
    )
    model.fit(images, y, progress=lambda step, *_: times.update({step: time.perf_counter()}))
    first = min(step for step in times if step > steps / 6)
    return 500 * (times[steps] - times[first]) / (steps - first)


@click.command(help=__doc__)
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
@click.option("--tiny", is_flag=True, help="Only check that it runs.")
def main(device: str, tiny: bool) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise click.ClickException("torch finds no GPU")
    shrink = 100 if tiny else 1
    cases = [
        *(anchors(50_000 // shrink, d, device) for d in (128, 10)),
        *(knn(n // shrink, d, device) for n, d in ((20_000, 16), (20_000, 128), (10_000, 784))),
        *(propagation(70_000 // shrink, iterations, device) for iterations in (50, None)),
    ]
    rows = list(rows_of(cases, device, 0 if tiny else 0.5))
    rows.append(["an epoch of CNN-13", f"{seconds_of_an_epoch(device, tiny):.3g} s", "", "3 s"])
    title = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print_table(title, ["work", "dagefast", "against", "aim"], rows)


if __name__ == "__main__":
    main()
