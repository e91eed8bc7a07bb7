import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from dagefast.cli import main
from tests.command import read
from tests.samples import clusters, hide_labels

PGLEARN = "--method", "pglearn"
pytestmark = pytest.mark.usefixtures("no_report")
ADDED = ["predicted_label", "label_confidence", "label_status"]


@pytest.fixture
def table(tmp_path):
    """Three clusters, of which the last has no label. Cells are spelled to tempt a parser."""
    x, truth = clusters([0, 1, 50], width=2)
    y = np.where(truth < 2, hide_labels(truth, 4), -1)
    frame = pd.DataFrame(
        {
            "id": [f"{row:04}" for row in range(120)],
            "width": [f"{value:.3f}" for value in x[:, 0]],
            "height": [f"{value:.2e}" if row % 17 else "NA" for row, value in enumerate(x[:, 1])],
            "site": np.array(["Nord, Côte", 'the "south"', "far\naway"])[truth],
            "empty": "",
            "kind": np.array(["007", "NA", ""])[y],
        }
    )
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def train(table, *flags, label="kind"):
    arguments = ["train", table, "--label", label, "--out", table.parent / "run", *flags]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def record(table):
    return json.loads((table.parent / "run" / "run.json").read_text())


def test_the_default_leads_with_its_verdict_and_holds_groups_out_together(table):
    result = train(table)
    assert re.match(r"About \d+% of the new labels are right .* Always answering", result.stdout)
    assert "\nNext: Label" in result.stdout
    assert "blend" not in result.output
    assert re.search("Chose a blend led by .* 8 held-out labels", record(table)["blend"]["summary"])
    assert sum(record(table)["blend"]["weights"].values()) == pytest.approx(1)
    train(table, "--group", "site")  # a site is a class
    assert "Used the fixed blend" in record(table)["blend"]["summary"]


@pytest.mark.parametrize("method", ["auto", "pglearn"])
def test_every_row_comes_back_as_typed_with_a_label(table, method):
    result = train(table, "--method", method)
    assert result.exit_code == 0
    given, written = read(table), read(table.parent / "run" / "predictions.csv")
    assert [row[:-3] for row in written] == given
    assert written[0][-3:] == ADDED
    assert [row[-3] for row in written[1:81]] == ["007"] * 40 + ["NA"] * 40
    statuses = ["given" if row[-1] else "predicted" for row in given[1:81]] + ["unreached"] * 40
    for row, (cells, status) in enumerate(zip(written[1:], statuses, strict=True)):
        may_be_novel = method == "auto" and status == "predicted" and row % 17 == 0  # no height
        assert cells[-1] == status or (may_be_novel and cells[-1] == "review")
    assert all(0.5 <= float(row[-2]) < 0.6 for row in written[81:])
    assert "Labeled 120 rows" in result.stdout
    for message in ("'id' is left out", "'empty' is left out", "40 of 120 rows are unreached"):
        assert message in result.stderr


def test_the_record_is_enough_to_repeat_the_run(table):
    train(
        table, *PGLEARN, "--seed", 7, "--recipe", "paper", "--set", "rounds=1", "--ignore", "site"
    )
    first, before = record(table), read(table.parent / "run" / "predictions.csv")
    assert {"settings", "versions", "backend", "seconds"} <= set(first)
    flags = []
    for name, value in first["settings"].items():
        if isinstance(value, dict):
            value = [f"{key}={json.dumps(item)}" for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            if name != "data" and item is not None:
                flags += [f"--{name.replace('_', '-')}", item]
    train(table, *flags)
    assert read(table.parent / "run" / "predictions.csv") == before
    assert record(table)["graph"] == first["graph"]


@pytest.mark.parametrize(
    ("flags", "effect"),
    [
        (["--set", "k=5"], lambda run: run["graph"]["k"] == 5),
        (["--recipe", "grid"], lambda run: run["graph"]["chosen"]["start"] == "grid"),
        (["--ignore", "width"], lambda run: "width" not in run["graph"]["feature_weights"]),
        (["--id", "height"], lambda run: "height" not in run["graph"]["feature_weights"]),
        (["--time-limit", "1e-9"], lambda run: run["graph"]["configurations_tried"] == 1),
    ],
)
def test_a_flag_has_its_effect(table, flags, effect):
    train(table, *PGLEARN, *flags)
    assert effect(record(table))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_other_delimiters_and_marks_give_the_same_file(table, delimiter, encoding):
    train(table, *PGLEARN, "--set", "rounds=1")
    want, rows = read(table.parent / "run" / "predictions.csv"), read(table)
    with table.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    train(table, *PGLEARN, "--set", "rounds=1")
    assert read(table.parent / "run" / "predictions.csv") == want


GOOD = b"x,kind\n1,a\n2,b\n3,\n"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"", [], "is empty"),
        (b"x,kind\n", [], "a header but no rows"),
        (b"x,kinds\n1,a\n", [], "did you mean 'kinds'"),
        (b"x,kind,kind\n1,a,a\n", [], "2 columns are named 'kind'"),
        (b"x,kind\n1,a\n2,b,c\n", [], "line 3 .* has 3 cells"),
        (b'x,kind\n1,"a\n2,b\n', [], "line 2 .* unclosed quote"),
        (b"\x89PNG\0\xff", [], "is not .* text: if it is a table, name its --encoding"),
        (b"x,kind\n1,\n2,\n", [], "no row has a label"),
        (b"x,kind\n1,a\n2,\n", [], "only one class, 'a'"),
        (b"kind\na\nb\n", [], "no column beside 'kind'"),
        (b"x,kind\n1,a\ninf,b\n", [], "'x' holds infinity at row 1"),
        (b"x,kind,label_status\n1,a,\n", [], "which the run adds"),
        (GOOD, ["--ignore", "y"], "no column is named 'y'"),
        (GOOD, ["--set", "depth=3"], "--set knows no 'depth'"),
        (GOOD, [*PGLEARN, "--set", "k=many"], "k must be an integer"),
        (GOOD, ["--set", "k"], "NAME=VALUE"),
        (GOOD, [*PGLEARN, "--recipe", "best"], "recipe must be one of"),
        (GOOD, ["--recipe", "paper"], "needs --method pglearn or"),
        (GOOD, [*PGLEARN, "--group", "x"], "belongs to --method auto"),
        (GOOD, ["--unlabeled", "b"], "only one class, 'a'"),
        (GOOD, ["--resume"], "belong to --method dage"),
        (GOOD, ["--n-labels", "2"], "a table brings its labels"),
        (GOOD, ["--method", "dage", "--set", "network=cnn13"], "need images"),
        (GOOD, ["--device", "cuda:99"], "no such GPU"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(tmp_path, content, flags, message):
    (tmp_path / "bad.csv").write_bytes(content)
    result = train(tmp_path / "bad.csv", *flags)
    assert result.exit_code == 2
    assert re.search(f"Error: .*{message}", result.stderr)
    assert not (tmp_path / "run" / "predictions.csv").exists()


def test_dage_labels_a_table_logs_and_resumes(table):
    flags = "--method", "dage", "--set", "steps=100", "--resume"
    first = train(table, *flags, "--tensorboard")
    assert "starts afresh" in first.stderr
    assert "consistency" in first.stderr
    written = read(table.parent / "run" / "predictions.csv")
    assert [row[-3] for row in written[1:81]] == ["007"] * 40 + ["NA"] * 40
    assert any((table.parent / "run" / "tensorboard").iterdir())
    assert train(table, *flags).exit_code == 0
    assert read(table.parent / "run" / "predictions.csv") == written
    changed = train(table, *flags, "--ignore", "width")
    assert changed.exit_code == 2
    assert "the data has changed" in changed.stderr


def test_a_diverging_run_ends_with_a_message(table):
    result = train(table, "--method", "dage", "--set", "learning_rate=1e30")
    assert result.exit_code == 1
    assert "Error: the loss turned NaN" in result.stderr


def test_the_input_is_never_overwritten(table):
    source = table.rename(table.parent / "predictions.csv")
    before = source.read_bytes()
    result = train(source, "--out", source.parent)
    assert (result.exit_code, source.read_bytes()) == (2, before)


def test_penguins(data, tmp_path, python):
    frame = pd.read_csv(data("tables/penguins.csv"))
    truth = frame.species.copy()
    frame["species"] = truth[::5]
    frame.to_csv(tmp_path / "penguins.csv", index=False)
    arguments = tmp_path / "penguins.csv", "--label", "species", "--out", tmp_path
    assert python("-m", "dagefast.train", *arguments).returncode == 0
    assert (pd.read_csv(tmp_path / "predictions.csv").predicted_label == truth).mean() > 0.93
