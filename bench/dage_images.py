"""Measure DAGE on images: runs from scratch on a CPU, and the paper's Tables 4 and 5 for a GPU."""

import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import click
import numpy as np

from bench import anchor_variants
from bench.baselines.consistency import PiModel, TemporalEnsembling
from bench.data import cifar10_jpeg
from bench.runs import mean_and_deviation, print_table, run_cases, run_options
from bench.tables import Output, Table, TableCommand
from dagefast import DAGE
from dagefast.datasets import read_dataset


class Method(NamedTuple):
    """An estimator, and its changes to the default recipe."""

    estimator: type[DAGE]
    settings: dict[str, Any]
    published: str = ""  # its accuracy in Table 4 with 500 labels: CNN-13, on all of SVHN


# The weight is the best of 3, 10 and 30 for Mean Teacher, on another seed and on training rows.
_CONSISTENCY_ONLY = {"embedding_weight": 0, "pseudo_label_weight": 0, "consistency_weight": 3}
LABELS_ALONE, DEFAULT = "labels alone", "DAGE, default"
METHODS = {
    LABELS_ALONE: Method(DAGE, {"embedding_weight": 0, "pseudo_label_weight": 0}),
    "Π model": Method(PiModel, _CONSISTENCY_ONLY, "93.35"),
    "temporal ensembling": Method(TemporalEnsembling, _CONSISTENCY_ONLY, "94.88"),
    "Mean Teacher": Method(DAGE, _CONSISTENCY_ONLY, "95.82"),
    "DAGE, the paper's losses": Method(
        DAGE, _CONSISTENCY_ONLY | {"embedding_weight": 0.2}, "96.32"
    ),
    DEFAULT: Method(DAGE, {}),
    "default, without the embedding loss": Method(DAGE, {"embedding_weight": 0}),
    "default, with a softmax over the anchors": Method(anchor_variants.SoftmaxOverAnchors, {}),
    "default, with 8 contexts a row": Method(anchor_variants.SeveralContexts, {}),
    "default, with anchors spread over the classes": Method(anchor_variants.BalancedAnchors, {}),
    "default, spreading over the anchor graph": Method(anchor_variants.AnchorPropagation, {}),
}
# Tables 4 and 5 of Tu, Wang, Yang and Kasabov (Neural Networks 146, 2022): DAGE's test error in
# percent by the number of labels, and the accuracy of the methods of Table 4 that are only quoted.
PUBLISHED_ERRORS = {
    "svhn": {250: 3.70, 500: 3.68, 1000: 3.51},
    "cifar10": {1000: 14.00, 2000: 10.70, 4000: 9.01},
}
QUOTED = {"WCP": "96.25", "LPDSSL": "90.51", "Π + SNTG": "95.48", "TempEns + SNTG": "95.54"}


class Task(NamedTuple):
    """A row of the table of long runs."""

    title: str
    data: str
    labels: int
    minutes: int
    seeds: int


TASKS = (
    Task("CIFAR-10, 50,000 lossy JPEG copies", "cifar10-jpeg", 4000, minutes=20, seeds=1),
    Task("SVHN, 8,000 images", "svhn", 500, minutes=5, seeds=1),
    Task("MNIST, 60,000 images", "mnist", 100, minutes=4, seeds=3),
)


def fit(
    data: str,
    labels: int,
    seed: int,
    settings: dict[str, Any],
    method: str = DEFAULT,
    picture: str = "",
) -> dict[str, Any]:
    """Train on a data set, score its test images, and plot their embeddings to any `picture`."""
    dataset = cifar10_jpeg() if data == "cifar10-jpeg" else read_dataset(data)
    if settings.get("recipe") == "paper":
        settings = dataset.paper_settings | settings
    estimator, changes, _ = METHODS[method]
    model = estimator(random_state=seed, **{"device": "cpu"} | changes | settings)
    n = dataset.n_train
    began = time.monotonic()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the comparison
        model.fit(dataset.x[:n], dataset.draw_labels(labels, seed))
    seconds = time.monotonic() - began
    test, truth = dataset.x[n:], dataset.truth[n:]
    if picture:
        shown = np.random.default_rng(0).permutation(len(test))[:2000]
        draw_embeddings(model.transform(test[shown])[:, 128:], truth[shown], picture)
    return {
        "title": dataset.title,
        "teacher": 100 * np.mean(model.predict(test) == truth),
        "student": 100 * np.mean(model.predict(test, student=True) == truth),
        "steps": model.n_steps_,
        "seconds": seconds,
    }


def draw_embeddings(embeddings: np.ndarray, truth: np.ndarray, path: str) -> None:
    """Save a t-SNE map of the embeddings, coloured by class, as in the paper's Figure 6."""
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE

    figure = Figure(figsize=(4, 4), layout="tight")
    axes = figure.subplots()
    axes.scatter(*TSNE(random_state=0).fit_transform(embeddings).T, c=truth, cmap="tab10", s=4)
    axes.set_axis_off()
    figure.savefig(path, dpi=110)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(
    cls=TableCommand,
    output=Output("python -m bench.dage_images default", "dage.md", ("from-scratch",)),
    neutral_options=["pictures"],
    help="The default recipe beside labels alone, each with a time limit and one core.",
)
@click.option("--data", "names", multiple=True, type=click.Choice([task.data for task in TASKS]))
@click.option("--pictures", type=click.Path(file_okay=False, exists=True), help="For t-SNE plots.")
@run_options
def default(
    names: tuple[str, ...], pictures: str | None, jobs: int, log: Path | None
) -> Iterator[Table]:
    tasks = [task for task in TASKS if task.data in names or not names]
    cases = []
    for task in tasks:
        settings = {"time_limit": 60 * task.minutes, "n_jobs": 1, "flip": "cifar" in task.data}
        case = {"data": task.data, "labels": task.labels, "seed": 0, "settings": settings}
        cases.append(case | {"method": LABELS_ALONE, "settings": settings | {"compare": False}})
        cases += [case | {"method": DEFAULT, "seed": seed} for seed in range(task.seeds)]
        if pictures and task.seeds == 1:
            cases[-1]["picture"] = f"{pictures}/{task.data.removesuffix('-jpeg')}-tsne.png"
    runs = run_cases(fit, cases, jobs, log)
    rows = []
    for task in tasks:
        alone, ours = (
            runs[(runs.data == task.data) & (runs.method == name)]
            for name in (LABELS_ALONE, DEFAULT)
        )
        scores = (", ".join(f"{value:.2f}" for value in own.teacher) for own in (ours, alone))
        cost = f"{ours.seconds.max():.0f}", f"{ours.steps.mean():,.0f}"
        rows.append([task.title, f"{task.labels:,}", *cost, *scores])
    header = ["data", "labels", "seconds", "steps", "DAGE, each seed", "labels alone, seed 0"]
    yield Table("from-scratch", header, rows)


@main.command(
    cls=TableCommand,
    output=Output("python -m bench.dage_images svhn", "dage.md", ("svhn-methods",)),
    help="The methods of Table 4 and variants of DAGE on SVHN, at equal time on one core.",
)
@click.option("--seconds", default=45, show_default=True)
@click.option("--seeds", default=3, show_default=True)
@run_options
def svhn(seconds: int, seeds: int, jobs: int, log: Path | None) -> Iterator[Table]:
    settings = {"time_limit": seconds, "compare": False, "n_jobs": 1}
    cases = [
        {"data": "svhn", "labels": 500, "seed": seed, "settings": settings, "method": method}
        for seed, method in product(range(seeds), METHODS)
    ]
    rows = [
        [
            name,
            mean_and_deviation(own.teacher),
            f"{own.steps.mean():,.0f}",
            METHODS[str(name)].published,
        ]
        for name, own in run_cases(fit, cases, jobs, log).groupby("method", sort=False)
    ]
    rows += [[f"*{name}*", "", "", accuracy] for name, accuracy in QUOTED.items()]
    yield Table("svhn-methods", ["method", "accuracy", "steps", "published"], rows)


@main.command(
    cls=TableCommand,
    output=Output("python -m bench.dage_images step", "dage.md", ("step",)),
    help="The time of the default recipe's step, with and without our convolution.",
)
def step() -> Iterator[Table]:
    rng = np.random.default_rng(0)
    images, y = rng.integers(0, 256, (500, 32, 32, 3), np.uint8), np.arange(500) % 11 - 1

    def milliseconds(threads: int, **settings: Any) -> str:
        times = []
        model = DAGE(steps=25, compare=False, n_jobs=threads, device="cpu", **settings)
        model.fit(images, y, progress=lambda *_: times.append(time.perf_counter()))
        return f"{1000 * np.median(np.diff(times)):.0f}"

    rows = [["the default recipe", milliseconds(1), milliseconds(2)]]
    with_teacher = (milliseconds(threads, consistency_weight=3) for threads in (1, 2))
    rows.append(["with the teacher's pass", *with_teacher])
    with patch("dagefast.dage.architectures.uses_our_kernel", return_value=False):
        rows.append(["with torch's convolution and pooling", milliseconds(1), milliseconds(2)])
    yield Table("step", ["96 images of 32 × 32 × 3", "one core, ms", "two cores, ms"], rows)


@main.command(
    cls=TableCommand,
    output=Output("python -m bench.dage_images cnn13", "dage.md", ("cnn13",)),
    help="CNN-13 on CIFAR-10: the losses in the first steps of the paper's 400 epochs.",
)
@click.option("--steps", default=300, show_default=True)
@click.option("--batch-size", default=32, show_default=True, help="The paper takes 100.")
@click.option("--refresh", default=100, show_default=True, help="The paper takes 1.")
def cnn13(steps: int, batch_size: int, refresh: int) -> Iterator[Table]:
    dataset = read_dataset("cifar10")
    model = DAGE("paper", batch_size=batch_size, refresh=refresh, random_state=0)
    model.set_params(**dataset.paper_settings)
    names = ("supervised", "embedding", "consistency")
    labeled_fraction = 4000 / dataset.n_train
    rows = []

    def record(step: int, _: int, losses: dict[str, float]) -> None:
        losses = losses | {"supervised": losses["supervised"] / labeled_fraction}
        rows.append([f"to {step}", *(f"{losses[name]:.3f}" for name in names)])
        if step >= steps:
            raise StopIteration

    with suppress(StopIteration):
        model.fit(dataset.x[: dataset.n_train], dataset.draw_labels(4000, 0), progress=record)
    yield Table("cnn13", ["steps", "supervised, per label", *names[1:]], rows)


@main.command(help="The paper's Tables 4 and 5: 30 runs of CNN-13 for 400 epochs.")
@click.option("--seeds", default=5, show_default=True)
@click.option("--device", default="cuda", show_default=True)
@run_options
def paper(seeds: int, device: str, jobs: int, log: Path | None) -> None:
    cases = [
        {
            "data": data,
            "labels": labels,
            "seed": seed,
            "settings": {"recipe": "paper", "device": device},
        }
        for data, errors in PUBLISHED_ERRORS.items()
        for labels, seed in product(errors, range(seeds))
    ]
    rows = [
        [
            own.title.iloc[0],
            labels,
            *(mean_and_deviation(100 - own[network], 2) for network in ("teacher", "student")),
            PUBLISHED_ERRORS[data][labels],
        ]
        for (data, labels), own in run_cases(fit, cases, jobs, log).groupby(["data", "labels"])
    ]
    print_table("Test error, %", ["data", "labels", "teacher", "student", "published"], rows)


if __name__ == "__main__":
    main()
