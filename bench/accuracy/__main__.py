"""Measure AutoLabeler beside its peers, on the corpus and on the few-label suite."""

from collections.abc import Iterator
from pathlib import Path

import click
import pandas as pd

from bench.accuracy.measure import COMMONEST, OURS, measure, measure_on_slides
from bench.accuracy.tasks import CITATION_GRAPHS, all_tasks
from bench.data import SLIDES_SETS
from bench.runs import run_cases, run_options
from bench.tables import Output, Table, TableCommand

OUTPUT = Output(
    "python -m bench.accuracy", "auto.md", ("kinds", "tables", "other-tasks", "pglearn-data")
)
SUITE_DRAWS, OTHER_DRAWS = 5, 3


def by_task(runs: pd.DataFrame) -> pd.DataFrame:
    """Average over the draws, and only then pick each task's best peer."""
    runs = runs.explode("results", ignore_index=True)
    runs = runs.join(pd.DataFrame(runs.pop("results").tolist()))
    accuracy, f1 = (
        runs.pivot_table(metric, ["kind", "name"], "method", sort=False)
        for metric in ("accuracy", "f1")
    )
    peers = accuracy.columns.drop([OURS, COMMONEST])
    columns = {
        "ours": accuracy[OURS],
        "peer": accuracy[peers].max(axis=1),
        "peer_name": accuracy[peers].idxmax(axis=1),
        "commonest": accuracy[COMMONEST],
        "f1": f1[OURS],
        "peer_f1": f1[peers].max(axis=1),
    }
    return pd.DataFrame(columns).eval("lead = ours - peer")


def kinds_table(tasks: pd.DataFrame) -> Table:
    """Give each kind's means, and its worst task."""
    rows = [
        [
            kind,
            len(own),
            *(f"{own[name].mean():.1f}" for name in ("ours", "peer")),
            f"{own.lead.mean():+.1f}",
            f"{own.lead.min():+.1f}",
            f"{(own.ours - own.commonest).min():+.1f}",
            *(f"{own[name].mean():.1f}" for name in ("f1", "peer_f1")),
        ]
        for kind, own in tasks.groupby("kind", sort=False)
    ]
    header = ["kind", "tasks", OURS, "best peer", "lead", "least lead"]
    return Table("kinds", [*header, "least over commonest", "macro-F1", "best peer's"], rows)


def _cells(task: pd.Series) -> list[str]:
    return [f"{task.ours:.1f}", f"{task.peer:.1f}, {task.peer_name}"]


def task_tables(tasks: pd.DataFrame) -> Iterator[Table]:
    """List every task: a table with 50 and with 300 labels on one line, and then the others."""
    few, more = (tasks.loc[f"tables, {n} labels"] for n in (50, 300))
    rows = [
        [Path(name).name, f"{task.commonest:.1f}", *_cells(task), *_cells(more.loc[name])]
        for name, task in few.iterrows()
    ]
    header = ["table", COMMONEST, "50 labels", "best peer", "300 labels", "best peer"]
    yield Table("tables", header, rows)
    rows = [
        [kind, Path(name).name, *_cells(task)]
        for (kind, name), task in tasks.iterrows()
        if not kind.startswith("tables")
    ]
    yield Table("other-tasks", ["kind", "task", OURS, "best peer"], rows)


@click.command(cls=TableCommand, output=OUTPUT, help=__doc__)
@run_options
def main(jobs: int, log: Path | None) -> Iterator[Table]:
    cases = [
        task._asdict() | {"seed": seed, "ours": ours}
        for task in all_tasks()
        for seed in range(SUITE_DRAWS if task.kind == "few-label suite" else OTHER_DRAWS)
        for ours in (True, False)
        if ours or seed == 0 or task.name not in CITATION_GRAPHS  # which have one split
    ]
    tasks = by_task(run_cases(measure, cases, jobs, log))
    yield kinds_table(tasks)
    yield from task_tables(tasks)

    cases = [{"name": name, "split": split} for name in SLIDES_SETS for split in range(6, 11)]
    means = (
        run_cases(measure_on_slides, cases, jobs, log).groupby("name", sort=False).accuracy.mean()
    )
    means["mean"] = means.mean()
    yield Table("pglearn-data", list(means.index), [[f"{value:.1f}" for value in means]])


if __name__ == "__main__":
    main()
