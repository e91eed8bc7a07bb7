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


def _worst(tasks: pd.DataFrame) -> str:
    (_, name), task = next(tasks.nsmallest(1, "lead").iterrows())
    return f"{task.lead:+.1f}: {Path(name).name}, {task.peer_name}"


def kinds_table(run: Run) -> Table:
    """Give each kind's means, and its worst task."""
    rows = [
        [
            kind,
            len(own),
            *(cell(own[name].mean()) for name in ("accuracy", "peer")),
            f"{own.lead.mean():+.1f}",
            _worst(own),
            f"{(own.accuracy - own.commonest).min():+.1f}",
            *(cell(own[name].mean()) for name in ("f1", "peer_f1")),
        ]
        for kind, own in by_task(run).groupby("kind", sort=False)
    ]
    header = ["kind", "tasks", "AutoLabeler", "best peer", "lead", "least lead"]
    return Table([*header, "least over commonest", "macro-F1", "best peer's"], rows)


TABLES = {"kinds": kinds_table}
