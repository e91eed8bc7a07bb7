"""Data augmentation: random perturbations that keep a row's class, applied to a whole batch."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_KNOTS = 4  # along each axis of an image, between which an elastic displacement is interpolated
_STRENGTHS = 4  # that `augmentation_strength` takes, since each needs a CUDA graph of its own


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The strength of each perturbation. Lengths are fractions of an image's side.

    All are drawn for each row on its own, on the batch's device. The defaults change nothing.
    """

    noise: float = 0.0  # the standard deviation of Gaussian noise, relative to the input's
    dropout: float = 0.0  # the fraction of values set to their column's mean, or if sparse to 0
    pixel_shift: int = 0  # the largest translation by whole pixels
    shift: float = 0.0  # the largest translation by any length
    affine: float = 0.0  # the range of the rotation (radians), the shear and the log of the zoom
    elastic: float = 0.0  # the largest smooth local displacement
    colour: float = 0.0  # the range of the log of each channel's gain, and of the brightness
    cutout: float = 0.0  # the side of a square that is set to the mean
    flip: bool = False  # whether half of the images are mirrored from left to right
    mixup: float = 0.0  # the largest share of another row; the trainer mixes the targets likewise

    def weakened(self, strength: float) -> "Augmentation":
        """Return it with this fraction of each distortion. Shifts and flips stay as they are."""
        names = "affine", "elastic", "colour", "cutout", "mixup"
        changes: dict[str, Any] = {name: strength * getattr(self, name) for name in names}
        return replace(self, **changes)

    def draw_mixup_shares(self, like: Tensor) -> Tensor:
        """Return each row's share of its partner, (b,), for `mix`. Most are small."""
        return self.mixup * torch.rand(len(like), device=like.device).square()

    def apply_to_features(self, x: Tensor) -> Tensor:
        """Return a perturbed batch of dense rows, (b, features)."""
        if self.dropout:
            x = torch.where(torch.rand_like(x) < self.dropout, x.mean(0), x)
        if self.noise:
            deviation = (x - x.mean(0)).square().mean().sqrt()
            x = torch.addcmul(x, torch.randn_like(x), deviation, value=self.noise)
        return x

    def apply_to_images(self, x: Tensor) -> Tensor:
        """Return a perturbed batch of standardised images, (b, channels, height, width)."""
        b, channels, height, width = x.shape
        if self.pixel_shift or self.shift or self.affine or self.elastic or self.flip:
            x = F.grid_sample(x, self._grid(x), padding_mode="reflection", align_corners=False)
        if self.colour:
            log_gain = _uniform(x, b, 1, 1, 1) + _uniform(x, b, channels, 1, 1) / 2
            brightness = self.colour * _uniform(x, b, 1, 1, 1)
            x = torch.addcmul(brightness, x, (self.colour * log_gain).exp())
        if self.cutout:
            vertical = (_pixel_centres(x, height) - _uniform(x, b, 1)).abs()
            horizontal = (_pixel_centres(x, width) - _uniform(x, b, 1)).abs()
            distance = vertical[:, None, :, None].maximum(horizontal[:, None, None, :])
            x = x * (distance > self.cutout)
        return x + self.noise * torch.randn_like(x) if self.noise else x

    def _grid(self, x: Tensor) -> Tensor:
        """Return where each output pixel is read, (b, height, width, 2). The edges are at ±1."""
        b, _, height, width = x.shape
        angle, shear, zoom_x, zoom_y = self.affine * _uniform(x, 4, b, 1, 1)
        across = _pixel_centres(x, width) * (zoom_x / 2).exp()
        down = _pixel_centres(x, height)[:, None] * (zoom_y / 2).exp()
        if self.flip:
            across = across * _uniform(x, b, 1, 1).sign()
        limit = self.pixel_shift
        pixels_x, pixels_y = torch.randint(-limit, limit + 1, (2, b, 1, 1), device=x.device)
        shift_x, shift_y = 2 * self.shift * _uniform(x, 2, b, 1, 1)
        cos, sin = angle.cos(), angle.sin()
        grid = torch.stack(
            [
                (cos * across + (shift_x + pixels_x * (2 / width))) + (shear / 2 - sin) * down,
                (sin * across + (shift_y + pixels_y * (2 / height))) + cos * down,
            ]
        )
        if self.elastic:
            displacements = 2 * self.elastic * _uniform(x, 2, b, _KNOTS, _KNOTS)
            grid = grid + _knot_weights(x, height) @ displacements @ _knot_weights(x, width).T
        return grid.permute(1, 2, 3, 0)


def augmentation_strength(step: int, n_labeled: int) -> float:
    """Return a factor that rises to 1 over as many steps as there are labels.

    Distortions slow the learning, and pay only once the network could memorise the labels.
    """
    return min(1 + (_STRENGTHS - 1) * step // n_labeled, _STRENGTHS) / _STRENGTHS


def mix(rows: Tensor, shares: Tensor) -> Tensor:
    """Return mixup (Zhang et al., 2018) of a batch, or of its targets, with its own reverse."""
    return rows.lerp(rows.flip(0), shares.view(-1, *[1] * (rows.ndim - 1)))


def _uniform(like: Tensor, *shape: int) -> Tensor:
    """Draw uniformly from -1 to 1."""
    return like.new_empty(shape).uniform_(-1, 1)


def _pixel_centres(like: Tensor, pixels: int) -> Tensor:
    return torch.linspace(-1 + 1 / pixels, 1 - 1 / pixels, pixels, device=like.device)


def _knot_weights(like: Tensor, pixels: int) -> Tensor:
    """Return the raised-cosine weights, (pixels, knots), of evenly spaced knots."""
    knots = torch.linspace(-1, 1, _KNOTS, device=like.device)
    distances = (_KNOTS - 1) / 2 * (_pixel_centres(like, pixels)[:, None] - knots)  # in spacings
    return (math.pi / 2 * distances.clamp(-1, 1)).cos().square()
