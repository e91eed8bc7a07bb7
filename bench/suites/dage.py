"""DAGE on citation graphs and on images, beside the baselines of its paper.

The paper is Tu, Wang, Yang and Kasabov, Neural Networks 146, 2022.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.baselines import citation
from bench.baselines.consistency import PiModel, TemporalEnsembling
from bench.measure import timed
from bench.runner import Measures, Run, grid
from bench.tables import Table, cell, mean_and_deviation
from bench.tasks import CITATIONS, IMAGES, Draw, Task
from bench.workers import ROOT
from dagefast import DAGE

Settings = dict[str, Any]

BASELINES = {
    "Feat": citation.feat,
    "manifold regularisation (MR)": citation.manifold_regularization,
    "semi-supervised embedding (SSEmb)": citation.semi_supervised_embedding,
    "Planetoid-I": citation.planetoid,
}
WHOLE_GRAPH = "default recipe, given the whole graph"
RECIPES: dict[str, Settings] = {
    "paper recipe": {"recipe": "paper"},
    "authors recipe": {"recipe": "authors"},
    # It is pre-trained for as long as the paper recipe is.
    "authors recipe, pre-trained on the graph": {"recipe": "authors", "pretrain": 1 / 15},
    "default recipe": {},
    WHOLE_GRAPH: {},
}
# Test accuracy on Cora, Citeseer and Pubmed. GCN's is from Kipf and Welling (ICLR 2017).
TABLE_8 = {
    "Feat": (57.4, 57.2, 69.8),
    "MR": (59.5, 60.1, 70.7),
    "SSEmb": (59.0, 59.6, 71.1),
    "Planetoid-I": (61.2, 64.7, 77.2),
    "DAGE": (65.1, 67.1, 76.5),
    "GCN, given the whole graph": (81.5, 70.3, 79.0),
}
ABLATIONS: dict[str, Settings] = {
    "as published": {},
    "epsilon = 0": {"weight_decay": 0},
    "epsilon = 0.0001": {"weight_decay": 1e-4},
    "contexts from Z only": {"r2": 1},
    "contexts from pseudo-labels only": {"r2": 0},
    "no embedding loss": {"embedding_weight": 0},
    **{f"{m} anchors": {"anchors": m} for m in (10, 50, 800)},
}

LABELS_ALONE = {"embedding_weight": 0, "pseudo_label_weight": 0, "compare": False}
# The weight is the best of 3, 10 and 30 for Mean Teacher, on another seed and on training rows.
_CONSISTENCY = LABELS_ALONE | {"consistency_weight": 3}
# Table 2's weights for SVHN.
_PAPER_LOSSES = LABELS_ALONE | {
    "embedding_weight": 0.2,
    "consistency_weight": 1.5,
    "consistency_on": "features",
}
# The estimator, its changes to the default recipe, and its accuracy in Table 4 with 500 labels.
IMAGE_METHODS: dict[str, tuple[type[DAGE], Settings, str]] = {
    "labels alone": (DAGE, LABELS_ALONE, ""),
    "Π model": (PiModel, _CONSISTENCY, "93.35"),
    "temporal ensembling": (TemporalEnsembling, _CONSISTENCY, "94.88"),
    "Mean Teacher": (DAGE, _CONSISTENCY, "95.82"),
    "DAGE, the paper's losses": (DAGE, _PAPER_LOSSES, "96.32"),
    "DAGE, default": (DAGE, {}, ""),
    "default, without the embedding loss": (DAGE, {"embedding_weight": 0}, ""),
}
QUOTED = {"WCP": "96.25", "LPDSSL": "90.51", "Π + SNTG": "95.48", "TempEns + SNTG": "95.54"}
LONG_RUNS = {  # the title, the minutes and the seeds
    "cifar10-jpeg": ("CIFAR-10, 50,000 lossy JPEG copies", 10, 1),
    "svhn": ("SVHN, 8,000 images", 3, 1),
    "mnist": ("MNIST, 60,000 images", 2, 3),
}
PICTURES = ROOT / "build" / "pictures"
TINY: Settings = {"steps": 4, "compare": False}


def _split(drawn: Draw) -> tuple[Draw, Draw]:
    return drawn.take(np.flatnonzero(~drawn.tested)), drawn.take(np.flatnonzero(drawn.tested))


def train_and_test(model: DAGE, drawn: Draw) -> Measures:
    """Fit to the training rows and their edges, and score both networks on the test rows."""
    train, test = _split(drawn)
    seconds, _ = timed(lambda: model.fit(train.x, train.y, graph=train.graph))
    return {
        "teacher": test.accuracy(model.predict(test.x)),
        "student": test.accuracy(model.predict(test.x, student=True)),
        "steps": model.n_steps_,
        "seconds": seconds,
    }


def fit_citations(task: Task, seed: int, method: str, settings: Settings) -> Measures:
    """Fit one of the BASELINES or the RECIPES to a public split, and score its test rows."""
    drawn = task.draw(seed)

    def work() -> Measures:
        if method in BASELINES:
            train, test = _split(drawn)
            predict = BASELINES[method](train.x, train.y, train.graph, seed)
            return {"teacher": test.accuracy(predict(test.x))}
        model = DAGE(device="cpu", random_state=seed, **RECIPES[method], **settings)
        if method != WHOLE_GRAPH:
            return train_and_test(model, drawn)
        model.fit(drawn.x, drawn.y, graph=drawn.graph)
        return {"teacher": drawn.accuracy(model.transduction_)}

    seconds, measures = timed(work, time.process_time)
    return measures | {"seconds": seconds}


def citations_table(run: Run) -> Table:
    """Table 8: test accuracy on the public splits."""
    tasks, methods = run.tasks(CITATIONS), [*BASELINES, *RECIPES]
    cases = grid(method=methods, seed=run.seeds(2), task=tasks, settings=[run.size({}, TINY)])
    rows = [
        [
            method,
            *(mean_and_deviation(own.teacher[own.name == task.name]) for task in CITATIONS),
            cell(own.seconds.max(), 0),
        ]
        for method, own in run.cases(fit_citations, cases).groupby("method", sort=False)
    ]
    rows += [[f"*published {name}*", *figures, ""] for name, figures in TABLE_8.items()]
    return Table(["method", "Cora", "Citeseer", "Pubmed", "longest run, CPU s"], rows)


def ablations_table(run: Run) -> Table:
    """Tables 6 and 7 and Figure 7, on Citeseer, with a tenth of the paper's steps."""
    tasks, rows = run.tasks([task for task in CITATIONS if task.name == "citeseer"]), []
    for name, change in run.some(ABLATIONS.items()):
        settings = run.size({"steps": 3000}, TINY) | change
        cases = grid(task=tasks, seed=run.seeds(5), method=["paper recipe"], settings=[settings])
        runs = run.cases(fit_citations, cases)
        rows.append([name, mean_and_deviation(runs.teacher), mean_and_deviation(runs.student)])
    return Table(["variant", "teacher", "student"], rows)


def fit_images(
    task: Task, seed: int, method: str, settings: Settings, draws: bool = False
) -> Measures:
    """Train one of the IMAGE_METHODS. If it `draws`, also save a map of the test images."""
    estimator, changes, _ = IMAGE_METHODS[method]
    drawn, model = task.draw(seed), estimator(device="cpu", random_state=seed, **changes | settings)
    measures = train_and_test(model, drawn)
    if draws:
        tested = np.random.default_rng(0).permutation(np.flatnonzero(drawn.tested))
        shown = drawn.take(tested[:2000])
        path = PICTURES / f"{task.name.removesuffix('-jpeg')}-tsne.png"
        draw_embeddings(model.transform(shown.x)[:, 128:], shown.truth, path)
    return measures


def draw_embeddings(embeddings: np.ndarray, truth: np.ndarray, path: Path) -> None:
    """Save a t-SNE map of the embeddings, coloured by class, as in the paper's Figure 6."""
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE

    figure = Figure(figsize=(4, 4), layout="tight")
    axes = figure.subplots()
    axes.scatter(*TSNE(random_state=0).fit_transform(embeddings).T, c=truth, cmap="tab10", s=4)
    axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def from_scratch_table(run: Run) -> Table:
    """The default recipe beside labels alone, each with a time limit."""
    cases = []
    for task in run.size(IMAGES.values(), [IMAGES["mnist"].tiny()]):
        _, minutes, seeds = LONG_RUNS[task.name]
        settings = run.size({"time_limit": 60 * minutes, "flip": "cifar" in task.name}, TINY)
        case = {"task": task, "seed": run.first_seed, "settings": settings}
        cases.append(case | {"method": "labels alone"})
        for seed in run.seeds(seeds):
            cases.append(case | {"method": "DAGE, default", "seed": seed, "draws": seed == 0})
    rows = []
    for task, own in run.cases(fit_images, cases).groupby("task", sort=False):
        alone, ours = own[:1], own[1:]
        scores = (", ".join(cell(value, 2) for value in each.teacher) for each in (ours, alone))
        cost = cell(ours.seconds.max(), 0), f"{ours.steps.mean():,.0f}"
        rows.append([LONG_RUNS[task.name][0], f"{task.labels:,}", *cost, *scores])
    header = ["data", "labels", "seconds", "steps", "DAGE, each seed", "labels alone, seed 0"]
    return Table(header, rows)


def svhn_table(run: Run) -> Table:
    """The methods of Table 4 on SVHN, at equal time."""
    tasks = run.tasks([IMAGES["svhn"]])
    settings = run.size({"time_limit": 45, "compare": False}, TINY)
    cases = grid(task=tasks, seed=run.seeds(3), method=IMAGE_METHODS, settings=[settings])
    rows = [
        [name, mean_and_deviation(own.teacher), f"{own.steps.mean():,.0f}", IMAGE_METHODS[name][2]]
        for name, own in run.cases(fit_images, cases).groupby("method", sort=False)
    ]
    rows += [[f"*{name}*", "", "", accuracy] for name, accuracy in QUOTED.items()]
    return Table(["method", "accuracy", "steps", "published"], rows)


TABLES = {
    "citation-graphs": citations_table,
    "from-scratch": from_scratch_table,
    "svhn-methods": svhn_table,
    "ablations": ablations_table,
}
