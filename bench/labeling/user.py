"""A simulated user, who answers from the data's true labels."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

from bench.accuracy.tasks import draw
from bench.data import data_path
from bench.trust.audits import share_coverage
from bench.trust.experiments import label_rows
from dagefast import AutoLabeler

BATCH, BUDGET = 20, 200  # labels between two updates, and in all
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# As on the page, which learns no graph until the sitting ends.
_SETTINGS: dict[str, Any] = {"network": False, "time_limit": 1e-9, "n_jobs": 1, "device": "cpu"}


def suggested_and_random(name: str, labels: int | None, seed: int) -> dict[str, Any]:
    """Label suggested rows and random ones. Score both on the rows that neither has labeled."""
    drawn = draw(name, seed, labels)
    x, truth = drawn.x, drawn.truth
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        model, passive = (AutoLabeler(random_state=seed, **_SETTINGS) for _ in range(2))
        first, rows = model.suggest(BUDGET, x), np.empty(0, np.int64)
        shuffled = np.random.default_rng(seed).permutation(len(truth))
        by_count: dict[int, list[np.ndarray]] = {}
        for count in range(BATCH, BUDGET + 1, BATCH):
            rows = (
                np.r_[rows, model.suggest(BATCH)] if hasattr(model, "classes_") else first[:count]
            )
            by_count[count] = [_label(model, drawn, rows)]
            if count % (2 * BATCH) == 0:
                by_count[count].append(_label(passive, drawn, shuffled[:count]))
    rest = np.setdiff1d(np.arange(len(truth)), np.r_[rows, shuffled[:BUDGET]])
    accuracies = [
        [100 * np.mean((each == truth)[rest]) for each in own] for own in by_count.values()
    ]
    f1 = [f1_score(truth[rest], each[rest], average="macro") for each in by_count[BUDGET]]
    return {
        "suggested": [each[0] for each in accuracies],
        "random": [each[1] for each in accuracies if len(each) > 1],
        "F1": [100 * each for each in f1],
        "coverage": [*_coverage(model, truth), *_coverage(passive, truth)],
    }


def _coverage(model: AutoLabeler, truth: np.ndarray) -> tuple[float, float]:
    """Return whether the accuracy's interval holds, and how many of the shares' intervals do."""
    if not hasattr(model, "classes_") or np.isnan(model.accuracy_):
        return 0, 0  # no figure counts as one that is wrong
    rest = np.setdiff1d(np.flatnonzero(truth >= 0), model.labeled_indices_)
    accuracy = np.mean((model.transduction_ == truth)[rest])
    low, high = model.accuracy_interval_
    return float(low <= accuracy <= high), share_coverage(model.class_shares_, truth)


def _label(model: AutoLabeler, drawn: Any, rows: np.ndarray) -> np.ndarray:
    """Return all rows' labels from the true ones of `rows`. Of one class, all rows get that."""
    y = label_rows(drawn.truth, rows)
    if len(np.unique(drawn.truth[rows])) < 2:
        return np.full_like(y, drawn.truth[rows[0]])
    fitted = (
        model.update(y) if hasattr(model, "classes_") else model.fit(drawn.x, y, graph=drawn.graph)
    )
    return fitted.transduction_


def banking77(seed: int, has_names: bool, is_suggested: bool) -> dict[str, Any]:
    """Label Banking77's test questions, and score those that are left after each batch."""
    table = pd.read_csv(data_path("text/banking77_test.csv")).sample(frac=1, random_state=seed)
    truth, y = table.category.to_numpy(object), np.full(len(table), None)
    classes = sorted(set(truth)) if has_names else None
    model = AutoLabeler(classes=classes, embed=TEXT_MODEL, random_state=seed, **_SETTINGS)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        x = model.encode_training_data(table[["text"]])
        accuracies = [
            100 * np.mean(model.fit(x, y).transduction_ == truth) if has_names else np.nan
        ]
        for count in range(BATCH, BUDGET + 1, BATCH):
            is_fitted = hasattr(model, "classes_")
            rows = (
                model.suggest(BATCH, None if is_fitted else x) if is_suggested else np.arange(count)
            )
            y[rows] = truth[rows]
            model = model.update(y) if is_fitted else model.fit(x, y)
            accuracies.append(100 * np.mean((model.transduction_ == truth)[pd.isna(y)]))
    return {"accuracies": accuracies}
