"""A sitting through its routes, without a browser or a socket."""

import io
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dagefast import InputError
from dagefast.web.learner import Stability, advise
from tests.command import QUICK, dagefast, record
from tests.web.tab import RUN, saved, tab

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning"),
]


def test_an_answer_is_on_disk_when_it_is_acknowledged_in_a_file_that_train_reads(truth):
    with tab() as page:
        row = page.settled()["card"]["row"]
        assert page.answer(row, truth[row])["card"]["row"] != row
        assert saved() == {row: truth[row]}
        page.answer(skipped := page.settled()["card"]["row"], "")
        state = page.label_truly(truth, 11)
        assert (state["labels"], saved()[skipped]) == (12, "")
        assert state["card"]["guesses"][0]["label"] == truth[state["card"]["row"]]
        assert {truth[each["row"]] for each in state["card"]["support"]} == {
            truth[state["card"]["row"]]
        }
        assert sum(each["rows"] for each in state["classes"]) == 300
        assert state["curve"][-1][0] == 12
    pd.read_csv("rows.csv")[::-1].to_csv("moved.csv", index=False)
    flags = "--label", "kind", "--id", "key", "--labels", RUN / "answers.csv", "--out", "other"
    dagefast("train", "moved.csv", *flags, *QUICK)
    assert np.mean(pd.read_csv("other/predictions.csv").predicted_label[::-1] == truth) > 0.95


def test_a_repeated_request_counts_once_and_a_second_tab_overrules_nothing(truth):
    with tab() as page:
        assert page.answer(7, "low")["lastStep"] == page.answer(7, "low")["lastStep"]
        assert "another tab" in page.answer([7, 8], "mid", status=409)["error"]
        page.answer(7, "")
        step = page.answer([8, 9], "top")["lastStep"]
        assert page.call("/undo", step=step, phase="labeling")["card"]["row"] == 8
        page.answer(10, "top")
        assert page.call("/undo", step=step, phase="labeling")["labels"] == 2
        assert saved() == {7: "low", 10: "top"}
        page.answer(11, "top", phase="auditing", status=409)
        with pytest.raises(InputError, match="another `dagefast label` is using"), tab():
            pass


def test_a_failed_write_is_reported_and_not_counted(truth, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with tab() as page:
        page.answer(1, "low")
        page.answer(2, "mid")
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", fail)
            assert "No space left" in page.answer(3, "low", status=507)["error"]
            assert (page.settled()["labels"], saved()) == (2, {1: "low", 2: "mid"})
        with monkeypatch.context() as patch:
            patch.setattr("dagefast.report.page.render", fail)
            page.call("/audit")
            assert "No space left" in page.settled()["problem"]
        assert page.answer(3, "low")["problem"] is None


def test_a_typo_is_no_class_and_awkward_names_survive_a_restart(truth):
    names = ["NA", "-1", "=1+1", 'a, "b"', "日本"]
    with tab() as page:
        assert "the nearest is 'low'" in page.answer(0, "lwo", status=400)["error"]
        assert page.call("/classes", name=" LOW ")["name"] == "low"
        page.call("/classes", 400, name="  ")
        for row, name in enumerate(names):
            page.answer(row, page.call("/classes", name=name)["name"])
    with tab(classes=()) as page:
        counts = {each["name"]: each["labels"] for each in page.settled()["classes"]}
        assert counts == {"low": 0, "mid": 0, "top": 0} | dict.fromkeys(names, 1)
        page.call("/audit")
        assert page.settled()["phase"] == "auditing"
    assert record(RUN)["classes"] == sorted(names)


def test_a_screenful_holds_open_rows_of_one_guess(truth):
    with tab() as page:
        card = page.label_truly(truth, 12)["card"]
        label = card["guesses"][0]["label"]
        rows = [each["row"] for each in page.call("/similar", row=card["row"], label=label)["rows"]]
        assert (rows[0], len(set(rows) - set(saved()))) == (card["row"], 12)
        assert np.mean([truth[row] == label for row in rows]) > 0.8


def test_the_audit_hides_the_guess_outlasts_a_restart_and_never_teaches_its_model(truth):
    with tab() as page:
        assert "nothing to audit yet" in page.call("/audit", 400)["error"]
        page.label_truly(truth, 15)
        page.call("/audit")
        state = page.label_truly(truth, 20)
        assert "guesses" not in state["card"]
        page.answer(next(iter(saved())), "low", phase="auditing", status=409)
    with tab() as page:
        assert page.settled()["card"] == state["card"]
        assert page.label_truly(truth, 40)["card"] is None
        assert "With 90% confidence" in page.call("/finish")["audit"]["summary"]
        table = pd.read_csv(RUN / "predictions.csv")
        taught = saved().keys() - saved("audit.csv").keys()
        assert np.flatnonzero(table.label_status == "given").tolist() == sorted(taught)
        assert (len(taught), len(saved())) == (15, 75)
        assert table.label_certified.sum() == record(RUN)["certificate"]["rows"] > 200
        assert page.call("/extend")["audit"]["size"] > 60
        checked = saved("audit.csv")
        assert page.call("/back")["labels"] == 75
    assert checked.items() < saved().items()
    assert not (RUN / "audit.csv").exists()


@pytest.mark.parametrize("path", ["/", "/page.js", "/state", "/image/0", "/report", "/answer"])
def test_a_request_needs_the_token_and_our_own_host_and_origin(truth, path):
    body = {"rows": [1], "label": "low", "phase": "labeling"} if path == "/answer" else None
    with tab() as page:
        refused = [
            page.request(path, body, token="wrong"),
            page.request(path, body, token="é"),
            page.request(path, body, query_string={}),
            page.request(path, body, headers={"Origin": "http://127.0.0.1:6"}),
            page.request(path, body, headers={"Origin": "null"}),
            page.request(path, body, headers={}, base_url="http://other.invalid:5"),
            page.request("/answer", body or {}, headers={}),
        ]
        assert [response.status_code for response in refused] == [403] * 7
        assert page.settled()["labels"] == 0
        assert page.request(path, body).status_code == (
            404 if path in ("/image/0", "/report") else 200
        )


@pytest.mark.parametrize(
    "body", [[], {"rows": [300]}, {"rows": [-1]}, {"rows": [True]}, {"rows": 1}, {"label": None}]
)
def test_a_malformed_answer_is_refused(truth, body):
    with tab() as page:
        body = body and {"rows": [1], "label": "low", "phase": "labeling"} | body
        assert page.request("/answer", body).status_code == 400


def test_deeply_nested_json_is_refused(truth):
    with tab() as page:
        body = {"data": "[" * 30_000, "content_type": "application/json", "method": "POST"}
        assert page.request("/answer", **body).status_code == 400


def test_only_the_datas_own_images_are_served_and_as_new_files(samples):
    Path("pictures/unlabeled/0-secret.png").write_text("no image")
    with tab("pictures", classes=(), label=None, id_column=None) as page:
        state = page.settled()
        responses = [page.request(f"/image/{row}") for row in range(state["rows"])]
        assert [response.status_code for response in responses].count(404) == 1
        assert Image.open(io.BytesIO(responses[0].data)).format == "JPEG"
        for path in (
            "/image/../wine.csv",
            "/wine.csv",
            "/page.html",
            "/static/page.js",
            "/image/-1",
        ):
            assert page.request(path).status_code == 404


def test_a_port_in_use_and_a_missing_extra_are_named(truth, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = "rows.csv", "--out", RUN, "--port", taken.getsockname()[1]
        assert "choose another --port" in dagefast("label", *flags, status=2).stderr
    monkeypatch.setitem(sys.modules, "flask", None)
    assert '".[web]"' in dagefast("label", *flags, status=1).stderr


def test_the_advice_is_to_stop_once_new_labels_change_little():
    stability, rows = Stability(), np.arange(1000)
    for n_labels, n_changed in [(10, 0), (25, 200), (30, 300)]:
        stability.add(n_labels, rows < n_changed)
    assert stability.changed == 0.3
    assert not advise({"a": 15, "b": 15}, stability.changed).stop
    stability.add(50, rows < 310)
    assert advise({"a": 25, "b": 25}, stability.changed).stop
    assert "under 3 labels: c" in advise({"a": 25, "b": 25, "c": 0}, 0.1).text
    stability.add(20, rows < 310)  # after some were undone
    assert stability.changed is None


def test_of_many_rows_the_model_takes_a_pool_and_still_names_the_datas_rows(truth, monkeypatch):
    monkeypatch.setattr("dagefast.web.learner._MIN_POOL", 90)
    monkeypatch.setattr("dagefast.web.learner._MAX_POOL", 90)
    with tab() as page:
        page.label_truly(truth, 10)
        for row in set(range(6)) - set(saved()):
            page.answer(row, truth[row])
        state = page.label_truly(truth, 2)
        card = state["card"]
        assert card["guesses"][0]["label"] == truth[card["row"]]
        assert {saved()[each["row"]] for each in card["support"]} == {truth[card["row"]]}
        assert sum(each["rows"] for each in state["classes"]) == pytest.approx(300, abs=2)


def test_a_target_within_reach_is_offered_until_the_first_answer(truth):
    with tab(target=0.99) as page:
        page.label_truly(truth, 15)
        page.call("/audit")
        offer = page.settled()["audit"]
        assert "can be expected to certify no row as 99% right" in offer["forecast"]
        assert page.call("/lower")["audit"]["target"] == offer["lowerTarget"] < 0.99
        assert page.label_truly(truth, 60)["audit"]["lowerTarget"] is None
        page.call("/finish")
    assert record(RUN)["certificate"]["target"] == offer["lowerTarget"]
