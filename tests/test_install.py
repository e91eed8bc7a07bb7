"""Installs the committed tree as users do, and runs the main job outside the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from tests.tools import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("samples")]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TESTED = ROOT / "constraints.txt"
FOR_THE_CPU = {"SKBUILD_CMAKE_DEFINE": "DAGEFAST_CUDA=OFF"}  # the other module takes minutes
EVERY_KIND_OF_MODEL = """
from dagefast import load
from tests.compatibility.models.make import MODELS

for name, fit in MODELS.items():
    fit().save(name)
    load(name)
"""


def run(*command, **environment):
    variables = os.environ | {"PYTHONPATH": ""} | environment
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(*requirements, **environment):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/python", "-m", "pip", "install", *requirements, **environment)


def check_the_main_job(data="guessed.csv", flags=("--weak-label=llm", "--weak-label=rule")):
    assert json.loads(run("env/bin/dagefast", "info"))["cpu"] != "reference"
    train = data, "--label=cultivar", "--id=bottle", *flags, "--out=run"
    run("env/bin/python", "-m", "dagefast.train", *train)
    run("env/bin/dagefast", "predict", "run", "unlabeled.csv", "--out=new.parquet")
    truth = np.array(list("ABC"))[load_wine().target]
    for table in (pd.read_csv("run/predictions.csv"), pd.read_parquet("new.parquet")):
        assert np.mean(table.predicted_label == truth) > 0.9


def test_a_git_url():
    install("-c", TESTED, f"git+{ROOT.as_uri()}", **FOR_THE_CPU)
    check_the_main_job()


def test_the_wheel_is_portable_and_needs_no_compiler():
    run("git", "clone", ROOT, "clone")
    run("make", "-C", "clone", "wheel", f"PYTHON={sys.executable}", **FOR_THE_CPU)
    (wheel,) = Path("clone/dist").glob("dagefast-*-manylinux*.whl")
    install("-c", TESTED, wheel, PATH="")
    check_the_main_job()


def test_the_lowest_versions_that_are_allowed():
    """torch is the tested one, since its lowest takes gigabytes."""
    extras = "cluster,faiss,h5ad,onnx,spss,web,xls"
    listed = [*PROJECT["dependencies"]]
    listed += [
        each for name in extras.split(",") for each in PROJECT["optional-dependencies"][name]
    ]
    lowest = [each.replace(">=", "==") for each in listed if not each.startswith("torch")]
    torch = re.search(r"^torch==.*", TESTED.read_text(), re.M)[0]
    install(*lowest, torch, f"git+{ROOT.as_uri()}", **FOR_THE_CPU)
    check_the_main_job()
    check_the_main_job("wine.xlsx", ())
    pd.read_csv("wine.csv").to_csv("commas.csv.gz", sep=";", decimal=",", index=False)
    check_the_main_job("commas.csv.gz", ())
    run("env/bin/dagefast", "export", "run", "--out=m.onnx")
    run("env/bin/dagefast", "train", "questions.csv", "--label=topic", "--out=texts")
    run("env/bin/python", "-c", EVERY_KIND_OF_MODEL, PYTHONPATH=str(ROOT))
    run("env/bin/dagefast", "train", "pictures", "--out=images")
    run("env/bin/python", ROOT / "docs/examples/make_samples.py", "more")
    run("env/bin/dagefast", "train", "more/cells.h5ad", "--label=cell_type", "--out=cells")
