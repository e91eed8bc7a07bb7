"""Runs a suite's cases in workers, keeps their results, and compares them with a commit's.

An experiment is a module's function that returns its measures by name. A case is one set of
keyword arguments for it, among them as a rule a `task` and a `seed`.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from bench.tables import Table
from bench.tasks import Task
from bench.workers import THREADS, Worker

Case = dict[str, Any]
Measures = dict[str, Any]  # as JSON can hold them; the name of a time ends in "seconds"
T = TypeVar("T")


def grid(**values: Iterable[Any]) -> list[Case]:
    """Return a case for each combination of the arguments' values."""
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


@dataclass
class Run:
    """One call of the command: its options, its workers, and the results so far."""

    tiny: bool = False
    commit: str | None = None  # an installed one, to compare with
    n_seeds: int | None = None
    first_seed: int = 0
    jobs: int = 2
    log: Path | None = None  # reused whatever code or machine wrote it

    def __post_init__(self) -> None:
        lines = self.log.read_text().splitlines() if self.log and self.log.exists() else []
        self._results: dict[str, Measures] = dict(map(json.loads, lines))
        self._idle: dict[tuple[int, str | None], list[Worker]] = defaultdict(list)
        self._compared: set[str] = set()
        self._pairs: list[dict[str, Any]] = []  # a measure of a case, here and at the commit

    def seeds(self, count: int) -> range:
        """Return the seeds for a table that is made of `count` draws."""
        return range(self.first_seed, self.first_seed + (self.n_seeds or self.size(count, 1)))

    def size(self, full: T, tiny: T) -> T:
        """Return the value that suits this run."""
        return tiny if self.tiny else full

    def some(self, values: Iterable[T]) -> list[T]:
        """Return all values or, in a tiny run, the first."""
        return list(values)[: self.size(None, 1)]

    def tasks(self, tasks: Sequence[Task]) -> list[Task]:
        """Return all tasks or, in a tiny run, the first of each kind at toy size."""
        if not self.tiny:
            return list(tasks)
        kinds = dict.fromkeys(task.kind for task in tasks)
        return [next(task for task in tasks if task.kind == kind).tiny() for kind in kinds]

    def cases(
        self,
        experiment: Callable[..., Measures],
        cases: Sequence[Case],
        *,
        timed: bool = False,
        fresh: bool = False,
        compare: bool = True,
    ) -> pd.DataFrame:
        """Return a row for each case: its arguments, its task's kind and name, and its measures.

        Cases run side by side on one thread each or, if `timed`, one at a time on two. A `fresh`
        case has a new process, and so a peak memory of its own. No case runs twice, so tables may
        share theirs. With `compare`, each also runs on the commit's code, straight before.
        """
        threads = THREADS if timed else 1
        commits = [self.commit, None] if self.commit and compare else [None]
        title = f"{experiment.__module__}.{experiment.__name__}"

        def row_of(case: Case) -> dict[str, Any]:
            results = []
            for commit in commits:
                key = f"{title}, {case}, threads={threads}, fresh={fresh}, commit={commit}"
                if key not in self._results:
                    self._keep(key, self._call(experiment, case, threads, commit, fresh))
                results.append(self._results[key])
            row = case | ({"kind": t.kind, "name": t.name} if (t := case.get("task")) else {})
            if len(results) == 2 and key not in self._compared:
                self._compared.add(key)
                self._pair(row, *results)
            return row | results[-1]

        with ThreadPoolExecutor(1 if timed else self.jobs) as pool:
            return pd.DataFrame(list(pool.map(row_of, cases)))

    def _call(
        self,
        experiment: Callable[..., Measures],
        case: Case,
        threads: int,
        commit: str | None,
        fresh: bool,
    ) -> Measures:
        if fresh and not self.tiny:
            with closing(Worker(threads, commit)) as worker:
                return worker.call(experiment, **case)
        idle = self._idle[threads, commit]
        try:
            worker = idle.pop()
        except IndexError:
            worker = Worker(threads, commit)
        measures = worker.call(experiment, **case)
        idle.append(worker)
        return measures

    def _keep(self, key: str, measures: Measures) -> None:
        self._results[key] = measures
        line = json.dumps([key, measures], default=float) + "\n"
        if not self.tiny:
            sys.stderr.write(line)
        if self.log:
            with self.log.open("a") as file:
                file.write(line)

    def _pair(self, row: Case, before: Measures, now: Measures) -> None:
        """Note each number of a case, under its kind of task and its other arguments."""
        others = [
            value if isinstance(value, str) else f"{key}={value}"
            for key, value in row.items()
            if key not in ("task", "name", "seed")
        ]
        place = {"cases": ", ".join(others), "name": row.get("name", "")}
        self._pairs += [
            place | {"measure": name, "before": before[name], "now": value}
            for name, value in now.items()
            if pd.api.types.is_number(value) and before.get(name) is not None
        ]

    def take_comparison(self) -> Table | None:
        """Compare the cases that have run since the last call with the commit's.

        A task's draws are averaged first. Times then have medians, and the commit's time over the
        checkout's; other measures have means, and the checkout's less the commit's.
        """
        if not self._pairs:
            return None
        pairs, self._pairs = pd.DataFrame(self._pairs), []
        rows = []
        for (cases, measure), own in pairs.groupby(["cases", "measure"], sort=False):
            tasks = own.groupby("name")[["before", "now"]].mean().dropna()
            if measure.endswith("seconds"):
                average, changes, style = "median", tasks.before / tasks.now, "{:.2f}× as fast"
            else:
                average, changes, style = "mean", tasks.now - tasks.before, "{:+.3f}"
            if len(tasks):
                values = [f"{value:.4g}" for value in tasks.agg(average)]
                change = style.format(changes.agg(average))
                ends = [changes.idxmin(), changes.idxmax()]
                extremes = [f"{style.format(changes[name])} {name}" for name in ends]
                rows.append([cases, measure, len(tasks), *values, change, *extremes])
        header = ["cases", "measure", "tasks", self.commit[:7], "checkout", "change"]
        return Table([*header, "least", "greatest"], rows)

    def close(self) -> None:
        """End the workers."""
        for workers in self._idle.values():
            for worker in workers:
                worker.close()
