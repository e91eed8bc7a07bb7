"""torch's fused Adam and SGD, with their state as plain tensors and the rate as a tensor.

torch.optim's classes would import the compiler, which takes longer than a small fit.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


class Adam:
    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self._means = [torch.zeros_like(p) for p in parameters]
        self._squares = [torch.zeros_like(p) for p in parameters]
        self._steps = [p.new_zeros((), dtype=torch.float32) for p in parameters]
        self.state: list[Tensor] = [*self._means, *self._squares, *self._steps]

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        adam(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            lr=rate,
            amsgrad=False,
            maximize=False,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
        )


class MomentumSgd:
    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self.state = [torch.zeros_like(p) for p in parameters]

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        sgd(
            self._parameters,
            gradients,
            list(self.state),
            fused=True,
            lr=rate,  # type: ignore[arg-type]
            momentum=0.5,
            weight_decay=0.0,
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )


OPTIMIZERS: dict[str, type[Adam | MomentumSgd]] = {"adam": Adam, "sgd": MomentumSgd}
