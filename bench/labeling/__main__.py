"""Measure how far suggested labels go, and how long the labeling page lets a user wait."""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd

from bench.accuracy.tasks import CITATION_GRAPHS, all_tasks
from bench.labeling import page, user
from bench.labeling.user import BATCH, BUDGET
from bench.runs import run_cases, run_options
from bench.tables import Output, Table, TableCommand

PARTS = ("suggestions", "class-names", "page-waits")
OUTPUT = Output("python -m bench.labeling", "labeling.md", (*PARTS, "intervals"))
INTERVALS = ("suggested: accuracy", "suggested: shares", "random: accuracy", "random: shares")
SEEDS = range(3)
COUNTS = np.arange(BATCH, BUDGET + 1, BATCH)


def by_task(runs: pd.DataFrame) -> pd.Series:
    """Average one task's curves over the draws, and compare them."""
    suggested, at_random = (
        np.mean(runs[name].tolist(), axis=0) for name in ("suggested", "random")
    )
    f1, f1_at_random = np.mean(runs.F1.tolist(), axis=0)
    return pd.Series(
        {
            "needed": COUNTS[suggested >= at_random[-1]].min(initial=BUDGET + BATCH),
            "mean_lead": np.mean(suggested[1::2] - at_random),
            "lead": suggested[-1] - at_random[-1],
            "f1_lead": f1 - f1_at_random,
            **dict(zip(INTERVALS, np.mean(runs.coverage.tolist(), axis=0), strict=True)),
        }
    )


def suggestions_tables(jobs: int, log: Path | None) -> Iterator[Table]:
    """Tabulate the suggested labels' leads, and the intervals' coverage, by the kind of data."""
    tasks = [t for t in all_tasks() if t.labels != 300 and t.name not in CITATION_GRAPHS]
    tasks = [task for task in tasks if task.name != "penguins"]  # too few rows would be left
    cases = [{"name": t.name, "labels": t.labels, "seed": seed} for t in tasks for seed in SEEDS]
    results = run_cases(user.suggested_and_random, cases, jobs, log).groupby("name").apply(by_task)
    kinds = {task.name: task.kind.partition(",")[0] for task in tasks}
    by_kind = [*results.loc[list(kinds)].groupby(kinds, sort=False), ("all", results)]
    rows = [
        [
            kind,
            len(own),
            f"{own.needed.median():.0f}" if own.needed.median() <= BUDGET else f"over {BUDGET}",
            f"{own.mean_lead.mean():+.1f}",
            f"{own.lead.mean():+.1f}",
            f"{own.f1_lead.mean():+.1f}",
            f"{own.f1_lead.min():+.1f}, {Path(own.f1_lead.idxmin()).name}",
            int((own.f1_lead < -3).sum()),
        ]
        for kind, own in by_kind
    ]
    leads = ["mean lead", "lead in accuracy", "lead in macro-F1", "least", "over 3 points behind"]
    yield Table("suggestions", ["kind", "tasks", "labels needed", *leads], rows)
    rows = [[kind, *(f"{own[name].mean():.2f}" for name in INTERVALS)] for kind, own in by_kind]
    yield Table("intervals", ["kind", *INTERVALS], rows)


def names_table(jobs: int, log: Path | None) -> Table:
    """Tabulate Banking77's accuracy against the number of labels."""
    ways = {"names, suggested": (1, 1), "suggested": (0, 1), "at random": (0, 0)}
    rows = []
    for title, (has_names, is_suggested) in ways.items():
        settings = {"has_names": bool(has_names), "is_suggested": bool(is_suggested)}
        runs = run_cases(user.banking77, [settings | {"seed": seed} for seed in SEEDS], jobs, log)
        means = np.mean(runs.accuracies.tolist(), axis=0)[[0, 2, 5, 10]]
        rows.append([title, *("" if np.isnan(mean) else f"{mean:.1f}" for mean in means)])
    return Table("class-names", ["labels", "none", *COUNTS[[1, 4, 9]]], rows)


def waits_table() -> Table:
    """Tabulate the median and the longest of each wait."""
    rows = []
    for name in ("bank_marketing", "pendigits", "texts", page.MILLION):
        waits = page.waits(name)
        figures = [
            summary(waits[kind]) for kind in ("row", "model") for summary in (np.median, max)
        ]
        rows.append([name, *(f"{each:.0f}" for each in figures)])
    header = ["rows", "next row, median", "longest", "new suggestions, median", "longest"]
    return Table("page-waits", header, rows)


@click.command(cls=TableCommand, output=OUTPUT, neutral_options=["parts"], help=__doc__)
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), help="Only these tables.")
@run_options
def main(parts: tuple[str, ...], jobs: int, log: Path | None) -> Iterator[Table]:
    parts = parts or PARTS
    if "suggestions" in parts:
        yield from suggestions_tables(jobs, log)
    if "class-names" in parts:
        yield names_table(jobs, log)
    if "page-waits" in parts:
        yield waits_table()


if __name__ == "__main__":
    main()
