"""The public data sets' formats, on small made-up files, and on the real ones where present."""

import gzip
import hashlib
import io
import json
import pickle
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import savemat

from dagefast import InputError
from dagefast.cli import main
from dagefast.datasets import IMAGE_CHECKSUMS, _load_part, planetoid_checksums, read_dataset

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
CLASSES = np.arange(20, dtype=np.uint8) % 10


def official_files():
    records = np.c_[CLASSES, PIXELS.transpose(0, 3, 1, 2).reshape(20, -1)].tobytes()
    packed, mat = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in ("data_batch_1.bin", "test_batch.bin"):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(records)
            archive.addfile(member, io.BytesIO(records))
    savemat(mat, {"X": PIXELS.transpose(1, 2, 3, 0), "y": np.where(CLASSES, CLASSES, 10)[:, None]})
    files = {"cifar10/cifar-10-binary.tar.gz": packed.getvalue()}
    files |= {f"svhn/{part}_32x32.mat": mat.getvalue() for part in ("train", "test")}
    for part in ("train", "t10k"):
        for kind, array in (("images", PIXELS[..., 0]), ("labels", CLASSES)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            name = f"mnist/{part}-{kind}-idx{array.ndim}-ubyte.gz"
            files[name] = gzip.compress(header + array.tobytes())
    return files


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves made-up files on loopback, under their own checksums. Yields the served folder."""
    served = tmp_path / "served"
    for name, content in official_files().items():
        (served / name).parent.mkdir(parents=True, exist_ok=True)
        (served / name).write_bytes(content)
        monkeypatch.setitem(
            IMAGE_CHECKSUMS, (served / name).name, hashlib.sha256(content).hexdigest()
        )
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("DAGEFAST_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DAGEFAST_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


@pytest.mark.parametrize("name", ["cifar10", "svhn", "mnist"])
def test_downloads_once_and_names_an_incomplete_copy(mirror, name):
    read_dataset(name)
    for path in (mirror / name).iterdir():
        path.unlink()
    dataset = read_dataset(name)
    np.testing.assert_array_equal(dataset.x[20:], PIXELS[..., 0] if name == "mnist" else PIXELS)
    np.testing.assert_array_equal(dataset.truth[:20], CLASSES)
    assert dataset.title.startswith(f"{name} (incomplete copy: 20 of ")


@pytest.mark.parametrize(("name", "message"), [("svhn", "does not match"), ("cora", "404")])
def test_a_failed_download_leaves_nothing(mirror, name, message):
    (mirror / "svhn/train_32x32.mat").write_bytes(b"something else")
    with pytest.raises(InputError, match=f"could not be downloaded.*{message}"):
        read_dataset(name)
    assert not [path for path in (mirror.parent / "data").rglob("*") if path.is_file()]


def test_a_file_that_was_cut_short_is_named(mirror):
    read_dataset("svhn")
    path = mirror.parent / "data/svhn/test_32x32.mat"
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match=r"test_32x32\.mat is damaged"):
        read_dataset("svhn")


def test_splits_that_do_not_fit_together_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGEFAST_DATA", str(tmp_path))
    (tmp_path / "mnist").mkdir()
    arrays = {"x_train": PIXELS, "x_test": PIXELS[:, :9], "y_train": CLASSES, "y_test": CLASSES}
    np.savez(tmp_path / "mnist/mnist.npz", **arrays)
    with pytest.raises(InputError, match="mnist is damaged"):
        read_dataset("mnist")


def test_a_pickle_may_name_array_types_only(tmp_path):
    (tmp_path / "ind.cora.y").write_bytes(pickle.dumps(print, protocol=2))
    with pytest.raises(InputError, match="print, which is no array type"):
        _load_part(tmp_path / "ind.cora.y")


def test_the_draw_is_balanced_and_seeded(mirror):
    dataset = read_dataset("mnist")
    y = dataset.draw_labels(10, seed=0)
    assert sorted(y[y >= 0]) == list(range(10))
    assert (dataset.draw_labels(10, seed=0) == y).all()
    assert (dataset.draw_labels(10, seed=1) != y).any()
    for count, message in ((15, "multiple of its 10 classes, up to 20"), (None, "pass --n-labels")):
        with pytest.raises(InputError, match=message):
            dataset.draw_labels(count, seed=0)


@pytest.mark.parametrize(
    ("flags", "errors"),
    [
        (
            "--method dage --recipe paper --set steps=2 --set network=small_cnn",
            ["teacher", "student"],
        ),
        ("--method pglearn --time-limit 1e-9", ["graph"]),
    ],
)
@pytest.mark.usefixtures("no_report")
def test_the_command_runs_a_named_experiment(mirror, tmp_path, flags, errors):
    arguments = ["train", "cifar10", "--n-labels", "10", "--out", str(tmp_path), *flags.split()]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    record = json.loads((tmp_path / "run.json").read_text())
    table = pd.read_csv(tmp_path / "predictions.csv")
    tested = table[table.split == "test"]
    assert "Test error on cifar10 (incomplete copy" in result.stdout
    assert (list(record["test_error_percent"]), record["complete"]) == (errors, False)
    wrong = 100 * (tested.predicted_label != tested.true_label).mean()
    assert record["test_error_percent"][errors[0]] == pytest.approx(wrong)
    assert (table.label_status == "given").sum() == 10


@pytest.mark.parametrize(
    ("name", "shape", "labels"),
    [("cora", (2708, 1433), 140), ("citeseer", (3312, 3703), 120), ("pubmed", (19717, 500), 60)],
)
def test_planetoid(data, name, shape, labels):
    for file, checksum in planetoid_checksums().items():
        assert hashlib.sha256(data(f"planetoid/{file}").read_bytes()).hexdigest() == checksum
    dataset = read_dataset(name)
    assert (dataset.x.shape, dataset.public_labels, dataset.title) == (shape, labels, name)
    heads, tails = dataset.graph[dataset.n_train :].nonzero()
    # Citations mostly stay within a class, but only if the test rows are in their right places.
    assert np.mean(dataset.truth[dataset.n_train + heads] == dataset.truth[tails]) > 0.7
