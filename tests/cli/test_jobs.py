"""The jobs from Python, and what the command line adds to them: help and exit statuses."""

import re
import runpy
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from click.testing import CliRunner

from dagefast import DagefastWarning, InputError, datasets, load
from dagefast.cli import main
from dagefast.encode import LEARNED_KINDS, columns
from dagefast.io.formats import FORMATS
from dagefast.io.options import ReadOptions
from dagefast.jobs import parts
from dagefast.jobs.audit import certify
from dagefast.jobs.callbacks import Callbacks
from dagefast.jobs.config import METHODS, TrainConfig, make_estimator
from dagefast.jobs.predict import predict
from dagefast.jobs.suggest import suggest
from dagefast.jobs.train import train
from dagefast.store import tensor_file
from dagefast.store.migrations import VERSION
from tests.cli.release.make import list_keys
from tests.command import QUICK, dagefast, read, record
from tests.samples import clusters
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("no_report")
TABLE = "x,kind\n0,a\n1,a\n2,\n7,b\n8,b\n9,\n"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE)


def config(**changes):
    read_options = ReadOptions(label="kind")
    return TrainConfig("t.csv", Path("run"), read_options, time_limit=1e-9, **changes)


def test_the_jobs_print_nothing_and_write_what_the_commands_do(capsys):
    notes = []
    stages = []

    @contextmanager
    def progress(title):
        yield lambda done, total: stages.append(title)

    result = train(config(method="pglearn"), Callbacks(notes.append, progress))
    counts = predict(Path("run"), Path("t.csv"), Path("new.csv"))
    suggested = suggest(Path("run"), 2)
    assert capsys.readouterr() == ("", "")
    assert result.model.transduction_.tolist() == list("aaabbb")
    assert notes == result.record["notes"] == ["read as numbers: 'x'"]
    assert set(stages) == {"Learning"}
    assert counts == {"predicted": 6}
    assert sorted(suggested.row) == [2, 5]
    dagefast("train", "t.csv", "--label", "kind", "--method", "pglearn", "--out", "cli", *QUICK)
    assert read(Path("cli/predictions.csv")) == read(Path("run/predictions.csv"))


def test_the_manuals_example_runs(samples):
    page = (ROOT / "docs/reference/command-line.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    names = {}
    exec(example, names)
    assert (names["counts"].total(), len(names["rows"])) == (178, 20)


def test_the_generated_pages_are_current():
    for path, page in runpy.run_path(ROOT / "docs/make_reference.py")["PAGES"].items():
        assert path.read_text(encoding="utf-8") == page(), "run python docs/make_reference.py"


@pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
def test_the_manual_lists_exactly_the_keys_that_runs_write(samples, tiny_model, monkeypatch):
    x, truth = clusters([0, 1], size=30)
    made_up = datasets.Dataset("cora", x, truth, n_train=50)
    monkeypatch.setattr(datasets, "read_dataset", lambda _: made_up)
    runs = {
        "auto": ("questions.csv", "--label", "topic", "--embed", tiny_model),
        "pglearn": ("cora", "--n-labels", 10),
        "dage": ("t.csv", "--label", "kind", "--set", "steps=2"),
    }
    for method, flags in runs.items():
        dagefast("train", *flags, "--method", method, "--out", method, *QUICK)
    monkeypatch.setattr(parts, "_MAX_WHOLE_BYTES", 0)
    dagefast("train", "t.csv", "--label", "kind", "--out", "parted", *QUICK)
    certify(Path("auto"), dict.fromkeys(load("auto").audit_rows(5).tolist(), "card"))

    listed, prefix = [], ""
    page = (ROOT / "docs/reference/run-json.md").read_text()
    for mark, key in re.findall(r"^(##|-) `(.*?)`", page, re.M):
        listed.append(key if mark == "##" else prefix + key)
        prefix = f"{key}." if mark == "##" else prefix
    sections = {key.rpartition(".")[0] for key in listed}
    written = {key for run in (*runs, "parted") for key in list_keys(record(Path(run)))}
    assert sorted(listed) == sorted(key for key in written if key.rpartition(".")[0] in sections)


def test_a_jobs_warnings_reach_both_its_caller_and_its_record():
    Path("t.csv").write_text(TABLE.replace("1,a", "1,"))
    with pytest.warns(DagefastWarning, match="only one label") as caught:
        train(config(method="pglearn"))
    assert record(Path("run"))["warnings"] == [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "best"}, "method must be one of auto, pglearn, dage"),
        ({"method": "pglearn", "edges": Path("e.csv")}, "--edges belongs to --method auto or dage"),
        ({"method": "dage", "scheduler": "unused"}, "belongs to --method auto or pglearn"),
        ({"tensorboard": True}, "belong to --method dage$"),
        ({"settings": {"random_state": 1}}, "use --seed"),
    ],
)
def test_a_flag_that_the_method_lacks_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        make_estimator(config(**changes))


def test_only_dage_runs_under_torchrun(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert make_estimator(config(method="dage")).distributed
    with pytest.raises(InputError, match="torchrun belongs to --method dage"):
        make_estimator(config())


def test_help_needs_no_torch_and_the_jobs_no_click(python):
    script = """
import sys
from dagefast.cli import main
for command in main.commands:
    main([command, "--help"], standalone_mode=False)
assert not {"torch", "pandas"} & set(sys.modules)
for name in [name for name in sys.modules if name.split(".")[0] in ("click", "rich")] + ["rich"]:
    sys.modules[name] = None
import dagefast.jobs.predict, dagefast.jobs.suggest, dagefast.jobs.train
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_help_names_every_format_data_set_method_and_kind():
    text = " ".join(dagefast("train", "--help").stdout.split())
    for name in (*(entry.title for entry in FORMATS), *datasets.NAMES, *LEARNED_KINDS):
        assert name in text
    assert f"[{'|'.join(METHODS)}]" in text
    used = {kind for kind in get_args(columns.Kind) if columns.Column("", kind).is_used}
    assert used == set(LEARNED_KINDS)


@pytest.mark.parametrize(
    ("error", "status", "has_traceback"),
    [
        (InputError("why"), 2, False),
        (OSError("why"), 2, False),
        (MemoryError("why"), 2, False),
        (ImportError("why"), 1, False),
        (ValueError("why"), 1, True),
        (np.linalg.LinAlgError("why"), 1, True),
    ],
)
def test_a_bug_of_ours_is_not_reported_as_bad_input(monkeypatch, error, status, has_traceback):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("dagefast.jobs.train.fit", fail)
    result = CliRunner().invoke(main, ["train", "t.csv", "--label", "kind", "--out", "run"])
    assert result.exit_code == status
    assert (result.exception is error) == has_traceback
    assert ("Error: why" in result.stderr) != has_traceback


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("t.csv", TABLE, ["--encoding", "undefined"], "knows no 'undefined'"),
        ("t.csv", TABLE + "\\ud800,\n", ["--encoding", "unicode_escape"], "a cell of t.csv"),
        ("t.csv", "\\ud800" + TABLE, ["--encoding", "unicode_escape"], "the header of t.csv"),
        ("t.csv", TABLE, ["--label", "\udcff", "--labels", "y.txt"], "a column's name"),
        ("t.csv", TABLE, ["--labels", "y.npy"], "a label in y.npy"),
        ("t.jsonl", '{"x": ' + "9" * 5000 + "}", [], "no JSON record"),
        ("t.parquet", TABLE, [], "no Parquet file"),
        ("t.xlsx", TABLE, [], "no xlsx workbook"),
        ("t.npz", TABLE, [], "cannot be read"),
    ],
    ids=range(9),
)
def test_a_librarys_refusal_of_the_input_is_bad_input(name, content, flags, message):
    Path(name).write_text(content)
    Path("y.txt").write_text("a\na\n\nb\nb\n\n")
    np.save("y.npy", ["\ud800"] * 6)
    result = dagefast("train", name, "--label", "kind", "--out", "run", *flags, status=2)
    assert message in result.stderr


def test_a_model_file_with_misshapen_fields_is_bad_input():
    content = {"model": {"dict": [["a key without a value"]]}}
    tensor_file.write(Path("m.dagefast"), "model", VERSION, content, {})
    result = dagefast("predict", "m.dagefast", "t.csv", "--out", "new.csv", status=2)
    assert "m.dagefast is damaged: not enough values" in result.stderr


@pytest.mark.parametrize(("reading", "left"), [(99.75, 0.25), (500, 1e-9)])
def test_the_time_limit_counts_from_the_start_of_the_job(monkeypatch, reading, left):
    clock, limits = iter([0, reading, 1000]), []
    monkeypatch.setattr("dagefast.jobs.train.time", SimpleNamespace(perf_counter=clock.__next__))

    @contextmanager
    def progress(title):
        limits.append(model.time_limit)
        yield lambda *_: None

    settings = replace(config(), time_limit=100)
    model = make_estimator(settings)
    monkeypatch.setattr("dagefast.jobs.train.make_estimator", lambda _: model)
    train(settings, Callbacks(progress=progress))
    assert limits == [100, left]
    assert record(Path("run"))["settings"]["time_limit"] == load("run").time_limit == 100
