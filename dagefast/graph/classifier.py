"""A graph as a classifier: its distinct nodes, its configured edges, and the spread labels."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.core.labeled import LabeledSet
from dagefast.encode.standardize import L2Normalizer, Standardizer
from dagefast.graph.knn_graph import (
    TINY,
    KNNGraph,
    NeighbourIndex,
    QueryEdges,
    RBFAffinity,
    unit_mass,
    winsorized_mean,
)
from dagefast.graph.neighbours import Neighbours, Search, nearest_rows
from dagefast.graph.propagation import spread_without_underflow
from dagefast.matrix import Matrix, row_blocks
from dagefast.ops.kernels.edge_distances import edge_distances
from dagefast.ops.kernels.power_iterations import Csr
from dagefast.store.schema import stored


@dataclass(frozen=True)
class GraphData:
    """The nodes of a graph, and the labels on them."""

    rows: Matrix  # one for each node
    node_of_row: Tensor  # for each row that the nodes were made from
    labeled: LabeledSet  # on the nodes

    @classmethod
    def from_rows(cls, rows: Matrix, labeled_rows: LabeledSet) -> "GraphData":
        """Merge identical rows, and move their labels to the nodes."""
        nodes, node_of_row = deduplicate(rows)
        return cls(nodes, node_of_row, labeled_rows.mapped(node_of_row))


def deduplicate(rows: Matrix) -> tuple[Matrix, Tensor]:
    """Return the distinct rows in the order of their first copies, and each row's place there."""
    _, which, counts = _checksums(rows).unique(return_inverse=True, return_counts=True)
    candidates = (counts[which] > 1).nonzero()[:, 0]  # only these can be copies
    own = torch.arange(len(rows), device=which.device)
    if len(candidates) == 0:
        return rows, own
    firsts: dict[bytes, int] = {}
    pairs = zip(_digests(rows.take(candidates)), candidates.tolist(), strict=True)
    found = own.new_tensor([firsts.setdefault(digest, row) for digest, row in pairs])
    first_copy = own.index_put((candidates,), found)
    is_first = first_copy == own
    return rows.take(is_first.nonzero()[:, 0]), (is_first.cumsum(0) - 1)[first_copy]


def _checksums(rows: Matrix) -> Tensor:
    """Sum each row's bits, with a random factor for each column. The sums wrap around."""
    bits = rows.values.contiguous().view(torch.int32)
    width = rows.n_features if rows.is_sparse else bits.shape[1]
    factors = torch.from_numpy(np.random.default_rng(0).integers(2**62, size=width)).to(bits.device)
    if rows.is_sparse:
        return rows.with_values(bits).scale_columns(factors).row_sums()
    sums = factors.new_empty(len(bits))  # sums kept between the blocks would fragment the heap
    for span in row_blocks(*bits.shape):
        torch.sum(bits[span] * factors, 1, out=sums[span])
    return sums


def _digests(rows: Matrix) -> Iterator[bytes]:
    values = rows.values.cpu().numpy()
    if rows.csr_index is None:
        contents = (row.data for row in values)
    else:
        indptr, columns = (part.cpu().numpy() for part in rows.csr_index)
        entries = np.stack([columns, values.view(np.int32)], axis=1)
        contents = (entries[begin:end].data for begin, end in pairwise(indptr))
    return (hashlib.sha256(content).digest() for content in contents)


# The graph that a configuration defines, which any set of labels can be spread over.

_MAX_EXPONENT = 300  # keeps every weight above zero in float64
# An edge is cut if it is 5 times as long as the labeled rows lie apart, and 10 times as long as a
# typical edge: a far outlier has k neighbours too, but they say nothing of it. Both are squared.
_MAX_OVER_LABELS = 25
_MAX_OVER_TYPICAL = 100
_ROWS_TO_COMPARE = 32
_SAME_DISTANCE = 1e-4  # relative; the rounding of float32 stays below it


@dataclass(frozen=True)
class GraphConfig:
    """What defines a kNN graph over standardised rows."""

    weights: Tensor  # (d,) of the features
    k: int
    affinity: RBFAffinity
    normalizer: L2Normalizer | None = None

    def transform(self, rows: Matrix) -> Matrix:
        """Return the rows as the graph measures them."""
        return self.normalizer(rows) if self.normalizer else rows


@dataclass(frozen=True)
class PrunedGraph:
    """A graph without its overlong edges, in float64."""

    p: Csr  # D^-1/2 W D^-1/2
    degrees: Tensor  # (nodes,)

    @cached_property
    def in_float32(self) -> Csr:
        """P without the weights that would be subnormal in a product."""
        indptr, columns, weights = self.p
        return [indptr, columns, weights.where(weights > 1e-15, 0).float()]

    @cached_property
    def components(self) -> Tensor:
        """The number of each node's connected component."""
        indptr, columns, weights = (part.cpu().numpy() for part in self.p)
        edges = sp.csr_array((weights > 0, columns, indptr), (len(self.degrees),) * 2, copy=True)
        edges.eliminate_zeros()
        # The graph is symmetric, so these are its components, and SciPy needs no transpose.
        component = connected_components(edges, connection="strong")[1]
        return torch.from_numpy(component.astype(np.int64)).to(self.degrees.device)


@dataclass(frozen=True)
class ConfiguredGraph:
    """The edges of a configuration's graph, with their lengths and affinities."""

    index: NeighbourIndex  # its rows are standardised, and normalised if there is a normalizer
    normalizer: L2Normalizer | None
    knn: KNNGraph
    sq_distances: Tensor  # (edges,) float64
    affinities: Tensor  # (edges,) float64

    @classmethod
    def build(
        cls, rows: Matrix, config: GraphConfig, search: Search, known: Iterable[Neighbours] = ()
    ) -> "ConfiguredGraph":
        """Link standardised rows."""
        rows = config.transform(rows)
        return cls.from_neighbours(rows, config, neighbours_for(rows, config, search, known))

    @classmethod
    def from_neighbours(
        cls, rows: Matrix, config: GraphConfig, found: Neighbours
    ) -> "ConfiguredGraph":
        """Link rows that the configuration has transformed to their neighbours under it."""
        weights = config.weights
        graph = KNNGraph.from_neighbours(found, config.affinity)
        sq_distances = graph.distances(rows, weights).double()
        exponents, factor = graph.exponents(sq_distances)
        index = NeighbourIndex.from_graph(graph, rows, weights, factor, config.k)
        affinities = torch.exp(-exponents.clamp(max=_MAX_EXPONENT))
        return cls(index, config.normalizer, graph, sq_distances, affinities)

    def max_sq_distance(self, labeled: LabeledSet) -> float:
        """Return the limit of an edge, which is far longer than the labeled rows lie apart."""
        spread = _mean_sq_distance(self.index.rows.take(labeled.indices), self.index.weights)
        return max(_MAX_OVER_LABELS * spread, _MAX_OVER_TYPICAL * self._typical_sq_distance)

    def pruned(self, max_sq_distance: float) -> PrunedGraph:
        """Cut the longer edges, and normalise. As a rule none is cut, and that graph is kept."""
        is_kept = self.sq_distances <= max_sq_distance
        if is_kept.all():
            return self._whole
        return PrunedGraph(*self.knn.normalize(self.affinities * is_kept))

    @cached_property
    def _typical_sq_distance(self) -> float:
        return float(winsorized_mean(self.sq_distances))

    @cached_property
    def _whole(self) -> PrunedGraph:
        return PrunedGraph(*self.knn.normalize(self.affinities))


def neighbours_for(
    rows: Matrix, config: GraphConfig, search: Search, known: Iterable[Neighbours]
) -> Neighbours:
    """Search transformed rows, unless a `known` search had the configuration's metric."""
    alike = (each for each in known if each.indices.shape[1] == config.k)
    same = (_rescaled(each, rows, config.weights) for each in alike)
    return next(filter(None, same), None) or nearest_rows(rows, config.weights, config.k, search)


def _rescaled(found: Neighbours, rows: Matrix, weights: Tensor) -> Neighbours | None:
    """Return the neighbours with these rows' distances, if all are one multiple of their own."""
    n, k = found.indices.shape
    for count in (min(n, _ROWS_TO_COMPARE), n):  # most metrics differ in the first few rows
        heads = torch.arange(count, dtype=torch.int32, device=weights.device).repeat_interleave(k)
        tails, theirs = found.indices[:count].flatten().int(), found.distances[:count].flatten()
        ours = edge_distances(rows.parts, rows.parts, heads, tails, weights)
        scaled = theirs * (ours.sum() / theirs.sum())
        if not ((ours - scaled).abs() <= _SAME_DISTANCE * (scaled + scaled.median())).all():
            return None
    return found._replace(distances=ours.view(n, k))


def _mean_sq_distance(rows: Matrix, weights: Tensor) -> float:
    """Return the mean squared distance between two of the rows."""
    rows = rows.to(torch.float64)
    means = rows.column_sums() / len(rows)
    squares = rows.squared().column_sums() / len(rows)
    return 2 * float((weights * (squares - means.square())).sum()) + TINY


# Prediction.

GUESS_WEIGHT = 0.1  # of an unreached row's guess; the rest of its probabilities is uniform


@stored
@dataclass(frozen=True)
class GraphClassifier:
    """Label spreading's result. A new row takes the weighted mean of its nearest nodes'."""

    index: NeighbourIndex  # its rows are standardised, and normalised if there is a normalizer
    normalizer: L2Normalizer | None
    max_sq_distance: float  # no edge is longer
    proba: Tensor  # (nodes, c) float64
    reached: Tensor  # (nodes,) whether a path leads to a label

    @classmethod
    def fit(
        cls,
        rows: Matrix,
        labeled: LabeledSet,
        config: GraphConfig,
        *,
        mu: float,
        iterations: int | None,
        equal_mass: bool,
        search: Search,
    ) -> "GraphClassifier":
        """Build the configuration's graph, and spread the labels over it."""
        graph = ConfiguredGraph.build(rows, config, search)
        return cls.from_graph(graph, labeled, mu, iterations, equal_mass)

    @classmethod
    def from_graph(
        cls,
        graph: ConfiguredGraph,
        labeled: LabeledSet,
        mu: float,
        iterations: int | None,
        equal_mass: bool,
        rough: Tensor | None = None,
    ) -> "GraphClassifier":
        """Spread the labels in float64, by so many power iterations or else to the fixed point.

        With `equal_mass`, a label's strength makes up for its degree. `rough` is the same
        spreading in float32, (nodes, c), if that is known.
        """
        max_sq_distance = graph.max_sq_distance(labeled)
        pruned = graph.pruned(max_sq_distance)
        p, degrees = pruned.p, pruned.degrees
        strengths = labeled.weight_per_label(labeled.counts)[labeled.classes].double()
        if equal_mass:
            strengths = strengths * unit_mass(degrees, labeled.indices)
        where = labeled.indices, labeled.classes
        zeros = degrees.new_zeros(len(degrees), labeled.n_classes)
        source = zeros.index_put(where, strengths, accumulate=True)
        scores = spread_without_underflow(p, source, mu, iterations, rough)
        given = zeros.index_put_(where, torch.ones_like(strengths), accumulate=True)
        scores[labeled.indices] = given[labeled.indices]
        totals = scores.sum(1, keepdim=True)
        classifier = cls(
            index=graph.index,
            normalizer=graph.normalizer,
            max_sq_distance=max_sq_distance,
            proba=scores / totals.where(totals > 0, 1),
            reached=totals[:, 0] > 0,
        )
        return classifier if classifier.reached.all() else classifier._with_guesses()

    def transform(self, rows: Matrix) -> Matrix:
        """Return standardised rows as the graph measures them."""
        return self.normalizer(rows) if self.normalizer else rows

    def query(self, rows: Matrix) -> QueryEdges:
        """Link standardised rows to their nearest nodes."""
        return self.index.query(self.transform(rows))

    def predict(self, rows: Matrix) -> tuple[Tensor, Tensor]:
        """Return the probabilities of standardised rows, and whether a label reaches each."""
        edges = self.query(rows)
        proba = edges.mean(self.proba)
        is_near = edges.min_sq_distance <= self.max_sq_distance
        return proba.where(is_near[:, None], shrink_to_uniform(proba)), self.reaches(edges)

    def reaches(self, edges: QueryEdges) -> Tensor:
        """Return whether each new row is near a node that has a path to a label."""
        is_near = edges.min_sq_distance <= self.max_sq_distance
        return is_near & self.reached[edges.neighbours[:, 0]]

    def bandwidths(self, standardizer: Standardizer) -> np.ndarray:
        """Return the bandwidths a_m, in each feature's own units."""
        with np.errstate(over="ignore"):
            weights = self.index.factor * self.index.weights.double().cpu().numpy()
            return np.asarray(weights * standardizer.factors**2)

    def _with_guesses(self) -> "GraphClassifier":
        """Let each unreached node lean towards the nearest nodes that are reached."""
        reached = self.reached.nonzero()[:, 0]
        unreached = (~self.reached).nonzero()[:, 0]
        edges = self.index.take(reached).query(self.index.rows.take(unreached))
        guesses = shrink_to_uniform(edges.mean(self.proba[reached]))
        return replace(self, proba=self.proba.index_put((unreached,), guesses))


def shrink_to_uniform(proba: Tensor) -> Tensor:
    """Keep the order of each row's classes, at little more than equal probabilities."""
    return GUESS_WEIGHT * proba + (1 - GUESS_WEIGHT) / proba.shape[1]
