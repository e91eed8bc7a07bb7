"""One experiment a function. Each takes a task and a seed, and returns its table's columns."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_recall_curve, roc_auc_score

from bench import corpus, synthetic
from bench.accuracy.peers import features_for_peers
from bench.accuracy.tasks import CITATION_GRAPHS, draw
from bench.data import data_path, keep_labels
from bench.few_labels import draw_task, load
from bench.trust.audits import audit, share_coverage
from dagefast import AutoLabeler
from dagefast.diagnostics.accuracy import wilson
from dagefast.diagnostics.novelty import is_novel

CALIBRATION_BINS = 15
NOVEL_CLASSES = {"banking77": 10, "isolet": 3, "mnist": 1, "cifar10": 1}
GROUPED = {  # the labels in each labeled group, and the number of such groups
    "1 label of 60 subjects": (1, 60),
    "2 labels of 40 subjects": (2, 40),
    "all 10 labels of 30 subjects": (10, 30),
    "isolet, 6 labels of 15 speakers": (6, 15),
    "isolet, 20 labels of 8 speakers": (20, 8),
    "isolet, all 52 labels of 4 speakers": (52, 4),
}
UNBALANCED = ("bank_marketing", "credit_g", "kc1", "mammography", "ozone", "sick", "telco_churn")
MIN_RECALL = 0.8
DRIFTS = (
    *(f"gas, batch {old} to {new}" for old in "128" for new in "128" if old != new),
    *(f"{name}, shifted" for name in ("cardiotocography", "magic", "pendigits", "satimage")),
)

Metrics = dict[str, float]  # by the name of the table's column


def fit(
    x: Any, y: np.ndarray, seed: int, groups: Any = None, graph: Any = None, **settings: Any
) -> AutoLabeler:
    """Fit an AutoLabeler with its defaults, on one core."""
    model = AutoLabeler(network=False, n_jobs=1, device="cpu", random_state=seed, **settings)
    return model.fit(x, y, groups, graph=graph)


def label_rows(truth: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the true classes of the given rows, and -1 for the others."""
    return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)


def relative_width(model: AutoLabeler, accuracy: float, count: int) -> float:
    """Return the width of the model's interval over that of Wilson's for `count` trials."""
    return np.diff(model.accuracy_interval_)[0] / np.diff(wilson(accuracy, count))[0]


def evaluate(model: AutoLabeler, truth: np.ndarray, rows: np.ndarray, n_labels: int) -> Metrics:
    """Compare the model's confidences and its estimate with the true classes of some rows."""
    confidence = model.label_distributions_.max(axis=1)[rows]
    is_right = model.transduction_[rows] == truth[rows]
    accuracy = is_right.mean()
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    low, high = model.accuracy_interval_
    if np.isnan(model.accuracy_):  # its interval, from 0 to 1, must not count as one that holds
        return {"no figure": 1}
    return {
        "accuracy": 100 * accuracy,
        "estimate": 100 * model.accuracy_,
        "ECE": np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins),
        "interval coverage": float(low <= accuracy <= high),
        "relative width": relative_width(model, accuracy, n_labels),
        "flagged as novel": np.mean(is_novel(model.novelty_[rows])),
        "no figure": 0,
    }


def random_labels(task: str, seed: int) -> Metrics:
    """Fit to labels that are drawn at random, as many as the task has, and audit the result."""
    name, _, labels = task.partition(", ")
    drawn = draw(name, seed, int(labels) if labels else None)
    rng, truth = np.random.default_rng(seed), drawn.truth
    if not labels:
        pool = np.flatnonzero(
            ~drawn.tested & (truth >= 0) if name in CITATION_GRAPHS else truth >= 0
        )
        drawn = replace(
            drawn, y=label_rows(truth, rng.permutation(pool)[: max(np.sum(drawn.y >= 0), 30)])
        )
    model, is_unlabeled = fit(drawn.x, drawn.y, seed, graph=drawn.graph), drawn.y < 0
    metrics = evaluate(model, truth, is_unlabeled & (truth >= 0), np.sum(~is_unlabeled))
    metrics["suspect labels"] = len(model.suspect_labels_) / np.sum(~is_unlabeled)
    metrics["coverage of the shares"] = share_coverage(model.class_shares_, truth)
    return metrics | audit(model, truth, np.flatnonzero(is_unlabeled & (truth >= 0)), rng)


def drift(task: str, seed: int) -> Metrics:
    """Fit to most rows of a batch or a table, and predict its other rows and drifted ones."""
    rng = np.random.default_rng(seed)
    if task.startswith("gas"):
        table = pd.read_parquet(data_path("corpus/drift/gas_batches.parquet"))
        table = table.sample(frac=1, random_state=seed).astype({"batch": str, "label": int})
        old, new = (table[table.batch == task.split()[place]] for place in (2, 4))
        x, drifted = (part.drop(columns=["batch", "label"]) for part in (old, new))
        truth, drifted_truth = old.label.to_numpy() - 1, new.label.to_numpy() - 1
        n = int(0.7 * len(x))
        y = keep_labels(truth[:n], 8, seed)
    else:  # a third of the columns move by two standard deviations
        drawn, n = corpus.draw(f"tables/{task.partition(',')[0]}", seed, 100), 1400
        x, y, drifted_truth = drawn.x, drawn.y[:n], drawn.truth[n:]
        moves = rng.choice([-2, 2], x.shape[1]) * (rng.permutation(x.shape[1]) < x.shape[1] / 3)
        drifted = x[n:] + moves * x.std()
    model, warned = fit(x[:n], y, seed), []
    for rows in (x[n:], drifted):
        with warnings.catch_warnings(record=True, action="always") as caught:
            proba = model.predict_proba(rows)
        warned.append(float(any("unlike the training rows" in str(w.message) for w in caught)))
    is_wrong, is_flagged = (
        model.classes_[proba.argmax(axis=1)] != drifted_truth,
        is_novel(model.novelty(drifted)),
    )
    return {
        "wrong": is_wrong.mean(),
        "flagged": is_flagged.mean(),
        "passed and wrong": np.mean(is_wrong & ~is_flagged & (proba.max(axis=1) >= 0.9)),
        "warned": warned[1],
        "ordinary rows flagged": is_novel(model.novelty(x[n:])).mean(),
        "ordinary files warned of": warned[0],
    }


def rare_class(task: str, seed: int) -> Metrics:
    """Look for the rare class, beside a forest that is given our recall in hindsight."""
    drawn = corpus.draw(f"tables/{task}", seed, 300)
    rare, rest = int(np.bincount(drawn.truth).argmin()), drawn.y < 0
    is_rare = drawn.truth[rest] == rare
    model = fit(drawn.x, drawn.y, seed, positive=rare, min_recall=MIN_RECALL)
    is_found = model.transduction_[rest] == rare
    x = features_for_peers("tables", drawn.x)
    forest = RandomForestClassifier(200, random_state=0).fit(x[~rest], drawn.y[~rest])
    precisions, recalls, _ = precision_recall_curve(is_rare, forest.predict_proba(x[rest])[:, rare])
    alone = fit(drawn.x, np.where(drawn.y == rare, rare, -1), seed, positive=rare)
    return {
        "share": is_rare.mean(),
        "recall": is_found[is_rare].mean(),
        "precision": is_rare[is_found].mean(),
        "forest's precision": precisions[recalls >= is_found[is_rare].mean()][-1],
        "AUROC": roc_auc_score(is_rare, model.label_distributions_[rest, rare]),
        "AUROC from its labels alone": roc_auc_score(
            is_rare, alone.label_distributions_[rest, rare]
        ),
    }


def isolet_by_speaker(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ISOLET's rows, letters and speakers, shuffled and with the speakers renumbered.

    The file does not name the speakers. Each letter has 60 rows, and consecutive pairs of those
    deviate from the letter's mean alike in all letters: 30 speakers say each letter twice.
    """
    x, letters = load("isolet")
    rng = np.random.default_rng(seed)
    speakers = rng.permutation(30)[np.arange(len(x)) % 60 // 2]
    order = rng.permutation(len(x))
    return x[order], letters[order].astype(int), speakers[order]


def grouped(task: str, seed: int) -> Metrics:
    """Evaluate a fit on the groups that have no label, beside a fit that is not told the groups."""
    if "isolet" in task:
        x, truth, groups = isolet_by_speaker(seed)
    else:
        x, truth, groups = synthetic.subjects(200, 10, seed)
    per_group, n_groups = GROUPED[task]
    rank_in_group = pd.Series(groups).groupby(groups).cumcount()
    y = np.where((groups < n_groups) & (rank_in_group < per_group), truth, -1)
    model = fit(x, y, seed, groups)
    metrics = evaluate(model, truth, groups >= n_groups, per_group * n_groups)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ungrouped = fit(x, y, seed)
    return metrics | {
        "relative width, by groups": relative_width(model, metrics["accuracy"] / 100, n_groups),
        "estimate without groups": 100 * ungrouped.accuracy_,
        "warned": float(any("near-duplicate" in str(warning.message) for warning in caught)),
    }


def novelty(task: str, seed: int) -> Metrics:
    """Withhold all labels of some classes, and measure how well their rows are detected."""
    drawn = draw_task(task, seed, balanced=False, rows=4000)
    rows = np.arange(len(drawn.y))
    classes = np.random.default_rng(seed).permutation(drawn.truth.max() + 1)
    is_withheld = np.isin(drawn.truth, classes[: NOVEL_CLASSES[task]])
    y = np.where(is_withheld, -1, drawn.y)
    fitted = np.flatnonzero((y >= 0) | (rows < 0.75 * len(rows)))
    new = np.setdiff1d(rows, fitted)
    model = fit(drawn.x[fitted], y[fitted], seed)
    unlabeled = y[fitted] < 0
    is_flagged = is_novel(model.novelty_)
    return {
        "AUROC at fit": roc_auc_score(is_withheld[fitted][unlabeled], model.novelty_[unlabeled]),
        "AUROC at predict": roc_auc_score(is_withheld[new], model.novelty(drawn.x[new])),
        "novel rows flagged": np.mean(is_flagged[is_withheld[fitted]]),
        "others flagged": np.mean(is_flagged[~is_withheld[fitted]]),
    }


def label_issues(task: str, seed: int) -> Metrics:
    """Flip 20 of 200 labels to another class, and count those that head `suspect_labels_`."""
    drawn = draw_task(task, seed)
    y = label_rows(drawn.truth, np.arange(200))  # the rows are shuffled
    flipped = np.arange(20)
    y[flipped] = (y[flipped] + np.random.default_rng(seed).integers(1, 10, 20)) % 10
    listed = fit(drawn.x, y, seed).suspect_labels_
    return {
        "flipped among the first 20": np.isin(flipped, listed[:20]).mean(),
        "labels listed": len(listed),
    }
