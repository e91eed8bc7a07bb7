"""Random changes that keep a row's class, made on a whole batch and on its device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Augmentation:
    """The most that each change does. Lengths are shares of an image's side."""

    noise: float = 0.0  # the deviation of Gaussian noise, in deviations of the input
    dropout: float = 0.0  # the share of values that go: to their column's mean, or if sparse to 0
    pixels: int = 0  # a translation by whole pixels
    shift: float = 0.0
    warp: float = 0.0  # rotation (radians), shear, and the logarithm of each axis's zoom
    bend: float = 0.0  # smooth local displacement
    colour: float = 0.0  # the logarithm of each channel's gain, and brightness in deviations
    cutout: float = 0.0  # the side of a square that is set to the mean
    flip: bool = False

    def change_features(self, x: Tensor) -> Tensor:
        if self.dropout:
            x = torch.where(torch.rand_like(x) < self.dropout, x.mean(0), x)
        if self.noise:
            deviation = (x - x.mean(0)).square().mean().sqrt()
            x = torch.addcmul(x, torch.randn_like(x), deviation, value=self.noise)
        return x

    def change_images(self, x: Tensor) -> Tensor:
        """x: standardised, (b, channels, height, width)."""
        if self.pixels or self.shift or self.warp or self.bend or self.flip:
            x = F.grid_sample(x, self._grid(x), padding_mode="reflection", align_corners=False)
        if self.colour:
            b, channels = x.shape[:2]
            gain = _spread(x, b, 1, 1, 1) + _spread(x, b, channels, 1, 1) / 2
            x = torch.addcmul(self.colour * _spread(x, b, 1, 1, 1), x, (self.colour * gain).exp())
        if self.cutout:
            rows, columns = ((_axis(x, n) - _spread(x, len(x), 1)).abs() for n in x.shape[2:])
            x = x * (rows[:, None, :, None].maximum(columns[:, None, None, :]) > self.cutout)
        return x + self.noise * torch.randn_like(x) if self.noise else x

    def _grid(self, x: Tensor) -> Tensor:
        """Where each output pixel looks, (b, height, width, 2), with the image's edges at ±1."""
        b, _, height, width = x.shape
        angle, shear, zoom_x, zoom_y = self.warp * _spread(x, 4, b, 1, 1)
        across, down = (
            _axis(x, width) * (zoom_x / 2).exp(),
            _axis(x, height)[:, None] * (zoom_y / 2).exp(),
        )
        if self.flip:
            across = across * _spread(x, b, 1, 1).sign()
        steps = torch.randint(-self.pixels, self.pixels + 1, (2, b, 1, 1), device=x.device)
        moves = 2 * self.shift * _spread(x, 2, b, 1, 1)
        cos, sin = angle.cos(), angle.sin()
        grid = torch.stack(
            [
                (cos * across + (moves[0] + steps[0] * (2 / width))) + (shear / 2 - sin) * down,
                (sin * across + (moves[1] + steps[1] * (2 / height))) + cos * down,
            ]
        )
        if self.bend:
            knots = 2 * self.bend * _spread(x, 2, b, 4, 4)
            grid = grid + _blend(x, height) @ knots @ _blend(x, width).T
        return grid.permute(1, 2, 3, 0)


def _spread(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(-1, 1)


def _axis(like: Tensor, pixels: int) -> Tensor:
    """The pixels' centres."""
    return torch.linspace(-1 + 1 / pixels, 1 - 1 / pixels, pixels, device=like.device)


def _blend(like: Tensor, pixels: int) -> Tensor:
    """(pixels, 4): smooth weights of four evenly spaced knots."""
    gaps = 1.5 * (_axis(like, pixels)[:, None] - torch.linspace(-1, 1, 4, device=like.device))
    return (math.pi / 2 * gaps.clamp(-1, 1)).cos().square()
