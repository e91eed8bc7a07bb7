"""Runs many independent experiments, one to a core, and keeps each result as it arrives."""

import json
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import click
import pandas as pd

Case = dict[str, Any]


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that `run_cases` takes."""
    jobs = click.option("--jobs", default=2, show_default=True, help="Experiments at a time.")
    log = click.option(
        "--log",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Keep the results in this JSON Lines file, and skip the experiments that it holds.",
    )
    return jobs(log(command))


def run_cases(
    experiment: Callable[..., dict[str, Any]], cases: Sequence[Case], jobs: int, log: Path | None
) -> pd.DataFrame:
    """A row for each case: its arguments, and what `experiment(**case)` returned."""
    lines = log.read_text().splitlines() if log and log.exists() else []
    results = {_key(entry["case"]): entry["result"] for entry in map(json.loads, lines)}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        pending = {pool.submit(experiment, **c): c for c in cases if _key(c) not in results}
        try:
            for done, future in enumerate(as_completed(pending), 1):
                case = pending[future]
                results[_key(case)] = future.result()
                line = json.dumps({"case": case, "result": future.result()})
                print(f"{done}/{len(pending)} {line}", file=sys.stderr)
                if log:
                    with log.open("a") as file:
                        print(line, file=file)
        finally:
            pool.shutdown(cancel_futures=True)
    return pd.DataFrame([case | results[_key(case)] for case in cases])


def _key(case: Case) -> str:
    return json.dumps(case, sort_keys=True)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for docs/."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def mean_and_deviation(figures: pd.Series, digits: int = 1) -> str:
    return f"{figures.mean():.{digits}f} ± {figures.std():.{digits}f}"
