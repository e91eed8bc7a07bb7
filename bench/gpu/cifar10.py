"""The DAGE paper's CIFAR-10 experiment (Table 5), in pieces that resume. It uses no network.

ARCHIVE is a tar file of images at train/CLASS/NAME and test/CLASS/NAME. Each call works for some
minutes, and keeps its state in --out. Call it again until it says that all runs are done.
"""

import _thread
import json
import signal
import tarfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import psutil

from bench.tables import Table, mean_and_deviation
from bench.tasks import read_image_archive
from dagefast import DAGE, InputError
from dagefast.datasets import Dataset

_PUBLISHED = {1000: 14.00, 2000: 10.70, 4000: 9.01}  # test errors, by the number of labels
_FRACTION_TO_STOP = 0.03  # of a piece: for its last step, the checkpoint, and the process's end


class _TimeIsUp(BaseException):
    pass


def _call_for(seconds: float, work: Callable[[], None]) -> None:
    """Ends the work by SIGTERM, as a job scheduler would. DAGE first writes its checkpoint."""

    def stop(*_: object) -> None:
        raise _TimeIsUp

    timer = threading.Timer(seconds, _thread.interrupt_main, [signal.SIGTERM])
    previous = signal.signal(signal.SIGTERM, stop)
    with suppress(_TimeIsUp):
        try:
            timer.start()
            work()
        finally:
            timer.cancel()
            signal.signal(signal.SIGTERM, previous)


def run(dataset: Dataset, case: dict[str, int], device: str, checkpoint: Path) -> dict[str, float]:
    """Train from the checkpoint on, and return the test errors in percent."""
    n = dataset.n_train
    noted = -np.inf

    def note(step: int, steps: int, _: Any) -> None:
        nonlocal noted
        if time.monotonic() > noted + 30:
            noted = time.monotonic()
            click.echo(f"{checkpoint.stem}: step {step:,} of {steps:,}", err=True)

    model = DAGE("paper", flip=True, epochs=case["epochs"], random_state=case["seed"])
    model.set_params(device=device, checkpoint=checkpoint, resume=True)
    model.fit(dataset.x[:n], dataset.draw_labels(case["labels"], case["seed"]), progress=note)
    return {
        name: 100 * np.mean(model.predict(dataset.x[n:], student=student) != dataset.truth[n:])
        for name, student in (("teacher", False), ("student", True))
    }


def _print(runs: pd.DataFrame, archive: Path) -> None:
    rows = []
    for (labels, epochs), own in runs.groupby(["labels", "epochs"]):
        errors = (mean_and_deviation(own[network], 2) for network in ("teacher", "student"))
        rows.append([labels, epochs, len(own), *errors, _PUBLISHED.get(labels)])
    header = ["labels", "epochs", "seeds", "teacher", "student", "published, on exact pixels"]
    Table(header, rows).show(f"Test error on {archive.name}, %")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="run/cifar10")
@click.option("--minutes", default=9.0, help="Of this piece, from the process's start to its end.")
@click.option("--labels", multiple=True, default=sorted(_PUBLISHED, reverse=True), type=int)
@click.option("--seeds", default=5)
@click.option("--epochs", default=400)
@click.option("--device", default="cuda")
def main(
    archive: Path,
    out: Path,
    minutes: float,
    labels: tuple[int, ...],
    seeds: int,
    epochs: int,
    device: str,
) -> None:
    cases = {
        f"{count}-labels-{epochs}-epochs-seed-{seed}": {
            "labels": count,
            "epochs": epochs,
            "seed": seed,
        }
        for seed, count in product(range(seeds), labels)
    }
    results = {name: out / f"{name}.json" for name in cases}

    def work() -> None:
        try:
            dataset = read_image_archive(archive)
        except (OSError, EOFError, ValueError, tarfile.TarError) as error:
            raise click.ClickException(f"cannot read {archive}: {error}") from None
        for name in (name for name in cases if not results[name].exists()):
            try:
                errors = run(dataset, cases[name], device, out / f"{name}.checkpoint")
            except InputError as error:
                raise click.ClickException(str(error)) from None
            draft = out / "result.draft"
            draft.write_text(json.dumps(cases[name] | errors))
            draft.replace(results[name])

    spent = time.time() - psutil.Process().create_time()
    _call_for(60 * minutes * (1 - _FRACTION_TO_STOP) - spent, work)
    done = [json.loads(path.read_text()) for path in results.values() if path.exists()]
    if done:
        _print(pd.DataFrame(done), archive)
    advice = "All runs are done." if len(done) == len(cases) else "Call this again to go on."
    click.echo(f"\n{len(done)} of {len(cases)} runs have ended. {advice}")


if __name__ == "__main__":
    main()
