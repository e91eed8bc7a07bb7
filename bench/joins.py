"""Measure the time and the memory of finding the rows that a file of labels names."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd
import psutil

from bench.readers import make_table
from bench.runs import run_cases
from bench.tables import Output, Table, TableCommand

OUTPUT = Output("python -m bench.joins", "files.md", ("joining",))
SIZES, N_COLUMNS, N_ANSWERS = (100_000, 1_000_000), 10, 1000
CASES = {
    "id": "every row, by its identifier",
    "cells": "every row, by its cells",
    "repeats": "every row, by its cells, with each row there ten times",
    "answers": "1,000 answers by their cells, of which a tenth have no row",
    "respelled": "the same, with the numbers and dates spelled anew",
}


def make_files(case: str, n_rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cells of the data, and those of a file of labels from before it was shuffled."""
    rng = np.random.default_rng(0)
    data = make_table(n_rows, N_COLUMNS + 1).drop(columns="label")
    if case == "repeats":
        data = data.iloc[np.arange(n_rows) // 10].reset_index(drop=True)
    if case == "id":
        data["id"] = [f"T-{row}" for row in range(n_rows)]
    labels = data[["id"]] if case == "id" else data
    labels = labels.assign(row=labels.index, label=np.where(data.x0 > 0, "a", "b"))
    if case in ("answers", "respelled"):
        labels = labels[:N_ANSWERS].assign(labeling_step=1, row_copy=0, row_columns=N_COLUMNS)
        data = data[N_ANSWERS // 10 :]
    if case == "respelled":
        seen = pd.to_datetime(labels.seen, format="%m/%d/%Y %I:%M %p").dt.strftime("%F %R")
        labels = labels.assign(x0=labels.x0.map("{:.6f}".format), seen=seen)
    data = data.iloc[rng.permutation(len(data))].reset_index(drop=True)
    return data.astype("string[pyarrow]"), labels.astype("string[pyarrow]")


def measure(case: str, n_rows: int) -> dict[str, float]:
    """Join two tables that have been read, and check each label's row."""
    from dagefast.io.keys import RowKeys
    from dagefast.io.labels import join_labels

    data, labels = make_files(case, n_rows)
    process, is_done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch_memory() -> None:  # the process's own peak is that of making the tables
        while not is_done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch_memory, daemon=True).start()
    began = time.perf_counter()
    keys = RowKeys(data, "id" if case == "id" else None)
    found = join_labels(Path("labels.csv"), labels, ["label"], keys, [])
    seconds = time.perf_counter() - began
    is_done.set()
    assert len(found) == found.index.nunique() == len(labels) - (n_rows - len(data))
    assert ((data.x0.astype(float)[found.index] > 0) == (found == "a")).all()
    held = sum(table.memory_usage().sum() for table in (data, labels))
    return {"seconds": seconds, "added": (max(sizes) - sizes[0]) / 1e6, "held": held / 1e6}


@click.command(cls=TableCommand, output=OUTPUT, help=__doc__)
def main() -> Iterator[Table]:
    rows = []
    for case, title in CASES.items():
        for n_rows in SIZES:
            run = run_cases(measure, [{"case": case, "n_rows": n_rows}], 1, None).iloc[0]
            figures = f"{run.seconds:.2f}", f"{run.held:.0f}", f"{run.added:.0f}"
            rows.append([title, f"{n_rows:,}", *figures])
    yield Table("joining", ["labels", "rows", "seconds", "both tables, MB", "added peak MB"], rows)


if __name__ == "__main__":
    main()
