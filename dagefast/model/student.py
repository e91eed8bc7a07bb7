"""A student as it is stored: the scaling of its inputs, a multilayer perceptron, and its doubts.

A service predicts one row at a time, so all but the network is NumPy, whose calls cost a fraction
of torch's. `onnx_graph` writes the same steps.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.diagnostics.calibration import MIN_WEIGHT, WEIGHT_AT_THRESHOLD, Decision, Prediction
from dagefast.diagnostics.drift import DriftProfile
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.matrix import Matrix, row_blocks
from dagefast.ops.kernels.mlp import mlp_logits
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

    def __call__(self, x: Any) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """Return the inputs, their squared lengths without the ramps, and the rows with a value."""
        return self._of_sparse(x) if self.is_sparse else self._of_dense(x)

    def _of_dense(self, x: Any) -> tuple[Matrix, np.ndarray, np.ndarray]:
        if sp.issparse(x):
            x = x.toarray()
        x = x.take(self.kept, axis=1)
        has_value = (np.abs(x) > 0).any(axis=1) | ~np.isnan(x[:, : self.n_valued]).all(axis=1)
        z = self._scaled(x, slice(None))
        if self.unit_length:
            z /= np.sqrt(np.einsum("ij,ij->i", z, z).clip(min=1e-30))[:, None]
        z -= self.means
        z *= self.gain
        lengths, (slopes, intercepts) = np.einsum("ij,ij->i", z, z), self.ramps
        if slopes.size:
            ramps = z[:, None, : slopes.shape[1]] * slopes + intercepts
            z = np.hstack([z, ramps.clip(-1, 1, out=ramps).reshape(len(z), slopes.size)])
        return Matrix(torch.from_numpy(z), z.shape[1]), lengths, has_value

    def _of_sparse(self, x: Any) -> tuple[Matrix, np.ndarray, np.ndarray]:
        x = sp.csr_array(x.astype(np.float32) if x.dtype == np.float16 else x)[:, self.kept]
        x.sort_indices()
        n, rows = x.shape[0], np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        n_missing = np.bincount(rows, np.isnan(x.data) & (x.indices < self.n_valued), n)
        has_value = (np.bincount(rows, np.abs(x.data) > 0, n) > 0) | (n_missing < self.n_valued)
        z = self._scaled(x.data, x.indices)
        if self.unit_length:
            z /= np.sqrt(np.bincount(rows, z * z, n).clip(min=1e-30))[rows]
        z *= self.gain
        parts = x.indptr.astype(np.int64), x.indices.astype(np.int32), z
        inputs = Matrix.from_parts(list(map(torch.from_numpy, parts)), len(self.kept))
        return inputs, np.bincount(rows, z * z, n), has_value

    def _scaled(self, values: np.ndarray, columns: Any) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values.astype(np.float32 if self.in_float32 else np.float64, copy=False)
            values = np.where(np.isnan(values), self.imputed[columns], values)
            values -= self.origin[columns]
            values *= self.before[columns]
        # A value that has overflowed is NaN where its factor is 0.
        z = np.fmax(np.fmin(values, MAX_SCALED), -MAX_SCALED).astype(np.float32)
        if self.after is None:
            return z
        return np.copysign(np.log1p(np.abs(z)), z) * self.after[columns]


@stored
@dataclass(frozen=True)
class StudentModel:
    """All fitted state of a student, in class codes.

    The network has one output more than there are classes. Its probability is the part of a row's
    confidence that the ensemble would have withheld, because the row is novel.
    """

    inputs: StudentInputs
    layers: list[np.ndarray]  # float16, in the form that `mlp_logits` takes
    inverse_temperature: float
    # A network cannot be trusted far from its rows. Beyond this squared length of the inputs, a row
    # loses confidence, and at twice that, nearly all.
    usual_length: float
    label_noise: float
    base_rates: np.ndarray  # (c,) to which a doubtful row is drawn
    guess: np.ndarray | None  # (c,) for a row without a value; None where that is an ordinary row
    decision: Decision | None
    drift_profile: DriftProfile
    usual_novel: float  # the fraction of the training rows that are flagged

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def predict(self, data: Encoded) -> Prediction:
        """Predict each row on its own, block by block, so that the rows are never copied whole."""
        x = as_matrix(data.x)
        n, width = x.shape
        spans = row_blocks(n, 256 if sp.issparse(x) and self.inputs.is_sparse else width, 2**19)
        blocks = [self._predict_block(x if len(spans) == 1 else x[span]) for span in spans]
        proba, novel, has_value = map(np.concatenate, zip(*blocks, strict=True))
        has_value[data.empty_texts] = False
        unreached = ~has_value & (self.guess is not None)
        prediction = Prediction(proba, unreached, novel, self.decision, self.base_rates)
        if self.drift_profile.lacks_a_column(data):
            prediction.doubt(slice(None))
        if unreached.any():
            proba[unreached] = self.guess
        return prediction

    def _predict_block(self, x: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, lengths, has_value = self.inputs(x)
        logits = mlp_logits(rows.parts, self._layers).numpy().astype(np.float64)
        trust = np.minimum(1 - _softmax(logits)[:, -1], 2 - lengths / self.usual_length)
        weight = (1 - self.label_noise) * np.maximum(trust, MIN_WEIGHT)[:, None]
        proba = _softmax(self.inverse_temperature * logits[:, :-1])
        proba = weight * proba + (1 - weight) * self.base_rates
        return proba, trust < WEIGHT_AT_THRESHOLD, has_value

    @cached_property
    def _layers(self) -> list[Tensor]:
        return [torch.from_numpy(layer.astype(np.float32)) for layer in self.layers]


def _softmax(logits: np.ndarray) -> np.ndarray:
    """SciPy's takes several times as long for one row."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
