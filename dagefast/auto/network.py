"""DAGE's opinion. On images or many rows it is slow, so it trains once and one fold judges."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from dagefast.auto.blend import Voice
from dagefast.auto.verdict import Junction, Verdict
from dagefast.dage.estimator import DAGE
from dagefast.encode.encoder import Encoded
from dagefast.pglearn.holdout import Seeds
from dagefast.store.objects import stored

_LEAST_IMAGES, _LEAST_SIDE, _LEAST_SECONDS = 2000, 16, 60
_STANDING = (1.5, 4.5)  # the committee's, and the network's
_MOST_ROWS_FOR_FOLDS = 20_000
_NO_FOLD = -2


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
        folds, is_quick = earlier.folds, data.x.ndim == 2 and len(data) <= _MOST_ROWS_FOR_FOLDS
        dealt = folds[folds >= 0].unique().tolist()
        # The fold that each run goes without. The last run's model stays.
        runs = [*dealt, _NO_FOLD] if is_quick or not dealt else dealt[-1:]
        tested = torch.zeros_like(earlier.held_out)  # of labels that it learned, it says nothing
        for done, fold in enumerate(runs):
            y = seeds.nodes.new_full((len(data),), -1)
            y[seeds.nodes[folds != fold]] = seeds.classes[folds != fold]
            limit = _share_of(deadline, len(runs) - done)
            model = clone(model).set_params(compare=False, time_limit=limit)
            model.fit(data, y.cpu(), graph, progress=partial(_report, progress, done, len(runs)))
            shares = _as_tensor(model.label_distributions_, y)
            voice = Voice.fit(shares, shares.mean(0), balance=0)
            tested[folds == fold] = voice(shares[seeds.nodes[folds == fold]])
        if not is_quick:  # each half of the judges is blended by the other's weights
            halves = (folds == runs[0]).cumsum(0) if seeds.groups is None else seeds.groups
            folds = (halves % 2).where(folds == runs[0], -1)
        late = Verdict(voice(shares), tested, folds, 1)
        junction, verdict = Junction.fit(earlier, voice, late, seeds, _STANDING)
        return cls(model, junction), verdict

    def join(self, logits: Tensor, data: Encoded, graph: Any) -> Tensor:
        return self.junction(logits, _as_tensor(self.model.predict_proba(data, graph), logits))


def _share_of(deadline: float, runs: int) -> float | None:
    """The seconds for the next of so many runs."""
    return None if deadline == math.inf else max((deadline - time.monotonic()) / runs, 1e-3)


def _report(
    progress: Callable[[int, int], None], done: int, runs: int, step: int, steps: int, losses: Any
) -> None:
    progress(done * steps + step, runs * steps)


def _as_tensor(shares: np.ndarray, beside: Tensor) -> Tensor:
    return torch.from_numpy(shares).to(beside.device, torch.float32)
