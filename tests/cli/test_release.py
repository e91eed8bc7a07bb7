"""What the first release's manual shows of the command line keeps working.

release/make.py recorded that release's flags, keys and runs.
"""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from dagefast import load
from tests.cli.release.make import HERE, METHODS, TRAIN, describe_flags, list_keys
from tests.command import dagefast, record

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def old_runs(tmp_path, monkeypatch):
    """Copy the release's run folders into the current folder."""
    monkeypatch.chdir(shutil.copytree(HERE, tmp_path / "release"))


def assert_same_table(path, expected):
    """Another processor may round the confidences differently."""
    pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(expected), atol=1e-4)


def test_every_flag_is_still_there_with_its_default_and_its_choices():
    flags = describe_flags()
    for name, released in json.loads((HERE / "flags.json").read_text()).items():
        for fact in ("default", "multiple", "required"):
            assert flags[name].get(fact) == released.get(fact), name
        assert set(flags[name].get("choices", ())) >= set(released.get("choices", ())), name


@pytest.mark.usefixtures("old_runs")
@pytest.mark.parametrize("method", METHODS)
def test_an_old_run_predicts_suggests_and_loads(method):
    dagefast("predict", method, "table.csv", "--out", "new.csv")
    assert_same_table("new.csv", f"{method}-new.csv")
    predictions = pd.read_csv(f"{method}/predictions.csv")
    assert load(method).transduction_.tolist() == predictions.predicted_label.tolist()

    suggested = pd.read_csv(io.StringIO(dagefast("suggest", method, "-n", 3).stdout))
    assert suggested.columns.tolist() == ["row", *predictions.columns]
    assert len(set(suggested.row) - set(predictions.index[predictions.kind.notna()])) == 3


@pytest.mark.usefixtures("old_runs")
@pytest.mark.parametrize("method", METHODS)
def test_training_again_into_an_old_run_keeps_every_key_of_its_record(method):
    dagefast(*TRAIN, *METHODS[method], "--out", method)
    assert not list(Path(method).glob("*edited*"))
    released = json.loads((HERE / "keys.json").read_text())[method]
    # Of the machine's description, the manual names the device alone.
    shown = {key for key in released if not key.startswith("backend.")} | {"backend.device"}
    assert set(list_keys(record(Path(method)))) >= shown


@pytest.mark.usefixtures("old_runs")
def test_an_old_run_resumes_from_its_checkpoint():
    result = dagefast(*TRAIN, *METHODS["dage"], "--out", "dage", "--resume")
    assert "afresh" not in result.stderr
    assert record(Path("dage"))["training"] == record(HERE / "dage")["training"]
    assert_same_table("dage/predictions.csv", HERE / "dage/predictions.csv")
