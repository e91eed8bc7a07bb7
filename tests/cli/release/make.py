"""Writes the files beside it, which record what dagefast 0.1.0 (commit 8bc828d) offered.

They must not be written again by later code. To check them, run this with that commit on the path.
"""

import contextlib
import json
from pathlib import Path

import click
import numpy as np
import pandas as pd

from dagefast.cli import main

HERE = Path(__file__).parent
TRAIN = "train", "table.csv", "--label", "kind", "--id", "name", "--device", "cpu"
METHODS = {
    "auto": ("--time-limit", "1e-9"),
    "pglearn": ("--method", "pglearn", "--time-limit", "1e-9"),
    "dage": ("--method", "dage", "--set", "steps=20", "--set", "network=text"),
}
FLAG_FACTS = "param_type", "required", "multiple", "default", "choices", "min", "max", "min_open"
# The keys within these are the data's or the machine's, and not ours.
FREE_KEYS = {"set", "columns", "weights", "priors", "feature_weights", "rows", "cuda"}


def describe_flags():
    """Return how each command takes each of its flags and arguments."""

    def describe(parameter):
        facts = parameter.to_info_dict()
        facts |= facts["type"]
        given = [key for key in FLAG_FACTS if facts.get(key) not in (None, ())]
        return {key: facts[key] for key in given if facts[key] is not False}

    def name(parameter, position):
        return parameter.opts[0] if isinstance(parameter, click.Option) else f"argument {position}"

    flags = {
        f"{title} {name(parameter, position)}": describe(parameter)
        for title, command in main.commands.items()
        for position, parameter in enumerate(command.params)
    }
    return json.loads(json.dumps(flags))


def list_keys(value, prefix=""):
    """Return the dotted names of all the keys in a run's record."""
    if isinstance(value, list):
        return list_keys(value[0], prefix) if value else []
    if not isinstance(value, dict):
        return []
    keys = [prefix + key for key in value]
    for key in (key for key in value if key not in FREE_KEYS):
        keys += list_keys(value[key], f"{prefix}{key}.")
    return keys


def write_lines(path, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_all():
    rows = np.arange(40)
    x = np.random.default_rng(0).normal(rows[:, None] % 2, 0.3, (40, 2)).round(2)
    table = pd.DataFrame({"name": [f"r{row}" for row in rows], "width": x[:, 0], "height": x[:, 1]})
    table["kind"] = np.where(rows < 10, np.array(["a", "b"])[rows % 2], "")
    table.to_csv("table.csv", index=False)
    keys = {}
    for method, flags in METHODS.items():
        folder = Path(method)
        main([*TRAIN, *flags, "--out", method], standalone_mode=False)
        main(["predict", method, "table.csv", "--out", f"{method}-new.csv"], standalone_mode=False)
        record = json.loads((folder / "run.json").read_text())
        keys[method] = list_keys(record)
        record["image_folders"] = ["."]  # in place of this machine's path
        (folder / "run.json").write_text(json.dumps(record, indent=2) + "\n")
        (folder / "report.html").unlink()  # it is large, and nothing reads it
        (folder / ".lock").unlink(missing_ok=True)
    write_lines(Path("keys.json"), keys)
    write_lines(Path("flags.json"), describe_flags())


if __name__ == "__main__":
    with contextlib.chdir(HERE):
        write_all()
