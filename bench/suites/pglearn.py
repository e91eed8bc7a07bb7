"""The tables of PG-Learn's slides, on its authors' splits.

The slides are those for Wu, Zhao and Akoglu, "A Quest for Structure", CIKM 2018.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from bench.baselines.graph_learning import aew, idml
from bench.measure import timed
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell
from bench.tasks import SLIDES, SLIDES_SETS, Task
from dagefast import PGLearn

RECIPES = ("default", "paper", "authors", "minent", "grid", "rand_d")
BASELINES = {"AEW": aew, "IDML": idml}
METHODS = (*RECIPES, *BASELINES)
PERCENTS = (10, 20, 30, 40, 50)
ROUNDS = (3, 5, 7, 10)  # of the search
# Under normal noise all recipes but the default are near chance, which a few splits show.
SPLITS = {"none": 10, "uniform": 10, "normal": 2}

# From the slides "Single-thread Results" and, for "noisy", "Parallel results with Noisy Features".
# The figures are in the order of SLIDES_SETS or of PERCENTS.
PUBLISHED = {
    "none": {
        "PG-Learn": (0.9232, 0.9066, 0.8241, 0.9321, 0.8234),
        "MinEnt": (0.9116, 0.9088, 0.8163, 0.8954, 0.7648),
        "Grid": (0.8929, 0.8732, 0.7550, 0.8859, 0.6576),
        "Rand_d": (0.8764, 0.8169, 0.7324, 0.8704, 0.6797),
        "AEW": (0.9100, 0.8951, 0.7828, 0.8975, 0.7386),
        "IDML": (0.7508, 0.8565, 0.7801, 0.8973, 0.7331),
    },
    "noisy": {
        "PG-Learn": (0.9044, 0.9154, 0.8634, 0.8789, 0.6859),
        "MinEnt": (0.8197, 0.8779, 0.8006, 0.7756, 0.5671),
        "Grid": (0.6311, 0.8746, 0.7932, 0.7124, 0.5925),
        "Rand_d": (0.6954, 0.7619, 0.6668, 0.6405, 0.5298),
    },
    "percents": {
        "PG-Learn": (0.8819, 0.8900, 0.9085, 0.9153, 0.9251),
        "MinEnt": (0.8594, 0.8504, 0.8636, 0.8617, 0.8700),
        "Grid": (0.8129, 0.8099, 0.8454, 0.8381, 0.8556),
        "Rand_d": (0.7952, 0.8088, 0.8386, 0.8303, 0.8459),
        "AEW": (0.8448, 0.8462, 0.8613, 0.8552, 0.8635),
        "IDML": (0.8036, 0.8118, 0.8551, 0.8323, 0.8647),
    },
    "ranks": {
        "PG-Learn": (1.20, 1.42, 1.33, 1.67, 1.50),
        "MinEnt": (2.20, 2.83, 3.67, 3.67, 3.17),
        "Grid": (4.80, 4.83, 4.00, 4.00, 4.00),
        "Rand_d": (5.60, 4.83, 5.00, 4.50, 4.83),
        "AEW": (2.80, 2.92, 3.17, 3.67, 3.67),
        "IDML": (4.40, 4.17, 3.83, 3.50, 3.83),
    },
}


def fit_split(task: Task, seed: int, method: str, noise: str, **settings: int) -> Measures:
    """Fit one split. A `noise` of "normal" or "uniform" doubles the columns."""
    drawn = task.draw(seed)
    x, rng = drawn.x, np.random.default_rng(seed)
    if noise != "none":
        x = np.hstack([x, {"normal": rng.standard_normal, "uniform": rng.random}[noise](x.shape)])
    if method in BASELINES:
        return {"accuracy": drawn.accuracy(BASELINES[method](x, drawn.y, seed)) / 100}
    model = PGLearn(method, device="cpu", random_state=seed, **settings)
    seconds, _ = timed(lambda: model.fit(x, drawn.y), time.process_time)
    variances = model.feature_weights_ * x.var(axis=0)
    return {
        "accuracy": drawn.accuracy(model.transduction_) / 100,
        "noise_fraction": variances[drawn.x.shape[1] :].sum() / variances.sum(),
        "steps": sum(trial["steps"] for trial in model.search_),
        "seconds": seconds,
    }


def fit_splits(
    run: Run, methods: Sequence[str], splits: int, noise: str, percent: int = 10, **settings: int
) -> pd.DataFrame:
    """Fit each method to the first splits of every data set."""
    tasks = run.tasks([replace(task, labels=percent) for task in SLIDES])
    seeds = [1 + seed for seed in run.seeds(splits)]
    cases = grid(method=methods, task=tasks, seed=seeds, noise=[noise])
    return run.cases(fit_split, [case | run.size(settings, {"rounds": 1}) for case in cases])


def accuracy_cell(runs: pd.DataFrame, method: str) -> str:
    """Format the mean, marked by the paired Wilcoxon signed-rank test against `authors`."""
    paired = runs.pivot(index=["name", "seed"], columns="method", values="accuracy")
    gaps = paired[method] - paired.get("authors", paired[method])
    p = wilcoxon(gaps).pvalue if gaps.any() else 1
    return f"{paired[method].mean():.3f}" + ("▲" if p < 0.005 else "△" if p < 0.01 else "")


def mean_ranks(runs: pd.DataFrame) -> pd.Series:
    """Return each method's rank by accuracy, averaged over the data sets."""
    means = runs.pivot_table(index="name", columns="method", values="accuracy")
    return means.rank(axis=1, ascending=False).mean()


def _with_mean(figures: tuple[float, ...]) -> list[str]:
    return [cell(value, 3) for value in (*figures, np.mean(figures))]


def data_table(run: Run, noise: str) -> Table:
    """Tabulate the accuracy with 10% labels by method and data set, above the published figures."""
    is_noisy = noise != "none"
    runs = fit_splits(run, RECIPES if is_noisy else METHODS, SPLITS[noise], noise)
    header = ["method", *runs.name.str.upper().unique(), "mean", "rank"]
    if is_noisy:
        header.append("noise fraction (worst)")
    ranks, rows = mean_ranks(runs), []
    for method, own in runs.groupby("method", sort=False):
        cells = [accuracy_cell(each, method) for _, each in runs.groupby("name", sort=False)]
        cells += [accuracy_cell(runs, method), cell(ranks[method])]
        if is_noisy:
            cells.append(f"{own.noise_fraction.mean():.3f} ({own.noise_fraction.max():.3f})")
        rows.append([method, *cells])
    for method, figures in PUBLISHED["noisy" if is_noisy else "none"].items():
        row = [f"*published {method}*", *_with_mean(figures)]
        rows.append(row + [""] * (len(header) - len(row)))
    return Table(header, rows)


def percents_table(run: Run) -> Table:
    """Tabulate the mean accuracy and rank by method and percentage of labels."""
    groups = [fit_splits(run, METHODS, 2, "none", percent) for percent in run.some(PERCENTS)]
    rows = [
        [method, *(f"{accuracy_cell(g, method)} ({mean_ranks(g)[method]:.1f})" for g in groups)]
        for method in METHODS
    ]
    for method, figures in PUBLISHED["percents"].items():
        pairs = zip(figures, PUBLISHED["ranks"][method], strict=True)
        rows.append([f"*published {method}*", *(f"{a:.3f} ({rank:.1f})" for a, rank in pairs)])
    return Table(["method", *(f"{percent}%" for percent in PERCENTS)], rows)


def budget_table(run: Run) -> Table:
    """Tabulate the authors' recipe's accuracy and cost under uniform noise, with more rounds."""
    rows = []
    for rounds in run.some(ROUNDS):
        runs = fit_splits(run, ["authors"], 2, "uniform", rounds=rounds)
        means = runs.groupby("name", sort=False).accuracy.mean()
        cost = f"{runs.steps.mean():,.0f}", cell(runs.seconds.median())
        rows.append([rounds, *cost, *_with_mean(tuple(means))])
    rows.append(["*published*", "", "", *_with_mean(PUBLISHED["noisy"]["PG-Learn"])])
    return Table(["rounds", "steps", "CPU s", *map(str.upper, SLIDES_SETS), "mean"], rows)


TABLES = {
    "ten-percent-labels": partial(data_table, noise="none"),
    "more-labels": percents_table,
    "normal-noise": partial(data_table, noise="normal"),
    "uniform-noise": partial(data_table, noise="uniform"),
    "budget": budget_table,
}
