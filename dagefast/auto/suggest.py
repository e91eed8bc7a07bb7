"""The rows to label next: chosen among the nodes, in the whitened view."""

import numpy as np
import pandas as pd
import torch

from dagefast.auto.diagnose import Diagnostics
from dagefast.auto.ensemble import StackedEnsemble
from dagefast.auto.multi_view import ViewTransformer
from dagefast.diagnostics.active_learning import MAX_ROWS, fill_up, select_nodes, uncertainty
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.encode.scaling import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.exceptions import InputError
from dagefast.graph.classifier import deduplicate

_MIN_DISAGREEMENT = 0.002  # candidates that agree far from any label may all be wrong
# Disagreement counts for more than uncertainty: where classes overlap, no label removes the latter.
_DISAGREEMENT_WEIGHT = 2
_MIN_PERIOD = 4  # of the random rows. With more of them, a rare class gets too few labels.


def cold_start(data: Encoded, count: int, seed: int) -> np.ndarray:
    """Choose the first rows to label, where all rows weigh alike."""
    x = as_matrix(data.x)
    readable = np.setdiff1d(np.arange(len(data)), list(data.image_errors))
    if len(readable) == 0:
        raise InputError("none of the images can be read")
    shuffled = np.random.default_rng(seed).permutation(readable)
    sample = np.sort(shuffled[:MAX_ROWS])
    standardizer = Standardizer.fit(x, data.encoder.common_unit)
    nodes, sample_nodes = deduplicate(standardizer.transform(x[sample]))
    views = ViewTransformer.fit(FeatureStatistics.fit(nodes, standardizer, seed))
    chosen = select_nodes(views(nodes)[0]["whitened"], count, sample_nodes.bincount(), seed)
    return fill_up(_first_rows(sample, sample_nodes.numpy())[chosen], shuffled, count)


def query(
    ensemble: StackedEnsemble,
    diagnostics: Diagnostics,
    proba: np.ndarray,
    labeled_rows: np.ndarray,
    count: int,
) -> np.ndarray:
    """Choose further rows, weighted by their uncertainty and by the candidates' disagreement.

    Of c classes, every c-th row or every fourth is drawn at random: few classes have a short
    border, and labels from there alone mislead. With a positive class, every other row is the
    likeliest one of that class.
    """
    confidence = proba.max(axis=1)
    sample, sample_nodes = diagnostics.sample_rows, diagnostics.sample_nodes
    is_labeled = np.isin(sample, labeled_rows)
    uncertain = uncertainty(confidence[sample])
    disputed = diagnostics.disagreement[sample_nodes] + _MIN_DISAGREEMENT
    weights = uncertain / uncertain.mean() + _DISAGREEMENT_WEIGHT * disputed / disputed.mean()
    chosen = select_nodes(
        ensemble.base.indexes["whitened"].rows,
        count,
        torch.from_numpy(np.bincount(sample_nodes, weights * ~is_labeled)),
        seed=0,  # so that a loaded model suggests the same rows
        labeled=sample_nodes[is_labeled],
        clusters=diagnostics.clusters,
    )
    by_confidence = np.argsort(confidence, kind="stable")
    others = by_confidence[~np.isin(by_confidence, labeled_rows)]
    rows = fill_up(_first_rows(sample, sample_nodes)[chosen], others, count)
    if diagnostics.held_out is None:  # a model of format version 1 or 2 suggests what it did
        return rows
    first = _first_rows(sample, sample_nodes)
    first = first[~np.isin(np.arange(len(first)), sample_nodes[is_labeled])]
    if diagnostics.decision is not None:
        likeliest = first[np.argsort(-proba[first, diagnostics.decision.positive], kind="stable")]
        return _interleaved(rows, likeliest, period=2, start=0)
    at_random = np.random.default_rng(len(labeled_rows)).permutation(first)
    period = max(proba.shape[1], _MIN_PERIOD)
    return _interleaved(rows, at_random, period, start=len(diagnostics.clusters) + period - 1)


def _interleaved(rows: np.ndarray, extra: np.ndarray, period: int, start: int) -> np.ndarray:
    """Return as many distinct rows, with one of `extra` at `start` and in every `period` after."""
    places = np.arange(start, len(rows), period - 1)[: len(extra)]
    return np.asarray(pd.unique(np.insert(rows, places, extra[: len(places)]))[: len(rows)])


def _first_rows(sample: np.ndarray, sample_nodes: np.ndarray) -> np.ndarray:
    """Return one row for each node."""
    return sample[np.unique(sample_nodes, return_index=True)[1]]
