"""Reproduce the tables of PG-Learn's slides, on its authors' splits.

The slides are those for Wu, Zhao and Akoglu, "A Quest for Structure", CIKM 2018.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from bench.baselines.graph_learning import aew, idml
from bench.data import SLIDES_SETS, slides_task
from bench.runs import run_cases, run_options
from bench.tables import Output, Table, TableCommand
from dagefast import PGLearn
from dagefast.ops.runtime.devices import using_threads

RECIPES = ("default", "paper", "minent", "grid", "rand_d")
BASELINES = {"AEW": aew, "IDML": idml}
METHODS = (*RECIPES, *BASELINES)
PERCENTS = (10, 20, 30, 40, 50)
ROUNDS = (3, 4, 5)  # of the paper recipe's search. Each about doubles its steps.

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


def fit(recipe: str, data: str, percent: int, noise: str, split: int) -> dict[str, Any]:
    """Fit one split. Return the accuracy, and the noise columns' part of the learned distance."""
    x, truth, y = slides_task(data, percent, split, noise)
    if recipe in BASELINES:
        with using_threads(1, 1):
            labels = BASELINES[recipe](x, y, split)
        return {"accuracy": np.mean((labels == truth)[y == -1]), "noise_fraction": 0}
    model = _fitted(PGLearn(recipe, random_state=split), x, y)
    variances = model.feature_weights_ * x.var(axis=0)
    noise_fraction = variances[len(variances) // 2 :].sum() / variances.sum()
    return {
        "accuracy": np.mean((model.transduction_ == truth)[y == -1]),
        "noise_fraction": 0 if noise == "none" else noise_fraction,
    }


def fit_with_budget(rounds: int, data: str, noise: str, split: int) -> dict[str, Any]:
    """Fit one split by the paper recipe. Return the accuracy, and what the search cost."""
    x, truth, y = slides_task(data, 10, split, noise)
    began = time.process_time()
    model = _fitted(PGLearn("paper", rounds=rounds, random_state=split), x, y)
    return {
        "accuracy": np.mean((model.transduction_ == truth)[y == -1]),
        "steps": sum(trial["steps"] for trial in model.search_),
        "seconds": time.process_time() - began,
    }


def _fitted(model: PGLearn, x: np.ndarray, y: np.ndarray) -> PGLearn:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unreached rows
        return model.set_params(n_jobs=1, device="cpu").fit(x, y)


def accuracy_cell(runs: pd.DataFrame, recipe: str) -> str:
    """Format the mean, marked by the paired Wilcoxon signed-rank test against the paper recipe."""
    paired = runs.pivot(index=["data", "split"], columns="recipe", values="accuracy")
    gaps = paired[recipe] - paired.get("paper", paired[recipe])
    p = wilcoxon(gaps).pvalue if gaps.any() else 1
    return f"{paired[recipe].mean():.3f}" + ("▲" if p < 0.005 else "△" if p < 0.01 else "")


def mean_ranks(runs: pd.DataFrame) -> pd.Series:
    """Return each recipe's rank by accuracy, averaged over the data sets."""
    means = runs.pivot_table(index="data", columns="recipe", values="accuracy")
    return means.rank(axis=1, ascending=False).mean()


def _with_mean(figures: tuple[float, ...]) -> list[str]:
    return [f"{value:.3f}" for value in (*figures, np.mean(figures))]


def table_by_data(name: str, runs: pd.DataFrame, published: dict[str, tuple[float, ...]]) -> Table:
    """Tabulate the accuracy by recipe and data set, above the published figures."""
    is_noisy = runs.noise.iloc[0] != "none"
    header = ["method", *map(str.upper, SLIDES_SETS), "mean", "rank"]
    if is_noisy:
        header.append("noise fraction (worst)")
    ranks = mean_ranks(runs)
    rows = []
    for recipe, own in runs.groupby("recipe", sort=False):
        cells = [accuracy_cell(runs[runs.data == data], recipe) for data in SLIDES_SETS]
        cells += [accuracy_cell(runs, recipe), f"{ranks[recipe]:.1f}"]
        if is_noisy:
            cells.append(f"{own.noise_fraction.mean():.3f} ({own.noise_fraction.max():.3f})")
        rows.append([recipe, *cells])
    for method, figures in published.items():
        row = [f"*published {method}*", *_with_mean(figures)]
        rows.append(row + [""] * (len(header) - len(row)))
    return Table(name, header, rows)


def table_by_percent(runs: pd.DataFrame) -> Table:
    """Tabulate the mean accuracy and rank by recipe and percentage of labels."""
    groups = [runs[runs.percent == percent] for percent in PERCENTS]
    rows = [
        [recipe, *(f"{accuracy_cell(g, recipe)} ({mean_ranks(g)[recipe]:.1f})" for g in groups)]
        for recipe in runs.recipe.unique()
    ]
    for method, figures in PUBLISHED["percents"].items():
        pairs = zip(figures, PUBLISHED["ranks"][method], strict=True)
        rows.append([f"*published {method}*", *(f"{a:.3f} ({rank:.1f})" for a, rank in pairs)])
    return Table("more-labels", ["method", *(f"{percent}%" for percent in PERCENTS)], rows)


def run_splits(
    methods: tuple[str, ...],
    settings: list[tuple[int, str]],
    splits: int,
    jobs: int,
    log: Path | None,
) -> pd.DataFrame:
    """Fit each method with each percentage of labels and kind of noise, on every data set."""
    cases = [
        {"recipe": method, "data": data, "percent": percent, "noise": noise, "split": split + 1}
        for method, (percent, noise), data, split in product(
            methods, settings, SLIDES_SETS, range(splits)
        )
    ]
    return run_cases(fit, cases, jobs, log)


def table_command(
    name: str, blocks: tuple[str, ...], splits: int, description: str
) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a function a subcommand that writes these blocks, with `--splits` and `run_options`."""
    output = Output(f"python -m bench.pglearn_tables {name}", "pg-learn.md", blocks)
    command = main.command(name, cls=TableCommand, output=output, help=description)
    option = click.option("--splits", type=click.IntRange(1, 10), default=splits, show_default=True)
    return lambda function: command(option(run_options(function)))


@click.group(help=__doc__)
def main() -> None:
    pass


@table_command("ten-percent", ("ten-percent-labels",), 10, "Each data set, with 10% labels.")
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS)
def ten_percent(
    methods: tuple[str, ...], splits: int, jobs: int, log: Path | None
) -> Iterator[Table]:
    runs = run_splits(methods, [(10, "none")], splits, jobs, log)
    yield table_by_data("ten-percent-labels", runs, PUBLISHED["none"])


@table_command("more-labels", ("more-labels",), 3, "From 10% to 50% labels.")
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=METHODS)
def more_labels(
    methods: tuple[str, ...], splits: int, jobs: int, log: Path | None
) -> Iterator[Table]:
    settings = [(percent, "none") for percent in PERCENTS]
    yield table_by_percent(run_splits(methods, settings, splits, jobs, log))


@table_command("noise", ("normal-noise", "uniform-noise"), 10, "With columns of noise.")
@click.option("--method", "methods", multiple=True, type=click.Choice(RECIPES), default=RECIPES)
def noisy(methods: tuple[str, ...], splits: int, jobs: int, log: Path | None) -> Iterator[Table]:
    for noise in ("normal", "uniform"):
        runs = run_splits(methods, [(10, noise)], splits, jobs, log)
        yield table_by_data(f"{noise}-noise", runs, PUBLISHED["noisy"])


@table_command("budget", ("budget",), 2, "The paper recipe with more rounds of search.")
def budget(splits: int, jobs: int, log: Path | None) -> Iterator[Table]:
    noises = {"none": PUBLISHED["none"], "uniform": PUBLISHED["noisy"]}
    cases = [
        {"rounds": rounds, "data": data, "noise": noise, "split": split + 1}
        for rounds, noise, data, split in product(ROUNDS, noises, SLIDES_SETS, range(splits))
    ]
    runs = run_cases(fit_with_budget, cases, jobs, log)
    rows = []
    for noise, published in noises.items():
        for rounds, own in runs[runs.noise == noise].groupby("rounds"):
            means = own.groupby("data", sort=False).accuracy.mean()
            cost = f"{own.steps.mean():,.0f}", f"{own.seconds.median():.1f}"
            rows.append([noise, rounds, *cost, *_with_mean(tuple(means))])
        rows.append([noise, "*published*", "", "", *_with_mean(published["PG-Learn"])])
    header = ["noise", "rounds", "steps", "CPU s", *map(str.upper, SLIDES_SETS), "mean"]
    yield Table("budget", header, rows)


if __name__ == "__main__":
    main()
