"""The three tables of PG-Learn's slides, on its authors' splits, beside the published figures."""

import warnings
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from bench.data import SLIDES_SETS, slides_task
from bench.runs import print_table, run_cases, run_options
from dagefast import PGLearn

RECIPES = ("default", "paper", "minent", "grid", "rand_d")
PERCENTS = (10, 20, 30, 40, 50)

# Wu, Zhao and Akoglu's figures, in the order of SLIDES_SETS or of PERCENTS.
PUBLISHED = {
    "none": {
        "paper": (0.9232, 0.9066, 0.8241, 0.9321, 0.8234),
        "minent": (0.9116, 0.9088, 0.8163, 0.8954, 0.7648),
        "grid": (0.8929, 0.8732, 0.7550, 0.8859, 0.6576),
        "rand_d": (0.8764, 0.8169, 0.7324, 0.8704, 0.6797),
        "AEW": (0.9100, 0.8951, 0.7828, 0.8975, 0.7386),
        "IDML": (0.7508, 0.8565, 0.7801, 0.8973, 0.7331),
    },
    "noisy": {
        "paper": (0.9044, 0.9154, 0.8634, 0.8789, 0.6859),
        "minent": (0.8197, 0.8779, 0.8006, 0.7756, 0.5671),
        "grid": (0.6311, 0.8746, 0.7932, 0.7124, 0.5925),
        "rand_d": (0.6954, 0.7619, 0.6668, 0.6405, 0.5298),
    },
    "percents": {
        "paper": (0.8819, 0.8900, 0.9085, 0.9153, 0.9251),
        "minent": (0.8594, 0.8504, 0.8636, 0.8617, 0.8700),
        "grid": (0.8129, 0.8099, 0.8454, 0.8381, 0.8556),
        "rand_d": (0.7952, 0.8088, 0.8386, 0.8303, 0.8459),
        "AEW": (0.8448, 0.8462, 0.8613, 0.8552, 0.8635),
        "IDML": (0.8036, 0.8118, 0.8551, 0.8323, 0.8647),
    },
    "ranks": {
        "paper": (1.20, 1.42, 1.33, 1.67, 1.50),
        "minent": (2.20, 2.83, 3.67, 3.67, 3.17),
        "grid": (4.80, 4.83, 4.00, 4.00, 4.00),
        "rand_d": (5.60, 4.83, 5.00, 4.50, 4.83),
        "AEW": (2.80, 2.92, 3.17, 3.67, 3.67),
        "IDML": (4.40, 4.17, 3.83, 3.50, 3.83),
    },
}


def fit(recipe: str, data: str, percent: int, noise: str, split: int) -> dict[str, Any]:
    x, truth, y = slides_task(data, percent, split, noise)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unreached rows
        model = PGLearn(recipe, n_jobs=1, device="cpu", random_state=split).fit(x, y)
    shares = model.feature_weights_ * x.var(axis=0)
    return {
        "accuracy": np.mean((model.transduction_ == truth)[y == -1]),
        "noise_share": 0 if noise == "none" else shares[len(shares) // 2 :].sum() / shares.sum(),
    }


def accuracy_cell(runs: pd.DataFrame, recipe: str) -> str:
    """The mean, marked by the paired Wilcoxon signed-rank test against the paper recipe."""
    paired = runs.pivot(index=["data", "split"], columns="recipe", values="accuracy")
    gaps = paired[recipe] - paired.get("paper", paired[recipe])
    p = wilcoxon(gaps).pvalue if gaps.any() else 1
    return f"{paired[recipe].mean():.3f}" + ("▲" if p < 0.005 else "△" if p < 0.01 else "")


def mean_ranks(runs: pd.DataFrame) -> pd.Series:
    means = runs.pivot_table(index="data", columns="recipe", values="accuracy")
    return means.rank(axis=1, ascending=False).mean()


def print_by_data(title: str, runs: pd.DataFrame, published: dict[str, tuple[float, ...]]) -> None:
    rows, ranks, is_noisy = [], mean_ranks(runs), runs.noise.iloc[0] != "none"
    for recipe, own in runs.groupby("recipe", sort=False):
        cells = [accuracy_cell(runs[runs.data == name], recipe) for name in SLIDES_SETS]
        cells += [accuracy_cell(runs, recipe), f"{ranks[recipe]:.1f}"]
        if is_noisy:
            cells += [f"{own.noise_share.mean():.3f} ({own.noise_share.max():.3f})"]
        rows.append([recipe, *cells])
    for name, figures in published.items():
        cells = [f"{figure:.3f}" for figure in (*figures, np.mean(figures))]
        rows.append([f"*published {name}*", *cells, *[""] * (1 + is_noisy)])
    header = ["", *map(str.upper, SLIDES_SETS), "mean", "rank"]
    print_table(title, header + ["noise share (worst)"] * is_noisy, rows)


def print_by_percent(runs: pd.DataFrame) -> None:
    groups = [runs[runs.percent == percent] for percent in PERCENTS]
    rows = [
        [recipe, *(f"{accuracy_cell(g, recipe)} ({mean_ranks(g)[recipe]:.1f})" for g in groups)]
        for recipe in runs.recipe.unique()
    ]
    for name, figures in PUBLISHED["percents"].items():
        pairs = zip(figures, PUBLISHED["ranks"][name], strict=True)
        rows.append([f"*published {name}*", *(f"{a:.3f} ({rank:.1f})" for a, rank in pairs)])
    print_table("More labels: mean accuracy (rank)", ["", *(f"{p}%" for p in PERCENTS)], rows)


@click.command(help=__doc__)
@click.option("--recipe", "recipes", multiple=True, type=click.Choice(RECIPES), default=RECIPES)
@click.option("--splits", type=click.IntRange(1, 10), default=10, show_default=True)
@run_options
def main(recipes: tuple[str, ...], splits: int, jobs: int, log: Path | None) -> None:
    few = min(splits, 3)
    settings = [(10, noise, splits) for noise in ("none", "normal", "uniform")]
    settings += [(percent, "none", few) for percent in PERCENTS[1:]]
    cases = [
        {"recipe": recipe, "data": data, "percent": percent, "noise": noise, "split": split}
        for recipe, (percent, noise, count), data in product(recipes, settings, SLIDES_SETS)
        for split in range(1, count + 1)
    ]
    runs = run_cases(fit, cases, jobs, log)
    clean = runs[runs.noise == "none"]
    print_by_data("10% labels", clean[clean.percent == 10], PUBLISHED["none"])
    print_by_percent(clean[clean.split <= few])
    for noise, title in (("normal", "Normal(0, 1)"), ("uniform", "uniform")):
        title = f"10% labels, and as many columns again of {title} noise"
        print_by_data(title, runs[runs.noise == noise], PUBLISHED["noisy"])


if __name__ == "__main__":
    main()
