"""Files of named arrays: NumPy, SciPy, MATLAB, SVMlight and Matrix Market. None is unpickled."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io import limits, text_files
from dagefast.io.keys import ARRAY_KEY, ROW, RowKeys, array_keys
from dagefast.io.labels import DEFAULT_LABEL
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.table import InputData, Source, as_typed
from dagefast.matrix import row_blocks
from dagefast.utils.system import require_memory
from dagefast.utils.validation import check_sparse, requiring_unicode

_FEATURE_NAMES = ("x", "fea", "features", "data", "images", "embeddings", "arr_0")
_LABEL_NAMES = ("y", "gnd", "labels", "label", "target", "targets", "arr_1")


class Arrays(Source):
    """A file's dense or sparse arrays, by name."""

    has_width = True  # whether the format says how many columns there are

    def __init__(self, path: Path, arrays: dict[str, Any], options: FileOptions) -> None:
        super().__init__(path)
        with limits.parsing(path):
            self._arrays = {
                name: _checked_csr(path, array) if sp.issparse(array) else array
                for name, array in arrays.items()
            }
        self._features_name = options.features

    def read_training_rows(self, options: ReadOptions, needs_labels: bool) -> InputData:
        """Pick the features and the labels. The cells are the row's number, label and key."""
        names_columns = options.id_column or options.left_out or options.kinds
        if names_columns or options.file != FileOptions(features=options.file.features):
            raise InputError(
                f"{self.path} holds arrays, and has no sheets, header or named columns"
            )
        x = self._features()
        name = options.label if needs_labels or options.label in self._arrays else None
        own = self._labels(name, x.shape[0]) if len(self._arrays) > 1 else None
        if own is None and needs_labels:
            raise InputError(
                f"{self.path} holds no labels: pass them in a second file, with --labels"
            )
        columns = {ROW: range(x.shape[0]), DEFAULT_LABEL: "", ARRAY_KEY: array_keys(x)}
        cells = pd.DataFrame(columns)
        return InputData(cells, x, RowKeys(cells[[ARRAY_KEY]]), self.notes, added_labels=own)

    def stream_new_rows(self, encoder: Encoder, whole: bool) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Yield blocks of the features. The only cell of a row is its number."""
        x = self._features()
        if not self.has_width:
            x.resize((x.shape[0], encoder.shape[0]))
        width = 64 if sp.issparse(x) else max(x[0].size // 8, 64)
        for block in [slice(None)] if whole else row_blocks(x.shape[0], width):
            yield pd.DataFrame({ROW: range(x.shape[0])[block]}), x[block]

    def read_label_table(self, label: str, n_rows: int) -> pd.DataFrame:
        """Pick an array with one label for each row."""
        only = next(iter(self._arrays)) if len(self._arrays) == 1 else None
        cells = self._labels(label if label in self._arrays else only, n_rows)
        if cells is None:
            raise InputError(f"{self.path} holds no array of {n_rows} labels")
        return cells.to_frame(DEFAULT_LABEL)

    def _features(self) -> Any:
        matrices = [
            key
            for key, array in self._arrays.items()
            if array.ndim > 1 and 1 not in array.shape[:2]
        ]
        key = self._pick(self._features_name, _FEATURE_NAMES, matrices, "features with --features")
        x = self._arrays[key]
        if x.dtype.kind not in "biuf" or x.ndim == 0 or 0 in x.shape:
            raise InputError(
                f"{self.path} holds {x.dtype} in the shape {x.shape}, and no rows of numbers"
            )
        return x[:, None] if x.ndim == 1 else x

    def _labels(self, name: str | None, n_rows: int) -> "pd.Series[str] | None":
        """Return the labels as text, with "" for NaN, or None if the file has none."""
        shapes = (n_rows,), (n_rows, 1), (1, n_rows)
        vectors = [key for key, array in self._arrays.items() if array.shape in shapes]
        has_usual_name = any(key.lower() in _LABEL_NAMES for key in self._arrays)
        if name is None and not vectors and not has_usual_name:
            return None
        key = self._pick(name, _LABEL_NAMES, vectors, "labels with --label")
        y = self._arrays[key]
        if key not in vectors:
            raise InputError(
                f"the data has {n_rows} rows, but the labels in {self.path} are shaped {y.shape}"
            )
        values = (y.toarray() if sp.issparse(y) else y).ravel().tolist()
        with requiring_unicode(f"a label in {self.path}"):
            return pd.Series([_as_text(value) for value in values], dtype="string[pyarrow]")

    def _pick(self, name: str | None, usual: tuple[str, ...], fitting: list[str], ask: str) -> str:
        """Return `name`, or else the only usual name, or else the only array whose shape fits."""
        if name is None:
            found = [key for key in self._arrays if key.lower() in usual] or fitting
        else:
            found = [key for key in self._arrays if key == name]
        if len(found) != 1:
            listed = ", ".join(f"{key} {array.shape}" for key, array in self._arrays.items())
            raise InputError(f"{self.path} holds {listed or 'nothing'}: name its {ask}")
        return found[0]


def read_npy(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Arrays:
    """Map the array into memory, so that it may be larger than that."""
    with limits.parsing(path):
        x = np.lib.format.open_memmap(path, "r")
    return Arrays(path, {"x": x}, options)


def read_npz(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Arrays:
    """Read the archive's arrays. Those that `scipy.sparse.save_npz` wrote are one matrix."""
    with limits.parsing(path):
        require_memory(limits.check_zip(path), f"reading {path}")
        with np.load(path, allow_pickle=False) as archive:
            if {"format", "shape", "data"} <= set(archive):
                labels = {key: archive[key] for key in archive if key.lower() in _LABEL_NAMES}
                arrays = {"x": sp.load_npz(path), **labels}
            else:
                arrays = dict(archive)
    return Arrays(path, arrays, options)


def read_matlab(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Arrays:
    """Read the file's variables, once their declared sizes are known to fit in memory."""
    from scipy.io import loadmat, whosmat  # NumPy's files should not wait for it

    with limits.parsing(path):
        try:
            shapes = [shape for _, shape, kind in whosmat(path) if kind != "sparse"]
        except NotImplementedError:
            raise InputError(f"{path} is in MATLAB's format 7.3: save it with -v7") from None
        size = sum(np.prod(shape, dtype=float) for shape in shapes)
        limits.check_unpacked(path, int(size), path.stat().st_size)
        require_memory(8 * size, f"reading {path}")
        variables = loadmat(path)
    arrays = {name: array for name, array in variables.items() if not name.startswith("__")}
    return Arrays(path, arrays, options)


def read_svmlight(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Arrays:
    """Read the index m as column m, so that two files agree whether they count from 0 or from 1."""
    from sklearn.datasets import load_svmlight_file  # slow to import, and no other format needs it

    text_files.scan(path)
    with limits.parsing(path), text_files.unpacked(path) as file:
        x, y = load_svmlight_file(file, zero_based=True)
    # Beside -1 and +1, SVMlight's own mark for an unlabeled row is 0.
    if set(y) == {-1, 0, 1} and 2 * np.sum(y == 0) > len(y):
        y = np.where(y == 0, np.nan, y)
    arrays = Arrays(path, {"x": x, "y": y}, options)
    arrays.has_width = False
    return arrays


def read_matrix_market(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Arrays:
    """Read the matrix, once its declared size is known to fit in memory."""
    from scipy.io import mminfo, mmread  # NumPy's files should not wait for it

    text_files.scan(path)
    with limits.parsing(path), text_files.unpacked(path) as file:
        content = file.read() + b"\n"  # SciPy's parser can run past a last line with no end
        if b"\0" in content:  # and past a null
            raise ValueError("it is no text")
        require_memory(16 * mminfo(io.BytesIO(content))[2], f"reading {path}")
        return Arrays(path, {"x": mmread(io.BytesIO(content))}, options)


def _checked_csr(path: Path, array: Any) -> sp.csr_array:
    if array.shape[-1] > limits.MAX_FEATURES:
        raise InputError(f"{path} has more than the limit of {limits.MAX_FEATURES:,} columns")
    require_memory(8 * array.shape[0], f"the rows of {path}")
    return sp.csr_array(check_sparse(array, str(path)))


def _as_text(value: Any) -> str:
    if isinstance(value, np.ndarray):  # an entry of a MATLAB cell array
        return "".join(map(_as_text, value.ravel().tolist()))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return as_typed(value) if value == value else ""
