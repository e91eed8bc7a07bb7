"""A student as an ONNX graph, with the encoding of its columns. It follows `student`.

The inputs and outputs follow skl2onnx's habits. Only standard operators are used. Between
them, matrices are (features, rows): ONNX Runtime has a fixed cost for each run of a last axis.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from dagefast.diagnostics.calibration import MIN_WEIGHT
from dagefast.encode import LEARNED_KINDS
from dagefast.encode.cells import TRUTH_VALUES, normalize_text, value_of
from dagefast.encode.columns import Column
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.model.inputs import MAX_SCALED, StudentInputs
from dagefast.model.student import StudentModel
from dagefast.utils.validation import listed
from dagefast.version import __version__

LABEL, PROBABILITIES, ARRAY = "label", "probabilities", "X"

_OPSETS = {"": 17, "ai.onnx.ml": 2}  # ONNX Runtime has run these since version 1.13
_IR_VERSION = 8
_PRODUCER = "dagefast"
_REMEDIES = {
    "text": "fit with embed= (--embed) and give ONNX the embeddings",
    "date": "turn them into numbers before the fit",
    "parts": "split the cells into columns before the fit",
    "image": "fit with embed= (--embed) and give ONNX the embeddings",
}


class _Graph:
    """Collects inputs, constants and nodes. A value is known by its name."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.nodes: list[onnx.NodeProto] = []

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        self.inputs.append(_declared(name, dtype, *shape))
        return name

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and return its output. An input is a name, or an array or a float."""
        name = name or f"dagefast/{operator}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def joined(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def rows(self, matrix: str, start: int, stop: int) -> str:
        return self("Slice", matrix, [start], [stop])

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.constants.append(numpy_helper.from_array(array, f"dagefast/{len(self.constants)}"))
        return self.constants[-1].name


def _declared(name: str, dtype: Any, *shape: int) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


def _column(values: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    return values.astype(dtype).reshape(-1, 1)


def to_onnx(model: StudentModel, encoder: Encoder, classes: np.ndarray) -> onnx.ModelProto:
    """Return the graph from a user's columns to `label` and `probabilities`."""
    graph, dtype = _Graph(), np.float32 if model.inputs.in_float32 else np.float64
    x, features = _encoded(graph, encoder, dtype)
    if not np.array_equal(features, model.inputs.kept):
        x = graph("Gather", x, np.argsort(features)[model.inputs.kept])
    hidden, lengths = _network_inputs(graph, x, model.inputs, dtype)
    scores = _probabilities(graph, _logits(graph, hidden, model.layers), lengths, model)
    if model.guess is not None:
        scores = graph(
            "Where", _has_value(graph, x, model.inputs, dtype), scores, _column(model.guess)
        )
    graph("Transpose", scores, name=PROBABILITIES)
    labels = classes if classes.dtype.kind in "biuf" else np.array(classes.tolist())
    labels = labels if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
    labels = labels.astype(np.int64) if labels.dtype.kind in "iu" else labels
    graph("Gather", labels, _codes(graph, scores, model), name=LABEL)

    outputs = [_declared(LABEL, labels.dtype), _declared(PROBABILITIES, np.float32, len(classes))]
    content = helper.make_model(
        helper.make_graph(graph.nodes, "student", graph.inputs, outputs, graph.constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        producer_name=_PRODUCER,
        producer_version=__version__,
    )
    properties = {"classes": json.dumps(labels.tolist())}
    if encoder.embedder:
        properties["embedding"] = encoder.embedder.name
    helper.set_model_props(content, properties)
    onnx.checker.check_model(content)
    return content


def is_own(path: Path) -> bool:
    """Return whether `to_onnx` has made this file."""
    try:
        return onnx.load(path, "protobuf", load_external_data=False).producer_name == _PRODUCER
    except DecodeError:
        return False


# The encoding.


def _encoded(graph: _Graph, encoder: Encoder, dtype: Any) -> tuple[str, np.ndarray]:
    """Declare the inputs. Return their encoded matrix, and the feature in each of its rows."""
    if encoder.columns is None:
        if embedder := encoder.embedder:
            return _embedding(graph, graph.input(ARRAY, dtype, embedder.width)), np.arange(
                embedder.width
            )
        shape = encoder.shape[:2] if encoder.shape[2:] == (1,) else encoder.shape
        x = graph("Flatten", graph.input(ARRAY, dtype, *shape))
        return graph("Transpose", x), np.arange(np.prod(shape))
    _check_columns(encoder)
    spans, blocks = encoder.feature_spans, []
    used = {i: encoder.columns[i] for i in spans}
    if len(encoder.columns) == 1 and used[0].is_block and not encoder.has_names:  # a list of texts
        used[0] = replace(used[0], name=ARRAY)
    for column in used.values():
        graph.input(column.name, object if column.categories else dtype, column.width or 1)
    order = sorted(used, key=lambda i: used[i].kind == "category")
    for kind, group in groupby(map(used.__getitem__, order), lambda column: column.kind):
        columns = list(group)
        if kind == "category":
            blocks.append(_one_hot(graph, columns, dtype))
        elif kind == "number":
            numbers = _stacked(graph, [column.name for column in columns])
            blocks.append(_weighted(graph, numbers, columns, dtype))
        elif kind == "vector":
            blocks += [_weighted(graph, graph("Transpose", c.name), [c], dtype) for c in columns]
        else:
            blocks += [_embedding(graph, column.name) for column in columns]
    return graph.joined(blocks), np.concatenate([np.r_[spans[i]] for i in order])


def _check_columns(encoder: Encoder) -> None:
    used = [column for column in encoder.columns or [] if column.is_used]
    counts = Counter(column.name for column in used)
    if typed := [column.name for column in used if column.kind == "number" and column.unit]:
        warnings.warn(
            f"the ONNX file takes {listed(typed)} as plain numbers, without the units that the fit "
            "read: give 1.5k as 1500, and a duration in seconds",
            DagefastWarning,
            stacklevel=5,
        )
    for column in used:
        is_embedded = column.kind in ("text", "image") and column.width > 0
        if column.kind in _REMEDIES and not is_embedded:
            raise InputError(
                f"ONNX cannot encode the {LEARNED_KINDS[column.kind]} in the column "
                f"{column.name!r}: {_REMEDIES[column.kind]}, leave the column out, or save the "
                "student as a .dagefast file"
            )
        is_taken = column.name in ("", LABEL, PROBABILITIES) or column.name.startswith("dagefast/")
        if is_taken or counts[column.name] > 1:
            raise InputError(
                f"an ONNX input cannot be called {column.name!r}, which is empty, repeated or an "
                "output's name: rename that column, and fit again"
            )


def _stacked(graph: _Graph, columns: list[str]) -> str:
    """Return values of the shape (rows, 1) as the rows of a matrix, in one copy."""
    shape = graph("Concat", [len(columns)], graph("Shape", columns[0], end=1), axis=0)
    return graph("Reshape", graph.joined(columns), shape, allowzero=1)


def _weighted(graph: _Graph, x: str, columns: list[Column], dtype: Any) -> str:
    offsets, weights = np.array([(column.offset, column.weight) for column in columns]).T
    if not offsets.any() and (weights == 1).all():
        return x
    return graph("Mul", graph("Sub", x, _column(offsets, dtype)), _column(weights, dtype))


def _embedding(graph: _Graph, name: str) -> str:
    """Our embeddings have unit length, and another library's need not."""
    return graph("Transpose", graph("LpNormalization", name, axis=1))


def _one_hot(graph: _Graph, columns: list[Column], dtype: Any) -> str:
    """A missing or unseen category goes to a place after all others, which is then cut off."""
    width, places, start = sum(column.n_features for column in columns), [], 0
    for column in columns:
        codes = {text: column.code_of(normalize_text(text)) for text in _spellings(column)}
        known = {text: start + code for text, code in codes.items() if code >= 0}
        table: Any = {"keys_strings": list(known), "values_int64s": list(known.values())}
        places.append(
            graph("LabelEncoder", column.name, domain="ai.onnx.ml", default_int64=width, **table)
        )
        start += column.n_features
    indices = _stacked(graph, places)
    shape = graph("Concat", [width + 1], graph("Shape", indices, start=1), axis=0)
    zeros = graph("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, dtype)))
    weights = _column(np.array([column.weight for column in columns]), dtype)
    values = graph("Expand", weights, graph("Shape", indices))
    return graph.rows(graph("ScatterElements", zeros, indices, values), 0, width)


def _spellings(column: Column) -> Iterator[str]:
    """ONNX compares strings exactly, so list those of the fit and the likeliest others."""
    yield from column.spellings
    names = [*column.categories, *TRUTH_VALUES]
    for value in map(value_of, column.categories):
        if isinstance(value, float):
            names += [repr(value), repr(value).removesuffix(".0")]
    for name in names:
        for text in (name, name.lower(), name.upper(), name.title()):
            yield from (text, f" {text}", f"{text} ")


# The student.


def _network_inputs(graph: _Graph, x: str, inputs: StudentInputs, dtype: Any) -> tuple[str, str]:
    """Return what `StudentInputs` does: the inputs, and their squared lengths, (1, rows)."""
    x = graph("Where", graph("IsNaN", x), _column(inputs.imputed, dtype), x)
    z = graph("Mul", graph("Sub", x, _column(inputs.origin, dtype)), _column(inputs.before, dtype))
    z = graph("Clip", graph("Cast", z, to=TensorProto.FLOAT), -MAX_SCALED, MAX_SCALED)
    if inputs.after is not None:
        logs = graph("Log", graph("Add", graph("Abs", z), 1.0))
        z = graph("Mul", graph("Mul", graph("Sign", z), logs), _column(inputs.after))
    if inputs.unit_length:
        z = graph("Div", z, graph("Sqrt", graph("Clip", _squared_lengths(graph, z), 1e-30)))
    z = graph("Mul", graph("Sub", z, _column(inputs.means)), inputs.gain)
    lengths, (slopes, intercepts) = _squared_lengths(graph, z), inputs.ramps
    if not slopes.size:
        return z, lengths
    count, n_numbers = slopes.shape
    ramps = graph("Mul", graph("Tile", graph.rows(z, 0, n_numbers), [count, 1]), _column(slopes))
    ramps = graph("Clip", graph("Add", ramps, _column(intercepts)), -1.0, 1.0)
    return graph.joined([z, ramps]), lengths


def _squared_lengths(graph: _Graph, z: str) -> str:
    return graph("ReduceSum", graph("Mul", z, z), [0])


def _has_value(graph: _Graph, x: str, inputs: StudentInputs, dtype: Any) -> str:
    """A magnitude must be above -1 where a zero counts, and above 0 elsewhere. NaN is neither."""
    floors = -_column(np.arange(len(inputs.kept)) < inputs.n_valued, dtype)
    values = graph("Cast", graph("Greater", graph("Abs", x), floors), to=TensorProto.FLOAT)
    return graph("Greater", graph("ReduceSum", values, [0]), 0.0)


def _logits(graph: _Graph, x: str, layers: list[np.ndarray]) -> str:
    for number, layer in enumerate(layers):
        weights = graph("Cast", layer[:-1].T, to=TensorProto.FLOAT)  # once, as the file is opened
        x = graph("Gemm", weights, graph("Relu", x) if number else x, _column(layer[-1]))
    return x


def _softmax(graph: _Graph, logits: str) -> str:
    """The operator of this name would move the classes to the last axis."""
    exponentials = graph("Exp", graph("Sub", logits, graph("ReduceMax", logits, axes=[0])))
    return graph("Div", exponentials, graph("ReduceSum", exponentials, [0]))


def _probabilities(graph: _Graph, logits: str, lengths: str, model: StudentModel) -> str:
    c, rates = len(model.base_rates), _column(model.base_rates)
    doubt = graph.rows(_softmax(graph, logits), c, c + 1)
    nearness = graph("Sub", 2.0, graph("Div", lengths, model.usual_length))
    trust = graph("Clip", graph("Min", graph("Sub", 1.0, doubt), nearness), MIN_WEIGHT)
    proba = _softmax(graph, graph("Mul", graph.rows(logits, 0, c), model.inverse_temperature))
    weight = graph("Mul", trust, 1.0 - model.label_noise)
    return graph("Add", graph("Mul", graph("Sub", proba, rates), weight), rates)


def _codes(graph: _Graph, scores: str, model: StudentModel) -> str:
    """Return each row's class code, as `decide` does."""
    if decision := model.decision:
        own = graph.rows(scores, decision.positive, decision.positive + 1)
        verdict = graph("Where", graph("GreaterOrEqual", own, decision.threshold), 2.0, -1.0)
        is_positive = np.arange(len(model.base_rates)) == decision.positive
        scores = graph("Where", is_positive[:, None], verdict, scores)
    return graph("ArgMax", scores, axis=0, keepdims=0)
