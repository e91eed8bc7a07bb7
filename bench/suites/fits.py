"""The time that a user waits for `fit`, `update` and `predict`, on every kind of data."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import dagefast
from bench import peers
from bench.measure import (
    best_time,
    fit,
    fit_labeler,
    labeler,
    peak_gigabytes,
    score,
    timed,
    warm_up,
)
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell
from bench.tasks import MANY_CLASSES, SLIDES, TEXT_MODEL, Task, corpus, table_task, tables
from bench.workers import PYTHON

BOOSTERS = {"LightGBM's defaults": peers.lightgbm, "CatBoost, 200 trees": peers.catboost}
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


def fit_booster(task: Task, seed: int, method: str) -> Measures:
    """Let gradient boosting fit a table's labeled rows, and label all."""
    drawn = task.draw(seed)
    seconds, labels = timed(lambda: BOOSTERS[method](drawn))
    return {"seconds": seconds} | score(drawn, labels)


def boosters_table(run: Run) -> Table:
    """Tabulate the tables' median times and mean accuracies, beside gradient boosting's."""
    counts, rows = (50, 150, 300), []
    for method in ("AutoLabeler", *BOOSTERS):
        cells = []
        for count in counts:
            cases = grid(task=run.tasks(tables(count)), seed=run.seeds(3))
            if method in BOOSTERS:
                cases = [case | {"method": method} for case in cases]
                runs = run.cases(fit_booster, cases, timed=True, compare=False)
            else:
                runs = run.cases(fit_labeler, cases, timed=True)
            tasks = runs.groupby("name")[["seconds", "accuracy"]].mean()
            cells.append(f"{1000 * tasks.seconds.median():.0f} ms, {tasks.accuracy.mean():.1f}%")
        rows.append([method, *cells])
    return Table(["method", *(f"{count} labels" for count in counts)], rows)


def fit_many_classes(task: Task, seed: int) -> Measures:
    """Fit in a process of its own."""
    return fit_labeler(task, seed) | {"gigabytes": peak_gigabytes()}


def fit_embedded(task: Task, seed: int) -> Measures:
    """Fit texts with a pretrained model that is in memory, and with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, DAGEFAST_CACHE=cache):
        labeler(seed, embed=TEXT_MODEL).fit(pd.DataFrame({"text": ["a b c", "d e f"]}), [0, 1])
        measures = fit(task.draw(seed), labeler(seed, embed=TEXT_MODEL))
    return measures | {"gigabytes": peak_gigabytes()}


def predict_file(task: Task, seed: int, rows: int) -> Measures:
    """Time the whole command, on a CSV file of rows that are drawn from the task's."""
    drawn, model = task.draw(seed), labeler(seed)
    with tempfile.TemporaryDirectory() as name:
        saved, data, out = (Path(name, file) for file in ("m.dagefast", "rows.csv", "out.csv"))
        model.fit(drawn.x, drawn.y).save(saved)
        drawn.x.sample(rows, replace=True, random_state=seed).to_csv(data, index=False)
        command = [*PYTHON, "-m", "dagefast", "predict", saved, data, "--out", out]
        return {"seconds": timed(lambda: subprocess.run(command, check=True, cwd=name))[0]}


def longer_table(run: Run) -> Table:
    """Tabulate three longer pieces of work."""
    texts = Task("embedded texts", "texts/airline_tweets", 20, rows=2000)
    works = {
        "300 classes with 2 labels each, 6,000 rows": (fit_many_classes, MANY_CLASSES, {}),
        "2,000 tweets, embedded": (fit_embedded, texts, {}),
        "`dagefast predict`, 300,000 rows of CSV": (
            predict_file,
            table_task("tables/bank_marketing", 150),
            {"rows": [run.size(300_000, 500)]},
        ),
    }
    rows = []
    for title, (experiment, task, more) in works.items():
        cases = grid(task=run.tasks([task]), seed=run.seeds(3), **more)
        own = run.cases(experiment, cases, timed=True, fresh=True).median(numeric_only=True)
        rows.append([title, cell(own.seconds, 2), cell(own.get("gigabytes"), 2)])
    return Table(["work", "seconds", "peak GB"], rows)


TABLES = {
    "fits": fits_table,
    "boosters": boosters_table,
    "waits": waits_table,
    "longer": longer_table,
}
