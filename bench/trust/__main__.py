"""Check AutoLabeler's probabilities, intervals, flags and certificates against the true classes."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import click
import pandas as pd

from bench.runs import run_cases, run_options
from bench.tables import Output, Table, TableCommand
from bench.trust.parts import PARTS, run

OUTPUT = Output("python -m bench.trust", "diagnostics.md", tuple(PARTS))
# Percentages and counts; the other columns are fractions and ratios.
ONE_DECIMAL = {"accuracy", "estimate", "estimate without groups", "labels listed"}


def means_table(part: str, row_of_task: dict[str, str], runs: pd.DataFrame) -> Table:
    """Tabulate each metric's mean by the table's rows and, of more than two, over all runs."""
    metrics = runs.drop(columns=["part", "seed", "task"])
    means = metrics.groupby(runs.task.map(row_of_task), sort=False).mean()
    if len(means) > 2 and part != "looks":
        means.loc["all"] = metrics.mean()
    cells = pd.DataFrame(index=means.index)
    for name, values in means.items():
        style = "{:.1f}" if name in ONE_DECIMAL else "{:.3f}"
        cells[name] = ["" if pd.isna(value) else style.format(value) for value in values]
    return Table(part, ["task", *cells.columns], list(cells.itertuples()))


@click.command(cls=TableCommand, output=OUTPUT, neutral_options=["parts"], help=__doc__)
@click.option("--seeds", type=click.IntRange(1), help="By default 5, and 20 for grouped rows.")
@click.option("--first-seed", default=0, show_default=True, help="Tuning draws start at 100.")
@click.option(
    "--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Only these tables."
)
@run_options
def main(
    seeds: int | None, first_seed: int, parts: tuple[str, ...], jobs: int, log: Path | None
) -> Iterator[Table]:
    for name in parts or PARTS:
        draws, tasks = (
            range(first_seed, first_seed + (seeds or PARTS[name].seeds)),
            PARTS[name].tasks(),
        )
        cases = [{"part": name, "task": task, "seed": seed} for seed, task in product(draws, tasks)]
        yield means_table(name, tasks, run_cases(run, cases, jobs, log))


if __name__ == "__main__":
    main()
