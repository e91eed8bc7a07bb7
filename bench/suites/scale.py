"""Time, peak memory and accuracy on large data."""

import dagefast
from bench.measure import fit, fit_peer, peak_gigabytes
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell
from bench.tasks import LARGE, Task

APPROXIMATE = 'AutoLabeler, `neighbours="approximate"`'
PEERS = {
    "scikit-learn's `LabelSpreading`": "spreading",
    "`graphlearning`'s Poisson learning": "Poisson",
}
# What runs beside AutoLabeler, on the largest task of a kind.
OTHER_METHODS = {
    "MNIST": (APPROXIMATE, "PGLearn", *PEERS),
    "manifolds": ("PGLearn",),
    "word counts": ("PGLearn",),
}


def fit_large(task: Task, seed: int, method: str) -> Measures:
    """Fit one task by one method, which has this process to itself."""
    if method in PEERS:
        return fit_peer(task, seed, PEERS[method]) | {"gigabytes": peak_gigabytes()}
    estimator = dagefast.PGLearn if method == "PGLearn" else dagefast.AutoLabeler
    search = "approximate" if method == APPROXIMATE else "auto"
    model = estimator(neighbours=search, device="cpu", random_state=seed)
    measures = fit(task.draw(seed), model)
    return measures | {"gigabytes": peak_gigabytes(), "recall": model.neighbour_recall_}


def large_table(run: Run) -> Table:
    """Tabulate the cases, one to a row."""
    tasks, rows = run.tasks(LARGE), []
    largest = {task.kind: task for task in tasks}
    for task in tasks:
        others = OTHER_METHODS.get(task.kind, ()) if task is largest[task.kind] else ()
        for method in ("AutoLabeler", *others):
            cases = grid(task=[task], seed=run.seeds(1), method=[method])
            runs = run.cases(fit_large, cases, timed=True, fresh=True, compare=method not in PEERS)
            own = runs.mean(numeric_only=True)
            cost = cell(own.seconds, 0), cell(own.gigabytes, 2), cell(own.get("recall"), 3)
            rows.append([task.kind, f"{task.rows or 70_000:,}", method, cell(own.accuracy), *cost])
    return Table(["data", "rows", "method", "accuracy %", "seconds", "GB", "recall"], rows)


TABLES = {"large-data": large_table}
