"""Folders, patterns, archives and databases as input, and what `predict` reads and writes."""

import datetime
import decimal
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from dagefast import AutoLabeler, DagefastWarning, InputError
from dagefast.io import table
from tests.command import QUICK, dagefast
from tests.io.reading import birds, read, read_new, write

BIRDS = birds().astype({"bill": float, "mass": int})
KINDS = BIRDS.kind.tolist()


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    return read(write("clean.csv", BIRDS.to_csv(index=False)))


@pytest.fixture
def run():
    dagefast("train", "clean.csv", "--label", "kind", "--out", "run", *QUICK)


def predict(data, out, status=0):
    return dagefast("predict", "run", data, "--out", out, status=status)


def test_the_folders_of_a_partitioned_table_give_a_column(clean):
    table = BIRDS.replace("north", "far north").sort_values("site", kind="stable")
    table.to_parquet("parts", partition_cols="site", index=False)
    write("parts/_SUCCESS", "")
    for path in ("parts", "parts/**/*.parquet"):
        got = read(path)
        assert (got.labels, got.cells.site.tolist()) == (table.kind.tolist(), table.site.tolist())
        assert got.x.tolist() == clean.x[table.index].tolist()
        assert "skipped" not in got.notes


def test_parts_may_differ_in_their_order_types_and_labels_but_not_in_their_table(clean):
    Path("parts").mkdir()
    BIRDS[:20].to_parquet("parts/0.parquet")
    BIRDS[20:].astype({"mass": float})[["site", "mass", "bill"]].to_parquet("parts/1.parquet")
    got = read("parts")
    assert (got.labels, got.x.tolist()) == (KINDS[:20] + [""] * 20, clean.x.tolist())
    assert "1.parquet lacks 'kind'" in got.notes
    pd.DataFrame({"other": [1]}).to_parquet("parts/2.parquet")
    with pytest.raises(InputError, match=r"no one table: parts/2\.parquet lacks"):
        read("parts")
    write("parts/2.parquet", "cut")
    with pytest.raises(InputError, match=r"parts/2\.parquet is no Parquet file"):
        read("parts")


@pytest.mark.parametrize("out", ["parts", "parts/run"])
def test_a_run_among_the_parts_is_no_part_and_nor_is_an_empty_file(out):
    write("parts/0.csv", BIRDS.to_csv(index=False))
    write("parts/1.csv", "")
    dagefast("train", "parts", "--label", "kind", "--out", out, *QUICK)
    assert read("parts").labels == read("parts/**/*.csv").labels == KINDS


def test_texts_in_class_folders():
    texts = {"a/1.txt": "red wing", "b/2.txt": "blue tail\r\né", "unlabeled/3.txt": "red tail"}
    for name, text in texts.items():
        write(f"letters/{name}", text)
    got = read("letters")
    assert dict(zip(got.cells.path, got.cells.text, strict=True)) == texts
    assert (got.labels, got.kinds) == (["a", "b", ""], {"text": "text"})
    assert read_new("letters/b", got.encoder)[0].tolist() == got.x[1:2].tolist()


def test_a_database_with_several_tables_is_only_read(clean):
    with closing(sqlite3.connect("t?.db")) as database:
        BIRDS.to_sql("birds", database, index=False)
        BIRDS[["site"]].to_sql("sites", database, index=False)
        assert read("t?.db").x.tolist() == clean.x.tolist()
        database.execute("CREATE VIEW few AS SELECT * FROM birds LIMIT 9")
    before = Path("t?.db").read_bytes()
    with pytest.raises(InputError, match="several tables: pass --sheet with one of 'birds', 'few'"):
        read("t?.db")
    assert read("t?.db", file={"sheet": "few"}).labels == KINDS[:9]
    assert Path("t?.db").read_bytes() == before


def test_an_archive_with_several_tables_leaves_no_file_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in ("../up/birds.csv", "__MACOSX/._birds.csv", "README.txt"):
            archive.writestr(name, BIRDS.to_csv(index=False))
    assert read("t.zip").labels == KINDS
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("few.csv", BIRDS[:9].to_csv(index=False))
    with pytest.raises(InputError, match="several files: pass --sheet"):
        read("t.zip")
    assert read("t.zip", file={"sheet": "few.csv"}).labels == KINDS[:9]
    assert not list(scratch.iterdir())


def test_the_value_labels_of_stata_and_spss(clean):
    codes = BIRDS.assign(kind=BIRDS.kind.map({"a": 1, "b": 2}))
    labels = {"kind": {1: "a", 2: "b"}, "mass": {9999: "not weighed"}}
    codes.to_stata("t.dta", write_index=False, value_labels=labels)
    pyreadstat.write_sav(codes, "t.sav", variable_value_labels=labels)
    for got in map(read, ("t.dta", "t.sav")):
        assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.rds", "a file of R"),
        ("t.pdf", "a document"),
        ("t.tar.gz", "an archive"),
        ("t.ods", "a workbook"),
        ("t.xls", "no xls workbook"),
        ("t.dta", "cannot be read"),
        ("t.sav", "cannot be read"),
        ("t.sas7bdat", "cannot be read"),
        ("t.sqlite", "not a database"),
        ("sounds/a.wav", "but only files that end in '.wav'"),
    ],
)
def test_what_is_not_read_is_named(name, message):
    with pytest.raises(InputError, match=message):
        read(write(name, bytes(range(256))).parts[0])


TYPED = pa.table(
    {
        "id": pa.array(range(2**52, 2**52 + 40)),
        "count": pa.array([None, 3, 5, 8] * 10, pa.int8()),
        "ratio": pa.array([0.1, None, 1e-7, 2.0] * 10, pa.float32()),
        "price": [decimal.Decimal("1.50"), None] * 20,
        "flag": [True, False, None, True] * 10,
        "zip": pa.array(["01067", "04109"] * 20).dictionary_encode(),
        "day": [datetime.date(2024, 1, 2), datetime.date(2024, 1, 3)] * 20,
        "at": pa.array([0, 90] * 20, pa.timestamp("ms", "Europe/Paris")),
        "tags": [["x", "y"], []] * 20,
        "kind": pa.array([1, 2, None, None, None] * 8),
    }
)


def test_a_typed_file_keeps_its_types_from_reading_to_writing(monkeypatch):
    pq.write_table(TYPED, "t.parquet")
    got = read("t.parquet")
    kinds = ["identifier", *["number"] * 4, "category", "date", "date", "category"]
    assert (list(got.kinds.values()), got.labels[:3]) == (kinds, ["1", "2", ""])
    assert got.cells.iloc[0, :6].tolist() == [str(2**52), "", "0.1", "1.50", "true", "01067"]
    dagefast("train", "t.parquet", "--label", "kind", "--out", "run", *QUICK)
    as_text = read_new("run/predictions.csv", got.encoder)[0]
    np.testing.assert_allclose(as_text, got.x, rtol=1e-6)

    monkeypatch.setattr(table, "_MAX_ROWS_IN_BATCH", 3)
    predict("t.parquet", "p.parquet")
    written = pq.read_table("p.parquet")
    assert written.select(TYPED.column_names).to_pylist() == TYPED.to_pylist()
    assert written["label_confidence"].type == pa.float64()
    predict("t.parquet", "p.csv")
    assert written["predicted_label"].to_pylist() == list(
        map(str, pd.read_csv("p.csv").predicted_label)
    )


@pytest.mark.parametrize("width", [0, 70])
def test_a_null_text_is_an_empty_cell(width):
    table = birds().assign(**{f"x{i}": "1" for i in range(width)})
    table.loc[3, "site"] = ""
    table.replace("", None).to_parquet("t.parquet")
    dagefast(
        "train", "t.parquet", "--label", "kind", "--labels", "t.parquet", "--out", "run", *QUICK
    )
    predict("t.parquet", "p.csv")
    for name in ("run/predictions.csv", "p.csv"):
        written = pd.read_csv(name, dtype=str, keep_default_na=False)
        assert written[table.columns].to_numpy().tolist() == table.to_numpy().tolist()
    assert "NA" not in dagefast("suggest", "t.parquet", "-n", 40).stdout


@pytest.mark.usefixtures("run")
def test_parts_give_one_file_or_parts_and_replace_no_data():
    BIRDS.to_parquet("parts", partition_cols="site", index=False)
    predict("parts", "all.csv")
    for _ in range(2):
        predict("parts", "labeled")
    got, want = pd.read_parquet("labeled"), pd.read_csv("all.csv")
    assert (len(got), got.predicted_label.tolist()) == (40, want.predicted_label.tolist())
    assert len(list(Path("labeled").iterdir())) == 2

    BIRDS.to_parquet(write("other/part-00000.parquet", ""))
    for out in ("parts", "parts/new.parquet", "parts/new", "other", "run"):
        assert "another --out" in predict("parts", out, status=2).stderr
    for out in ("clean.csv", "new.csv"):
        assert "another --out" in predict("*.csv", out, status=2).stderr
    assert list(pd.read_parquet("other")) == list(BIRDS)
    predict("clean.csv", "other/part-00000.parquet")
    assert list(pd.read_parquet("other/part-00000.edited-1.parquet")) == list(BIRDS)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("name", ["new.csv", "new.parquet", "new.xlsx"])
def test_a_header_alone_gives_an_empty_result(name):
    BIRDS[:0].to_csv("new.csv", index=False)
    BIRDS[:0].to_parquet("new.parquet")
    BIRDS[:0].to_excel("new.xlsx", index=False)
    assert "Labeled 0 rows" in predict(name, "p.csv").stdout
    predict(name, "p.parquet")
    for got in (pd.read_csv("p.csv"), pd.read_parquet("p.parquet")):
        assert (len(got), list(got)[3:6]) == (0, ["kind", "predicted_label", "label_confidence"])
    assert "needs the column 'mass'" in predict(write("new.csv", "bill,site\n"), "p.csv", 2).stderr


def test_a_percentage_is_one_number_in_a_text_file_and_in_a_workbook():
    write("t.csv", "rate,kind\n35%,a\n2.5 %,b\n")
    book = openpyxl.Workbook()
    for row in (["rate", "kind"], [0.35, "a"], [0.025, "b"]):
        book.active.append(row)
    book.save("t.xlsx")
    for fitted, new in (("t.csv", "t.xlsx"), ("t.xlsx", "t.csv")):
        assert read_new(new, read(fitted).encoder)[0].tolist() == [[0.35], [0.025]]


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        ("False True", "0 1"),
        ("no yes", "FALSE TRUE"),
        ("0 1", "False True"),
        ("01067 04109", "1067 4109.0"),
        ("1067 4109", "01067 04109"),
    ],
)
def test_a_category_is_found_by_its_value(fitted, new):
    frame = pd.DataFrame({"x": fitted.split() * 2, "kind": list("abab")})
    got = read(write("t.csv", frame.to_csv(index=False)), kinds={"x": "category"})
    path = write("new.csv", "\n".join(["x", *new.split()]))
    assert read_new(path, got.encoder)[0].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("positive", [None, "b"])
@pytest.mark.parametrize("unreadable_at_fit", [0, 2])
def test_rows_with_a_number_that_cannot_be_read_lose_their_confidence(positive, unreadable_at_fit):
    truth = np.arange(90) % 2
    weights = [f"{3 + 5 * code + row / 90:.2f} kg" for row, code in enumerate(truth)]
    weights[90 - unreadable_at_fit :] = ["heavy"] * unreadable_at_fit
    frame = pd.DataFrame({"weight": weights, "age": np.random.default_rng(0).normal(size=90)})
    y = np.where(np.arange(90) < 20, np.array(["a", "b"])[truth], "")
    model = AutoLabeler(positive=positive, random_state=0).fit(frame, y)
    new = frame[:20].assign(weight=[*weights[:4], *(w.replace("kg", "lb") for w in weights[4:20])])
    with pytest.warns(DagefastWarning, match="'weight' holds cells such as '3.04 lb'"):
        got = model.predict_details(new)
    assert got.novel[4:].all()
    assert got.confidence[4:].max() < 0.75 < 0.85 < got.confidence[:4].min()


def test_rows_that_all_lack_a_usual_number_lose_their_confidence():
    truth, rng = np.arange(120) % 2, np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=["size", "age", "rare"])
    frame = frame.assign(size=frame["size"] + 9 * truth, rare=frame.rare.where(frame.rare > 1))
    model = AutoLabeler(random_state=0).fit(frame, np.where(np.arange(120) < 20, truth, -1))
    assert model.predict_details(frame.assign(rare=np.nan)).confidence.mean() > 0.9
    with pytest.warns(DagefastWarning, match="they differ in 'size'"):
        assert model.predict_proba(frame.assign(size=np.nan)).max() < 0.6
