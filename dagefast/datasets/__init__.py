"""The DAGE paper's public data sets, and MNIST, by name.

CIFAR-10, SVHN and MNIST are uint8 images of shape (n, height, width[, channels]). Cora, Citeseer
and Pubmed come from the pickles of Planetoid (Yang et al., 2016). A data set's files are found in
DAGEFAST_DATA, or downloaded there with a checksum.
"""

import gzip
import os
import pickle
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from dagefast.exceptions import InputError

__all__ = ["NAMES", "Dataset", "read_dataset"]

Split = tuple[np.ndarray, np.ndarray]  # images, classes

_CIFAR_URL = "https://www.cs.toronto.edu/~kriz"
_SVHN_URL = "http://ufldl.stanford.edu/housenumbers"
_MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
_CIFAR_RECORD_BYTES = 1 + 3 * 32 * 32  # the class, and then the pixels
IMAGE_CHECKSUMS = {
    "cifar-10-binary.tar.gz": "md5:c32a1d4ab5d03f1284b67883e8d87530",
    "train_32x32.mat": "md5:e26dedcc434d2e4c54c9b2d4a06d8373",
    "test_32x32.mat": "md5:eb5a983be6a315427106f1b164d9cef3",
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}

_PLANETOID_URL = "https://raw.githubusercontent.com/kimiyoung/planetoid/master/data"
_PLANETOID_SIZES = {"cora": (1708, 1000), "citeseer": (2312, 1000), "pubmed": (18_717, 1000)}
_PLANETOID_PARTS = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")


@dataclass(frozen=True)
class Dataset:
    """The training rows, and then the test rows, with the true class of each."""

    name: str
    x: Any  # images, or a CSR matrix
    truth: np.ndarray  # (n,) class numbers
    n_train: int
    shortfall: str | None = None  # what this copy lacks of the official one
    graph: sp.csr_array | None = None  # over all n rows
    public_labels: int | None = None  # the official split labels this many rows, the first
    paper_settings: dict[str, Any] = field(default_factory=dict)  # what DAGE's authors set for it

    @property
    def title(self) -> str:
        """The name, and what this copy lacks."""
        return f"{self.name} (incomplete copy: {self.shortfall})" if self.shortfall else self.name

    @property
    def train_graph(self) -> sp.csr_array | None:
        """The edges among the training rows."""
        return None if self.graph is None else self.graph[: self.n_train, : self.n_train]

    def draw_labels(self, count: int | None, seed: int) -> np.ndarray:
        """Return y for the training rows, with -1 for an unlabeled one.

        `count` labels are drawn, equally many from each class. With None, they are the official
        split's.
        """
        truth = self.truth[: self.n_train]
        y = np.full(self.n_train, -1)
        if count is None:
            if self.public_labels is None:
                raise InputError(f"{self.name} has no official choice of labels: pass --n-labels")
            y[: self.public_labels] = truth[: self.public_labels]
            return y
        sizes = np.bincount(truth)
        rng = np.random.default_rng(seed)
        per_class, remainder = divmod(count, len(sizes))
        if remainder or not 1 <= per_class <= sizes.min():
            raise InputError(
                f"{count} labels cannot be drawn evenly from {self.title}: ask for a multiple of "
                f"its {len(sizes)} classes, up to {len(sizes) * sizes.min()}"
            )
        for code in range(len(sizes)):
            y[rng.choice(np.flatnonzero(truth == code), per_class, replace=False)] = code
        return y


def _data_folder(name: str) -> Path:
    """Return the subfolder `name` of DAGEFAST_DATA, or else of the user's cache."""
    if given := os.environ.get("DAGEFAST_DATA"):
        return Path(given) / name
    import pooch  # only here and below: it loads a whole HTTP library

    return Path(pooch.os_cache("dagefast")) / name


def _fetch(name: str, file: str, base_url: str) -> Path:
    """Return the path of a file, after any download from DAGEFAST_MIRROR or else `base_url`."""
    path = _data_folder(name) / file
    if path.exists():
        return path
    import pooch

    mirror = os.environ.get("DAGEFAST_MIRROR")
    url = f"{mirror.rstrip('/')}/{name}/{file}" if mirror else f"{base_url}/{file}"
    checksum = IMAGE_CHECKSUMS.get(file) or planetoid_checksums()[file]
    try:
        return Path(pooch.retrieve(url, checksum, fname=file, path=path.parent))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} is missing, and could not be downloaded from {url}: {error}. "
            "Put it there yourself, or point DAGEFAST_DATA at a folder that has it"
        ) from None


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises for a damaged file into an InputError that names it."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{path} is damaged, or not in its official format: {error}") from error


def read_cifar10() -> Dataset:
    """Read CIFAR-10's binary version, from the archive or from the folder that it unpacks to."""
    source = _data_folder("cifar10") / "cifar-10-batches-bin"
    if source.is_dir():
        batches = {path.name: path.read_bytes() for path in source.glob("*.bin")}
    else:
        source = _fetch("cifar10", "cifar-10-binary.tar.gz", _CIFAR_URL)
        with _parsing(source), tarfile.open(source) as archive:
            files = ((Path(member.name).name, archive.extractfile(member)) for member in archive)
            batches = {name: file.read() for name, file in files if file}

    def split(prefix: str) -> Split:
        names = [name for name in batches if name.startswith(prefix) and name.endswith(".bin")]
        if not names or any(len(batches[name]) % _CIFAR_RECORD_BYTES for name in names):
            raise InputError(f"its {prefix} files are missing or cut short")
        content = b"".join(batches[name] for name in sorted(names))
        records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD_BYTES)
        return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]

    with _parsing(source):
        train = split("data_batch")
        test = split("test_batch")
    return _image_dataset(
        "cifar10", train, test, (50_000, 10_000), flip=True, consistency_weight=8.0
    )


def read_svhn() -> Dataset:
    """Read SVHN's cropped digits. Without the official files, part_32x32.mat is split 4 to 1."""
    from scipy.io import loadmat  # only here: every run of the command imports this module

    def split(path: Path) -> Split:
        with _parsing(path):
            content = loadmat(path)
            classes = content["y"].ravel() % 10  # 0 is stored as 10
            return content["X"].transpose(3, 0, 1, 2), classes

    part = _data_folder("svhn") / "part_32x32.mat"
    names = "train_32x32.mat", "test_32x32.mat"
    if part.exists() and not all((part.parent / name).exists() for name in names):
        images, classes = split(part)
        cut = len(classes) * 4 // 5  # in blocks: neighbouring rows can be crops of one number
        train = images[:cut], classes[:cut]
        test = images[cut:], classes[cut:]
    else:
        train, test = (split(_fetch("svhn", name, _SVHN_URL)) for name in names)
    return _image_dataset(
        "svhn", train, test, (73_257, 26_032), scale="image", consistency_weight=1.5
    )


def read_mnist() -> Dataset:
    """Read MNIST, from Keras' mnist.npz or from the official IDX files."""
    packed = _data_folder("mnist") / "mnist.npz"
    if packed.exists():
        with _parsing(packed), np.load(packed) as arrays:
            train, test = ((arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "test"))
    else:
        train, test = (
            (_read_idx(f"{part}-images-idx3-ubyte.gz"), _read_idx(f"{part}-labels-idx1-ubyte.gz"))
            for part in ("train", "t10k")
        )
    return _image_dataset("mnist", train, test, (60_000, 10_000))


def _read_idx(file: str) -> np.ndarray:
    path = _fetch("mnist", file, _MNIST_URL)
    with _parsing(path):
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _image_dataset(
    name: str, train: Split, test: Split, sizes: tuple[int, int], **paper: Any
) -> Dataset:
    """Join the splits. `sizes` are the official ones, and `paper` is what DAGE's authors set."""
    with _parsing(_data_folder(name)):
        x, truth = (np.concatenate(parts) for parts in zip(train, test, strict=True))
        are_digits = truth.min() >= 0 and truth.max() <= 9
    if len(x) != len(truth) or not are_digits:
        raise InputError(f"{name}'s labels do not belong to its images")
    found = len(train[1]), len(test[1])
    counts = zip(found, sizes, ("training", "test"), strict=True)
    shortfall = " and ".join(f"{n:,} of {full:,} {part}" for n, full, part in counts if n != full)
    return Dataset(
        name,
        np.ascontiguousarray(x),
        truth.astype(np.int64),
        n_train=found[0],
        shortfall=f"{shortfall} images" if shortfall else None,
        paper_settings=paper,
    )


class _StoredCsr:
    """Receives a pickled CSR matrix's attributes, so that SciPy can check them."""

    def matrix(self) -> sp.csr_array:
        """Build the matrix, and check its indices."""
        state = vars(self)
        matrix = sp.csr_array((state["data"], state["indices"], state["indptr"]), state["_shape"])
        matrix.check_format()
        return matrix


class _ArraysOnly(pickle.Unpickler):
    """A pickle may call whatever it names. This one can name arrays and containers alone."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "dtype"): np.dtype,
            ("numpy", "ndarray"): np.ndarray,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("scipy.sparse.csr", "csr_matrix"): _StoredCsr,
            ("collections", "defaultdict"): defaultdict,
            ("__builtin__", "list"): list,
        }
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no array type")
        return allowed[module, name]


def read_planetoid(name: str) -> Dataset:
    """Read one citation graph. Its test rows are the official split's, and all others train."""
    files = {part: f"ind.{name}.{part}" for part in _PLANETOID_PARTS}
    paths = {part: _fetch("planetoid", file, _PLANETOID_URL) for part, file in files.items()}
    allx, ally, tx, ty, y, links, test_ids = map(_load_part, paths.values())
    with _parsing(paths["graph"].with_suffix(".*")):
        # Row i of tx is the node test_ids[i]. Citeseer's skip some nodes, which have no features.
        n_train = allx.shape[0]
        x = sp.vstack([allx, tx], format="csr")
        row_of = np.full(max(max(links), test_ids.max()) + 1, -1)
        row_of[np.r_[np.arange(n_train), test_ids]] = np.arange(x.shape[0])
        ends = row_of[np.array([(i, j) for i, cited in links.items() for j in cited])]
        ends = ends[(ends >= 0).all(axis=1) & (ends[:, 0] != ends[:, 1])]
        graph = sp.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(x.shape[0],) * 2)
        graph = ((graph + graph.T) > 0).astype(np.float32)
        truth = np.vstack([ally, ty]).argmax(axis=1)
    is_whole = (n_train, len(test_ids)) == _PLANETOID_SIZES[name]
    shortfall = None if is_whole else f"{len(truth):,} of {sum(_PLANETOID_SIZES[name]):,} documents"
    return Dataset(name, x, truth, n_train, shortfall, graph, public_labels=len(y))


def planetoid_checksums() -> dict[str, str]:
    """Return the SHA-256 of each of Planetoid's files, by its name."""
    lines = Path(__file__).with_name("planetoid.sha256").read_text().splitlines()
    return {file: checksum for checksum, file in map(str.split, lines)}


def _load_part(path: Path) -> Any:
    with _parsing(path), path.open("rb") as file:
        if path.suffix == ".index":
            return np.array(file.read().split(), dtype=np.int64)
        content = _ArraysOnly(file, encoding="latin1").load()
        return content.matrix() if isinstance(content, _StoredCsr) else content


_READERS: dict[str, Callable[[], Dataset]] = {
    **{name: partial(read_planetoid, name) for name in ("cora", "citeseer", "pubmed")},
    "cifar10": read_cifar10,
    "svhn": read_svhn,
    "mnist": read_mnist,
}


NAMES = tuple(_READERS)


def read_dataset(name: str) -> Dataset:
    """Read the data set with one of the `NAMES`, and download its files if they are missing."""
    return _READERS[name]()
