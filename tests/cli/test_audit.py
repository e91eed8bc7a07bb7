"""`dagefast audit`, and the flags and warnings on trust."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dagefast import load
from dagefast.io.predictions import write_workbook
from dagefast.io.reading import read_classes
from dagefast.jobs.audit import certify
from tests.command import QUICK, dagefast, record
from tests.samples import clusters, hide_labels

X, CODES = clusters([0, 1], size=400, spread=0.6)
TRUTH = np.array(["007", "=spam"])[CODES]
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    kind=np.where(hide_labels(CODES, 20) < 0, "", TRUTH)
)
RUN = Path("run")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)


def train(*flags, data="t.csv", status=0):
    return dagefast("train", data, "--label", "kind", "--out", RUN, *QUICK, *flags, status=status)


def answered(n=300):
    check = pd.read_csv(io.StringIO(dagefast("audit", RUN, "-n", n).stdout), dtype=str)
    assert (check.columns.tolist(), check.kind.count()) == (["row", "a", "b", "c", "kind"], 0)
    return check.assign(kind=TRUTH[check.row.astype(int)])


def predictions():
    return pd.read_csv(RUN / "predictions.csv", dtype={"kind": str, "predicted_label": str})


def test_an_audit_marks_the_certified_rows_until_the_next_run():
    train()
    before = predictions()
    answered().to_csv("check.csv", index=False)
    said = dagefast("audit", RUN, "--answers", "check.csv", "--target", 0.95).stdout
    after, proof = predictions(), record(RUN)["certificate"]
    is_audited = after.label_status == "audited"
    pd.testing.assert_frame_equal(after[before.columns][~is_audited], before[~is_audited])
    assert (after.predicted_label.str.lstrip("'") == TRUTH)[is_audited].sum() == 300
    assert (after.predicted_label != before.predicted_label).sum() > 5
    assert np.flatnonzero(after.label_certified).tolist() == load(RUN).certificate_.rows.tolist()
    assert after.label_certified.sum() == proof["rows"] > 300
    assert (after.predicted_label.str.lstrip("'") == TRUTH)[after.label_certified].mean() >= 0.95
    assert proof["summary"] in said
    assert proof["summary"] in (RUN / "report.html").read_text()

    dagefast("audit", RUN, "--answers", "check.csv", "--target", 0.7)
    assert predictions().columns.tolist() == after.columns.tolist()
    assert predictions().label_certified.sum() > proof["rows"]
    dagefast("train", RUN / "predictions.csv", "--label", "kind", "--out", "again", *QUICK)
    assert list(record(Path("again"))["columns"]) == list("abc")
    train()
    assert "label_certified" not in predictions()
    assert "certificate" not in record(RUN)
    assert sorted(path.name for path in RUN.glob("predictions*")) == ["predictions.csv"]


@pytest.mark.usefixtures("no_report")
def test_answers_may_come_back_from_a_spreadsheet_sorted_and_unfinished():
    write_workbook(Path("t.xlsx"), "rows", [TABLE.columns, *TABLE.to_numpy(object)])
    train(data="t.xlsx")
    check = answered()
    check[:200].to_csv("clean.csv", index=False)
    want = dagefast("audit", RUN, "--answers", "clean.csv").stdout
    check.kind = check.kind.replace({"007": "7", "=spam": " =SPAM"}).where(check.index < 200)
    check.sort_values("a").to_csv("check.csv", index=False, sep=";", encoding="utf-16")
    assert dagefast("audit", RUN, "--answers", "check.csv").stdout == want
    marks = pd.read_excel(RUN / "predictions.xlsx").label_certified
    assert marks.tolist() == predictions().label_certified.tolist()


@pytest.mark.usefixtures("no_report")
def test_an_audit_that_cannot_hold_is_refused():
    def refusal(*arguments):
        return dagefast("audit", RUN, *arguments, status=2).stderr

    train()
    answered(100).to_csv("check.csv", index=False)
    answered(100).assign(kind="").to_csv("empty.csv", index=False)
    assert "holds no answer" in refusal("--answers", "empty.csv")
    assert "--target needs --answers" in refusal("--target", 0.9)
    train("--labels", "check.csv")
    assert "void after `dagefast train`" in refusal("--answers", "check.csv")
    predictions().sort_values("a").to_csv(RUN / "predictions.csv", index=False)
    assert "has been edited" in refusal()
    train("--method", "pglearn")
    assert "default --method" in refusal()


def test_positive_adds_its_probability_and_decides_by_it():
    said = train("--positive", "007", "--min-recall", 0.98).stderr
    dagefast("predict", RUN, "t.csv", "--out", "new.csv")
    threshold = record(RUN)["trust"]["threshold"]
    assert f"a row is '007' from a probability of {threshold:.3g}" in said
    assert "It finds about" in (RUN / "report.html").read_text()
    for table in (predictions(), pd.read_csv("new.csv", dtype={"predicted_label": str})):
        is_found, proba = table.predicted_label == "007", table.positive_probability
        assert proba[is_found].min() >= round(threshold, 6) >= proba[~is_found].max()
        np.testing.assert_allclose(
            table.label_confidence, proba.where(is_found, 1 - proba), atol=2e-6
        )
    assert "--min-recall needs --positive" in train("--min-recall", 0.9, status=2).stderr
    assert (
        "belongs to --method auto"
        in train("--positive", "007", "--method", "dage", status=2).stderr
    )


@pytest.mark.usefixtures("no_report")
def test_predict_says_in_which_columns_a_file_has_drifted():
    train()
    TABLE.assign(b=TABLE.b + 3).to_csv("later.csv", index=False)
    assert "unlike" not in dagefast("predict", RUN, "t.csv", "--out", "new.csv").stderr
    assert "they differ in 'b'," in dagefast("predict", RUN, "later.csv", "--out", "new.csv").stderr


def test_a_run_without_an_estimate_gives_no_figure():
    TABLE.assign(kind=np.where(np.arange(800) % 400, "", TRUTH)).to_csv("t.csv", index=False)
    train()
    assert "NaN" not in (RUN / "run.json").read_text()
    assert (record(RUN)["trust"]["accuracy"], record(RUN)["trust"]["accuracy_interval"]) == (
        None,
        [0, 1],
    )
    page = (RUN / "report.html").read_text()
    assert "It is not known yet" in page
    assert "nan%" not in page


@pytest.mark.parametrize(
    "content",
    [
        "a, b\tThe first; or not\r\n\r\nc\r\n",
        '\ufeffClass;Description\r\na, b;"The first; or not"\r\nc;\r\n',
        'Our classes,,\n,,\nDescription ,Name,Owner\nThe first; or not,"a, b",x\n,c,y\n',
    ],
)
def test_a_file_of_classes_may_have_descriptions(content):
    Path("classes.txt").write_bytes(content.encode())
    assert read_classes(Path("classes.txt")) == {"a, b": "The first; or not", "c": ""}


def test_a_label_outside_the_classes_names_the_nearest():
    Path("classes.txt").write_text("007\n=spams\n")
    assert "the nearest is '=spams'" in train("--classes", "classes.txt", status=2).stderr


def test_after_an_audit_the_report_and_the_terminal_have_its_figures_alone():
    train()
    assert "300 answers can be expected to certify" in dagefast("audit", RUN, "-n", 300).stderr
    estimate = re.search(r"About \d+% of the new labels", (RUN / "report.html").read_text())[0]
    answered().to_csv("check.csv", index=False)
    said = dagefast("audit", RUN, "--answers", "check.csv").stdout
    proof, html = record(RUN)["certificate"], (RUN / "report.html").read_text()
    commonest = max(each["share"] for each in proof["class_shares"])
    for text in (said, html):
        assert f"By an audit, about {proof['accuracy']:.0%} of the new labels" in text
        assert f"would be right for about {commonest:.0%}" in text
        assert estimate not in text


@pytest.mark.usefixtures("no_report")
def test_rows_that_nobody_could_tell_count_as_wrong_even_at_the_end():
    train()
    model = load(RUN)
    rows = model.audit_rows(110).tolist()
    answers = {row: model.transduction_[row] if row in rows[:100] else "" for row in rows}
    proof = certify(RUN, answers).certificate_
    assert (proof.n_answers, proof.accuracy, len(proof.rows)) == (110, pytest.approx(100 / 110), 0)


@pytest.mark.parametrize("method", ["pglearn", "dage"])
def test_scores_that_are_no_probabilities_cannot_be_cut(method):
    result = train("--method", method, "--min-confidence", 0.9, status=2)
    assert "are no probabilities" in result.stderr


def test_the_report_of_the_first_release_gains_the_certificate():
    train()
    old = "<section><p>Chose a blend led by one. Estimated accuracy 12%.</p></section>"
    (RUN / "report.html").write_text(f"<body><h1>A report</h1>{old}<p>Its rest</p></body>")
    answered().to_csv("check.csv", index=False)
    dagefast("audit", RUN, "--answers", "check.csv")
    html = (RUN / "report.html").read_text()
    assert record(RUN)["certificate"]["summary"] in html
    assert html.index("A report") < html.index("By an audit") < html.index("Its rest")
    assert "accuracy 12%" not in html
