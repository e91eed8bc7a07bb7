"""Figure 1 of the paper: a backbone, the branches f and g, and the joint head.

A model file holds a network's name and weights only, so the layers here are part of its format.
A backbone for images returns a feature map, (b, channels, height, width).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dagefast.dage.batches import Batch, Inputs
from dagefast.dage.recipes import Recipe
from dagefast.exceptions import InputError
from dagefast.ops.kernels.convolve import as_torch_filters, convolve
from dagefast.ops.kernels.sparse_product import SparseBatch, sparse_product
from dagefast.store.schema import pickled, stored

_LEAKY_SLOPE = 0.1
_MLP_WIDTH = 128
_POOLED_WIDTHS = (16, 64, 128)  # of the last layers that pool. Any before them are like the first.
_POOLED_SIDE = 4  # at which the pooling ends

_H_SIZE = 128  # the paper's Table 2
# g sums over the whole map, so each of Adam's steps would move it far more than it moves f.
_POOLED_G_FACTOR = 0.15
# Two layers escape the weight decay more easily than one, and would memorise rare words.
_TEXT_H_FACTOR = 0.2
_MIN_SIDE_FOR_CNN13 = 12  # it pools twice, and then has a 3 × 3 convolution without padding
# The size of one pass in `infer`, which bounds its memory.
_MAX_ROWS_PER_PASS = 4096
_MAX_PIXELS_PER_PASS = 2**17


@pickled
class InputLinear(nn.Module):
    """A linear layer that also takes sparse rows."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        bound = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(in_features, out_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, x: Batch) -> Tensor:
        """Return ``x @ weight + bias``."""
        if isinstance(x, SparseBatch):
            return sparse_product(self.weight, *x) + self.bias
        return torch.addmm(self.bias, x, self.weight)


@pickled
class Convolution3x3(nn.Module):
    """A padded 3 × 3 convolution without a bias, and then 2 × 2 max-pooling if `pool`."""

    def __init__(self, in_channels: int, out_channels: int, *, pool: bool) -> None:
        super().__init__()
        bound = (9 * in_channels) ** -0.5
        filters = torch.empty(3, 3, in_channels, out_channels).uniform_(-bound, bound)
        self.filters = nn.Parameter(filters)
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        """Return the maps, (b, channels, height, width), with their channels last in memory."""
        if uses_our_kernel(x):
            return convolve(x.permute(0, 2, 3, 1), self.filters, self.pool)[0].permute(0, 3, 1, 2)
        x = x.contiguous(memory_format=torch.channels_last)
        maps = F.conv2d(x, as_torch_filters(self.filters), padding=1)
        return F.max_pool2d(maps, 2, ceil_mode=True) if self.pool else maps


def uses_our_kernel(x: Tensor) -> bool:
    """Return False on a GPU, in bfloat16, and for a traced network, which must stand alone."""
    is_recorded = torch.jit.is_tracing() or torch.compiler.is_compiling()  # type: ignore[attr-defined]
    return x.is_cpu and not is_recorded and not torch.is_autocast_enabled("cpu")


@pickled
class GaussianNoise(nn.Module):
    """A layer that adds noise of this standard deviation in training."""

    def __init__(self, deviation: float) -> None:
        super().__init__()
        self.deviation = deviation

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` with noise, or in evaluation mode as it is."""
        return x + self.deviation * torch.randn_like(x) if self.training else x


def mlp(in_features: int) -> nn.Module:
    """Return a perceptron of two layers, for tables and embeddings."""
    return nn.Sequential(
        InputLinear(in_features, _MLP_WIDTH),
        nn.LeakyReLU(_LEAKY_SLOPE),
        nn.Linear(_MLP_WIDTH, _MLP_WIDTH),
        nn.LeakyReLU(_LEAKY_SLOPE),
    )


def cnn13(channels: int) -> nn.Module:
    """Return the paper's CNN-13 (Laine and Aila, 2017), which maps 32 × 32 to 6 × 6 × 128."""

    def stage(in_channels: int, width: int) -> list[nn.Module]:
        convolutions = [_convolution(n, width, 3, padding=1) for n in (in_channels, width, width)]
        return [*convolutions, nn.MaxPool2d(2), nn.Dropout(0.5)]

    return nn.Sequential(
        GaussianNoise(0.15),
        *stage(channels, 128),
        *stage(128, 256),
        _convolution(256, 512, 3),
        _convolution(512, 256, 1),
        _convolution(256, 128, 1),
    )


def pooled_cnn(channels: int, side: int) -> nn.Module:
    """Return the default network, for images whose longer side is `side`.

    Every layer but the last halves the map, and does so before it is normalised. So no map is ever
    stored at the size at which it is computed.
    """
    n_pooled = max(1, ((side - 1) // _POOLED_SIDE).bit_length())
    widths = [*[_POOLED_WIDTHS[0]] * n_pooled, *_POOLED_WIDTHS][-n_pooled:]
    layers: list[nn.Module] = []
    for depth, width in enumerate([*widths, 128]):
        layers += [
            Convolution3x3(channels, width, pool=depth < n_pooled),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        ]
        channels = width
    return nn.Sequential(*layers)


def small_cnn(channels: int, side: int) -> nn.Module:
    """Return a small network of torch's own layers, for images whose longer side is `side`.

    It has strides and no pooling, since large maps cost more to move than to compute.
    """
    layers: list[nn.Module] = []
    width = 32
    while side > 8:
        size = 3 if layers else 5
        layers.append(_convolution(channels, width, size, stride=2, padding=size // 2))
        channels = width
        width = min(2 * width, 128)
        side = (side + 1) // 2
    width = max(channels, 64)
    layers.append(_convolution(channels, width, 3, padding=1))
    layers.append(_convolution(width, 128, 3, stride=2, padding=1))
    return nn.Sequential(*layers)


def _convolution(
    in_channels: int, out_channels: int, size: int, *, stride: int = 1, padding: int = 0
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.LeakyReLU(_LEAKY_SLOPE, inplace=True),
    )


class Outputs(NamedTuple):
    """What a network returns for a batch."""

    features: Tensor  # f, in which the anchor graph is built
    embeddings: Tensor  # g, which predicts contexts
    logits: Tensor
    branch_logits: tuple[Tensor, ...] = ()  # of branches with a supervised loss of their own

    def rows(self, span: slice) -> "Outputs":
        """Return the features, embeddings and logits of some of the rows."""
        return Outputs(self.features[span], self.embeddings[span], self.logits[span])

    def detached(self) -> "Outputs":
        """Return the features, embeddings and logits without their gradients."""
        return Outputs(self.features.detach(), self.embeddings.detach(), self.logits.detach())


@stored
@dataclass(frozen=True)
class NetworkConfig:
    """All that is needed to rebuild a network, but for its weights and a user's own backbone."""

    network: str | None  # None: the user's own backbone
    input_shape: tuple[int, ...]  # of one row: (features,) or (channels, height, width)
    hidden_shape: tuple[int, ...]  # of the backbone's output for it
    n_classes: int
    n_anchors: int
    embedding_size: int


class Network(nn.Module):
    """A student or a teacher. The names of its layers are stored, as the keys of its weights."""

    config: NetworkConfig
    contexts: nn.Parameter  # (anchors, embedding size): the w of equation 4

    def anchor_scores(self, embeddings: Tensor) -> Tensor:
        """Return w_j . g(x) for each row and each anchor j."""
        return embeddings @ self.contexts.T


@pickled
class TwoBranches(Network):
    """The network of Figure 1, on any backbone.

    f is the backbone's output, averaged over the positions of a feature map. g is a linear map of
    the whole output, and h one of g. A linear classifier takes f and h.
    """

    def __init__(self, backbone: nn.Module, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbone
        self.g = nn.Linear(math.prod(config.hidden_shape), config.embedding_size)
        self.h = nn.Linear(config.embedding_size, _H_SIZE)
        self.classifier = nn.Linear(config.hidden_shape[0] + _H_SIZE, config.n_classes)
        self.contexts = _context_table(config)

    def forward(self, x: Batch) -> Outputs:
        """Return f, g and the logits."""
        hidden = f = self.backbone(x)
        if hidden.ndim > 2:
            by_position = hidden.flatten(2).transpose(1, 2)  # channels last
            f = by_position.mean(1)
            hidden = by_position.flatten(1)
        g = self.g(hidden)
        if self.config.network == "pooled_cnn":
            g = _POOLED_G_FACTOR * g
        return Outputs(f, g, self.classifier(torch.cat([f, self.h(g)], dim=1)))


@pickled
class TextNetwork(Network):
    """The network of Table 3: two linear branches that end in a softmax, and a classifier."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.sizes = [config.n_classes, config.embedding_size]
        self.f_and_g = InputLinear(config.input_shape[0], sum(self.sizes))
        self.h = nn.Linear(config.embedding_size, config.n_classes)
        self.classifier = nn.Linear(2 * config.n_classes, config.n_classes)
        self.contexts = _context_table(config)

    def forward(self, x: Batch) -> Outputs:
        """Return f, g, the classifier's logits, and those of both branches."""
        f_logits, g = self.f_and_g(x).split_with_sizes(self.sizes, 1)
        h_logits = self.h(g)
        f = f_logits.softmax(1)
        logits = self.classifier(torch.cat([f, h_logits.softmax(1)], dim=1))
        return Outputs(f, g, logits, (f_logits, h_logits))


@pickled
class SummedBranches(TextNetwork):
    """Our default for texts: the same branches, whose logits are added up.

    The paper's classifier of their probabilities is less accurate than the branch f alone.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        del self.classifier

    def forward(self, x: Batch) -> Outputs:
        """Return f, g and the logits."""
        f_logits, g = self.f_and_g(x).split_with_sizes(self.sizes, 1)
        return Outputs(f_logits.softmax(1), g, f_logits + _TEXT_H_FACTOR * self.h(g))


@pickled
class AnchorScoreNetwork(TextNetwork):
    """The network of the authors' Citeseer script, in which g is a score for each anchor."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        del self.contexts
        branches = self.f_and_g.weight.detach().split(self.sizes, dim=1)
        for weight in (*branches, self.h.weight, self.classifier.weight):
            nn.init.xavier_uniform_(weight)

    def anchor_scores(self, embeddings: Tensor) -> Tensor:
        """Return g itself."""
        return embeddings


LINEAR_NETWORKS: dict[str | None, type[TextNetwork]] = {
    "linear": SummedBranches,
    "text": TextNetwork,
    "anchor_scores": AnchorScoreNetwork,
}


def _context_table(config: NetworkConfig) -> nn.Parameter:
    bound = config.embedding_size**-0.5
    table = torch.empty(config.n_anchors, config.embedding_size)
    return nn.Parameter(table.uniform_(-bound, bound))


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Put the network in evaluation mode, without gradients, and restore its mode afterwards."""
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def infer(
    network: nn.Module, inputs: Inputs, ids: Tensor | None = None, *, mirrored: bool = False
) -> Outputs:
    """Return the outputs for these rows, or for all, in evaluation mode and unperturbed."""
    if ids is None:
        ids = torch.arange(len(inputs), device=inputs.device)
    size = _MAX_ROWS_PER_PASS
    if inputs.has_image_batches:
        size = max(1, _MAX_PIXELS_PER_PASS // math.prod(inputs.shape[1:]))

    def one_pass(block: Tensor) -> Outputs:
        batch = inputs.batch(block)
        return network(batch.flip(3) if mirrored and isinstance(batch, Tensor) else batch)

    with evaluating(network):
        if len(ids) <= size:
            return one_pass(ids)
        passes = [one_pass(block) for block in ids.split(size)]
    return Outputs(
        torch.cat([outputs.features for outputs in passes]),
        torch.cat([outputs.embeddings for outputs in passes]),
        torch.cat([outputs.logits for outputs in passes]),
    )


def build_network(
    recipe: Recipe,
    user_backbone: nn.Module | None,
    input_shape: tuple[int, ...],
    sample: Batch,
    n_classes: int,
) -> Network:
    """Return a new student on the device of `sample`, a small batch of rows of `input_shape`."""
    device = (sample if isinstance(sample, Tensor) else sample.values).device
    config = NetworkConfig(
        network=recipe.network if user_backbone is None else None,
        input_shape=tuple(input_shape),
        hidden_shape=(),
        n_classes=n_classes,
        n_anchors=recipe.anchors,
        embedding_size=recipe.embedding_size,
    )
    if config.network in LINEAR_NETWORKS:
        return LINEAR_NETWORKS[config.network](config).to(device)
    if user_backbone is None:
        backbone = _named_backbone(config).to(device, torch.float32)
        _use_channels_last(backbone, config)
        with evaluating(backbone):
            hidden = backbone(sample)
    else:
        backbone = deepcopy(user_backbone).to(device, torch.float32)
        hidden = _check_user_backbone(backbone, sample, input_shape)
    config = replace(config, hidden_shape=tuple(hidden.shape[1:]))
    return TwoBranches(backbone, config).to(device).train()


def rebuild_network(
    config: NetworkConfig, weights: dict[str, Tensor], user_backbone: nn.Module | None
) -> Network:
    """Return a stored network on the CPU.

    It takes no memory beyond `weights`, whatever sizes a damaged file's `config` claims.
    """
    if config.network is None and user_backbone is None:
        raise InputError(
            "the model was fitted with a backbone of your own: pass one like it as backbone="
        )
    if config.network is not None and user_backbone is not None:
        raise InputError("the model has a network of its own, and takes no backbone")
    backbone = None if user_backbone is None else deepcopy(user_backbone).to("cpu", torch.float32)
    with torch.device("meta"):
        if config.network in LINEAR_NETWORKS:
            network: Network = LINEAR_NETWORKS[config.network](config)
        else:
            network = TwoBranches(_named_backbone(config) if backbone is None else backbone, config)
    try:
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(f"the model's weights do not fit the backbone: {error}") from None
    if user_backbone is None:
        _use_channels_last(network, config)
    return network.eval()


def _named_backbone(config: NetworkConfig) -> nn.Module:
    if config.network == "mlp":
        return mlp(config.input_shape[0])
    channels, height, width = config.input_shape
    if config.network == "pooled_cnn":
        return pooled_cnn(channels, max(height, width))
    if config.network == "small_cnn":
        return small_cnn(channels, max(height, width))
    if min(height, width) < _MIN_SIDE_FOR_CNN13:
        raise InputError(
            f"CNN-13 needs images of at least {_MIN_SIDE_FOR_CNN13} pixels a side, but these "
            f"are {height} × {width}: pass network='pooled_cnn'"
        )
    return cnn13(channels)


def _use_channels_last(module: nn.Module, config: NetworkConfig) -> None:
    if config.network in ("cnn13", "small_cnn"):
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _check_user_backbone(backbone: nn.Module, sample: Batch, shape: tuple[int, ...]) -> Tensor:
    """Return its output for `sample`. torch's layers refuse a wrong shape with either error."""
    try:
        with evaluating(backbone):
            hidden = backbone(sample)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"the backbone fails on a batch of rows shaped {shape}: {error}"
        ) from error
    if not isinstance(hidden, Tensor) or hidden.ndim < 2:
        raise InputError("the backbone must return a tensor: (batch, features) or a feature map")
    return hidden
