"""Measure DAGE on citation graphs: the paper's Table 8, and its ablations on Citeseer."""

import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from bench.baselines import citation
from bench.runs import mean_and_deviation, run_cases, run_options
from bench.tables import Output, Table, TableCommand
from dagefast import DAGE
from dagefast.datasets import read_dataset
from dagefast.ops.runtime.devices import using_threads

SETS = ("cora", "citeseer", "pubmed")
METHODS = {
    "feat": "Feat",
    "mr": "manifold regularisation (MR)",
    "ssemb": "semi-supervised embedding (SSEmb)",
    "planetoid": "Planetoid-I",
    "paper": "paper recipe",
    "authors": "authors recipe",
    "pretrained": "authors recipe, pre-trained on the graph",
    "default": "default recipe",
    "whole": "default recipe, given the whole graph",
}
BASELINES = {
    "feat": citation.feat,
    "mr": citation.manifold_regularization,
    "ssemb": citation.semi_supervised_embedding,
    "planetoid": citation.planetoid,
}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"recipe": "paper"},
    "authors": {"recipe": "authors"},
    "pretrained": {"recipe": "authors", "pretrain": 1 / 15},  # as long as the paper recipe's
    "default": {},
    "whole": {},
}
# Test accuracy in percent, in the order of SETS. GCN's is from Kipf and Welling (ICLR 2017). The
# rest is Table 8 of Tu, Wang, Yang and Kasabov (Neural Networks 146, 2022).
PUBLISHED = {
    "Feat": (57.4, 57.2, 69.8),
    "MR": (59.5, 60.1, 70.7),
    "SSEmb": (59.0, 59.6, 71.1),
    "Planetoid-I": (61.2, 64.7, 77.2),
    "DAGE": (65.1, 67.1, 76.5),
    "GCN, given the whole graph": (81.5, 70.3, 79.0),
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "as published": {},
    "epsilon = 0": {"weight_decay": 0},
    "epsilon = 0.0001": {"weight_decay": 1e-4},
    "contexts from Z only": {"r2": 1},
    "contexts from pseudo-labels only": {"r2": 0},
    "no embedding loss": {"embedding_weight": 0},
    **{f"{m} anchors": {"anchors": m} for m in (10, 50, 800)},
}


def fit(method: str, data: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Fit one of the METHODS to a public split, and score it on the test rows."""
    dataset = read_dataset(data)
    n = dataset.n_train
    y = dataset.draw_labels(None, seed)
    train, test, truth = dataset.x[:n], dataset.x[n:], dataset.truth[n:]
    began = time.process_time()
    if method in BASELINES:
        with using_threads(1, 1):
            labels = BASELINES[method](train, y, dataset.train_graph, seed)(test)
        return {"teacher": 100 * np.mean(labels == truth), "seconds": time.process_time() - began}
    model = DAGE(n_jobs=1, device="cpu", random_state=seed, **RECIPES[method], **settings)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the comparison
        if method == "whole":
            model.fit(dataset.x, np.r_[y, np.full(len(truth), -1)], graph=dataset.graph)
            teacher = model.transduction_[n:]
        else:
            teacher = model.fit(train, y, graph=dataset.train_graph).predict(test)
    return {
        "teacher": 100 * np.mean(teacher == truth),
        "student": 100 * np.mean(model.predict(test, student=True) == truth),
        "seconds": time.process_time() - began,
    }


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(
    cls=TableCommand,
    output=Output("python -m bench.dage_text table", "dage.md", ("citation-graphs",)),
    help="Table 8: test accuracy on the public splits.",
)
@click.option("--method", "methods", multiple=True, type=click.Choice(METHODS), default=[*METHODS])
@click.option("--seeds", default=2, show_default=True)
@run_options
def table(methods: tuple[str, ...], seeds: int, jobs: int, log: Path | None) -> Iterator[Table]:
    cases = [
        {"method": method, "data": data, "seed": seed, "settings": {}}
        for method, seed, data in product(methods, range(seeds), SETS)
    ]
    rows = []
    for method, runs in run_cases(fit, cases, jobs, log).groupby("method", sort=False):
        cells = [mean_and_deviation(runs.teacher[runs.data == data]) for data in SETS]
        rows.append([METHODS[str(method)], *cells, f"{runs.seconds.max():.0f}"])
    rows += [[f"*published {name}*", *figures, ""] for name, figures in PUBLISHED.items()]
    yield Table("citation-graphs", ["method", *map(str.title, SETS), "longest run, CPU s"], rows)


@main.command(
    cls=TableCommand,
    output=Output("python -m bench.dage_text ablations", "dage.md", ("ablations",)),
    help="Tables 6 and 7 and Figure 7, with the paper's recipe on Citeseer.",
)
@click.option("--steps", default=3000, show_default=True, help="The paper takes 30,000.")
@click.option("--seeds", default=5, show_default=True)
@run_options
def ablations(steps: int, seeds: int, jobs: int, log: Path | None) -> Iterator[Table]:
    cases = [
        {
            "method": "paper",
            "data": "citeseer",
            "seed": seed,
            "settings": {"steps": steps, **change},
        }
        for change, seed in product(ABLATIONS.values(), range(seeds))
    ]
    runs = run_cases(fit, cases, jobs, log).assign(name=np.repeat([*ABLATIONS], seeds))
    rows = [
        [name, mean_and_deviation(own.teacher), mean_and_deviation(own.student)]
        for name, own in runs.groupby("name", sort=False)
    ]
    yield Table("ablations", ["variant", "teacher", "student"], rows)


if __name__ == "__main__":
    main()
