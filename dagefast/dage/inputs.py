"""Rows as a network takes them: scaled once, and then fetched and changed a batch at a time."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from dagefast.dage.augment import Augmentation
from dagefast.dage.backbones import Batch
from dagefast.encode.features import Encoder
from dagefast.encode.images import ImageScaling
from dagefast.encode.units import share_units, unit_variance_weights
from dagefast.ops._rows import Rows
from dagefast.ops._sparse_product import SparseBatch

Scale = Literal["auto", "image", "uniform", "none"]

_TEXT_LENGTH = 5.0  # about that of the binary rows for which the paper's learning rate was chosen


class Inputs:
    shape: tuple[int, ...]  # of one row: (features,) or (channels, height, width)
    tensors: list[Tensor]  # all that the batches depend on

    def __len__(self) -> int:
        raise NotImplementedError

    def batch(self, ids: Tensor, change: Augmentation | None = None, key: Any = None) -> Batch:
        """`key` is a tensor (seed, step), for changes that do not use torch's generator."""
        raise NotImplementedError

    def comparable_rows(self, ids: Tensor, embeddings: Tensor) -> Rows:
        """These rows in the space where their neighbours mean most: as they are, or embedded."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return self.tensors[0].device


class FeatureInputs(Inputs):
    def __init__(self, rows: Rows, keep_sparse: bool) -> None:
        self.rows, self.shape, self.tensors = rows, (rows.width,), rows.parts
        self._is_sparse = keep_sparse and rows.pattern is not None
        self._no_key = rows.values.new_zeros(2, dtype=torch.int64)

    def __len__(self) -> int:
        return len(self.rows)

    def widened(self) -> "FeatureInputs":
        return FeatureInputs(self.rows.to(torch.float64), self._is_sparse)

    def batch(self, ids: Tensor, change: Augmentation | None = None, key: Any = None) -> Batch:
        if self._is_sparse:
            indptr, columns, values = self.tensors
            if change is None:
                return SparseBatch(indptr, columns, values, ids, self._no_key, 0.0)
            return SparseBatch(indptr, columns, values, ids, key, change.dropout)
        x = self.rows.block(ids)
        return x if change is None else change.change_features(x)

    def comparable_rows(self, ids: Tensor, embeddings: Tensor) -> Rows:
        return self.rows.take(ids)


class ImageInputs(Inputs):
    def __init__(self, images: Tensor, scaling: ImageScaling, scale: Scale, flatten: bool) -> None:
        self.tensors, self._scale, self._flatten = [images], scale, flatten
        self.shape = (images[0].numel(),) if flatten else scaling.shape
        moments = torch.tensor([scaling.means, scaling.deviations], device=images.device)
        self._means, self._deviations = moments[:, :, None, None]

    def __len__(self) -> int:
        return len(self.tensors[0])

    def batch(self, ids: Tensor, change: Augmentation | None = None, key: Any = None) -> Batch:
        x = self.tensors[0].index_select(0, ids).permute(0, 3, 1, 2).float()
        if self._scale == "image":
            deviations, means = torch.std_mean(x, dim=(1, 2, 3), keepdim=True)
            x = (x - means) / deviations.clamp(min=1e-3 * self._deviations.mean())
        elif self._scale != "none":
            x = (x - self._means) / self._deviations
        x = (x if change is None else change.change_images(x)).contiguous()
        return x.flatten(1) if self._flatten else x

    def comparable_rows(self, ids: Tensor, embeddings: Tensor) -> Rows:
        return centred_unit_rows(embeddings)


def centred_unit_rows(features: Tensor) -> Rows:
    centred = (features.float() - features.float().mean(0)).nan_to_num(0, 0, 0)
    return Rows(torch.nn.functional.normalize(centred), centred.shape[1])


@dataclass(frozen=True)
class FeatureView:
    """From standardised rows to those that the network sees."""

    factors: Tensor  # (d,)
    offsets: Tensor | None  # (d,) added afterwards, to dense rows
    length: float | None  # that each row is then scaled to

    @classmethod
    def fit(cls, rows: Rows, encoder: Encoder, scale: Scale) -> "FeatureView":
        deviations = torch.from_numpy(encoder.scaling.scale)
        if scale == "none":
            return cls(deviations.float(), torch.from_numpy(encoder.scaling.centre).float(), None)
        given = (deviations / deviations.max().clamp(min=1e-300)).float()
        is_sparse, shared = rows.pattern is not None, share_units(rows, encoder.scaling)
        if is_sparse and shared and scale == "auto":  # rare words count more, as with IDF
            return cls(given.sqrt(), None, _TEXT_LENGTH)
        factors = given if shared else unit_variance_weights(rows).sqrt()
        length = float(rows.scale_columns(factors).squared().row_sums().sqrt().mean()) or 1.0
        wanted = _TEXT_LENGTH if is_sparse or scale == "uniform" else rows.width**0.5
        return cls(factors * (wanted / length), None, None)

    def __call__(self, rows: Rows) -> Rows:
        rows = rows.scale_columns(self.factors)
        if self.offsets is not None and rows.pattern is None:
            return rows.with_values(rows.values + self.offsets)
        if self.length is None:
            return rows
        lengths = rows.squared().row_sums().sqrt()
        return rows.scale_rows(self.length / lengths.where(lengths > 0, 1))
