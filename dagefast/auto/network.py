"""DAGE's opinion. It takes longer than all the others, so it trains once and one fold judges."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.blend import Voice
from dagefast.auto.verdict import Junction, Verdict
from dagefast.dage.estimator import DAGE
from dagefast.encode.encoder import Encoded
from dagefast.pglearn.holdout import Seeds
from dagefast.store.objects import stored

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


@stored("Network")
@dataclass(frozen=True)
class Network:
    model: DAGE  # its classes are codes
    junction: Junction

    @classmethod
    def train(
        cls,
        model: DAGE,
        data: Encoded,
        graph: Any,
        seeds: Seeds,
        earlier: Verdict,
        deadline: float,
        progress: Callable[[int, int], None],
    ) -> "tuple[Network, Verdict]":
        """`seeds` lie on the rows."""
        is_judge = earlier.folds == earlier.folds.max().clamp(min=0)
        y = seeds.nodes.new_full((len(data),), -1)
        y[seeds.nodes[~is_judge]] = seeds.classes[~is_judge]
        limit = None if deadline == math.inf else max(deadline - time.monotonic(), 1e-3)
        model.set_params(compare=False, time_limit=limit)
        model.fit(data, y.cpu(), graph, progress=lambda step, steps, _: progress(step, steps))
        shares = _as_tensor(model.label_distributions_, y)
        voice = Voice.fit(shares, shares.mean(0), balance=0)
        logits = voice(shares)
        # Each half of the judges is blended by the other's weights. Of the other labels, which it
        # has learned, the network says nothing.
        halves = is_judge.cumsum(0) if seeds.groups is None else seeds.groups
        tested = logits[seeds.nodes] * is_judge[:, None]
        late = Verdict(logits, tested, (halves % 2).where(is_judge, -1), 1)
        junction, verdict = Junction.fit(earlier, voice, late, seeds, _STANDING)
        return cls(model, junction), verdict

    def join(self, logits: Tensor, data: Encoded, graph: Any) -> Tensor:
        return self.junction(logits, _as_tensor(self.model.predict_proba(data, graph), logits))


def _as_tensor(shares: np.ndarray, beside: Tensor) -> Tensor:
    return torch.from_numpy(shares).to(beside.device, torch.float32)
