"""The configurations that a search starts its trials from.

The slides draw them at random. The default recipe's informed starts take their feature weights from
statistics of the columns: a descent moves a weight by a small factor, so the start decides which
columns count. Each draw is seeded by the fit's seed and its own number.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.encode.standardize import MIN_FEATURES_TO_NORMALIZE, L2Normalizer
from dagefast.encode.statistics import FeatureStatistics, eta_squared
from dagefast.graph.knn_graph import TINY, RBFAffinity
from dagefast.matrix import Matrix
from dagefast.ops.devices import moved_to
from dagefast.ops.kernels.edge_distances import edge_distances
from dagefast.pglearn.recipes import Recipe
from dagefast.pglearn.trial import Candidates, TrialConfig

USUAL_K = 8
# The penalties multiply the loss, and were set by hand on the tuning data sets: with a few labels
# the loss is noisy, so a start that seldom wins must win clearly.
_PENALTY_FOR_RAW_UNITS_IN_TABLE = 1.5
_PENALTY_FOR_STANDARDIZING_COMMON_UNIT = 1.25
_PENALTY_FOR_REWEIGHTING = 1.1
_PENALTY_FOR_DENOISING = 1.05
_PENALTY_FOR_NORMALIZING = 1.02
_COLUMNS_TO_TELL_NOISE = 50  # with far fewer, a low communality is weak evidence of noise

# The slides' ranges.
_MAX_K = 20
_BANDWIDTHS = (0.1, 10.0)  # in mean pairwise distances
_PAIRS = 4096  # from which that mean is estimated

# Ours, for the trials after the informed starts.
_OTHER_KS = (5, 14, 24, 4, 6, 11, 18)  # in the order in which they are tried
_PENALTY_PER_LOG_K = 0.2  # multiplies the loss, as the starts' penalties do
_JITTER = 0.05  # of log a, so that no two trials are the same


class _Start(NamedTuple):
    name: str
    weights: Tensor
    loss_penalty: float
    also_normalized: bool = False


def unsupervised_starts(statistics: FeatureStatistics) -> list[TrialConfig]:
    """Return the starts that need no label, at the usual k, the least penalised first."""
    if for_counts := _tf_idf_start(statistics):
        return [for_counts]
    configs = []
    for start in _starts(statistics):
        configs.append(_config(start))
        if start.also_normalized and statistics.rows.n_features >= MIN_FEATURES_TO_NORMALIZE:
            configs.append(_normalized(configs[-1], statistics))
    return sorted(configs, key=lambda config: config.loss_penalty)


def supervised_starts(statistics: FeatureStatistics, labeled: LabeledSet) -> list[TrialConfig]:
    """Return the start from each column's correlation ratio, for a table with enough labels."""
    rows = statistics.rows
    if rows.is_sparse or statistics.common_unit or rows.n_features > 2 * len(labeled):
        return []
    # This start has seen the validation labels, which flatters its loss.
    weights = statistics.unit_variance * eta_squared(rows.take(labeled.indices), labeled)
    return [_config(_Start("relevant", weights, _PENALTY_FOR_REWEIGHTING))]


def likeliest_start(statistics: FeatureStatistics) -> TrialConfig:
    """Return the start to use without a search. Rows in a common unit get unit length."""
    config = _config(min(_starts(statistics), key=lambda start: start.loss_penalty))
    if statistics.common_unit and statistics.rows.n_features >= MIN_FEATURES_TO_NORMALIZE:
        return _normalized(config, statistics)
    return config


def with_k(config: TrialConfig, k: int) -> TrialConfig:
    """Return the configuration with another number of neighbours, and the affinity for it."""
    return replace(config, k=k, affinity=_affinity_for(k))


def _affinity_for(k: int) -> RBFAffinity:
    """More neighbours want a faster decay, so that the nearest few still count most."""
    return RBFAffinity(gamma=2.2 * math.sqrt(min(k, 30)))


def _config(start: _Start) -> TrialConfig:
    weights = start.weights / (start.weights.sum() + TINY)
    return TrialConfig(
        weights,
        USUAL_K,
        _affinity_for(USUAL_K),
        start=start.name,
        start_weights=weights,
        loss_penalty=start.loss_penalty,
    )


def _normalized(config: TrialConfig, statistics: FeatureStatistics) -> TrialConfig:
    normalizer = L2Normalizer.fit(statistics.rows, statistics.origin, config.weights)
    penalty = config.loss_penalty * _PENALTY_FOR_NORMALIZING
    return replace(config, normalizer=normalizer, loss_penalty=penalty)


def _tf_idf_start(stats: FeatureStatistics) -> TrialConfig | None:
    """Return the one start for sparse counts, whose commonest words would decide all distances.

    Others are not tried: with a weight for each word, a poor start fits the labels just as well.
    """
    if not stats.holds_counts or stats.count_unit is None:
        return None
    config = _config(_Start("TF-IDF", stats.raw_variance * stats.idf.square(), 1.0))
    to_counts = stats.raw_variance.sqrt() / stats.count_unit
    normalizer = L2Normalizer.fit(stats.rows, stats.origin, config.weights, to_counts)
    return replace(config, normalizer=normalizer)


def _starts(stats: FeatureStatistics) -> list[_Start]:
    raw, standardized = stats.raw_variance, stats.unit_variance
    for_raw = 1.0 if stats.common_unit else _PENALTY_FOR_RAW_UNITS_IN_TABLE
    for_standardized = _PENALTY_FOR_STANDARDIZING_COMMON_UNIT if stats.common_unit else 1.0
    if stats.rows.is_sparse:  # rare columns have no communality to speak of
        return [
            _Start("given", raw, for_raw, True),
            _Start("tempered", (raw * standardized).sqrt(), _PENALTY_FOR_REWEIGHTING, True),
            _Start("standardised", standardized, for_standardized),
        ]
    signal = stats.signal_weight
    noise = ((1 - signal) * standardized).sum() / (standardized.sum() + _COLUMNS_TO_TELL_NOISE)
    return [
        _Start("given", raw * signal, for_raw, True),
        _Start("structured", stats.communality_weight, for_raw * _PENALTY_FOR_REWEIGHTING, True),
        _Start("denoised", standardized * signal, for_standardized * _PENALTY_FOR_DENOISING, True),
        _Start("standardised", standardized, for_standardized * (1 + 2 * float(noise))),
    ]


class SearchSpace:
    """The rows' starts, and each start's transformed rows and candidate neighbours.

    Each is computed on first use. None depends on a label, so a descent without a fold may share
    them with one on all labels.
    """

    def __init__(self, statistics: FeatureStatistics) -> None:
        self.statistics = statistics
        self._rows: dict[L2Normalizer | None, Matrix] = {}
        self._candidates: dict[tuple[L2Normalizer | None, Tensor], Candidates] = {}

    @cached_property
    def starts(self) -> list[TrialConfig]:
        """The informed starts that need no label, the least penalised first."""
        return unsupervised_starts(self.statistics)

    def rows(self, config: TrialConfig) -> Matrix:
        """Return the rows as the configuration's graph measures them."""
        if config.normalizer not in self._rows:
            self._rows[config.normalizer] = config.transform(self.statistics.rows)
        return self._rows[config.normalizer]

    def candidates(self, config: TrialConfig) -> Candidates | None:
        """Return those of the configuration's start, if it has one that others share."""
        if config.start_weights is None:
            return None
        key = config.normalizer, config.start_weights  # both hash by identity
        if key not in self._candidates:
            self._candidates[key] = Candidates(self.rows(config), config.start_weights)
        return self._candidates[key]


@dataclass(frozen=True)
class Sampler:
    """A source of configurations for the rows of `space`."""

    space: SearchSpace
    labeled: LabeledSet
    recipe: Recipe
    seed: int

    def propose(self, number: int, survivors: list[TrialConfig]) -> TrialConfig:
        """Return the configuration with this number. The survivors are sorted, the best first."""
        raise NotImplementedError

    def repeats(self, number: int, survivors: list[TrialConfig]) -> bool:
        """Return whether this configuration is too like the one before it to be worth a trial."""
        return False

    def default(self) -> TrialConfig:
        """Return the configuration to use where no label can be held out."""
        return self.propose(0, [])


class InformedSampler(Sampler):
    """Tries each informed start at the usual k, and then the two best at other values of k."""

    def propose(self, number: int, survivors: list[TrialConfig]) -> TrialConfig:
        if number < len(self._starts):
            return self._starts[number]
        parent = self._parent(number, survivors)
        k = self.recipe.k or _OTHER_KS[number // 2 % len(_OTHER_KS)]
        rng = np.random.default_rng([self.seed, number])
        jitter = torch.from_numpy(rng.lognormal(0, _JITTER, len(parent.weights)))
        jitter = moved_to(parent.weights.device, jitter.to(parent.weights.dtype))
        penalty = parent.loss_penalty * (1 + _PENALTY_PER_LOG_K * abs(math.log(k / parent.k)))
        return replace(with_k(parent, k), weights=parent.weights * jitter, loss_penalty=penalty)

    def repeats(self, number: int, survivors: list[TrialConfig]) -> bool:
        """Each k is tried with the two best trials' starts, and those may be one start."""
        is_second_of_pair = number > len(self._starts) and number % 2 == 1
        return is_second_of_pair and self._parent(0, survivors) is self._parent(1, survivors)

    def _parent(self, number: int, survivors: list[TrialConfig]) -> TrialConfig:
        leaders = (survivors or self._starts)[:2]
        leader = leaders[number % len(leaders)]
        return next(
            config
            for config in self._starts
            if config.start == leader.start and config.normalizer is leader.normalizer
        )

    @cached_property
    def _starts(self) -> list[TrialConfig]:
        """The least penalised first."""
        configs = self.space.starts + supervised_starts(self.space.statistics, self.labeled)
        configs = [with_k(config, self.recipe.k or config.k) for config in configs]
        return sorted(configs, key=lambda config: config.loss_penalty)


class RandomSampler(Sampler):
    """The slides' draw: k from 1 to 20, and each bandwidth from 0.1 to 10 mean distances."""

    def propose(self, number: int, survivors: list[TrialConfig]) -> TrialConfig:
        rng = np.random.default_rng([self.seed, number])
        k = int(rng.integers(1, _MAX_K + 1))
        low, high = np.log(_BANDWIDTHS)
        variances = self.space.statistics.raw_variance
        bandwidths = np.exp(rng.uniform(low, high, len(variances)))
        return self._config("random", k, torch.from_numpy(bandwidths).to(variances))

    def default(self) -> TrialConfig:
        return self._config("middle", _MAX_K // 2, 0.5)

    def _config(self, name: str, k: int, bandwidths: Tensor | float) -> TrialConfig:
        weights = self.space.statistics.raw_variance / (bandwidths * self._mean_distance) ** 2
        return TrialConfig(weights, self.recipe.k or k, RBFAffinity(), start=name)

    @cached_property
    def _mean_distance(self) -> float:
        rows, weights = self.space.statistics.rows, self.space.statistics.raw_variance
        rng = np.random.default_rng(self.seed)
        pairs = torch.from_numpy(rng.integers(len(rows), size=(2, _PAIRS), dtype=np.int32))
        distances = edge_distances(rows.parts, rows.parts, *pairs.to(weights.device), weights)
        return float(distances.sqrt().mean()) or 1.0


class GridSampler(RandomSampler):
    """Every k from 1 to 20, at one bandwidth for all columns, evenly spaced in its logarithm."""

    def propose(self, number: int, survivors: list[TrialConfig]) -> TrialConfig:
        ks = 1 if self.recipe.k else _MAX_K
        bandwidths = np.geomspace(*_BANDWIDTHS, math.ceil(self.recipe.population / ks))
        return self._config("grid", number % ks + 1, bandwidths[number // ks % len(bandwidths)])


SAMPLERS: dict[str, type[Sampler]] = {
    "informed": InformedSampler,
    "random": RandomSampler,
    "grid": GridSampler,
}
