"""DAGE's opinion. It takes longer than all the others, so it trains once and one fold judges."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.blend import Voice, fit_weights
from dagefast.dage.estimator import DAGE

_LEAST_IMAGES, _LEAST_SIDE, _LEAST_SECONDS = 2000, 16, 60
_STANDING = (1.5, 4.5)  # the committee's, and the network's


def can_pay(x: Any, graph: Any, deadline: float) -> bool:
    """Whether it has what the others cannot use: known edges, or images to augment, and time."""
    seconds = deadline - time.monotonic()
    if graph is not None:
        return seconds > 0
    return (
        isinstance(x, Tensor)
        and len(x) >= _LEAST_IMAGES
        and min(x.shape[1:3]) >= _LEAST_SIDE
        and seconds >= _LEAST_SECONDS
    )


@dataclass(frozen=True)
class Network:
    model: DAGE  # its classes are codes
    voice: Voice
    weights: Tensor  # of the committee's logits, and of the network's

    @classmethod
    def train(
        cls,
        model: DAGE,
        x: Any,
        graph: Any,
        codes: Tensor,
        judges: Tensor,
        committee_logits: Tensor,
        deadline: float,
        progress: Callable[[int, int], None],
    ) -> "Network":
        """`judges` are rows, for which the committee, held out, gave these logits of loudness 1."""
        y = codes.index_fill(0, judges, -1).cpu().numpy()
        limit = None if deadline == math.inf else max(deadline - time.monotonic(), 1e-3)
        model.set_params(compare=False, time_limit=limit)
        model.fit(x, y, graph, progress=lambda step, steps, _: progress(step, steps))
        shares = _as_tensor(model.label_distributions_, codes)
        voice = Voice.fit(shares, shares.mean(0), balance=0)
        weights = shares.new_tensor(_STANDING)
        if len(judges):
            said = torch.stack([committee_logits, voice(shares[judges])])
            weights = fit_weights(said, codes[judges], weights)
        return cls(model, voice, weights)

    def join(self, committee_logits: Tensor, shares: np.ndarray) -> Tensor:
        own = self.voice(_as_tensor(shares, committee_logits))
        return self.weights[0] * committee_logits + self.weights[1] * own


def _as_tensor(shares: np.ndarray, beside: Tensor) -> Tensor:
    return torch.from_numpy(shares).to(beside.device, torch.float32)
