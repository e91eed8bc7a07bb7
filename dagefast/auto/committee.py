"""One fit: every candidate on all labels and on each fold, and a blend of what they say."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.blend import USUAL_TOTAL, Voice, fit_weights
from dagefast.auto.candidates import gather_opinions, standings
from dagefast.auto.folds import FOLDS, deal_folds
from dagefast.auto.methods import BALANCE, Evidence, Rule
from dagefast.auto.scene import GraphView, Newcomers, Scene, Views
from dagefast.ops._gpu import current_stream, on_stream
from dagefast.ops._rows import Rows
from dagefast.ops._threads import only_kernels_threaded
from dagefast.pglearn.holdout import Seeds
from dagefast.pglearn.learn import Outcome, Problem, descend, learn
from dagefast.pglearn.model import GraphModel
from dagefast.pglearn.nodes import Nodes
from dagefast.pglearn.recipes import DEFAULT
from dagefast.pglearn.search import Effort
from dagefast.pglearn.starts import Starts

_BALANCE_OF_TABLES = 0.2  # their classes are seldom equal, and their opinions less lopsided
_MOST_JUDGES = 4000  # labels


@dataclass(frozen=True)
class Committee:
    """All that prediction needs."""

    views: Views
    nodes: dict[GraphView, Nodes]
    learned: GraphModel
    members: list[tuple[Rule, Voice]]  # in the order of CANDIDATES
    weights: Tensor  # (members,)

    @property
    def loudness(self) -> Tensor:
        return self.weights.sum()

    def logits(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """For standardised rows; and whether each is within the learned graph's reach."""
        viewed, features = self.views(rows)
        links = {name: nodes.links(viewed[name]) for name, nodes in self.nodes.items()}
        links["learned"] = self.learned.links(rows)
        newcomers = Newcomers(links, features)
        said = torch.stack([voice(rule(newcomers)) for rule, voice in self.members])
        blended = (self.weights[:, None, None] * said).sum(0)
        return blended, links["learned"].nearest <= self.learned.reach


@dataclass(frozen=True)
class Hearing:
    committee: Committee
    graph: Outcome  # of the search for the learned one
    logits: Tensor  # (nodes, c) of the blend
    folds: Tensor  # (labels,) -1 for a label that was never held out
    held_out: Tensor  # (labels, c) the same, from candidates that lacked each label's fold


def convene(
    problem: Problem, priors: Tensor, groups: np.ndarray | None, seed: int, effort: Effort
) -> Hearing:
    """`groups` has a code for each label. Progress is counted in hundredths."""
    rows, seeds, report = problem.rows, problem.seeds, effort.progress
    searching = replace(effort, progress=lambda done, total: report(50 * done // total, 100))
    graph = learn(problem, DEFAULT, seed, searching)
    starts = Starts.of(rows, problem.scaling, seeds, seed)
    scene, folds = Scene.of(starts), deal_folds(seeds, groups, seed)
    opinions = gather_opinions(Evidence(scene, seeds, priors), graph.model).values()
    balance = BALANCE if starts.share_units else _BALANCE_OF_TABLES
    members = [(rule, Voice.fit(shares, priors, balance)) for shares, rule in opinions]
    held_out = priors.new_zeros(len(members), len(folds), len(priors))
    stream = current_stream(priors.device)

    def hold_out(fold: int) -> None:
        with only_kernels_threaded(max(1, effort.workers // FOLDS)), on_stream(stream):
            kept = seeds.take(folds != fold)
            learned = _learn_again(problem, kept, graph, seed, effort.deadline)
            said = gather_opinions(Evidence(scene, kept, priors), learned).values()
            for at, (shares, _) in enumerate(said):
                voice = replace(
                    Voice.fit(shares, priors, balance), loudness=members[at][1].loudness
                )
                held_out[at, folds == fold] = voice(shares[seeds.nodes[folds == fold]])

    with ThreadPoolExecutor(effort.workers) as pool:
        try:
            for done, _ in enumerate(pool.map(hold_out, folds[folds >= 0].unique().tolist())):
                report(70 + 10 * done, 100)
        finally:
            pool.shutdown(cancel_futures=True)

    standing = standings(
        [shares for shares, _ in opinions], scene.graphs["plain"], starts.share_units
    )
    weights = standing * (USUAL_TOTAL / standing.sum())
    judges = (folds >= 0).nonzero()[:, 0]
    if len(judges):
        judges = judges[:: -(-len(judges) // _MOST_JUDGES)]
        weights = fit_weights(held_out[:, judges], seeds.classes[judges], weights)
    logits = torch.zeros_like(graph.model.distributions, dtype=torch.float32)
    for weight, (shares, _), (_, voice) in zip(weights, opinions, members, strict=True):
        logits += weight * voice(shares)
    nodes = {name: each.nodes for name, each in scene.graphs.items()}
    committee = Committee(scene.views, nodes, graph.model, members, weights)
    return Hearing(committee, graph, logits, folds, torch.tensordot(weights, held_out, 1))


def _learn_again(
    problem: Problem, seeds: Seeds, graph: Outcome, seed: int, deadline: float
) -> GraphModel:
    """The chosen descent with other labels, so that those held out never moved its bandwidths."""
    start = graph.tried[0].configuration if graph.tried else graph.chosen
    if start.start == "relevant":  # the one start that is made from the labels
        starts = Starts.of(problem.rows, problem.scaling, seeds, seed)
        start = replace(start, weights=starts.standardised * starts.relevance)
    steps = graph.tried[0].steps if graph.tried and time.monotonic() < deadline else 0
    chosen = descend(problem.rows, seeds, start, steps, DEFAULT, seed)
    return GraphModel.build(problem.rows, seeds, chosen, graph.mu, DEFAULT)
