"""From a user's X to a network's inputs, the same way at fit and at predict."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dagefast.dage.inputs import FeatureInputs, FeatureView, ImageInputs, Inputs, Scale
from dagefast.encode.features import Encoder, check_features
from dagefast.encode.images import ImageScaling, check_images, is_images


def check_rows(X: Any) -> Any:
    """Images as a tensor; anything else as `check_features` leaves it."""
    return check_images(X) if is_images(X) else check_features(X)


@dataclass(frozen=True)
class ImagePreprocessor:
    scaling: ImageScaling
    scale: Scale
    flatten: bool  # for a network without convolutions

    def __call__(self, x: Any, device: torch.device) -> Inputs:
        if not isinstance(x, Tensor):
            raise ValueError("the model was fitted on images: pass (n, height, width[, channels])")
        self.scaling.require_same_shape(x)
        return ImageInputs(x.to(device), self.scaling, self.scale, self.flatten)


@dataclass(frozen=True)
class FeaturePreprocessor:
    encoder: Encoder
    view: FeatureView
    keep_sparse: bool  # a user's backbone gets dense batches

    def __call__(self, x: Any, device: torch.device) -> Inputs:
        if isinstance(x, Tensor):
            raise ValueError("the model was fitted on rows of features, and not on images")
        return FeatureInputs(self.view(self.encoder.transform(x)).to(device), self.keep_sparse)
