"""The suites, one module each.

A suite's `TABLES` maps the name of each of its tables to a function that takes a `Run` and returns
the `Table`. `accuracy` is a short example.
"""

from collections.abc import Callable
from importlib import import_module

from bench.runner import Run
from bench.tables import Table

# Each suite's module, and the page of docs/benchmarks that holds its tables.
SUITES: dict[str, str | None] = {
    "quick": None,
    "fits": "whole-fits.md",
    "accuracy": "auto.md",
    "ablation": "ablation.md",
    "trust": "diagnostics.md",
    "labeling": "labeling.md",
    "weak": "weak-labels.md",
    "student": "student.md",
    "readers": "files.md",
    "scale": "scale.md",
    "kernels": "speed.md",
    "pglearn": "pg-learn.md",
    "dage": "dage.md",
}


def tables_of(suite: str) -> dict[str, Callable[[Run], Table]]:
    """Import a suite, and return its `TABLES`."""
    return import_module(f"{__name__}.{suite}").TABLES
