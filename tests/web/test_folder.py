"""A labeling folder from one sitting to the next, and with two people in one."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dagefast import InputError
from tests.command import dagefast, record
from tests.tools import ROOT
from tests.web.tab import RUN, Tab, labels_for_train, saved, tab

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning"),
]
ANSWERS = RUN / "answers.csv"
ORDER = np.random.default_rng(1).permutation(300)
with_and_without_id = pytest.mark.parametrize("id_column", ["key", None])


def text_table(path="rows.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def save(table, path="rows.csv"):
    table.to_csv(path, index=False)


def answer_first(truth, count=12, **flags):
    with tab(**flags) as page:
        for row in range(count):
            page.answer(row, truth[row])
    return dict(enumerate(truth[:count]))


def class_counts(page):
    return {each["name"]: each["labels"] for each in page.settled()["classes"]}


@with_and_without_id
def test_a_folder_goes_on_after_any_change_of_the_data_and_says_what_it_was(truth, id_column):
    want, table = answer_first(truth, id_column=id_column), text_table()
    wider = table.assign(week=table.index % 2)
    changes = [
        (table.iloc[ORDER], "moved or changed; 12 answers follow their rows"),
        (table[5:200], "195 rows in place of 300.*5 answers are for rows that the data does not"),
        (wider[5:200], "it has gained 'week'"),
        (wider.iloc[ORDER], "300 rows in place of 195"),
        (table.drop(columns="c"), "it has lost 'c', 'week'"),
        (wider, "it has gained 'c', 'week'"),
    ]
    for number, (changed, note) in enumerate(changes):
        save(changed)
        with tab(id_column=id_column) as page:
            assert pd.Series(" ".join(page.state()["notes"])).str.contains(note).all()
            page.answer(changed.index.get_loc(row := 100 + number), truth[row])
        want[row] = truth[row]
        for labels in (saved(), labels_for_train()[0], labels_for_train(id_column="key")[0]):
            got = {changed.index[row]: name for row, name in labels.items()}
            assert got == {row: want[row] for row in want if row in changed.index}
        assert len(text_table(ANSWERS)) == len(want)
    assert not list(RUN.glob("*edited*"))


def test_an_answer_takes_no_like_row_when_the_telling_column_is_renamed_or_deleted(truth):
    table = text_table()[["a"]].assign(site=np.resize(["north", "south"], 300))
    save(table)
    want = answer_first(truth, id_column=None)
    answers = text_table(ANSWERS)
    save(table.iloc[ORDER].rename(columns={"a": "size"}))
    with tab(id_column=None) as page:
        assert page.state()["labels"] == 0
        assert "both fit its 'site'" in page.state()["notes"][-1]
    save(table)
    assert labels_for_train()[0] == want
    save(table.iloc[ORDER])
    save(answers.drop(columns="a"), ANSWERS)
    with pytest.raises(InputError, match="but differ in 'a'"):
        labels_for_train()


def test_train_counts_the_answers_whose_rows_are_gone_and_refuses_other_data(truth):
    answer_first(truth)
    save(text_table()[5:])
    assert "5 of the 12 answers in answers.csv are for rows that" in labels_for_train()[1]
    save(text_table()[50:])
    with pytest.raises(InputError, match="no row of the data has 'k0' in the column 'key'"):
        labels_for_train()


def test_with_an_id_an_answer_outlasts_a_corrected_cell_and_without_one_the_column_is_named(truth):
    want = answer_first(truth, id_column=None)
    save(text_table().assign(c=range(300)))
    with tab(id_column=None) as page:
        assert page.state()["labels"] == 0
        assert "in the column 'c', where the data's row 0 has '0'" in page.state()["notes"][-1]
    with tab(id_column="key") as page:
        assert saved() == want


@pytest.mark.parametrize("is_array", [False, True])
def test_the_audit_is_of_the_rows_that_the_page_shows_though_their_file_is_sorted(truth, is_array):
    table = text_table()
    np.save("x.npy", x := table[list("abc")].to_numpy(float))
    with tab(*["x.npy"] * is_array, id_column=None) as page:
        page.label_truly(truth, 15)
        save(table.iloc[ORDER])
        np.save("x.npy", x[ORDER])
        page.call("/audit")
        page.label_truly(truth, 30)
        page.call("/finish")
    assert np.mean(text_table(RUN / "predictions.csv").predicted_label == truth) > 0.9
    assert record(RUN)["certificate"]["accuracy"] > 0.9


@with_and_without_id
def test_an_audit_goes_on_after_a_sort_and_ends_once_rows_are_added(truth, id_column):
    table, moved = text_table()[:290], [truth[row] for row in range(290)[::-1]]
    rest = text_table()[290:]
    save(table)
    with tab(id_column=id_column) as page:
        page.label_truly(truth, 15)
        page.call("/audit")
        row = page.label_truly(truth, 20)["card"]["row"]
    save(table[::-1].assign(week="1"))
    with tab(id_column=id_column) as page:
        assert page.state()["card"]["row"] == 289 - row
        page.label_truly(moved, 20)
        assert "By 40 answers" in page.call("/finish")["audit"]["summary"]
    assert record(RUN)["certificate"]["accuracy"] > 0.9
    save(pd.concat([table, rest]))
    with tab(id_column=id_column) as page:
        state = page.state()
        assert (state["phase"], state["labels"]) == ("labeling", 55)
        assert "its answers are labels now" in state["notes"][-1]
    assert labels_for_train()[0] == {row: truth[row] for row in saved()}


@pytest.mark.parametrize("id_column", ["row", None])
def test_a_column_row_that_counts_from_1(truth, id_column):
    save(table := text_table().drop(columns="key").assign(row=range(1, 301)))
    want = answer_first(truth, id_column=id_column)
    save(table[::-1])
    with tab(id_column=id_column) as page:
        assert page.state()["labels"] == 12
    assert labels_for_train(id_column=id_column)[0] == {299 - r: want[r] for r in want}


@pytest.mark.parametrize("name", ["row", "Row", "labeling_step"])
def test_the_data_may_gain_a_column_with_the_name_of_one_of_ours(truth, name):
    want = answer_first(truth, id_column=None)
    save(text_table().assign(**{name: ORDER}))
    for _ in range(2):
        with tab(id_column=None):
            assert saved() == labels_for_train()[0] == want


@pytest.mark.parametrize("label", ["row", "labeling_step", "row_copy"])
def test_the_label_column_may_have_the_name_of_one_of_ours(truth, label):
    want = answer_first(truth, label=label)
    with tab(label=label) as page:
        assert page.state()["labels"] == 12
    assert labels_for_train(label=label)[0] == want


@with_and_without_id
def test_answers_need_no_other_file_to_find_their_rows(truth, id_column):
    want = answer_first(truth, id_column=id_column)
    for name in ("labeling.json", "classes.csv"):
        (RUN / name).unlink()
    save(text_table()[::-1])
    with tab(classes=(), id_column=id_column) as page:
        page.answer(0, "low")
    assert saved() == {299 - row: want[row] for row in want} | {0: "low"}


def test_rows_that_have_only_a_number_go_by_that(truth):
    save(pd.DataFrame({"row": range(20), "kind": ""}))
    want = answer_first(truth, id_column=None, kinds={"row": "number"})
    with tab(id_column=None, kinds={"row": "number"}) as page:
        assert (page.state()["labels"], labels_for_train()[0]) == (12, want)


def test_rows_of_a_one_hot_array_are_told_apart(truth):
    np.save("x.npy", np.eye(300, dtype=np.uint8))
    want = answer_first(truth, data="x.npy", id_column=None)
    np.save("x.npy", np.eye(300, dtype=np.uint8)[ORDER])
    with tab("x.npy", id_column=None):
        assert {ORDER[row]: name for row, name in saved().items()} == want


def test_answers_are_all_classes_and_their_cells_are_all_text(truth):
    cells = ["=1+1", "Total", "a\0b", "x" * 6000, 'two\r\n"lines"', "", "'=2", "reject"]
    table = text_table()[:8].drop(columns="key").assign(note=cells, answer="reject")
    table.to_parquet("t.parquet")
    with tab("t.parquet", classes=("None", "a", "b"), id_column=None) as page:
        for row in range(8):
            page.answer(row, ["None", "a", "b"][row % 3])
    assert "'=1+1" in ANSWERS.read_text()
    assert ANSWERS.stat().st_size < 2000
    table[::-1].to_parquet("t.parquet")
    assert labels_for_train("t.parquet")[0] == {7 - row: name for row, name in saved().items()}


def test_a_spreadsheet_may_save_the_answers_and_the_data(truth):
    with tab(classes=("01", "02"), id_column=None) as page:
        page.answer([3, 4], "01")
        page.answer(5, "02")
    edited = pd.read_csv(ANSWERS).assign(seen=["yes", "", "=2"], kind=[1, 2, 2])[::-1]
    edited = edited.rename(columns={"a": "A ", "labeling_step": "Labeling_Step"})
    edited.to_csv(ANSWERS, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    pd.read_csv("rows.csv")[::-1].to_csv("rows.csv", index=False, float_format="%.8G")
    with tab(classes=(), id_column=None) as page:
        page.answer(0, "01")
    assert saved() == {294: "02", 295: "02", 296: "01", 0: "01"}
    assert list(text_table(ANSWERS))[:5] == ["row", "a", "b", "c", "key"]
    assert text_table(ANSWERS).seen.tolist() == ["'=2", "", "yes", ""]


def test_files_of_ones_own_are_set_aside_or_left_alone(truth):
    RUN.mkdir()
    own = {"classes.csv": "class,description,owner\nlow,,me\n", "audit.csv": "a\n1\n"}
    own |= {"labeling.json": "[]"}
    for name, text in own.items():
        (RUN / name).write_text(text)
    with tab(classes=()) as page:
        page.answer(0, "low")
        assert (RUN / "classes.csv").read_text() == own["classes.csv"]
        page.call("/classes", name="mid")
        own["answers.csv"] = ANSWERS.read_text().replace("\n", ",mine\n")
        ANSWERS.write_text(own["answers.csv"])
        notes = " ".join(page.answer(1, "mid")["notes"])
    for name, text in own.items():
        copy = (RUN / name).with_stem(f"{Path(name).stem}.edited-1")
        assert (copy.read_text(), str(copy) in notes) == (text, True)
    assert saved() == {0: "low", 1: "mid"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("answers.csv", "question,answer\n1,yes\n", "left as it is: it has no column 'labeling_st"),
        ("answers.csv", "row,z,kind,labeling_step,row_copy\n0,1,a,1,0\n", "none of the data's col"),
        ("answers.csv", "row,kind,labeling_step\n0,a,1\n", "by number alone"),
        ("answers.csv", "row,key,kind,labeling_step,row_copy\n7,,a,,\n", "added to it names no"),
        ("labeling.json", json.dumps({"curve": [], "version": 99}), "needs a newer dagefast"),
    ],
)
def test_a_file_that_cannot_be_continued_is_refused_and_left(truth, name, text, message):
    RUN.mkdir()
    (RUN / name).write_text(text)
    with pytest.raises(InputError, match=message), tab():
        pass
    assert {path.name: path.read_text() for path in RUN.glob("[!.]*")} == {name: text}


def test_an_earlier_answer_is_found_and_corrected_and_an_undo_brings_it_back(truth):
    want = answer_first(truth, 30)
    with tab() as page:

        def found(text):
            return [each["card"]["row"] for each in page.call("/earlier", text=text)["answers"]]

        assert found("") == list(range(29, 17, -1))
        assert found("K2")[:2] == [2, 29]
        assert found(f"k1 {truth[1]}") == [
            r for r in [*range(19, 9, -1), 1] if truth[r] == truth[1]
        ]
        other = "low" if truth[2] != "low" else "mid"
        page.call("/correct", row=2, label=other, phase="labeling")
        assert saved() == want | {2: other}
        page.call("/correct", 409, row=200, label=other, phase="labeling")
        assert page.undo()["lastStep"] == 0
    assert saved() == want


def test_a_class_is_renamed_and_merged_in_all_labels_and_for_good(truth):
    table = text_table().assign(kind=["low", "mid", "top", *[""] * 297])
    save(table)
    with tab(classes=()) as page:
        page.answer([10, 11], "low")
        page.answer(12, "mid")
        page.call("/rename", 409, old="low", new="MID", merge=False)
        page.call("/rename", old="low", new="small", merge=False)
        assert class_counts(page) == {"small": 3, "mid": 2, "top": 1}
        page.call("/rename", old="mid", new="small", merge=True)
        assert class_counts(page) == {"small": 5, "top": 1}
        page.undo()
        assert class_counts(page) == {"small": 3, "mid": 2, "top": 1}
        page.undo()
        assert class_counts(page) == {"low": 3, "mid": 2, "top": 1}
        assert saved() == {10: "low", 11: "low", 12: "mid"}
        page.call("/rename", old="low", new="small", merge=False)
        page.call("/rename", old="small", new="tiny", merge=False)
        assert page.settled()["card"]["guesses"][0]["label"] in ("tiny", "mid", "top")
    assert text_table().equals(table)
    table.loc[20, "kind"] = "low"  # as next week's data may bring it
    save(table)
    with tab(classes=()) as page:
        assert class_counts(page) == {"tiny": 4, "mid": 2, "top": 1}
        page.call("/audit")
        assert page.settled()["phase"] == "auditing"
    assert record(RUN)["classes"] == sorted(set(labels_for_train()[0].values()))
    assert record(RUN)["classes"] == ["mid", "tiny", "top"]


def test_an_answer_overrules_a_label_that_the_data_brings_later_and_says_so(truth):
    answer_first(truth)
    save(text_table().assign(kind=["other", *[""] * 299]))
    with tab() as page:
        assert page.state()["notes"] == [
            "1 labels of the data are replaced by those in answers.csv"
        ]


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
@pytest.mark.parametrize("data", ["rows.csv", "x.npy", "rows.xlsx", "cells.h5ad"])
def test_a_second_audit_follows_the_first_and_the_command_reads_its_file(truth, data):
    table = pd.read_csv("rows.csv")
    np.save("x.npy", table[list("abc")])
    table.to_excel("rows.xlsx", index=False)
    if data == "cells.h5ad":
        runpy.run_path(ROOT / "docs/examples/make_samples.py")["write_cells"](Path())
        truth = ["low", "mid", "top"] * 100
    with tab(data, id_column=None) as page:
        page.label_truly(truth, 12)
        for n_answers in (20, 10):
            page.call("/back")
            page.call("/audit")
            page.label_truly(truth, n_answers)
            summary = page.call("/finish")["audit"]["summary"]
    assert summary in dagefast("audit", RUN, "--answers", RUN / "audit.csv", "--target", 0.9).stdout
    assert (record(RUN)["rows"]["given"], len(saved("audit.csv"))) == (32, 10)
    assert labels_for_train(data)[0] == saved() == {row: truth[row] for row in saved()}
    assert not list(RUN.glob("*edited*"))


def test_two_people_get_different_rows_and_undo_their_own_steps(truth):
    with tab() as first:
        second = Tab(first.sitting, "second")
        for phase in ("labeling", "auditing"):
            for _ in range(8):
                rows = [page.settled()["card"]["row"] for page in (first, second)]
                assert rows[0] != rows[1]
                first.answer(rows[0], truth[rows[0]], phase)
                assert second.state()["card"]["row"] == rows[1]
                second.answer(rows[1], truth[rows[1]], phase)
            before = saved()
            assert first.undo()["card"]["row"] == rows[0]
            assert before.keys() - saved().keys() == {rows[0]}
            first.call("/undo", step=second.state()["lastStep"], phase=phase)
            assert rows[1] in saved()
            first.call("/audit")
            assert first.settled()["phase"] == "auditing"


def test_an_undo_leaves_what_another_has_changed_and_a_screenful_is_ones_own(truth):
    with tab() as first:
        second = Tab(first.sitting, "second")
        first.label_truly(truth, 12)
        first.answer(row := first.state()["card"]["row"], "low")
        second.call("/correct", row=row, label="top", phase="labeling")
        assert "changed in another tab" in first.undo(409)["error"]
        assert (saved()[row], len(saved())) == ("top", 13)
        second.undo()
        card = first.settled()["card"]
        like = {"row": card["row"], "label": card["guesses"][0]["label"]}
        mine, theirs = (page.call("/similar", **like)["rows"] for page in (first, second))
        assert {each["row"] for each in mine} & {each["row"] for each in theirs} == {card["row"]}


def test_a_closed_tabs_row_is_offered_again(truth, monkeypatch):
    with tab() as first:
        row = first.state()["card"]["row"]
        monkeypatch.setattr("dagefast.web.sitting._HOLD_SECONDS", 0)
        assert Tab(first.sitting, "second").state()["card"]["row"] == row


def test_an_undo_after_an_audit_takes_back_one_answer(truth):
    with tab() as page:
        page.label_truly(truth, 15)
        page.call("/audit")
        assert page.settled()["lastStep"] == 0
        page.label_truly(truth, 20)
        page.call("/finish")
        page.call("/back")
        assert page.undo()["labels"] == len(saved()) == 34
