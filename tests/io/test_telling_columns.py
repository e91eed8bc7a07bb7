"""A column that tells the class is learned from, however it is spelled or laid out."""

import json
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

from dagefast import AutoLabeler, DagefastWarning, InputError
from tests.io.reading import read, read_new, write
from tests.samples import hide_labels

RNG = np.random.default_rng(0)
TRUTH = np.arange(120) % 3
NAMES = np.array(["pine", "oak", "elm"])
KINDS = np.where(np.arange(120) < 21, NAMES[TRUTH], "").tolist()
SIZES = (5 * TRUTH + RNG.normal(size=120)).round(2)
TABLE = pd.DataFrame({"size": SIZES, "age": RNG.normal(size=120).round(2), "kind": KINDS})
SERIALS = RNG.permutation(900_000)[:120] + 100_000


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return read(write("clean.csv", TABLE.to_csv(index=False)))


def with_column(cells):
    return read(write("t.csv", TABLE.assign(size=list(cells)).to_csv(index=False)))


def accuracy(cells):
    frame = pd.DataFrame({"telling": list(cells), "age": TABLE.age})
    model = AutoLabeler(random_state=0).fit(frame, hide_labels(TRUTH, 7))
    assert np.mean(model.predict(frame[::-1]) == model.transduction_[::-1]) > 0.95
    return np.mean(model.transduction_ == TRUTH)


@pytest.mark.parametrize(
    "rows",
    [
        ['"How large?",How old?,Which tree?', ",".join(['"{""ImportId"":""QID1""}"'] * 3)],
        ["How large?,How old?,Which tree?"],
        ["Open-Ended Response,Response,"],
        [",,Response"],
    ],
)
def test_a_surveys_further_header_rows_are_skipped(clean, rows):
    header, body = TABLE.to_csv(index=False).split("\n", 1)
    got = read(write("t.csv", "\n".join([header, *rows, body])))
    assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())
    assert got.notes.count("is skipped") == len(rows)


def test_a_header_of_merged_cells(clean):
    book = openpyxl.Workbook()
    for row in (["tree", None, "kind"], ["size", "age"], *TABLE.to_numpy().tolist()):
        book.active.append(row)
    for cells in ("A1:B1", "C1:C2"):
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    got = read("t.xlsx")
    assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())


def test_a_merged_cell_holds_for_all_its_rows():
    new, old = openpyxl.Workbook(), xlwt.Workbook()
    sheet = old.add_sheet("s")
    for line, row in enumerate([[None, "age", "kind"], *TABLE.to_numpy().tolist()]):
        new.active.append(["plot" if line == 0 else None, *row[1:]])
        for column, value in enumerate(["plot", *row[1:]]):
            if column or line == 0:
                sheet.write(line, column, value)
    for first, last, plot in ((1, 50, "north"), (51, 119, "south")):
        new.active.cell(first + 1, 1, plot)
        new.active.merge_cells(f"A{first + 1}:A{last + 1}")
        sheet.write_merge(first, last, 0, 0, plot)
    new.save("t.xlsx")
    old.save("t.xls")
    for name in ("t.xlsx", "t.xls"):
        assert read(name).cells["plot"].tolist() == ["north"] * 50 + ["south"] * 69 + [""]


@pytest.mark.parametrize(
    ("gain", "loss"),
    [
        ("{}", "{}-"),
        ("${}", "$({})"),
        ("${}", "(${})"),
        ("{} €", "({}) €"),
        ("{}", "{} DR"),
        ("{} CR", "{} DR"),
        ("£{}Cr", "£{}Dr"),
    ],
)
def test_an_accountants_signs(gain, loss):
    amounts = SIZES * 500 - 1000.5
    got = with_column((gain if v > 0 else loss).format(f"{abs(v):,.2f}") for v in amounts)
    np.testing.assert_allclose(got.x[:, 0], amounts)


@pytest.mark.parametrize("error", ["#DIV/0!", "#NAME?", "#VALUE!", "#WERT!", "Err:502", "n.d."])
def test_a_spreadsheets_errors_are_missing_however_many(error):
    is_error = np.arange(120) % 5 > 1
    got = with_column(np.where(is_error, error, SIZES.astype(str)))
    np.testing.assert_array_equal(got.x[:, 0], np.where(is_error, np.nan, SIZES))
    assert "72 of its cells do not" in got.notes
    days = np.datetime64("2024-01-01") + np.arange(120)
    assert with_column(np.where(is_error, error, days.astype(str))).kinds["size"] == "date"


def test_a_limit_of_detection_stands_for_its_value():
    got = with_column("<0.5" if size < 0.5 else size for size in SIZES)
    assert got.x[:, 0].tolist() == SIZES.clip(0.5).tolist()


@pytest.mark.parametrize(
    "spell",
    [
        lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}",
        lambda s: f"{s // 3600}h {s // 60 % 60}m {s % 60}s",
        lambda s: str(pd.Timedelta(seconds=s)),
        lambda s: str(pd.Timedelta(seconds=s).to_pytimedelta()),
        lambda s: pd.Timedelta(seconds=s).isoformat(),
    ],
)
def test_durations_are_seconds_in_any_format(spell):
    got = with_column(map(spell, SERIALS.tolist()))
    assert got.x[:, 0].tolist() == SERIALS.tolist()
    TABLE.assign(size=pd.to_timedelta(SERIALS, "s")).to_parquet("t.parquet")
    assert read("t.parquet").x.tolist() == got.x.tolist()
    assert read_new("t.parquet", got.encoder)[0].tolist() == got.x.tolist()


@pytest.mark.parametrize(
    "form",
    [
        "%d/%b/%y %I:%M %p",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%Y年%m月%d日",
        "%Y년 %m월 %d일 %H:%M",
        "%Y.%m.%d.",
        "%Y. %m. %d.",
        "%d%b%Y",
        "%d%b%Y:%H:%M:%S",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%A, %B %d, %Y at %I:%M %p",
        "%m/%d/%Y %H:%M:%S.%f",
    ],
)
def test_dates_as_other_programs_and_countries_write_them(form):
    moments = pd.to_datetime(1.6e9 + 97.25 * SERIALS, unit="s").round("ms")
    cells = [moment.strftime(form) for moment in moments]
    got, want = with_column(cells), pd.to_datetime(cells, format=form, utc=True)
    assert got.kinds["size"] == "date"
    assert got.x[:, 0].tolist() == pytest.approx([each.timestamp() for each in want], abs=1e-3)


@pytest.mark.parametrize("cycle", ["hour", "weekday"])
def test_the_hour_and_the_day_of_the_week_count(cycle):
    days = 7 * RNG.integers(100, size=120) + (3 * TRUTH if cycle == "weekday" else SERIALS % 7)
    hours = 8 * TRUTH + SERIALS % 5 if cycle == "hour" else SERIALS % 24
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(24 * days + hours, "h")
    assert accuracy(moments) > 0.9
    got = with_column(moments)
    assert got.encoder.feature_names[:3] == ["size", "size: hour", "size: weekday"]
    assert (got.x[:, 1:3] + np.array([12, 3])).tolist() == np.c_[hours, days % 7].tolist()


TOOLS = ["Git", "Vim", "Make", "Perl", "Lua", "Tcl", "Awk", "Sed"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda name, n: f"https://trees.example/{name}/leaf-{n}",
        lambda name, n: f"{name.upper()}CO*SALE{n}",
        lambda name, n: f"{name[0].upper()}{n}",
        lambda name, n: f"get{name.title()}Leaf{n}",
        lambda name, n: ";".join(sorted([name, *(t for i, t in enumerate(TOOLS) if n >> i & 1)])),
        lambda name, n: "".join(chr(97 + int(digit)) for digit in str(n)[:3]) + name + "wood",
    ],
)
def test_the_parts_of_cells_that_never_repeat(spell):
    cells = list(map(spell, NAMES[TRUTH], SERIALS.tolist()))
    assert with_column(cells).kinds["size"] == "parts"
    assert accuracy(cells) > 0.9


@pytest.mark.parametrize(
    "spell",
    [
        "T-{}".format,
        lambda n: uuid.uuid5(uuid.NAMESPACE_URL, str(n)),
        lambda n: uuid.uuid5(uuid.NAMESPACE_URL, str(n)).hex,
    ],
)
def test_serial_numbers_and_hashes_are_identifiers_and_the_note_names_the_flag(spell):
    got = with_column(map(spell, SERIALS))
    assert got.kinds["size"] == "identifier"
    assert "--kind" in got.notes


def test_parts_that_say_nothing_leave_the_table_as_it_was(clean):
    mails = [f"user{n}@{('one', 'two')[row // 3 % 2]}.example" for row, n in enumerate(SERIALS)]
    with pytest.warns(DagefastWarning, match="'mail' is left out.*=parts"):
        got = read(write("t.csv", TABLE.assign(mail=mails).to_csv(index=False)))
    assert got.x.tolist() == clean.x.tolist()


RECORDS = [
    {"tree": {"size": size, "more": {"age": age}}, "meta": {"kind": kind or None}}
    for size, age, kind in TABLE.to_numpy().tolist()
]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet", "t.csv"])
def test_a_nested_records_keys_are_columns(clean, name):
    write("t.jsonl", "\n".join(map(json.dumps, RECORDS)))
    pd.DataFrame(RECORDS).to_parquet("t.parquet")
    pd.DataFrame(RECORDS).map(json.dumps).to_csv("t.csv", index=False)
    got = read(name, "meta.kind")
    assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())
    assert got.encoder.feature_names == ["tree.size", "tree.more.age"]
    assert read(name, "meta.kind", ignore=["tree.size"]).kinds == {"tree.more.age": "number"}
    assert read_new("t.jsonl", got.encoder)[0].tolist() == clean.x.tolist()
    sparse = write("new.jsonl", '{"tree": {"size": 2}}\n')
    np.testing.assert_array_equal(read_new(sparse, got.encoder)[0], [[2, np.nan]])
    with pytest.raises(InputError, match=r"named 'meta\.knd'"):
        read(name, "meta.knd")


def test_nested_records_in_python():
    records = [{"tree": record["tree"]} for record in RECORDS]
    model = AutoLabeler(random_state=0).fit(records, KINDS)
    assert model.feature_weight_names_ == ["tree.size", "tree.more.age"]
    assert model.predict({"tree": {"size": 10.0, "more": {"age": 0}}}).tolist() == ["elm"]


def as_argilla(fields, kind):
    given = [{"value": kind, "user_id": user} for user in "uv"] if kind else []
    discarded = [{"value": "ash", "status": "discarded"}]
    responses, guess = {"kind": given + discarded}, {"kind": {"value": "ash"}}
    return {"fields": fields, "responses": responses, "suggestions": guess}


def as_taxonomy(fields, kind):
    result = {"from_name": "kind", "value": {"taxonomy": [["tree", kind]]}}
    return {"data": fields, "annotations": [{"result": [result]}] if kind else []}


@pytest.mark.parametrize("export", [as_argilla, as_taxonomy])
def test_argillas_responses_and_a_taxonomy_are_labels(clean, export):
    records = list(map(export, TABLE[["size", "age"]].to_dict("records"), KINDS))
    got = read(write("t.json", json.dumps(records)))
    assert (got.labels, got.x.tolist()) == (KINDS, clean.x.tolist())


def test_a_taxonomys_leaves_of_one_name_stay_apart():
    tasks = [as_taxonomy({"x": x}, kind) for x, kind in enumerate(["other", "oak", "other"])]
    tasks[2]["annotations"][0]["result"][0]["value"]["taxonomy"][0][0] = "shrub"
    assert read(write("t.json", json.dumps(tasks))).labels == ["tree/other", "oak", "shrub/other"]


def test_labels_that_agree_are_one():
    TABLE.assign(kind=[[kind, kind] if kind else None for kind in KINDS]).to_parquet("t.parquet")
    assert read("t.parquet").labels == KINDS


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("names", [["size", "kind"], list(TABLE)])
def test_rows_that_end_before_their_empty_label(delimiter, names):
    lines = TABLE[names].to_csv(index=False, sep=delimiter).replace(f"{delimiter}\n", "\n")
    got = read(write("t.csv", lines))
    assert (got.labels, got.x[:, 0].tolist()) == (KINDS, SIZES.tolist())
    assert "missing last cells are read as empty in 99 rows, from line 23" in got.notes


def test_a_row_that_lacks_a_cell_in_its_middle_is_refused():
    with pytest.raises(InputError, match=r"line 122 of t\.csv has 2 cells"):
        read(write("t.csv", TABLE.to_csv(index=False) + "1.5,oak\n"))


@pytest.mark.parametrize("line", ['{}, "{}", {}\n', '{},"{}",{}\n'])
def test_quotes_after_a_space_and_after_a_backslash(line):
    texts = ["tall, old"] * 119 + ["young" if " " in line else 'the "old" one, maybe']
    rows = [("size", "text", "kind"), *zip(SIZES, texts, KINDS, strict=True)]
    got = read(
        write("t.csv", "".join(line.format(a, b.replace('"', '\\"'), c) for a, b, c in rows))
    )
    assert (got.labels, got.cells.text.tolist()) == (KINDS, texts)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["сосна", "берёза", "липа"]),
        ("cp1250", ["modřín", "bříza", "třešeň"]),
        ("cp949", ["소나무", "참나무", "느티나무"]),
        ("shift_jis", ["さくら", "松の木", "ケヤキ"]),
        ("gbk", ["松树", "橡树", "榆树"]),
        ("cp1252", ["pin", "chêne", "mélèze"]),
        ("cp1252", ["Föhre", "Eiche", "Ulme"]),
        ("cp1252", ["pino", "castaño", "olmo"]),
        ("cp1252", ["£5", "Genève", "“elm”"]),
    ],
)
def test_the_letters_of_older_encodings(encoding, names):
    table = TABLE.replace(dict(zip(NAMES, names, strict=True)))
    got = read(write("t.csv", table.to_csv(index=False).encode(encoding)))
    assert got.labels == table.kind.tolist()
    assert "--encoding" in got.notes


def test_a_text_that_starts_with_a_space_keeps_it():
    table = TABLE.assign(text=[" tall, old", " young"] * 60)[["kind", "text"]]
    assert (
        read(write("t.csv", table.to_csv(index=False))).cells.text.tolist() == table.text.tolist()
    )
