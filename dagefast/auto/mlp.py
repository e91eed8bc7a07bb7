"""The start and the schedule of the small networks that learn from the ensemble or from a graph."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dagefast.matrix import Matrix
from dagefast.ops.kernels.mlp import train_mlp

BATCH_ROWS = 256
RATE = 0.01
_WEIGHT_DECAY, _WARM_UP = 0.1, 0.05


def initial_layers(
    inputs: Matrix, widths: tuple[int, ...], rng: np.random.Generator
) -> list[Tensor]:
    """Draw weights under which each layer's outputs have a variance of a half or less."""
    squared_length = float(inputs.evenly_spaced(1000).squared().row_sums().median().clamp(min=1))
    # A rare word's weights get few steps, and would keep their noise.
    fan_in, layers = squared_length * (10 if inputs.is_sparse else 1), []
    for before, after in pairwise([inputs.n_features, *widths]):
        layer = rng.standard_normal((before + 1, after), np.float32) * (0.5 / fan_in) ** 0.5
        layer[-1], fan_in = 0, after
        layers.append(torch.from_numpy(layer).to(inputs.values.device))
    return layers


def trained(
    layers: list[Tensor], inputs: Matrix, targets: Tensor, batches: np.ndarray, rate: float = RATE
) -> list[Tensor]:
    """Take a step for each batch of rows, at a rate that rises briefly and then falls to 0."""
    done = (torch.arange(len(batches)) + 0.5) / len(batches)
    rates = rate * torch.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
    schedule = (each.to(targets.device) for each in (torch.from_numpy(batches), rates))
    return train_mlp(inputs.parts, targets.contiguous(), layers, *schedule, _WEIGHT_DECAY)
