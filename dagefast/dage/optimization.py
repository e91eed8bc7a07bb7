"""How a step changes the weights: the schedules, the optimizers, and equations 9 and 3.

The optimizers keep their state and learning rate as plain tensors, which a CUDA graph can hold.
torch.optim's classes would import the compiler, which takes longer than a small fit. A checkpoint
names the tensors of `state` by their positions, so their order must not change.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from dagefast.dage.architectures import Convolution3x3, evaluating
from dagefast.dage.recipes import Recipe
from dagefast.exceptions import InputError
from dagefast.ops.kernels.update_teacher import update_teacher as update_teacher_kernel
from dagefast.utils.validation import require_real

_SGD_MOMENTUM = 0.5  # the paper's Table 3

_MUON_MOMENTUM = 0.8
_MUON_RATE = 25  # times Adam's: the entries of an orthogonal update are about 1/25, and Adam's 1
# Jordan et al.'s quintic Newton-Schulz iteration, which raises small singular values fastest.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 3


def ramp_up(step: float, length: float) -> float:
    """Return ``exp(-5 (1 - t)^2)`` as t goes from 0 to 1 over the first steps, and then 1.

    This is the Gaussian ramp-up of Laine and Aila (2017).

    Parameters
    ----------
    step : float
        The number of steps taken so far.
    length : float
        The number of steps that the ramp lasts.

    Returns
    -------
    float
        A factor between 0 and 1.

    Examples
    --------
    >>> round(ramp_up(0, 100), 3), ramp_up(100, 100)
    (0.007, 1.0)
    """
    return math.exp(-5 * (1 - max(step, 0) / length) ** 2) if step < length else 1.0


def ramp_down(step: float, length: float, total: float) -> float:
    """Return 1, and then ``exp(-12.5 t^2)`` as t goes from 0 to 1 over the last steps.

    This is the Gaussian ramp-down of Laine and Aila (2017).

    Parameters
    ----------
    step : float
        The number of steps taken so far.
    length : float
        The number of steps that the ramp lasts.
    total : float
        The number of steps of the whole run.

    Returns
    -------
    float
        A factor between 0 and 1.

    Examples
    --------
    >>> ramp_down(900, 100, total=1000), round(ramp_down(950, 100, total=1000), 3)
    (1.0, 0.044)
    """
    elapsed = min(step, total) - (total - length)
    return math.exp(-12.5 * (elapsed / length) ** 2) if elapsed > 0 else 1.0


@dataclass
class Position:
    """How far a run has come, in steps of its recipe's schedule.

    Each step adds 1, unless a time limit has the run take more steps than its recipe, or fewer.
    """

    now: float = 0
    before: float = -1  # at the step before

    def advance(self) -> None:
        """Go on by one step of the schedule."""
        self.before, self.now = self.now, self.now + 1

    def has_just_reached_multiple(self, period: int) -> bool:
        """Return whether the last step went up to a multiple of `period`, or past one."""
        return self.before < self.now // period * period


class Schedule:
    """The numbers that change from step to step, as scalar tensors that a CUDA graph can read."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.learning_rate = torch.zeros((), device=device)
        self.loss_ramp = torch.zeros((), device=device)  # multiplies every unsupervised loss
        self.alpha = torch.zeros((), dtype=torch.float64, device=device)  # of equation 3
        self._recipe = recipe

    def set_step(self, step: int, position: float) -> None:
        """Write the values in place, after so many steps and at this `Position`."""
        recipe = self._recipe
        total = recipe.n_steps
        up, down = (fraction * total for fraction in recipe.learning_rate_ramps)
        left = total - position
        decay = min(left / down, 1) if recipe.linear_ramp_down else ramp_down(position, down, total)
        self.learning_rate.fill_(recipe.learning_rate * ramp_up(position, up) * decay)

        ramp_steps = recipe.loss_ramp * total
        self.loss_ramp.fill_(ramp_up(position, ramp_steps))

        during_ramp, after_ramp = recipe.ema_decay
        alpha = during_ramp if position < ramp_steps else after_ramp
        # At first the plain mean of the students so far, so that the random start is forgotten.
        self.alpha.fill_(min(alpha, step / (step + 1)))


class Adam:
    """Adam (Kingma and Ba, 2015), with its usual constants."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self._means = [torch.zeros_like(p) for p in parameters]
        self._squares = [torch.zeros_like(p) for p in parameters]
        self._steps = [p.new_zeros((), dtype=torch.float32) for p in parameters]
        self.state: list[Tensor] = [*self._means, *self._squares, *self._steps]

    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> None:
        """Update the parameters in place."""
        adam(
            self._parameters,
            _laid_out_like(gradients, self._parameters),
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            lr=learning_rate,
            amsgrad=False,
            maximize=False,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
        )


class MomentumSGD:
    """Stochastic gradient descent with momentum."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self.state = [torch.zeros_like(p) for p in parameters]

    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> None:
        """Update the parameters in place."""
        sgd(
            self._parameters,
            _laid_out_like(gradients, self._parameters),
            list(self.state),
            fused=True,
            lr=learning_rate,  # type: ignore[arg-type]
            momentum=_SGD_MOMENTUM,
            weight_decay=0.0,
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )


class Muon:
    """Muon (Jordan et al., 2024) for the filters of our own convolutions, and Adam for the rest.

    It orthogonalises Nesterov's momentum, so that a step changes a layer equally in all directions.
    """

    def __init__(self, parameters: list[Tensor], is_filter: list[bool]) -> None:
        self._is_filter = is_filter
        self._filters, others = self._split(parameters)
        self._adam = Adam(others)
        self._momenta = [torch.zeros_like(p) for p in self._filters]
        self.state = [*self._adam.state, *self._momenta]

    def step(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> None:
        """Update the parameters in place."""
        of_filters, of_others = self._split(gradients)
        self._adam.step(of_others, learning_rate)
        for filters, momentum, gradient in zip(
            self._filters, self._momenta, of_filters, strict=True
        ):
            torch.add(gradient, momentum, alpha=_MUON_MOMENTUM, out=momentum)
            nesterov = gradient.add(momentum, alpha=_MUON_MOMENTUM)
            direction = orthogonalize(nesterov.flatten(0, 2)).view_as(filters)
            filters.addcmul_(direction, learning_rate, value=-_MUON_RATE)

    def _split(self, tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        pairs = list(zip(tensors, self._is_filter, strict=True))
        return [t for t, chosen in pairs if chosen], [t for t, chosen in pairs if not chosen]


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return a tall matrix with its singular vectors kept, and its singular values nearer to 1."""
    a, b, c = _NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x.T @ x
        x = torch.addmm(x, x, torch.addmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x


def _laid_out_like(gradients: Sequence[Tensor], parameters: list[Tensor]) -> list[Tensor]:
    """Give each gradient its parameter's strides: a fused kernel pairs values by their address."""
    pairs = zip(gradients, parameters, strict=True)
    return [g if g.stride() == p.stride() else torch.empty_like(p).copy_(g) for g, p in pairs]


def make_optimizer(name: str, network: nn.Module) -> Adam | MomentumSGD | Muon:
    """Return the optimizer of this name, for the network's trainable parameters."""
    parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
    if name == "muon":
        filters = {m.filters for m in network.modules() if isinstance(m, Convolution3x3)}
        return Muon(parameters, [p in filters for p in parameters])
    return Adam(parameters) if name == "adam" else MomentumSGD(parameters)


def update_teacher(student: nn.Module, teacher: nn.Module, alpha: float, decay: float = 0) -> None:
    """Decay the student's weights (equation 9), and move the teacher towards it (equation 3).

    Call it after each step of the optimizer. It changes both networks in place::

        student = (1 - decay) * student
        teacher = alpha * teacher + (1 - alpha) * student

    The second line is Mean Teacher's moving average (Tarvainen and Valpola, 2017), and includes the
    batch statistics. The first spares biases, normalisation parameters and frozen weights.

    Parameters
    ----------
    student : torch.nn.Module
        The network that is trained, with float32 or float64 weights.
    teacher : torch.nn.Module
        A network that started as ``copy.deepcopy(student)``.
    alpha : float in [0, 1]
        The fraction of its own weights that the teacher keeps.
    decay : float in [0, 1], default 0
        The fraction by which the student's weights shrink: the paper's epsilon.

    Raises
    ------
    InputError
        If the networks' tensors do not match, or have another number type.
    """
    alpha = require_real(alpha, "alpha", 0, 1)
    decay = require_real(decay, "decay", 0, 1)
    update = TeacherUpdate(student, teacher, decay)
    if weights := _floats(student):
        update(weights[0].new_full((), alpha, dtype=torch.float64))


class TeacherUpdate:
    """Does the work of `update_teacher` again and again, with the tensors paired only once."""

    def __init__(self, student: nn.Module, teacher: nn.Module, decay: float) -> None:
        weights = _floats(student)
        averages = _floats(teacher)
        if _layouts(weights) != _layouts(averages):
            raise InputError("the teacher must be a copy of the student, as from copy.deepcopy")
        if any(t.dtype not in (torch.float32, torch.float64) for t in weights):
            raise InputError("a moving average needs float32 or float64 weights: use autocast")
        self._decays = [decay if t.ndim > 1 and t.requires_grad else 0.0 for t in weights]
        self._student = [_flat(t) for t in weights]
        self._teacher = [_flat(t) for t in averages]

    def __call__(self, alpha: Tensor) -> None:
        """Update both networks. `alpha` is a float64 scalar on their device."""
        update_teacher_kernel(self._student, self._teacher, self._decays, alpha)


def _floats(network: nn.Module) -> list[Tensor]:
    return [t for t in chain(network.parameters(), network.buffers()) if t.is_floating_point()]


def _layouts(tensors: list[Tensor]) -> list[tuple[Any, ...]]:
    return [(t.shape, t.stride(), t.dtype) for t in tensors]


def _flat(tensor: Tensor) -> Tensor:
    """Return a vector that shares the memory, in whatever order that holds the axes."""
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.detach().permute(axes).view(-1)


def recalibrate_batch_norm(network: nn.Module, batches: Iterable[Any]) -> None:
    """Set BatchNorm's statistics to those of the batches, as evaluation mode will see them."""
    norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    with evaluating(network):
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean
        for batch in batches:
            network(batch)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
