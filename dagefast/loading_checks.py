"""Checks that the parts of a loaded model fit each other. Each failure is a ValueError."""

import copy
import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from dagefast.auto.candidates.forest import ForestPredictor
from dagefast.auto.candidates.predictors import KNNPredictor
from dagefast.auto.candidates.trees import MAX_DEPTH
from dagefast.auto.diagnose import Diagnostics
from dagefast.auto.ensemble import BaseEnsemble, StackedEnsemble
from dagefast.base import SemiSupervisedClassifier
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.image_files import MAX_SIDE
from dagefast.encode.words import Vocabulary
from dagefast.graph.knn_graph import NeighbourIndex
from dagefast.matrix import Matrix

_MAX_TRIAL_PIXELS = 2**20  # a larger image is not worth a pass through the network at each load


def check_sizes(cls: type, fields: dict[str, Any], max_size: int) -> None:
    """Check an object's fields before it is built. `max_size` is that of the largest tensor."""
    if cls is Matrix:
        _check_matrix(Matrix(**fields), max_size)
    elif cls is Vocabulary:
        _require(fields["idf"].shape == (len(fields["words"]),), "words and their weights")
        _require(0 <= fields.get("n_gram_count", 0) < max(len(fields["words"]), 1), "terms")
    elif cls is ForestPredictor:
        _check_forest(ForestPredictor(**fields))
    elif counts := _node_counts(cls, fields):
        _require(len(counts) == 1, "nodes and their values")
        if cls is BaseEnsemble:
            _check_forest_columns(fields)
    elif issubclass(cls, SemiSupervisedClassifier):
        _check_labels(fields)
        if "_diagnostics" in fields:
            _check_sample(fields["_diagnostics"], fields["_ensemble"], len(fields["unreached_"]))
            _check_findings(fields)
        network = fields.get("network_config")  # whose convolutions take images of any size
        _check_encoder(fields["encoder_"], math.prod(network.input_shape) if network else max_size)


def try_prediction(model: SemiSupervisedClassifier) -> None:
    """Label one blank row, which takes every tensor that a prediction does, and so its shape."""
    shape = _encoded_shape(model.encoder_)
    if len(shape) > 1 and math.prod(shape) > _MAX_TRIAL_PIXELS:
        return
    x = torch.zeros(1, *shape, dtype=torch.uint8) if len(shape) > 1 else np.zeros((1, *shape))
    trial = copy.copy(model)
    trial.n_jobs, trial.device = 1, "cpu"
    with suppress(ImportError), warnings.catch_warnings(action="ignore"):  # of a missing extra
        proba = trial.predict_details(Encoded(model.encoder_, x)).proba
        _require(proba.shape == (1, len(model.classes_)), "classes and its probabilities")


def _node_counts(cls: type, fields: dict[str, Any]) -> set[int]:
    """Return the lengths of the parts that have a row for each node, of which a trial reads few."""
    parts = []
    if cls is NeighbourIndex:
        parts = [fields["rows"], fields["radii"]]
    elif isinstance(index := fields.get("index"), NeighbourIndex):
        parts = [index.rows, *(fields[name] for name in ("proba", "reached") if name in fields)]
    elif cls is BaseEnsemble:
        parts = [index.rows for index in (*fields["indexes"].values(), fields["pglearn"].index)]
        parts += [p.proba for p, _ in fields["predictors"].values() if isinstance(p, KNNPredictor)]
    elif cls is StackedEnsemble:
        parts = [fields["base"].pglearn.index.rows, fields["novelty_detector"].scores]
    return set(map(len, parts))


def _check_matrix(matrix: Matrix, max_size: int) -> None:
    _require(type(matrix.n_features) is int, "rows and their width")
    if matrix.csr_index is None:
        _require(matrix.values.shape[1:] == (matrix.n_features,), "rows and their width")
        return
    indptr, columns, values = (part.numpy() for part in matrix.parts)
    is_typed = indptr.dtype == np.int64 and columns.dtype == np.int32
    _require(is_typed and matrix.n_features <= max_size, "sparse rows and their columns")
    rows = sp.csr_array((values, columns, indptr), shape=(len(matrix), matrix.n_features))
    rows.check_format(full_check=True)
    _require(rows.nnz == len(values) and (np.diff(indptr) >= 0).all(), "sparse rows and values")


def _check_forest(forest: ForestPredictor) -> None:
    """Check the branches that a trial does not take. That each ends at a leaf bounds the walk."""
    trees, columns = forest.trees, forest.columns
    roots, children, size = trees.roots.numpy(), trees.children.numpy(), len(trees.threshold)
    _require(
        trees.depth <= MAX_DEPTH
        and children.shape == (size, 2)
        and 0 < len(roots) <= trees.n_leaves == len(forest.leaf_proba)
        and _are_indices(roots, size)
        and _are_indices(children.ravel(), size)
        and trees.feature.shape == (size,)
        and (columns is None or len(columns) == len(columns.unique())),
        "trees and their nodes",
    )
    for _ in range(trees.depth):
        roots = np.unique(children[roots])
    _require(_are_indices(roots, trees.n_leaves), "trees and their leaves")


def _check_forest_columns(base: dict[str, Any]) -> None:
    width = base["indexes"]["plain"].rows.n_features
    for forest, _ in base["predictors"].values():
        if isinstance(forest, ForestPredictor):
            seen = width if forest.columns is None else len(forest.columns)
            _require(_are_indices(forest.trees.feature.numpy(), seen), "trees and their columns")


def _check_labels(fields: dict[str, Any]) -> None:
    names = "classes_", "label_distributions_", "unreached_", "labeled_indices_"
    classes, proba, unreached, labeled = arrays = [fields[name] for name in names]
    _require(all(isinstance(array, np.ndarray) for array in arrays), "labels and their types")
    _require(
        (classes.ndim, unreached.ndim, proba.dtype.kind, unreached.dtype.kind) == (1, 1, "f", "b")
        and proba.shape == (len(unreached), len(classes))
        and ((proba >= 0) & (proba < 2)).all()
        and _are_indices(labeled, len(proba)),
        "classes, rows and labels",
    )


def _check_sample(diagnostics: Diagnostics, ensemble: StackedEnsemble, n_rows: int) -> None:
    """Check what `suggest` takes, which is too slow to try."""
    rows, nodes = diagnostics.sample_rows, diagnostics.sample_nodes
    n_nodes = len(ensemble.base.pglearn.index.rows)
    _require(
        rows.shape == nodes.shape
        and _are_indices(rows, n_rows)
        and _are_indices(diagnostics.label_issues, n_rows)
        and all(_are_indices(each, n_nodes) for each in (nodes, *diagnostics.clusters))
        and np.bincount(nodes, minlength=n_nodes).all()
        and diagnostics.disagreement.shape == (n_nodes,)
        and np.isfinite(diagnostics.disagreement).all(),
        "rows and its nodes",
    )


def _check_findings(fields: dict[str, Any]) -> None:
    """Check the indices that a trial prediction does not use, or that size an array."""
    (n, c), held_out = fields["label_distributions_"].shape, fields["_diagnostics"].held_out
    if held_out is not None:
        codes, places = (held_out.classes, held_out.predicted), (held_out.rows, held_out.groups)
        are_in_range = [*(_are_indices(a, c) for a in codes), *(_are_indices(a, n) for a in places)]
        _require(all(are_in_range), "classes and its held-out labels")
    _require(fields["_diagnostics"].shares.shape == (c, 3), "classes and their shares")
    seed = fields["_audit_seed"]
    _require(all(type(part) is int and part >= 0 for part in seed), "audit and its seed")
    if (proof := fields["certificate_"]) is not None:
        k, is_paired = len(proof.classes), proof.answers.shape == proof.predicted.shape
        are_codes = _are_indices(proof.answers + 1, k + 1) and _are_indices(proof.predicted, k)
        _require(k in (0, c) and proof.shares.shape == (k, 3), "audit and its classes")
        _require(is_paired and are_codes, "audit and its answers")
    if (evidence := fields["_evidence"]) is not None:
        _require(_are_indices(evidence.lacking, n), "rows and their evidence")
    if (profile := fields["_drift_profile"]) is not None:
        m, width = len(profile.features), math.prod(_encoded_shape(fields["encoder_"]))
        is_shaped = (profile.deciles.shape, profile.fractions.shape) == ((9, m), (19, m))
        is_filled = m > 0 and profile.n_rows > 0
        _require(is_shaped and is_filled and _are_indices(profile.features, width), "columns")


def _are_indices(array: np.ndarray, size: int) -> bool:
    is_typed = array.ndim == 1 and array.dtype.kind == "i"
    return is_typed and bool(((array >= 0) & (array < size)).all())


def _check_encoder(encoder: Encoder, max_features: int) -> None:
    _require(isinstance(encoder, Encoder), "encoder and its type")
    columns, image_shape = encoder.columns or [], encoder.image_shape or (1, 1, 1)
    width = encoder.embedder.width if encoder.embedder else 0
    embedded = [c for c in columns if c.kind in ("text", "image") and not c.vocabulary]
    _require(
        len(encoder.shape) in (1, 3)
        and len(image_shape) == 3
        and all(type(size) is int and size > 0 for size in (*encoder.shape, *image_shape))
        and max(image_shape) <= MAX_SIDE
        and (encoder.columns is None or tuple(encoder.shape) == (len(columns),))
        and all(type(c.width) is int and c.width >= 0 for c in columns)
        and all(c.width == 0 for c in columns if not c.is_block)
        and all(c.vocabulary is None for c in columns if c.kind in ("vector", "category"))
        and all(c.kind != "parts" or (c.categories and not c.vocabulary) for c in columns)
        and all(
            math.isfinite(c.offset + c.weight + c.hour_weight + c.weekday_weight) for c in columns
        )
        and (encoder.image_shape or all(0 < c.width == width for c in embedded))
        and 0 < math.prod(_encoded_shape(encoder)) <= max_features,
        "columns and its features",
    )


def _encoded_shape(encoder: Encoder) -> tuple[int, ...]:
    if encoder.image_shape:
        return encoder.image_shape
    if encoder.columns is not None:
        return (sum(column.n_features for column in encoder.columns if column.is_used),)
    return (encoder.embedder.width,) if encoder.embedder else encoder.shape


def _require(holds: Any, parts: str) -> None:
    if not holds:
        raise ValueError(f"its {parts} do not agree")
