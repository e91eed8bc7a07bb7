"""One run of `dagefast train`: read, fit, write, and say what happened."""

import time
from collections import Counter

import click
import numpy as np

from dagefast._info import info
from dagefast.cli import fits
from dagefast.cli.console import note, reporting
from dagefast.cli.request import Request
from dagefast.cli.sources import read_source
from dagefast.dage.estimator import DAGE
from dagefast.io import run_folder


def run(request: Request) -> None:
    began = time.perf_counter()
    with reporting() as warned:
        model = request.estimator()
        source = read_source(request)
        for message in source.notes:
            note(message)
        run_folder.create(request.out)
        status = np.full(len(source.cells), "predicted")
        if isinstance(model, DAGE):
            learned = fits.fit_dage(model, source, request)
        else:
            fit = fits.fit_pglearn if request.method == "pglearn" else fits.fit_auto
            learned = fit(model, source)
            status[np.flatnonzero(model.unreached_)] = "unreached"
        status[np.flatnonzero([label != "" for label in source.labels])] = "given"

        shares, errors = model.label_distributions_, {}
        if source.test is not None:
            tested = model.predict_proba(source.test[0])
            errors = fits.error_rates(model, *source.test, model.classes_[tested.argmax(axis=1)])
            shares, learned["test_error_percent"] = np.vstack([shares, tested]), errors
        labels = model.classes_[shares.argmax(axis=1)]
        run_folder.write_predictions(request.out, source.cells, labels, shares.max(axis=1), status)

        backend, counts = info(), Counter(status.tolist())
        seconds = time.perf_counter() - began
        record = {
            "settings": request.flags(model),
            "versions": backend.pop("versions"),
            "backend": backend,
            "seconds": round(seconds, 3),
            **source.record,
            "rows": dict(counts),
            "classes": model.classes_.tolist(),
            "notes": source.notes,
            "warnings": warned,
            **learned,
        }
        run_folder.write_record(request.out, record)
    tally = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    written = request.out / run_folder.PREDICTIONS
    click.echo(f"Labeled {len(status):,} rows in {seconds:.1f} s ({tally}): {written}")
    if errors:
        rates = ", ".join(f"{name} {rate:.2f}%" for name, rate in errors.items())
        click.echo(f"Test error on {source.record['data_set']}: {rates}")
