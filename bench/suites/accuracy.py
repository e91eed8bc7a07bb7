"""AutoLabeler's accuracy beside its peers', on the corpus."""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.measure import fit_labeler, fit_peer
from bench.peers import peers_for
from bench.runner import Measures, Run
from bench.tables import Table, cell
from bench.tasks import Task, corpus


def commonest_class(task: Task, seed: int) -> Measures:
    """Score always answering the class that is commonest among all rows."""
    drawn = task.draw(seed)
    return {"accuracy": drawn.accuracy(np.bincount(drawn.truth).argmax())}


def by_task(run: Run) -> pd.DataFrame:
    """Average over the draws, and only then pick each task's best peer."""
    cases = [
        {"task": task, "seed": seed}
        for task in run.tasks(corpus())
        for seed in run.seeds(5 if task.kind == "few-label suite" else 3)
    ]
    peer_cases = [
        case | {"method": method}
        for case in cases
        for method in peers_for(case["task"].kind)
        if case["seed"] == run.first_seed or case["task"].sampling != "published"  # one split
    ]
    index = ["kind", "name"]
    ours = run.cases(fit_labeler, cases).groupby(index, sort=False)[["accuracy", "f1"]].mean()
    commonest = run.cases(commonest_class, cases, compare=False).groupby(index).accuracy.mean()
    peers = run.cases(fit_peer, peer_cases, compare=False)
    accuracy, f1 = (peers.pivot_table(name, index, "method", sort=False) for name in ours)
    return ours.assign(
        peer=accuracy.max(axis=1),
        peer_name=accuracy.idxmax(axis=1),
        peer_f1=f1.max(axis=1),
        commonest=commonest,
    ).eval("lead = accuracy - peer")


def kinds_table(run: Run) -> Table:
    """Give each kind's means, and its worst task."""
    rows = [
        [
            kind,
            len(own),
            *(cell(own[name].mean()) for name in ("accuracy", "peer")),
            f"{own.lead.mean():+.1f}",
            f"{own.lead.min():+.1f}",
            f"{(own.accuracy - own.commonest).min():+.1f}",
            *(cell(own[name].mean()) for name in ("f1", "peer_f1")),
        ]
        for kind, own in by_task(run).groupby("kind", sort=False)
    ]
    header = ["kind", "tasks", "AutoLabeler", "best peer", "lead", "least lead"]
    return Table([*header, "least over commonest", "macro-F1", "best peer's"], rows)


def _cells(task: pd.Series) -> list[str]:
    return [cell(task.accuracy), f"{task.peer:.1f}, {task.peer_name}"]


def tables_table(run: Run) -> Table:
    """List each table, with 50 and with 300 labels on one line."""
    few, more = (by_task(run).xs(f"tables, {n} labels") for n in (50, 300))
    rows = [
        [Path(name).name, cell(task.commonest), *_cells(task), *_cells(more.loc[name])]
        for name, task in few.iterrows()
    ]
    header = ["table", "commonest class", "50 labels", "best peer", "300 labels", "best peer"]
    return Table(header, rows)


def other_tasks_table(run: Run) -> Table:
    """List each task that is no table of the corpus."""
    rows = [
        [kind, Path(name).name, *_cells(task)]
        for (kind, name), task in by_task(run).iterrows()
        if not kind.startswith("tables")
    ]
    return Table(["kind", "task", "AutoLabeler", "best peer"], rows)


TABLES = {"kinds": kinds_table, "tables": tables_table, "other-tasks": other_tasks_table}
