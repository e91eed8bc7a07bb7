"""The command line: flags, progress, printing and exit codes. `dagefast.jobs` does the work."""

from dagefast.cli.commands import main as main
