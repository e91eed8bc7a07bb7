"""The command `dagefast audit`."""

from pathlib import Path

import click
from click.core import ParameterSource

from dagefast.cli.imports import importing
from dagefast.cli.options import CONTEXT, guarantee_options
from dagefast.core.guarantee import USUAL


@click.command(context_settings=CONTEXT)
@click.argument("run", metavar="DIR", type=click.Path(path_type=Path))
@click.option("-n", type=click.IntRange(1), default=USUAL.n, help="How many rows to check.")
@click.option(
    "--answers",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Those rows, with their true labels filled in.",
)
@guarantee_options
def audit(run: Path, n: int, answers: Path | None, **guarantee: float) -> None:
    """Find the largest set of a run's labels that is provably right often enough.

    First print a random sample of the rows, as CSV, and fill in their label column. Then pass that
    file as --answers: the certified rows are marked in the predictions of DIR.
    """
    for name in ["n"] if answers else guarantee:
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            problem = "-n draws the rows, without" if answers else f"--{name} needs"
            raise click.UsageError(f"{problem} --answers")
    with importing():
        from dagefast.cli.console import print_table, print_verdict, reporting
        from dagefast.io.predictions import CERTIFIED
        from dagefast.io.run_folder import PREDICTIONS
        from dagefast.jobs import audit as job

    with reporting() as callbacks:
        if answers is None:
            print_table(job.audit_rows(run, n, callbacks))
        else:
            model = job.certify(run, answers, callbacks=callbacks, **guarantee)
            click.echo(model.certificate_)
            print_verdict(model)
            click.echo(f"The column {CERTIFIED} of {run / PREDICTIONS} marks the certified rows.")
