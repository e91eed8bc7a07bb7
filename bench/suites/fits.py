"""The time that a user waits for `fit`, `update` and `predict`, on every kind of data."""

from dataclasses import replace

import numpy as np
import pandas as pd

import dagefast
from bench.measure import best_time, fit, fit_labeler, labeler, timed, warm_up
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell
from bench.tasks import SLIDES, Task, corpus

ADDED_LABELS = 20


def fit_pglearn(task: Task, seed: int) -> Measures:
    """Fit PGLearn with its defaults."""
    warm_up()
    return fit(task.draw(seed), dagefast.PGLearn(device="cpu", random_state=seed))


def kinds_table(runs: pd.DataFrame) -> Table:
    """Average each task's draws, and then summarise the tasks of each kind."""
    tasks = runs.groupby(["kind", "name"], sort=False)[["seconds", "accuracy", "f1"]].mean()
    rows = [
        [
            kind,
            len(own),
            *(cell(value, 2) for value in own.seconds.agg(["median", "max"])),
            *(cell(own[name].mean()) for name in ("accuracy", "f1")),
        ]
        for kind, own in tasks.groupby("kind", sort=False)
    ]
    return Table(["kind", "tasks", "median seconds", "longest", "accuracy", "macro-F1"], rows)


def fits_table(run: Run) -> Table:
    """Tabulate AutoLabeler's fits of the corpus, and PGLearn's of its authors' sets."""
    runs = [
        run.cases(experiment, grid(task=run.tasks(tasks), seed=run.seeds(3)), timed=True)
        for experiment, tasks in ((fit_labeler, corpus()), (fit_pglearn, SLIDES))
    ]
    return kinds_table(pd.concat(runs))


def without_some_labels(y: np.ndarray, seed: int) -> np.ndarray:
    """Hide 20 labels, or as many as leave each class one."""
    given = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))
    spare = np.delete(given, np.unique(y[given], return_index=True)[1])
    return np.where(np.isin(np.arange(len(y)), spare[:ADDED_LABELS]), -1, y)


def update_and_predict(task: Task, seed: int) -> Measures:
    """Time an update that adds some of the task's labels, and the prediction of one row."""
    drawn, model = task.draw(seed), labeler(seed)
    fit(replace(drawn, y=without_some_labels(drawn.y, seed)), model)
    measures = {"update seconds": timed(lambda: model.update(drawn.y))[0]}
    if drawn.graph is None:
        measures["one row seconds"] = best_time(lambda: model.predict(drawn.x[:1]), 0.1)[0]
    return measures


def waits_table(run: Run) -> Table:
    """Tabulate the median times of `update` and `predict`, by the kind of data."""
    cases = grid(task=run.tasks(corpus()), seed=run.seeds(1))
    runs = run.cases(update_and_predict, cases, timed=True)
    medians = runs.groupby("kind", sort=False)[["update seconds", "one row seconds"]].median()
    rows = [[kind, cell(update, 2), cell(1000 * row)] for kind, update, row in medians.itertuples()]
    return Table(["kind", "`update`, seconds", "`predict` on one row, ms"], rows)


TABLES = {"fits": fits_table, "waits": waits_table}
