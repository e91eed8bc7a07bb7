"""Embeddings on disk, by their content, so that none is made twice."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np


class Cache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: bytes) -> np.ndarray | None:
        found = self._database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
        return None if found is None else np.frombuffer(found[0], "<f4")

    def put(self, keys: Iterable[bytes], vectors: np.ndarray) -> None:
        """In one transaction: what has been put survives a kill."""
        rows = zip(keys, (vector.astype("<f4").tobytes() for vector in vectors), strict=True)
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


@contextmanager
def open_cache(name: str) -> Iterator[Cache]:
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("DAGEFAST_CACHE") or user_cache_path("dagefast")) / "embeddings"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)")
            yield Cache(database)
    except sqlite3.Error as error:
        raise OSError(
            f"the embeddings' cache {path} cannot be used ({error}): "
            "delete it, or point DAGEFAST_CACHE at another folder"
        ) from error
