"""What users stored with commit 5ab84d9 opens whole. second_release/make.py wrote it."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dagefast import InputError, load
from tests.command import dagefast, record
from tests.compatibility.second_release import make
from tests.compatibility.second_release.make import HERE, SITTINGS, TRUTH, X
from tests.web.tab import RUN, labels_for_train, saved, tab

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore::dagefast.DagefastWarning"
)


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE, tmp_path / "stored"))


def old_answers(folder):
    paths = [HERE / folder / name for name in ("answers.csv", "audit.csv")]
    table = pd.concat(pd.read_csv(path) for path in paths if path.exists()).dropna()
    return dict(zip(table.row, table.kind, strict=True))


def reopened(folder):
    data, id_column, *_ = SITTINGS[folder]
    shutil.rmtree(RUN)
    Path(folder).rename(RUN)
    return tab(data, classes=(), id_column=id_column)


def test_an_audited_run_predicts_and_keeps_its_certificate():
    model, table = load(RUN), pd.read_csv(RUN / "predictions.csv")
    assert model.transduction_.tolist() == table.predicted_label.tolist()
    assert model.certificate_.rows.tolist() == np.flatnonzero(table.label_certified).tolist()
    assert str(model.certificate_) == record(RUN)["certificate"]["summary"]
    dagefast("predict", RUN, "table.csv", "--out", "today.csv")
    pd.testing.assert_frame_equal(pd.read_csv("today.csv"), pd.read_csv("new.csv"), atol=1e-4)


def test_an_audited_run_takes_its_audit_again():
    drawn = dagefast("audit", RUN, "-n", 60).stdout.splitlines()
    assert [int(line.split(",")[0]) for line in drawn[1:]] == pd.read_csv("check.csv").row.tolist()
    dagefast("audit", RUN, "--answers", "check.csv", "--target", 0.8)
    proof = record(RUN)["certificate"]
    assert (proof["answers"], proof["target"]) == (60, 0.8)
    assert proof["accuracy"] == record(HERE / "run")["certificate"]["accuracy"]
    assert proof["summary"] in (RUN / "report.html").read_text()
    assert not list(RUN.glob("*edited*"))


@pytest.mark.parametrize(("data", "shift"), [("survey.csv", 1), ("merged.xlsx", 0)])
def test_answers_keep_their_rows_in_a_file_that_is_now_read_otherwise(data, shift):
    shutil.rmtree(RUN)
    Path(folder := Path(data).stem).rename(RUN)
    with tab(data, classes=(), id_column=None):
        pass
    answers = {row - shift: kind for row, kind in old_answers(folder).items() if row >= shift}
    assert saved() == answers | {1 - shift: ""}


@pytest.mark.parametrize("folder", SITTINGS)
def test_a_labeling_folder_goes_on_where_it_was(folder):
    *_, n_answers, n_audited = SITTINGS[folder]
    with reopened(folder) as page:
        state = page.settled()
        assert [each["name"] for each in state["classes"]] == ["a", "b", "unused"]
        assert (state["labels"], state["curve"][-1][0]) == (n_answers, n_answers)
        assert state["phase"] == ("auditing" if n_audited else "labeling")
        if n_audited:
            assert (state["audit"]["answered"], state["audit"]["size"]) == (n_audited, 50)
            page.label_truly(TRUTH, 2)
            assert f"By {n_audited + 2} answers" in page.call("/finish")["audit"]["summary"]
            assert page.call("/back")["labels"] == n_answers + n_audited + 2
    assert len(saved()) == len(old_answers(folder)) + 1 + 2 * bool(n_audited)  # one was skipped
    assert not list(RUN.glob("*edited*"))


@pytest.mark.parametrize(
    ("folder", "change"),
    [
        ("with-id", "sorted"),
        ("with-id", "appended"),
        ("without-id", "sorted"),  # its run still has the rows in their old order
        ("without-id", "appended"),
        ("with-id-row", "appended"),
    ],
)
def test_a_labeling_folder_opens_on_data_that_has_changed_since(folder, change):
    data, id_column, n_answers, n_audited = SITTINGS[folder]
    table, want = pd.read_csv(data, dtype=str), old_answers(folder)
    if change == "sorted":
        table, want = table[::-1], {len(table) - 1 - row: name for row, name in want.items()}
    else:
        table.loc[len(table)] = "999"
    table.to_csv(data, index=False)
    with reopened(folder) as page:
        state = page.settled()
        goes_on = change == "sorted"
        assert state["phase"] == ("auditing" if goes_on else "labeling")
        assert state["labels"] == n_answers + n_audited * (not goes_on)
    assert labels_for_train(data, id_column=id_column)[0] == want


@pytest.mark.parametrize("folder", ["with-id-row", "array"])
def test_answers_by_number_alone_are_refused_and_left_whole_once_their_rows_have_moved(folder):
    pd.read_csv("numbered.csv", dtype=str)[::-1].to_csv("numbered.csv", index=False)
    np.save("x.npy", X[::-1])
    with pytest.raises(InputError, match="once on the earlier data"), reopened(folder):
        pass
    for path in (HERE / folder).iterdir():
        assert (RUN / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("folder", SITTINGS)
def test_train_reads_the_old_answers(folder):
    data, id_column, *_ = SITTINGS[folder]
    shutil.copy(Path(folder, "answers.csv"), RUN)
    want = {row: TRUTH[row] for row in range(0, 60, 5)}
    assert labels_for_train(data, id_column=id_column)[0] == want


def test_a_checkpoint_resumes_to_the_same_result():
    steps = []
    model = make.fit_dage(Path("checkpoint.safetensors"), lambda step, *_: steps.append(step))
    assert steps[0] > 1
    want = json.loads(Path("checkpoint.json").read_text())
    np.testing.assert_allclose(model.predict_proba(make.WORDS[:12]), want, atol=2e-5)


def test_a_pickle_keeps_the_users_own_estimator():
    model, proba, labels, weights = pickle.loads(Path("estimators.pickle").read_bytes())
    np.testing.assert_allclose(model.predict_proba(X[:12] + 0.1), proba, atol=1e-4)
    assert model.transduction_.tolist() == labels.tolist()
    assert model.weights_ == pytest.approx(weights)
    assert weights["mine"] > 0
