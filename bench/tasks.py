"""The registry of tasks: each data set, its kind, and how its rows and labels are drawn.

Real data comes from the folder that DAGEFAST_DATA names. Of dagefast, this module imports only
public names, so that any commit's code can run the same tasks.
"""

import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from PIL import Image
from scipy.io import loadmat
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA

from bench import synthetic
from dagefast.datasets import Dataset, read_dataset

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CITATION_GRAPHS = ("cora", "citeseer", "pubmed")
# "The slides" are the authors' slides for Wu, Zhao and Akoglu, "A Quest for Structure", CIKM 2018.
SLIDES_SETS = ("coil", "usps", "mnist", "umist", "yale")

_FEW_LABELS = {  # in each class
    "letter": 5,
    "adult": 50,
    "penguins": 3,
    "isolet": 3,
    "cancer": 5,
    "mnist": 5,
    "cifar10": 4,
    "banking77": 3,
    "basehock": 10,
    "digits": 1,
}
_LABEL_COLUMNS = {"letter": "Letter", "adult": "gtlt", "penguins": "species"}
_EMBEDDINGS = {"cifar10": "cifar10_dinov2", "banking77": "banking77_minilm"}
_MATLAB_FILES = {"isolet": "tables/isolet.mat", "basehock": "text/basehock.mat"}
_SYNTHETIC = {
    "manifolds": synthetic.manifolds,
    "word counts": synthetic.documents,
    "300 classes": partial(synthetic.many_classes, size=20),
    "1,000 classes": synthetic.many_classes,
}
KEPT = Path(__file__).resolve().parents[1] / "build" / "data"
_TINY_ROWS = 300
_NEW_ROWS = 2000


@dataclass(frozen=True)
class Draw:
    """One draw of rows and labels."""

    x: Any  # as it comes: a data frame, an array or a sparse matrix
    truth: np.ndarray  # class codes
    y: np.ndarray  # class codes, with -1 for an unlabeled row
    graph: sp.csr_array | None = None
    is_tested: np.ndarray | None = None  # the test rows of a published split

    @property
    def tested(self) -> np.ndarray:
        """Which rows are scored: as a rule, all that have no label."""
        return self.y < 0 if self.is_tested is None else self.is_tested

    def accuracy(self, labels: np.ndarray) -> float:
        """Return the percentage of the scored rows that are right."""
        return float(100 * np.mean((labels == self.truth)[self.tested]))

    def take(self, rows: np.ndarray) -> "Draw":
        """Return the draw of the rows with these numbers."""
        graph = None if self.graph is None else self.graph[rows][:, rows]
        x = take_rows(self.x, rows)
        return Draw(x, self.truth[rows], self.y[rows], graph, self.tested[rows])


@dataclass(frozen=True)
class Task:
    """A data set, and how its rows and labels are drawn.

    `labels` is the number in each class for the sampling "per class", and the total for "at
    random". With "covering", the total of "per class" is drawn at random, with at least one label
    in each class. "published" takes a split with test rows, and its own labels or else so many,
    evenly from the classes. "slides" takes a percentage, in the split that the seed numbers.
    """

    kind: str
    name: str
    labels: int | None
    sampling: Literal["per class", "at random", "covering", "published", "slides"] = "per class"
    rows: int | None = None  # at most so many, drawn at random

    def tiny(self) -> "Task":
        """Return the same task at toy size."""
        most = {"per class": 5, "at random": _TINY_ROWS // 5}.get(self.sampling)
        return replace(
            self, labels=min(self.labels, most) if most else self.labels, rows=_TINY_ROWS
        )

    def draw(self, seed: int) -> Draw:
        """Draw the rows and the labels."""
        rng = np.random.default_rng([seed, 1])
        if self.sampling == "published":
            drawn = _published_split(self.name, self.labels, seed)
        elif self.sampling == "slides":
            drawn = Draw(*slides_task(self.name, self.labels, split=seed % 10 or 10))
        else:
            x, classes, graph = self._rows(seed, rng)
            truth = np.unique(classes, return_inverse=True)[1]
            drawn = Draw(x, truth, self._labels(truth, seed, rng), graph)
        if self.rows is None or len(drawn.y) <= self.rows:
            return drawn
        # A graph or a published split is whole so far. Keep a part of each sort of row.
        sorts = drawn.y >= 0, drawn.tested, (drawn.y < 0) & ~drawn.tested
        parts = [rng.permutation(np.flatnonzero(mask))[: self.rows // 3] for mask in sorts]
        return drawn.take(np.sort(np.concatenate(parts)))

    def draw_with_new_rows(self, seed: int) -> tuple[Draw, Draw]:
        """Draw the task, and up to 2,000 rows for after the fit: of small data, a quarter."""
        drawn = replace(self, rows=self.rows and self.rows + min(self.rows, _NEW_ROWS)).draw(seed)
        n = len(drawn.y)
        count = min(max(n // 4, n - (self.rows or n)), _NEW_ROWS, np.sum(drawn.y < 0) // 2)
        new = np.random.default_rng([seed, 2]).permutation(np.flatnonzero(drawn.tested))[:count]
        return drawn.take(np.setdiff1d(np.arange(n), new)), drawn.take(np.sort(new))

    def _rows(self, seed: int, rng: np.random.Generator) -> tuple[Any, np.ndarray, Any]:
        if self.kind.startswith("shapes"):
            return *synthetic.shapes(self.name, seed), None
        if self.kind == "distorted digits":
            return *distorted_digits(self.rows), None
        if self.kind in _SYNTHETIC:
            return *_SYNTHETIC[self.kind](self.rows, seed), None
        x, classes, graph = load(self.name)
        if graph is not None or self.rows is None:
            return x, classes, graph
        kept = rng.permutation(len(classes))[: self.rows]
        return take_rows(x, kept), classes[kept], None

    def _labels(self, truth: np.ndarray, seed: int, rng: np.random.Generator) -> np.ndarray:
        if self.sampling == "at random":  # the rows are shuffled
            is_given = np.arange(len(truth)) < self.labels
            while len(np.unique(truth[is_given])) < 2:  # as happens where one class is very rare
                is_given = rng.permutation(is_given)
            return np.where(is_given, truth, -1)
        y = keep_labels(truth, self.labels, seed)
        if self.sampling == "per class":
            return y
        order = rng.permutation(len(truth))
        firsts = np.unique(truth[order], return_index=True)[1]
        return label_rows(truth, np.r_[order[firsts], np.delete(order, firsts)][: np.sum(y >= 0)])


def corpus() -> list[Task]:
    """Return the tasks of every kind of real data, in the order of the tables of results."""
    return [
        *tables(50),
        *tables(300),
        *(Task("texts", n, 3 if "clinc150" in n else 20, rows=3000) for n in _names("texts")),
        *(Task(k, n, 5, rows=3000) for k in ("cells", "series", "images") for n in _names(k)),
        *(Task("graphs", name, 20) for name in _names("graphs")),
        *CITATIONS,
        *FEW_LABELS.values(),
    ]


def tables(labels: int) -> list[Task]:
    """Return the task of each of the corpus's tables."""
    return [table_task(name, labels) for name in _names("tables")]


def table_task(name: str, labels: int) -> Task:
    """Return the task of one of the corpus's tables, such as "tables/car"."""
    return Task(f"tables, {labels} labels", name, labels, "at random", rows=2000)


CITATIONS = [Task("graphs", name, None, "published") for name in CITATION_GRAPHS]
FEW_LABELS = {name: Task("few-label suite", name, n, rows=3000) for name, n in _FEW_LABELS.items()}
SHAPES = [Task(f"shapes, {n} a class", name, n) for n in (2, 6) for name in synthetic.SHAPES]
SLIDES = [Task("PG-Learn's sets", name, 10, "slides") for name in SLIDES_SETS]
IMAGES = {
    name: Task("images from scratch", name, labels, "published")
    for name, labels in {"cifar10-jpeg": 4000, "svhn": 500, "mnist": 100}.items()
}
MANY_CLASSES = Task("300 classes", "300 classes", 2, rows=6000)
LARGE = [
    Task("MNIST", "all of mnist", 10),
    Task("distorted digits", "a million digits", 10, rows=1_000_000),
    Task("word counts", "word counts", 30, rows=50_000),
    Task("1,000 classes", "1,000 classes", 50_000, "at random", rows=100_000),
]


def data_path(name: str) -> Path:
    """Return the path of a data file or folder, or exit with a message if it is missing."""
    folder = os.environ.get("DAGEFAST_DATA")
    if not folder or not (Path(folder) / name).exists():
        raise SystemExit(
            f"This benchmark needs {name} in the folder that DAGEFAST_DATA names. "
            "docs/contributing/benchmarks.md lists the data."
        )
    return Path(folder) / name


def _names(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.stem}" for path in data_path(f"corpus/{folder}").iterdir())


@cache
def load(name: str) -> tuple[Any, np.ndarray, sp.csr_array | None]:
    """Return all rows of a real data set, their classes, and its graph if it has one."""
    if "/" in name:
        folder, stem = name.split("/")
        (path,) = data_path(f"corpus/{folder}").glob(f"{stem}.*")
        return _read_corpus_file(path)
    if name in _LABEL_COLUMNS:
        table = pd.read_csv(data_path(f"tables/{name}.csv")).dropna(axis=1, how="all")
        x, classes = table, table.pop(_LABEL_COLUMNS[name])
    elif name in _EMBEDDINGS:
        content = np.load(data_path(f"embeddings/{_EMBEDDINGS[name]}.npz"))
        x, classes = content["x"].astype(np.float32), content["y"]
    elif name in _MATLAB_FILES:
        content = loadmat(data_path(_MATLAB_FILES[name]))
        x, classes = content["X"].astype(np.float64), content["Y"].ravel()
        x = sp.csr_array(x) if name == "basehock" else x
    elif name == "mnist":
        content = np.load(data_path("mnist/mnist.npz"))
        x, classes = content["x_test"].reshape(-1, 784) / 255, content["y_test"]
    elif name == "all of mnist":
        content = np.load(data_path("mnist/mnist.npz"))
        x, classes = (np.r_[content[f"{key}_train"], content[f"{key}_test"]] for key in "xy")
        x = x.reshape(-1, 784)
    elif name == "cancer":
        x, classes = load_breast_cancer(return_X_y=True, as_frame=True)
    elif name == "digits":
        x, classes = load_digits(return_X_y=True)
        x = x / 16
    else:
        raise ValueError(f"there is no data set {name!r}")
    return x, np.asarray(classes), None


def distorted_rounds(n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield n rows of pixels and their classes: MNIST's images, and then distorted copies."""
    x, classes, _ = load("all of mnist")
    for number, start in enumerate(range(0, n, len(x))):
        images = x[: n - start].reshape(-1, 28, 28)
        images = synthetic.distorted(images, number) if number else images
        yield images.reshape(-1, 784), classes[: n - start]


def distorted_digits(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return those rows in one array. They take long to make, so they are kept in build/."""
    if not (path := KEPT / f"distorted-{n}.npy").exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        np.save(
            draft := path.with_suffix(".draft.npy"), np.vstack([x for x, _ in distorted_rounds(n)])
        )
        draft.rename(path)
    return np.load(path), np.resize(load("all of mnist")[1], n)


def distorted_parts(n: int) -> tuple[Path, np.ndarray]:
    """Return a folder of their 64 principal components, a Parquet file for each round."""
    if not (folder := KEPT / f"distorted-{n}").exists():
        (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
        sample = np.vstack([x[::7] for x, _ in distorted_rounds(min(n, 280_000))])
        components = PCA(64, random_state=0).fit(np.float32(sample))
        for number, (x, _) in enumerate(distorted_rounds(n)):
            frame = pd.DataFrame(components.transform(np.float32(x))).add_prefix("pc")
            frame.to_parquet(draft / f"{number:03}.parquet", use_dictionary=False)
        draft.rename(folder)
    return folder, np.resize(load("all of mnist")[1], n)


def _read_corpus_file(path: Path) -> tuple[Any, np.ndarray, sp.csr_array | None]:
    if path.suffix == ".parquet":
        table = pd.read_parquet(path)
        return table.drop(columns="label"), table["label"].to_numpy(), None
    if path.suffix == ".h5ad":
        import anndata

        cells = anndata.read_h5ad(path)
        return sp.csr_array(cells.X), cells.obs["label"].to_numpy(), None
    content = np.load(path)
    if "x" in content:
        x = content["x"]
    else:
        parts = content["x_data"], content["x_indices"], content["x_indptr"]
        x = sp.csr_array(parts, shape=content["x_shape"])
    if "edges" not in content:
        return x, content["y"], None
    edges, n = content["edges"], x.shape[0]
    one_way = sp.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(n, n))
    return x, content["y"], one_way + one_way.T


def _published_split(name: str, labels: int | None, seed: int) -> Draw:
    if name == "cifar10-jpeg":
        dataset = read_image_archive(data_path("cifar10/cifar10_jpeg.tar.gz"))
    else:
        dataset = read_dataset(name)
    is_tested = np.arange(len(dataset.truth)) >= dataset.n_train
    y = np.r_[dataset.draw_labels(labels, seed), np.full(is_tested.sum(), -1)]
    return Draw(dataset.x, dataset.truth, y, dataset.graph, is_tested)


def read_image_archive(path: Path) -> Dataset:
    """Return a tar file's training images and then its test images, each by class and name."""
    images = {}
    with tarfile.open(path) as archive:
        for member in archive:
            place = PurePosixPath(member.name).parts[-3:]
            if member.isfile() and place[0] in ("train", "test") and place[-1][0] != ".":
                with Image.open(archive.extractfile(member)) as image:
                    images[place[0] == "test", *place[1:]] = np.asarray(image.convert("RGB"))
    places = sorted(images)
    n_train = sum(not is_test for is_test, *_ in places)
    if not 0 < n_train < len(places):
        raise ValueError("it needs images at train/CLASS/NAME and at test/CLASS/NAME")
    truth = np.unique([place[1] for place in places], return_inverse=True)[1]
    return Dataset("cifar10", np.stack([images[place] for place in places]), truth, n_train)


def slides_task(name: str, percent: int, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, their true classes and their labels in one of PG-Learn's ten splits."""
    content = loadmat(data_path(f"pglearn/{name}/{name}.mat"))
    x, truth = content["fea"].astype(np.float64), content["gnd"].ravel().astype(np.int64)
    given = loadmat(data_path(f"pglearn/{name}/{percent}PerTrain/{split}.mat"))["trainIdx"]
    y = label_rows(truth, given.ravel().astype(np.int64) - 1)
    if name == "yale":  # the slides use its first five people
        x, y, truth = x[truth <= 5], y[truth <= 5], truth[truth <= 5]
    return x, truth, y


def take_rows(x: Any, rows: np.ndarray) -> Any:
    """Return some rows of a frame, an array or a sparse matrix."""
    return x.iloc[rows].reset_index(drop=True) if isinstance(x, pd.DataFrame) else x[rows]


def keep_labels(truth: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Return class codes for a seeded draw of rows from each class, and -1 for the others."""
    codes = np.unique(truth, return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    y = np.full(len(codes), -1)
    for code in range(codes.max() + 1):
        y[rng.permutation(np.flatnonzero(codes == code))[:per_class]] = code
    return y


def label_rows(truth: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the true classes of the given rows, and -1 for the others."""
    return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)
