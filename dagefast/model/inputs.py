"""The inputs of a small network: a student's, or one that labels the rows of a large fit.

A service predicts one row at a time, so this is NumPy, whose calls cost a fraction of torch's.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from dagefast.matrix import Matrix, row_blocks
from dagefast.store.schema import stored

MAX_SCALED = 1e9  # keeps a far row's squared length and logits within float32


@stored
@dataclass(frozen=True)
class StudentInputs:
    """From encoded rows to the network's inputs.

    A value x becomes z = ``before (x - origin)``, or ``after sign(z) log(1 + |z|)``. A row is then
    brought to unit length if it is to be, and centred and scaled. A table's numbers also pass
    through ramps between their quantiles (Gorishniy, Rubachev and Babenko, 2022), with which the
    network can follow the forests' thresholds.
    """

    kept: np.ndarray  # (m,) the encoded features in use: numbers, and then categories and words
    n_valued: int  # so many of them hold a value when they are 0, and the rest lack one
    is_sparse: bool  # then `origin` and `means` are 0, and there are no ramps
    in_float32: bool  # values are rounded to it first, as an ONNX file's inputs are
    imputed: np.ndarray  # (m,) for a missing value
    origin: np.ndarray  # (m,)
    before: np.ndarray  # (m,)
    after: np.ndarray | None  # (m,) float32
    unit_length: bool
    means: np.ndarray  # (m,) float32
    gain: float
    ramps: np.ndarray  # (2, ramps of each, numbers) float32: slopes, and intercepts

    @property
    def width(self) -> int:
        """The number of the network's inputs."""
        return len(self.kept) + self.ramps[0].size

    def __call__(self, x: Any) -> tuple[Matrix, np.ndarray]:
        """Return the inputs, and their squared lengths without the ramps."""
        return self._of_sparse(x) if self.is_sparse else self._of_dense(x)

    def blocks(self, x: Any) -> Iterator[Any]:
        """Yield a few rows at a time, whose inputs stay in the cache."""
        is_sparse = self.is_sparse and sp.issparse(x)
        spans = row_blocks(x.shape[0], 64 if is_sparse else max(x.shape[1], 64), 2**18)
        return iter([x]) if len(spans) == 1 else (x[span] for span in spans)

    def has_value(self, x: Any) -> np.ndarray:
        """Return which rows hold anything to go on."""
        if not sp.issparse(x):
            x = self._kept_of(x)
            return (np.abs(x) > 0).any(axis=1) | ~np.isnan(x[:, : self.n_valued]).all(axis=1)
        if x.shape[0] == 1:  # SciPy's choice of columns would take most of a row's time
            return self.has_value(x.toarray())
        x = x[:, self.kept]
        n, rows = x.shape[0], np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        n_missing = np.bincount(rows, np.isnan(x.data) & (x.indices < self.n_valued), n)
        return (np.bincount(rows, np.abs(x.data) > 0, n) > 0) | (n_missing < self.n_valued)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _of_dense(self, x: Any) -> tuple[Matrix, np.ndarray]:
        z = self._scaled(self._kept_of(x.toarray() if sp.issparse(x) else x), slice(None))
        if self.unit_length:
            z /= np.sqrt(np.einsum("ij,ij->i", z, z).clip(min=1e-30))[:, None]
        z -= self.means
        z *= self.gain
        lengths, (slopes, intercepts) = np.einsum("ij,ij->i", z, z), self.ramps
        if slopes.size:
            ramps = z[:, None, : slopes.shape[1]] * slopes + intercepts
            z = np.hstack([z, ramps.clip(-1, 1, out=ramps).reshape(len(z), slopes.size)])
        return Matrix(torch.from_numpy(z), z.shape[1]), lengths

    def _of_sparse(self, x: Any) -> tuple[Matrix, np.ndarray]:
        x = sp.csr_array(x if sp.issparse(x) else x.astype(np.float64))[:, self.kept]
        x.sort_indices()
        n, rows = x.shape[0], np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        z = self._scaled(x.data, x.indices)
        if self.unit_length:
            z /= np.sqrt(np.bincount(rows, z * z, n).clip(min=1e-30))[rows]
        z *= self.gain
        parts = x.indptr.astype(np.int64), x.indices.astype(np.int32), z
        inputs = Matrix.from_parts(list(map(torch.from_numpy, parts)), len(self.kept))
        return inputs, np.bincount(rows, z * z, n)

    def _kept_of(self, x: np.ndarray) -> np.ndarray:
        return x if self._is_in_order and x.shape[1] == len(self.kept) else x[:, self.kept]

    def _scaled(self, values: np.ndarray, columns: Any) -> np.ndarray:
        imputed, origin, before = self._in_own_precision
        with np.errstate(over="ignore", invalid="ignore"):
            z = values.astype(origin.dtype, order="C")
            if values.dtype.kind == "f" and (is_missing := np.isnan(z)).any():
                np.copyto(z, imputed[columns], where=is_missing)
            z -= origin[columns]
            z *= before[columns]
        if not (z.min(initial=0) > -MAX_SCALED and z.max(initial=0) < MAX_SCALED):
            z = np.nan_to_num(z).clip(-MAX_SCALED, MAX_SCALED)  # an overflow times 0 is NaN
        z = z.astype(np.float32, copy=False)
        if self.after is None:
            return z
        return np.copysign(np.log1p(np.abs(z)), z) * self.after[columns]

    @cached_property
    def _is_in_order(self) -> bool:
        return np.array_equal(self.kept, np.arange(len(self.kept)))

    @cached_property
    def _in_own_precision(self) -> list[np.ndarray]:
        dtype = np.float32 if self.in_float32 else np.float64
        return [each.astype(dtype) for each in (self.imputed, self.origin, self.before)]
