"""A multilayer perceptron on dense or sparse rows: its logits, and its training.

A layer is a float32 matrix, (inputs + 1, outputs), with the biases as its last row. A ReLU joins
two layers. Rows come as the parts of a `Matrix`.
"""

from typing import Any

import torch
from torch import Tensor

from dagefast.matrix import Matrix
from dagefast.ops.dispatch import register

_BETAS, _EPSILON = (0.9, 0.99), 1e-6  # as in csrc/cpu/train_mlp.h


def _layer_outputs(rows: Matrix, layers: list[Tensor]) -> list[Tensor]:
    """Return the activations of each hidden layer, and then the logits."""
    outputs = [rows.tensor() @ layers[0][:-1] + layers[0][-1]]
    for layer in layers[1:]:
        outputs.append(torch.addmm(layer[-1], outputs[-1].relu_(), layer[:-1]))
    return outputs


def mlp_logits_twin(x: list[Tensor], layers: list[Tensor]) -> Tensor:
    """Return the last layer's outputs."""
    return _layer_outputs(Matrix.from_parts(x, len(layers[0]) - 1), layers)[-1]


def train_mlp_twin(
    x: list[Tensor],
    targets: Tensor,
    layers: list[Tensor],
    batches: Tensor,
    rates: Tensor,
    weight_decay: float,
) -> list[Tensor]:
    """Take a step of AdamW on the mean cross-entropy of each batch."""
    rows, (beta1, beta2) = Matrix.from_parts(x, len(layers[0]) - 1), _BETAS
    layers = [layer.clone() for layer in layers]
    moments = [(torch.zeros_like(layer), torch.zeros_like(layer)) for layer in layers]
    for step, (batch, rate) in enumerate(zip(batches, rates.tolist(), strict=True), 1):
        own = rows.take(batch)
        *hidden, logits = _layer_outputs(own, layers)
        inputs, grad = [own.tensor(), *hidden], (logits.softmax(1) - targets[batch]) / len(batch)
        for number in reversed(range(len(layers))):
            layer, (first, second) = layers[number], moments[number]
            gradient = torch.cat([inputs[number].t() @ grad, grad.sum(0, keepdim=True)])
            if number > 0:
                grad = (grad @ layer[:-1].T) * (inputs[number] > 0)
            first.lerp_(gradient, 1 - beta1)
            second.lerp_(gradient.square(), 1 - beta2)
            sizes = (second / (1 - beta2**step)).sqrt_().add_(_EPSILON)
            layer.mul_(1 - rate * weight_decay)
            layer.addcdiv_(first, sizes, value=-rate / (1 - beta1**step))
    return layers


def _empty_logits(x: list[Tensor], layers: list[Tensor]) -> Tensor:
    return layers[-1].new_empty(x[0].shape[0] - (len(x) == 3), layers[-1].shape[1])


def _empty_layers(x: list[Tensor], targets: Tensor, layers: list[Tensor], *_: Any) -> list[Tensor]:
    return [layer.new_empty(layer.shape) for layer in layers]


def _native_training(kernels: Any, *arguments: Any) -> list[Tensor]:
    out = _empty_layers(*arguments)
    kernels.train_mlp(*arguments, out)
    return out


mlp_logits = register(
    "mlp_logits(Tensor[] x, Tensor[] layers) -> Tensor",
    twin=mlp_logits_twin,
    fake=_empty_logits,
    has_gpu_kernel=False,
)

# targets: (n, outputs) probabilities. batches: (steps, size) rows. rates: (steps,) float32.
# Returns the layers after the last step.
train_mlp = register(
    "train_mlp(Tensor[] x, Tensor targets, Tensor[] layers, Tensor batches, Tensor rates,"
    " float weight_decay) -> Tensor[]",
    twin=train_mlp_twin,
    native=_native_training,
    fake=_empty_layers,
    has_gpu_kernel=False,
)
