"""One fit, from standardised rows and label codes to a labeled graph."""

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dagefast.encode.labels import UNLABELED, Labels, likely_class_sizes
from dagefast.encode.scaling import Scaling
from dagefast.ops._rows import Rows
from dagefast.pglearn.descent import Configuration, Descent, Task
from dagefast.pglearn.holdout import Holdout, Seeds, rank_in_class
from dagefast.pglearn.model import GraphModel
from dagefast.pglearn.proposals import PROPOSALS
from dagefast.pglearn.recipes import Recipe
from dagefast.pglearn.rounds import Effort
from dagefast.pglearn.search import search
from dagefast.pglearn.starts import Starts


@dataclass(frozen=True)
class Problem:
    rows: Rows  # of the nodes: identical rows share one
    node_of_row: Tensor
    scaling: Scaling
    seeds: Seeds

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, seeds: Seeds) -> "Problem":
        """`seeds` lie on the rows."""
        rows, node_of_row = merge_copies(rows)
        return cls(rows, node_of_row, scaling, replace(seeds, nodes=node_of_row[seeds.nodes]))


def seeds_on_rows(
    labels: Labels,
    priors: np.ndarray | None,
    recipe: Recipe,
    device: torch.device,
    groups: np.ndarray | None = None,
) -> Seeds:
    codes = torch.from_numpy(labels.codes).to(device)
    rows = (codes != UNLABELED).nonzero()[:, 0]
    group_codes = None if groups is None else torch.from_numpy(groups).to(device)[rows]
    seeds = Seeds(rows, codes[rows], None, len(labels.classes), group_codes)
    if priors is None and recipe.balance:
        priors = likely_class_sizes(seeds.take(seeds.speaks).counts.cpu().numpy())
    mass = None if priors is None else torch.from_numpy(priors / priors.mean()).float().to(device)
    return replace(seeds, class_mass=mass)


@dataclass(frozen=True)
class Outcome:
    model: GraphModel
    chosen: Configuration
    mu: float
    tried: list[Descent]  # the best first; empty if the labels could validate nothing


def learn(problem: Problem, recipe: Recipe, seed: int, effort: Effort) -> Outcome:
    rows, seeds, rng = problem.rows, problem.seeds, np.random.default_rng(seed)
    nodes, sample_seeds, _ = draw_sample(len(rows), seeds, recipe.sample_rows, rng)
    sample = rows if nodes is None else rows.take(nodes)
    starts = Starts.of(sample, problem.scaling, sample_seeds, seed)
    proposals = PROPOSALS[recipe.proposals](starts, recipe, seed)
    if task := _task(sample, sample_seeds, starts.given, recipe, rng):
        tried = search(task, sample, proposals, effort)
        chosen = replace(tried[0].configuration, weights=tried[0].weights)
    else:
        tried, chosen = [], proposals.untested()
    mu = _mu(recipe, rows, seeds)
    return Outcome(GraphModel.build(rows, seeds, chosen, mu, recipe), chosen, mu, tried)


def descend(
    rows: Rows, seeds: Seeds, start: Configuration, steps: int, recipe: Recipe, seed: int
) -> Configuration:
    """One descent, without a search. Where the labels can validate nothing, the start."""
    rng = np.random.default_rng(seed)
    nodes, seeds, _ = draw_sample(len(rows), seeds, recipe.sample_rows, rng)
    sample = rows if nodes is None else rows.take(nodes)
    task = _task(sample, seeds, torch.ones_like(start.weights), recipe, rng)
    if task is None or steps == 0:
        return start
    descent = Descent(task, start, start.view(sample) if start.view else sample)
    descent.advance(steps)
    return replace(start, weights=descent.weights)


def _task(
    rows: Rows, seeds: Seeds, variances: Tensor, recipe: Recipe, rng: np.random.Generator
) -> Task | None:
    holdout = Holdout.draw(seeds, recipe.folds, rng)
    if not holdout.can_rank or len(rows) == 1:
        return None
    unlabeled = _others(len(rows), seeds.nodes)
    return Task(holdout, unlabeled, variances, _mu(recipe, rows, seeds), recipe)


def _mu(recipe: Recipe, rows: Rows, seeds: Seeds) -> float:
    """The rarer the labels, the further each must travel."""
    if recipe.mu is not None:
        return recipe.mu
    share = min(len(seeds.nodes) / len(rows), 1)
    return 1 - max(0.2 * share * (1 + share**2), 0.01)


def merge_copies(rows: Rows) -> tuple[Rows, Tensor]:
    """The distinct rows, and each row's place among them.

    More than k copies of a row would have no neighbours but each other.
    """
    values = rows.values.cpu().numpy()
    if rows.pattern is None:
        contents = (row.data for row in values)
    else:
        indptr, columns = (part.cpu().numpy() for part in rows.pattern)
        entries = np.stack([columns, values.view(np.int32)], axis=1)
        contents = (entries[begin:end].data for begin, end in pairwise(indptr))
    places: dict[bytes, int] = {}
    digests = (hashlib.sha256(content).digest() for content in contents)
    node_of_row = np.array([places.setdefault(digest, len(places)) for digest in digests])
    device = rows.values.device
    if len(places) < len(rows):
        rows = rows.take(torch.from_numpy(np.unique(node_of_row, return_index=True)[1]).to(device))
    return rows, torch.from_numpy(node_of_row).to(device)


def draw_sample(
    n: int, seeds: Seeds, size: int | None, rng: np.random.Generator
) -> tuple[Tensor | None, Seeds, Tensor]:
    """About `size` of n nodes, or None for all; the labels on them; and a mask of those labels.

    The labels fill half of the sample at most, or more where few nodes lack one.
    """
    if size is None or n <= size:
        return None, seeds, torch.ones_like(seeds.nodes, dtype=torch.bool)
    others = _others(n, seeds.nodes)
    room = max(size // 2, size - len(others))
    quota = (seeds.counts * min(room / len(seeds.nodes), 1)).clamp(min=4)
    kept = rank_in_class(seeds.classes, rng) < quota[seeds.classes]
    labeled, places = seeds.nodes[kept].unique(return_inverse=True)
    drawn = torch.from_numpy(rng.permutation(len(others))[: max(size - len(labeled), 0)])
    nodes = torch.cat([labeled, others[drawn.to(others.device)]])
    return nodes, replace(seeds.take(kept), nodes=places), kept


def _others(n: int, nodes: Tensor) -> Tensor:
    return nodes.new_ones(n, dtype=torch.bool).index_fill_(0, nodes, False).nonzero()[:, 0]
