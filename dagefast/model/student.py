"""A student as it is stored: a multilayer perceptron, its inputs, and its doubts.

`onnx_graph` writes the same steps.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.diagnostics.calibration import MIN_WEIGHT, WEIGHT_AT_THRESHOLD, Decision, Prediction
from dagefast.diagnostics.drift import DriftProfile
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.model.inputs import StudentInputs
from dagefast.ops.kernels.mlp import mlp_logits
from dagefast.store.schema import stored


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
        blocks = map(self._predict_block, self.inputs.blocks(as_matrix(data.x)))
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
        rows, lengths = self.inputs(x)
        logits = mlp_logits(rows.parts, self._layers).numpy().astype(np.float64)
        trust = np.minimum(1 - _softmax(logits)[:, -1], 2 - lengths / self.usual_length)
        weight = (1 - self.label_noise) * np.maximum(trust, MIN_WEIGHT)[:, None]
        proba = _softmax(self.inverse_temperature * logits[:, :-1])
        proba = weight * proba + (1 - weight) * self.base_rates
        return proba, trust < WEIGHT_AT_THRESHOLD, self.inputs.has_value(x)

    @cached_property
    def _layers(self) -> list[Tensor]:
        return [torch.from_numpy(layer.astype(np.float32)) for layer in self.layers]


def _softmax(logits: np.ndarray) -> np.ndarray:
    """SciPy's takes several times as long for one row."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
