"""Semi-supervised EM for a Gaussian mixture with one covariance, for several sets of labels.

For EM with labeled and unlabeled rows, see Nigam, McCallum, Thrun and Mitchell (2000).
"""

from typing import Any

import torch
from torch import Tensor

from dagefast.ops.dispatch import register
from dagefast.ops.kernels.balancing_factors import FEW_STEPS, balancing_factors


def mixture_em_twin(
    z: Tensor,
    covariance: Tensor,
    nodes: Tensor,
    given: Tensor,
    proba: Tensor | None,
    priors: Tensor,
    rounds: int,
    balance: float,
    label_weight: float,
    margin: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Take all fits' steps together."""
    (n, d), is_labeled = z.shape, given.sum(1, keepdim=True) > 0
    identity = torch.eye(d).to(z)
    for _ in range(rounds):
        change, within = label_weight * given, covariance
        sums = sizes = z.new_zeros(())
        if proba is not None:
            proba = proba + 1e-20
            proba *= balancing_factors(proba.mT, priors, balance, FEW_STEPS)[..., None]
            proba /= proba.sum(1, keepdim=True).clamp_(min=1e-37)
            sums, sizes = proba @ z, proba.sum(2, keepdim=True)  # (fits, c, d) and (fits, c, 1)
            within = covariance - (sums / (n * sizes.clamp(min=1e-6))).mT @ sums
            # In the means, a labeled row counts for its own classes alone.
            change = change - proba[..., nodes] * is_labeled
        means = (sums + change @ z[nodes]) / (sizes + change.sum(2, keepdim=True)).clamp(min=1e-6)

        # The covariance is shrunk half way to a sphere. That keeps it regular, and checking so
        # would wait for a GPU.
        trace = within.diagonal(0, -2, -1).sum(-1)[..., None, None]
        shrunk = (within + (trace + 1e-3 * covariance.trace() + 1e-20) / d * identity) / 2
        coef = torch.linalg.solve_ex(shrunk.expand(len(means), -1, -1), means.mT).result.mT
        intercept = (means * coef).sum(2, keepdim=True) / -2

        # The responsibilities are tempered to a fixed mean margin. Only the first are sharpened.
        scores = coef @ z.T + intercept
        best = scores.topk(min(2, len(priors)), 1).values
        temperature = (best[:, :1] - best[:, -1:]).mean(2, keepdim=True) / margin
        temperature = temperature.clamp(min=1e-6 if proba is None else 1)
        proba = scores.div_(temperature).softmax(1)
    assert proba is not None
    return proba, (coef / temperature).contiguous(), (intercept / temperature)[..., 0]


def _empty(
    z: Tensor, covariance: Tensor, nodes: Tensor, given: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    fits_and_classes = given.shape[:2]
    return tuple(z.new_empty(*fits_and_classes, *last) for last in (z.shape[:1], z.shape[1:], ()))


def _native(kernels: Any, *arguments: Any) -> tuple[Tensor, ...]:
    out = _empty(*arguments)
    kernels.mixture_em(*arguments, FEW_STEPS, out)
    return out


# z: (n, d) float32 and centred, with its covariance. given: (fits, c, m), the number of labels of
# each class on m distinct `nodes`. proba: the first responsibilities, (fits, c, n); None starts
# from the labels. Each round draws the classes' sizes to the `priors` with the strength `balance`.
# Returns the responsibilities, and the coefficients (fits, c, d) and intercepts of their logits.
mixture_em = register(
    "mixture_em(Tensor z, Tensor covariance, Tensor nodes, Tensor given, Tensor? proba,"
    " Tensor priors, int rounds, float balance, float label_weight, float margin)"
    " -> (Tensor, Tensor, Tensor)",
    twin=mixture_em_twin,
    native=_native,
    fake=_empty,
    has_gpu_kernel=False,
)
