"""AnnData's .h5ad files: a matrix of single cells by genes, and the table `obs` on those cells."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast.encode.cells import as_text
from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io import limits, run_folder
from dagefast.io.keys import has_column, with_unique_names
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import drop_own_columns, typed_cells
from dagefast.io.table import InputData, Source
from dagefast.matrix import row_blocks
from dagefast.utils.validation import check_sparse, require

_NAMES = "obs_names"  # the column for an index of `obs` that has no name
_COUNTS_PER_CELL = 10_000  # as in Seurat's LogNormalize
_MIN_SHARED_GENES = 0.5  # the fraction of the model's genes that new cells must have


class AnnotatedMatrix(Source):
    """The features are X, or what the options name. Labels, groups and names come from `obs`."""

    def __init__(self, path: Path, options: FileOptions, expected: tuple[str, ...]) -> None:
        super().__init__(path)
        anndata = require("anndata", "h5ad", "reading an .h5ad file")
        with limits.parsing(path, "is no .h5ad file"), _plain_strings():
            self._data = anndata.read_h5ad(path)
        self._features_name = options.features or "X"
        self._obs = obs = self._data.obs
        name = obs.index.name if obs.index.name not in (None, *obs.columns) else _NAMES
        self.id_column = name
        columns = {name: obs.index.to_series(), **dict(obs.items())}
        self._cells = pd.DataFrame({name: as_text(cells).array for name, cells in columns.items()})

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """No column of `obs` is learned from. Its index names the rows, unless --id is given."""
        name = options.id_column
        if name and options.labels and not name.isdecimal() and not has_column(self._cells, name):
            self.notes.append(f"obs has no column {name!r}, so its index names the cells")
            options = replace(options, id_column=None)
        data = self.split_cells(self._cells, options, needs_labels)
        data.x, genes = self._features()
        data.hints = replace(data.hints, names=tuple(genes))
        return data

    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Put the genes in the model's order. One that is missing counts as not expressed."""
        x, genes = self._features()
        if genes and encoder.has_names and encoder.columns:
            found = pd.Index(genes).get_indexer(pd.Index([c.name for c in encoder.columns]))
            if n_missing := int((found < 0).sum()):
                problem = f"{self.path} lacks {n_missing:,} of the model's {len(found):,} genes"
                if n_missing > (1 - _MIN_SHARED_GENES) * len(found):
                    raise InputError(f"{problem}: both must name them alike in var_names")
                self.notes.append(f"{problem}, which count as 0")
            x = sp.hstack([sp.csr_array(x), sp.csr_array((x.shape[0], 1))], format="csr")[:, found]
        cells = drop_own_columns(self._cells)[0]
        for block in [slice(None)] if whole else row_blocks(len(cells), 256):
            yield cells[block], x[block]

    def read_label_table(self, label: str, n_rows: int) -> pd.DataFrame:
        """Return `obs`."""
        return self._cells

    def write_copy(self, folder: Path, frame: pd.DataFrame, columns: Sequence[int]) -> None:
        """Write predictions.h5ad: the input as it was read, with our columns in `obs`."""
        with _plain_strings():
            obs = self._obs.iloc[:, [i - 1 for i in columns[1:]]].copy()
            _set_columns(obs, frame.iloc[:, len(columns) :])
            self._data.obs = obs
            self._data.write_h5ad(folder / run_folder.ANNDATA)

    def _features(self) -> tuple[Any, list[str]]:
        """Return the matrix and the names of its genes, which an embedding in `obsm` lacks."""
        data, name = self._data, self._features_name
        matrices = {**data.obsm, **data.layers, "X": data.X, "raw": getattr(data.raw, "X", None)}
        if (x := matrices.get(name)) is None:
            choices = ", ".join(str(key) for key, matrix in matrices.items() if matrix is not None)
            raise InputError(f"{self.path} has no matrix {name!r}: --features takes {choices}")
        x = sp.csr_array(check_sparse(x, str(self.path))) if sp.issparse(x) else np.asarray(x)
        if name in data.obsm and name not in data.layers:
            return x, []
        values: Any = x.data if sp.issparse(x) else x
        if values.size and values.min() >= 0 and values.max() > 1 and not (values % 1).any():
            self.notes.append(
                f"{name} holds raw counts, which are scaled to {_COUNTS_PER_CELL:,} a cell, and "
                "then taken as log(1 + count)"
            )
            factors = _COUNTS_PER_CELL / np.maximum(x.sum(axis=1, dtype=np.float64), 1)
            x = (
                sp.diags_array(factors.astype(np.float32)) @ sp.csr_array(x, dtype=np.float32)
            ).log1p()
        genes = pd.DataFrame(columns=(data.raw if name == "raw" else data).var_names.astype(str))
        return x, with_unique_names(genes).columns.tolist()


def update_obs(path: Path, columns: pd.DataFrame) -> None:
    """Set our columns in a run's predictions.h5ad."""
    anndata = require("anndata", "h5ad", "marking an .h5ad file")
    with _plain_strings():
        cells = anndata.read_h5ad(path)
        _set_columns(cells.obs, columns)
        cells.write_h5ad(path, convert_strings_to_categoricals=False)


def _set_columns(obs: pd.DataFrame, columns: pd.DataFrame) -> None:
    for name, cells in columns.items():
        values = typed_cells(str(name), cells)
        obs[name] = pd.Categorical(values) if values.dtype == object else values


@contextmanager
def _plain_strings() -> Iterator[None]:
    """Keep texts as Python's strings, since anndata cannot write those of pandas 3."""
    import anndata

    with (
        warnings.catch_warnings(action="ignore"),  # of this option, and of old layouts
        pd.option_context("future.infer_string", False),
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        yield
