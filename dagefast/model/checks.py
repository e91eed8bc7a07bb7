"""Checks that the parts of a model in a file fit each other. Each failure is a ValueError."""

import math
from typing import Any

import numpy as np

from dagefast.diagnostics.drift import DriftProfile
from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import MAX_SIDE
from dagefast.encode.words import Vocabulary
from dagefast.graph.knn_graph import NeighbourIndex
from dagefast.matrix import Matrix
from dagefast.model.ensemble import Ensemble
from dagefast.model.model import Model
from dagefast.model.predictors import MAX_TREE_DEPTH, ForestPredictor, KNNPredictor
from dagefast.model.student import StudentModel
from dagefast.model.views import NodeViews


def check_sizes(cls: type, fields: dict[str, Any], max_size: int) -> None:
    """Check an object's fields before it is built. `max_size` is that of the largest tensor."""
    if cls is Matrix:
        matrix = Matrix(**fields).checked()
        _require(not matrix.is_sparse or matrix.n_features <= max_size, "rows and their columns")
    elif cls is Vocabulary:
        _require(fields["idf"].shape == (len(fields["words"]),), "words and their weights")
        _require(0 <= fields.get("n_gram_count", 0) < max(len(fields["words"]), 1), "terms")
    elif cls is ForestPredictor:
        _check_forest(ForestPredictor(**fields))
    elif cls is NodeViews and (nodes := fields["nodes"]) is not None:
        _require(nodes.n_features == len(fields["standardizer"].centre), "nodes and their columns")
    elif cls is StudentModel:
        _check_student(StudentModel(**fields))
    elif cls is Ensemble:
        _check_ensemble(Ensemble(**fields))
    elif isinstance(index := fields.get("index"), NeighbourIndex):
        parts = [index.radii, *(fields[name] for name in ("proba", "reached") if name in fields)]
        # The rows of a `NodeViews` are empty until it has derived them.
        _require_same_length([*parts, index.rows] if len(index.rows) else parts)
    elif "classes_" in fields:  # an estimator
        if isinstance(student := fields.get("_model"), StudentModel):
            _require(fields["classes_"].shape == student.base_rates.shape, "classes and outputs")
            _check_profile(student.drift_profile, fields["encoder_"])
        else:
            _check_labels(fields)
        if isinstance(fields.get("_model"), Model):
            _check_sample(fields["_model"], len(fields["unreached_"]))
            _check_findings(fields)
        network = fields.get("network_config")  # whose convolutions take images of any size
        _check_encoder(fields["encoder_"], math.prod(network.input_shape) if network else max_size)


def _check_ensemble(ensemble: Ensemble) -> None:
    """Check the parts that have a row for each node or a tree's column: a trial reads few."""
    views = ensemble.views
    indexes = [*views.indexes.values(), views.learned.index]
    _require_same_length(
        [
            *(part for index in indexes for part in (index.rows, index.radii)),
            *(each.proba for each in ensemble.predictors(KNNPredictor)),
            ensemble.novelty_detector.scores,
        ]
    )
    for forest in ensemble.predictors(ForestPredictor):
        seen = (
            views.index("plain").rows.n_features if forest.columns is None else len(forest.columns)
        )
        _require(_are_indices(forest.trees.feature.numpy(), seen), "trees and their columns")


def _check_student(student: StudentModel) -> None:
    """Check what the trial's blank row does not reach, or would take by broadcasting."""
    inputs, c, decision = student.inputs, len(student.base_rates), student.decision
    scaling = inputs.imputed, inputs.origin, inputs.before, inputs.means, inputs.after
    _require(all(a is None or a.shape == inputs.kept.shape for a in scaling), "inputs and scales")
    _require(student.guess is None or student.guess.shape == (c,), "classes and its guess")
    _require(student.layers[-1].shape[1:] == (c + 1,) and student.usual_length > 0, "outputs")
    _require(decision is None or 0 <= decision.positive < c, "classes and its decision")


def _require_same_length(parts: list[Any]) -> None:
    _require(len(set(map(len, parts))) == 1, "nodes and their values")


def _check_forest(forest: ForestPredictor) -> None:
    """Check the branches that a trial does not take. That each ends at a leaf bounds the walk."""
    trees, columns = forest.trees, forest.columns
    roots, children, size = trees.roots.numpy(), trees.children.numpy(), len(trees.threshold)
    _require(
        trees.depth <= MAX_TREE_DEPTH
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


def _check_sample(model: Model, n_rows: int) -> None:
    """Check what `suggest` takes, which is too slow to try."""
    needs, n_nodes = model.needs, len(model.ensemble.views.learned.reached)
    rows, nodes = needs.sample_rows, needs.sample_nodes
    _require(
        rows.shape == nodes.shape
        and _are_indices(rows, n_rows)
        and _are_indices(needs.conflicts, n_rows)
        and model.novelty.shape == (n_rows,)
        and all(_are_indices(each, n_nodes) for each in (nodes, *needs.clusters))
        and np.bincount(nodes, minlength=n_nodes).all()
        and needs.disagreement.shape == (n_nodes,)
        and np.isfinite(needs.disagreement).all(),
        "rows and its nodes",
    )


def _check_findings(fields: dict[str, Any]) -> None:
    """Check the indices that a trial prediction does not use, or that size an array."""
    (n, c), model = fields["label_distributions_"].shape, fields["_model"]
    held_out = model.held_out
    codes, places = (held_out.classes, held_out.predicted), (held_out.rows, held_out.groups)
    are_in_range = [*(_are_indices(a, c) for a in codes), *(_are_indices(a, n) for a in places)]
    _require(all(are_in_range), "classes and its held-out labels")
    _require(model.shares.shape == (c, 3), "classes and their shares")
    issues = model.label_issues
    _require_same_shape(issues.rows, issues.proposed, issues.scores, issues.is_suspect)
    are_in_range = [_are_indices(issues.rows, n), _are_indices(issues.proposed + 1, c + 1)]
    _require(all(are_in_range) and issues.is_suspect.dtype == bool, "labels and their issues")
    _check_sources(model, n, c)
    seed = fields["_audit_seed"]
    _require(all(type(part) is int and part >= 0 for part in seed), "audit and its seed")
    if (proof := fields["certificate_"]) is not None:
        k, is_paired = len(proof.classes), proof.answers.shape == proof.predicted.shape
        are_codes = _are_indices(proof.answers + 1, k + 1) and _are_indices(proof.predicted, k)
        _require(k in (0, c) and proof.shares.shape == (k, 3), "audit and its classes")
        _require(is_paired and are_codes, "audit and its answers")
    _require(_are_indices(model.evidence.lacking, n), "rows and their evidence")
    _check_profile(model.drift_profile, fields["encoder_"])


def _check_sources(model: Model, n: int, c: int) -> None:
    sources, guesses, report = model.sources, model.inputs.guesses, model.source_report
    if sources is None or report is None:
        _require(not (sources or report or guesses), "guesses and their sources")
        return
    m = len(sources.names)
    _require_same_shape(np.empty(m), report.coverage, report.n_checked, report.helped)
    shapes = sources.evidence.shape, sources.offsets.shape, report.accuracy.shape
    _require(shapes == ((m, c + 1, c), (c,), (m, 3)), "sources and their classes")
    _require(report.names == sources.names and report.n_right.shape == (3,), "sources and labels")
    if guesses is not None:
        are_codes = _are_indices(guesses.codes.ravel() + 1, len(guesses.values) + 1)
        are_plain = all(isinstance(value, str | int) for value in guesses.values)
        is_shaped = guesses.codes.shape == (n, m) and guesses.sources == sources.names
        _require(are_codes and are_plain and is_shaped, "rows and their guesses")


def _require_same_shape(*arrays: np.ndarray) -> None:
    _require(len({each.shape for each in arrays}) == 1, "findings and their number")


def _check_profile(profile: DriftProfile, encoder: Encoder) -> None:
    m, width = len(profile.features), math.prod(encoded_shape(encoder))
    is_shaped = (profile.deciles.shape, profile.fractions.shape) == ((9, m), (19, m))
    _require(is_shaped and profile.n_rows > 0 and _are_indices(profile.features, width), "columns")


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
        and all(c.width > 0 for c in columns if c.kind == "vector")
        and all(c.kind != "parts" or (c.categories and not c.vocabulary) for c in columns)
        and all(
            math.isfinite(c.offset + c.weight + c.hour_weight + c.weekday_weight) for c in columns
        )
        and (encoder.image_shape or all(0 < c.width == width for c in embedded))
        and 0 < math.prod(encoded_shape(encoder)) <= max_features,
        "columns and its features",
    )


def encoded_shape(encoder: Encoder) -> tuple[int, ...]:
    """Return the shape of one encoded row."""
    if encoder.image_shape:
        return encoder.image_shape
    if encoder.columns is not None:
        return (sum(column.n_features for column in encoder.columns if column.is_used),)
    return (encoder.embedder.width,) if encoder.embedder else encoder.shape


def _require(holds: Any, parts: str) -> None:
    if not holds:
        raise ValueError(f"its {parts} do not agree")
