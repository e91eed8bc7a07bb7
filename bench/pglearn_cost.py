"""The time of a default PG-Learn fit on the slides' data, and its time and memory on letter."""

import resource
import time
import warnings
from typing import Any

import click
import numpy as np
import pandas as pd

from bench.data import SLIDES_SETS, data_path, keep_labels, slides_task
from bench.runs import print_table, run_cases
from dagefast import PGLearn


def fit(data: str, draw: int, labels: int | None = None) -> dict[str, Any]:
    if data == "letter":
        table = pd.read_csv(data_path("tables/letter.csv")).dropna(axis=1)
        truth = np.unique(table.pop("Letter"), return_inverse=True)[1]
        x, y = table.to_numpy(), keep_labels(truth, (labels or 0) // 26, draw)
    else:
        x, truth, y = slides_task(data, 10, draw)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unreached rows
        model = PGLearn(n_jobs=2, random_state=draw).fit(x, y)
    return {
        "seconds": time.perf_counter() - began,
        "accuracy": np.mean((model.transduction_ == truth)[y == -1]),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


@click.command(help=__doc__)
def main() -> None:
    cases = [{"data": name, "draw": draw} for name in SLIDES_SETS for draw in (1, 2, 3)]
    runs = run_cases(fit, cases, jobs=1, log=None)
    medians = runs.groupby("data", sort=False).seconds.median()
    cells = [f"{seconds:.1f}" for seconds in (*medians, runs.seconds.median())]
    print_table("Median seconds", [*medians.index.str.upper(), "all"], [cells])
    rows = []
    for labels in (130, 1976):  # each in a process of its own, for its peak memory
        run = run_cases(fit, [{"data": "letter", "draw": 1, "labels": labels}], 1, None).iloc[0]
        rows.append([labels, f"{run.seconds:.1f}", f"{run.megabytes:.0f}", f"{run.accuracy:.3f}"])
    print_table("Letter, 20,000 × 16", ["labels", "seconds", "peak MB", "accuracy"], rows)


if __name__ == "__main__":
    main()
