"""Accepts a user's X, whatever its type, as a data frame, a matrix or a stack of images."""

import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.utils import check_array
from torch import Tensor

from dagefast.encode.cells import evenly_spaced
from dagefast.exceptions import InputError
from dagefast.matrix import row_blocks
from dagefast.ops.inputs import as_rows, as_tensor, cupy_to_host
from dagefast.store.schema import stored
from dagefast.utils.validation import as_input_error, check_sparse

_MAX_CHANNELS = 4  # RGBA. A longer axis is taken for a height or a width.
_SAMPLE_IMAGES = 2000  # for the channels' means and deviations


def check_input(X: Any) -> Any:
    """Return X as a data frame, a NumPy or CSR matrix, or a tensor of images.

    A list of texts or paths becomes a frame of one column, and any other table a frame too. NaN is
    a missing value.
    """
    if not isinstance(X, pd.DataFrame | np.ndarray):
        X = _as_pandas(X)
    elif isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2 and _has_words(X):
        X = pd.DataFrame(X).infer_objects()
    if _is_list_of_texts(X):
        with as_input_error():  # a text that is not valid Unicode
            X = pd.DataFrame({getattr(X, "name", None) or 0: list(X)})
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise InputError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns")
        return X
    return check_images(X) if is_images(X) else _check_matrix(X)


def is_images(X: Any) -> bool:
    """Return whether X has more than two dimensions, as an array or as a list of arrays."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    with as_input_error():  # nested lists that differ in length
        return getattr(X, "ndim", 0) > 2 or (first is not None and np.ndim(first) > 1)


def check_images(X: Any) -> Tensor:
    """Return the images as (n, height, width, channels), sharing X's memory where it can."""
    if isinstance(X, list | tuple):
        with as_input_error():  # an image whose rows differ in length
            shapes = {np.shape(image) for image in X}
        if len(shapes) > 1:
            raise InputError("the images differ in size: resize them to one")
    images = as_tensor(X, "X").detach()
    if images.ndim not in (3, 4) or 0 in images.shape:
        raise InputError(
            "images must have the shape (n, height, width) or (n, height, width, channels), "
            f"not {tuple(images.shape)}"
        )
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] <= _MAX_CHANNELS < images.shape[3]:  # torch's order
        images = images.permute(0, 2, 3, 1)
    if images.is_floating_point():
        for span in row_blocks(len(images), images[0].numel()):
            is_finite = images[span].float().isfinite().flatten(1).all(1)
            if not is_finite.all():
                row = span.start + int((~is_finite).nonzero()[0])
                raise InputError(f"image {row} holds NaN or infinity")
    return images.float() if images.dtype == torch.bfloat16 else images


def is_mapped(array: Any) -> bool:
    """Return whether this is a file's memory map, or a view of one."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def as_matrix(x: Any) -> Any:
    """Return a matrix as it is, and images as rows of pixels."""
    return x.flatten(1).cpu().numpy() if isinstance(x, Tensor) else x


@stored
@dataclass(frozen=True)
class ImageScaling:
    """The images' shape, and the statistics that standardise each channel."""

    shape: tuple[int, ...]  # (channels, height, width)
    means: list[float]  # for each channel
    deviations: list[float]

    @classmethod
    def fit(cls, images: Tensor) -> "ImageScaling":
        """Measure a sample of images of the shape (n, height, width, channels)."""
        sample = evenly_spaced(images, _SAMPLE_IMAGES).flatten(0, 2).double()
        deviations = sample.std(0, correction=0)
        shape = images.shape[3], images.shape[1], images.shape[2]
        return cls(shape, sample.mean(0).tolist(), deviations.where(deviations > 0, 1).tolist())


def _as_pandas(X: Any) -> Any:
    """Convert a table or a column of Arrow or polars, a row as a dict, or a list of such rows."""
    with as_input_error():
        if hasattr(X, "to_pandas"):
            return X.to_pandas()
        if isinstance(X, Mapping) and not sp.issparse(X):
            is_one_row = any(np.ndim(cell) == 0 for cell in X.values())
            return pd.DataFrame([X] if is_one_row else X)
        is_records = isinstance(X, list | tuple) and X and all(isinstance(r, Mapping) for r in X)
        return pd.DataFrame(list(X)) if is_records else X


def _has_words(X: np.ndarray) -> bool:
    return any(isinstance(cell, str) for cell in X.flat)


def _is_list_of_texts(X: Any) -> bool:
    is_flat = isinstance(X, np.ndarray | pd.Series) and X.ndim == 1 and X.dtype.kind in "OUT"
    if not is_flat and not isinstance(X, list | tuple):
        return False
    return any(isinstance(cell, str | os.PathLike) for cell in X)


def _check_matrix(X: Any) -> Any:
    X = _from_tensor(X) if isinstance(X, Tensor) else cupy_to_host(X)
    X = check_sparse(X, "X") if sp.issparse(X) else X
    with as_input_error():
        x = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
        if x.dtype == object:  # a list that holds None
            x = x.astype(np.float64)
    if sp.issparse(x):
        if not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
        if np.isinf(x.data).any():
            entries = x.tocoo()
            i = np.isinf(entries.data).argmax()
            raise InputError(f"X holds infinity at row {entries.row[i]}, column {entries.col[i]}")
    elif x.dtype.kind == "f":
        for span in row_blocks(*x.shape):
            is_infinite = np.isinf(x[span])
            if is_infinite.any():
                row, column = np.argwhere(is_infinite)[0]
                raise InputError(f"X holds infinity at row {span.start + row}, column {column}")
    return x


def _from_tensor(x: Tensor) -> Any:
    x = x.detach().cpu()
    x = x.float() if x.dtype in (torch.bfloat16, torch.float16) else x
    if x.layout == torch.strided:
        return x.numpy()
    indptr, columns, values = (part.numpy() for part in as_rows(x, "X").parts)
    with as_input_error():  # torch does not check a sparse tensor's indices
        return sp.csr_array((values, columns, indptr), shape=x.shape)
