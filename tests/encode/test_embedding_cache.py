"""Caches that dagefast 0.1.0 wrote keep opening: the files' names, their layout and their keys.

That release's `Embedder` wrote embedding_cache/ for the items below. A stand-in for the network
gave the vectors, so that nothing is downloaded. The files never change.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dagefast.core.context import no_progress
from dagefast.encode import embedder
from dagefast.encode.embedder import Embedder
from dagefast.encode.networks import identify
from dagefast.ops.devices import CPU

GOLDEN = Path(__file__).parent / "embedding_cache"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
TEXTS = ["a lost card", "Überweisung 振込", "\ud800"]
PIXELS = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
PGM = b"P5 2 1 255\n\x00\xff"


@pytest.fixture
def released_cache(tmp_path, monkeypatch):
    """A copy of the golden cache, and no network to fall back on."""
    shutil.copytree(GOLDEN, tmp_path / "released")
    monkeypatch.setenv("DAGEFAST_CACHE", str(tmp_path / "released"))
    monkeypatch.setattr(embedder, "load_network", lambda *_: pytest.fail("missed the cache"))


def test_texts_are_found_under_a_hub_models_commit(released_cache):
    vectors, errors = Embedder("owner/model", COMMIT, "text", 2)(TEXTS, CPU, no_progress)
    assert (vectors.tolist(), errors) == ([[11, 0.25], [14, 0.25], [1, 0.25]], {})


def test_images_and_their_files_are_found_under_a_folders_hash(released_cache, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_bytes(b"{}")
    (folder / "model.safetensors").write_bytes(b"weights")
    (tmp_path / "image.pgm").write_bytes(PGM)
    embed = Embedder(*identify(str(folder), own_pooling=False), "image", 2)
    vectors, errors = embed([PIXELS, str(tmp_path / "image.pgm")], CPU, no_progress)
    assert (vectors.tolist(), errors) == ([[0, 11], [0, 255]], {})


def test_a_new_cache_has_the_same_name_and_layout(tmp_path, monkeypatch):
    def dump(path):
        with closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())

    network = SimpleNamespace(
        prepare=lambda text, levels: text,
        embed=lambda texts: np.float32([[len(text), 0.25] for text in texts]),
    )
    monkeypatch.setattr(embedder, "load_network", lambda *_: network)
    monkeypatch.setenv("DAGEFAST_CACHE", str(tmp_path))
    Embedder("owner/model", COMMIT, "text", 2)(TEXTS, CPU, no_progress)
    (written,) = tmp_path.glob("*/*.sqlite")
    assert dump(written) == dump(GOLDEN / written.relative_to(tmp_path))
