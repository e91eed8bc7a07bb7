"""From encoded rows to a network's inputs, in the same way at fit and at predict."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from dagefast.dage.batches import FeatureInputs, ImageInputs, Inputs, Scale, StreamedFeatures
from dagefast.dage.recipes import Recipe
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import ImageScaling
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import has_common_unit, unit_variance_weights
from dagefast.matrix import Matrix
from dagefast.store.schema import stored

_TEXT_LENGTH = 5.0  # about that of the binary rows for which the paper's learning rate was chosen
_MAX_MAPPED_VALUES = 2**23  # that are read from a memory map to fit an `InputScaler`


@stored
@dataclass(frozen=True)
class InputScaler:
    """Rescales standardised rows to those that the network sees."""

    factors: Tensor  # (d,)
    offsets: Tensor | None = None  # (d,) added afterwards, to dense rows
    length: float | None = None  # that each row is then scaled to
    sublinear: bool = False  # whether square roots are taken before that

    @classmethod
    def fit(
        cls, rows: Matrix, standardizer: Standardizer, scale: Scale, *, sublinear: bool
    ) -> Self:
        """Choose the scaling that `scale` asks for. Columns of one unit keep their proportions."""
        deviations = torch.from_numpy(standardizer.scale)
        if scale == "none":  # undo the standardisation
            return cls(deviations.float(), offsets=torch.from_numpy(standardizer.centre).float())
        relative = (deviations / deviations.max().clamp(min=1e-300)).float()
        common_unit = has_common_unit(rows, standardizer)
        if rows.is_sparse and common_unit and scale == "auto":
            # Either way a word is divided by the root of its deviation, so rare words count more.
            factors = torch.ones_like(relative) if sublinear else relative.sqrt()
            return cls(factors, length=_TEXT_LENGTH, sublinear=sublinear)
        factors = relative if common_unit else unit_variance_weights(rows).sqrt()
        mean_length = float(_lengths(rows.scale_columns(factors)).mean()) or 1.0
        wanted = _TEXT_LENGTH if rows.is_sparse or scale == "uniform" else rows.n_features**0.5
        return cls(factors * (wanted / mean_length))

    def __call__(self, rows: Matrix) -> Matrix:
        """Return the rescaled rows."""
        rows = rows.scale_columns(self.factors)
        if self.offsets is not None and not rows.is_sparse:
            return rows.with_values(rows.values + self.offsets)
        if self.length is None:
            return rows
        if self.sublinear:
            rows = rows.with_values(rows.values.abs().sqrt().copysign(rows.values))
        lengths = _lengths(rows)
        return rows.scale_rows(self.length / lengths.where(lengths > 0, 1))


def _lengths(rows: Matrix) -> Tensor:
    return rows.squared().row_sums().sqrt()


@stored
@dataclass(frozen=True)
class FeaturePreprocessor:
    """Makes a network's inputs from a matrix of features."""

    standardizer: Standardizer
    scaler: InputScaler
    keep_sparse: bool  # a user's backbone gets dense batches

    @classmethod
    def fit(
        cls, data: Encoded, standardizer: Standardizer, recipe: Recipe, *, keep_sparse: bool
    ) -> Self:
        """Fit the scaler on the standardised rows, or on evenly spaced ones of a memory map."""
        x = data.x[:: 1 + data.x.size // _MAX_MAPPED_VALUES] if data.is_mapped else data.x
        scaler = InputScaler.fit(
            standardizer.transform(x), standardizer, recipe.scale, sublinear=recipe.sublinear
        )
        return cls(standardizer, scaler, keep_sparse)

    def __call__(
        self, data: Encoded, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Inputs:
        """Return the inputs, with batches of this type. A dense memory map stays on disk."""

        def scaled(x: Any) -> Matrix:
            return self.scaler(self.standardizer.transform(x)).to(device).to(dtype)

        if data.is_mapped and not self.standardizer.sparse:
            return StreamedFeatures(data.x, scaled, device)
        return FeatureInputs(scaled(data.x), keep_sparse=self.keep_sparse)


@stored
@dataclass(frozen=True)
class ImagePreprocessor:
    """Makes a network's inputs from images."""

    scaling: ImageScaling
    scale: Scale
    flatten: bool  # for a network without convolutions

    def __call__(self, data: Encoded, device: torch.device) -> Inputs:
        """Return the inputs. A memory map stays on disk."""
        images = data.x if data.is_mapped else data.x.to(device)
        return ImageInputs(images, self.scaling, self.scale, device, flatten=self.flatten)


Preprocessor = FeaturePreprocessor | ImagePreprocessor
