"""The slides' adaptive parallel search: successive halving, with a new trial in each freed place.

Rounds are synchronous and ties go to the older trial, so the result does not depend on the number
of workers, on where they run, or on which finishes first.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagefast.core.context import FitContext, thread_pool, wait_for
from dagefast.core.labeled import LabeledSet, subsample, unlabeled_indices
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.graph.neighbours import search_seconds
from dagefast.matrix import Matrix
from dagefast.ops.devices import CPU, moved_to, only_kernels_threaded
from dagefast.pglearn.objective import Objective, ValidationSplit
from dagefast.pglearn.recipes import DEFAULT, Recipe
from dagefast.pglearn.starts import SAMPLERS, USUAL_K, Sampler, SearchSpace
from dagefast.pglearn.trial import Candidates, Trial, TrialConfig

# For `learn_feature_weights`, whose one trial can afford shorter steps.
_ONE_TRIAL = replace(DEFAULT, max_steps=12, learning_rate=0.12, refresh_every=3)
# Of the learning rate. Most words are in one labeled text at most, whose label their weights would
# fit.
_RATE_FOR_COUNTS = 0.1


# Advances the trials by some steps, and yields once for each.
Executor = Callable[[list[Trial], int], Iterator[None]]


def search_sample(
    nodes: Matrix,
    labeled: LabeledSet,
    standardizer: Standardizer,
    recipe: Recipe,
    seed: int,
    context: FitContext,
) -> tuple[list[Trial], TrialConfig]:
    """Search on a sample of the nodes, and leave time to spread the labels over all of them.

    Return the trials, the best first, and the graph to use. There is no trial if the labels can
    validate nothing.
    """
    rng = np.random.default_rng(seed)
    sample, sample_labels = _sample(nodes, labeled, recipe, rng)
    space = SearchSpace(FeatureStatistics.fit(sample, standardizer, seed))
    if context.has_deadline and sample is not nodes:
        # Spreading takes about as long as linking.
        linking = search_seconds(nodes, recipe.k or USUAL_K, recipe.neighbours)
        context = replace(context, deadline=context.deadline - 2 * linking)
    statistics = space.statistics
    sampler = SAMPLERS[recipe.sampler](space, sample_labels, recipe, seed)
    if recipe.sampler == "informed" and statistics.holds_counts:
        recipe = replace(recipe, learning_rate=_RATE_FOR_COUNTS * recipe.learning_rate)
    objective = _objective(sample, sample_labels, statistics.raw_variance, recipe, rng)
    trials = [] if objective is None else _successive_halving(objective, sampler, context)
    return trials, trials[0].learned if trials else sampler.default()


def descend(
    space: SearchSpace,
    start: TrialConfig,
    labeled: LabeledSet,
    recipe: Recipe,
    seed: int,
    context: FitContext,
) -> Trial | None:
    """Take all steps of one trial on the space's rows. None if the labels can validate nothing."""
    statistics, rng = space.statistics, np.random.default_rng(seed)
    objective = _objective(statistics.rows, labeled, statistics.raw_variance, recipe, rng)
    if objective is None:
        return None
    trial = Trial(objective, start, space.rows(start), space.candidates(start))
    with _executor(objective, statistics.rows, context) as advance:
        list(advance([trial], recipe.max_steps))
    return trial


def learn_feature_weights(
    rows: Matrix, labeled: LabeledSet, k: int, affinity: RBFAffinity, steps: int, seed: int
) -> Tensor:
    """Run one trial from equal weights, which stay equal if the labels can validate nothing."""
    rng = np.random.default_rng(seed)
    ones = rows.values.new_ones(rows.n_features)
    sample, sample_labels = _sample(rows, labeled, _ONE_TRIAL, rng)
    objective = _objective(sample, sample_labels, torch.ones_like(ones), _ONE_TRIAL, rng)
    if objective is None:
        return ones
    trial = Trial(objective, TrialConfig(ones, k, affinity, start="equal"), sample, None)
    trial.advance(steps)
    return trial.learned.weights


def choose_mu(recipe: Recipe, rows: Matrix, labeled: LabeledSet) -> float:
    """Return mu: 0.6 with all labels, and up to 0.99, since rarer labels must travel further."""
    if recipe.mu is not None:
        return recipe.mu
    fraction = min(len(labeled) / len(rows), 1)
    return 1 - max(0.2 * fraction * (1 + fraction**2), 0.01)


def _successive_halving(objective: Objective, sampler: Sampler, context: FitContext) -> list[Trial]:
    """Return every trial that was evaluated, the best first."""
    recipe, space = objective.recipe, sampler.space
    trials: list[Trial] = []
    live: list[Trial] = []

    def sort_key(trial: Trial) -> tuple[float, float]:
        loss = trial.config.penalized(trial.loss)
        return (-trial.accuracy if recipe.select_by == "accuracy" else 0.0), loss

    proposed = done = 0
    total = recipe.population * (2**recipe.rounds - 1)
    with _executor(objective, space.statistics.rows, context) as advance:
        for round_number in range(recipe.rounds):
            survivors = [trial.config for trial in live]
            numbers = range(proposed, proposed := proposed + recipe.population - len(live))
            for number in numbers:
                if sampler.repeats(number, survivors):
                    done += 2**round_number
                    continue
                config = sampler.propose(number, survivors)
                trial = Trial(objective, config, space.rows(config), space.candidates(config))
                trials.append(trial)
                live.append(trial)
            for _ in advance(live, recipe.first_steps * 2**round_number):
                done += 2**round_number
                context.progress(done, total)
            live = sorted(live, key=sort_key)[: (recipe.population + 1) // 2]
            if context.timed_out():
                break
    return sorted((trial for trial in trials if trial.evaluated), key=sort_key)


def _sample(
    rows: Matrix, labeled: LabeledSet, recipe: Recipe, rng: np.random.Generator
) -> tuple[Matrix, LabeledSet]:
    sample = subsample(len(rows), labeled, recipe.sample_rows, rng)
    return rows if sample.rows is None else rows.take(sample.rows), sample.labeled


def _objective(
    rows: Matrix, labeled: LabeledSet, variances: Tensor, recipe: Recipe, rng: np.random.Generator
) -> Objective | None:
    """Return None where the labels can validate nothing."""
    labeled = moved_to(CPU, labeled)  # on a GPU, most of these steps would wait for it
    split = ValidationSplit.draw(labeled, recipe.folds, rng)
    if not split.can_rank or len(rows) == 1:
        return None
    unlabeled = unlabeled_indices(len(rows), labeled.indices)
    split, unlabeled = moved_to(rows.values.device, (split, unlabeled))
    mu = choose_mu(recipe, rows, labeled)
    return Objective(split, len(rows), unlabeled, variances, mu, recipe)


def _executor(
    objective: Objective, rows: Matrix, context: FitContext
) -> AbstractContextManager[Executor]:
    executor = _thread_executor if context.client is None else _dask_executor
    return executor(objective, rows, context)


@contextmanager
def _thread_executor(objective: Objective, rows: Matrix, context: FitContext) -> Iterator[Executor]:
    """Run trials side by side. The first one is evaluated even if the time is out."""
    with thread_pool(context, rows.values.device) as parallel_map:

        def run(trials: list[Trial], steps: int) -> Iterator[None]:
            def advance(trial: Trial) -> None:
                if trial is trials[0] or not context.timed_out():
                    trial.advance(steps, context.timed_out)

            return parallel_map(advance, trials)

        yield run


@contextmanager
def _dask_executor(objective: Objective, rows: Matrix, context: FitContext) -> Iterator[Executor]:
    """Run trials on the CPUs of the client's workers, which need not have a GPU.

    A task carries one trial's small state. The rows travel in a plugin, which the scheduler hands
    to each worker once, also to one that replaces a dead one.
    """
    from distributed import WorkerPlugin

    client = context.client
    name = f"dagefast-{uuid.uuid4().hex}"
    shared = WorkerPlugin()
    vars(shared)["data"] = moved_to(CPU, (objective, rows))

    def run(trials: list[Trial], steps: int) -> Iterator[None]:
        seconds = context.seconds_left  # the workers' clocks are their own
        starts = (moved_to(CPU, (trial.config, trial.state)) for trial in trials)
        futures = [
            client.submit(_advance, name, *start, steps, seconds, pure=False) for start in starts
        ]
        for trial, future in zip(trials, futures, strict=True):
            trial.state = wait_for(client, future)
            yield

    try:
        client.register_plugin(shared, name=name)
        yield run
    finally:
        with suppress(Exception):  # the cluster may be gone, and the first error says more
            client.unregister_worker_plugin(name)


def _advance(name: str, config: TrialConfig, state: Any, steps: int, seconds: float) -> Any:
    from distributed import get_worker

    objective, rows = vars(get_worker().plugins[name])["data"]
    context = FitContext(workers=1, deadline=time.monotonic() + seconds)
    with only_kernels_threaded(context.workers), torch.enable_grad():
        rows, start = config.transform(rows), config.start_weights
        candidates = None if start is None else Candidates(rows, start)
        trial = Trial(objective, config, rows, candidates)
        trial.state = state
        trial.advance(steps, context.timed_out)
    return trial.state
