"""Dask's collections and tables in parts, on this machine's threads."""

import shutil
from io import StringIO
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dagefast import AutoLabeler, InputError, cluster, load
from dagefast.io import run_folder
from dagefast.jobs import parts as job
from tests.command import dagefast, record
from tests.scale.parts import N, shrink_the_recipe, table, write_parts

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
FRAME, TRUTH = table()
TRAIN = "train", "parts", "--label", "kind", "--out", "run"


@pytest.fixture(autouse=True)
def large(monkeypatch, tmp_path):
    shrink_the_recipe(monkeypatch)
    monkeypatch.setattr(job, "_MAX_WHOLE_BYTES", 100_000)
    monkeypatch.chdir(tmp_path)


def labeled(folder="run/predictions"):
    return pd.concat(map(pd.read_parquet, sorted(Path(folder).iterdir())), ignore_index=True)


def files(folder="run"):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if path.name != ".dagefast.lock"}


def test_a_dask_frame_is_labeled_without_coming_to_the_driver(monkeypatch):
    frame, taken, take = dd.from_pandas(FRAME, 7), [], cluster.Partitions.take
    monkeypatch.setattr(
        cluster.Partitions,
        "take",
        lambda own, rows, *more: taken.append(len(rows)) or take(own, rows, *more),
    )
    x, is_given = frame.drop(columns="kind"), (FRAME.kind != "").to_numpy()
    model = AutoLabeler(random_state=0).fit(x, frame.kind)
    assert taken == [2400]
    accuracy = np.mean(model.transduction_ == TRUTH)
    assert accuracy > 0.85
    assert model.accuracy_ == pytest.approx(accuracy, abs=0.08)
    assert model.labeled_indices_.tolist() == np.flatnonzero(is_given).tolist()
    assert model.class_shares_.share.to_numpy() == pytest.approx(0.1, abs=0.03)
    assert not is_given[np.r_[model.suggest(30), model.audit_rows(500)]].any()
    assert model.suggest(30).max() > 4000

    lazy = model.predict(x)
    assert lazy.npartitions == 7
    assert (lazy.compute() == model.transduction_)[~is_given].mean() > 0.999
    pd.testing.assert_frame_equal(
        model.predict_proba(x[x.x0 > 0]).compute(),
        pd.DataFrame(model.predict_proba(FRAME), columns=model.classes_)[FRAME.x0 > 0],
        check_column_type=False,
    )
    model.save("m")
    np.testing.assert_array_equal(load("m").label_distributions_, model.label_distributions_)
    with pytest.raises(InputError, match="call fit"):
        model.update(FRAME.kind)


def test_arrays_in_any_chunks_give_the_same_labels():
    x, y = FRAME.filter(like="x").to_numpy(), pd.Index(list("abcdefghij")).get_indexer(FRAME.kind)
    groups = np.arange(N) // 2
    models = [
        AutoLabeler(random_state=0).fit(
            da.from_array(x, (2000, 5)), da.from_array(y, 777), da.from_array(groups, 999)
        ),
        AutoLabeler(random_state=0, n_jobs=3).fit(da.from_array(x, (4100, -1)), y, groups),
    ]
    np.testing.assert_array_equal(*(model.transduction_ for model in models))
    lazy = models[0].predict_proba(da.from_array(x, (2000, 5)))
    assert lazy.shape == (N, 10)
    np.testing.assert_allclose(lazy.compute(), models[0].predict_proba(x), atol=1e-6)
    assert (models[0].predict(da.from_array(x, 3000)).compute() == models[0].predict(x)).all()


def test_a_small_dask_frame_is_an_ordinary_fit():
    frame = FRAME[::20].assign(kind=np.where(np.arange(450) % 5, None, TRUTH[::20]))
    lazy = dd.from_pandas(frame, 3)
    model = AutoLabeler(random_state=0).fit(lazy.drop(columns="kind"), lazy.kind)
    want = AutoLabeler(random_state=0).fit(frame.drop(columns="kind"), frame.kind)
    np.testing.assert_array_equal(model.label_distributions_, want.label_distributions_)


def test_labels_that_do_not_pair_up_and_a_bad_partition_are_refused():
    frame = dd.from_pandas(FRAME, 4)
    x, model = frame.drop(columns="kind"), AutoLabeler(random_state=0)
    with pytest.raises(InputError, match="one index in two orders"):
        model.fit(x, frame.kind.map_partitions(lambda cells: cells[::-1], clear_divisions=True))
    with pytest.raises(InputError, match=r"X has 9000 rows, but y has \d+"):
        model.fit(x, frame.kind[frame.x0 > 0])
    with pytest.raises(InputError, match="a graph needs all rows"):
        model.fit(x, frame.kind, graph=np.eye(2))
    with pytest.raises(InputError, match=r"partition 3 of X: the column 'x1' holds infinity"):
        model.fit(x.assign(x1=x.x1.mask(x.x0 == FRAME.x0[8000], np.inf)), frame.kind)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_table_too_large_to_hold_gives_parts_in_its_order(suffix):
    write_parts(FRAME.assign(line=np.arange(N)), Path("parts"), suffix)
    assert "run/predictions," in dagefast(*TRAIN, "--runners-up", 1).stdout
    result = labeled()
    assert result.line.astype(int).tolist() == list(range(N))
    assert record(Path("run"))["columns"]["line"] == "identifier"
    assert np.mean(result.predicted_label == TRUTH) > 0.85
    assert (result.predicted_label == load("run").transduction_).all()
    assert ((result.label_status == "given") == (FRAME.kind != "")).all()
    assert record(Path("run"))["rows"] == result.label_status.value_counts().to_dict()
    html = Path("run/report.html").read_text()
    assert "9,000 rows in 10 classes" in html
    assert "A map of the rows" in html


@pytest.mark.parametrize("flags", [(), ("--id", "name")])
def test_suggestions_and_an_audit_go_round(flags, no_report):
    write_parts(FRAME.assign(name=[f"n{row}" for row in range(N)]), Path("parts"))
    dagefast(*TRAIN, *flags)
    asked = pd.read_csv(StringIO(dagefast("suggest", "run", "-n", 30).stdout), dtype=str)
    rows = asked.row.astype(int).to_numpy()
    assert asked.name.tolist() == [f"n{row}" for row in rows]
    asked.assign(kind=TRUTH[rows]).to_csv("more.csv", index=False)
    dagefast(*TRAIN, *flags, "--labels", "more.csv")
    result = labeled()
    assert (result.label_status == "given").sum() == 230
    assert (
        result.added_label[rows].tolist()
        == result.predicted_label[rows].tolist()
        == list(TRUTH[rows])
    )

    checked = pd.read_csv(StringIO(dagefast("audit", "run", "-n", 200).stdout), dtype=str)
    rows = checked.row.astype(int).to_numpy()
    checked.assign(kind=TRUTH[rows]).to_csv("checked.csv", index=False)
    dagefast("audit", "run", "--answers", "checked.csv", "--target", 0.85)
    audited, certified = labeled(), load("run").certificate_.rows
    assert np.flatnonzero(audited.label_status == "audited").tolist() == sorted(rows)
    assert np.flatnonzero(audited.label_certified).tolist() == certified.tolist()
    assert len(certified) > 4000
    pd.testing.assert_frame_equal(audited[[*FRAME, "added_label"]], result[[*FRAME, "added_label"]])

    asked.assign(kind="a", site="east").to_csv("wrong.csv", index=False)
    said = dagefast(*TRAIN, *flags, "--labels", "wrong.csv", status=2).stderr
    assert f"where the data's row {asked.row[0]} has" in said


def test_a_bad_part_is_named_and_the_earlier_run_stays_whole(no_report, monkeypatch):
    write_parts(FRAME, Path("parts"))
    dagefast(*TRAIN)
    before, good = files(), Path("parts/rows-8.parquet").read_bytes()
    Path("parts/rows-8.parquet").write_bytes(good[:-100])
    assert "rows-8.parquet is no Parquet file" in dagefast(*TRAIN, status=2).stderr
    write_parts(FRAME.assign(x1=FRAME.x1.mask(FRAME.index == 4501, np.inf)), Path("parts"))
    assert "rows-12.parquet: the column 'x1' holds infinity" in dagefast(*TRAIN, status=2).stderr

    def interrupt(path, frames):
        if path.name == "part-00003.parquet":
            raise KeyboardInterrupt
        write(path, frames)

    write = job.write_part
    write_parts(FRAME, Path("parts"))
    monkeypatch.setattr(job, "write_part", interrupt)
    dagefast(*TRAIN, "--seed", 1, status=1)
    assert files() == before


def test_one_form_of_the_predictions_replaces_the_other_and_nothing_else(no_report):
    write_parts(FRAME, Path("parts"))
    FRAME[::40].assign(kind=TRUTH[::40]).to_csv("small.csv", index=False)
    small = "train", "small.csv", "--label", "kind", "--out", "run"
    Path("run/predictions").mkdir(parents=True)
    Path("run/predictions/mine.txt").write_text("mine")
    dagefast(*small)
    assert Path("run/predictions/mine.txt").exists()
    assert "is kept as run/predictions.edited-1" in dagefast(*TRAIN).stderr
    assert Path("run/predictions.edited-1/mine.txt").read_text() == "mine"
    assert not Path("run/predictions.csv").exists()
    again = "train", "run/predictions", "--label", "kind", "--out", "run"
    assert "would overwrite the input" in dagefast(*again, status=2).stderr
    dagefast(*small)
    assert sorted(path.name for path in Path("run").glob("pred*")) == [
        "predictions.csv",
        "predictions.edited-1",
    ]


def test_a_kill_among_the_last_moves_is_finished_by_the_next_command(no_report):
    write_parts(FRAME, Path("parts"))
    dagefast(*TRAIN)
    dagefast(*TRAIN[:-1], "later", "--seed", 1)
    want = labeled("later/predictions")
    shutil.move("later", "run/.dagefast-complete")
    Path("run/predictions").rename("run/.dagefast-complete/.dagefast-replaced")
    dagefast("suggest", "run")
    pd.testing.assert_frame_equal(labeled(), want)
    assert run_folder.is_as_written(Path("run/predictions"))


def test_guesses_reach_all_rows_of_parts_and_of_a_dask_frame():
    rng = np.random.default_rng(1)
    guessed = np.where(rng.random(N) < 0.85, TRUTH, rng.permutation(TRUTH))
    frame = FRAME.assign(llm=np.where(np.arange(N) % 100, guessed, "Sorry"))
    write_parts(FRAME, Path("parts"))
    dagefast(*TRAIN)
    alone = np.mean(labeled().predicted_label == TRUTH)
    write_parts(frame, Path("parts"))
    assert "90 of the 9,000 guesses" in dagefast(*TRAIN, "--weak-label", "llm").stderr
    assert np.mean(labeled().predicted_label == TRUTH) > alone + 0.02
    assert len(pd.read_csv("run/label_issues.csv")) == record(Path("run"))["trust"]["label_issues"]

    lazy = dd.from_pandas(frame, 7)
    x = lazy.drop(columns=["kind", "llm"])
    for y, gain in ((lazy.kind, 0.02), (None, 0)):  # without any label, as good as the labels alone
        model = AutoLabeler(random_state=0).fit(x, y, weak_labels=lazy.llm)
        assert np.mean(model.transduction_ == TRUTH) > alone + gain
