"""The command line: flags, progress, printing and exit codes. `dagefast.jobs` does the work.

A command imports its job, and with it torch, only once it runs, so that --help is quick.
"""

import json

import click

from dagefast.cli.audit import audit
from dagefast.cli.label import label
from dagefast.cli.predict import predict
from dagefast.cli.suggest import suggest
from dagefast.cli.train import train
from dagefast.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dagefast")
def main() -> None:
    """Semi-supervised classification: many rows, few labels, nothing to tune."""


@main.command("info")
def show_info() -> None:
    """Show what is built, found and in use."""
    from dagefast.cli.console import reporting
    from dagefast.environment import info

    with reporting():
        click.echo(json.dumps(info(), indent=2))


main.add_command(train)
main.add_command(predict)
main.add_command(suggest)
main.add_command(audit)
main.add_command(label)
