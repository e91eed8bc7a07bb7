"""The positive weights of several learners' logits that minimise a penalised cross-entropy.

The penalty is a multiple of the generalised Kullback-Leibler divergence from prior weights,
sum(w log(w / prior) - w). The steps are Newton's, taken on the logarithms.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.ops.dispatch import register

# Damped steps, until no weight changes by 0.02. csrc/cpu/stacking_weights.h repeats these.
_STEPS = 15
_DAMPING = 0.8
_TOLERANCE = 0.02


def stacking_weights_twin(
    gaps: Tensor, label_weights: Tensor, prior: Tensor, penalty: float
) -> Tensor:
    """Take all fits' steps together. A fit that has converged stands still."""
    fits, label_weights = len(label_weights), label_weights[:, None]
    weights = prior.expand(fits, -1)
    is_moving = torch.ones_like(weights[:, :1])
    for _ in range(_STEPS):
        proba = (weights @ gaps.flatten(1)).view(fits, 1, *gaps.shape[1:]).softmax(2)
        proba = F.threshold(proba, 1e-12, 0)  # subnormal products would slow the processor
        expected = (gaps * proba).sum(2)  # (fits, learners, labels)
        gradient = (expected * label_weights).sum(2) + penalty * (weights / prior).log()
        centred = gaps - expected[:, :, None]
        weighted = centred * (proba * label_weights[:, None])
        hessian = (weighted.flatten(2) @ centred.flatten(2).mT).double()
        hessian.diagonal(0, 1, 2).mul_(1 + 1e-5).add_(penalty / weights)  # above its rounding
        step = torch.linalg.solve_ex(hessian, gradient.double()).result.to(weights)
        weights = weights * (step / weights).clamp_(-1, 1).mul_(is_moving * -_DAMPING).exp_()
        is_moving = is_moving * (step.abs().amax(1, keepdim=True) > _TOLERANCE)
        if not is_moving.any():
            break
    return weights


# gaps: (learners, c, labels) float32, each label's logits less that of its own class.
# label_weights: (fits, labels). prior: (learners,). Returns (fits, learners).
stacking_weights = register(
    "stacking_weights(Tensor gaps, Tensor label_weights, Tensor prior, float penalty) -> Tensor",
    twin=stacking_weights_twin,
    fake=lambda gaps, label_weights, *_: gaps.new_empty(label_weights.shape[0], gaps.shape[0]),
    has_gpu_kernel=False,
)
