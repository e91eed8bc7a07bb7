"""The peers: what a user could pick in place of AutoLabeler. Each labels every row."""

from collections.abc import Callable
from functools import partial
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

from bench.accuracy import graph_peers
from bench.corpus import Draw

Peer = Callable[[Any, np.ndarray], np.ndarray]  # takes the rows, and y with -1 for no label


def _logistic() -> LogisticRegression:
    return LogisticRegression(C=10, max_iter=1000)


def _supervised(model: Any, x: Any, y: np.ndarray) -> np.ndarray:
    """Fit the labeled rows alone, and predict all rows."""
    return model.fit(x[y >= 0], y[y >= 0]).predict(x)


def _spreading(x: Any, y: np.ndarray) -> np.ndarray:
    model = LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=300)
    return model.fit(x, y).transduction_


def _graphlearning(method: str, x: Any, y: np.ndarray, **settings: Any) -> np.ndarray:
    """Run one of graphlearning's methods on the exact 10-nearest-neighbour graph."""
    import graphlearning

    distances, indices = NearestNeighbors(n_neighbors=11).fit(x).kneighbors(x)
    w = graphlearning.weightmatrix.knn(None, 10, knn_data=(indices, distances + 1e-9))
    labeled = np.flatnonzero(y >= 0)
    classes, codes = np.unique(y[labeled], return_inverse=True)  # it needs codes without gaps
    return classes[getattr(graphlearning.ssl, method)(w, **settings).fit_predict(labeled, codes)]


def catboost(table: pd.DataFrame, y: np.ndarray, threads: int = 1) -> np.ndarray:
    """Fit 200 trees of depth 5, with CatBoost's own handling of categories.

    Its default statistics of combined categories take minutes on a table with many classes.
    """
    from catboost import CatBoostClassifier

    texts = list(table.select_dtypes(exclude="number"))
    table = table.assign(**{name: table[name].astype(object).map(str) for name in texts})
    settings = {"thread_count": threads, "verbose": False, "allow_writing_files": False}
    settings |= {"one_hot_max_size": 10, "max_ctr_complexity": 1}
    model = CatBoostClassifier(200, depth=5, cat_features=texts, **settings)
    return _supervised(model, table, y).ravel()


SUITE_PEERS: dict[str, Peer] = {
    "logistic": lambda x, y: _supervised(_logistic(), x, y),
    "forest": lambda x, y: _supervised(RandomForestClassifier(200, random_state=0), x, y),
    "self-training": lambda x, y: SelfTrainingClassifier(_logistic()).fit(x, y).predict(x),
    "spreading": _spreading,
    "Laplace": partial(_graphlearning, "laplace"),
    "Poisson": partial(_graphlearning, "poisson", solver="gradient_descent"),
}


def peers_for(kind: str, drawn: Draw) -> dict[str, Callable[[], np.ndarray]]:
    """Return the peers of one kind of task, each with the features that suit it."""
    if kind == "graphs":
        return {name: partial(peer, drawn) for name, peer in graph_peers.PEERS.items()}
    x, y = features_for_peers(kind, drawn.x), drawn.y
    peers = {name: partial(peer, x, y) for name, peer in SUITE_PEERS.items()}
    if kind.startswith("tables"):
        peers["extra trees"] = partial(_supervised, ExtraTreesClassifier(200, random_state=0), x, y)
        peers["CatBoost"] = partial(catboost, drawn.x, y)
    if kind == "texts":
        by_characters = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2
        )
        peers["SVM on words"] = partial(_supervised, LinearSVC(), x, y)
        n_grams = by_characters.fit_transform(drawn.x.iloc[:, 0])
        peers["SVM on n-grams"] = partial(_supervised, LinearSVC(), n_grams, y)
    return peers


def features_for_peers(kind: str, x: Any) -> Any:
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
