"""Labels and edges find their own rows, or are refused by a row and a column."""

import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

from dagefast import InputError
from dagefast.io.edges import read_edges
from dagefast.io.joins import value_codes
from dagefast.io.keys import RowKeys, array_keys, key_cells
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_input
from tests.command import QUICK, dagefast, record
from tests.io.reading import write
from tests.tools import ROOT

N = 30
TABLE = pd.DataFrame(
    {
        "ticket": [f"T-{7 * row}" for row in range(N)],
        "size": np.random.default_rng(0).normal(size=N).astype(str),
        "site": np.resize(["north", "south"], N),
    }
)
TRUTH = pd.Series(np.resize(list("abc"), N))
ORDER = np.random.default_rng(1).permutation(N)
SOME = [20, 3, 11, 4]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)


def saved(name, content):
    return write(name, content if isinstance(content, str) else content.to_csv(index=False))


def joined(data, *files, label="kind", **flags):
    """Return the labels by the index of the data's frame, and the notes."""
    paths = [saved(f"labels{i or ''}.csv", file) for i, file in enumerate(files)]
    _, got = read_input(saved("data.csv", data), ReadOptions(label, labels=paths, **flags))
    labels = zip(data.index, got.labels, strict=True)
    return {row: name for row, name in labels if name}, "\n".join(got.notes)


def answers(*columns, rows=SOME):
    return TABLE.assign(row=TABLE.index, kind=TRUTH).loc[rows, [*columns, "kind"]]


@pytest.mark.parametrize(
    "columns", [("ticket",), ("row", "ticket"), ("row", "size", "site"), ("size", "site")]
)
@pytest.mark.parametrize("rows", [SOME, ORDER[::-1], range(N)], ids=["some", "mixed", "all"])
def test_labels_follow_the_columns_that_both_files_hold(columns, rows):
    labels, notes = joined(TABLE.iloc[ORDER], answers(*columns, rows=rows))
    assert labels == TRUTH[rows].to_dict()
    assert f"labels.csv is joined by {next(c for c in columns if c != 'row')!r}" in notes


def test_a_join_that_nothing_can_check_says_so():
    assert "by row numbers alone" in joined(TABLE, answers("row"))[1]
    assert "joined in order" in joined(TABLE, answers(rows=range(N)).assign(by="me"))[1]


@pytest.mark.parametrize("id_column", [None, "ticket"])
def test_a_contradiction_is_refused_by_its_row_and_column(id_column):
    file = answers("row", "ticket", "size", "site").replace({"site": {"north": "west"}})
    problem = "it has 'west' in the column 'site', where the data's row 20 has 'north'"
    with pytest.raises(InputError, match=problem):
        joined(TABLE, file, id_column=id_column)


def test_columns_that_cannot_tell_the_rows_apart_serve_only_until_those_move():
    assert joined(TABLE, answers("row", "site"))[0] == TRUTH[SOME].to_dict()
    with pytest.raises(InputError, match=r"column 'site', where .* row 20 .* differ in 'ticket'"):
        joined(TABLE[::-1], answers("row", "site"))
    with pytest.raises(InputError, match="rows 0 and 2 both fit its 'site', 'north'"):
        joined(TABLE, answers("site"), id_column="site")


def test_a_label_for_a_row_that_is_gone_is_an_error_and_goes_to_no_like_row():
    data = pd.DataFrame({"id": [str(2**60 + 1), "ab", "5.000002"], "x": "1"})
    for gone in (str(2**60), "AB", "5.000001"):
        with pytest.raises(InputError, match=f"no row of the data has '{gone}' in the column 'id'"):
            joined(data, f"id,kind\n{gone},a\n")
    with pytest.raises(InputError, match="numbered from 0 to 2"):
        joined(data, "row,kind\n3,a\n")


def test_each_label_takes_one_of_identical_rows():
    data = pd.DataFrame({"text": ["x", "hi", "hi", "y", "hi"]})
    file = "row,text,kind\n1,hi,a\n4,hi,b\n4,hi,b\n3,y,\n"
    assert joined(data, file)[0] == {1: "a", 4: "b"}
    assert joined(data.drop(index=0), file)[0] == {1: "a", 2: "b"}
    with pytest.raises(InputError, match="two different labels"):
        joined(data[:2], file)


def test_an_answer_does_not_displace_the_label_of_an_identical_row():
    data = pd.DataFrame({"text": ["hi", "hi", "x"], "kind": ["a", "", ""]})
    assert joined(data, "row,text,kind\n2,hi,b\n")[0] == {0: "a", 1: "b"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("007", "7"),
        ("7", "7.0"),
        ("5.10", "5,1"),
        ("1200", "1,200.00"),
        ("0.123456789012", "0.123456789"),
        ("0.1234567890123456", "0.1234567890123455"),
        ("1234567890123456789", "1.23457E+18"),
        ("35.0%", "35.00%"),
        ("True", "TRUE"),
        ("NA", ""),
        ("Zürich 1", "Zu\u0308rich\u00a01"),
        (" two\r\nlines", "two\nlines"),
        ("2024-01-05", "1/5/2024"),
        ("2024-01-05", "05.01.2024"),
        ("2024-01-25 10:30:59", "25/01/2024 10:30"),
    ],
)
def test_a_value_is_the_same_however_a_program_has_saved_it(first, second):
    others = ["8", "5.2", "0.1234569", "2024-01-06", "2024-01-25 10:31:00", "False", "x"]
    for one, other in ((first, second), (second, first)):
        ours, theirs = value_codes(*(key_cells(pd.Series(each)) for each in ([one], [other])))
        assert ours == theirs
    ours, theirs = value_codes(*(key_cells(pd.Series(each)) for each in (others, [second])))
    assert theirs not in ours


def test_suggestions_come_back_from_a_spreadsheet_to_data_that_has_been_sorted():
    days = pd.date_range("2024-01-01", periods=N)
    data = TABLE.drop(columns="ticket").assign(day=days.strftime("%F"))
    said = dagefast("suggest", saved("first.csv", data), "--label", "kind", "-n", 6).stdout
    file = pd.read_csv(io.StringIO(said), parse_dates=["day"])
    file["kind"] = TRUTH[file.row].to_numpy()
    text = file.to_csv(
        index=False, sep=";", decimal=",", float_format="%.9G", date_format="%d.%m.%Y"
    )
    assert joined(data.iloc[ORDER], text)[0] == TRUTH[file.row].to_dict()


def test_an_index_that_pandas_writes_anew_is_no_part_of_a_key():
    data = TABLE.iloc[ORDER].assign(**{"": range(N)})
    file = answers("ticket").reset_index(drop=True).to_csv()
    assert joined(data, file)[0] == TRUTH[SOME].to_dict()
    assert joined(TABLE.assign(**{"": range(N)}), answers().to_csv())[0] == TRUTH[SOME].to_dict()


def test_the_datas_own_column_row_is_not_taken_for_the_rows_numbers():
    data = TABLE.assign(row=range(1, N + 1))
    file = answers().assign(row=np.add(SOME, 1))
    assert joined(data.iloc[ORDER], file, id_column="row")[0] == TRUTH[SOME].to_dict()
    with pytest.raises(InputError, match="pass --id row"):
        joined(data, file)
    said = dagefast("suggest", saved("first.csv", data), "--label", "kind").stdout
    file = pd.read_csv(io.StringIO(said), dtype=str)
    file["kind"] = TRUTH[rows := file.row.astype(int)].to_numpy()
    for id_column in (None, "row"):
        assert joined(data.iloc[ORDER], file, id_column=id_column)[0] == TRUTH[rows].to_dict()


def test_names_under_another_heading_are_found_and_numbers_are_asked_about():
    file = answers("ticket", rows=ORDER).rename(columns={"ticket": "Case"})
    labels, notes = joined(TABLE, file)
    assert labels == TRUTH.to_dict()
    assert "'Case' of labels.csv is taken for the data's 'ticket'" in notes
    with pytest.raises(InputError, match="may be those of the data's 'ticket'"):
        joined(TABLE.assign(ticket=range(1, N + 1)), file.assign(Case=ORDER + 1))


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
@pytest.mark.parametrize(
    ("heading", "id_column"), [("", None), ("Barcode", None), ("Barcode",) * 2]
)
def test_cells_are_found_by_the_column_that_holds_their_names(heading, id_column):
    runpy.run_path(ROOT / "docs/examples/make_samples.py")["write_cells"](Path())
    path = write("obs.csv", f"{heading},mine\ncell9,x\ncell2,y\n")
    _, data = read_input(Path("cells.h5ad"), ReadOptions("mine", [path], id_column=id_column))
    assert {row: name for row, name in enumerate(data.labels) if name} == {9: "x", 2: "y"}


def test_a_blank_label_is_not_dropped_to_make_the_counts_agree():
    write("texts.txt", "".join(f"a text on {name} number {i}\n" for i, name in enumerate(TRUTH)))
    write("y.txt", "".join(f"{name}\n" for name in [*TRUTH[:9], *[""] * (N - 9)]))
    command = "train", "texts.txt", "--labels", "y.txt", "--out", "run", *QUICK
    assert "pass --no-header" in dagefast(*command, status=2).stderr
    dagefast(*command, "--no-header")
    assert pd.read_csv("run/predictions.csv").label.dropna().to_dict() == TRUTH[:9].to_dict()


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("0.0", "1.0"), ("No", "Yes")])
def test_truth_values_are_two_classes_in_any_spelling(no, yes):
    data = TABLE.assign(kind=["True", "False", *[""] * (N - 2)])
    labels, notes = joined(data, f"row,kind\n2,{no}\n3,{yes}\n4,?\n")
    assert labels == {0: "True", 1: "False", 2: "False", 3: "True"}
    assert f"'True', {yes!r} are one class" in notes


def test_a_file_that_shares_no_class_with_the_table_is_noted():
    data = TABLE.assign(kind=["spam", "ham", *[""] * (N - 2)])
    assert "only new classes: '0', '1'" in joined(data, "row,kind\n2,0\n3,1\n")[1]


def test_full_files_of_labels_leave_the_other_rows_to_label():
    _, notes = joined(TABLE, answers("row", rows=[0, 3, 6, 9, 1, 2]), answers("row", rows=[4]))
    assert "no row is left" not in notes


def test_suggestions_for_an_array_follow_its_shuffled_rows():
    np.save("x.npy", x := np.eye(N, dtype=np.float32))
    file = pd.read_csv(io.StringIO(dagefast("suggest", "x.npy", "-n", 6).stdout))
    saved("more.csv", file.assign(label=TRUTH[file.row].to_numpy()))
    sp.save_npz("x.npz", sp.csr_array(x[ORDER].astype(np.int8)))
    _, data = read_input(Path("x.npz"), ReadOptions(labels=[Path("more.csv")]))
    assert data.labels == TRUTH.where(TRUTH.index.isin(file.row), "")[ORDER].tolist()


def test_keys_are_what_files_of_answers_hold_and_tell_like_rows_apart():
    assert array_keys(np.array([[1.0, -0.0, 2.5], [0, 0, 0]])).tolist() == [
        "k77433ce7cd53ba4c",
        "k" + "0" * 16,
    ]
    long = key_cells(pd.Series(["a" * 5001, "a" * 5000 + "b", "a\0"])).to_pylist()
    assert (long[0], long[2]) == ("a" * 200 + "... 24824dca28074c92", "a\ufffd")
    assert long[1] != long[0]
    signs = 1.0 - 2 * (np.arange(2**16)[:, None] >> np.arange(16) & 1)
    assert array_keys(np.vstack([signs, 4.2e6 + signs / 100, signs + 1])).is_unique


def test_a_column_of_any_length_or_chunking_has_one_checksum():
    cells = pd.arrays.ArrowStringArray(pa.chunked_array([["a"], ["b", "c"]], pa.large_string()))
    tables = [{"x": cells}, {"x": list("abc")}, {"x": list("acb")}]
    first, same, other = (RowKeys(pd.DataFrame(each)).checksum for each in tables)
    assert first == same != other


EDGES = np.array([[0, 0, 1, 2, 5, 4], [1, 5, 2, 4, 3, 3]])
MATRIX = sp.coo_array((np.ones(6, int), EDGES), (6, 6)).toarray()
LIST = pd.DataFrame(EDGES.T, columns=["from", "to"])
NODES = RowKeys(pd.DataFrame({"age": list("112233")}))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (pd.DataFrame(MATRIX).to_csv(index=False, header=False), "the adjacency matrix"),
        (pd.DataFrame(MATRIX).to_csv(index=False, header=False, sep=" "), "the adjacency matrix"),
        (pd.DataFrame(EDGES).to_csv(index=False, header=False), "the two rows"),
        (LIST.to_csv(), "the columns 'from', 'to'"),
        (LIST.set_axis(["u", "v"], axis=1).to_csv(), "the columns 2, 3"),
        (LIST.set_axis([0, 1], axis=1).to_csv(sep="\t"), "the columns 2, 3"),
        ("".join(f"{u} {v} {{}}\n" for u, v in EDGES.T), "the columns 1, 2"),
        (
            "".join(f"{u} {v} {{'on': 7, 'weight': 1.0}}\n" for u, v in EDGES.T),
            "the columns 1, 2, 3",
        ),
        ("".join(f"{u},{v},1,1700000000\n" for u, v in EDGES.T), "the columns 1, 2, 3"),
    ],
    ids=range(9),
)
def test_edges_in_other_layouts(content, note):
    notes = []
    assert read_edges(write("e.txt", content), NODES, notes).toarray().tolist() == MATRIX.tolist()
    assert notes == [f"6 edges are read from {note} of e.txt, as row numbers"]


@pytest.mark.parametrize("array", [MATRIX, EDGES, MATRIX[:5, :5]], ids=range(3))
def test_a_matrix_with_a_header_and_an_index_is_refused_by_name(array):
    with pytest.raises(InputError, match="adjacency matrix needs 6 lines"):
        read_edges(write("e.csv", pd.DataFrame(array).to_csv()), NODES, [])


def test_edges_that_name_an_identifiers_values_are_not_taken_for_row_numbers():
    def read(ids, edges, id_column=None):
        keys = RowKeys(pd.DataFrame({"id": ids}, dtype=str), id_column)
        path = saved("e.csv", pd.DataFrame(edges))
        return np.argwhere(read_edges(path, keys, []).toarray()).tolist()

    edges = {"source": [1, 2], "target": [2, 3]}
    with pytest.raises(InputError, match="pass --id id, or --id row"):
        read([3, 1, 4, 2], edges)
    assert read([3, 1, 4, 2], edges, "id") == [[1, 3], [3, 0]]
    assert read([3, 1, 4, 2], edges, "row") == read([0, 1, 2, 3], edges) == [[1, 2], [2, 3]]
    assert read([3, 1, 2], edges) == read(list("cab"), {"u": ["a", "b"], "v": ["b", "c"]})


def test_an_audit_and_its_answers_as_labels_find_their_rows_by_their_cells():
    table = pd.DataFrame({"x": np.arange(200) / 7, "kind": ""})
    truth = np.where(table.index < 100, "a", "b")
    table.loc[::20, "kind"] = truth[::20]
    dagefast("train", saved("t.csv", table), "--label", "kind", "--out", "run", *QUICK)
    check = pd.read_csv(io.StringIO(dagefast("audit", "run", "-n", 50).stdout))
    check["kind"] = truth[check.row]
    dagefast("audit", "run", "--answers", saved("c.csv", check.assign(row=range(50))))
    assert record(Path("run"))["certificate"]["accuracy"] > 0.9
    refused = dagefast("audit", "run", "--answers", saved("c.csv", check.assign(x=-1)), status=2)
    assert "in the column 'x'" in refused.stderr
    labels = joined(table[::-1], check)[0]
    assert (labels, len(labels)) == ({row: truth[row] for row in labels}, 60)
