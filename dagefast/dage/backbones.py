"""Feature extractors. Those for images return a feature map, (b, channels, height, width)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dagefast.ops.kernels.convolve import as_torch_filters, convolve
from dagefast.ops.kernels.sparse_product import SparseBatch, sparse_product
from dagefast.store.schema import pickled

Batch = Tensor | SparseBatch

# A model file holds a backbone's name and weights only, so its layers are part of the format.
_LEAKY_SLOPE = 0.1
_MLP_WIDTH = 128
_POOLED_WIDTHS = (16, 64, 128)  # of the last layers that pool. Any before them are like the first.
_POOLED_SIDE = 4  # at which the pooling ends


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
