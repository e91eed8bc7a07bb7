"""run.json: its keys, and the sections that describe a fit and an audit.

docs/make_reference.py writes the manual's page from the keys' docstrings.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import pandas as pd

from dagefast.base import DiagnosticsDescription, SemiSupervisedClassifier
from dagefast.diagnostics.certificate import Certificate

Rows = Sequence[Mapping[Any, Any]]  # of a table
Interval = tuple[float, float]

_MAX_LISTED_ROWS = 1000
_MAX_LISTED_CLUSTERS = 100


class Blend(TypedDict):
    """With `--method auto`: the ensemble."""

    summary: str
    """What was chosen, and how well it did, in words."""
    weights: dict[str, float]
    """Each base learner's fraction of the stacking weights, the largest first."""
    priors: dict[str, float]
    """Each class's proportion among all rows, given or estimated."""


class Trust(TypedDict):
    """With `--method auto`: the diagnostics, from held-out labels. Intervals are for 90%."""

    accuracy: float | None
    """The estimate for the unlabeled rows, or null where too few labels could be held out."""
    accuracy_interval: Interval
    """Its interval."""
    baseline_accuracy: float
    """That of always answering the commonest class."""
    labels_alone: float | None
    """The same estimate for a baseline that uses only the labeled rows."""
    labels_alone_interval: Interval
    """Its interval."""
    held_out_labels: int
    """How many labels the estimates rest on."""
    unlabeled_helped: bool | None
    """Whether the ensemble beat that baseline, or null where the labels are too few to tell."""
    classes: Rows
    """For each `class`: `held_out`, `accuracy` and `labels_alone`, with their intervals."""
    class_shares: Rows
    """For each `class`: its `share` of all rows, from `low` to `high`."""
    class_report: Rows
    """For each `class`: `precision` and `recall`, with their intervals and counts."""
    threshold: float | None
    """The probability from which a row gets the class of `--positive`."""
    coverage: Rows
    """For each `min_confidence`: the `rows` that reach it, `coverage` and `expected_error`."""
    suspect_labels: list[int]
    """Up to 1,000 rows whose given label looks wrong, the most suspect first."""
    label_issues: int
    """The number of lines in `label_issues.csv`."""
    sources: Rows
    """For each `source` of guesses: its `accuracy` and `coverage`, and whether it `helped`."""
    giveaways: list[tuple[str, ...]]
    """Sets of columns from which the label can be read off."""
    unfamiliar_clusters: list[list[int]]
    """Up to 100 clusters that are unlike any labeled class, each with up to 1,000 of its rows."""


class Audit(TypedDict):
    """After `dagefast audit`. The next `train` drops it."""

    summary: str
    """All of it, in words."""
    rows: int
    """How many rows are certified. The predictions mark them."""
    lower_bound: float
    """The least fraction of their labels that is right: the target, or 0 without rows."""
    target: float
    """As asked for."""
    confidence: float
    """As asked for."""
    answers: int
    """How many rows were checked."""
    accuracy: float
    """That of all predicted labels, by those answers."""
    accuracy_interval: Interval
    """Its interval."""
    class_shares: Rows
    """As in `trust`, by those answers."""
    more_answers: int
    """About how many more would certify clearly more rows, or 0."""


class Graph(TypedDict):
    """With `--method pglearn`: the learned graph."""

    k: int
    """The number of neighbours."""
    mu: float | None
    """The weight of the neighbours in label spreading."""
    configurations_tried: int
    """How many the search tried."""
    chosen: dict[str, Any] | None
    """The best one, as in `PGLearn.search_`, or null without a search."""
    feature_weights: dict[str, float]
    """Each feature's weight in the squared distance, in that feature's own units."""


class Neighbours(TypedDict):
    """With `--method auto` or `pglearn`: the search for nearest neighbours."""

    search: str
    """`exact` or `approximate`."""
    recall: float
    """The measured fraction of the true neighbours that it finds."""


class Training(TypedDict):
    """With `--method dage`: the network's training."""

    steps: int
    """The number of steps taken."""
    losses: dict[str, float]
    """The last `step`, and each loss's mean shortly before it."""
    comparison: Mapping[str, Any] | None
    """The number of held-out `labels`, and the accuracies of `dage` and `labels_alone` on them."""


class Record(TypedDict, total=False):
    """The whole file. A run has those keys that its data and its method give."""

    settings: dict[str, Any]
    """`data`, and each flag that changes the result, with `_` for `-`: enough to repeat the run."""
    data_sha256: str | None
    """The checksum of DATA, or null for a folder."""
    image_folders: list[str]
    """The folders from which relative paths of images lead."""
    data_set: str
    """A public data set's name, and what an incomplete copy lacks."""
    complete: bool
    """Whether that copy has all the official rows."""
    test_error_percent: dict[str, float]
    """The error on its test rows, of `blend`, of `graph`, or of `teacher` and `student`."""
    versions: dict[str, str]
    """Those of dagefast, Python and the main libraries."""
    backend: dict[str, Any]
    """What `dagefast info` shows. Its `device` is the one that the fit used."""
    classes: list[Any]
    """The classes, sorted."""
    columns: Mapping[str, str]
    """Each column's kind. One that is left out is an `identifier`, `empty`, or an `idle` text."""
    pretrained: dict[str, Any] | None
    """The `name` and the `revision` of the model of `--embed`."""
    rows: Mapping[str, int]
    """The number of rows with each `label_status`."""
    notes: list[str]
    """What was decided about the input, and what to look into."""
    warnings: list[str]
    """The warnings that were shown."""
    seconds: float
    """The run's wall-clock time, without the start of Python and its imports."""
    tasks: dict[str, float]
    """For a table that is read in parts: the number of `parts`, and the tasks' `seconds`."""
    sha256: dict[str, str]
    """The checksum of each other result file, which shows whether it has been edited."""
    blend: Blend
    trust: Trust
    certificate: Audit
    graph: Graph
    neighbours: Neighbours
    training: Training


def record_of_fit(model: SemiSupervisedClassifier) -> Record:
    """Return those sections of run.json that the model's method has."""
    fit = model.describe()
    record: Record = {}
    if fit.ensemble:
        classes = map(str, model.classes_.tolist())
        record["blend"] = {
            "summary": fit.ensemble.summary,
            "weights": fit.ensemble.weights,
            "priors": dict(zip(classes, fit.ensemble.priors.tolist(), strict=True)),
        }
    if fit.diagnostics:
        record["trust"] = _record_of_diagnostics(fit.diagnostics)
    if (graph := fit.graph) and not fit.ensemble:
        weights = graph.bandwidths.tolist()
        record["graph"] = {
            "k": graph.k,
            "mu": graph.mu,
            "configurations_tried": len(graph.search),
            "chosen": graph.search[0] if graph.search else None,
            "feature_weights": dict(zip(graph.feature_names, weights, strict=True)),
        }
    if graph:
        record["neighbours"] = {
            "search": "exact" if graph.neighbour_recall is None else "approximate",
            "recall": 1.0 if graph.neighbour_recall is None else graph.neighbour_recall,
        }
    if fit.training:
        record["training"] = {
            "steps": fit.training.steps,
            "losses": fit.training.history[-1],
            "comparison": fit.training.comparison,
        }
    return record


def record_of_audit(certificate: Certificate) -> Audit:
    """Return the section "certificate". The rows themselves are marked in the predictions."""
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


def _record_of_diagnostics(diagnostics: DiagnosticsDescription) -> Trust:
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
        "suspect_labels": diagnostics.suspect_labels[:_MAX_LISTED_ROWS].tolist(),
        "label_issues": len(diagnostics.label_issues),
        "sources": _as_records(diagnostics.sources.table()) if diagnostics.sources else [],
        "giveaways": diagnostics.leaking_columns,
        "unfamiliar_clusters": [rows[:_MAX_LISTED_ROWS].tolist() for rows in clusters],
    }


def _as_records(table: pd.DataFrame) -> Rows:
    """pandas' own JSON has null for NaN."""
    return list(json.loads(table.reset_index().to_json(orient="records")))
