"""Each candidate's out-of-fold and final results on one draw, kept in a file.

Fitting the candidates takes minutes over the corpus. From these files, another way to combine them
is tried in seconds.
"""

import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from dagefast.auto.gate import GateProperties
from dagefast.auto.learn import learn_graphs
from dagefast.auto.prior_weights import DataProperties
from dagefast.auto.recipe import DEFAULT
from dagefast.auto.row_map import RowMap
from dagefast.auto.solve import Solved, solve
from torch import Tensor

from bench.accuracy.tasks import Task, draw
from dagefast import AutoLabeler
from dagefast.auto.prepare import Supervision, TrainingNodes, prepare
from dagefast.core.context import FitContext, isolated_torch
from dagefast.core.labeled import CrossValidation, LabeledSet, assign_folds, subsample
from dagefast.core.labels import encode_labels
from dagefast.core.priors import initial_priors, with_class_weights
from dagefast.encode.inputs import as_matrix


@dataclass(frozen=True)
class Candidates:
    """Probabilities as the stacking takes them: balanced, and as scaled logarithms."""

    keys: list[str]
    logits: Tensor  # (candidates, c, rows) float16
    oof_logits: Tensor  # (candidates, labels, c)
    data: DataProperties
    labeling: Tensor  # as from `labeling_properties`

    @classmethod
    def from_solved(cls, solved: Solved) -> "Candidates":
        """Collect the members' results, for the rows and not the nodes."""
        keys = [candidate.key for candidate in solved.candidates]
        scaled = [solved.members[key].scaled for key in keys]
        logits = torch.stack([each.logits.half() for each in scaled])
        oof_logits = torch.stack([each.oof_logits for each in scaled])
        on_rows = logits[..., solved.prepared.nodes.node_of_row]
        return cls(keys, on_rows, oof_logits, *solved.properties)


@dataclass(frozen=True)
class CachedDraw:
    """One draw of a task."""

    task: Task
    truth: Tensor  # (rows,) -1 for a class that has no label
    validation: CrossValidation  # on the rows
    quick: Candidates
    learned: Candidates | None  # with PG-Learn's search, where that was run
    learning_cost: float  # its time, over that of the quick steps
    gate: GateProperties
    is_table: bool


def cached_path(folder: Path, task: Task, seed: int) -> Path:
    """Return the file of one draw."""
    return folder / f"{task.name.replace('/', '-')}-{task.labels}-{seed}.pt"


def read(path: Path) -> CachedDraw:
    """Open a file that `write` has made. It is a pickle, so open only your own."""
    return torch.load(path, weights_only=False)


def write(
    path: str, kind: str, name: str, labels: int | None, seed: int, learns: bool
) -> dict[str, Any]:
    """Fit the candidates to one draw on one core and, if it `learns`, PG-Learn's graphs too."""
    drawn, context = draw(name, seed, labels), FitContext(1)
    with warnings.catch_warnings(action="ignore"), isolated_torch(1, 1):
        began = time.process_time()
        given = encode_labels(drawn.y, -1, len(drawn.y))
        data = AutoLabeler(n_jobs=1, device="cpu").encode_training_data(drawn.x, given)
        n, rng = len(data), np.random.default_rng(seed)
        labeled = LabeledSet.from_codes(torch.from_numpy(given.codes), len(given.classes))
        labeled = with_class_weights(labeled, None)
        sample = subsample(n, labeled, None, rng)
        nodes = TrainingNodes.from_sample(as_matrix(data.x), data.encoder.common_unit, sample)
        prepared = prepare(nodes, DEFAULT, seed)
        folds = assign_folds(labeled, DEFAULT.n_folds, rng)
        supervision = Supervision(
            labeled,
            RowMap.from_sample(sample, nodes.node_of_row),
            CrossValidation.from_folds(labeled.mapped(nodes.node_of_row), folds),
            torch.from_numpy(initial_priors(labeled, n)).float(),
        )
        solved = solve(prepared, supervision, None, context)
        gate, learned, seconds = GateProperties.measure(solved), None, time.process_time() - began
        if learns and solved.spreading.search:
            graphs = learn_graphs(prepared, supervision.validation, context)
            learned = Candidates.from_solved(solved.on_graphs(graphs))
        cost = (time.process_time() - began) / seconds - 1
        codes = dict(zip(given.classes.tolist(), range(len(given.classes)), strict=True))
        cached = CachedDraw(
            Task(kind, name, labels),
            torch.tensor([codes.get(label, -1) for label in drawn.truth.tolist()]),
            CrossValidation.from_folds(labeled, folds),
            Candidates.from_solved(solved),
            learned,
            cost,
            gate,
            prepared.is_table,
        )
    torch.save(cached, path)
    return {"seconds": seconds}
