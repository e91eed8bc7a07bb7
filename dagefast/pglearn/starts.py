"""The default recipe's informed starts: feature weights from statistics of the columns.

A descent moves a weight by a small factor, so the start decides which columns count.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.encode.standardize import MIN_FEATURES_TO_NORMALIZE, L2Normalizer
from dagefast.encode.statistics import FeatureStatistics, eta_squared
from dagefast.graph.knn_graph import TINY, RBFAffinity
from dagefast.pglearn.trial import TrialConfig

_USUAL_K = 8
# The penalties multiply the loss, and were set by hand on the tuning data sets: with a few labels
# the loss is noisy, so a start that seldom wins must win clearly.
_PENALTY_FOR_RAW_UNITS_IN_TABLE = 1.5
_PENALTY_FOR_STANDARDIZING_COMMON_UNIT = 1.25
_PENALTY_FOR_REWEIGHTING = 1.1
_PENALTY_FOR_DENOISING = 1.05
_PENALTY_FOR_NORMALIZING = 1.02
_COLUMNS_TO_TELL_NOISE = 50  # with far fewer, a low communality is weak evidence of noise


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
        _USUAL_K,
        _affinity_for(_USUAL_K),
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
