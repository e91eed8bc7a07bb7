"""Runs the command in this process."""

import csv
import json

from click.testing import CliRunner

from dagefast.cli import main

QUICK = "--time-limit", "1e-9"  # the search then tries one start, which is just as repeatable


def dagefast(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def column(path, name):
    header, *rows = read(path)
    return [row[header.index(name)] for row in rows]


def record(folder):
    return json.loads((folder / "run.json").read_text())
