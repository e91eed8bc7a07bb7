"""AutoLabeler on the few-label suite beside its peers, on PG-Learn's sets, and on CIFAR-10."""

import time
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

from bench.auto_peers import PEERS
from bench.data import SLIDES_SETS, slides_task
from bench.few_labels import LABELS_A_CLASS, Task, draw_task
from bench.runs import print_table, run_cases, run_options
from dagefast import AutoLabeler

OURS = "AutoLabeler"


def fit(part: str, task: str, seed: int, method: str, cores: int = 1) -> dict[str, Any]:
    if part == "slides":
        drawn = Task(task, *slides_task(task, 10, split=10 - seed))
    else:
        drawn = draw_task(task, seed, part != "random", rows=10_000 if part == "all rows" else 3000)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        if method == OURS:
            model = AutoLabeler(n_jobs=cores, device="cpu", random_state=seed)
            labels = model.fit(drawn.x, drawn.y).transduction_
        else:
            labels = PEERS[method](drawn.for_peers, drawn.y)
    truth, labels = drawn.truth[drawn.y < 0], labels[drawn.y < 0]
    return {
        "accuracy": 100 * np.mean(labels == truth),
        "f1": 100 * f1_score(truth, labels, average="macro"),
        "seconds": time.perf_counter() - began,
    }


def print_beside_peers(title: str, runs: pd.DataFrame, figure: str) -> None:
    table = runs.pivot_table(figure, "task", "method", sort=False)
    table["best peer"] = table[list(PEERS)].max(axis=1)
    table.loc["mean"] = table.mean()
    table = table[[OURS, "best peer", *PEERS]]
    rows = [[task, *(f"{each:.1f}" for each in row)] for task, row in table.iterrows()]
    print_table(title, ["", *table.columns], rows)


def print_in_a_row(title: str, figures: pd.Series) -> None:
    print_table(title, list(figures.index), [[f"{each:.1f}" for each in figures]])


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1, 10), default=5, show_default=True)
@run_options
def main(seeds: int, jobs: int, log: Path | None) -> None:
    def cases(part: str, tasks: Any, methods: Any) -> list[dict[str, Any]]:
        each = product(range(seeds), tasks, methods)
        return [{"part": part, "task": t, "seed": seed, "method": m} for seed, t, m in each]

    everyone = [OURS, *PEERS]
    runs = run_cases(
        fit,
        cases("balanced", LABELS_A_CLASS, everyone)
        + cases("slides", SLIDES_SETS, [OURS])
        + cases("all rows", ["cifar10"], [OURS, "Poisson"])
        + cases("random", LABELS_A_CLASS, everyone),
        jobs,
        log,
    )
    parts = dict(list(runs.groupby("part")))
    print_beside_peers("Accuracy, as many labels in each class", parts["balanced"], "accuracy")
    print_beside_peers("Macro-F1, labels drawn at random", parts["random"], "f1")
    slides = parts["slides"].groupby("task", sort=False).accuracy.mean()
    slides["mean"] = slides.mean()
    print_in_a_row("Accuracy on PG-Learn's sets, 10% labels", slides)
    print_in_a_row(
        "Accuracy on 10,000 CIFAR-10 embeddings",
        parts["all rows"].groupby("method").accuracy.mean(),
    )
    alone = [
        case | {"cores": 2}
        for case in cases("balanced", LABELS_A_CLASS, [OURS])
        if case["seed"] == 0
    ]
    seconds = run_cases(fit, alone, 1, None).set_index("task").seconds
    seconds["median"] = seconds.median()
    print_in_a_row("Seconds on two cores", seconds)


if __name__ == "__main__":
    main()
