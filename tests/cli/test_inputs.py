"""Arrays, images, texts and graphs through the command, and the loop of labeling."""

import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse as sp
from PIL import Image
from scipy.io import savemat

from dagefast import AutoLabeler, load
from dagefast.encode import embedder, image_files, networks
from dagefast.io import table
from dagefast.io.edges import read_edges
from dagefast.io.keys import RowKeys
from tests.command import QUICK, column, dagefast, read, record

pytestmark = pytest.mark.usefixtures("samples", "no_report")
WINE = "wine.csv", "--label", "cultivar"
WRITTEN = Path("run/predictions.csv")


def train(*arguments, status=0):
    return dagefast("train", "--out", "run", *QUICK, *arguments, status=status)


def test_every_array_format_gives_the_same_labels():
    x, y = np.load("x.npy"), np.load("y.npy")
    savemat("d.mat", {"fea": sp.csc_array(x), "gnd": y[:, None]})
    sp.save_npz("s.npz", sp.coo_array(x))
    np.savez("odd.npz", first=x, second=x + 1, answers=y)
    Path("y.txt").write_text("".join(f"{v}\n" if v >= 0 else "\n" for v in y))
    train("digits.npz")
    want = read(WRITTEN)
    for arguments in (
        ["d.mat"],
        ["digits.svm"],
        ["x.npy", "--labels", "y.txt"],
        ["s.npz", "--labels", "y.npy"],
        ["odd.npz", "--features", "first"],
    ):
        train(*arguments)
        assert [row[:3] for row in read(WRITTEN)] == [row[:3] for row in want]
    np.save("pickled.npy", y.astype(object))
    np.save("short.npy", y[:9])
    for message, *arguments in (
        ("--features", "odd.npz"),
        ("--labels", "x.npy"),
        ("pickled objects", "x.npy", "--labels", "pickled.npy"),
        ("150 rows", "x.npy", "--labels", "short.npy"),
    ):
        assert message in train(*arguments, status=2).stderr


def test_predict_streams_and_agrees_with_load(monkeypatch):
    train(*WINE)
    frame = pd.read_csv("unlabeled.csv").iloc[:, ::-1]
    frame.to_csv("new.csv", sep=";", decimal=",", index=False)
    monkeypatch.setattr(table, "_MAX_ROWS_IN_BATCH", 50)
    dagefast(
        "predict", "run", "new.csv", "--out", "p.csv", "--min-confidence", 0.9, "--runners-up", 1
    )
    got = pd.read_csv("p.csv")
    proba = np.sort(load("run/model.dagefast").predict_proba(frame))
    np.testing.assert_allclose(
        got[["runner_up_1_confidence", "label_confidence"]], proba[:, 1:], atol=1e-6
    )
    assert got.bottle.tolist() == frame.bottle.tolist()
    assert set(got.label_status[got.label_confidence < 0.9]) == {"review"}
    assert "predicted" in set(got.label_status)
    before = Path("p.csv").read_bytes()
    Path("new.csv").write_text(Path("new.csv").read_text() + "1;2\n")
    assert "line 180" in dagefast("predict", "run", "new.csv", "--out", "p.csv", status=2).stderr
    assert Path("p.csv").read_bytes() == before
    for out in ("new.csv", "run/model.dagefast", WRITTEN):
        assert (
            "another --out" in dagefast("predict", "run", "new.csv", "--out", out, status=2).stderr
        )


def test_the_loop_loses_no_label_and_learns_from_none_of_our_columns():
    train(*WINE, "--runners-up", 1)
    features, asked = record(Path("run"))["columns"], dagefast("suggest", "run", "-n", 5).stdout
    todo = pd.read_csv(io.StringIO(asked))
    assert todo.bottle.tolist() == [f"B{row:03}" for row in todo.row]
    assert todo.cultivar.isna().all()
    todo.assign(cultivar=["a", "B", None, "D", "D"])[::-1].to_csv("todo.csv", index=False)
    train(*WINE, "--labels", "todo.csv")
    assert column(WRITTEN, "cultivar") == column(Path("wine.csv"), "cultivar")
    labels = column(WRITTEN, "predicted_label")
    assert [labels[row] for row in todo.row[[0, 1, 3]]] == ["A", "B", "D"]
    assert record(Path("run"))["rows"]["given"] == 15 + 4
    dagefast("train", WRITTEN, "--label", "cultivar", "--out", "again", *QUICK)
    assert read(Path("again/predictions.csv")) == read(WRITTEN)
    assert record(Path("again"))["columns"] == features


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("bottle,cultivar\nB999,A\n", "labels 'B999', which is no row"),
        ("bottle,cultivar\nB001,A\nB001,B\n", "two different labels"),
        ("name,cultivar\nB001,A\n", "no column of more.csv is named 'bottle'"),
    ],
)
def test_a_second_file_that_does_not_fit_is_refused(content, message):
    Path("more.csv").write_text(content)
    assert message in train(*WINE, "--id", "bottle", "--labels", "more.csv", status=2).stderr


def test_a_workbook_comes_back_as_one_with_its_types():
    train("wine.xlsx", "--label", "cultivar")
    rows = list(openpyxl.load_workbook("run/predictions.xlsx")["2024"].values)
    assert [row[:-3] for row in rows] == [
        tuple(c or None for c in r) for r in openpyxl.load_workbook("wine.xlsx").active.values
    ]
    assert rows[1][-3:] == ("A", 1, "given")
    train(*WINE)
    assert not Path("run/predictions.xlsx").exists()


def test_a_workbooks_new_label_column_may_be_named_like_a_confidence():
    name = "taster_confidence"
    pd.read_csv("answers.csv").rename(columns={"cultivar": name}).to_csv("more.csv", index=False)
    labels = "--labels", "more.csv", "--label", name, "--id", "bottle"
    train("wine.xlsx", *labels, "--ignore", "cultivar", "--runners-up", 1)
    header, first, *_ = openpyxl.load_workbook("run/predictions.xlsx").active.values
    row = dict(zip(header, first, strict=True))
    assert (row[name], row["label_confidence"], row["runner_up_1_confidence"]) == ("A", 1, 0)


def test_a_text_that_says_nothing_of_the_labels_is_left_out_unless_it_is_asked_for():
    frame, words = pd.read_csv("wine.csv"), np.random.default_rng(0).integers(30, size=(178, 2))
    frame["taster"] = [f"first{a} last{b}" for a, b in words]
    frame["remark"] = [f"like{np.digitize(row, [59, 130])} no {row}" for row in frame.index]
    frame.to_csv("w.csv", index=False)
    for flags, kind in (((), "idle"), (("--kind", "taster=text"), "text")):
        train("w.csv", "--label", "cultivar", *flags)
        assert list(record(Path("run"))["columns"].values())[-2:] == [kind, "text"]


def test_a_column_that_copies_the_label_is_flagged_or_left_out():
    frame = pd.read_csv("wine.csv")
    frame.assign(copy=frame.cultivar, code=np.digitize(frame.index, [59, 130])).to_csv(
        "w.csv", index=False
    )
    output = train("w.csv", "--label", "cultivar").stderr
    assert "'copy' is left out" in output
    assert "'code' gives the label away" in output


@pytest.mark.parametrize(
    "content",
    [
        "source,target,weight\n0,1,2\n1,2,\n",
        "# edges\n0 1 2\n1 2\n",
        "0;1;2\n1;2;1\n",
        "from,to\n0,1\n1,2\n0,1\n",
    ],
)
def test_edges_in_their_usual_forms(content):
    Path("e.txt").write_text(content)
    graph = read_edges(Path("e.txt"), RowKeys(pd.DataFrame(index=range(3))), [])
    assert graph.toarray().tolist() == [[0, 2, 0], [0, 0, 1], [0, 0, 0]]


def test_edges_label_nodes_that_have_no_features_and_a_bad_one_is_named():
    people = "people.csv", "--label", "team", "--id", "name", "--ignore", "age", "--edges"
    output = dagefast(
        "train", *people, "links.csv", "--out", "run", "--method", "dage", "--set", "steps=100"
    )
    assert "made symmetric" in output.stderr
    assert column(WRITTEN, "predicted_label") == ["red", "blue"] * 30
    for edge, problem in (("p1,p99,1", "does not exist"), ("p1,p2,-1", "negative")):
        Path("bad.csv").write_text(f"source,target,weight\n{edge}\n")
        assert re.search(
            rf"edge \({edge.replace(',', ', ')}\).*{problem}",
            train(*people, "bad.csv", status=2).stderr,
        )


def test_predict_blends_along_the_edges_between_new_rows(monkeypatch):
    linked = "people.csv", "--id", "name", "--edges", "links.csv"
    train(*linked, "--label", "team", "--method", "dage", "--set", "steps=20")
    monkeypatch.setattr(table, "_MAX_ROWS_IN_BATCH", 7)  # edges cross the parts
    frame, model = pd.read_csv("people.csv")[::-1], load("run")
    frame.to_csv("people.csv", index=False)
    dagefast("predict", "run", *linked, "--out", "p.csv")
    graph = read_edges(Path("links.csv"), RowKeys(frame[["name"]], "name"), [])
    with pytest.warns(UserWarning, match="made symmetric"):
        want = model.predict_proba(frame, graph).max(axis=1)
    np.testing.assert_allclose(pd.read_csv("p.csv").label_confidence, want, atol=1e-6)
    assert not np.allclose(model.predict_proba(frame).max(axis=1), want, atol=1e-4)
    assert (
        "another --out"
        in dagefast("predict", "run", *linked, "--out", "links.csv", status=2).stderr
    )
    train("people.csv", "--label", "team", "--method", "pglearn")
    assert (
        "takes no edges" in dagefast("predict", "run", *linked, "--out", "p.csv", status=2).stderr
    )


@pytest.mark.parametrize("method", [["pglearn"], ["dage", "--set", "steps=100"]])
def test_suggest_asks_for_doubtful_rows_after_any_method(method):
    dagefast("train", *WINE, "--out", "run", "--method", *method)
    asked = pd.read_csv(io.StringIO(dagefast("suggest", "run", "-n", 8).stdout))
    rows = pd.read_csv(WRITTEN).query("label_status != 'given'")
    assert asked.row.nunique() == 8
    assert rows.label_confidence[asked.row].mean() < rows.label_confidence.mean()
    assert len(dagefast("suggest", "run", "-n", 999).stdout.splitlines()) == 1 + len(rows)


def test_images_are_made_upright_and_opaque(monkeypatch):
    upright = np.uint8(np.arange(6).reshape(2, 3) * 40)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("turned.png", exif=exif)
    Image.fromarray(np.uint16(upright) << 8).save("deep.png")
    Image.new("RGBA", (9, 5)).save("clear.png")
    for name, want in (("turned", upright), ("deep", upright), ("clear", 255)):
        assert (image_files.read_pixels(f"{name}.png", (2, 3, 3))[:, :, 1] == want).all()
    monkeypatch.setattr(image_files, "MAX_PIXELS", 44)
    with pytest.raises(image_files.UnreadableImageError, match="limit of 44 pixels"):
        image_files.read_pixels("clear.png", (2, 3, 3))


def test_an_unreadable_image_is_reported_and_keeps_its_row():
    Path("pictures/broken.jpg").write_text("no image")
    assert "broken.jpg: it is no image" in train("pictures").stderr
    rows = read(WRITTEN)
    assert (len(rows), rows[1][0], rows[1][-2:]) == (32, "broken.jpg", ["0.333333", "unreached"])
    pd.read_csv(WRITTEN).iloc[:, :2].to_csv("pictures/list.csv", index=False)
    train("pictures/list.csv", "--label", "label")
    assert read(WRITTEN) == rows
    dagefast("train", WRITTEN, "--label", "label", "--out", "again", *QUICK)
    assert read(Path("again/predictions.csv")) == rows


def test_an_interrupted_embedding_redoes_nothing_and_the_model_names_its_encoder(
    tiny_model, monkeypatch
):
    texts, embed, seen = (
        [f"my card {row} app" for row in range(150)],
        networks.TextNetwork.embed,
        [],
    )

    def counting(self, batch):
        if len(seen) == 64 and len(batch) > 1 and not Path("interrupted").exists():
            Path("interrupted").touch()
            raise KeyboardInterrupt
        seen.extend(text for text in batch if text in texts)
        return embed(self, batch)

    monkeypatch.setattr(networks.TextNetwork, "embed", counting)
    with pytest.raises(KeyboardInterrupt):
        AutoLabeler(embed=tiny_model).suggest(1, texts)
    AutoLabeler(embed=tiny_model).suggest(1, texts + texts)
    assert sorted(seen) == sorted(texts)

    train("questions.csv", "--label", "topic", "--embed", tiny_model)
    assert record(Path("run"))["pretrained"]["revision"].startswith("sha256:")
    embedder.load_network.cache_clear()
    Path(tiny_model).rename("moved")
    with pytest.raises(ValueError, match="gone or has changed"):
        load("run").predict(["an unseen card"])
    assert load("run", embed="moved").predict(["an unseen card"]).shape == (1,)
    assert "nothing to embed" in train(*WINE, "--embed", "moved", status=2).stderr
    assert "embeds texts" in train("pictures", "--embed", "moved", status=2).stderr


def test_a_pretrained_models_own_code_is_never_run():
    Path("model").mkdir()
    Path("model/own.py").write_text("open('ran', 'w').close()")
    Path("model/config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}'
    )
    assert (
        "no code of its own"
        in train("questions.csv", "--label", "topic", "--embed", "model", status=2).stderr
    )
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "label", "least"), [("penguins_raw", "Species", 0.95), ("adult", "gtlt", 0.75)]
)
def test_real_tables_work_as_they_are(data, name, label, least):
    frame = pd.read_csv(data(f"tables/{name}.csv"), dtype=str, keep_default_na=False)[:1500]
    frame.assign(**{label: frame[label][::10]}).to_csv("real.csv", index=False)
    train("real.csv", "--label", label)
    assert np.mean(column(WRITTEN, "predicted_label") == frame[label].str.strip()) > least
