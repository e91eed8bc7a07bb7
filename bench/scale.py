"""Measure time, peak memory and accuracy on large data, each case in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from bench import synthetic
from bench.data import data_path, keep_labels
from bench.runs import run_cases
from bench.tables import Output, Table, TableCommand

OUTPUT = Output("python -m bench.scale", "scale.md", ("large-data", "neighbour-search"))
SIZES = (10_000, 30_000, 100_000, 300_000, 1_000_000)
CASES = [
    *(
        ("MNIST", 70_000, method)
        for method in ("AutoLabeler", "approximate", "PGLearn", "spreading", "Poisson")
    ),
    *(("manifolds", n, "AutoLabeler") for n in SIZES),
    ("manifolds", SIZES[-1], "CSV"),
    ("manifolds", SIZES[-1], "PGLearn"),
    *(("word counts", 50_000, method) for method in ("AutoLabeler", "PGLearn")),
    ("1,000 classes", 100_000, "AutoLabeler"),
]
TITLES = {
    "approximate": 'AutoLabeler, `neighbours="approximate"`',
    "spreading": "scikit-learn's `LabelSpreading`",
    "Poisson": "`graphlearning`'s Poisson learning",
    "CSV": "the command on a CSV file, report included",
}


def make_task(data: str, n: int, seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the rows, their true classes, and their labels with -1 for an unlabeled row."""
    if data == "MNIST":
        content = np.load(data_path("mnist/mnist.npz"))
        x, truth = (np.concatenate([content[f"{k}_train"], content[f"{k}_test"]]) for k in "xy")
        return x.reshape(-1, 784)[:n], truth[:n], keep_labels(truth[:n], 10, seed)
    if data == "1,000 classes":
        rng, truth = np.random.default_rng(seed), np.arange(n) % 1000
        x = np.float32(rng.normal(0, 0.9, (1000, 32))[truth] + rng.standard_normal((n, 32)))
        return x, truth, np.where(np.arange(n) < n // 2, truth, -1)
    x, truth = (synthetic.manifolds if data == "manifolds" else synthetic.documents)(n, seed)
    return x, truth, keep_labels(truth, 100 if data == "manifolds" else 30, seed)


def measure(data: str, n: int, method: str, seed: int) -> dict[str, Any]:
    """Fit one case on all cores.

    Each branch imports its own library, so that the peak memory includes no other.
    """
    x, truth, y = make_task(data, n, seed)
    if method == "CSV":
        return measure_command(x, truth, y)
    recall = None
    if method in ("spreading", "Poisson"):
        from bench.accuracy.peers import SUITE_PEERS

        began = time.perf_counter()
        labels = SUITE_PEERS[method](np.float32(x) / 255, y)
    else:
        from dagefast import AutoLabeler, PGLearn

        search = "approximate" if method == "approximate" else "auto"
        estimator = PGLearn if method == "PGLearn" else AutoLabeler
        began = time.perf_counter()
        model = estimator(neighbours=search, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            labels = model.fit(x, y).transduction_
        recall = model.neighbour_recall_
    return {
        "seconds": time.perf_counter() - began,
        "gigabytes": peak_gigabytes(),
        "accuracy": 100 * np.mean((labels == truth)[y < 0]),
        "recall": recall,
    }


def measure_command(x: np.ndarray, truth: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Write the rows to a CSV file, and measure `dagefast train` on it in a new process."""
    import pyarrow as pa
    from pyarrow import csv

    with tempfile.TemporaryDirectory() as folder:
        columns = {f"x{m}": x[:, m].round(4) for m in range(x.shape[1])}
        csv.write_csv(pa.table(columns | {"label": pa.array(y, mask=y < 0)}), f"{folder}/rows.csv")
        script = (
            "import sys; from bench.scale import peak_gigabytes;"
            "from dagefast.train import train;"
            "train(sys.argv[1:], standalone_mode=False); print(peak_gigabytes())"
        )
        command = [f"{folder}/rows.csv", "--label", "label", "--out", folder]
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", script, *command])
        seconds = time.perf_counter() - began
        labels = pd.read_csv(f"{folder}/predictions.csv", usecols=["predicted_label"]).iloc[:, 0]
        record = json.loads(Path(folder, "run.json").read_text())
    return {
        "seconds": seconds,
        "gigabytes": float(printed.split()[-1]),
        "accuracy": 100 * np.mean((labels == truth)[y < 0]),
        "recall": record["neighbours"]["recall"],
    }


def peak_gigabytes() -> float:
    """Return the peak resident memory. Unlike getrusage's, it is not inherited from the parent."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e9


def time_searches(n: int) -> list[str]:
    """Return a table's row: the seconds of the exact and the approximate search on `n` rows."""
    import torch

    from dagefast.graph.neighbours import find_neighbours
    from dagefast.matrix import Matrix

    rows = Matrix(torch.from_numpy(synthetic.manifolds(n, 0)[0]), 64)
    seconds = []
    for search in ("exact", "approximate"):
        began = time.perf_counter()
        find_neighbours(rows, torch.ones(64), 8, search)
        seconds.append(f"{time.perf_counter() - began:.1f}")
    return [f"{n:,}", *seconds]


def plot(runs: pd.DataFrame, path: Path) -> None:
    """Save a plot of time and memory against the number of rows."""
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("seconds", "gigabytes"), strict=True):
        axes.loglog(runs.n, runs[name], "o-", label="AutoLabeler")
        linear = runs[name].iloc[-1] * runs.n / runs.n.iloc[-1]
        axes.loglog(runs.n, linear, ":", color="grey", label="in proportion to the rows")
        axes.set(xlabel="rows", ylabel=name)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def runs_table(runs: pd.DataFrame) -> Table:
    """Tabulate the cases, one to a row."""
    header = ["data", "rows", "method", "accuracy %", "seconds", "GB", "recall"]
    rows = [
        [
            run.data,
            f"{run.n:,}",
            TITLES.get(run.method, run.method),
            f"{run.accuracy:.1f}",
            f"{run.seconds:.0f}",
            f"{run.gigabytes:.2f}",
            "" if pd.isna(run.recall) else f"{run.recall:.3f}",
        ]
        for run in runs.itertuples()
    ]
    return Table("large-data", header, rows)


@click.command(cls=TableCommand, output=OUTPUT, neutral_options=["picture"], help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--only", default="", help="The cases with this text, such as 'manifolds 30000 '.")
@click.option(
    "--log", type=click.Path(path_type=Path), help="Keep results here, and skip those it has."
)
@click.option("--plot", "picture", type=click.Path(path_type=Path), help="Time and memory by rows.")
def main(seed: int, only: str, log: Path | None, picture: Path | None) -> Iterator[Table]:
    cases = [
        {"data": data, "n": n, "method": method, "seed": seed}
        for data, n, method in CASES
        if only in f"{data} {n} {method}"
    ]
    runs = pd.concat([run_cases(measure, [case], 1, log) for case in cases])
    yield runs_table(runs)
    if picture:
        plot(runs[(runs.data == "manifolds") & (runs.method == "AutoLabeler")], picture)
    if not only:
        rows = [time_searches(n) for n in (100_000, 200_000, 400_000)]
        yield Table("neighbour-search", ["rows", "exact", "approximate"], rows)


if __name__ == "__main__":
    main()
