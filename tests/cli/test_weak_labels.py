"""--weak-label and label_issues.csv, by the guides' examples."""

import re
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from tests.command import dagefast, record
from tests.test_guides import commands, example

pytestmark = pytest.mark.usefixtures("samples")
TRUTH, RUN = np.array(list("ABC"))[load_wine().target], Path("run")


def accuracy(path):
    return np.mean(pd.read_csv(path).predicted_label == TRUTH)


def test_the_guide_to_guesses():
    train, predict = (words[1:] for words in commands("guesses"))
    said = dagefast(*train).stderr
    assert accuracy(RUN / "predictions.csv") > 0.95
    assert "guesses in 'llm' are no class" in said
    assert "the guesses in 'llm' are about" in said
    run = record(RUN)
    assert not {"llm", "rule"} & set(run["columns"])
    assert [each["source"] for each in run["trust"]["sources"]] == ["llm", "rule"]
    assert run["rows"]["given"] == run["trust"]["held_out_labels"]
    assert "<td><b>llm</b>" in (RUN / "report.html").read_text()

    dagefast(*predict)
    assert accuracy("labeled.csv") > 0.9
    said = dagefast("predict", RUN, "guessed.csv", "--out", "again.csv").stderr
    assert "guesses are no class" in said
    without, with_own = (
        pd.read_csv(f"{name}.csv").label_confidence for name in ("labeled", "again")
    )
    assert not np.allclose(without, with_own)
    with pytest.warns(UserWarning, match="are no class"):
        assert np.mean(example("guesses")["model"].transduction_ == TRUTH) > 0.95


def test_an_audit_hides_the_guesses_and_needs_no_label_before_it():
    table = pd.read_csv("guessed.csv").drop(columns="cultivar")
    table.to_csv("none.csv", index=False)
    result = dagefast("train", "none.csv", "--weak-label", "llm", "--ignore", "rule", "--out", RUN)
    assert "It is not known yet" in result.stdout
    assert record(RUN)["classes"] == list("ABC")
    assert accuracy(RUN / "predictions.csv") > np.mean(table.llm == TRUTH) + 0.1
    sample = pd.read_csv(StringIO(dagefast("audit", RUN, "-n", 100).stdout))
    assert "llm" not in sample
    sample.assign(label=TRUTH[sample.row]).to_csv("answers.csv", index=False)
    dagefast("audit", RUN, "--answers", "answers.csv")
    assert record(RUN)["certificate"]["answers"] == 100
    assert (RUN / "label_issues.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--weak-label", "lmm"], "did you mean 'llm'"),
        (["--weak-label", "cultivar"], "both --label and --weak-label"),
        (["--weak-label", "llm", "--method", "pglearn"], "belongs to --method auto"),
        (["--weak-label", "hue"], "look like probabilities"),
    ],
)
def test_bad_flags_are_named(flags, message):
    result = dagefast("train", "guessed.csv", "--label", "cultivar", "--out", RUN, *flags, status=2)
    assert message in result.stderr


def test_the_guide_to_cleaning():
    ((_, *train),) = commands("cleaning")
    assert re.match(r"\d+ of the 178 given labels may be wrong", dagefast(*train).stdout)
    wrong = np.flatnonzero(pd.read_csv("mislabeled.csv").cultivar != TRUTH)
    issues = pd.read_csv(RUN / "label_issues.csv")
    assert list(issues)[:5] == ["row", "given", "proposed", "score", "bottle"]
    assert set(wrong) <= set(issues.row[: len(wrong) + 2])
    report = (RUN / "report.html").read_text()
    assert report.index('id="suspects"') < report.index("What to check")
    assert set(wrong) <= set(example("cleaning")["model"].label_issues_.row)

    issues.assign(cultivar=TRUTH[issues.row]).to_csv("corrected.csv", index=False)
    dagefast(*train, "--labels", "corrected.csv")
    assert accuracy(RUN / "predictions.csv") == 1
    dagefast(*train, "--method", "pglearn")
    assert not (RUN / "label_issues.csv").exists()
