"""The time of a PG-Learn fit on the slides' data, and the default's time and memory on letter."""

import resource
import time
import warnings
from typing import Any

import click
import numpy as np
import pandas as pd

from bench.data import SLIDES_SETS, data_path, keep_labels, slides_task
from bench.pglearn_tables import RECIPES
from bench.runs import print_table, run_cases
from dagefast import PGLearn


def fit(data: str, draw: int, labels: int | None = None, recipe: str = "default") -> dict[str, Any]:
    if data == "letter":
        table = pd.read_csv(data_path("tables/letter.csv")).dropna(axis=1)
        truth = np.unique(table.pop("Letter"), return_inverse=True)[1]
        x, y = table.to_numpy(), keep_labels(truth, (labels or 0) // 26, draw)
    else:
        x, truth, y = slides_task(data, 10, draw)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unreached rows
        model = PGLearn(recipe, n_jobs=2, device="cpu", random_state=draw).fit(x, y)
    return {
        "seconds": time.perf_counter() - began,
        "accuracy": np.mean((model.transduction_ == truth)[y == -1]),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


@click.command(help=__doc__)
def main() -> None:
    rows = []
    for recipe in RECIPES:
        draws = (1, 2, 3) if recipe == "default" else (1,)
        cases = [{"data": name, "draw": d, "recipe": recipe} for name in SLIDES_SETS for d in draws]
        runs = run_cases(fit, cases, jobs=1, log=None)
        medians = runs.groupby("data", sort=False).seconds.median()
        rows.append([recipe, *(f"{seconds:.1f}" for seconds in (*medians, runs.seconds.median()))])
    print_table("Median seconds", ["", *map(str.upper, SLIDES_SETS), "all"], rows)
    rows = []
    for labels in (130, 1976):  # each in a process of its own, for its peak memory
        run = run_cases(fit, [{"data": "letter", "draw": 1, "labels": labels}], 1, None).iloc[0]
        rows.append([labels, f"{run.seconds:.1f}", f"{run.megabytes:.0f}", f"{run.accuracy:.3f}"])
    print_table("Letter, 20,000 × 16", ["labels", "seconds", "peak MB", "accuracy"], rows)


if __name__ == "__main__":
    main()
