"""One fit, from standardised nodes and their labels to a labeled graph."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dagefast.core.context import FitContext
from dagefast.core.labeled import LabeledSet, subsample, unlabeled_indices
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.graph.classifier import GraphClassifier
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.graph.neighbours import search_seconds
from dagefast.matrix import Matrix
from dagefast.ops.runtime.devices import CPU, moved_to
from dagefast.pglearn.initialization import SAMPLERS
from dagefast.pglearn.objective import Objective
from dagefast.pglearn.recipes import DEFAULT, Recipe
from dagefast.pglearn.search import search
from dagefast.pglearn.space import SearchSpace
from dagefast.pglearn.trial import Trial, TrialConfig
from dagefast.pglearn.validation import ValidationSplit

# For `learn_feature_weights`, whose one trial can afford shorter steps.
_ONE_TRIAL = replace(DEFAULT, max_steps=12, learning_rate=0.12, refresh_every=3)
_USUAL_K = 8
# Of the learning rate. Most words are in one labeled text at most, whose label their weights would
# fit.
_RATE_FOR_COUNTS = 0.1


@dataclass(frozen=True)
class SearchResult:
    """The labeled graph, and how it was found."""

    classifier: GraphClassifier
    mu: float
    trials: list[Trial]  # the best first; empty if the labels could validate nothing


def fit_pglearn(
    nodes: Matrix,
    labeled: LabeledSet,
    standardizer: Standardizer,
    recipe: Recipe,
    seed: int,
    context: FitContext,
) -> SearchResult:
    """Search for a graph on a sample of the nodes, and spread the labels over that of all nodes."""
    rng = np.random.default_rng(seed)
    sample, sample_labels = _sample(nodes, labeled, recipe, rng)
    space = SearchSpace(FeatureStatistics.fit(sample, standardizer, seed))
    if context.has_deadline and sample is not nodes:
        # The graph of all nodes must end in time too. Spreading takes about as long as linking.
        linking = search_seconds(nodes, recipe.k or _USUAL_K, recipe.neighbours)
        context = replace(context, deadline=context.deadline - 2 * linking)
    trials, config = _search(space, sample_labels, recipe, seed, rng, context)
    mu = choose_mu(recipe, nodes, labeled)
    classifier = GraphClassifier.fit(
        nodes,
        labeled,
        config,
        mu=mu,
        iterations=recipe.iterations,
        equal_mass=recipe.balance,
        search=recipe.neighbours,
    )
    return SearchResult(classifier, mu, trials)


def search_graph(
    space: SearchSpace, labeled: LabeledSet, recipe: Recipe, seed: int, context: FitContext
) -> tuple[list[Trial], TrialConfig]:
    """Return the trials, the best first, and the graph to use, for labels on the space's rows.

    Calls on one space share their starts and neighbour searches, unless it has so many rows that
    each call draws a sample around its labels.
    """
    rng = np.random.default_rng(seed)
    sample, sample_labels = _sample(space.statistics.rows, labeled, recipe, rng)
    if sample is not space.statistics.rows:
        space = SearchSpace(replace(space.statistics, rows=sample))
    return _search(space, sample_labels, recipe, seed, rng, context)


def _search(
    space: SearchSpace,
    labeled: LabeledSet,
    recipe: Recipe,
    seed: int,
    rng: np.random.Generator,
    context: FitContext,
) -> tuple[list[Trial], TrialConfig]:
    sampler = SAMPLERS[recipe.sampler](space, labeled, recipe, seed)
    statistics = space.statistics
    if recipe.sampler == "informed" and statistics.holds_counts:
        recipe = replace(recipe, learning_rate=_RATE_FOR_COUNTS * recipe.learning_rate)
    objective = _objective(statistics.rows, labeled, statistics.raw_variance, recipe, rng)
    trials = [] if objective is None else search(objective, sampler, context)
    return trials, trials[0].learned if trials else sampler.default()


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


def choose_mu(recipe: Recipe, rows: Matrix, labeled: LabeledSet) -> float:
    """Return mu: 0.6 with all labels, and up to 0.99, since rarer labels must travel further."""
    if recipe.mu is not None:
        return recipe.mu
    fraction = min(len(labeled) / len(rows), 1)
    return 1 - max(0.2 * fraction * (1 + fraction**2), 0.01)
