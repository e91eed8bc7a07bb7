"""Small seeded arguments for every operator: for a GPU kernel's self-test, and for the tests."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.ops.inputs import as_rows

Arguments = tuple[Any, ...]

# These have one kernel for dense rows and one for sparse rows.
_BY_LAYOUT = ("knn", "edge_distances", "bandwidth_gradient")
# These have a kernel for each width of a vector load, which the number of columns decides.
_BY_LOAD_WIDTH = ("power_iterations", "power_history")
_TOLERANCE = 1e-4  # allows for float32's rounding


def calls(
    seed: int, n: int, d: int, c: int, dtype: torch.dtype, *, sparse: bool
) -> dict[str, Arguments]:
    """Return each operator's arguments for n rows, d features and c classes.

    No operator helps to make them, so that a wrong kernel cannot spoil another's test.
    """
    rng = np.random.default_rng(seed)

    def random(*shape: int) -> Tensor:
        return torch.from_numpy(rng.random(shape)).to(dtype)

    def integers(low: int, high: int, *shape: int) -> Tensor:
        return torch.from_numpy(rng.integers(low, high, shape))

    def csr(matrix: Any) -> list[Tensor]:
        return as_rows(sp.csr_array(matrix), "a sample").to(dtype).parts

    dense = (random(n, d) * 4).floor() * (random(n, d) < 0.5)
    x = csr(dense.numpy()) if sparse else [dense]
    heads, tails = integers(0, n, 2, 5 * n).int()
    directed = sp.csr_array((rng.random(5 * n) + 0.1, (heads.numpy(), tails.numpy())), (n, n))
    graph = directed + directed.T
    scales = sp.diags_array(graph.sum(axis=1).clip(min=0.1) ** -0.5)
    w = csr(graph)
    p = csr(scales @ graph @ scales)
    tol = 1e-6 if dtype == torch.float32 else 1e-14
    # Whole numbers on one axis each: the products are exact, so ties are too.
    anchors = torch.from_numpy(np.eye(d)[rng.integers(0, d, 70)]).to(dtype) * integers(-2, 3, 70, 1)
    ranked = random(n, 7).argsort()
    links = ranked[:, :3], random(n, 3).softmax(1), ranked[:, 7 - 2 * (seed % 2) :]
    labels = integers(-1, 3, n), integers(-1, 3, 7)
    key = torch.from_numpy(np.array([seed, -1]))
    alpha = torch.from_numpy(np.array(0.9))
    batch = *csr(dense.numpy()), integers(0, n, 2 * n), key, seed % 2 / 4
    student, teacher = ([random(n * c), random(d)] for _ in range(2))
    arguments: dict[str, Arguments] = {
        "anchor_graph": (random(n, d) - 0.5, anchors, 1 + seed % 20, 1 + seed % 70, 0.5),
        "sample_contexts": (*links, *labels, key, 0.5, 0.5),
        "update_teacher": (student, teacher, [0.1, 0.0], alpha),
        "sparse_product": (random(d, c), *batch),
        "sparse_product_gradient": (random(2 * n, c), d, *batch),
        "dense_product": (random(d, n).T if seed % 2 else random(n, d), random(d, c)),
        "knn": (x, [], (random(d) * 4).floor(), min(5, n - 1)),
        "knn_graph": (integers(0, n, n, 6),),
        "edge_distances": (x, x, heads, tails, random(d)),
        "bandwidth_gradient": (x, x, heads, tails, random(5 * n), d),
        "graph_checksum": (*w[:2], w[2] - 0.2),
        "normalize_graph": tuple(w),
        "normalize_graph_gradient": (*w, random(len(w[2]))),
        "power_iterations": (p, random(n, c), random(n, c), 0.9, 5),
        "power_history": (p, random(n, c), random(n, c), 0.9, 3),
        "fixed_point": (p, random(n, c), random(n, c), 0.7, tol),
        "balancing_factors": (
            (random(c, n).T if seed % 2 else random(n, c)) ** 4,
            random(c).softmax(0),
            0.7,
        ),
        "edge_products": (*w[:2], random(n, c), random(n, c)),
    }
    # Without pooling, where rounding could change which of two close values is the larger.
    maps, filters = random(1 + n // 50, 5, 6, d), (random(3, 3, d, c) - 0.5) / (9 * d)
    grad = (random(len(maps), 5, 6, c) - 0.5) / len(maps) / 30
    arguments |= _learners_calls(rng, seed, dense.float(), c)
    rows, sizes = [*x[:-1], x[-1].float()], (d, 1 + seed % 70, 32, c)[:: 1 if seed % 3 else 3]
    layers = [((random(a + 1, b) - 0.5) / a**0.5).float() for a, b in pairwise(sizes)]
    steps = integers(0, n, 3, 1 + seed % 100), random(3).float() / 1000
    arguments["mlp_logits"] = rows, layers
    arguments["train_mlp"] = rows, random(n, c).softmax(1).float(), layers, *steps, 2.0
    return arguments | {
        "convolve": (maps, filters, False),
        "convolve_gradient": (grad, maps, filters, random(0), True),
    }


def _learners_calls(rng: np.random.Generator, seed: int, x: Tensor, c: int) -> dict[str, Arguments]:
    """Return the arguments of the operators that take float32 alone. `x` has many ties."""

    def random(*shape: int) -> Tensor:
        return torch.from_numpy(rng.random(shape, np.float32))

    def integers(low: int, high: int, *shape: int) -> Tensor:
        return torch.from_numpy(rng.integers(low, high, shape, np.int32))

    (n, d), key = x.shape, torch.tensor([seed, 1])
    classes, seen = integers(0, c, n).long().sort().values, integers(-9, 30, 5, n).clamp(min=0)
    growth = 1 + seed % 3, seed % 2 == 0, 1 + seed % 60, 8 + seed % 5
    trees, depth = _full_trees(rng, 6, d, 2 + seed % 9)  # the CPU sweeps only shallow ones
    leaves = integers(0, 40, 6, n)
    # The classes' means must differ by far more than rounding, so each has rows of its own.
    z, nodes = random(n + c, d) - 0.5, torch.arange(n, n + c)
    labels = nodes, torch.eye(c) + random(2, c, c) / (4 * c)
    start = random(2, c, n + c) if seed % 2 else None
    em = start, random(c).softmax(0), 2, 0.7, 3.0, 0.01
    gaps = random(4, c, n) - 0.5
    return {
        "grow_trees": (x, classes, seen, key, *growth),
        "tree_leaves": (random(n, d), trees, depth),
        "mean_over_leaves": (leaves, 2, random(40, c)),
        "mean_within_leaves": (leaves, 41, random(3, n, c)),
        "refine_neighbours": (x, (4 * random(d)).floor(), integers(-1, n, n, 5), seed % 2 == 1, 7),
        "laplacian_kernel": (random(c, d), x),
        "mixture_em": (z, z.T @ z / len(z) + torch.eye(d), *labels, *em),
        "stacking_weights": (gaps - gaps[:, :1], random(3, n), random(4) + 0.5, 2.0),
    }


def _full_trees(
    rng: np.random.Generator, count: int, d: int, depth: int
) -> tuple[list[Tensor], int]:
    """Return random trees of one depth, and that. Each level comes before the one above it."""
    leaves, size = count * 2**depth, count * (2 ** (depth + 1) - 1)
    children = np.r_[np.arange(leaves).repeat(2), np.arange(size - count)].reshape(size, 2)
    parts = np.arange(size - count, size), rng.integers(0, d, size), children
    roots, feature, children = (torch.from_numpy(part).int() for part in parts)
    return [roots, feature, torch.from_numpy(rng.random(size)).float(), children], depth


def for_self_test(name: str) -> Iterator[Arguments]:
    """Yield arguments for each of the operator's kernels, with rows for several tiles."""
    layouts = (False, True) if name in _BY_LAYOUT else (False,)
    classes = (4, 5, 6) if name in _BY_LOAD_WIDTH else (6,)
    n = 900 if name == "bandwidth_gradient" else 140  # its sums need more for a second block
    for dtype, sparse, c in product((torch.float32, torch.float64), layouts, classes):
        arguments = calls(seed=23, n=n, d=11, c=c, dtype=dtype, sparse=sparse)[name]
        yield arguments
        if name == "knn":  # and with queries
            yield arguments[0], arguments[0], *arguments[2:]


def agree(got: Any, want: Any) -> bool:
    """Return whether integers are equal and other numbers are close. `want` is on the CPU."""
    if isinstance(want, list | tuple):
        return all(map(agree, got, want))
    if not isinstance(want, Tensor):
        return True
    if want.is_floating_point():
        return torch.allclose(got.cpu(), want, rtol=_TOLERANCE, atol=_TOLERANCE)
    return torch.equal(got.cpu(), want)
