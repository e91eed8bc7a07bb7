"""Run a SUITE of benchmarks, or only some of its TABLES, and print the results.

`quick` gives the speed and the accuracy on each kind of data. `all` runs every suite that has a
page in docs/benchmarks and, with --tiny, the others too.
"""

from contextlib import closing
from pathlib import Path

import click

from bench import tables
from bench.runner import Run
from bench.suites import SUITES, tables_of
from bench.workers import install


def chosen_tables(suite: str, names: tuple[str, ...], tiny: bool) -> list[tuple[str, str]]:
    """Return the suite and the name of each table to make."""
    suites = [each for each, page in SUITES.items() if page or tiny] if suite == "all" else [suite]
    known = [(each, name) for each in suites for name in tables_of(each)]
    if unknown := set(names) - {name for _, name in known}:
        choices = ", ".join(name for _, name in known)
        raise click.UsageError(f"{suite} has no table {min(unknown)}; it has {choices}")
    return [(each, name) for each, name in known if name in names or not names]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("suite", type=click.Choice([*SUITES, "all"]), required=False)
@click.argument("names", metavar="[TABLES]...", nargs=-1)
@click.option("--tiny", is_flag=True, help="Only check, at toy size, that the benchmarks run.")
@click.option("--against", metavar="COMMIT", help="Also run that commit's code, and compare.")
@click.option("--write", is_flag=True, help="Also replace the tables on the suite's page.")
@click.option("--seeds", type=click.IntRange(1), help="Draws of a task, in place of the suite's.")
@click.option("--first-seed", default=0, help="The draws for tuning start at 100.")
@click.option("--jobs", default=2, type=click.IntRange(1), help="Untimed cases at a time.")
@click.option(
    "--log",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the results in this JSON Lines file, and skip the cases that it holds.",
)
def main(
    suite: str | None,
    names: tuple[str, ...],
    tiny: bool,
    against: str | None,
    write: bool,
    seeds: int | None,
    first_seed: int,
    jobs: int,
    log: Path | None,
) -> None:
    if not (suite or tiny):
        raise click.UsageError("name a suite, or pass --tiny")
    chosen = chosen_tables(suite or "all", names, tiny)
    if write:  # refused now, so that a long run is not wasted
        if tiny or seeds or first_seed:
            raise click.UsageError("--write needs the run that the page describes, at full size")
        for each, name in chosen:
            if SUITES[each] is None:
                raise click.UsageError(f"{each} has no page to write")
            tables.require_block(SUITES[each], name)

    commit = install(against) if against else None
    with closing(Run(tiny, commit, seeds, first_seed, jobs, log)) as run:
        for each, name in chosen:
            table = tables_of(each)[name](run)
            table.show(f"{each} {name}")
            if write:
                tables.write(SUITES[each], name, table, f"python -m bench {each} {name}")
            if comparison := run.take_comparison():
                comparison.show(f"{each} {name}, against {against}")


if __name__ == "__main__":
    main(prog_name="python -m bench")
