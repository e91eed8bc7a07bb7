"""The public operators, checks included, beside torch, CuPy and faiss-gpu where installed."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor

from bench import synthetic
from bench.gpu.timing import Result, Setting
from bench.speed import inputs, kernels
from bench.speed.peers import with_torch
from dagefast import ops
from dagefast.matrix import Matrix
from dagefast.ops.kernels.knn import KnnIndex
from dagefast.ops.runtime.devices import CPU, moved_to

_AIM = "3× the fastest"


def _peer(module: str, setting: Setting) -> Any:
    try:
        return import_module(module) if setting.device.type == "cuda" else None
    except ImportError:
        return None


def _on_host(check: Callable[..., None], *arguments: Any) -> Callable[[Any], None]:
    return lambda result: check(moved_to(CPU, result), *arguments)


def _csr_tensor(matrix: sp.csr_array, device: torch.device) -> Tensor:
    parts = (torch.from_numpy(part) for part in (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, matrix.shape).to(device)


def dense_knn(setting: Setting) -> Iterator[Result]:
    with_cupy, faiss = _peer("bench.gpu.with_cupy", setting), _peer("faiss", setting)
    for n, d in ((20_000, 16), (20_000, 128), (10_000, 784), (100_000, 64)):
        array = inputs.normal(setting.rows(n), d)
        x = torch.from_numpy(array).to(setting.device)
        runs = {"dagefast": lambda x=x: ops.knn(x, 10), "torch": with_torch.knn(x, 10)}
        if with_cupy and n <= 20_000:  # it sorts all pairs
            runs["CuPy"] = with_cupy.knn(x, 10)
        if hasattr(faiss, "StandardGpuResources"):
            import_module("faiss.contrib.torch_utils")  # lets it take tensors on the GPU
            memory = faiss.StandardGpuResources()
            runs["faiss-gpu"] = lambda x=x, m=memory: [faiss.knn_gpu(m, x, x, 11)[1][:, 1:]]
        check = _on_host(kernels.check_knn, array, 10)
        yield setting.compare(f"10-NN graph, {len(x):,} × {d}", runs, check, _AIM)


def sparse_knn(setting: Setting) -> Iterator[Result]:
    counts, _ = synthetic.documents(setting.rows(20_000), 0)
    matrix = sp.csr_array(TfidfTransformer().fit_transform(counts), dtype=np.float32)
    matrix.sort_indices()
    x = _csr_tensor(matrix, setting.device)
    runs = {
        "dagefast": lambda: ops.knn(x, 10),
        "torch": with_torch.sparse_knn(x, 10),
        "the host": lambda: ops.knn(matrix, 10),
    }
    work = f"10-NN graph, TF-IDF of {matrix.shape[0]:,} × {matrix.shape[1]:,}"
    yield setting.compare(work, runs, _on_host(kernels.check_knn, matrix, 10), _AIM)


def queries(setting: Setting) -> Iterator[Result]:
    """As `predict` searches: the rows are packed already, and torch has their norms."""
    array = inputs.normal(setting.rows(1_000_000), 64)
    x = torch.from_numpy(array).to(setting.device)
    index, norms = KnnIndex(Matrix(x, 64), x.new_ones(64)), x.square().sum(1)
    for count in (1, 64):
        asked = torch.from_numpy(inputs.normal(count, 64)).to(setting.device)
        distances = torch.cdist(asked.double(), x.double())
        nearest = distances.topk(10, largest=False).values.cpu()

        def with_norms(asked: Tensor = asked) -> list[Tensor]:
            return [torch.addmm(norms, asked, x.T, alpha=-2).topk(10, largest=False).indices]

        def check(got: Any, distances: Tensor = distances, nearest: Tensor = nearest) -> None:
            assert_allclose(distances.gather(1, got[0]).cpu(), nearest, rtol=1e-4)

        runs = {"dagefast": lambda q=asked: index.search(Matrix(q, 64), 10), "torch": with_norms}
        work = f"10 neighbours of {count} row{'s' * (count > 1)} among {len(x):,} × 64"
        yield setting.compare(work, runs, check)


def anchors(setting: Setting) -> Iterator[Result]:
    with_cupy = _peer("bench.gpu.with_cupy", setting)
    for n, d in ((50_000, 128), (50_000, 10), (100, 128)):
        arrays = inputs.normal(min(n, setting.rows(n)), d), inputs.normal(500, d)
        x, u = (torch.from_numpy(array).to(setting.device) for array in arrays)
        runs = {
            "dagefast": lambda x=x, u=u: ops.anchor_graph(x, u, 5, 100),
            "torch": with_torch.anchor_graph(x, u, 5, 100),
        }
        if with_cupy:
            runs["CuPy"] = with_cupy.anchor_graph(x, u, 5, 100)
        work = f"top-5 and farthest-100 of 500 anchors, {len(x):,} × {d}"
        yield setting.compare(work, runs, _on_host(kernels.check_anchors, *arrays, 5, 100), _AIM)


def propagation(setting: Setting) -> Iterator[Result]:
    with_cupy, n = _peer("bench.gpu.with_cupy", setting), setting.rows(70_000)
    w = inputs.knn_graph(inputs.normal(n, 8))
    seeds = np.float32(np.arange(n)[:, None] % 100 == np.arange(10))
    y, graph = torch.from_numpy(seeds).to(setting.device), _csr_tensor(w, setting.device)
    for name, iterations in (("50 power iterations", 50), ("fixed point at mu = 0.99", None)):
        runs = {
            "dagefast": lambda steps=iterations: ops.propagate(graph, y, 0.99, steps),
            "torch": with_torch.propagate(w, y, 0.99, iterations),
        }
        if with_cupy and iterations:
            runs["CuPy"] = with_cupy.power_iterations(w, y, 0.99, iterations)
        check = _on_host(kernels.check_scores, w, seeds, 0.99, iterations)
        yield setting.compare(f"{name}, {n:,} rows", runs, check, _AIM)
