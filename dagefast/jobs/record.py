"""The schema of run.json, and the functions that fill it in.

docs/reference/run-json.md explains each key, and a test holds that page to the classes here.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from dagefast.base import SemiSupervisedClassifier
from dagefast.description import DiagnosticsDescription, FitDescription, GraphDescription
from dagefast.diagnostics.certificate import Certificate
from dagefast.encode.encoder import Encoded
from dagefast.environment import info
from dagefast.io.reading import image_folders
from dagefast.jobs.config import TrainConfig
from dagefast.jobs.inputs import TrainingInput

_MAX_LISTED_ROWS = 1000
_MAX_LISTED_CLUSTERS = 100


class SettingsRecord(TypedDict):
    """The flags by their own names, without those that change no result."""

    data: str
    label: str | None
    n_labels: int | None
    out: str
    method: str
    recipe: str
    seed: int
    time_limit: float | None
    device: str
    ignore: Sequence[str]
    group: str | None
    unlabeled: str | None
    labels: list[str]
    edges: str | None
    embed: str | None
    min_confidence: float
    runners_up: int
    positive: str | None
    min_recall: float | None
    decimal: str | None
    dates: str | None
    sheet: str | None
    delimiter: str | None
    encoding: str | None
    header_line: int | None
    no_header: bool
    quotes: bool | None
    features: str | None
    classes: str | None
    set: dict[str, Any]
    id: str | None
    kind: list[str]


class PretrainedRecord(TypedDict):
    """The pretrained encoder."""

    name: str
    revision: str


class BlendRecord(TypedDict):
    """A stacked ensemble."""

    summary: str
    weights: dict[str, float]
    priors: dict[str, float]


class TrustRecord(TypedDict):
    """The out-of-fold diagnostics."""

    accuracy: float | None
    accuracy_interval: tuple[float, float]
    class_shares: list[dict[str, Any]]
    baseline_accuracy: float
    threshold: float | None
    class_report: list[dict[str, Any]]
    labels_alone: float | None
    labels_alone_interval: tuple[float, float]
    held_out_labels: int
    unlabeled_helped: bool | None
    classes: list[dict[str, Any]]
    coverage: list[Any]
    suspect_labels: list[int]
    giveaways: list[tuple[str, ...]]
    unfamiliar_clusters: list[list[int]]


class CertificateRecord(TypedDict):
    """The result of an audit."""

    summary: str
    rows: int
    lower_bound: float
    target: float
    confidence: float
    answers: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    class_shares: list[dict[str, Any]]
    more_answers: int


class GraphRecord(TypedDict):
    """A learned graph that labels the rows on its own."""

    k: int
    mu: float | None
    configurations_tried: int
    chosen: dict[str, Any] | None
    feature_weights: dict[str, float]


class NeighboursRecord(TypedDict):
    """The search for each row's nearest neighbours."""

    search: str
    recall: float


class TrainingRecord(TypedDict):
    """The training of a network."""

    steps: int
    losses: dict[str, float]
    comparison: dict[str, float] | None


class OriginRecord(TypedDict, total=False):
    """The keys that identify the data."""

    data_sha256: str | None  # these two for the user's own data
    image_folders: list[str]
    data_set: str  # these two for a public data set
    complete: bool


class _FitRecord(TypedDict, total=False):
    blend: BlendRecord
    trust: TrustRecord
    graph: GraphRecord
    neighbours: NeighboursRecord
    training: TrainingRecord


class _FinalRecord(TypedDict, total=False):
    test_error_percent: dict[str, float]  # for a public data set
    certificate: CertificateRecord  # after an audit
    seconds: float  # every file has these two, which are known once the results have been written
    sha256: dict[str, str]


class RunRecord(OriginRecord, _FitRecord, _FinalRecord):
    """The content of run.json."""

    settings: SettingsRecord
    versions: dict[str, str]
    backend: dict[str, Any]
    classes: list[Any]
    columns: dict[str, str]
    pretrained: PretrainedRecord | None
    rows: dict[str, int]
    notes: list[str]
    warnings: list[str]


def make_record(
    config: TrainConfig,
    inputs: TrainingInput,
    model: SemiSupervisedClassifier,
    encoded: Encoded,
    *,
    rows: dict[str, int],
    notes: list[str],
    warnings: list[str],
    test_errors: dict[str, float],
) -> RunRecord:
    """Return the record of a fitted model, without "seconds" and "sha256"."""
    backend = info()
    versions = backend.pop("versions")
    embedder = model.encoder_.embedder
    final: _FinalRecord = {"test_error_percent": test_errors} if test_errors else {}
    return {
        "settings": _describe_settings(config, model.get_params()),
        **_describe_origin(config, inputs),
        "versions": versions,
        "backend": backend | {"device": str(model.device_for(encoded))},
        "classes": model.classes_.tolist(),
        "columns": {column.name: column.kind for column in model.encoder_.columns or []},
        "pretrained": {"name": embedder.name, "revision": embedder.revision} if embedder else None,
        "rows": rows,
        "notes": notes,
        "warnings": warnings,
        **_describe_fit(model.describe(), model.classes_.tolist()),
        **final,
    }


def describe_certificate(certificate: Certificate) -> CertificateRecord:
    """Return the record of an audit. The rows themselves are marked in the predictions."""
    return {
        "summary": str(certificate),
        "rows": len(certificate.rows),
        "lower_bound": certificate.lower_bound,
        "target": certificate.target,
        "confidence": certificate.confidence,
        "answers": certificate.n_answers,
        "accuracy": certificate.accuracy,
        "accuracy_interval": certificate.accuracy_interval,
        "class_shares": _as_records(certificate.class_shares),
        "more_answers": certificate.more_answers,
    }


def _describe_origin(config: TrainConfig, inputs: TrainingInput) -> OriginRecord:
    if inputs.public:
        return {"data_set": inputs.public.title, "complete": inputs.public.shortfall is None}
    return {
        "data_sha256": inputs.checksum,
        "image_folders": [str(folder.resolve()) for folder in image_folders(Path(config.data))],
    }


def _describe_settings(config: TrainConfig, params: dict[str, Any]) -> SettingsRecord:
    """Return the flags. Those that --set can overrule come from the estimator's `params`."""
    read = config.read
    return {
        "data": config.data,
        "label": read.label,
        "n_labels": config.n_labels,
        "out": str(config.out),
        "method": config.method,
        "recipe": params.get("recipe", config.recipe),
        "seed": config.seed,
        "time_limit": params["time_limit"],
        "device": params["device"],
        "ignore": read.ignore,
        "group": read.group,
        "unlabeled": read.unlabeled,
        "labels": [str(path) for path in read.labels],
        "edges": None if config.edges is None else str(config.edges),
        "embed": config.embed,
        "min_confidence": config.min_confidence,
        "runners_up": config.runners_up,
        "positive": config.positive,
        "min_recall": config.min_recall,
        "decimal": read.decimal,
        "dates": read.dates,
        "sheet": read.file.sheet,
        "delimiter": read.file.delimiter,
        "encoding": read.file.encoding,
        "header_line": read.file.header_line,
        "no_header": read.file.no_header,
        "quotes": read.file.quotes,
        "classes": None if read.classes is None else str(read.classes),
        "features": read.file.features,
        "set": dict(config.settings),
        "id": read.id_column,
        "kind": [f"{name}={kind}" for name, kind in read.kinds.items()],
    }


def _describe_fit(fit: FitDescription, classes: list[Any]) -> _FitRecord:
    record: _FitRecord = {}
    if fit.ensemble:
        record["blend"] = {
            "summary": fit.ensemble.summary,
            "weights": fit.ensemble.weights,
            "priors": dict(zip(map(str, classes), fit.ensemble.priors.tolist(), strict=True)),
        }
    if fit.diagnostics:
        record["trust"] = _describe_diagnostics(fit.diagnostics)
    if fit.graph and not fit.ensemble:
        record["graph"] = _describe_graph(fit.graph)
    if fit.graph:
        recall = fit.graph.neighbour_recall
        record["neighbours"] = {
            "search": "exact" if recall is None else "approximate",
            "recall": 1.0 if recall is None else recall,
        }
    if fit.training:
        record["training"] = {
            "steps": fit.training.steps,
            "losses": fit.training.history[-1],
            "comparison": fit.training.comparison,
        }
    return record


def _describe_diagnostics(diagnostics: DiagnosticsDescription) -> TrustRecord:
    overall, *classes = _as_records(diagnostics.accuracy_table)
    clusters = diagnostics.unfamiliar_clusters[:_MAX_LISTED_CLUSTERS]
    return {
        "accuracy": None if math.isnan(diagnostics.accuracy) else diagnostics.accuracy,
        "accuracy_interval": diagnostics.accuracy_interval,
        "class_shares": _as_records(diagnostics.class_shares),
        "baseline_accuracy": diagnostics.commonest[1],
        "threshold": diagnostics.threshold,
        "class_report": _as_records(diagnostics.class_report),
        "labels_alone": overall["labels_alone"],
        "labels_alone_interval": (overall["labels_alone_low"], overall["labels_alone_high"]),
        "held_out_labels": overall["held_out"],
        "unlabeled_helped": diagnostics.unlabeled_helped,
        "classes": classes,
        "coverage": diagnostics.coverage.to_dict("records"),
        "suspect_labels": diagnostics.label_issues[:_MAX_LISTED_ROWS].tolist(),
        "giveaways": diagnostics.leaking_columns,
        "unfamiliar_clusters": [rows[:_MAX_LISTED_ROWS].tolist() for rows in clusters],
    }


def _as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """pandas' own JSON has null for NaN."""
    return list(json.loads(table.reset_index().to_json(orient="records")))


def _describe_graph(graph: GraphDescription) -> GraphRecord:
    return {
        "k": graph.k,
        "mu": graph.mu,
        "configurations_tried": len(graph.search),
        "chosen": graph.search[0] if graph.search else None,
        "feature_weights": dict(zip(graph.feature_names, graph.bandwidths.tolist(), strict=True)),
    }
