"""The kNN graph, W_ij = exp(-sum_m a_m (x_im - x_jm)^2), and its edges from new rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.graph.neighbours import Neighbours, Search, nearest_rows
from dagefast.matrix import Matrix
from dagefast.ops.kernels.edge_distances import edge_distances
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.knn import KnnIndex
from dagefast.ops.kernels.knn_graph import EdgeList, knn_graph
from dagefast.ops.kernels.normalize_graph import normalize_graph
from dagefast.ops.kernels.power_iterations import Csr
from dagefast.store.schema import stored

TINY = 1e-30
# csrc/cuda/held_out_loss.cuh repeats the numbers of this module.
_WINSOR_LIMIT = 20.0  # a squared distance this many times the median moves the mean no further
_MAX_SCALE_RATIO = 2.5  # no edge's scale is below its sparser end's radius by more than this factor
_MAX_EXPONENT = 60  # keeps every weight above zero in float32


@stored
@dataclass(frozen=True)
class RBFAffinity:
    """The Gaussian affinity exp(-gamma d^2 / scale), with d^2 in units of the typical edge."""

    gamma: float | None = None  # a typical edge's exponent; None takes d^2 itself as the exponent

    def local_scale(self, radii: Tensor, other_radii: Tensor) -> Tensor:
        """Return the edges' scales from their ends' radii, all relative to the typical edge.

        This goes half way, in logarithms, to local scaling (Zelnik-Manor and Perona, 2004), so
        that sparse regions stay linked while density still counts.
        """
        if self.gamma is None:
            return torch.ones_like(other_radii)
        local = (radii * other_radii).clamp(min=1e-4).pow(0.25)
        return local.maximum(radii.maximum(other_radii) / _MAX_SCALE_RATIO)


@dataclass(frozen=True)
class KNNGraph:
    """The edges and their scales, which stay fixed while feature weights are learned."""

    edges: EdgeList
    affinity: RBFAffinity
    radii: Tensor  # (n,) each row's mean squared distance to its neighbours, over the typical one
    typical_radius: float
    local_scale: Tensor  # (edges,)
    recall: float | None  # of an approximate search

    @classmethod
    def build(
        cls, rows: Matrix, weights: Tensor, k: int, affinity: RBFAffinity, search: Search
    ) -> "KNNGraph":
        """Link each row to its k nearest rows under the feature weights."""
        return cls.from_neighbours(nearest_rows(rows, weights, k, search), affinity)

    @classmethod
    def from_neighbours(cls, found: Neighbours, affinity: RBFAffinity) -> "KNNGraph":
        """Take the union of the neighbour lists."""
        edges = EdgeList(*knn_graph(found.indices))
        radii = found.distances.mean(1)
        typical_radius = float(winsorized_mean(radii))
        radii = radii / typical_radius
        local_scale = affinity.local_scale(radii[edges.heads], radii[edges.tails])
        return cls(edges, affinity, radii, typical_radius, local_scale, found.recall)

    def distances(self, rows: Matrix, weights: Tensor) -> Tensor:
        """Return each edge's squared length, which is differentiable in the feature weights."""
        return edge_distances(rows.parts, rows.parts, self.edges.heads, self.edges.tails, weights)

    def exponents(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Return each edge's exponent, and the factor from feature weights to the bandwidths a."""
        if self.affinity.gamma is None:
            return distances, distances.new_ones(())
        scaled = distances / self.local_scale
        factor = self.affinity.gamma / winsorized_mean(scaled)
        return scaled * factor, factor

    def normalize(self, edge_weights: Tensor) -> tuple[Csr, Tensor]:
        """Return P = D^-1/2 W D^-1/2, and the degrees D."""
        heads, tails, indptr, columns, edge_ids = self.edges
        degrees = edge_weights.new_zeros(len(indptr) - 1)
        degrees = degrees.index_add(0, heads, edge_weights).index_add(0, tails, edge_weights)
        entries = normalize_graph(indptr, columns, edge_weights.index_select(0, edge_ids))
        return [indptr, columns, entries], degrees

    def weigh(self, rows: Matrix, weights: Tensor) -> tuple[Csr, Tensor, Tensor]:
        """Return P and the degrees in the rows' precision, and the factor of `exponents`."""
        exponents, factor = self.exponents(self.distances(rows, weights))
        return *self.normalize(torch.exp(-exponents.clamp(max=_MAX_EXPONENT))), factor


def winsorized_mean(distances: Tensor) -> Tensor:
    """Return a positive mean that a few outliers cannot take over."""
    if len(distances) == 0:
        return distances.new_ones(())
    sample = distances.detach()[:: max(1, len(distances) // 1024)]
    median = sample.where(sample > TINY, torch.nan).nanmedian()  # a mask would wait for a GPU
    return distances.clamp(max=_WINSOR_LIMIT * median.nan_to_num(0)).mean().where(median > 0, 1)


def unit_mass(degrees: Tensor, nodes: Tensor) -> Tensor:
    """Return source strengths with which each label spreads the same mass, whatever its degree."""
    return (degrees[nodes] / (degrees.detach().mean() + TINY) + 1e-2).rsqrt()


class QueryEdges(NamedTuple):
    """The edges from some new rows to their nearest nodes."""

    neighbours: Tensor  # (rows, k) nodes, the nearest first
    weights: Tensor  # (rows, k) float64: the affinities, over their sum
    min_sq_distance: Tensor  # (rows,)
    radii: Tensor  # (rows,) as the nodes have them

    def mean(self, node_values: Tensor) -> Tensor:
        """Return each row's weighted mean, (rows, c), of its neighbours' values, (nodes, c)."""
        weights = self.weights.to(node_values.dtype)
        return F.embedding_bag(self.neighbours, node_values, mode="sum", per_sample_weights=weights)


@stored
@dataclass(frozen=True)
class NeighbourIndex:
    """A graph's nodes, and all that a new row needs to be linked to them as they are linked."""

    rows: Matrix
    weights: Tensor  # (d,) of the features
    factor: float  # the bandwidths are a = factor * weights
    k: int
    affinity: RBFAffinity
    radii: Tensor  # (nodes,) over `typical_radius`
    typical_radius: float
    recall: float | None  # of the search that linked the nodes, if that was approximate

    @classmethod
    def from_graph(
        cls, graph: KNNGraph, rows: Matrix, weights: Tensor, factor: Tensor, k: int
    ) -> "NeighbourIndex":
        """Keep what `graph` was built from."""
        return cls(
            rows=rows,
            weights=weights,
            factor=float(factor),
            k=max(1, min(k, len(rows) - 1)),
            affinity=graph.affinity,
            radii=graph.radii,
            typical_radius=graph.typical_radius,
            recall=graph.recall,
        )

    def take(self, nodes: Tensor) -> "NeighbourIndex":
        """Return the index of those nodes alone."""
        return replace(self, rows=self.rows.take(nodes), radii=self.radii[nodes])

    def nearest(self, rows: Matrix, k: int) -> Neighbours:
        """Return each row's k nearest nodes, or all if they are fewer."""
        return Neighbours(*self._index.search(rows, min(k, len(self.rows))))

    def query(self, rows: Matrix) -> QueryEdges:
        """Link each row to its nearest nodes."""
        neighbours, distances, _ = self.nearest(rows, self.k)
        distances = distances.double()
        radii = distances.mean(1, keepdim=True) / self.typical_radius
        scales = self.affinity.local_scale(radii, self.radii[neighbours])
        weights = torch.softmax(-(self.factor * distances / scales), dim=1)
        return QueryEdges(neighbours, weights, distances[:, 0], radii[:, 0])

    @cached_property
    def _index(self) -> KnnIndex:
        return KnnIndex(self.rows, self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}


@dataclass(frozen=True)
class WeightedGraph:
    """A kNN graph's normalised weights, and the index that links new rows to it."""

    index: NeighbourIndex
    p: Csr  # D^-1/2 W D^-1/2
    degrees: Tensor  # (n,) over their mean

    @classmethod
    def build(
        cls,
        rows: Matrix,
        k: int,
        affinity: RBFAffinity,
        search: Search = "exact",
        weights: Tensor | None = None,
    ) -> "WeightedGraph":
        """Link the rows under the feature `weights`, which are all 1 by default."""
        return cls.from_neighbours(rows, nearest_rows(rows, weights, k, search), affinity, weights)

    @classmethod
    def from_neighbours(
        cls, rows: Matrix, found: Neighbours, affinity: RBFAffinity, weights: Tensor | None = None
    ) -> "WeightedGraph":
        """Link the rows to the neighbours that were found under those weights."""
        weights = rows.values.new_ones(rows.n_features) if weights is None else weights
        graph = KNNGraph.from_neighbours(found, affinity)
        p, degrees, factor = graph.weigh(rows, weights)
        index = NeighbourIndex.from_graph(graph, rows, weights, factor, found.indices.shape[1])
        return cls(index, p, degrees / degrees.mean().clamp(min=1e-30))

    @property
    def sqrt_degrees(self) -> Tensor:
        """The degrees' square roots, (n, 1), which are above zero."""
        return (self.degrees[:, None] + 1e-3).sqrt()

    def average(self, values: Tensor, mu: float, tolerance: float) -> Tensor:
        """Average the nodes' values, (n, d), by each node's personalised PageRank."""
        roots = self.sqrt_degrees
        sums = fixed_point(self.p, torch.cat([values * roots, roots], 1), None, mu, tolerance)[0]
        return sums[:, :-1] / sums[:, -1:]
