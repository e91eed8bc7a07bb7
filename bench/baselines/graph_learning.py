"""AEW and IDML, the two baselines of PG-Learn's tables that learn a graph in another way.

Each takes dense rows and labels, with -1 for none, and returns a label for every row. Both infer
labels by the harmonic function, as their papers do, and choose k on half of the labels.
"""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.linalg.blas import dger
from scipy.sparse.linalg import splu
from scipy.stats import entropy
from sklearn.decomposition import PCA

from dagefast import ops
from dagefast.ops.kernels.power_iterations import edge_products

KS = (3, 5, 10)

_AEW_STEPS = 20
_AEW_HALVINGS = 8  # of a step, in its line search

_IDML_COMPONENTS = 40  # ITML learns a full matrix, which the labels must be able to determine
_IDML_ROUNDS = 4
_IDML_MAX_ENTROPY = 0.05  # of a row that joins the labeled ones
_ITML_MAX_PAIRS = 2000
_ITML_SWEEPS = 3
_ITML_GAMMA = 1.0  # the price of slack


def aew(x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Adaptive edge weighting (Karasuyama and Mamitsuka, NIPS 2013)."""
    graphs = [adaptive_edge_weights(x, k)[0] for k in KS]
    return _labels(graphs[_best_on_held_out(graphs, y, seed)], y)


def adaptive_edge_weights(x: np.ndarray, k: int) -> tuple[sp.csr_array, list[float]]:
    """Return the weights of the kNN graph's edges, and the objective after each step.

    The objective is the error of reconstructing each row as its neighbours' weighted mean, so no
    label is used. Steepest descent moves a bandwidth for each column, from the median distance.
    """
    x = np.float32(x - x.mean(axis=0))
    pattern = _knn_graph(x, k)
    indptr, columns = pattern.indptr, pattern.indices
    rows = np.repeat(np.arange(len(x)), np.diff(indptr))
    gaps = np.square(x[rows] - x[columns])  # (entries, d)

    def evaluate(sigma: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the objective, the entries of D^-1 W, and the reconstructions."""
        exponents = gaps @ sigma**-2
        w = np.exp(np.minimum.reduceat(exponents, indptr[:-1])[rows] - exponents)  # no underflow
        shares = w / np.add.reduceat(w, indptr[:-1])[rows]
        fitted = sp.csr_array((shares, columns, indptr), pattern.shape) @ x
        return float(np.square(x - fitted).sum(dtype=np.float64)), shares, fitted

    sigma = np.full(x.shape[1], np.sqrt(np.median(gaps.sum(axis=1))), np.float32)
    loss, shares, fitted = evaluate(sigma)
    losses, step = [loss], 0.25 * np.linalg.norm(sigma)
    for _ in range(_AEW_STEPS):
        residuals = x - fitted
        arrays = np.int64(indptr), np.int32(columns), residuals, x
        products = edge_products(*map(torch.from_numpy, arrays)).numpy()
        by_exponent = 2 * shares * (products - (residuals * fitted).sum(axis=1)[rows])
        gradient = -2 * (by_exponent @ gaps) * sigma**-3
        for _ in range(_AEW_HALVINGS):
            moved = sigma - step * gradient / np.linalg.norm(gradient)
            moved = np.float32(moved.clip(min=sigma / 2))  # a bandwidth stays positive
            if (result := evaluate(moved))[0] < loss:
                break
            step /= 2
        else:
            break
        sigma, (loss, shares, fitted), step = moved, result, 2 * step
        losses.append(loss)
    return sp.csr_array((np.exp(-np.float64(gaps @ sigma**-2)), columns, indptr)), losses


def idml(x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Inference-driven metric learning (Dhillon, Talukdar and Crammer, ACL 2010), with ITML.

    It learns a metric from the labeled rows, infers labels on that metric's graph, counts the rows
    of low entropy as labeled, and repeats.
    """
    rng = np.random.default_rng(seed)
    x = PCA(min(_IDML_COMPONENTS, *x.shape), random_state=seed).fit_transform(x)
    k = KS[_best_on_held_out([_knn_graph(x, k) for k in KS], y, seed)]
    known = y
    for _ in range(_IDML_ROUNDS):
        graph = _knn_graph(x @ itml(x[known >= 0], known[known >= 0], rng), k)
        proba = harmonic_function(graph, known)
        is_sure = (known < 0) & (entropy(proba, axis=1) < _IDML_MAX_ENTROPY)
        if not is_sure.any():
            break
        known = np.where(is_sure, proba.argmax(axis=1), known)
    return np.where(known >= 0, known, proba.argmax(axis=1))


def itml(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return L, with the metric L L^T, by information-theoretic metric learning.

    This is Algorithm 1 of Davis, Kulis, Jain, Sra and Dhillon (ICML 2007): Bregman projections from
    the identity. A pair of one class should be nearer than the 5th percentile of the distances, and
    any other pair farther than the 95th.
    """
    # Each class is drawn equally often. Self-training adds mostly rows of the tightest class, whose
    # pairs would otherwise set both percentiles.
    chances = 1 / np.bincount(y)[y]
    n_pairs = min(20 * len(set(y)) ** 2, _ITML_MAX_PAIRS)
    first, second = rng.choice(len(x), size=(2, n_pairs), p=chances / chances.sum())
    is_pair = (x[first] != x[second]).any(axis=1)
    gaps = np.float64(x[first] - x[second])[is_pair]
    signs = np.where(y[first] == y[second], 1.0, -1.0)[is_pair]
    slacks = np.where(signs > 0, *np.percentile(np.square(gaps).sum(axis=1), (5, 95))).tolist()
    duals = [0.0] * len(gaps)
    metric = np.eye(x.shape[1], order="F")
    for _ in range(_ITML_SWEEPS):
        for pair, (gap, sign) in enumerate(zip(gaps, signs.tolist(), strict=True)):
            mapped = metric @ gap
            distance = float(mapped @ gap)
            violation = sign * (1 / distance - 1 / slacks[pair])
            alpha = min(duals[pair], _ITML_GAMMA / (_ITML_GAMMA + 1) * violation)
            duals[pair] -= alpha
            slacks[pair] = 1 / (1 / slacks[pair] + sign * alpha / _ITML_GAMMA)
            beta = sign * alpha / (1 - sign * alpha * distance)
            metric = dger(beta, mapped, mapped, a=metric, overwrite_a=True)
    return np.linalg.cholesky(metric)


def harmonic_function(graph: sp.csr_array, y: np.ndarray) -> np.ndarray:
    """Return class probabilities, (n, max(y) + 1), as in Zhu, Ghahramani and Lafferty (2003).

    A row that no label reaches gets equal ones.
    """
    free = np.flatnonzero(y < 0)
    proba = np.float64(y[:, None] == np.arange(y.max() + 1))
    steps = (sp.diags_array(1 / graph.sum(axis=1).clip(min=1e-300)) @ graph).tocsr()[free]
    system = (1 + 1e-9) * sp.eye_array(len(free)) - steps[:, free]  # regular without a label, too
    proba[free] = splu(system.tocsc()).solve(steps @ proba).clip(min=1e-300)
    return proba / proba.sum(axis=1, keepdims=True)


def _knn_graph(x: np.ndarray, k: int) -> sp.csr_array:
    """Return the union of the kNN edges, under a Gaussian kernel of their median length."""
    neighbours, distances = ops.knn(np.float32(x), k)
    weights = np.exp(-np.float64(distances) / np.median(distances)).clip(min=1e-30)
    indptr = k * np.arange(len(x) + 1)
    directed = sp.csr_array((weights.ravel(), neighbours.ravel(), indptr), (len(x), len(x)))
    return directed.maximum(directed.T).tocsr().sorted_indices()


def _labels(graph: sp.csr_array, y: np.ndarray) -> np.ndarray:
    return harmonic_function(graph, y).argmax(axis=1)


def _best_on_held_out(graphs: list[sp.csr_array], y: np.ndarray, seed: int) -> int:
    """Return the graph's number on which each half of the labels best predicts the other."""
    labeled = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))
    labeled = labeled[np.argsort(y[labeled], kind="stable")]  # so that the halves share each class
    right = np.zeros(len(graphs))
    for half in (labeled[::2], labeled[1::2]):
        others = y.copy()
        others[half] = -1
        right += [np.sum(_labels(graph, others)[half] == y[half]) for graph in graphs]
    return int(right.argmax())
