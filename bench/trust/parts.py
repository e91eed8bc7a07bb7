"""The experiment and the tasks behind each table."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from bench.accuracy.tasks import all_tasks
from bench.trust import audits, experiments
from bench.trust.experiments import Metrics


@dataclass(frozen=True)
class Part:
    """One table."""

    experiment: Callable[[str, int], Metrics]
    tasks: Callable[[], dict[str, str]]  # each task, and the table's row that it counts for
    seeds: int = 5


def _by_kind() -> dict[str, str]:
    kinds = {"images": "images and series", "series": "images and series"}
    return {
        f"{task.name}, {task.labels}" if task.labels else task.name: kinds.get(task.kind, task.kind)
        for task in all_tasks()
    }


def _one_row_each(tasks: Iterable[str]) -> Callable[[], dict[str, str]]:
    return lambda: {task: task for task in tasks}


PARTS = {
    "calibration": Part(experiments.random_labels, _by_kind),
    "looks": Part(audits.repeated_looks, _one_row_each(audits.LOOKS)),
    "grouped": Part(experiments.grouped, _one_row_each(experiments.GROUPED), seeds=20),
    "drift": Part(experiments.drift, _one_row_each(experiments.DRIFTS)),
    "novelty": Part(experiments.novelty, _one_row_each(experiments.NOVEL_CLASSES)),
    "label-issues": Part(experiments.label_issues, _one_row_each(["mnist", "cifar10"])),
    "rare-classes": Part(experiments.rare_class, _one_row_each(experiments.UNBALANCED)),
}


def run(part: str, task: str, seed: int) -> Metrics:
    """Run one experiment on one thread."""
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        return PARTS[part].experiment(task, seed)
