"""The configurations that a search tries. Each is seeded by the fit's seed and its own number."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.encode.statistics import FeatureStatistics
from dagefast.graph.knn_graph import RBFAffinity
from dagefast.ops.kernels.edge_distances import edge_distances
from dagefast.ops.runtime.devices import moved_to
from dagefast.pglearn.recipes import Recipe
from dagefast.pglearn.space import SearchSpace
from dagefast.pglearn.starts import supervised_starts, with_k
from dagefast.pglearn.trial import TrialConfig

# The slides' ranges.
_MAX_K = 20
_BANDWIDTHS = (0.1, 10.0)  # in mean pairwise distances
_PAIRS = 4096  # from which that mean is estimated

# Ours.
_OTHER_KS = (5, 14, 24, 4, 6, 11, 18)  # in the order in which they are tried
_PENALTY_PER_LOG_K = 0.2  # multiplies the loss, as the starts' penalties do
_JITTER = 0.05  # of log a, so that no two trials are the same


@dataclass(frozen=True)
class Sampler:
    """A source of configurations for the rows of `space`."""

    space: SearchSpace
    labeled: LabeledSet
    recipe: Recipe
    seed: int

    @property
    def statistics(self) -> FeatureStatistics:
        """Those of the rows."""
        return self.space.statistics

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
        configs = self.space.starts + supervised_starts(self.statistics, self.labeled)
        configs = [with_k(config, self.recipe.k or config.k) for config in configs]
        return sorted(configs, key=lambda config: config.loss_penalty)


class RandomSampler(Sampler):
    """The slides' draw: k from 1 to 20, and each bandwidth from 0.1 to 10 mean distances."""

    def propose(self, number: int, survivors: list[TrialConfig]) -> TrialConfig:
        rng = np.random.default_rng([self.seed, number])
        k = int(rng.integers(1, _MAX_K + 1))
        low, high = np.log(_BANDWIDTHS)
        bandwidths = np.exp(rng.uniform(low, high, self.statistics.rows.n_features))
        return self._config(
            "random", k, torch.from_numpy(bandwidths).to(self.statistics.raw_variance)
        )

    def default(self) -> TrialConfig:
        return self._config("middle", _MAX_K // 2, 0.5)

    def _config(self, name: str, k: int, bandwidths: Tensor | float) -> TrialConfig:
        weights = self.statistics.raw_variance / (bandwidths * self._mean_distance) ** 2
        return TrialConfig(weights, self.recipe.k or k, RBFAffinity(), start=name)

    @cached_property
    def _mean_distance(self) -> float:
        rows, weights = self.statistics.rows, self.statistics.raw_variance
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
