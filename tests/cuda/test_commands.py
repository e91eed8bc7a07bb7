"""The commands for a GPU machine."""

import io
import json
import os
import signal
import sys
import tarfile

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file

from bench.gpu import __main__ as driver
from bench.gpu import cifar10
from dagefast.dage.trainer import Trainer
from tests.command import record
from tests.samples import digits


def test_a_part_that_fails_or_hangs_hides_no_other(tmp_path, monkeypatch):
    scripts = {"memcheck": "raise SystemExit('a fault')", "racecheck": "while True: pass"}
    tests = {name: (sys.executable, "-c", scripts.get(name, "")) for name in driver.TESTS}
    monkeypatch.setattr(driver, "TESTS", tests)
    monkeypatch.setattr(driver, "_MOST_SECONDS_OF_TESTS", 3)
    done = CliRunner().invoke(driver.main, ["--device=cpu", f"--out={tmp_path}", *tests])
    cells = [line.split(" | ") for line in (tmp_path / "results.md").read_text().splitlines()[2:]]
    assert {name[2:]: outcome.split(":")[0] for name, outcome, *_ in cells} == {
        "operator-tests": "passed",
        "cuda-tests": "passed",
        "memcheck": "**failed**",
        "racecheck": "**ran out of time**",
    }
    assert done.exit_code == 1
    assert "a fault" in (tmp_path / "memcheck.log").read_text()


@pytest.fixture
def archive(tmp_path):
    rng = np.random.default_rng(0)
    with tarfile.open(tmp_path / "images.tar.gz", "w:gz") as file:
        for at in rng.permutation(24):
            content = io.BytesIO()
            Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8)).save(content, "JPEG")
            member = tarfile.TarInfo(f"all/{'train' if at < 8 else 'test'}/{'ab'[at % 2]}/{at}.jpg")
            member.size = content.tell()
            file.addfile(member, io.BytesIO(content.getvalue()))
    return tmp_path / "images.tar.gz"


def piece(archive, out, *options):
    fixed = "--device=cpu", "--labels=4", "--seeds=1", "--epochs=4", "--minutes=1000"
    return CliRunner().invoke(cifar10.main, [str(archive), f"--out={out}", *fixed, *options])


def test_cifar10_in_pieces_ends_as_in_one(archive, tmp_path, monkeypatch):
    monkeypatch.setattr("dagefast.dage.trainer._BATCH_NORM_BATCHES_AT_END", 1)  # they take seconds
    assert "1 of 1 runs have ended. All" in piece(archive, tmp_path / "whole").output
    steps = []
    train_step = Trainer.train_step

    def until_time_is_up(trainer):
        steps.append(trainer.step)
        train_step(trainer)
        if trainer.step == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Trainer, "train_step", until_time_is_up)
    for options, ended in ((["--minutes=0"], 0), ([], 0), ([], 1), ([], 1)):
        assert f"{ended} of 1 runs have ended" in piece(archive, tmp_path / "cut", *options).output
    assert steps == [0, 1, 2, 3]
    whole, cut = (load_file(next(tmp_path.glob(f"{n}/*.checkpoint"))) for n in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)
    whole, cut = (next(tmp_path.glob(f"{n}/*.json")).read_text() for n in ("whole", "cut"))
    assert json.loads(whole) == json.loads(cut)
    assert set(json.loads(cut)) == {"labels", "epochs", "seed", "teacher", "student"}


def test_a_damaged_archive_is_named(archive, tmp_path):
    archive.write_bytes(archive.read_bytes()[:3000])
    done = piece(archive, tmp_path / "out")
    assert (done.exit_code, f"cannot read {archive}" in done.output) == (1, True)


# A GPU machine may have only the packages of numerical work.
WITHOUT_READERS = """
import sys

class Refusing:
    def find_spec(name, path, target=None):
        if name in ("arff", "chardet", "openpyxl", "platformdirs", "pooch", "xopen"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Refusing)
from dagefast.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("device", ["cpu", *["gpu"] * torch.cuda.is_available()])
def test_a_whole_command_needs_no_package_for_other_formats(python, tmp_path, device):
    x, truth, y = digits(600)
    guesses = np.where(np.arange(600) % 5, truth, truth[::-1])
    table = pd.DataFrame(x).add_prefix("x").assign(label=y, guess=guesses)
    table.to_parquet(data := tmp_path / "digits.parquet")
    name, run, out = device.replace("gpu", "cuda"), tmp_path / "run", tmp_path / "new.parquet"
    train = "train", data, "--label=label", "--weak-label=guess", f"--device={name}", "--out", run
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    for command in (train, ("predict", run, data, "--out", out)):
        done = python("-c", WITHOUT_READERS, *command, CUDA_VISIBLE_DEVICES=visible)
        assert done.returncode == 0, done.stderr
    assert record(run)["backend"]["device"].startswith(name)
    assert np.mean(pd.read_parquet(out).predicted_label.astype(int) == truth) > 0.9


def test_the_tests_that_make_gpu_runs_can_be_collected_without_those_packages(python):
    script = WITHOUT_READERS.replace("dagefast.cli", "pytest")
    done = python(
        "-c", script, "--collect-only", "-p", "no:cacheprovider", "tests/ops", "tests/cuda"
    )
    assert done.returncode == 0, done.stdout
