"""Derive AutoLabeler's prior weights, and when it learns a graph, from the tuning draws.

Each figure is that of data sets which were left out of the derivation. With --write, the result
from all data sets replaces dagefast/auto/derived.json.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch
from dagefast.auto.prior_weights import Coefficients
from dagefast.auto.recipe import DEFAULT

from bench import corpus, synthetic
from bench.accuracy import cache
from bench.accuracy.cache import CachedDraw
from bench.accuracy.combine import accuracy
from bench.accuracy.fitting import KEYS, Examples, fit_coefficients
from bench.accuracy.tasks import Task, all_tasks
from bench.runs import run_cases
from bench.tables import Output, Table, TableCommand

OUTPUT = Output(
    "python -m bench.accuracy.derive", "derivation.md", ("prior-weights", "ablation", "gate")
)
DERIVED = Path(__file__).parents[2] / "dagefast" / "auto" / "derived.json"
SEEDS = (100, 101, 102, 103)  # the results are reported on seeds from 0
LEARNING_SEEDS = SEEDS[:2]  # learning takes most of the time
# These are also drawn with more labels, from which a graph can be learned.
WIDE = ("mnist", "digits", "isolet", "cifar10", "images/fashion_mnist", "series/CricketX")
# Points of accuracy that are worth as much as the time of a fit without learning.
PRICE_OF_TIME = 0.15
THRESHOLDS = {
    "min_removable_error": (0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.08, 0.12),
    # Few of the data sets have columns of noise, for which this one is. So it may not be dropped.
    "min_relevance_gain": (0.1, 0.15, 0.2, 0.25),
}


def tuning_draws(folder: Path, jobs: int) -> list[CachedDraw]:
    """Fit the candidates wherever the folder lacks their results, and return all."""
    tasks = [task for task in all_tasks() if task.kind != "graphs"]
    tasks += [Task("tables, 5 a class", name) for name in corpus.names("tables")]
    tasks += [Task("shapes", name, labels) for name in synthetic.SHAPES for labels in (2, 6)]
    tasks += [Task("wide, 150 labels", name, 150) for name in WIDE]
    paths = {cache.cached_path(folder, *pair): pair for pair in product(tasks, SEEDS)}
    cases = [
        task._asdict() | {"path": str(path), "seed": seed, "learns": seed in LEARNING_SEEDS}
        for path, (task, seed) in paths.items()
        if not path.exists()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    run_cases(cache.write, cases, jobs, None)
    return [cache.read(path) for path in paths]


def leave_each_out(draws: Sequence[CachedDraw]) -> list[Coefficients]:
    """Return, for each draw, the coefficients from all other data sets."""
    examples = Examples.from_draws(draws)
    fitted = {name: fit_coefficients(examples.without(name)) for name in set(examples.data_sets)}
    return [fitted[draw.task.name] for draw in draws]


def by_kind(draws: Sequence[CachedDraw], values: Sequence[float]) -> pd.Series:
    """Average by kind, with texts, cells, series and images as one."""
    kinds = [draw.task.kind for draw in draws]
    kinds = ["other kinds" if kind in corpus.OTHER_KINDS else kind for kind in kinds]
    return pd.Series(values).groupby(kinds, sort=False).mean()


def table(name: str, first: str, rows: dict[str, pd.Series], style: str) -> Table:
    """Tabulate results of `by_kind`."""
    header = [first, *next(iter(rows.values())).index]
    return Table(name, header, [[key, *map(style.format, row)] for key, row in rows.items()])


def derive_gate(
    draws: Sequence[CachedDraw], gains: np.ndarray
) -> tuple[dict[str, float], np.ndarray]:
    """Return the thresholds that gain most for their time, and each draw's left-out decision."""
    settings = [dict(zip(THRESHOLDS, each, strict=True)) for each in product(*THRESHOLDS.values())]
    recipes = [replace(DEFAULT, **each) for each in settings]
    learns = np.array([[draw.gate.promise_gain(recipe) for draw in draws] for recipe in recipes])
    net = learns * (gains - PRICE_OF_TIME * np.array([draw.learning_cost for draw in draws]))
    names = np.array([draw.task.name for draw in draws])
    left_out = [learns[net[:, names != name].sum(1).argmax(), i] for i, name in enumerate(names)]
    return settings[net.sum(1).argmax()], np.array(left_out)


def write_derived(coefficients: Coefficients, gate: dict[str, float]) -> None:
    """Write a line for each candidate, so that a change can be read."""
    rows = (f"      {json.dumps(key)}: {row}" for key, row in coefficients.of_data.items())
    lines = [
        '{\n  "prior_weights": {\n    "of_data": {',
        ",\n".join(rows),
        f'    }},\n    "of_disagreement": {coefficients.of_disagreement}\n  }},',
        f'  "gate": {json.dumps(gate)}\n}}\n',
    ]
    DERIVED.write_text("\n".join(lines), encoding="utf-8")


@click.command(cls=TableCommand, output=OUTPUT, neutral_options=["folder"], help=__doc__)
@click.option("--jobs", default=2, show_default=True, help="Experiments at a time.")
@click.option(
    "--cache",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path("build/candidates"),
    show_default=True,
    help="The folder of the candidates' results. Empty it when a candidate changes.",
)
def main(jobs: int, folder: Path) -> Iterator[Table]:
    draws = tuning_draws(folder, jobs)
    torch.set_num_threads(jobs)
    held_out, from_all = leave_each_out(draws), fit_coefficients(Examples.from_draws(draws))
    torch.set_num_threads(1)

    def mean(score: Callable[[CachedDraw, Coefficients], float]) -> pd.Series:
        return by_kind(draws, list(map(score, draws, held_out)))

    whole = mean(lambda draw, own: accuracy(draw, draw.quick, own))
    equal = Coefficients({}, 0)
    rows = {
        "equal": mean(lambda draw, _: accuracy(draw, draw.quick, equal)),
        "from the other data sets": whole,
        "from all data sets": mean(lambda draw, _: accuracy(draw, draw.quick, from_all)),
    }
    yield table("prior-weights", "prior weights", rows, "{:.2f}")
    rows = {
        key: mean(lambda d, own, key=key: accuracy(d, d.quick, own, [key])) - whole for key in KEYS
    }
    yield table("ablation", "without", rows, "{:+.2f}")

    pairs = [(draw, own) for draw, own in zip(draws, held_out, strict=True) if draw.learned]
    learned = [draw for draw, _ in pairs]
    gains = np.array([accuracy(d, d.learned, own) - accuracy(d, d.quick, own) for d, own in pairs])
    gate, learns = derive_gate(learned, gains)
    costs = np.array([draw.learning_cost for draw in learned])
    rows = {
        "always: points gained": by_kind(learned, gains),
        "always: time added, in fits": by_kind(learned, costs),
        "by the rule: points gained": by_kind(learned, gains * learns),
        "by the rule: time added, in fits": by_kind(learned, costs * learns),
    }
    yield table("gate", "learning", rows, "{:.2f}")
    if click.get_current_context().meta["write"]:
        write_derived(from_all, gate)


if __name__ == "__main__":
    main()
