"""What AutoLabeler says about its own labels, beside the true classes."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_recall_curve, roc_auc_score

from bench import synthetic
from bench.measure import calibration_error, labeler
from bench.peers import features
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell
from bench.tasks import (
    FEW_LABELS,
    Task,
    corpus,
    data_path,
    keep_labels,
    label_rows,
    load,
    table_task,
)
from dagefast import AutoLabeler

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
AUDITS, ANSWERS, TARGET = 5, 300, 0.95  # of each fit
DRIFTS = (
    *(f"gas, batch {old} to {new}" for old in "128" for new in "128" if old != new),
    *(f"{name}, shifted" for name in ("cardiotocography", "magic", "pendigits", "satimage")),
)

NOVEL_ABOVE = 1  # the novelty score from which a row is flagged
# Percentages and counts; the other columns are fractions and ratios.
ONE_DECIMAL = {"accuracy", "estimate", "estimate without groups"}


def wilson_width(proportion: float, count: float) -> float:
    """Return the width of Wilson's 90% interval."""
    ratio = 1.645**2 / count
    return 2 * np.sqrt(ratio * proportion * (1 - proportion) + ratio**2 / 4) / (1 + ratio)


def relative_width(model: AutoLabeler, accuracy: float, count: int) -> float:
    """Return the width of the model's interval over that of Wilson's for `count` trials."""
    return np.diff(model.accuracy_interval_)[0] / wilson_width(accuracy, count)


def evaluate(model: AutoLabeler, truth: np.ndarray, rows: np.ndarray, n_labels: int) -> Measures:
    """Compare the model's confidences and its estimate with the true classes of some rows."""
    confidence = model.label_distributions_.max(axis=1)[rows]
    is_right = model.transduction_[rows] == truth[rows]
    accuracy = is_right.mean()
    low, high = model.accuracy_interval_
    if np.isnan(model.accuracy_):  # its interval, from 0 to 1, must not count as one that holds
        return {"no figure": 1}
    return {
        "accuracy": 100 * accuracy,
        "estimate": 100 * model.accuracy_,
        "ECE": calibration_error(confidence, is_right),
        "interval coverage": float(low <= accuracy <= high),
        "relative width": relative_width(model, accuracy, n_labels),
        "flagged as novel": np.mean(model.novelty_[rows] > NOVEL_ABOVE),
        "no figure": 0,
    }


def share_coverage(shares: pd.DataFrame, truth: np.ndarray) -> float:
    """Return the fraction of the classes whose interval holds their share of the rows."""
    true = pd.Series(truth).value_counts(normalize=True).reindex(shares.index)
    return float(true.between(shares.low - 1e-12, shares.high + 1e-12).mean())


def audit(
    model: AutoLabeler, truth: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> Measures:
    """Audit random samples of the `rows`, and hold the results against the true classes."""
    is_right = model.transduction_ == truth
    ranked = rows[np.argsort(-model.label_distributions_.max(axis=1)[rows], kind="stable")]
    qualifies = is_right[ranked].cumsum() >= TARGET * np.arange(1, len(rows) + 1)
    largest = np.flatnonzero(qualifies).max(initial=-1) + 1
    samples = (rng.permutation(rows)[:ANSWERS] for _ in range(AUDITS))
    proofs = [model.certify(sample, truth[sample].astype(object), TARGET) for sample in samples]
    sets = [proof.rows for proof in proofs]
    measures = {
        "audits that fail": np.mean([len(s) and is_right[s].mean() < TARGET for s in sets]),
        "audit's coverage of the shares": np.mean(
            [share_coverage(proof.class_shares, truth) for proof in proofs]
        ),
        "width over counting's": np.mean([_width_over_counting(proof) for proof in proofs]),
    }
    if 2 * largest >= len(rows):
        measures["certified"] = np.mean([min(len(each) / largest, 1) for each in sets])
    return measures


def _width_over_counting(proof: Any) -> float:
    """Return the mean width of an audit's intervals of the shares, over Wilson's of its counts."""
    m = proof.n_answers
    counted = [
        wilson_width(np.mean(proof.answers == code), m) for code in range(len(proof.classes))
    ]
    return float((proof.class_shares.high - proof.class_shares.low).sum() / sum(counted))


def random_labels(task: Task, seed: int) -> Measures:
    """Fit to labels that are drawn at random, as many as the task has, and audit the result."""
    drawn, rng = task.draw(seed), np.random.default_rng(seed)
    truth, y = drawn.truth, drawn.y
    if task.sampling != "at random":
        pool = np.flatnonzero(~drawn.tested) if task.sampling == "published" else len(truth)
        y = label_rows(truth, rng.permutation(pool)[: max(np.sum(y >= 0), 30)])
    model = labeler(seed).fit(drawn.x, y, graph=drawn.graph)
    measures = evaluate(model, truth, y < 0, np.sum(y >= 0))
    measures["suspect labels"] = len(model.suspect_labels_) / np.sum(y >= 0)
    measures["coverage of the shares"] = share_coverage(model.class_shares_, truth)
    return measures | audit(model, truth, np.flatnonzero(y < 0), rng)


def drift(name: str, seed: int) -> Measures:
    """Fit to most rows of a batch or a table, and predict its other rows and drifted ones."""
    rng = np.random.default_rng(seed)
    if name.startswith("gas"):
        table = pd.read_parquet(data_path("corpus/drift/gas_batches.parquet"))
        table = table.sample(frac=1, random_state=seed).astype({"batch": str, "label": int})
        old, new = (table[table.batch == name.split()[place]] for place in (2, 4))
        x, drifted = (part.drop(columns=["batch", "label"]) for part in (old, new))
        truth, drifted_truth = old.label.to_numpy() - 1, new.label.to_numpy() - 1
        n = int(0.7 * len(x))
        y = keep_labels(truth[:n], 8, seed)
    else:  # a third of the columns move by two standard deviations
        drawn, n = table_task(f"tables/{name.partition(',')[0]}", 100).draw(seed), 1400
        x, y, drifted_truth = drawn.x, drawn.y[:n], drawn.truth[n:]
        moves = rng.choice([-2, 2], x.shape[1]) * (rng.permutation(x.shape[1]) < x.shape[1] / 3)
        drifted = x[n:] + moves * x.std()
    model, warned = labeler(seed).fit(x[:n], y), []
    for rows in (x[n:], drifted):
        with warnings.catch_warnings(record=True, action="always") as caught:
            proba = model.predict_proba(rows)
        warned.append(float(any("unlike the training rows" in str(w.message) for w in caught)))
    is_wrong = model.classes_[proba.argmax(axis=1)] != drifted_truth
    is_flagged = model.novelty(drifted) > NOVEL_ABOVE
    return {
        "wrong": is_wrong.mean(),
        "flagged": is_flagged.mean(),
        "passed and wrong": np.mean(is_wrong & ~is_flagged & (proba.max(axis=1) >= 0.9)),
        "warned": warned[1],
        "ordinary rows flagged": np.mean(model.novelty(x[n:]) > NOVEL_ABOVE),
        "ordinary files warned of": warned[0],
    }


def rare_class(name: str, seed: int) -> Measures:
    """Look for the rare class, beside a forest that is given our recall in hindsight."""
    drawn = table_task(f"tables/{name}", 300).draw(seed)
    rare, rest = int(np.bincount(drawn.truth).argmin()), drawn.y < 0
    is_rare = drawn.truth[rest] == rare
    model = labeler(seed, positive=rare, min_recall=MIN_RECALL).fit(drawn.x, drawn.y)
    is_found = model.transduction_[rest] == rare
    x = features("tables", drawn.x)
    forest = RandomForestClassifier(200, random_state=0).fit(x[~rest], drawn.y[~rest])
    precisions, recalls, _ = precision_recall_curve(is_rare, forest.predict_proba(x[rest])[:, rare])
    alone = labeler(seed, positive=rare).fit(drawn.x, np.where(drawn.y == rare, rare, -1))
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
    x, letters, _ = load("isolet")
    rng = np.random.default_rng(seed)
    speakers = rng.permutation(30)[np.arange(len(x)) % 60 // 2]
    order = rng.permutation(len(x))
    return x[order], letters[order].astype(int), speakers[order]


def grouped(name: str, seed: int) -> Measures:
    """Evaluate a fit on the groups that have no label, beside a fit that is not told the groups."""
    if "isolet" in name:
        x, truth, groups = isolet_by_speaker(seed)
    else:
        x, truth, groups = synthetic.subjects(200, 10, seed)
    per_group, n_groups = GROUPED[name]
    rank_in_group = pd.Series(groups).groupby(groups).cumcount()
    y = np.where((groups < n_groups) & (rank_in_group < per_group), truth, -1)
    model = labeler(seed).fit(x, y, groups)
    measures = evaluate(model, truth, groups >= n_groups, per_group * n_groups)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ungrouped = labeler(seed).fit(x, y)
    return measures | {
        "relative width, by groups": relative_width(model, measures["accuracy"] / 100, n_groups),
        "estimate without groups": 100 * ungrouped.accuracy_,
        "warned": float(any("near-duplicate" in str(warning.message) for warning in caught)),
    }


def novelty(name: str, seed: int) -> Measures:
    """Withhold all labels of some classes, and measure how well their rows are detected."""
    drawn = replace(FEW_LABELS[name], sampling="covering", rows=4000).draw(seed)
    rows = np.arange(len(drawn.y))
    classes = np.random.default_rng(seed).permutation(drawn.truth.max() + 1)
    is_withheld = np.isin(drawn.truth, classes[: NOVEL_CLASSES[name]])
    y = np.where(is_withheld, -1, drawn.y)
    fitted = np.flatnonzero((y >= 0) | (rows < 0.75 * len(rows)))
    new = np.setdiff1d(rows, fitted)
    model = labeler(seed).fit(drawn.x[fitted], y[fitted])
    unlabeled = y[fitted] < 0
    is_flagged = model.novelty_ > NOVEL_ABOVE
    return {
        "AUROC at fit": roc_auc_score(is_withheld[fitted][unlabeled], model.novelty_[unlabeled]),
        "AUROC at predict": roc_auc_score(is_withheld[new], model.novelty(drawn.x[new])),
        "novel rows flagged": np.mean(is_flagged[is_withheld[fitted]]),
        "others flagged": np.mean(is_flagged[~is_withheld[fitted]]),
    }


def means_table(runs: pd.DataFrame, row_of_run: pd.Series) -> Table:
    """Tabulate each measure's mean by the table's rows and, of more than two, over all runs."""
    measures = runs.drop(columns="seed").select_dtypes("number")
    means = measures.groupby(row_of_run, sort=False).mean()
    if len(means) > 2:
        means.loc["all"] = measures.mean()
    rows = [
        [title, *(cell(value, 1 if name in ONE_DECIMAL else 3) for name, value in row.items())]
        for title, row in means.iterrows()
    ]
    return Table(["task", *means.columns], rows)


def calibration_table(run: Run) -> Table:
    """Tabulate the fits of random labels, by the kind of data."""
    runs = run.cases(random_labels, grid(seed=run.seeds(5), task=run.tasks(corpus())))
    return means_table(runs, runs.kind.replace(["images", "series"], "images and series"))


def named_table(
    experiment: Callable[[str, int], Measures], names: Iterable[str], run: Run, seeds: int = 5
) -> Table:
    """Tabulate an experiment, with a row for each name."""
    runs = run.cases(experiment, grid(seed=run.seeds(seeds), name=run.some(names)))
    return means_table(runs, runs.name)


def drift_table(run: Run) -> Table:
    """Tabulate the real drift of the gas sensors, and the made-up one of the other tables."""
    runs = run.cases(drift, grid(seed=run.seeds(5), name=run.some(DRIFTS)))
    is_gas = runs.name.str.startswith("gas")
    return means_table(runs, is_gas.map({True: "gas sensors", False: "shifted columns"}))


TABLES = {
    "calibration": calibration_table,
    "grouped": partial(named_table, grouped, GROUPED, seeds=20),
    "drift": drift_table,
    "novelty": partial(named_table, novelty, NOVEL_CLASSES),
    "rare-classes": partial(named_table, rare_class, UNBALANCED),
}
