"""Runs the commands of the guides to the inputs as they stand, and scores the labels they give."""

import re
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_digits, load_wine

from tests.command import dagefast
from tests.tools import ROOT
from tests.web.tab import Tab

pytestmark = pytest.mark.usefixtures("samples", "no_report")

# The accuracy that each guide's commands must reach on the rows whose label is not given. Chance
# is a third, and a half for the graph.
MIN_ACCURACY = {
    "arrays": 0.95,
    "graphs": 0.9,
    "images": 0.85,
    "labeling": 0.85,
    "papers": 0.85,
    "rare-classes": 0.8,
    "scale": 0.85,
    "single-cells": 0.95,
    "tables": 0.85,
    "texts": 0.95,
}


def commands(guide):
    page = (ROOT / f"docs/guides/{guide}.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", page, re.S)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def example(guide):
    """Run the guide's Python code, and return its variables."""
    page = (ROOT / f"docs/guides/{guide}.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(code, names := {})
    return names


def topics(table):
    return table.text.str.extract("(card|transfer|app)")[0].tolist()


def true_labels(table):
    """Return the classes that docs/examples/make_samples.py has hidden, by the table's columns."""
    digits = load_digits(n_class=3).target
    if "bottle" in table:
        return np.array(list("ABC"))[load_wine().target]
    if "question" in table:
        return np.repeat(["card", "transfer", "app"], 20)
    if "name" in table:
        return np.tile(["red", "blue"], 30)
    if "cell_type" in table:
        return np.tile(["B", "NK", "T"], 100)
    if "path" in table:
        return [f"digit {digits[int(Path(path).stem)]}" for path in table.path]
    return digits[:150].astype(str)


def check(guide, words):
    program, *arguments = words
    assert program == "dagefast"
    if ">" in arguments:
        *arguments, _, out = arguments
        Path(out).write_text(dagefast(*arguments).stdout)
        suggested = pd.read_csv(out)
        assert suggested.row.nunique() == int(arguments[arguments.index("-n") + 1])
        assert suggested.cultivar.isna().all()
        return
    dagefast(*arguments)
    out = Path(arguments[arguments.index("--out") + 1])
    table = pd.read_csv(out / "predictions.csv" if out.is_dir() else out, dtype=str)
    is_right = table.predicted_label == true_labels(table)
    is_given = table.label_status == "given"
    assert is_right[is_given].all()
    if guide == "graphs" and arguments[0] == "predict":
        # New rows bring no labels, and their one feature is noise. tests/cli checks their edges.
        assert set(table.predicted_label) == {"red", "blue"}
        return
    assert is_right[~is_given].mean() >= MIN_ACCURACY[guide], shlex.join(words)


@pytest.mark.parametrize("guide", MIN_ACCURACY)
def test_the_commands_label_the_samples_well(guide):
    if guide == "single-cells":
        runpy.run_path(ROOT / "docs/examples/make_samples.py")["write_cells"](Path())
    offline = [words for words in commands(guide) if not {"--embed", "label"} & {*words}]
    assert offline
    for words in offline:
        check(guide, words)
    if guide == "single-cells":
        obs = example(guide)["cells"].obs
        assert np.mean(obs.predicted_label == true_labels(obs)) >= MIN_ACCURACY[guide]
    if guide == "tables":
        names = example(guide)
        truth = true_labels(names["table"].reset_index())
        assert np.mean(names["model"].transduction_ == truth) >= MIN_ACCURACY[guide]


@pytest.mark.parametrize("guide", ["labeling", "trust"])
def test_the_estimate_in_the_python_example_holds(guide):
    names = example(guide)
    model = names["model"]
    accuracy = np.mean((model.transduction_ == names["truth"])[names["y"] < 0])
    low, high = model.accuracy_interval_
    assert accuracy > 0.85
    assert low <= accuracy <= high


def test_the_audit_certifies_rows_that_are_right():
    train, draw, certify = (words[1:] for words in commands("trust"))
    dagefast(*train)
    *draw, _, path = draw
    Path(path).write_text(dagefast(*draw).stdout)
    drawn = pd.read_csv(path)
    drawn.assign(topic=topics(drawn)).to_csv(path, index=False)
    dagefast(*certify)
    certified = pd.read_csv("run/predictions.csv").query("label_certified")
    assert len(certified) > 300
    assert np.mean(certified.predicted_label == topics(certified)) >= 0.95


def sit_at_the_page(monkeypatch, sit):
    """Let `dagefast label` call `sit`, which drives the page's routes, in place of a server."""

    def create_server(own, listener):
        return SimpleNamespace(serve_forever=lambda: sit(own)), ""

    monkeypatch.setattr("dagefast.web.server.create_server", create_server)
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)


def test_the_page_labels_a_table(monkeypatch):
    truth = true_labels(pd.read_csv("questions.csv"))

    def sit(own):
        page = Tab(own)
        page.label_truly(truth, 10)
        page.call("/audit")

    sit_at_the_page(monkeypatch, sit)
    dagefast(*commands("labeling")[0][1:])
    assert len(pd.read_csv("run/answers.csv")) == 10
    assert np.mean(pd.read_csv("run/predictions.csv").predicted_label == truth) >= 0.95


def test_one_project_over_three_weeks(monkeypatch):
    weeks, answers = iter([(40, 60), (20, 0), (10, 0)]), []

    def sit(own):
        page, (n_labeled, n_audited), table = Tab(own), next(weeks), pd.read_csv(arguments[1])
        for name in set(truth := topics(table)):
            page.call("/classes", name=name)
        before = page.state()["labels"]
        assert page.label_truly(truth, n_labeled)["labels"] == before + n_labeled
        if n_audited:
            page.call("/audit")
            page.label_truly(truth, n_audited)
            assert "With 90% confidence" in page.call("/finish")["audit"]["summary"]
        answers.append((before, pd.read_csv("run/answers.csv")))

    sit_at_the_page(monkeypatch, sit)
    said = ""
    for _, *arguments in commands("three-weeks"):
        said += dagefast(*arguments).stderr

    n_gone = (answers[1][1].channel == "fax").sum()
    assert [(n, len(table)) for n, table in answers] == [(0, 100), (100, 120), (120 - n_gone, 130)]
    table = pd.read_csv("final/predictions.csv")
    assert (table.label_status == "given").sum() == 130 - n_gone
    assert table.predicted_label.tolist() == topics(table)
    page = (ROOT / "docs/guides/three-weeks.md").read_text()
    quoted = "".join(re.findall(r"```text\n(.*?)```", page, re.S)).splitlines()
    assert len(quoted) > 4
    for line in quoted:  # which rows the model asks for depends on the processor's rounding
        assert re.sub(r"\d+ (answers|of)", "", line) in re.sub(r"\d+ (answers|of)", "", said)


@pytest.mark.network
@pytest.mark.parametrize("guide", ["texts", "images"])
def test_the_commands_with_a_pretrained_model_label_them_well(guide):
    (words,) = [words for words in commands(guide) if "--embed" in words]
    try:
        hf_hub_download(words[words.index("--embed") + 1], "config.json", etag_timeout=10)
    except OSError:
        pytest.skip("needs Hugging Face")
    check(guide, words)
