"""Nothing is lost, and no two runs mix."""

import errno
import shutil
import signal
from pathlib import Path

import pytest

from dagefast.io import run_folder
from tests.command import QUICK, column, dagefast, record

pytestmark = pytest.mark.usefixtures("samples", "no_report")
RUN = Path("run")
TRAIN = ("train", "wine.csv", "--label", "cultivar", "--out", "run", *QUICK)

KILLED = """
import os, signal, sys
from pathlib import Path
from dagefast.io import run_folder
folder, moves, move = Path(sys.argv[1]), iter(range(int(sys.argv[2]), -1, -1)), Path.replace
Path.replace = lambda *paths: move(*paths) if next(moves) else os.kill(os.getpid(), signal.SIGKILL)
with run_folder.locked(folder), run_folder.staging(folder, {}) as draft:
    for name in ("predictions.csv", "model.dagefast", "report.html"):
        (draft / name).write_text("new")
"""


def contents():
    return {path.name: path.read_bytes() for path in RUN.iterdir() if path.name[0] != "."}


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt, 1)]
)
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_run_whole(monkeypatch, error, status):
    def fail(*_):
        raise error

    dagefast(*TRAIN)
    before = contents()
    monkeypatch.setattr("dagefast.report.page.render", fail)
    dagefast(*TRAIN, "--ignore", "hue", status=status)
    assert contents() == before
    assert not (RUN / ".dagefast-draft").exists()


@pytest.mark.parametrize("moves", [0, 2])
def test_after_a_kill_the_folder_holds_one_whole_run(python, moves):
    dagefast(*TRAIN)
    before = contents()
    assert python("-c", KILLED, RUN.resolve(), moves).returncode == -signal.SIGKILL
    run_folder.find_model(RUN)
    assert (contents() == before) == (moves == 0)
    assert record(RUN)["sha256"] == {
        n: run_folder.checksum(RUN / n) for n in contents() if n != "run.json"
    }


def test_a_second_run_is_refused_while_the_first_holds_the_folder():
    with run_folder.locked(RUN):
        assert "another run is writing" in dagefast(*TRAIN, status=2).stderr
    assert not contents()


def test_edited_predictions_are_kept_and_a_labels_file_is_never_overwritten():
    dagefast(*TRAIN)
    dagefast(*TRAIN)
    assert len(contents()) == 5
    (RUN / "predictions.csv").write_text("an hour's work")
    assert "has been edited" in dagefast("suggest", RUN).stderr
    assert (
        "overwrite the input"
        in dagefast(*TRAIN, "--labels", RUN / "predictions.csv", status=2).stderr
    )
    dagefast(*TRAIN)
    assert contents()["predictions.edited-1.csv"] == b"an hour's work"


def test_a_released_run_that_was_killed_among_its_moves_is_finished():
    dagefast(*TRAIN)
    before = contents()
    (RUN / ".complete").mkdir()
    for name in ("model.dagefast", "run.json"):
        shutil.move(RUN / name, RUN / ".complete")
    dagefast("suggest", RUN)
    assert (contents(), (RUN / ".complete").exists()) == (before, False)


def test_files_of_ones_own_are_set_aside_or_left_alone():
    replaced = [*run_folder.RESULTS, run_folder.CHECKPOINT]
    left = [".lock", ".draft/mine.txt", ".complete/run.json", ".complete/report.html"]
    for name in replaced + left:
        (RUN / name).parent.mkdir(exist_ok=True)
        (RUN / name).write_text(f'{{"mine": "{name}"}}')
    command = *TRAIN, "--method", "dage", "--set", "steps=2"
    said = dagefast(*command).stderr
    for name in replaced:
        copy = (RUN / name).with_stem(f"{Path(name).stem}.edited-1")
        assert (name in copy.read_text(), str(copy) in said) == (True, True)
    assert all(name in (RUN / name).read_text() for name in left)
    assert "is kept as" not in dagefast(*command).stderr


def test_predict_replaces_only_its_own_columns():
    def predict(*flags):
        return dagefast("predict", RUN, "unlabeled.csv", "--out", out, *flags).stderr

    dagefast(*TRAIN)
    (out := Path("new.csv")).write_text("my,own\n1,2\n")
    assert "kept as new.edited-1.csv" in predict("--runners-up", 1)
    assert Path("new.edited-1.csv").read_text() == "my,own\n1,2\n"
    assert "kept as" not in predict()
    out.write_text(out.read_text().replace("\n", ",seen\n"))
    assert "kept as new.edited-2.csv" in predict()
    assert column(Path("new.edited-2.csv"), "seen") == ["seen"] * 178


@pytest.mark.parametrize("name", ["added_label", "label_certified"])
def test_a_column_of_the_data_is_never_replaced_by_one_of_ours(name):
    Path("wine.csv").write_text(Path("wine.csv").read_text().replace("bottle", name))
    Path("more.csv").write_text("row,cultivar\n1,A\n")
    if name == "added_label":
        refused = dagefast(*TRAIN, "--labels", "more.csv", status=2)
    else:
        dagefast(*TRAIN)
        refused = dagefast("audit", RUN, status=2)
    assert f"the data has a column {name!r}" in refused.stderr


def test_what_a_killed_write_has_left_goes_with_the_next(python):
    script = """
import os, signal, sys
from pathlib import Path
from dagefast.utils.system import replacing
with replacing(Path(sys.argv[1])) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    dagefast(*TRAIN)
    python("-c", script, Path("new.csv").resolve())
    Path(".new.csv.mine.part").touch()
    assert len(list(Path().glob(".*.part"))) == 2
    dagefast("predict", RUN, "unlabeled.csv", "--out", "new.csv")
    assert list(Path().glob(".*.part")) == [Path(".new.csv.mine.part")]
