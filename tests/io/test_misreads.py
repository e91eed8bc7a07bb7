"""Ordinary files that could be read wrongly without an error: rows, labels and columns."""

import json
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from dagefast import DagefastWarning, InputError, load
from dagefast.io import table
from dagefast.io.labels import advise_on_classes, read_labels
from dagefast.io.options import ReadOptions
from dagefast.jobs.callbacks import Callbacks
from dagefast.jobs.config import TrainConfig
from dagefast.jobs.train import train
from tests.command import QUICK, column, dagefast
from tests.io.reading import birds, read, read_new, write

BIRDS = birds()
KINDS = BIRDS.kind.tolist()


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    return read(write("clean.csv", BIRDS.to_csv(index=False)))


def unquoted(frame, delimiter):
    return "".join(delimiter.join(row) + "\n" for row in [frame.columns, *frame.to_numpy()])


@pytest.mark.parametrize("position", [0, 4])
@pytest.mark.parametrize(
    "texts", [{5: '"so loud', 25: 'nest of 12"'}, {5: '"so loud', 6: 'a 12"'}, {5: '"Loud" bird'}]
)
def test_quotes_in_a_tsv_are_text(texts, position):
    frame = BIRDS.copy()
    frame.insert(position, "remark", [texts.get(row, "calm") for row in frame.index])
    got = read(write("t.tsv", unquoted(frame, "\t")))
    assert got.cells.to_numpy().tolist() == frame.to_numpy().tolist()
    assert "--quotes" in got.notes


def test_quotes_that_join_the_rows_of_a_csv_are_named_and_a_flag_settles_them():
    frame = BIRDS.assign(remark=[{5: '"so', 25: '12"'}.get(row, "calm") for row in BIRDS.index])
    path = write("t.csv", unquoted(frame, ","))
    assert "a quote on line 7 of t.csv joins lines" in read(path).notes
    assert read(path, file={"quotes": False}).labels == KINDS


@pytest.mark.parametrize("last", ["a", ""])
def test_a_file_without_a_header_keeps_its_first_row_and_each_label(clean, last):
    labels = ["", *KINDS[1:-1], last]
    path = write("x.csv", BIRDS.iloc[:, :3].to_csv(index=False, header=False))
    more = [write("y.txt", "".join(f"{label}\n" for label in labels))]
    got = read(path, None, labels=more)
    assert (got.labels, got.x.tolist()) == (labels, clean.x.tolist())
    assert "no header" in got.notes
    if last:
        with pytest.raises(InputError, match=r"40 lines of labels.*39 rows.*--no-header"):
            read(path, None, {"header_line": 1}, labels=more)


def test_spaces_after_each_label_make_no_second_column(clean):
    labels = write("y.txt", "".join(f"{label}  \n" for label in ["kind", *clean.labels]))
    features = write("x.csv", BIRDS.drop(columns="kind").to_csv(index=False))
    assert read(features, labels=(labels,)).labels == clean.labels


def test_a_column_is_named_by_its_number(clean):
    path = write("t.data", BIRDS.to_csv(index=False, header=False))
    for got in (read(path, "4"), read(path, "4", {"no_header": True}), read("clean.csv", "4")):
        assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())
    assert read_new(path, read(path, "4").encoder)[0].tolist() == clean.x.tolist()


@pytest.mark.parametrize("names", [["0", "1"], ["2019", "2020", "2021"], np.geomspace(4, 90, 9)])
def test_numbers_may_name_the_columns(names):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, len(names))), columns=names)
    path, more = write("x.csv", frame.to_csv(index=False)), write("y.txt", "\n".join(KINDS) + "\n")
    assert read(path, None, labels=[more]).labels == KINDS


def test_a_header_over_a_blank_last_label_is_not_taken_for_a_label():
    write("y.txt", "\n".join(["species", *KINDS]) + "\n")
    with pytest.raises(InputError, match="name their header with --label"):
        read("clean.csv", None, labels=[Path("y.txt")])


@pytest.mark.parametrize(
    ("cells", "classes", "note"),
    [
        ("1,1.0,1,2.00,", "1,1,1,2.00,", "'1', '1.0' are one class"),
        ("1,1.000000000000000000e+00,2,", "1,1,2,", "are one class"),
        ("007,7,1.10,1.1,", "007,7,1.10,1.1,", ""),
        ("a,a\u200b,\ufeffb,\u200b", "a,a,b,", ""),
        ("None,None,None,mild,bad,?", "None,None,None,mild,bad,", "'None' is read as a class"),
        ("[],['a'],[\"b\"],{}", ",a,b,", ""),
        ("[],[1],[2]", ",1,2", ""),
        ("a,b,Unknown,Unknown,Unknown", "a,b,Unknown,Unknown,Unknown", "--unlabeled=Unknown"),
        ("1,2,0,0,0", "1,2,0,0,0", "no row is left to label, and '0' fills 60%"),
        ("1,2,255,255,255", "1,2,255,255,255", "--unlabeled=255"),
        ("1,2,-100,", "1,2,-100,", "--unlabeled=-100"),
    ],
)
def test_spellings_of_labels(cells, classes, note):
    labels, notes = read_labels(cells.split(","), None)
    notes += advise_on_classes(labels)
    assert labels == classes.split(",")
    assert note in " ".join(notes) if note else not notes


def test_scores_give_their_one_label_and_several_are_refused():
    cells = ['{"a": 1.0, "b": 0.0}', '{"a": false, "b": true}', '{"a": 0, "b": 0}']
    assert read_labels(cells, None)[0] == ["a", "b", ""]
    assert read_labels(["[0, 10]", "(10, 20]"], None)[0] == ["[0, 10]", "(10, 20]"]
    for cell in ('["a", "b"]', "['a' 'b']", '{"choices": ["a", "b"]}'):
        with pytest.raises(InputError, match="several labels"):
            read_labels([cell, "[]"], None)


def test_a_second_files_numbers_join_the_classes_of_the_first():
    path = write("t.csv", BIRDS.replace({"kind": {"a": "007", "b": "2"}}).to_csv(index=False))
    got = read(path, labels=[write("more.csv", "row,kind\n2,7\n3,2.0\n")])
    assert got.labels[:4] == ["007", "2", "007", "2"]
    assert "'007', '7' are one class" in got.notes


def test_declared_classes_keep_their_spellings_apart():
    frame = BIRDS.assign(kind=np.resize(["CO", "Co", "None", "ni", "?"], 40))
    path = write("t.csv", frame.to_csv(index=False))
    got = read(path, classes=write("c.txt", "CO\nCo\nNi\nNone\n"))
    assert got.labels[:5] == ["CO", "Co", "None", "Ni", ""]
    with pytest.raises(InputError, match="'ni' is not among the --classes"):
        read(path, classes=write("c.txt", "CO\nCo\nNone\n"))


def test_joined_files_each_start_with_a_byte_order_mark():
    got = read(write("t.csv", BIRDS.to_csv(index=False).encode("utf-8-sig") * 2))
    assert (got.labels, list(got.cells)) == (KINDS * 2, list(BIRDS))


def as_label_studio(number, record):
    kind = record.pop("kind")
    result = {"from_name": "kind", "type": "choices", "value": {"choices": [kind]}}
    skipped = {"was_cancelled": True, "result": [result | {"value": {"choices": ["z"]}}]}
    annotations = [{"result": [result]}, {"result": [result]}, skipped] if kind else []
    return {"id": number, "data": record, "annotations": annotations}


def as_doccano(number, record):
    return {"id": number, **record, "kind": [record["kind"]] if record["kind"] else []}


def as_prodigy(number, record):
    answer = "accept" if record["kind"] else ["reject", "ignore"][number % 2]
    return record | {"kind": record["kind"] or "a", "answer": answer, "_task_hash": number**3}


@pytest.mark.filterwarnings("ignore:the column 'answer' is left out")
@pytest.mark.parametrize("export", [as_label_studio, as_doccano, as_prodigy])
def test_the_exports_of_labeling_tools(clean, export):
    records = [export(*pair) for pair in enumerate(BIRDS.to_dict("records"))]
    for text in (json.dumps(records, indent=1), "\n".join(map(json.dumps, records))):
        got = read(write("t.json", text))
        assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())


@pytest.mark.parametrize(
    ("labeled", "others"),
    [(["train"], ["test", "val"]), (["0", "1"], ["-1"]), (["1"], list("23456"))],
)
def test_a_column_that_marks_the_labeled_rows_is_left_out(clean, labeled, others):
    marks = np.where(BIRDS.kind != "", np.resize(labeled, 40), np.resize(others, 40))
    path = write("t.csv", BIRDS.assign(split=marks).to_csv(index=False))
    with pytest.warns(DagefastWarning, match="'split' is left out: it only tells the labeled"):
        assert read(path).x.tolist() == clean.x.tolist()
    assert read(path, kinds={"split": "category"}).kinds["split"] == "category"


@pytest.mark.parametrize(
    ("first", "is_kept"),
    [
        ("unknown,unknown,north,", True),
        ("broken,lost,,", True),
        ("mm,g,north,a", True),
        ("mm,g,,", False),
        ("(mm),[g],,", False),
        ("mm,,,", False),
    ],
)
def test_only_a_row_of_units_is_skipped_under_the_header(first, is_kept):
    header, rows = BIRDS.replace("4000", "NA").to_csv(index=False).split("\n", 1)
    got = read(write("t.csv", f"{header}\n{first}\n{rows}"))
    assert len(got.labels) == 40 + is_kept
    assert ("line 2 is skipped" in got.notes) != is_kept


def test_a_unit_on_some_cells_is_not_just_dropped():
    path = write("t.csv", "x,kind\n51k,a\n380,b\n1.5M,\n")
    with pytest.warns(DagefastWarning, match="thousands, millions"):
        assert read(path).x[:, 0].tolist() == [51_000, 380, 1_500_000]
    with pytest.warns(DagefastWarning, match="only some cells .* 'kg'"):
        read(write("t.csv", "x,kind\n5 kg,a\n380,b\n"))


def test_a_new_file_is_read_in_its_own_spelling(clean):
    german = BIRDS.assign(
        bill=BIRDS.bill.str.replace(".", ","), mass=BIRDS.mass.str[0] + "." + BIRDS.mass.str[1:]
    )
    path = write("de.csv", german.to_csv(sep=";", index=False))
    assert read_new(path, clean.encoder)[0].tolist() == clean.x.tolist()
    assert read_new("clean.csv", read(path).encoder)[0].tolist() == clean.x.tolist()
    path = write("de.csv", "bill;mass;site\n40;3.600;north\n")
    assert "--decimal" in read_new(path, clean.encoder)[1]
    assert read_new(path, clean.encoder, decimal=",")[0][0, 1] == 3600


def test_new_dates_are_read_in_their_own_order(monkeypatch):
    days = pd.to_datetime(["2024-11-06", "2024-01-02", "2024-08-20", "2024-07-05"])
    frame = pd.DataFrame({"day": days, "kind": list("abab")})
    fitted = read(write("iso.csv", frame.to_csv(index=False)))
    for form in ("%m/%d/%Y", "%d/%m/%Y"):
        path = write("new.csv", frame.to_csv(index=False, date_format=form))
        assert read_new(path, fitted.encoder)[0].tolist() == fitted.x.tolist()
    dagefast("train", "iso.csv", "--label", "kind", "--out", "run", *QUICK)
    predict = "predict", "run", write("short.csv", "day\n11/06/2024\n"), "--out", "p.csv"
    assert "--dates" in dagefast(*predict, status=2).stderr
    dagefast(*predict, "--dates", "mdy")
    want = load("run").predict_proba(frame[:1]).max()
    assert float(*column(Path("p.csv"), "label_confidence")) == pytest.approx(want, abs=1e-6)

    day_first = read(path).encoder
    assert "--dates" in read_new("short.csv", day_first)[1]
    monkeypatch.setattr(table, "_MAX_ROWS_IN_BATCH", 2)
    with pytest.raises(InputError, match="'day' changes its spelling"):
        read_new(write("us.csv", frame.to_csv(index=False, date_format="%m/%d/%Y")), day_first)


def test_a_workbook_that_is_saved_during_the_fit_keeps_its_rows_with_their_labels():
    BIRDS.to_excel("t.xlsx", index=False)

    @contextmanager
    def sort_and_save(title):
        BIRDS[::-1].to_excel("t.xlsx", index=False)
        yield lambda *_: None

    config = TrainConfig("t.xlsx", Path("run"), ReadOptions("kind"), time_limit=1e-9)
    train(config, Callbacks(progress=sort_and_save))
    written = pd.read_excel("run/predictions.xlsx", dtype=str, keep_default_na=False)
    assert written.iloc[:, :4].to_numpy().tolist() == BIRDS.to_numpy().tolist()


def test_a_workbooks_line_breaks_and_formulas():
    book = openpyxl.Workbook()
    for row in (["x", "remark", "kind"], [1, "two_x000D_\nlines", "a"], ["=A2+1", "=A2+2", "b"]):
        book.active.append(row)
    book.save("unsaved.xlsx")
    with zipfile.ZipFile("unsaved.xlsx") as source, zipfile.ZipFile("t.xlsx", "w") as saved:
        for name in source.namelist():
            content = source.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
            saved.writestr(name, content.replace(b"A2+1</f><v />", b"A2+1</f><v>2</v>"))
    got = read("t.xlsx")
    assert got.cells.to_numpy().tolist() == [["1", "two\nlines", "a"], ["2", "", "b"]]
    assert "1 formulas, from B3 on, have no saved value" in got.notes


def save_image(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


@pytest.mark.parametrize(
    "classes",
    [
        {"train/a": "a", "train/b": "b", "val/a": "a", "test": "", "unlabeled/x": ""},
        {"a": "a", "b": "b", "test": "", "_unlabeled": ""},
        {"car/red": "car", "train/fast": "train"},
    ],
)
def test_the_folders_of_splits_are_no_classes(classes):
    for folder in classes:
        save_image(f"images/{folder}/0.png", np.eye(4, dtype=np.uint8))
    got = read("images")
    assert dict(zip(got.cells.path.str.removesuffix("/0.png"), got.labels, strict=True)) == classes


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f4", 0, 1), ("f4", 500, 3560), ("i4", -1020, 1020), ("u2", 0, 4080), ("u2", 0, 255)],
)
def test_deep_images_share_one_range_which_the_model_keeps(dtype, low, high):
    pixels = np.array([[[0, 50], [100, 150]], [[60, 70], [200, 255]]])
    for name, image in zip("ab", pixels, strict=True):
        save_image(f"images/{name}/0.tif", (low + image * (high - low) / 255).astype(dtype))
    got = read("images")
    assert got.x[..., 0].tolist() == pixels.tolist()
    assert read_new("images/a", got.encoder)[0][..., 0].tolist() == pixels[:1].tolist()


@pytest.mark.parametrize("wrap", [bytes, lambda content: {"bytes": content, "path": None}])
def test_the_bytes_of_images_in_parquet_or_in_a_frame(wrap):
    pixels = np.random.default_rng(0).integers(256, size=(2, 4, 4), dtype=np.uint8)
    for row, image in enumerate(pixels):
        save_image(f"{row}.png", image)
    cells = [wrap(Path(f"{row}.png").read_bytes()) for row in (0, 1)]
    (frame := pd.DataFrame({"image": cells, "kind": ["a", "b"]})).to_parquet("t.parquet")
    got = read("t.parquet")
    assert got.x[..., 0].tolist() == pixels.tolist()
    assert got.encoder(frame, False, "").x.tolist() == got.x.tolist()


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: str(tuple(row.tolist())),
        lambda row: " ".join(map(str, row)),
        lambda row: ",".join(map(str, row)),
        lambda row: str(list(row.astype(np.float32))),
        lambda row: repr(row.astype(np.float32)),
    ],
)
def test_vectors_as_programs_print_them(spell):
    x = np.random.default_rng(0).integers(-99, 99, (40, 3)) / 4
    path = write("t.csv", BIRDS[["kind"]].assign(v=list(map(spell, x))).to_csv(index=False))
    assert read(path).x.tolist() == x.tolist()


def test_a_vector_that_is_cut_short_is_refused():
    cells = [str(np.arange(2000.0) + row) for row in range(40)]
    with pytest.raises(InputError, match=r"'v' are cut short by '\.\.\.'"):
        read(write("t.csv", BIRDS.assign(v=cells).to_csv(index=False)))


def test_a_cell_cannot_command_the_terminal_or_break_the_workbook():
    BIRDS.to_excel("t.xlsx", index=False)
    command = "train", "t.xlsx", "--label", "kind", "--out", "run", *QUICK
    edges = write("e.csv", "a,b\n0,x\x1b]0;title\x07\n")
    assert r"x\x1b]0;title\x07" in dagefast(*command, "--edges", edges, status=2).stderr
    dagefast(*command, "--labels", write("more.csv", "row,kind\n2,a\uffffb\n"))
    assert pd.read_excel("run/predictions.xlsx").predicted_label[2] == "a\ufffdb"
