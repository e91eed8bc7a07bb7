"""The speed and the accuracy of AutoLabeler on each kind of data, in a few minutes."""

from bench.measure import fit_labeler
from bench.runner import Run, grid
from bench.suites.fits import kinds_table
from bench.tables import Table
from bench.tasks import SHAPES, corpus


def quick_table(run: Run) -> Table:
    """Fit two draws of every task of the corpus, and of the synthetic shapes."""
    cases = grid(task=run.tasks([*corpus(), *SHAPES]), seed=run.seeds(2))
    return kinds_table(run.cases(fit_labeler, cases, timed=True))


TABLES = {"kinds": quick_table}
