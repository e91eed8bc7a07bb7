"""Fits with simulated weak labels, and the list of label issues beside cleanlab's."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from bench.measure import labeler, timed, warm_up
from bench.peers import features
from bench.runner import Measures, Run, grid
from bench.sources import Simulator
from bench.tables import Table, cell
from bench.tasks import Draw, Task, corpus, label_rows, tables

LABELS = 100
FLIPPED = 0.1


def _on_a_fifth(simulator: Simulator) -> np.ndarray:
    return np.where(simulator.rng.random(simulator.n) < 0.2, simulator.hard_rows(), -1)


SOURCES = {
    "errors at random": Simulator.independent,
    "errors on hard rows": Simulator.hard_rows,
    "a weak model": Simulator.weak_model,
    "rules": Simulator.rules,
    "the first three": lambda own: np.c_[own.independent(), own.hard_rows(), own.weak_model()],
    "hard rows, on a fifth": _on_a_fifth,
    "useless": Simulator.useless,
    "contrary": Simulator.contrary,
}
USEFUL = list(SOURCES)[:6]


def with_random_labels() -> list[Task]:
    """Return each data set without a graph once, with rows to spare for the simulator."""
    return [
        replace(
            task, kind=task.kind.partition(",")[0], labels=LABELS, sampling="at random", rows=3000
        )
        for task in corpus()
        if task.kind not in ("tables, 300 labels", "graphs")
    ]


@lru_cache(1)
def _without_guesses(task: Task, seed: int) -> tuple[Draw, Simulator, np.ndarray, float]:
    """Return two thirds of the rows, their simulator, and a fit's probabilities and seconds."""
    warm_up()
    whole = task.draw(seed)
    simulator = Simulator.of(task.kind, whole.x, whole.truth, 2 * len(whole.y) // 3, seed)
    drawn = whole.take(np.arange(simulator.n))
    seconds, model = timed(lambda: labeler(seed).fit(drawn.x, drawn.y))
    proba = np.zeros((simulator.n, whole.truth.max() + 1))
    proba[:, model.classes_] = model.label_distributions_
    return drawn, simulator, proba, seconds


def confusion_product(drawn: Draw, proba: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Multiply by each source's confusion matrix on the labels, smoothed towards its accuracy."""
    c, is_given = proba.shape[1], drawn.y >= 0
    for own in guesses.T:
        is_checked = is_given & (own >= 0)
        if len(set(own[own >= 0])) == 1:  # a rule: its silence is its other answer
            counts = np.ones((c, 2)) / 2
            np.add.at(counts, (drawn.y[is_given], (own[is_given] >= 0).astype(int)), 1)
            proba = (
                proba * (counts / counts.sum(axis=1, keepdims=True))[:, (own >= 0).astype(int)].T
            )
            continue
        right = (np.sum((own == drawn.y)[is_checked]) + 1) / (is_checked.sum() + 2)
        counts = 5 * np.where(np.eye(c), right, (1 - right) / (c - 1))
        np.add.at(counts, (drawn.y[is_checked], own[is_checked]), 1)
        likelihoods = (counts / counts.sum(axis=1, keepdims=True)).T[own]
        proba = proba * np.where(own[:, None] >= 0, likelihoods, 1)
    return proba.argmax(axis=1)


def with_sources(task: Task, seed: int, sources: str) -> Measures:
    """Fit with one kind of source. Alone, a source has the labels' model fill its gaps."""
    drawn, simulator, proba, base_seconds = _without_guesses(task, seed)
    rng = np.random.default_rng([seed, list(SOURCES).index(sources)])
    guesses = SOURCES[sources](replace(simulator, rng=rng)).reshape(simulator.n, -1)
    seconds, model = timed(lambda: labeler(seed).fit(drawn.x, drawn.y, weak_labels=guesses))
    alone, accuracy = proba.argmax(axis=1), drawn.accuracy(model.transduction_)
    others = replace(drawn, is_tested=drawn.tested & (guesses < 0).all(axis=1))
    low, high = model.accuracy_interval_
    is_right = (guesses == drawn.truth[:, None])[guesses >= 0]
    return {
        "right": 100 * is_right.mean(),
        "labels": drawn.accuracy(alone),
        "source": max(drawn.accuracy(np.where(own >= 0, own, alone)) for own in guesses.T),
        "product": drawn.accuracy(confusion_product(drawn, proba, guesses)),
        "dagefast": accuracy,
        "others": others.accuracy(model.transduction_) - others.accuracy(alone),
        "holds": float(low <= accuracy / 100 <= high) if high - low < 1 else np.nan,
        "time": seconds / base_seconds,
    }


def _all_sources(task: Task, seed: int) -> dict[str, Any]:
    return {f"{s}: {k}": v for s in SOURCES for k, v in with_sources(task, seed, s).items()}


def sources_table(run: Run) -> Table:
    """Average each task's draws, and then the tasks."""
    cases = grid(task=run.tasks(with_random_labels()), seed=run.seeds(3))
    runs = run.cases(_all_sources, cases, compare=False).groupby("name").mean(numeric_only=True)
    by_source = {
        name: runs.filter(like=f"{name}: ").rename(columns=lambda title: title.partition(": ")[2])
        for name in SOURCES
    }
    for own in by_source.values():
        own["gain"] = own.dagefast - own[["labels", "source"]].max(axis=1)
    by_source = {name: by_source[name] for name in USEFUL} | {
        "all of these": pd.concat(by_source[name] for name in USEFUL).groupby("name").mean(),
        **{name: own for name, own in by_source.items() if name not in USEFUL},
    }
    rows = []
    for name, own in by_source.items():
        means, gains = own.mean(), own.gain
        accuracies = (cell(means[key]) for key in ("labels", "source", "product", "dagefast"))
        others = f"{means.others:+.1f}" if name in ("rules", "hard rows, on a fifth") else ""
        rows.append(
            [
                name,
                cell(means.right, 0),
                *accuracies,
                *(
                    f"{gains.mean():+.1f}",
                    f"{gains.min():+.1f}",
                    f"{np.sum(gains < -1)} of {len(own)}",
                ),
                *(others, cell(means.holds, 2), cell(own.time.median())),
            ]
        )
    accuracies = ["labels alone", "source alone", "product", "dagefast"]
    gains = ["gain", "least gain", "tasks under -1", "gain without a guess"]
    return Table(["source", "% right", *accuracies, *gains, "interval holds", "time"], rows)


def flipped_labels(task: Task, seed: int, labels: str) -> Measures:
    """Return average precisions, in percent. A label that is not listed counts as ranked last."""
    from cleanlab.rank import get_label_quality_scores

    drawn, rng = task.draw(seed), np.random.default_rng(seed)
    n, c = len(drawn.y) if labels == "all" else int(np.sum(drawn.y >= 0)), drawn.truth.max() + 1
    y, is_flipped = label_rows(drawn.truth, np.arange(n)), rng.permutation(n) < FLIPPED * n
    y[:n] = (y[:n] + is_flipped * rng.integers(1, c, n)) % c
    seconds, issues = timed(lambda: labeler(seed).fit(drawn.x, y).label_issues_)
    scores = issues.set_index("row").score.reindex(range(n), fill_value=0)

    def peer() -> np.ndarray:
        x, codes = features("tables", drawn.x)[:n], np.unique(y[:n], return_inverse=True)[1]
        forest = RandomForestClassifier(200, random_state=0)
        proba = cross_val_predict(forest, x, codes, cv=5, method="predict_proba")
        return 1 - get_label_quality_scores(codes, proba)

    peer_seconds, peer_scores = timed(peer)
    return {
        "dagefast": 100 * average_precision_score(is_flipped, scores),
        "cleanlab": 100 * average_precision_score(is_flipped, peer_scores),
        "seconds": seconds,
        "cleanlab seconds": peer_seconds,
    }


def issues_table(run: Run) -> Table:
    """Average over the tables, with 300 labels and with all."""
    cases = grid(labels=["300", "all"], task=run.tasks(tables(300)), seed=run.seeds(2))
    runs, rows = run.cases(flipped_labels, cases, compare=False), []
    for labels, own in runs.groupby("labels", sort=False):
        tasks = own.groupby("name").mean(numeric_only=True)
        wins = f"{np.sum(tasks.dagefast >= tasks.cleanlab)} of {len(tasks)}"
        seconds = (cell(tasks[name].median(), 2) for name in ("seconds", "cleanlab seconds"))
        rows.append(
            [labels, cell(tasks.dagefast.mean()), cell(tasks.cleanlab.mean()), wins, *seconds]
        )
    return Table(["labels", "dagefast", "cleanlab", "ahead on", "seconds", "cleanlab's"], rows)


TABLES = {"sources": sources_table, "label-issues": issues_table}
