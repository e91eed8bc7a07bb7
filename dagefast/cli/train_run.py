"""One run of `dagefast train`: read, fit, write, and say what happened."""

import hashlib
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from dagefast._info import info
from dagefast.cli.console import note, progress_bar, reporting
from dagefast.io import run_folder
from dagefast.io.labeled_table import split_table
from dagefast.io.table import read_table
from dagefast.pglearn.estimator import PGLearn

_FLAG_FOR = {"random_state": "--seed", "unlabeled": "--unlabeled"}


@dataclass(frozen=True)
class Request:
    data: Path
    label: str
    out: Path
    method: str
    recipe: str
    settings: dict[str, Any]
    seed: int
    time_limit: float | None
    device: str
    ignore: tuple[str, ...]
    id_column: str | None
    unlabeled: str | None


def run(request: Request) -> None:
    began = time.perf_counter()
    with reporting() as warned:
        model = _estimator(request)
        left_out = [*request.ignore, *([request.id_column] if request.id_column else [])]
        table = split_table(read_table(request.data), request.label, left_out, request.unlabeled)
        for message in table.notes:
            note(message)
        run_folder.prepare_folder(request.out, request.data, table.cells)
        with progress_bar("Learning the graph") as progress:
            model.fit(table.features, table.labels, progress=progress)

        status = np.where(model.unreached_, "unreached", "predicted")
        status[[label != "" for label in table.labels]] = "given"
        confidence = model.label_distributions_.max(axis=1)
        run_folder.write_predictions(
            request.out, table.cells, model.transduction_, confidence, status
        )
        backend, counts = info(), Counter(status.tolist())
        seconds = time.perf_counter() - began
        record = {
            "settings": _settings(request, model),
            "versions": backend.pop("versions"),
            "backend": backend,
            "seconds": round(seconds, 3),
            "data_sha256": hashlib.sha256(request.data.read_bytes()).hexdigest(),
            "rows": dict(counts),
            "classes": model.classes_.tolist(),
            "notes": table.notes,
            "warnings": warned,
            "graph": _graph(model),
        }
        run_folder.write_record(request.out, record)
    tally = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    written = request.out / run_folder.PREDICTIONS
    click.echo(f"Labeled {len(status):,} rows in {seconds:.1f} s ({tally}): {written}")


def _estimator(request: Request) -> PGLearn:
    model = PGLearn(
        request.recipe,
        time_limit=request.time_limit,
        unlabeled=None,  # the reader has emptied the unlabeled cells
        device=request.device,
        random_state=request.seed,
    )
    known = [name for name in model.get_params() if name not in _FLAG_FOR]
    for name in request.settings:
        if name not in known:
            hint = f"use {_FLAG_FOR[name]}" if name in _FLAG_FOR else f"try {', '.join(known)}"
            raise ValueError(f"--set knows no {name!r}: {hint}")
    model.set_params(**request.settings)
    return model


def _settings(request: Request, model: PGLearn) -> dict[str, Any]:
    """By the flags' own names, so that they can be typed again."""
    flags = asdict(request) | {"data": str(request.data), "out": str(request.out)}
    flags["set"], flags["id"] = flags.pop("settings"), flags.pop("id_column")
    return flags | {name: getattr(model, name) for name in ("recipe", "time_limit", "device")}


def _graph(model: PGLearn) -> dict[str, Any]:
    weights = zip(model.feature_weight_names_, model.feature_weights_.tolist(), strict=True)
    return {
        "k": model.k_,
        "mu": model.mu_,
        "configurations_tried": len(model.search_),
        "chosen": model.search_[0] if model.search_ else None,
        "feature_weights": dict(weights),
    }
