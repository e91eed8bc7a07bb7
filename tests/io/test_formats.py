"""Each format gives the clean table's rows, at a cost in proportion to the file."""

import bz2
import csv
import gzip
import json
import lzma
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import anndata
import arff
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import scipy.sparse as sp
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import mmwrite

from dagefast import InputError
from dagefast.encode import columns, frames, inference
from dagefast.io import table
from dagefast.io.options import ReadOptions
from dagefast.io.predictions import write_workbook
from dagefast.io.reading import read_input
from tests.io.reading import birds, read, read_new, write
from tests.tools import ROOT

BIRDS = birds()
KINDS = BIRDS.kind.tolist()


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    return read(write("clean.csv", BIRDS.to_csv(index=False)))


def delimited(encoding="utf-8", pack=bytes, **options):
    return lambda frame, path: write(
        path, pack(frame.to_csv(index=False, **options).encode(encoding))
    )


def as_json(orient, **options):
    return lambda frame, path: frame.to_json(path, orient=orient, **options)


def as_stream(frame, path):
    with pa.ipc.new_stream(path, (rows := pa.table(frame)).schema) as writer:
        writer.write_table(rows, max_chunksize=2)


def as_arff(frame, path):
    attributes = [(name, "STRING") for name in frame]
    rows = [[cell or None for cell in row] for row in frame.to_numpy()]
    write(path, arff.dumps({"relation": "r", "attributes": attributes, "data": rows}))


def as_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as database:
        frame.to_sql('my "rows"', database, index=False, if_exists="replace")


def as_xls(frame, path):
    sheet = (book := xlwt.Workbook()).add_sheet("s")
    for (row, column), cell in np.ndenumerate(np.vstack([frame.columns, frame])):
        sheet.write(row, column, cell)
    book.save(path)


def as_parts(writer, suffix):
    def write_parts(frame, path):
        shutil.rmtree(folder := Path(path).parts[0], ignore_errors=True)
        Path(folder).mkdir()
        for number, start in enumerate(range(0, len(frame), 3), 9):  # 10 comes after 9
            writer(frame[start : start + 3], f"{folder}/part.{number}.{suffix}")

    return write_parts


WRITERS = {
    "commas.csv": delimited(),
    "semicolons.csv": delimited("utf-8-sig", sep=";", lineterminator="\r\n"),
    "tabs.tsv": delimited(sep="\t"),
    "spaces.txt": delimited(sep=" ", quoting=csv.QUOTE_ALL),
    "unicode.txt": delimited("utf-16", sep="|"),
    "fast.csv.bz2": delimited(pack=lambda content: bz2.compress(content, 1)),
    "t.csv.xz": delimited(pack=lzma.compress),
    "packed.csv": delimited(pack=gzip.compress),
    "unpacked.csv.gz": delimited(),
    "t.jsonl": as_json("records", lines=True),
    **{f"{o}.json": as_json(o) for o in ("records", "columns", "index", "split")},
    "table.json": as_json("table", index=False, indent=1),
    "t.parquet": pd.DataFrame.to_parquet,
    "t.feather": pd.DataFrame.to_feather,
    "t.arrow": as_stream,
    "t.arff": as_arff,
    "t.sqlite": as_sqlite,
    "sqlite.data": as_sqlite,
    "t.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "t.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "t.sav": pyreadstat.write_sav,
    "t.xls": as_xls,
    "parquet_parts": as_parts(pd.DataFrame.to_parquet, "parquet"),
    "csv_parts": as_parts(delimited(), "csv"),
    "pattern/*.jsonl": as_parts(as_json("records", lines=True), "jsonl"),
    "t.xlsx": lambda frame, path: write_workbook(path, "s", [frame.columns, *frame.to_numpy()]),
}
TEXTS = st.text("ab é漢,;|\t\n\"'\\#%", max_size=8).map(lambda text: text.lstrip("'"))
NUMBERS = st.floats(-1e6, 1e6).map(str)
ROWS = st.tuples(NUMBERS, TEXTS, TEXTS, st.sampled_from(["a", "b c", "é", ""]))


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.lists(ROWS, min_size=1, max_size=8))
def test_a_table_in_any_form_reads_back_with_its_rows_and_labels(name, rows):
    frame = pd.DataFrame(rows, columns=["x", "text", "more", "kind"])
    if name == "t.sav":  # which pads a text with spaces
        frame = frame.map(lambda cell: cell.rstrip(" "))
    WRITERS[name](frame, name)
    _, data = read_input(Path(name), ReadOptions("kind"))
    assert data.cells.to_numpy().tolist() == frame.to_numpy().tolist()
    assert (list(data.cells), data.labels) == (list(frame), frame.kind.tolist())


@pytest.mark.parametrize("delimiter", ["\t", " "])
@pytest.mark.parametrize("quote", ['"{}"'.format, str])
def test_a_table_from_r_with_row_names(clean, delimiter, quote):
    lines = [map(quote, BIRDS.columns)]
    for row, (bill, mass, site, kind) in enumerate(BIRDS.to_numpy()):
        name = quote(row + 1 + (row > 9))  # a row was removed
        lines.append([name, bill, mass, quote(site), quote(kind) if kind else "NA"])
    got = read(write("r.txt", "".join(delimiter.join(line) + "\n" for line in lines)))
    assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())


def test_r_escapes_quotes_by_a_backslash():
    got = read(write("r.txt", '"x" "size" "kind"\n1 "12\\" wide" "a"\n2 "small" "b"\n'))
    assert got.cells["size"].tolist() == ['12" wide', "small"]


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, "3"),
        ({"header": "x y kind"}, "kind"),
        ({"header": "x,y,kind", "delimiter": ","}, "kind"),
    ],
)
def test_a_file_from_savetxt(options, label):
    x = np.random.default_rng(0).normal(size=(9, 2))
    np.savetxt("t.txt", np.c_[x, np.arange(9) % 3 - 1], **options)
    got = read("t.txt", label)
    assert got.x.tolist() == x.tolist()
    assert [label and float(label) for label in got.labels[:3]] == ["", 0, 1]


def test_oranges_rows_of_types_and_roles(clean):
    header, rows = BIRDS.to_csv(sep="\t", index=False).split("\n", 1)
    got = read(write("t.tab", f"{header}\nc\tcontinuous\td\td\n\t\t\tclass\n{rows}"))
    assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())


def test_arff_with_codes_dates_and_sparse_rows():
    attributes = ["x numeric", "code {1,2}", 'day date "yyyy-MM-dd"', "kind {a,b}"]
    header = "% a comment\n@relation r\n" + "".join(f"@attribute {each}\n" for each in attributes)
    rows = "@data\n1.5,2,2024-01-02,b\n?,2,2024-01-03,?\n{2 2024-01-04}\n"
    got = read(write("t.arff", header + rows))
    assert (got.labels, got.cells.x.tolist()) == (["b", "", "a"], ["1.5", "", "0"])
    assert got.kinds == {"x": "number", "code": "category", "day": "date"}


def test_a_matrix_market_file():
    x = np.random.default_rng(0).poisson(1, (40, 5))
    mmwrite("m.mtx", sp.coo_array(x))
    path = write("m.mtx.gz", gzip.compress(Path("m.mtx").read_bytes()))
    got = read(path, None, labels=[write("y.txt", "\n".join(KINDS) + "\n")])
    assert (got.labels, got.x.tolist()) == (KINDS, x.tolist())


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
def test_single_cells_are_normalised_and_their_genes_matched_by_name():
    runpy.run_path(ROOT / "docs/examples/make_samples.py")["write_cells"](Path())
    got = read("cells.h5ad", "cell_type", unlabeled="Unknown")
    with pd.option_context("future.infer_string", False):
        cells = anndata.read_h5ad("cells.h5ad")
        cells.obsm["X_pca"] = cells.X[:, :3].toarray()
        cells[:, ::-1].copy().write_h5ad("reversed.h5ad")
        cells[:, :99].copy().write_h5ad("few.h5ad")
    counts = cells.X.toarray()
    np.testing.assert_allclose(got.x, np.log1p(1e4 * counts / counts.sum(1)[:, None]), rtol=1e-5)
    assert got.labels[16:19] == ["NK", "T", ""]
    np.testing.assert_allclose(read_new("reversed.h5ad", got.encoder)[0], got.x, rtol=1e-5)
    with pytest.raises(InputError, match="lacks 301 of the model's 400 genes"):
        read_new("few.h5ad", got.encoder)
    assert read("few.h5ad", "cell_type", {"features": "X_pca"}).x.tolist() == counts[:, :3].tolist()


def test_text_in_a_given_encoding_that_it_is_not_in_is_refused_with_that_cause():
    path = write("t.csv", "名字,类别\n小狗,狗\n小猫,猫\n".encode("gbk"))
    with pytest.raises(InputError, match=r"is not utf-8 text.*--encoding"):
        read(path, "类别", {"encoding": "utf-8"})
    assert read(path, "类别", {"encoding": "gbk"}, kinds={"名字": "number"}).labels == ["狗", "猫"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_and_a_cell_may_name_another_encoding(encoding):
    rows = "".join(f"{'x' * 1000},{kind}\n" for kind in "ab" * 600)
    for text in (f"t,kind\n{rows}x,é\n", "t,kind\n<meta charset=windows-1252>,é\n"):
        _, data = read_input(write("t.csv", text.encode(encoding)), ReadOptions("kind"))
        assert data.labels[-1] == "é"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["202 m²", "83 m²"], [202, 83]),
        (["USD 51.50", "USD 1,038.50"], [51.5, 1038.5]),
        (["₹51.50", "₹8"], [51.5, 8]),
        (["10:34", "0:24:30", "1:00 PM"], [38040, 1470, 46800]),
        (["1970-02", "1971-01"], [31 * 86400, 365 * 86400]),
        (["1970-01-01 10:00:00 EST", "1970-01-01 10:00 CEST"], [15 * 3600, 8 * 3600]),
        (["1/13/70 12:30 am +01:00", "Jan 2nd, 1970"], [12 * 86400 - 1800, 86400]),
        (["13.1.70", "2.1.70"], [12 * 86400, 86400]),
    ],
)
def test_numbers_times_and_dates(cells, values):
    frame = pd.DataFrame({"x": cells})
    assert frames.encode_frame(frame, inference.describe_columns(frame))[:, 0].tolist() == values


def test_a_version_is_no_date():
    (column,) = inference.describe_columns(pd.DataFrame({"x": ["7.3.11", "3.4.13"] * 2}))
    assert column.kind == "category"


@given(st.lists(st.datetimes(*pd.to_datetime(["1970", "2068"])), min_size=1, max_size=5))
@settings(max_examples=15)
def test_dates_in_any_form_agree_with_pandas(moments):
    times = pd.Series(moments).dt.floor("s")
    for form in ("%m/%d/%Y %I:%M:%S %p", "%a, %d %b %y %H:%M:%S GMT", "%Y/%m/%d %H:%M:%S"):
        frame = times.dt.strftime(form).to_frame()
        described = inference.describe_columns(frame, columns.ColumnHints(day_first=False))
        want = (times - pd.Timestamp(0)).dt.total_seconds().tolist()
        assert frames.encode_frame(frame, described)[:, 0].tolist() == want


def test_a_wide_table_is_parsed_whole_and_gives_the_same_features(monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 100)).round(3)).astype(str)
    frame.iloc[3, 5], frame.iloc[4, 6], frame[7] = "NA", "oops", list(map(str, range(40)))
    path = write("t.csv", frame.add_prefix("x").join(BIRDS).to_csv(index=False))
    one_by_one, describe = [], inference._describe
    monkeypatch.setattr(inference, "_describe", lambda *a: one_by_one.append(a[0]) or describe(*a))
    got = read(path)
    assert one_by_one == ["x6", "site"]
    monkeypatch.setattr(table, "_WIDE_TABLE", (0, 0))
    want = read(path)
    assert got.encoder == want.encoder
    np.testing.assert_array_equal(got.x, want.x)


def stray_cell(name):
    BIRDS.to_excel("t.xlsx", index=False)
    book = openpyxl.load_workbook("t.xlsx")
    book.active[name] = "check this"
    book.save("t.xlsx")
    return "t.xlsx"


def lone_keys():
    records = BIRDS.to_dict("records")
    lines = (json.dumps(r | {f"k{i}-{j}": 1 for j in range(5)}) for i, r in enumerate(records))
    return write("t.jsonl", "\n".join(lines))


@pytest.mark.parametrize(
    "make",
    [
        lambda: stray_cell("XFD5"),
        lambda: stray_cell("L300"),
        lambda: write("t.csv", BIRDS.to_csv(index=False, lineterminator="," * 3000 + "\n")),
        lone_keys,
    ],
)
def test_what_lies_beside_the_table_makes_no_columns_and_one_note(clean, make):
    got = read(make())
    assert got.cells.to_numpy().tolist() == BIRDS.to_numpy().tolist()
    assert len(got.notes.splitlines()) == len(clean.notes.splitlines()) + 1


def test_one_long_word_takes_no_more_memory_than_its_length():
    texts = [
        " ".join(f"w{row * 7 + i}" for i in range(50)) + " " + "x" * 50_000 * (row < 2)
        for row in range(40)
    ]
    path = write("t.csv", BIRDS[["kind"]].assign(text=texts).to_csv(index=False))
    tracemalloc.start()
    names = read(path).encoder.feature_names
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(names) * 50_000  # a quarter of what NumPy's strings would take


REPEATED = pa.DictionaryArray.from_arrays(np.zeros(6000, np.int32), ["a" * 10**6])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (REPEATED, "unpacks to more"),
        (pa.ListArray.from_arrays([0, 6000], REPEATED), "unpacks to more"),
        (pa.array([b"\xff"]).view(pa.string()), "damaged"),
        (pa.array([[2**60]], pa.list_(pa.timestamp("ms"))), "damaged"),
    ],
)
def test_a_parquet_file_with_impossible_content_is_refused(cells, message):
    pq.write_table(pa.table({"kind": cells}), "t.parquet", compression="zstd", store_schema=False)
    with pytest.raises(InputError, match=message):
        read("t.parquet")


def test_a_format_waits_for_no_library_of_another():
    WRITERS["t.sqlite"](BIRDS, "t.sqlite")
    BIRDS.to_csv("t.csv", index=False)
    code = """
import sys
from pathlib import Path
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_input
print(*(len(read_input(Path(name), ReadOptions("kind"))[1].labels) for name in sys.argv[1:]))
print(*{"anndata", "arff", "openpyxl", "pyarrow.parquet"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", code, "t.csv", "t.sqlite"], text=True)
    assert printed.split() == [str(len(BIRDS))] * 2
