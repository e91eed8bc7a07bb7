"""Time, peak memory and accuracy on large data: in memory, and in parts on a cluster."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import dagefast
from bench.clusters import local_cluster
from bench.measure import fit, peak_gigabytes, score, timed
from bench.peers import poisson_on_faiss_graph
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell, mean_and_deviation
from bench.tasks import LARGE, Task, distorted_parts, keep_labels

PEER = "faiss and Poisson learning"
# What runs beside AutoLabeler, on the first draw.
OTHER_METHODS = {"MNIST": ("PGLearn", PEER), "distorted digits": (PEER,)}
DRAWS = {"MNIST": 3, "distorted digits": 3}
PREDICTED_ROWS = 20_000


def fit_large(task: Task, seed: int, method: str) -> Measures:
    """Fit one task by one method, which has this process to itself."""
    drawn = task.draw(seed)
    if method == PEER:
        seconds, labels = timed(lambda: poisson_on_faiss_graph(drawn))
        return {"seconds": seconds, "gigabytes": peak_gigabytes()} | score(drawn, labels)
    model = getattr(dagefast, method)(device="cpu", random_state=seed)
    measures = fit(drawn, model) | {"gigabytes": peak_gigabytes()}
    measures["predict seconds"] = timed(lambda: model.predict(drawn.x[-PREDICTED_ROWS:]))[0]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.dagefast"))
        return measures | {"megabytes": path.stat().st_size / 1e6}


def large_table(run: Run) -> Table:
    """Tabulate the cases, one to a row."""
    rows = []
    for task in run.tasks(LARGE):
        for method in ("AutoLabeler", *OTHER_METHODS.get(task.kind, ())):
            is_main = method == "AutoLabeler"
            seeds = run.seeds(DRAWS.get(task.kind, 1) if is_main else 1)
            cases = grid(task=[task], seed=seeds, method=[method])
            runs = run.cases(fit_large, cases, timed=True, fresh=True, compare=is_main)
            own = runs.mean(numeric_only=True)
            name = task.kind, f"{task.rows or 70_000:,}", method
            cost = cell(own.seconds), cell(own.gigabytes, 2)
            model = cell(own.get("predict seconds"), 2), cell(own.get("megabytes"), 0)
            rows.append([*name, mean_and_deviation(runs.accuracy), *cost, *model])
    header = ["data", "rows", "method", "accuracy %", "seconds", "GB"]
    return Table([*header, f"predict {PREDICTED_ROWS:,}, s", "model, MB"], rows)


def train_on_parts(rows: int, seed: int, workers: int) -> Measures:
    """Run the job of `dagefast train` on a local cluster, from the reading to the last file."""
    from dagefast.io.options import ReadOptions
    from dagefast.jobs.config import TrainConfig
    from dagefast.jobs.train import train

    parts, truth = distorted_parts(rows)
    given = np.flatnonzero(keep_labels(truth, 10, seed) >= 0)
    with tempfile.TemporaryDirectory() as folder, local_cluster(workers) as client:
        labels, out = Path(folder, "labels.csv"), Path(folder, "run")
        pd.DataFrame({"row": given, "digit": truth[given]}).to_csv(labels, index=False)
        read = ReadOptions(label="digit", labels=(labels,))
        config = TrainConfig(str(parts), out, read, seed=seed, scheduler=client.scheduler.address)
        seconds, result = timed(lambda: train(config))
        peaks = {"driver": peak_gigabytes(), "worker": max(client.run(peak_gigabytes).values())}
        found = pd.read_parquet(out / "predictions", columns=["predicted_label"]).predicted_label
    accuracy = 100 * np.delete(found.astype(int).to_numpy() == truth, given).mean()
    times = {"seconds": seconds, "task seconds": result.record["tasks"]["seconds"]}
    return {"accuracy": accuracy} | times | peaks


def parts_table(run: Run) -> Table:
    """Tabulate the first draw by the rows and the workers."""
    rows = []
    for n, workers in run.size([(10**6, 2), (10**7, 1), (10**7, 2)], [(1000, 1)]):
        distorted_parts(n)  # here, so that making them is in no case's memory
        cases = grid(rows=[n], seed=run.seeds(1), workers=[workers])
        own = run.cases(train_on_parts, cases, timed=True, fresh=True, compare=False).mean()
        times = cell(own.seconds, 0), cell(own["task seconds"], 0)
        memory = cell(own.driver, 2), cell(own.worker, 2)
        rows.append([f"{n:,}", workers, cell(own.accuracy), *times, *memory])
    header = ["rows", "workers", "accuracy %", "seconds", "of those, for tasks"]
    return Table([*header, "the driver, GB", "a worker, GB"], rows)


TABLES = {"large-data": large_table, "parts": parts_table}
