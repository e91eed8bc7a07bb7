import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from dagefast import load
from tests.command import column, dagefast
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("samples", "no_report")


@pytest.fixture
def run(samples, no_report, briefly):
    dagefast("train", "wine.csv", "--label", "cultivar", "--id", "bottle", "--out", "run")


def test_the_guide_to_production():
    page, names = (ROOT / "docs/guides/production.md").read_text(), {}
    Path("today").mkdir()
    for number, part in enumerate(np.array_split(np.arange(178), 3)):
        pd.read_csv("unlabeled.csv").iloc[part].to_parquet(f"today/part-{number}.parquet")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page, re.S):
        if language == "python":
            exec(block, names)
            continue
        for program, *arguments in (
            shlex.split(line, comments=True) for line in block.splitlines()
        ):
            if program == "dagefast":
                dagefast(*arguments)
    truth = np.array(list("ABC"))[load_wine().target]
    assert np.mean(pd.read_parquet("labeled").predicted_label == truth) > 0.9
    row, small = names["row"], load("small.dagefast")
    want = small.predict(row)[0], pytest.approx(small.predict_proba(row).max(), abs=1e-4)
    assert names["score"](row) == want


def test_predict_takes_a_student_s_file_with_all_its_flags(run):
    said = dagefast("export", "run", "--out", "out/small.dagefast").stdout
    assert f"on {load('out/small.dagefast').agreement_:.1%} of rows" in said
    flags = "--min-confidence", 0.999, "--runners-up", 1
    dagefast("predict", "out/small.dagefast", "unlabeled.csv", "--out", "a.csv", *flags)
    want = load("out/small.dagefast").predict(pd.read_csv("unlabeled.csv"))
    assert column(Path("a.csv"), "predicted_label") == want.tolist()
    assert set(column(Path("a.csv"), "label_status")) == {"review"}
    Path("none.csv").write_text(Path("unlabeled.csv").read_text().partition("\n")[0] + "\n")
    dagefast("predict", "out/small.dagefast", "none.csv", "--out", "b.csv")
    assert column(Path("b.csv"), "predicted_label") == []


@pytest.mark.parametrize("name", ["small.onnx", "small.dagefast"])
def test_only_an_earlier_student_is_replaced_without_a_copy(run, name):
    Path(name).write_text("someone's work")
    assert "is kept as small.edited-1" in dagefast("export", "run", "--out", name).stderr
    assert "is kept" not in dagefast("export", "run", "--out", name).stderr
    (copy,) = Path().glob("small.edited*")
    assert copy.read_text() == "someone's work"


def test_what_cannot_be_exported_or_asked_of_a_student(run):
    dagefast("train", "wine.csv", "--label", "cultivar", "--method", "pglearn", "--out", "other")
    dagefast("export", "run", "--out", "small.dagefast")
    before = Path("run/model.dagefast").read_bytes(), Path("other/model.dagefast").read_bytes()
    refused = {
        "must end in .dagefast or .onnx": ("export", "run", "--out", "small.pkl"),
        "would overwrite the input": ("export", "run", "--out", "run/model.dagefast"),
        "belongs to a run": ("export", "run", "--out", "other/model.dagefast"),
        "not of the default --method": ("export", "other", "--out", "small.onnx"),
        "holds a student, which": ("suggest", "small.dagefast"),
        "knows no rows": ("audit", "small.dagefast"),
    }
    for message, arguments in refused.items():
        assert message in dagefast(*arguments, status=2).stderr
    assert before == tuple(Path(name, "model.dagefast").read_bytes() for name in ("run", "other"))
