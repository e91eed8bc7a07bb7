"""Reads a file as `dagefast train` does, up to the fit."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast import AutoLabeler
from dagefast.core.labels import encode_labels
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.reading import read_input, read_new_rows
from dagefast.jobs.callbacks import SILENT
from dagefast.jobs.inputs import encode_input


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def dense(x):
    return x.toarray() if sp.issparse(x) else np.asarray(x)


def read(path, label="kind", file=None, **flags):
    _, data = read_input(Path(path), ReadOptions(label, file=FileOptions(**file or {}), **flags))
    labels = encode_labels(data.labels, None, len(data.labels))
    encoded = encode_input(AutoLabeler(), data, labels, SILENT)
    return SimpleNamespace(
        x=dense(encoded.x),
        labels=data.labels,
        cells=data.cells,
        notes="\n".join(data.notes),
        encoder=encoded.encoder,
        kinds={column.name: column.kind for column in encoded.encoder.columns or []},
    )


def read_new(path, encoder, **flags):
    """Return the features that `dagefast predict` gives the model, and the notes."""
    notes = []
    batches = read_new_rows(Path(path), ReadOptions(**flags), encoder, notes, whole=False)
    return np.vstack([dense(own(x, False, "").x) for _, x, own in batches]), "\n".join(notes)


def birds(n=40):
    """A clean table of text, with two numbers, a category and partly filled labels."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "bill": (rng.integers(300, 600, n) / 10).astype(str),
            "mass": (rng.integers(27, 60, n) * 100).astype(str),
            "site": np.resize(["north", "south", "south"], n),
            "kind": np.resize(["a", "b", "", "", ""], n),
        }
    )
