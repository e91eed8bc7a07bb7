"""Embeds texts and images with a pretrained network, and keeps each vector in a cache on disk.

Each revision of a network has one SQLite file, `embeddings/<name>.sqlite`. Its table `vectors` maps
a key to little-endian float32 bytes. Users keep these files across releases, so the layout, and the
names and keys that `Embedder` gives, must not change.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dagefast.core.context import Progress
from dagefast.encode.fixed_pooling import FixedPooling
from dagefast.encode.image_files import Levels, UnreadableImageError, find_file
from dagefast.encode.networks import (
    ImageNetwork,
    Medium,
    Network,
    Revision,
    TextNetwork,
    explaining_load_errors,
    identify,
)
from dagefast.store.schema import stored

_BATCH_SIZE = {"text": 64, "image": 16}
_PROBES = {
    "text": "On the 3rd of May, why hasn't my parcel arrived?",
    "image": np.arange(768).reshape(16, 16, 3).astype(np.uint8),
}
_MIN_COSINE = 0.999  # of a probe's vector in bfloat16 to its exact one; MiniLM's is 0.9999
_PIECES = re.compile(r"[a-zA-Z]{1,6}|\d{1,2}|\S")  # about as many as a text has tokens
_MAX_COMPARED = 10_000  # characters
_ROUNDED = b" bfloat16"  # ends the key of such a vector, so that no exact model takes it
_SELECT = "SELECT vector FROM vectors WHERE key IN (?, ?) ORDER BY key"  # an exact one first
_INSERT = "INSERT OR REPLACE INTO vectors VALUES (?, ?)"


@stored
@dataclass(frozen=True)
class Embedder:
    """A reference to one revision of a pretrained network, which is loaded only when needed."""

    name: str  # on Hugging Face, or a folder
    revision: str  # a commit, or the hash of a folder's files
    medium: Medium
    width: int  # of a vector
    own_pooling: bool = False  # as the models of 0.1.0, which lack this field, were fitted
    bfloat16: bool = False  # whether a processor that has that type multiplies in it

    @classmethod
    def from_name(cls, name: str, device: torch.device) -> "Embedder":
        """Load the network, and find its medium and width."""
        name, revision = identify(name, own_pooling=True)
        network = load_network(name, revision, True, device)
        probe = [network.prepare(_PROBES[network.medium], None)]
        exact = network.embed(probe)[0]
        embedder = cls(name, revision, network.medium, len(exact), own_pooling=True, bfloat16=True)
        is_close = (
            embedder._rounds_on(device) and _embed(network, probe, True)[0] @ exact > _MIN_COSINE
        )
        return replace(embedder, bfloat16=bool(is_close))

    def __call__(
        self,
        items: Sequence[Any],
        device: torch.device,
        progress: Progress,
        levels: Levels | None = None,
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Embed texts, paths or uint8 images.

        Returns float32 rows, and the reason for each row that is NaN because its image cannot be
        read.
        """
        vectors = np.full((len(items), self.width), np.nan, np.float32)
        errors: dict[int, str] = {}
        rows_by_key: dict[bytes, list[int]] = {}
        for row, item in enumerate(items):
            try:
                rows_by_key.setdefault(self._key(item), []).append(row)
            except (OSError, UnreadableImageError) as error:
                errors[row] = getattr(error, "strerror", None) or str(error)
        suffix = _ROUNDED if self._rounds_on(device) else b""
        with _open_cache(self._cache_name(levels)) as cache:
            missing = []
            for key, rows in rows_by_key.items():
                if found := cache.execute(
                    _SELECT, [key, key + _ROUNDED * self.bfloat16]
                ).fetchone():
                    vectors[rows] = np.frombuffer(found[0], "<f4")
                else:
                    missing.append(key)
            if self.medium == "text":  # batches of similar lengths need the least padding
                missing.sort(
                    key=lambda key: (
                        -len(_PIECES.findall(items[rows_by_key[key][0]], 0, _MAX_COMPARED))
                    )
                )
            for start in range(0, len(missing), _BATCH_SIZE[self.medium]):
                progress(start, len(missing))
                network = load_network(self.name, self.revision, self.own_pooling, device)
                batch = {}
                for key in missing[start : start + _BATCH_SIZE[self.medium]]:
                    try:
                        batch[key] = network.prepare(items[rows_by_key[key][0]], levels)
                    except UnreadableImageError as error:
                        errors |= dict.fromkeys(rows_by_key[key], str(error))
                if batch:
                    embedded = _embed(network, list(batch.values()), bool(suffix)).astype("<f4")
                    keys = (key + suffix for key in batch)
                    with cache:  # one transaction, which survives if the process is killed
                        cache.executemany(_INSERT, zip(keys, map(bytes, embedded), strict=True))
                    for key, vector in zip(batch, embedded, strict=True):
                        vectors[rows_by_key[key]] = vector
        return vectors, dict(sorted(errors.items()))

    def _rounds_on(self, device: torch.device) -> bool:
        return self.bfloat16 and device.type == "cpu" and has_bfloat16()

    def _cache_name(self, levels: Levels | None) -> str:
        """Name the cache by all that decides a vector, beside the item itself."""
        name = f"{self.revision}{levels or ''}{' own pooling' if self.own_pooling else ''}"
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    def _key(self, item: Any) -> bytes:
        """Return the hash of an item's content, which is its key in the cache."""
        if isinstance(item, np.ndarray):
            return hashlib.sha256(str(item.shape).encode() + item.tobytes()).digest()
        if self.medium == "text":
            return hashlib.sha256(item.encode(errors="replace")).digest()
        found = find_file(item)
        with found.open("rb") if isinstance(found, Path) else found as file:
            return hashlib.file_digest(file, "sha256").digest()


def has_bfloat16() -> bool:
    """Return whether the processor multiplies in that type. To emulate it would be slower."""
    flags: Any = getattr(torch.cpu, "get_capabilities", dict)()  # which an older torch lacks
    return bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))


def _embed(network: Network, batch: Sequence[Any], in_bfloat16: bool) -> np.ndarray:
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16):
        return network.embed(batch)


@lru_cache(maxsize=1)
def load_network(name: str, revision: str, own_pooling: bool, device: torch.device) -> Network:
    """Load a network. The last one stays in memory."""
    files = Revision(name, revision, own_pooling)
    with explaining_load_errors(name):
        if not own_pooling:
            return FixedPooling(files, device)
        return (TextNetwork if files.medium() == "text" else ImageNetwork)(files, device)


@contextmanager
def _open_cache(name: str) -> Iterator[sqlite3.Connection]:
    """Open or create a cache in the folder DAGEFAST_CACHE, by default the user's cache folder."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("DAGEFAST_CACHE") or user_cache_path("dagefast")) / "embeddings"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)")
            yield database
    except sqlite3.Error as error:
        raise OSError(
            f"the embeddings' cache {path} cannot be used ({error}): "
            "delete it, or point DAGEFAST_CACHE at another folder"
        ) from error
