"""Tables as people and programs save them."""

import csv
import gzip
import io
import re
import sys
import textwrap
import zipfile
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagefast import AutoLabeler, InputError
from dagefast.io import formats, limits
from dagefast.io.formats import open_table
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import write_csv, write_workbook
from dagefast.io.reading import read_input
from dagefast.utils import system
from tests.command import dagefast, read
from tests.tools import ROOT

CLEAN = pd.DataFrame(
    {
        "mass": [1234.5, 850.25, -7.0, 20000.0] * 2,
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-05", "2024-06-07"] * 2),
        "site": ["Côte", "Nord", "Côte", "Nord"] * 2,
        "kind": ["é", "b", "", "", "é", "", "b", ""],
    }
)
TEXT = CLEAN.to_csv(index=False)


def understood(path, **flags):
    _, data = read_input(path, ReadOptions(label="kind", **flags))
    encoded = AutoLabeler().encode_training_data(data.x, None, data.hints)
    return encoded.x.toarray().tolist(), data.labels


def typed(number=str, date="%Y-%m-%d", **options):
    frame = CLEAN.assign(mass=CLEAN.mass.map(number), day=CLEAN.day.dt.strftime(date))
    return frame.to_csv(index=False, **options)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def as_workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["hello"]}).to_excel(book, sheet_name="About", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


VARIANTS = {
    "german.csv": typed(german, "%d.%m.%Y", sep=";").encode("cp1252"),
    "american.csv": typed("${:,}".format, "%m/%d/%y").encode("utf-8-sig"),
    "worded.txt": typed(date="%d %b %Y", sep="\t", lineterminator="\r\n").encode("utf-16"),
    "unmarked.csv": TEXT.encode("utf-16-le"),
    "declared.csv": f"sep=|\n{typed(sep='|')}".encode(),
    "titled.csv": f"Survey, 2024\nkind\n\n{TEXT}Source: ours\n".encode(),
    "padded.csv": f"Survey,,,\n,,,\n{TEXT},,,\nTotal,,,\n".encode(),
    "joined.csv": (CLEAN[:4].to_csv(index=False) + CLEAN[4:].to_csv(index=False)).encode(),
    "cased.csv": TEXT.replace("Nord", " NORD ", 1).replace("\n", "\r").encode(),
    "packed.csv.gz": gzip.compress(TEXT.encode()),
    "records.jsonl": CLEAN.to_json(orient="records", lines=True, date_format="iso").encode(),
    "array.json": CLEAN.to_json(orient="records", indent=1, date_format="iso").encode(),
    "columns.parquet": CLEAN.to_parquet,
    "book.xlsx": as_workbook,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_form_reads_as_the_clean_file(tmp_path, name):
    (tmp_path / "clean.csv").write_text(TEXT, encoding="utf-8")
    path, content = tmp_path / name, VARIANTS[name]
    content(path) if callable(content) else path.write_bytes(content)
    want = understood(tmp_path / "clean.csv")
    assert want[0][0] == [1234.5, 1706659200, -1, 1, 0]  # a Wednesday
    assert understood(path) == want


@pytest.mark.parametrize(
    ("cells", "flag", "settled", "first"),
    [
        (["01/02/2024", "03/04/2024"], "--dates", {"dates": "dmy"}, 1706745600),
        (["1.234", "850"], "--decimal", {"decimal": ","}, 1234),
        (["1.234", "850"], "--decimal", {"decimal": "."}, 1.234),
    ],
)
def test_an_ambiguous_column_names_the_flag_that_settles_it(tmp_path, cells, flag, settled, first):
    (path := tmp_path / "t.csv").write_text(f"x;c;kind\n{cells[0]};u;a\n{cells[1]};u;b\n")
    with pytest.raises(InputError, match=f"'x' holds .* {cells[0]}.*{flag}"):
        understood(path)
    assert understood(path, **settled)[0][0][0] == first


CELLS = st.text(
    st.sampled_from("ab é=+-@'\",;\t\r\n1.") | st.characters(min_codepoint=32, codec="utf-8"),
    max_size=6,
)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5))
def test_our_csv_holds_no_formula_and_reads_back_as_it_was(tmp_path, rows):
    frame = pd.DataFrame([(str(i), *row) for i, row in enumerate(rows)], columns=["n", "=a", "b"])
    write_csv(path := tmp_path / "t.csv", [frame])
    for cell in np.ravel(list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))):
        assert not cell.startswith(("=", "@"))
        assert not cell.startswith(("+", "-")) or not cell.strip("+-0123456789.,' eE%\t\r\n")
    back = open_table(path, FileOptions(delimiter=",", header_line=1)).read_all()
    assert (list(back), back.to_numpy().tolist()) == (list(frame), frame.to_numpy().tolist())


def test_numbers_stay_numbers_and_a_workbook_gets_no_formula(tmp_path):
    cells = ["-3", "+1.5e-3", "-1,5", "-", "-2+3", "=1+1"]
    write_csv(tmp_path / "t.csv", [pd.DataFrame({"x": cells})])
    assert (tmp_path / "t.csv").read_text().split()[1:] == [
        "-3",
        "+1.5e-3",
        '"-1,5"',
        "-",
        "'-2+3",
        "'=1+1",
    ]
    write_workbook(tmp_path / "t.xlsx", "s", [["x"], ["=1+1"]])
    assert open_table(tmp_path / "t.xlsx", FileOptions()).read_all().x.tolist() == ["=1+1"]


@pytest.mark.parametrize(
    "name", ["german.csv", "packed.csv.gz", "records.jsonl", "columns.parquet", "book.xlsx"]
)
def test_a_damaged_file_is_read_or_refused_with_a_message(tmp_path, name):
    path, content, rng = tmp_path / name, VARIANTS[name], np.random.default_rng(0)
    content(path) if callable(content) else path.write_bytes(content)
    whole, refused = path.read_bytes(), 0
    for i in rng.integers(len(whole), size=25):
        for damaged in (whole[:i], whole[:i] + rng.bytes(2) + whole[i + 2 :]):
            path.write_bytes(damaged)
            try:
                read_input(path, ReadOptions(label="kind"))
            except InputError:
                refused += 1
    assert refused


def test_a_row_of_units_is_skipped_and_a_header_may_be_mostly_blank(tmp_path):
    (path := tmp_path / "t.csv").write_text(",,kind\nmm,(g),\n" + "1,2,a\n" * 5)
    file = open_table(path, FileOptions(), ("kind",))
    assert file.read_all().to_numpy().tolist() == [["1", "2", "a"]] * 5
    assert file.notes == [
        "line 2 is skipped: it holds the columns' units or types, or more of the header"
    ]


def test_limits_are_named(tmp_path, monkeypatch):
    def refusal(name, content, error=InputError):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(error) as caught:
            open_table(tmp_path / name, FileOptions()).read_all()
        return str(caught.value)

    assert "limit is 200,000" in refusal("wide.csv", b"x," * 200_001 + b"\n")
    assert "limit of 10,000,000 characters" in refusal("cell.csv", b"x,y\n1," + b"a" * 10_000_001)
    monkeypatch.setattr(limits, "HARMLESS_BYTES", 1000)
    assert "unpacks to more" in refusal("bomb.csv.gz", gzip.compress(b"\n" * 10**7))
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 10**7)
    assert "unpacks to more" in refusal("bomb.xlsx", packed.getvalue())
    monkeypatch.setattr(system, "available_bytes", lambda: 0)
    assert "GB of memory" in refusal(
        "long.csv", b"x,y\n" + (b"1," + b"a" * 10**5 + b"\n") * 200, MemoryError
    )


@pytest.mark.usefixtures("samples", "no_report")
def test_a_format_is_added_as_the_manual_says(monkeypatch):
    page = (ROOT / "docs/contributing/add-a-format.md").read_text()
    code, line = map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", page, re.S))
    module = ModuleType(f"{formats.__name__}.toy")
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, eval(line, vars(formats))])
    assert formats.titles("table").endswith(", toy")

    Path("more.csv").write_text("name,team\np9,blue\n")
    for name in ("people", "more", "links"):
        Path(f"{name}.toy").write_text(Path(f"{name}.csv").read_text().replace(",", "~"))
    outputs = {}
    for suffix in ("csv", "toy"):
        data = f"people.{suffix}", "--id", "name", "--edges", f"links.{suffix}"
        labels = "--label", "team", "--labels", f"more.{suffix}"
        dagefast("train", *data, *labels, "--out", "run", "--method", "dage", "--set", "steps=5")
        dagefast("predict", "run", *data, "--out", "new.csv")
        outputs[suffix] = read(Path("run/predictions.csv")), read(Path("new.csv"))
    assert outputs["toy"] == outputs["csv"]
    Path("short.toy").write_text("name~age\np1\n")
    assert "line 2 of short.toy" in dagefast("suggest", "short.toy", status=2).stderr


def test_the_kinds_of_columns():
    rows = np.arange(40)
    frame = pd.DataFrame(
        {
            "number": (rows % 7 / 2).astype(str),
            "date": [f"2024-01-{1 + row % 28:02} 10:30" for row in rows],
            "category": np.array(["Adult, 1 Egg Stage", "Chick"])[rows % 2],
            "text": [f"the parcel number {row} is late" for row in rows],
            "vector": [[row, 1.5] for row in rows],
            "identifier": [f"N{row}A" for row in rows],
            "empty": "",
            "user_id": (rows * 17).astype(str),
        }
    )
    data = AutoLabeler().encode_training_data(frame)
    assert [column.kind for column in data.encoder.columns] == [*frame.columns[:-1], "identifier"]
    assert data.x.shape == (40, len(data.encoder.feature_names))
    assert data.x.toarray().var(axis=0).max() <= 1.001  # the dates' seconds drown no word
