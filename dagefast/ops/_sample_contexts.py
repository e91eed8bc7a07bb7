"""Algorithm 1 of the DAGE paper: a positive or a negative anchor for each row."""

from typing import Any

import torch
from torch import Tensor

from dagefast.ops import _inputs
from dagefast.ops._random import uniform
from dagefast.ops._registry import register


def sample_contexts(
    graph: tuple[Any, Any, Any],
    labels: Any,
    anchor_labels: Any,
    *,
    r1: float = 0.5,
    r2: float = 0.2,
    seed: int,
    step: int | Tensor = 0,
) -> tuple[Any, Any]:
    """Draw an anchor and a sign gamma for each row.

    The sign is +1 with probability `r1`. With probability `r2` the anchor comes from the graph: a
    positive one from the nearest, by weight, and a negative one uniformly from the farthest.
    Otherwise it is uniform among the anchors with the row's label (+1) or with another (-1).

    Parameters
    ----------
    graph : (nearest, weights, farthest)
        As from `ops.anchor_graph`. If `farthest` has no columns, any anchor that the row has no
        weight on counts as far.
    labels : integers, (n,)
    anchor_labels : integers, (m,)
        Pseudo-labels. A negative one means none.
    seed, step : int
        With the inputs, they fix the draw at any thread count and on any device.

    Returns
    -------
    contexts : int64, (n,)
    signs : (n,)
        0, with the context 0, where no anchor qualifies.
    """
    r1, r2 = _inputs.require_real(r1, "r1", 0, 1), _inputs.require_real(r2, "r2", 0, 1)
    nearest, weights, farthest = (_inputs.as_tensor(part, "graph") for part in graph)
    own, of_anchors = (_inputs.as_tensor(each, "labels") for each in (labels, anchor_labels))
    if any(each.is_floating_point() for each in (nearest, farthest, own, of_anchors)):
        raise ValueError("anchor indices and pseudo-labels must be integers")
    if (
        nearest.ndim != 2
        or weights.shape != nearest.shape
        or farthest.shape[:-1] != nearest.shape[:1]
    ):
        raise ValueError("graph must hold arrays of the shapes (n, s), (n, s) and (n, o)")
    if own.shape != nearest.shape[:1] or of_anchors.ndim != 1:
        raise ValueError(f"labels must have the shape ({len(nearest)},), and anchor_labels (m,)")
    key = torch.stack(
        [torch.as_tensor(part, device=weights.device).long() for part in (seed, step)]
    )
    contexts, signs = sample_contexts_op(
        nearest.long(),
        weights.detach().to(_inputs.result_type(weights)),
        *(each.to(weights.device, torch.int64) for each in (farthest, own, of_anchors)),
        key,
        r1,
        r2,
    )
    return _inputs.like(graph[0], contexts), _inputs.like(graph[0], signs)


def sample_contexts_twin(
    nearest: Tensor,
    weights: Tensor,
    farthest: Tensor,
    labels: Tensor,
    anchor_labels: Tensor,
    key: Tensor,
    r1: float,
    r2: float,
) -> tuple[Tensor, Tensor]:
    n, m = len(nearest), len(anchor_labels)
    draws = uniform(key, torch.arange(3 * n, device=key.device)).view(n, 3)
    positive, by_graph, u = draws[:, 0] < r1, draws[:, 1] < r2, draws[:, 2]

    def draw(choices: Tensor, odds: Tensor) -> Tensor:
        """For each row one of its choices, by whole-number odds; -1 if those are all 0."""
        passed = odds.cumsum(1) <= (u * odds.sum(1)).long()[:, None]
        padded = torch.nn.functional.pad(choices.expand(n, -1), (0, 1), value=-1)
        return padded.gather(1, passed.sum(1, keepdim=True))[:, 0]

    everyone, own = torch.arange(m, device=key.device)[None], labels[:, None]
    near = draw(nearest, (weights.nan_to_num(0).clamp(0, 1) * 2**32).long())
    if farthest.shape[1]:
        far = draw(farthest, torch.ones_like(farthest))
    else:
        linked = nearest.new_zeros(n, m).scatter_add(1, nearest, (weights > 0).long()) > 0
        far = draw(everyone, ~linked & linked.any(1, keepdim=True))
    qualifies = ((anchor_labels == own) == positive[:, None]) & (anchor_labels >= 0) & (own >= 0)
    contexts = near.where(positive, far).where(by_graph, draw(everyone, qualifies))
    return contexts.clamp(min=0), ((contexts >= 0) * (2 * positive - 1)).to(weights.dtype)


def _empty(nearest: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return nearest.new_empty(nearest.shape[0]), weights.new_empty(nearest.shape[0])


def _native(kernels: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
    out = _empty(*arguments)
    kernels.sample_contexts(*arguments, *out)
    return out


# The key, int64 (seed, step), is a tensor so that a captured CUDA graph can advance it.
sample_contexts_op = register(
    "sample_contexts(Tensor nearest, Tensor weights, Tensor farthest, Tensor labels,"
    " Tensor anchor_labels, Tensor key, float r1, float r2) -> (Tensor, Tensor)",
    twin=sample_contexts_twin,
    native=_native,
    fake=_empty,
)
