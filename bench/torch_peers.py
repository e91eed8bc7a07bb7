"""The kernels' work as a skilled user of plain torch would write it.

A function takes the inputs, which may be tensors on a GPU, does what need not be repeated, and
returns what is timed.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def anchor_graph(x: Any, anchors: Any, s: int, o: int) -> Callable[[], Any]:
    """Find the nearest and farthest anchors by one matrix product and two calls of `topk`."""
    x, anchors = torch.as_tensor(x), torch.as_tensor(anchors)

    def run() -> tuple[Tensor, Tensor, Tensor]:
        cosines = F.normalize(x) @ F.normalize(anchors).T
        closest, nearest = cosines.topk(s)
        return nearest, closest.softmax(1), cosines.topk(o, largest=False, sorted=False).indices

    return run


def knn(x: Any, k: int) -> Callable[[], Any]:
    """Search exactly, by a matrix product and `topk` for each block of rows."""
    x = torch.as_tensor(x)
    rows = max(64, (2**28 if x.is_cuda else 2**22) // len(x))

    def run() -> tuple[Tensor, Tensor]:
        norms, room = x.square().sum(1), x.new_empty(min(rows, len(x)), len(x))
        tiles = (torch.addmm(norms, b, x.T, alpha=-2, out=room[: len(b)]) for b in x.split(rows))
        found = [tile.topk(k + 1, largest=False) for tile in tiles]
        keys, indices = (torch.cat(part)[:, 1:] for part in zip(*found, strict=True))
        return indices, keys + norms[:, None]

    return run


def sparse_knn(x: Tensor, k: int) -> Callable[[], Any]:
    """Search a CSR tensor of unit-length rows, by its products with dense blocks of itself."""
    n, ends = len(x), x.crow_indices()
    starts = range(0, n, max(64, 2**27 // max(x.shape)))
    spans = [(at, *ends[[at, min(at + starts.step, n)]].tolist()) for at in starts]

    def run() -> tuple[Tensor]:
        found = []
        for at, first, last in spans:
            indptr = ends[at : at + starts.step + 1] - first
            parts = x.col_indices()[first:last], x.values()[first:last]
            block = torch.sparse_csr_tensor(indptr, *parts, (len(indptr) - 1, x.shape[1]))
            cosines = (x @ block.to_dense().T.contiguous()).T.contiguous()
            found.append(cosines.topk(k + 1).indices[:, 1:])
        return (torch.cat(found),)

    return run


def _csr(indptr: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(indptr.int(), columns.int(), values, (len(indptr) - 1,) * 2)


def _solve(p: Tensor, source: Tensor, mu: float, tol: float) -> Tensor:
    """Solve (I - mu P) x = source by conjugate gradients, for all columns at once."""
    x, residual, direction = torch.zeros_like(source), source.clone(), source.clone()
    norms = source.square().sum(0)
    goals = tol**2 * norms
    while (norms > goals).any():
        image = torch.addmm(direction, p, direction, alpha=-mu)
        step = (norms / (direction * image).sum(0)).nan_to_num_(0)
        x.addcmul_(step, direction)
        previous, norms = norms, residual.addcmul_(step, image, value=-1).square().sum(0)
        direction = torch.addcmul(residual, (norms / previous).nan_to_num_(0), direction)
    return x


def propagate(w: Any, y: Any, mu: float, iterations: int | None) -> Callable[[], Any]:
    """Spread labels by power iterations or, if `iterations` is None, by conjugate gradients."""
    y = torch.as_tensor(y)
    indptr, columns, values = (
        torch.as_tensor(a, device=y.device) for a in (w.indptr, w.indices, w.data)
    )

    def run() -> Tensor:
        scale = torch.segment_reduce(values, "sum", offsets=indptr).clamp(min=1e-30).rsqrt()
        entries = values * scale.repeat_interleave(indptr.diff()) * scale.index_select(0, columns)
        p, scores = _csr(indptr, columns, entries), (source := (1 - mu) * y)
        if iterations is None:
            return _solve(p, source, mu, 1e-5)
        for _ in range(iterations):
            scores = torch.addmm(source, p, scores, alpha=mu)
        return scores

    return run


class _FixedPoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, entries: Tensor, ends: Tensor, source: Tensor, *settings: float
    ) -> Tensor:
        indptr = torch.searchsorted(ends[0], torch.arange(len(source) + 1))
        ctx.p, ctx.ends, ctx.settings = _csr(indptr, ends[1], entries), ends, settings
        ctx.save_for_backward(f := _solve(ctx.p, source, *settings))
        return f

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        adjoint, (f,), (i, j) = _solve(ctx.p, grad, *ctx.settings), ctx.saved_tensors, ctx.ends
        products = (adjoint.index_select(0, i) * f.index_select(0, j)).sum(1)
        return ctx.settings[0] * products, None, None, None, None


def autograd_step(k: int, mu: float, tol: float, **arrays: Any) -> Callable[[], Any]:
    """Compute PG-Learn's gradient by autograd, with an adjoint solve for the fixed point."""
    x, a, seeds, nodes, classes = (
        torch.as_tensor(arrays[name]) for name in ("x", "a", "seeds", "nodes", "classes")
    )
    n, a = len(x), a.requires_grad_()

    def run() -> Tensor:
        nearest, own = knn(x * a.detach().sqrt(), k)()[0], torch.arange(n)[:, None]
        keys = (nearest.minimum(own) * n + nearest.maximum(own)).unique()
        i, j = keys // n, keys % n
        w = torch.exp(-(x.index_select(0, i).sub_(x.index_select(0, j)).square_() @ a))
        scale = torch.zeros(n).index_add(0, i, w).index_add(0, j, w).rsqrt()
        both, order = torch.cat([keys, j * n + i]).sort()
        entries = (w * scale[i] * scale[j])[order % len(keys)]
        f = _FixedPoint.apply(entries, torch.stack([both // n, both % n]), seeds, mu, tol)[nodes]
        proba, is_pair = f / f.sum(1, keepdim=True), classes[:, None] != classes
        gaps = proba.T[classes] - proba.gather(1, classes[:, None])
        return torch.autograd.grad((F.softplus(gaps) * is_pair).sum() / is_pair.sum(), a)[0]

    return run
