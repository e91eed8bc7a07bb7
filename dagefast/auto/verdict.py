"""What a blend says of the rows and of the held-out labels, and how a late voice joins it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dagefast.auto.blend import Voice, cross_fit
from dagefast.pglearn.holdout import Seeds
from dagefast.store.objects import stored


@dataclass(frozen=True)
class Verdict:
    logits: Tensor  # (rows, c)
    held_out: Tensor  # (labels, c) from candidates and weights that lacked the label's fold
    folds: Tensor  # (labels,) -1 where `held_out` is no fair test
    loudness: float  # the sum of the weights


@stored("Junction")
@dataclass(frozen=True)
class Junction:
    voice: Voice
    weights: Tensor  # of the earlier logits, and of the late voice's
    share: float  # the late voice's, of the loudness

    @classmethod
    def fit(
        cls,
        earlier: Verdict,
        voice: Voice,
        late: Verdict,
        seeds: Seeds,
        standing: tuple[float, float],
    ) -> "tuple[Junction, Verdict]":
        """`late` holds what `voice` said. Its folds count."""
        said = torch.stack([earlier.held_out / earlier.loudness, late.held_out])
        weights, held_out = cross_fit(said, seeds, late.folds, said.new_tensor(standing))
        loudness = float(weights.sum())
        factors = weights / weights.new_tensor([earlier.loudness, 1])
        logits = (earlier.logits * factors[0]).addcmul_(late.logits, factors[1])
        junction = cls(voice, factors, float(weights[1]) / loudness)
        return junction, Verdict(logits, held_out, late.folds, loudness)

    def __call__(self, logits: Tensor, shares: Tensor) -> Tensor:
        return self.weights[0] * logits + self.weights[1] * self.voice(shares)
