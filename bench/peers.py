"""The peers: what a user could pick in place of AutoLabeler, or of the neighbour search.

A peer imports its own library, so that its peak memory includes no other's.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import LinearSVC

from bench.tasks import Draw
from bench.workers import THREADS

Peer = Callable[[Draw], np.ndarray]


def _logistic() -> LogisticRegression:
    return LogisticRegression(C=10, max_iter=1000)


def _supervised(model: Any, x: Any, y: np.ndarray) -> np.ndarray:
    """Fit the labeled rows alone, and predict all rows."""
    return model.fit(x[y >= 0], y[y >= 0]).predict(x)


def _self_training(x: Any, y: np.ndarray) -> np.ndarray:
    return SelfTrainingClassifier(_logistic()).fit(x, y).predict(x)


def _spreading(x: Any, y: np.ndarray) -> np.ndarray:
    model = LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=300)
    return model.fit(x, y).transduction_


def _graphlearning(method: str, x: Any, y: np.ndarray, **settings: Any) -> np.ndarray:
    """Run one of graphlearning's methods on the exact 10-nearest-neighbour graph."""
    distances, indices = NearestNeighbors(n_neighbors=11).fit(x).kneighbors(x)
    return _on_neighbours(method, indices, distances, y, **settings)


def _on_neighbours(
    method: str, indices: np.ndarray, distances: np.ndarray, y: np.ndarray, **settings: Any
) -> np.ndarray:
    import graphlearning

    w = graphlearning.weightmatrix.knn(None, 10, knn_data=(indices, distances + 1e-9))
    labeled = np.flatnonzero(y >= 0)
    classes, codes = np.unique(y[labeled], return_inverse=True)  # it needs codes without gaps
    return classes[getattr(graphlearning.ssl, method)(w, **settings).fit_predict(labeled, codes)]


def poisson_on_faiss_graph(drawn: Draw) -> np.ndarray:
    """Link 48 principal components at unit length by inverted lists, and solve Poisson's equation.

    Eight lists hold about nine in ten of a row's neighbours. On a graph that is connected, as these
    are, conjugate gradients take a fraction of the time of the other solver.
    """
    import faiss

    x = drawn.x
    components = PCA(48, random_state=0).fit(np.float32(x[:: 1 + len(x) // 50_000]))
    blocks = (np.float32(x[at : at + 10_000]) for at in range(0, len(x), 10_000))
    x = normalize(np.vstack([components.transform(block) for block in blocks]))
    index = faiss.index_factory(48, f"IVF{min(int(2 * len(x) ** 0.5), len(x) // 40)},Flat")
    index.cp.max_points_per_centroid, index.nprobe = 50, 8
    index.train(x)
    index.add(x)
    squares, indices = index.search(x, 11)
    return _on_neighbours("poisson", indices, np.sqrt(squares), drawn.y)


def catboost_model(x: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """Return 200 trees of depth 5, and the table for CatBoost's own handling of categories.

    Its default statistics of combined categories take minutes on a table with many classes.
    """
    from catboost import CatBoostClassifier

    texts = list(x.select_dtypes(exclude="number"))
    table = x.assign(**{name: x[name].astype(object).map(str) for name in texts})
    threads = int(os.environ["OMP_NUM_THREADS"])  # a worker's limit, which CatBoost does not read
    settings = {"thread_count": threads, "verbose": False, "allow_writing_files": False}
    settings |= {"one_hot_max_size": 10, "max_ctr_complexity": 1}
    return CatBoostClassifier(200, depth=5, cat_features=texts, **settings), table


def lightgbm_model(x: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """Return LightGBM with its defaults, and the table for its own handling of categories."""
    from lightgbm import LGBMClassifier

    table = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    table.columns = [f"x{number}" for number in range(table.shape[1])]  # it refuses some names
    return LGBMClassifier(n_jobs=THREADS, verbose=-1), table


def catboost(drawn: Draw) -> np.ndarray:
    """Fit `catboost_model` to the labeled rows, and label all."""
    return _supervised(*catboost_model(drawn.x), drawn.y).ravel()


def lightgbm(drawn: Draw) -> np.ndarray:
    """Fit `lightgbm_model` to the labeled rows, and label all."""
    return _supervised(*lightgbm_model(drawn.x), drawn.y)


def _svm_on_n_grams(drawn: Draw) -> np.ndarray:
    n_grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    return _supervised(LinearSVC(), n_grams.fit_transform(drawn.x.iloc[:, 0]), drawn.y)


def peers_for(kind: str) -> dict[str, Peer]:
    """Return the peers of one kind of task, each with the features that suit it."""
    if kind == "graphs":
        from bench.graph_peers import PEERS

        return PEERS

    def on_features(method: Callable[..., np.ndarray], *arguments: Any, **settings: Any) -> Peer:
        return lambda drawn: method(*arguments, features(kind, drawn.x), drawn.y, **settings)

    peers = {
        "logistic": on_features(_supervised, _logistic()),
        "forest": on_features(_supervised, RandomForestClassifier(200, random_state=0)),
        "self-training": on_features(_self_training),
        "spreading": on_features(_spreading),
        "Laplace": on_features(_graphlearning, "laplace"),
        "Poisson": on_features(_graphlearning, "poisson", solver="gradient_descent"),
    }
    if kind.startswith("tables"):
        peers["extra trees"] = on_features(_supervised, ExtraTreesClassifier(200, random_state=0))
        peers["CatBoost"] = catboost
    if kind == "texts":
        peers["SVM on words"] = on_features(_supervised, LinearSVC())
        peers["SVM on n-grams"] = _svm_on_n_grams
    return peers


def features(kind: str, x: Any) -> Any:
    """Standardise tables and encode their categories; make TF-IDF of words; reduce cells."""
    if kind == "texts":  # a Chinese character counts as a word
        by_words = TfidfVectorizer(
            token_pattern=r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+", sublinear_tf=True, min_df=2
        )
        return by_words.fit_transform(x.iloc[:, 0])
    if kind == "cells":
        return PCA(30, random_state=0).fit_transform((1e4 * normalize(x, "l1")).log1p().toarray())
    if sp.issparse(x):
        return TfidfTransformer().fit_transform(x)
    if not isinstance(x, pd.DataFrame):
        x = np.nan_to_num(x.reshape(len(x), -1))
        return x / 255 if x.dtype == np.uint8 else x
    numbers = x.select_dtypes("number").dropna(axis=1, how="all")
    parts = [pd.get_dummies(x[name]) for name in x.select_dtypes(exclude="number")]
    if numbers.size:
        parts.insert(0, StandardScaler().fit_transform(numbers.fillna(numbers.median())))
    return np.hstack(parts).astype(float)


def sklearn_knn(x: Any, k: int, metric: str = "euclidean") -> Callable[[], Any]:
    """Search with a k-d tree for up to 15 dense columns, and by brute force otherwise."""
    search = NearestNeighbors(n_neighbors=k, metric=metric, n_jobs=THREADS)
    return lambda: search.fit(x).kneighbors()[::-1]


def faiss_knn(x: np.ndarray, k: int) -> Callable[[], Any]:
    """Search exactly, and drop each row's first neighbour, which is the row itself."""
    import faiss

    return lambda: [faiss.knn(x, x, k + 1)[1][:, 1:]]
