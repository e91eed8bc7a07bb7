"""From encoded rows to the batches that a network takes, in the same way at fit and at predict.

A preprocessor holds the fitted scaling, and makes `Inputs` of some rows. In training, a
`BatchSampler` chooses which of them each batch fetches.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.dage.augment import Augmentation
from dagefast.dage.recipes import Recipe, Scale
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import ImageScaling
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import has_common_unit, unit_variance_weights
from dagefast.matrix import Matrix
from dagefast.ops.inputs import as_tensor
from dagefast.ops.kernels.sparse_product import SparseBatch
from dagefast.store.schema import stored

Batch = Tensor | SparseBatch

_MIN_IMAGE_DEVIATION = 1e-3  # relative to the data's, so that a blank image is not divided by zero
# For the scale "contrast", in the data's standard deviations. Brightness and colour may tell the
# classes apart, so some of each stays, and the noise of an almost blank image stays small.
_KEPT_MEAN = 0.3
_ADDED_DEVIATION = 0.05
_THUMBNAIL_SIDE = 14
_THUMBNAIL_BLOCK_VALUES = 2**19

_TEXT_LENGTH = 5.0  # about that of the binary rows for which the paper's learning rate was chosen
_MAX_MAPPED_VALUES = 2**23  # that are read from a memory map to fit an `InputScaler`


class Inputs(ABC):
    """All rows of a data set, from which batches are fetched by their row numbers."""

    shape: tuple[int, ...]  # of one row: (features,) or (channels, height, width)
    tensors: list[Tensor]  # all that the batches depend on
    device: torch.device  # of the batches

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(
        self, ids: Tensor, augmentation: Augmentation | None = None, key: Tensor | None = None
    ) -> Batch:
        """Return these rows, scaled and perturbed.

        `key` holds (seed, step) for the dropout of sparse rows, which takes no draw from torch.
        """

    @abstractmethod
    def rows_for_graph(self, ids: Tensor, embeddings: Tensor) -> Matrix:
        """Return these rows for a neighbour search: features as they are, and images embedded."""

    @property
    def has_image_batches(self) -> bool:
        """Whether a batch keeps the axes of its images."""
        return len(self.shape) > 1

    @property
    def stays_on_host(self) -> bool:
        """Whether each batch has to be copied to the device."""
        return self.tensors[0].device != self.device


class FeatureInputs(Inputs):
    """Scaled rows of features in memory, dense or sparse."""

    def __init__(self, rows: Matrix, *, keep_sparse: bool) -> None:
        self.shape = (rows.n_features,)
        self.tensors = rows.parts
        self.device = rows.values.device
        self._rows = rows
        self._has_sparse_batches = keep_sparse and rows.is_sparse
        self._unused_key = rows.values.new_zeros(2, dtype=torch.int64)

    def __len__(self) -> int:
        return len(self._rows)

    def batch(
        self, ids: Tensor, augmentation: Augmentation | None = None, key: Tensor | None = None
    ) -> Batch:
        """Return these rows. A sparse batch only refers to them, and its layer applies dropout."""
        if not self._has_sparse_batches:
            x = self._rows.block(ids)
            return x if augmentation is None else augmentation.apply_to_features(x)
        indptr, columns, values = self.tensors
        if augmentation is None:
            return SparseBatch(indptr, columns, values, ids, self._unused_key, dropout=0.0)
        assert key is not None
        return SparseBatch(indptr, columns, values, ids, key, augmentation.dropout)

    def rows_for_graph(self, ids: Tensor, embeddings: Tensor) -> Matrix:
        """Return these rows as they are."""
        return self._rows.take(ids)


class StreamedFeatures(Inputs):
    """Dense rows of a memory map. `scale` makes those of a batch into a matrix on `device`."""

    def __init__(
        self, x: np.ndarray, scale: Callable[[np.ndarray], Matrix], device: torch.device
    ) -> None:
        self.shape = x.shape[1:]
        self.tensors = [as_tensor(x.T if x.flags.f_contiguous else x, "X")]  # without a copy
        self.device = device
        self._x = x
        self._scale = scale

    def __len__(self) -> int:
        return len(self._x)

    def batch(
        self, ids: Tensor, augmentation: Augmentation | None = None, key: Tensor | None = None
    ) -> Batch:
        """Read these rows from the file, and return them scaled and perturbed."""
        x = self._read(ids).values
        return x if augmentation is None else augmentation.apply_to_features(x)

    def rows_for_graph(self, ids: Tensor, embeddings: Tensor) -> Matrix:
        """Read these rows from the file, and return them scaled."""
        return self._read(ids)

    def _read(self, ids: Tensor) -> Matrix:
        return self._scale(self._x[ids.cpu().numpy()])


class ImageInputs(Inputs):
    """Images, (n, height, width, channels), which keep their type until a batch asks for them."""

    def __init__(
        self,
        images: Tensor,
        scaling: ImageScaling,
        scale: Scale,
        device: torch.device,
        *,
        flatten: bool,
    ) -> None:
        self.shape = (images[0].numel(),) if flatten else scaling.shape
        self.tensors = [images]
        self.device = device
        self._images = images
        self._scale = scale
        self._flatten = flatten
        moments = torch.tensor([scaling.means, scaling.deviations], device=device)
        self._means, self._deviations = moments[:, :, None, None]

    def __len__(self) -> int:
        return len(self._images)

    def batch(
        self, ids: Tensor, augmentation: Augmentation | None = None, key: Tensor | None = None
    ) -> Tensor:
        """Return these images with their channels first, standardised and perturbed."""
        x = self._images.index_select(0, ids.to(self._images.device)).to(self.device)
        x = x.permute(0, 3, 1, 2)
        if self._scale == "contrast":
            x = x.contiguous()  # torch is slow to broadcast over a last axis of three channels
        x = x.float()
        if self._scale == "image":
            deviations, means = torch.std_mean(x, dim=(1, 2, 3), keepdim=True)
            x = (x - means) / deviations.clamp(min=_MIN_IMAGE_DEVIATION * self._deviations.mean())
        elif self._scale != "none":
            x = (x - self._means) / self._deviations
        if self._scale == "contrast":
            means = x.mean(dim=(2, 3), keepdim=True)
            deviations = (x := x - means).square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
            x = torch.addcdiv(_KEPT_MEAN * means, x, deviations + _ADDED_DEVIATION)
        x = (x if augmentation is None else augmentation.apply_to_images(x)).contiguous()
        return x.flatten(1) if self._flatten else x

    def rows_for_graph(self, ids: Tensor, embeddings: Tensor) -> Matrix:
        """Return the images' embeddings, centred and at unit length."""
        return centred_unit_rows(embeddings)

    def thumbnails(self, ids: Tensor) -> Tensor:
        """Return these images as flat rows, blurred and shrunk so that small shifts matter less."""
        size = [min(side, _THUMBNAIL_SIDE) for side in self.shape[1:]]
        blocks = ids.split(math.ceil(_THUMBNAIL_BLOCK_VALUES / math.prod(self.shape)))
        shrink = partial(F.interpolate, size=size, mode="bilinear", antialias=True)
        return torch.cat([shrink(self.batch(block)).flatten(1) for block in blocks])


def centred_unit_rows(features: Tensor) -> Matrix:
    """Subtract the mean row, and scale each row to unit length."""
    centred = (features.float() - features.float().mean(0)).nan_to_num(nan=0, posinf=0, neginf=0)
    return Matrix(F.normalize(centred), centred.shape[1])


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


@dataclass(frozen=True)
class TrainData:
    """All that a network learns from. The tensors are on the device of the inputs' batches."""

    inputs: Inputs
    codes: Tensor  # (n,) each row's class, or -1 where there is no label
    priors: Tensor  # (c,) the classes' proportions among all rows
    graph: sp.csr_array | None = None  # the edges that came with the data

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.priors)


class BatchSampler:
    """Chooses each batch: a quota of labeled rows, and then the pool's rows in shuffled epochs.

    The pool is all rows, until `subsample_pool` is called. Draws come from torch's generator.
    """

    def __init__(self, codes: Tensor, batch_size: int, labels_in_batch: int | None) -> None:
        self.batch = codes.new_zeros(batch_size)  # row numbers, which `draw` replaces in place
        self.pool = torch.arange(len(codes), device=codes.device)
        self.queue = self.pool[:0]  # what is left of this epoch
        self._n_rows = len(codes)
        self._labels_in_batch = labels_in_batch or 0
        self.use_labels(codes)

    def use_labels(self, codes: Tensor) -> None:
        """From now on, fill the quota from the rows whose code is not -1."""
        self._labeled = (codes >= 0).nonzero()[:, 0]

    def draw(self, *, only_labeled: bool = False) -> None:
        """Write the next rows into `batch`. The labeled ones are drawn with replacement."""
        n_labeled = len(self.batch) if only_labeled else self._labels_in_batch
        n_others = len(self.batch) - n_labeled
        while len(self.queue) < n_others:
            self.queue = torch.cat([self.queue, _shuffled(self.pool)])
        others = self.queue[:n_others]
        self.queue = self.queue[n_others:]
        picks = torch.randint(len(self._labeled), (n_labeled,), device=others.device)
        torch.cat([self._labeled.index_select(0, picks), others], out=self.batch)

    def subsample_pool(self, size: int) -> None:
        """Draw a new pool of `size` rows and up to half as many labeled ones, if there are more."""
        if self._n_rows > size:
            labeled = _shuffled(self._labeled)[: size // 2]
            others = _shuffled(torch.arange(self._n_rows, device=self.pool.device))[:size]
            self.pool = torch.cat([labeled, others]).unique()
            self.queue = self.queue[:0]


def _shuffled(ids: Tensor) -> Tensor:
    return ids[torch.randperm(len(ids), device=ids.device)]
