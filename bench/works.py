"""The kernels' work: its inputs, our way and the peers' ways to do it, and checks of the results.

Operators go through their public functions, checks included. The tiny inputs need no files.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize

from bench import torch_peers
from bench.peers import faiss_knn, sklearn_knn
from bench.tasks import data_path, load
from bench.workers import THREADS
from dagefast import ops
from dagefast.datasets import read_dataset

Inputs = dict[str, Any]  # NumPy arrays, SciPy matrices and numbers: a peer gets them by pickle
Prepare = Callable[..., Callable[[], Any]]  # takes the inputs, and returns what is timed

_STEP_TOLERANCE = 0.001  # of the peer's solves, as of ours


@dataclass(frozen=True)
class Work:
    """What is timed for one row of a table, and how its results are checked."""

    name: str
    inputs: Callable[[bool], Inputs]  # tiny or not
    ours: Prepare
    peers: dict[str, Prepare]  # by the library's name
    check: Callable[..., None]  # takes a result, ours or a peer's, and then the inputs


def normal(rows: int, columns: int) -> np.ndarray:
    """Return standard normal rows, seeded by their number."""
    return np.random.default_rng(rows).standard_normal((rows, columns), np.float32)


def mnist(rows: int, tiny: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return MNIST's last rows as pixels from 0 to 1, and their classes. The test set is last."""
    if tiny:
        x, truth = load_digits(return_X_y=True)
        return np.float32(x[:400] / 16) + normal(400, 64) / 100, truth[:400]
    x, truth, _ = load("all of mnist")
    return np.float32(x[-rows:]) / 255, np.int64(truth[-rows:])


def tf_idf(name: str, tiny: bool) -> sp.csr_array:
    """Return the TF-IDF rows of "pubmed" or "banking77", scaled to unit length."""
    if tiny:
        x = sp.random_array((300, 500), density=0.04, rng=0, format="csr")
    elif name == "pubmed":
        x = read_dataset("pubmed").x
    else:
        texts = pd.read_csv(data_path("text/banking77_train.csv")).text
        x = TfidfVectorizer().fit_transform(texts)
    return sp.csr_array(normalize(x), dtype=np.float32).sorted_indices()


def knn_graph(x: np.ndarray, k: int = 10) -> sp.csr_array:
    """Return the symmetric k-nearest-neighbour graph, with Gaussian weights."""
    indices, distances = ops.knn(x, k)
    weights = np.exp(-distances / distances.mean()).ravel()
    places = np.int32(indices.ravel()), np.arange(len(x) + 1, dtype=np.int32) * k
    w = sp.csr_array((weights, *places), shape=(len(x), len(x)))
    return w.maximum(w.T).tocsr().sorted_indices()


@cache
def mnist_graph(tiny: bool) -> tuple[sp.csr_array, np.ndarray]:
    """Return the 10-NN graph of MNIST's 50 principal components, and one-hot labels for 1%."""
    x, truth = mnist(70_000, tiny)
    is_labeled = np.arange(len(x)) % (5 if tiny else 100) == 0
    y = np.eye(10, dtype=np.float32)[truth] * is_labeled[:, None]
    return knn_graph(PCA(50).fit_transform(x)), y


def random_graph(tiny: bool) -> tuple[sp.csr_array, np.ndarray]:
    """Return a graph that no order of its rows makes local, and one-hot labels for 1%."""
    n, rng = 500 if tiny else 66_000, np.random.default_rng(0)
    heads = np.arange(n, dtype=np.int32).repeat(10)
    ends = heads, (heads + rng.integers(1, n, 10 * n, np.int32)) % n
    w = sp.csr_array((rng.uniform(0.1, 1, 10 * n).astype(np.float32), ends), shape=(n, n))
    y = np.eye(10, dtype=np.float32)[rng.integers(0, 10, n)] * (np.arange(n) % 100 == 0)[:, None]
    return w.maximum(w.T), y


def _some_rows(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[:300]


def check_anchors(result: Any, x: np.ndarray, anchors: np.ndarray, s: int, o: int) -> None:
    """Check the nearest and farthest anchors of some rows against cosines in float64."""
    rows = _some_rows(len(x))
    nearest, weights, farthest = (np.asarray(part)[rows] for part in result)
    cosines = normalize(np.float64(x[rows])) @ normalize(np.float64(anchors)).T
    ordered, closest = np.sort(cosines), np.take_along_axis(cosines, nearest, 1)
    assert_allclose(closest, ordered[:, : -s - 1 : -1], atol=1e-5)
    assert_allclose(weights, normalize(np.exp(closest), "l1"), atol=1e-5)
    assert_allclose(np.sort(np.take_along_axis(cosines, farthest, 1)), ordered[:, :o], atol=1e-5)


def check_knn(result: Any, x: Any, k: int) -> None:
    """Check the neighbours of some rows by their distances.

    Indices are not compared: a peer may break ties otherwise, or keep a row in place of its copy.
    """
    rows, wide = _some_rows(x.shape[0]), x.astype(np.float64)
    distances = euclidean_distances(wide[rows], wide, squared=True)
    found = np.take_along_axis(distances, np.asarray(result[0])[rows], 1)
    assert_allclose(found, np.sort(distances)[:, 1 : k + 1], rtol=1e-4, atol=1e-5)


def check_scores(result: Any, w: Any, y: np.ndarray, mu: float, iterations: int | None) -> None:
    """Check a fixed point by its residual, or power iterations by repeating them in float64."""
    scale = sp.diags_array(np.float64(w.sum(axis=1)) ** -0.5)
    p, source, scores = scale @ w @ scale, (1 - mu) * np.float64(y), np.asarray(result)
    if iterations is None:
        residual = source - scores + mu * (p @ scores)
        assert (np.linalg.norm(residual, axis=0) < 3e-5 * np.linalg.norm(source, axis=0)).all()
        return
    want = source
    for _ in range(iterations):
        want = mu * (p @ want) + source
    assert_allclose(scores, want, rtol=1e-3, atol=1e-12)


def _our_anchors(x: Any, anchors: Any, s: int, o: int) -> Callable[[], Any]:
    x, anchors = torch.as_tensor(x), torch.as_tensor(anchors)
    return lambda: ops.anchor_graph(x, anchors, s, o)


def anchors(n: int, d: int, m: int = 500, s: int = 5, o: int = 100) -> Work:
    """Return the work of finding the `s` nearest and `o` farthest of `m` anchors."""

    def make(tiny: bool) -> Inputs:
        x = normal(min(n, 70) if tiny else n, d)
        return {"x": x, "anchors": normal(m + 1, d)[:m], "s": s, "o": o}

    name = f"top-{s} and farthest-{o} of {m:,} anchors, {n:,} × {d}"
    return Work(name, make, _our_anchors, {"torch": torch_peers.anchor_graph}, check_anchors)


def knn(name: str, make: Callable[[bool], Any], k: int = 10, sparse: bool = False) -> Work:
    """Return the work of finding the `k` nearest neighbours of each row that `make` returns."""
    peers = {"scikit-learn": sklearn_knn}
    if sparse:  # rows of unit length have the same neighbours by either distance
        peers["scikit-learn (cosine)"] = partial(sklearn_knn, metric="cosine")
    else:
        peers |= {"faiss": faiss_knn, "torch": torch_peers.knn}
    return Work(
        f"{k}-NN graph, {name}",
        lambda tiny: {"x": make(tiny), "k": k},
        lambda x, k: lambda: ops.knn(x, k),
        peers,
        check_knn,
    )


def random_knn(n: int, d: int, k: int = 10) -> Work:
    """Return the work of `knn` on `n` standard normal rows of `d` columns."""
    return knn(f"{n:,} × {d:,}", lambda tiny: normal(min(n, 200) if tiny else n, d), k)


def propagation(
    name: str,
    iterations: int | None,
    graph: Callable[[bool], tuple[sp.csr_array, np.ndarray]] = mnist_graph,
) -> Work:
    """Return the work of label spreading on a graph. None iterates to the fixed point."""

    def make(tiny: bool) -> Inputs:
        w, y = graph(tiny)
        return {"w": w, "y": y, "mu": 0.99, "iterations": iterations}

    return Work(
        name,
        make,
        lambda w, y, mu, iterations: lambda: ops.propagate(w, y, mu, iterations),
        {"torch": torch_peers.propagate},
        check_scores,
    )


def _our_graph_step(k: int, mu: float, tol: float, **arrays: np.ndarray) -> Callable[[], Any]:
    # No public function takes one step. Imported here, so that the other work runs on any commit.
    from dagefast.graph.knn_graph import RBFAffinity
    from dagefast.graph.neighbours import find_neighbours
    from dagefast.matrix import Matrix
    from dagefast.ops.devices import only_kernels_threaded
    from dagefast.pglearn.objective import LossOnNeighbours, Objective, ValidationSplit
    from dagefast.pglearn.recipes import DEFAULT

    x, a, seeds, nodes, classes = (
        torch.from_numpy(arrays[name]) for name in ("x", "a", "seeds", "nodes", "classes")
    )
    column_weights, everyone = torch.ones(len(nodes), 1, seeds.shape[1]), torch.arange(len(nodes))
    split = ValidationSplit(*seeds.nonzero().T, nodes, classes, column_weights, everyone)
    recipe = replace(DEFAULT, temperature=1.0, balance=False)  # the loss that the peer takes
    objective = Objective(split, len(x), nodes, a, mu, recipe)
    rows = Matrix(x, x.shape[1])

    def run() -> torch.Tensor:
        with only_kernels_threaded(THREADS):
            found = find_neighbours(rows, a, k, "auto")
            return LossOnNeighbours(objective, rows, RBFAffinity(), found)(a, True).gradient

    return run


def _check_gradient(result: Any, x: np.ndarray, a: np.ndarray, **objective: Any) -> None:
    """Check a gradient against autograd's, with the fixed point solved tightly."""
    want = torch_peers.autograd_step(x=x, a=a, **objective | {"tol": 1e-6})().numpy()
    got = np.asarray(result)
    assert got @ want > 0.98 * np.linalg.norm(got) * np.linalg.norm(want)
    assert 0.8 < np.linalg.norm(got) / np.linalg.norm(want) < 1.2


def graph_step(rows: int) -> Work:
    """Return the work of the neighbours, the graph, the propagation, the loss and its gradient."""

    def make(tiny: bool) -> Inputs:
        x, truth = mnist(rows, tiny)
        seeding, nodes = np.arange(0, len(x), 20), np.arange(10, len(x), 20)
        seeds = np.zeros((len(x), 10), np.float32)
        seeds[seeding, truth[seeding]] = 1
        a = np.float32(np.random.default_rng(0).uniform(2, 4, x.shape[1]) / x.var(axis=0).sum())
        settings = {"k": 10, "mu": 0.97, "tol": _STEP_TOLERANCE}
        return {"x": x, "a": a, "seeds": seeds, "nodes": nodes, "classes": truth[nodes], **settings}

    name, peers = f"PG-Learn step, MNIST {rows:,}", {"torch": torch_peers.autograd_step}
    return Work(name, make, _our_graph_step, peers, _check_gradient)


MAIN_CASES = [
    anchors(50_000, 128),
    anchors(43_000, 120, m=470),
    anchors(50_000, 10),
    anchors(100, 128),
    random_knn(20_000, 16),
    random_knn(20_000, 128),
    knn("MNIST 10,000 × 784", lambda tiny: mnist(10_000, tiny)[0]),
    knn("Banking77 as TF-IDF", lambda tiny: tf_idf("banking77", tiny), sparse=True),
    knn("Pubmed as TF-IDF", lambda tiny: tf_idf("pubmed", tiny), sparse=True),
    propagation("50 power iterations, 70,000 rows", iterations=50),
    propagation("50 power iterations, 66,000 rows linked at random", 50, random_graph),
    propagation("fixed point at mu = 0.99, 70,000 rows", iterations=None),
    graph_step(1000),
    graph_step(10_000),
]

CORNERS = [  # unusual shapes
    random_knn(100, 2),
    random_knn(100, 5000),
    random_knn(120, 32, k=100),
    random_knn(3000, 5000),
    random_knn(5000, 2, k=100),
    random_knn(5000, 64, k=100),
    random_knn(50_000, 2),
    anchors(100, 2),
    anchors(100, 5000),
    anchors(5000, 1024, m=2000, s=100),
]
WORKS = {work.name: work for work in MAIN_CASES + CORNERS}
