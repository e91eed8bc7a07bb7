"""The tasks of the corpus and of the few-label suite, by their kind."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import f1_score

from bench import corpus, synthetic
from bench.data import keep_labels
from bench.few_labels import LABELS_PER_CLASS
from dagefast.datasets import read_planetoid

CITATION_GRAPHS = ("cora", "citeseer", "pubmed")


class Task(NamedTuple):
    """A data set, and how its labels are drawn."""

    kind: str
    name: str
    labels: int | None = None  # at random, or in each class of a shape; None: as its kind has them


def all_tasks() -> list[Task]:
    """Return every task, in the order of the tables of results."""
    tables = corpus.names("tables")
    return [
        *(Task(f"tables, {n} labels", name, n) for n in (50, 300) for name in tables),
        *(Task(k, name) for k in corpus.OTHER_KINDS for name in corpus.names(k)),
        *(Task("graphs", name) for name in (*corpus.names("graphs"), *CITATION_GRAPHS)),
        *(Task("few-label suite", name) for name in LABELS_PER_CLASS),
    ]


def draw(name: str, seed: int, labels: int | None) -> corpus.Draw:
    """Draw rows and labels. A citation graph is whole, and has its public labels at any seed."""
    if name in synthetic.SHAPES:
        x, truth = synthetic.shapes(name, seed)
        return corpus.Draw(x, truth, keep_labels(truth, labels, seed))
    if name in LABELS_PER_CLASS and labels:
        drawn = corpus.draw(name, seed)
        return replace(drawn, y=np.where(np.arange(len(drawn.y)) < labels, drawn.truth, -1))
    if name not in CITATION_GRAPHS:
        return corpus.draw(name, seed, labels)
    data = read_planetoid(name)
    numbers = np.arange(len(data.truth))
    y = np.where(numbers < data.public_labels, data.truth, -1)
    return corpus.Draw(data.x, data.truth, y, data.graph, is_tested=numbers >= data.n_train)


def score(drawn: corpus.Draw, labels: np.ndarray) -> dict[str, float]:
    """Return the accuracy and the macro-F1 of labels for all rows, in per cent."""
    f1 = f1_score(drawn.truth[drawn.tested], labels[drawn.tested], average="macro")
    return {"accuracy": drawn.accuracy(labels), "f1": 100 * f1}
