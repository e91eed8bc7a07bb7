"""Novelty detection: rows that are far from every label, or far from their own neighbours.

A new row borrows its novelty from the nodes around it, unless none is near. Two outlier scores see
that: a local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), which holds where the density
varies, and the Mahalanobis distance, which sees a change in how the columns go together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.core.labeled import CrossValidation
from dagefast.graph.knn_graph import QueryEdges, WeightedGraph
from dagefast.graph.propagation import spread_in_folds
from dagefast.matrix import thinned
from dagefast.ops.kernels.dense_product import dense_product
from dagefast.ops.kernels.knn import knn
from dagefast.store.schema import stored

# Outliers.

_RIDGE = 1e-4  # of the mean variance; sensors drift in directions in which they hardly varied
# A row is flagged beyond this quantile of the nodes' own scores, and a tenth further from the
# median.
_QUANTILE, _MARGIN = 0.993, 1.1
# A few odd nodes can put that far out. So a row is doubted from these multiples of the ninth
# decile's distance from the median on: it gets a score that costs a tenth of its confidence.
_DECILE_MULTIPLES = (2.5, 2.0)
_DOUBTED = 0.9
_MIN_GAPS = (0.7, 0.5)  # from the median, in the logarithms of squared distances
_MAX_ROWS = 10_000  # for the quantiles


@stored
@dataclass(frozen=True)
class OutlierDetector:
    """Its score is about -1 for a typical node, and above 1 for under one node in a hundred."""

    mean: Tensor  # (d,)
    whitening: Tensor  # (d, d)
    levels: Tensor  # (3, 2) of the two logarithms: the median, doubted, and flagged

    @classmethod
    def fit(cls, x: Tensor, radii: Tensor, neighbours: Tensor) -> "tuple[OutlierDetector, Tensor]":
        """Take the nodes' features, radii and nearest nodes, and return their scores too."""
        n, mean = len(x), x.mean(0)
        centred = (x - mean).double()
        variances, directions = torch.linalg.eigh(dense_product(centred.T, centred) / n)
        whitening = directions / (variances.clamp(min=0) + _RIDGE * variances.mean() + 1e-20).sqrt()
        squares = dense_product(centred, whitening).square_().sum(1)
        # As if the node had been left out of the covariance, since a new row is.
        left_out = squares / (1 - (squares + 1) / n).clamp(min=1e-3)
        logs = _logs(radii, radii[neighbours], left_out.float())
        quantiles = logs.new_tensor([0.5, 0.9, _QUANTILE])
        medians, deciles, highs = logs[thinned(n, _MAX_ROWS)].quantile(quantiles, dim=0)
        min_gaps = logs.new_tensor(_MIN_GAPS)
        flagged = (_MARGIN * (highs - medians)).maximum(min_gaps)
        doubted = (logs.new_tensor(_DECILE_MULTIPLES) * (deciles - medians)).maximum(min_gaps)
        gaps = torch.stack([0 * flagged, doubted.minimum(0.95 * flagged), flagged])
        detector = cls(mean, whitening.contiguous(), medians + gaps)
        return detector, detector._scaled(logs)

    def score(self, x: Tensor, radii: Tensor, neighbours_radii: Tensor) -> Tensor:
        """Score new rows by their features and radii, and their nearest nodes' radii (rows, k)."""
        squares = dense_product(x - self.mean, self.whitening.to(x)).square_().sum(1)
        return self._scaled(_logs(radii.to(x), neighbours_radii, squares))

    def _scaled(self, logs: Tensor) -> Tensor:
        median, doubted, flagged = self.levels
        outside = (logs - doubted).clamp(max=0) + (logs - flagged).clamp(min=0)
        between = ((logs - doubted) / (flagged - doubted)).clamp(0, 1)
        return (_DOUBTED + (1 - _DOUBTED) * between + 2 * outside / (doubted - median)).amax(1)


def _logs(radii: Tensor, neighbours_radii: Tensor, squares: Tensor) -> Tensor:
    usual = neighbours_radii.sum(1) / max(neighbours_radii.shape[1], 1)
    ratios = radii / usual.clamp(min=1e-6)
    return torch.stack([ratios, squares], 1).clamp(1e-6, 1e30).log()


# Distance from the labels.

NOVELTY_THRESHOLD = 1

# The threshold lies this many times as far from the held-out labels' median as their ninth decile
# does, and at least this many standard deviations of a feature.
_DECILE_MULTIPLE = 1.5
_MIN_THRESHOLD = 2.4
_PSEUDO_LABELS = 5  # what all nodes count for beside the held-out labels, where those are few
_SPREADING_MU = 0.93
_SMOOTHING_MU = 0.96  # a class without a label is a region, and a lone odd row seldom is one
_MAX_CLASSES = 4  # more share columns of the solve: it is their distance that counts
_MIN_MASS = 1e-3  # of the usual mass, so that the lack of a path does not decide alone
_MIN_FEATURE_STD = 0.1  # the features are logarithms, whose smaller changes mean nothing
_MIN_RADIUS_STD = 0.15
# No class claims the rows of a class without a label firmly, so the stack's largest logit is a
# fifth feature. Its weight and its smoothing found most such rows on the tuning draws.
_LOGIT_WEIGHT, _LOGIT_MU, _MIN_LOGIT_STD = 1.5, 0.9, 0.3
# A row's own isolation counts from 2.5 standard deviations on, and reaches 1 at 4.5.
_ISOLATION_START = 2.5
_ISOLATION_UNIT = 2
_MIN_CLUSTER_NODES = 5

# Of a normal distribution: the ninth decile and the standard deviation over the median absolute
# deviation, and the 97th percentile in standard deviations.
_DECILE_PER_MAD = 1.9
_STD_PER_MAD = 1.48
_Z_97 = 1.88


def is_novel(novelty: Any) -> Any:
    """Return which scores of an array or a tensor are flagged."""
    return novelty > NOVELTY_THRESHOLD


@stored
@dataclass(frozen=True)
class NoveltyDetector:
    """Novelty is the score of the nodes around a row plus its isolation, or its outlier score."""

    scores: Tensor  # (nodes, 1): 0 for a typical held-out label
    log_radius_median: float  # of the nodes' mean squared distances to their neighbours
    log_radius_std: float
    outliers: OutlierDetector

    @classmethod
    def fit(
        cls, features: Tensor, radii: Tensor, validation: CrossValidation, outliers: OutlierDetector
    ) -> "NoveltyDetector":
        """Score the nodes by their `standardized_features`, on the scale of the held-out labels."""
        scores = features[0].sum(0)
        oof_scores = validation.held_out(features)[validation.fit_of_label > 0].sum(1)

        median = scores.median()
        centre = torch.cat([oof_scores, median.expand(_PSEUDO_LABELS)]).median()
        decile = _DECILE_PER_MAD * float((scores - median).abs().median())
        if count := len(oof_scores):
            oof_decile = float(oof_scores.quantile(0.9) - centre)
            decile += (oof_decile - decile) * count / (count + _PSEUDO_LABELS)
        scores = (scores - centre) / max(_DECILE_MULTIPLE * decile, _MIN_THRESHOLD)

        log_radii = _log(radii)
        std = max(_robust_std(log_radii - log_radii.median()), _MIN_RADIUS_STD)
        return cls(scores[:, None], float(log_radii.median()), std, outliers)

    def score_nodes(self, radii: Tensor) -> Tensor:
        """Return the novelty of the fitted nodes, whose radii these are."""
        return self.scores[:, 0] + self._isolation(radii)

    def score_queries(self, edges: Sequence[QueryEdges], radii: Tensor) -> Tensor:
        """Return the novelty of new rows, from their edges in each of the fitted graphs."""
        around = sum(each.mean(self.scores)[:, 0] for each in edges) / len(edges)
        return around + self._isolation(radii)

    def _isolation(self, radii: Tensor) -> Tensor:
        z = (_log(radii) - self.log_radius_median) / self.log_radius_std
        return (z - _ISOLATION_START).clamp(min=0) / _ISOLATION_UNIT


def flagged_clusters(graph: WeightedGraph, flagged: Tensor) -> list[np.ndarray]:
    """Return the connected components among the flagged nodes, the largest first."""
    indptr, columns, weights = (part.cpu().numpy() for part in graph.p)
    nodes = np.flatnonzero(flagged.cpu().numpy())
    edges = sp.csr_array((weights, columns, indptr), shape=(len(flagged),) * 2)[nodes][:, nodes]
    cluster = connected_components(edges, directed=False)[1]
    sizes = np.bincount(cluster)
    order = np.argsort(-sizes, kind="stable")
    return [nodes[cluster == number] for number in order[sizes[order] >= _MIN_CLUSTER_NODES]]


def distance_features(graphs: Sequence[WeightedGraph], validation: CrossValidation) -> Tensor:
    """Return how far the nodes are from each fit's labels, (fits, 2 * graphs, nodes)."""
    labeled = validation.labeled
    if labeled.n_classes > _MAX_CLASSES:
        merged = replace(labeled, classes=labeled.classes % _MAX_CLASSES, n_classes=_MAX_CLASSES)
        validation = replace(validation, labeled=merged)
    return torch.cat([_features(graph, validation) for graph in graphs], 1)


def standardized_features(
    distances: Tensor, logits: Tensor, graph: WeightedGraph, validation: CrossValidation
) -> Tensor:
    """Join the `distance_features` and the stack's logits, (nodes, c). The weights sum to 4."""
    doubt = graph.average(-logits.amax(1, keepdim=True), _LOGIT_MU, 1e-3).T
    doubt *= _LOGIT_WEIGHT / doubt.std(correction=0).clamp(min=_MIN_LOGIT_STD)
    # The logits have seen the held-out labels, so for the folds they are moved to the usual level.
    by_fit = doubt.repeat(len(distances), 1, 1)
    by_fit[1:] += doubt.median() - doubt[0, validation.labeled.indices].median()
    distances = distances / distances[0].std(1, correction=0).clamp(min=_MIN_FEATURE_STD)[:, None]
    return torch.cat([distances, by_fit], 1).mul_(4 / (distances.shape[1] + _LOGIT_WEIGHT))


def _features(graph: WeightedGraph, validation: CrossValidation) -> Tensor:
    """Return two smoothed features of the nodes for each fit, (fits, 2, nodes)."""
    both = torch.stack([_log_distance(graph, validation), _neg_log_mass(graph, validation)], 1)
    return graph.average(both.flatten(0, 1).T, _SMOOTHING_MU, 1e-3).T.reshape(both.shape)


def _log_distance(graph: WeightedGraph, validation: CrossValidation) -> Tensor:
    """Return the logarithm of each node's squared distance to a label, in typical edges."""
    index = graph.index
    by_part = index.radii.new_full((len(validation), len(index.rows)), torch.inf)
    for part, out in enumerate(by_part):
        nodes = validation.labeled.indices[validation.part_of_label == part].unique()
        if len(nodes):
            own = index.rows.take(nodes).parts
            out.copy_(knn(own, index.rows.parts, index.weights, 1)[1][:, 0])
            # A label is not its own evidence.
            out[nodes] = knn(own, [], index.weights, 1)[1][:, 0] if len(nodes) > 1 else torch.inf
    nearest = by_part.where(validation.trains_on_part[..., None], torch.inf).amin(1)
    # Nearer than half an edge is all alike.
    return _log(nearest.nan_to_num(posinf=0) / index.typical_radius + 0.25)


def _neg_log_mass(graph: WeightedGraph, validation: CrossValidation) -> Tensor:
    """Return minus the logarithm of the largest mass that any class spreads to each node."""
    roots = graph.sqrt_degrees[:, 0]
    strengths = 1 / roots[validation.labeled.indices]
    mass = spread_in_folds(graph.p, validation, strengths, _SPREADING_MU).amax(1) / roots
    usual = validation.counts.sum(1, keepdim=True) / len(roots) / (1 - _SPREADING_MU)
    return -mass.maximum(_MIN_MASS * usual).log()


def _robust_std(deviations: Tensor) -> float:
    """Estimate it from the median absolute deviation or, if that is more, from the upper tail."""
    from_middle = _STD_PER_MAD * float(deviations.abs().median())
    return max(from_middle, float(deviations.quantile(0.97)) / _Z_97)


def _log(radii: Tensor) -> Tensor:
    return radii.clamp(1e-6, 1e30).log()
