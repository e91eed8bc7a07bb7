"""Opinions as comparable logits, and weights for their sum."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.dage.spreading import balancing_factors

_FLOOR = 0.2  # of an equal share: no single opinion can veto a class
USUAL_TOTAL = 6.0  # of the weights
_STIFFNESS = 3.0  # about how many labels the standing counts for


@dataclass(frozen=True)
class Voice:
    """From one candidate's class shares to logits whose largest is 1 on average."""

    factors: Tensor  # (c,) which even out the classes' sizes
    loudness: float

    @classmethod
    def fit(cls, shares: Tensor, priors: Tensor, balance: float) -> "Voice":
        """`balance`, from 0 to 1, is how firmly the classes' sizes are held to the priors."""
        factors = balancing_factors(shares + 1e-20, priors, balance)
        return cls(factors, max(float(cls(factors, 1)(shares).amax(1).mean()), 1e-2))

    def __call__(self, shares: Tensor) -> Tensor:
        evened = F.normalize((shares + 1e-20) * self.factors, p=1, eps=1e-38)
        logits = (evened + _FLOOR / shares.shape[1]).log()
        return (logits - logits.mean(1, keepdim=True)) / self.loudness


def fit_weights(logits: Tensor, classes: Tensor, standing: Tensor) -> Tensor:
    """The positive weights under which the held-out labels are likeliest, near `standing`.

    logits: (candidates, held-out labels, c). The penalty is the relative entropy to `standing`, and
    the steps are Newton's, taken on the logarithms. With no labels the result is `standing`.
    """
    logits, standing, pull = logits.double(), standing.double(), _STIFFNESS / float(standing.sum())
    own = logits[:, torch.arange(len(classes), device=classes.device), classes]
    counts = classes.bincount()[classes].double().rsqrt()  # half way to classes that count alike
    counts, weights = counts / counts.mean(), standing
    for _ in range(15):
        shares = torch.tensordot(weights, logits, 1).softmax(1)
        expected = (logits * shares).sum(2)
        spreads = ((logits - expected[:, :, None]) * (shares * counts[:, None]).sqrt()).flatten(1)
        gradient = (expected - own) @ counts + pull * (weights / standing).log()
        step = torch.linalg.solve(spreads @ spreads.T + torch.diag(pull / weights), gradient)
        weights = weights * torch.exp(-0.8 * (step / weights).clamp(-1, 1))
    return weights.float()
