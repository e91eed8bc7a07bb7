"""Algorithm 1 of the DAGE paper: a positive or a negative anchor for each row."""

from typing import Any

import torch
from torch import Tensor

from dagefast.ops.dispatch import register
from dagefast.ops.kernels.random import uniform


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
    """Return each row's anchor and its sign: 1, -1, or 0 where no anchor qualifies.

    An anchor is positive with probability r1. With probability r2 the graph chooses it, and
    otherwise the pseudo-labels do.
    """
    n = len(nearest)
    m = len(anchor_labels)
    draws = uniform(key, torch.arange(3 * n, device=key.device)).view(n, 3)
    positive = draws[:, 0] < r1
    by_graph = draws[:, 1] < r2
    u = draws[:, 2]

    def draw(choices: Tensor, odds: Tensor) -> Tensor:
        """Draw one of each row's choices by its integer odds, or -1 if those are all 0."""
        passed = odds.cumsum(1) <= (u * odds.sum(1)).long()[:, None]
        padded = torch.nn.functional.pad(choices.expand(n, -1), (0, 1), value=-1)
        return padded.gather(1, passed.sum(1, keepdim=True))[:, 0]

    all_anchors = torch.arange(m, device=key.device)[None]
    own = labels[:, None]
    near = draw(nearest, (weights.nan_to_num(0).clamp(0, 1) * 2**32).long())
    if farthest.shape[1]:
        far = draw(farthest, torch.ones_like(farthest))
    else:
        linked = nearest.new_zeros(n, m).scatter_add(1, nearest, (weights > 0).long()) > 0
        far = draw(all_anchors, ~linked & linked.any(1, keepdim=True))
    qualifies = ((anchor_labels == own) == positive[:, None]) & (anchor_labels >= 0) & (own >= 0)
    contexts = near.where(positive, far).where(by_graph, draw(all_anchors, qualifies))
    return contexts.clamp(min=0), ((contexts >= 0) * (2 * positive - 1)).to(weights.dtype)


def _empty(nearest: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return nearest.new_empty(nearest.shape[0]), weights.new_empty(nearest.shape[0])


# The key, int64 (seed, step), is a tensor so that a captured CUDA graph can advance it.
sample_contexts = register(
    "sample_contexts(Tensor nearest, Tensor weights, Tensor farthest, Tensor labels,"
    " Tensor anchor_labels, Tensor key, float r1, float r2) -> (Tensor, Tensor)",
    twin=sample_contexts_twin,
    fake=_empty,
)
