"""DAGE with and without learn_graph, on each kind of input."""

import warnings
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from bench.few_labels import draw_task
from bench.runs import mean_and_deviation, print_table, run_cases, run_options
from dagefast import DAGE

TASKS = {"mnist": "images", "letter": "table", "isolet": "table", "basehock": "text"}


def fit(task: str, seed: int, learn_graph: bool) -> dict[str, Any]:
    drawn = draw_task(task, seed)
    x = drawn.x.reshape(-1, 28, 28) if TASKS[task] == "images" else drawn.x
    settings = {"steps": 300, "compare": False, "n_jobs": 1, "device": "cpu", "random_state": seed}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        labels = DAGE(learn_graph=learn_graph, **settings).fit(x, drawn.y).transduction_
    return {"accuracy": 100 * np.mean((labels == drawn.truth)[drawn.y < 0])}


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True)
@run_options
def main(seeds: int, jobs: int, log: Path | None) -> None:
    each = product(TASKS, range(seeds), (False, True))
    runs = run_cases(
        fit, [{"task": t, "seed": s, "learn_graph": on} for t, s, on in each], jobs, log
    )
    rows = [
        [
            f"{task} ({TASKS[task]})",
            *map(mean_and_deviation, (a for _, a in own.groupby("learn_graph").accuracy)),
        ]
        for task, own in runs.groupby("task", sort=False)
    ]
    print_table("Accuracy after 300 steps", ["", "without", "with `learn_graph`"], rows)


if __name__ == "__main__":
    main()
