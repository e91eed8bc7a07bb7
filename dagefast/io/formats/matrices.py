"""Files of matrices: NumPy, SciPy, MATLAB, SVMlight and Matrix Market. None is unpickled."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from dagefast.encode.encoder import Encoder
from dagefast.exceptions import InputError
from dagefast.io import limits, text_files
from dagefast.io.arrays import LABEL_NAMES, Arrays
from dagefast.io.options import FileOptions
from dagefast.utils.system import require_memory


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
                labels = {key: archive[key] for key in archive if key.lower() in LABEL_NAMES}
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


class _SvmlightArrays(Arrays):
    def _features_for(self, encoder: Encoder) -> Any:
        x = self._features()
        x.resize((x.shape[0], encoder.shape[0]))  # the file does not say how wide it is
        return x


def read_svmlight(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Arrays:
    """Read the index m as column m, so that two files agree whether they count from 0 or from 1."""
    from sklearn.datasets import load_svmlight_file  # slow to import, and no other format needs it

    text_files.scan(path)
    with limits.parsing(path), text_files.unpacked(path) as file:
        x, y = load_svmlight_file(file, zero_based=True)
    # Beside -1 and +1, SVMlight's own mark for an unlabeled row is 0.
    if set(y) == {-1, 0, 1} and 2 * np.sum(y == 0) > len(y):
        y = np.where(y == 0, np.nan, y)
    return _SvmlightArrays(path, {"x": x, "y": y}, options)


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
