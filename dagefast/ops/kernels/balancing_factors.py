"""Sinkhorn's iteration (Sinkhorn and Knopp, 1967), which draws class sizes towards their priors."""

from typing import Any

from torch import Tensor

from dagefast.ops.dispatch import register

STEPS = 30
FEW_STEPS = 12  # where the result is only one step of a fit, and the strength is below 1
# These floors keep an empty row or column from a division by zero. csrc/common repeats them.
_MIN_ROW_SUM = 1e-30
_MIN_COLUMN_SUM = 1e-6


def balancing_factors_twin(
    scores: Tensor, priors: Tensor, strength: float, steps: int = STEPS
) -> Tensor:
    """Return the columns' factors, after normalising the rows and the columns in turn."""
    factors = _empty(scores).fill_(1)
    for _ in range(steps):
        row_sums = (scores @ factors[..., None]).clamp(min=_MIN_ROW_SUM)
        column_sums = ((1 / row_sums).mT @ scores).squeeze(-2).clamp(min=_MIN_COLUMN_SUM)
        factors = (priors * scores.shape[-2] / column_sums).pow(strength)
    return factors


def _empty(scores: Tensor, *_: Any) -> Tensor:
    return scores.new_empty((*scores.shape[:-2], scores.shape[-1]))


def _native(
    kernels: Any, scores: Tensor, priors: Tensor, strength: float, steps: int = STEPS
) -> Tensor:
    batch = scores if scores.ndim == 3 else scores[None]
    out, by_class = _empty(batch), batch.stride(1) < batch.stride(2)
    stored = batch.mT if by_class else batch
    kernels.balancing_factors(stored, by_class, priors.expand_as(out), strength, steps, out)
    return out if scores.ndim == 3 else out[0]


# A factor for each column of the scores, (n, c). With the strength 1, the columns of the scaled and
# normalised rows have the means `priors`, (c,); with 0, the factors are all 1.
# A batch of scores, (fits, n, c), gives (fits, c). Its priors are (c,) or (fits, c).
balancing_factors = register(
    f"balancing_factors(Tensor scores, Tensor priors, float strength, int steps={STEPS}) -> Tensor",
    twin=balancing_factors_twin,
    native=_native,
    fake=_empty,
)
