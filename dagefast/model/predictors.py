"""The forms in which fitted base learners are stored, and predict new rows.

A predictor returns probabilities, (rows, c). Most take a block of rows in their views. Those that
need the encoded rows, or the edges between them, take the whole `Batch`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.diagnostics.novelty import NOVELTY_THRESHOLD
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import as_matrix
from dagefast.encode.standardize import MIN_FEATURES_TO_NORMALIZE, Standardizer
from dagefast.exceptions import InputError
from dagefast.graph.adjacency import SelfLoopGraph
from dagefast.graph.knn_graph import NeighbourIndex
from dagefast.matrix import Matrix
from dagefast.model.inputs import StudentInputs
from dagefast.model.views import FeatureView, GraphView, NodeViews, QueryViews
from dagefast.ops.kernels.laplacian_kernel import laplacian_kernel
from dagefast.ops.kernels.mlp import mlp_logits
from dagefast.ops.kernels.sparse_product import product
from dagefast.ops.kernels.tree_leaves import mean_over_leaves, tree_leaves
from dagefast.store.schema import pickled, stored

MAX_TREE_DEPTH = 20
# A walk over a given graph restarts with probability 0.1 (Gasteiger et al., 2019).
GIVEN_GRAPH_MU = 0.9

_HOP_RANK = 48  # of the leading features, each of which comes three times
_DEGREES_OF_FREEDOM = 5  # heavy tails, so that an outlier does not go to the widest class for sure
# Blocks that stay in the cache: of a kernel's values, and of the classes' whitened features.
_KERNEL_BLOCK, _QUADRATIC_BLOCK = 2**18, 2**19
_USER_BLOCK = 2**24  # values that a user's classifier is given at once


class ViewPredictor(Protocol):
    """Predicts each row on its own: from its `QueryViews`, or from `StandInRows`."""

    def __call__(self, rows: Any) -> Tensor: ...


@stored
@dataclass(frozen=True)
class KNNPredictor:
    """The weighted mean of the nearest nodes' probabilities."""

    view: GraphView
    proba: Tensor  # (nodes, c)

    def __call__(self, rows: QueryViews) -> Tensor:
        return rows.edges[self.view].mean(self.proba)


AllRowsView = Literal["narrow", "shaped", "whitened"]


def in_view(
    view: AllRowsView, rows: dict[GraphView, Matrix], features: dict[FeatureView, Tensor]
) -> Matrix:
    """Choose from the results of a `ViewTransformer`."""
    narrow = features["narrow"].float()
    return Matrix(narrow, narrow.shape[1]) if view == "narrow" else rows[view]


@stored
@dataclass(frozen=True)
class AllRowsPredictor:
    """The same on a graph of all training rows, of which the nodes are a sample."""

    view: AllRowsView
    index: NeighbourIndex
    proba: Tensor  # (distinct rows, c)

    def __call__(self, rows: QueryViews) -> Tensor:
        return self.index.query(in_view(self.view, rows.rows, rows.features)).mean(self.proba)


@stored
@dataclass(frozen=True)
class LinearPredictor:
    """The softmax of a linear function."""

    view: FeatureView
    coef: Tensor  # (d, c)
    intercept: Tensor  # (c,)

    def __call__(self, rows: QueryViews) -> Tensor:
        return self.predict_proba(rows.features[self.view])

    def predict_proba(self, x: Tensor) -> Tensor:
        """Return the probabilities of features in this view, in their own precision."""
        return torch.addmm(self.intercept.to(x), x, self.coef.to(x)).softmax(1)


@stored
@dataclass(frozen=True)
class SparseLinearPredictor:
    """The softmax of a linear function of all columns of the plain view."""

    coef: Tensor  # (columns, c)

    def __call__(self, rows: QueryViews) -> Tensor:
        return product(rows.rows["plain"], self.coef).softmax(1)


def linear_scores(coef: Tensor, intercept: Tensor, x: Tensor) -> Tensor:
    """Return scores (fits, c, n) from coef (fits, c, d), intercept (fits, c, 1) and x (n, d)."""
    return torch.addmm(intercept.flatten(0, 1), coef.flatten(0, 1), x.T).unflatten(
        0, coef.shape[:2]
    )


@stored
@dataclass(frozen=True)
class KernelRidgePredictor:
    """The softmax of a kernel expansion, with the kernel exp(-distance)."""

    view: FeatureView
    factors: Tensor  # (d,) which scale a row as the support vectors are scaled
    support_vectors: Tensor  # (labels, d)
    dual_coef: Tensor  # (labels, c)

    def __call__(self, rows: QueryViews) -> Tensor:
        x = rows.features[self.view]
        scaled = (x * self.factors).float()
        return kernel_scores(scaled, self.support_vectors, self.dual_coef.to(x).T).T.softmax(1)


def kernel_scores(x: Tensor, support_vectors: Tensor, dual_coef: Tensor) -> Tensor:
    """Return the expansions, (m, n), of the rows x, in the type of `dual_coef`, (m, vectors)."""
    blocks = x.split(max(1, _KERNEL_BLOCK // len(support_vectors)))
    kernels = (laplacian_kernel(support_vectors, each) for each in blocks)
    return torch.cat([dual_coef @ kernel.to(dual_coef) for kernel in kernels], 1)


@stored
@dataclass(frozen=True)
class QuadraticPredictor:
    """Each class's density on the leading features of the whitened view."""

    means: Tensor  # (c, d)
    whitening: Tensor  # (c, d, d) lower triangular: the inverse Cholesky factor of the covariance

    def __call__(self, rows: QueryViews) -> Tensor:
        return self.log_densities(rows.features["whitened"]).T.softmax(1)

    def log_densities(self, x: Tensor) -> Tensor:
        """Return them, (c, n), up to one constant."""
        (c, d), whitening = self.means.shape, self.whitening.to(x)
        centres = (whitening @ self.means.to(x)[..., None]).flatten(0, 1)
        blocks = [
            torch.addmm(-centres, whitening.flatten(0, 1), block.T).square_().view(c, d, -1).sum(1)
            for block in x[:, :d].split(1 + _QUADRATIC_BLOCK // (c * d))
        ]
        tails = torch.cat(blocks, 1).div_(_DEGREES_OF_FREEDOM).log1p_()
        log_determinants = whitening.diagonal(0, 1, 2).log().sum(1, keepdim=True)
        return tails.mul_(-(_DEGREES_OF_FREEDOM + d) / 2).add_(log_determinants)


@stored
@dataclass(frozen=True)
class Trees:
    """Binary trees whose nodes are numbered together, the leaves first. A leaf is its own child."""

    roots: Tensor  # (trees,) int32
    feature: Tensor  # (tree nodes,) int32
    threshold: Tensor  # (tree nodes,) a larger value goes to the second child
    children: Tensor  # (tree nodes, 2) int32
    n_leaves: int
    depth: int

    def leaves(self, x: Tensor) -> Tensor:
        """Return the leaf of each row of x, (n, d), in each tree: (trees, n) int32."""
        return tree_leaves(x, [self.roots, self.feature, self.threshold, self.children], self.depth)


@stored
@dataclass(frozen=True)
class ForestPredictor:
    """The mean of the probabilities in a row's leaves."""

    view: GraphView
    columns: Tensor | None  # those of sparse rows that the trees see; None: all of dense rows
    trees: Trees
    leaf_proba: Tensor  # (leaves, c)

    def __call__(self, rows: QueryViews) -> Tensor:
        leaves = self.trees.leaves(dense_columns(rows.rows[self.view], self.columns))
        return mean_over_leaves(leaves, 1, self.leaf_proba)[0]


def dense_columns(rows: Matrix, columns: Tensor | None) -> Tensor:
    """Return dense rows as they are, and of sparse rows the `columns`."""
    return rows.values if columns is None else rows.columns(columns)


# After a fit on a sample, networks take the place of searches among all rows, or among the nodes.

_NOVELTY_LOGIT = 2.5  # for each unit of novelty, so that the scores of -1 to 2 stay apart


class StandInRows(NamedTuple):
    """A block of new rows, after the `StandIn`."""

    inputs: Matrix
    proba: Tensor  # (rows, c)
    novelty: Tensor  # (rows,)


@stored
@dataclass(frozen=True)
class StandIn:
    """A network in place of all members that the sample's nodes have, and of their novelty.

    Its last output is the novelty, as the log-odds of one more class.
    """

    inputs: StudentInputs
    layers: list[Tensor]
    usual_length: float  # of the inputs, squared; from 1.3 times that on, a row is novel

    def __call__(self, x: Any) -> StandInRows:
        inputs, lengths = self.inputs(x)
        inputs = inputs.to(self.layers[0].device)
        logits = mlp_logits(inputs.parts, self.layers).T.double()
        total = logits[:-1].logsumexp(0)
        novelty = NOVELTY_THRESHOLD + (logits[-1] - total) / _NOVELTY_LOGIT
        by_length = torch.from_numpy(lengths / (1.3 * self.usual_length)).to(novelty)
        novelty = novelty.maximum((NOVELTY_THRESHOLD + 2 * by_length.log()).clamp(max=10))
        return StandInRows(inputs, (logits[:-1] - total).exp().T, novelty)

    @staticmethod
    def targets(proba: Tensor, novelty: Tensor) -> Tensor:
        """Return what the network must learn to give, (rows, c + 1)."""
        last = (_NOVELTY_LOGIT * (novelty.clamp(-1, 2) - NOVELTY_THRESHOLD)).sigmoid()[:, None]
        return torch.cat([proba * (1 - last), last], 1).float()


@stored
@dataclass(frozen=True)
class StandInPredictor:
    """The predictor of each member that the `StandIn` has replaced."""

    def __call__(self, rows: StandInRows) -> Tensor:
        return rows.proba


@stored
@dataclass(frozen=True)
class GraphProjection:
    """From encoded rows to the few columns in which the graph of all rows is built."""

    inputs: StudentInputs  # those of the `StandIn`
    layer: Tensor  # (inputs + 1, columns), as `mlp_logits` takes it
    unit_length: bool = False

    def __call__(self, x: Any) -> Matrix:
        """Project encoded rows, a block at a time."""
        blocks = (self.of_inputs(self.inputs(block)[0]) for block in self.inputs.blocks(x))
        rows = Matrix.stack(blocks, x.shape[0])
        assert rows is not None
        return rows

    def of_inputs(self, inputs: Matrix) -> Matrix:
        """Project rows that have been scaled."""
        z = mlp_logits(inputs.to(self.layer.device).parts, [self.layer])
        return Matrix(F.normalize(z) if self.unit_length else z, z.shape[1])


@stored
@dataclass(frozen=True)
class GraphStudent:
    """A network that has learned the labels of the graph of all rows."""

    projection: GraphProjection
    layers: list[Tensor]
    recall: float | None  # of the search that made the graph, if that was approximate

    def __call__(self, rows: StandInRows) -> Tensor:
        return self.predict_proba(self.projection.of_inputs(rows.inputs))

    def predict_proba(self, z: Matrix) -> Tensor:
        """Return the probabilities of projected rows."""
        logits = mlp_logits(z.to(self.layers[0].device).parts, self.layers)
        return logits.T.contiguous().softmax(0).T


@dataclass(frozen=True)
class Batch:
    """All new rows of one call."""

    data: Encoded
    edges: sp.csr_array | None  # between them, as from `check_graph`
    views: NodeViews
    smoothed: "dict[GraphSmoother, Tensor]" = field(default_factory=dict)  # once for all predictors

    @cached_property
    def graph(self) -> SelfLoopGraph | None:
        """The edges, normalised."""
        return None if self.edges is None else SelfLoopGraph.build(self.edges, self.views.device)

    @cached_property
    def features(self) -> Tensor:
        """Those of the whitened view."""
        x = as_matrix(self.data.x)
        return self.views.transformer.whitened_features(self.views.standardizer, x)


class BatchPredictor:
    """Predicts from the encoded rows."""

    takes_edges: ClassVar[bool] = True

    def __call__(self, batch: Batch) -> Tensor:
        raise NotImplementedError


@stored
@dataclass(frozen=True, eq=False)
class GraphSmoother:
    """Mixes each row's whitened features with those of the rows that a given graph links it to."""

    centre: Tensor  # (d,)
    hop_scales: Tensor | None  # (4,) for the parts of `by_hop`; None: one average by PageRank

    def __call__(self, features: Tensor, graph: SelfLoopGraph | None) -> Tensor:
        centred = features - self.centre
        if self.hop_scales is not None:
            return self.joined(by_hop(centred, graph))
        smoothed = centred if graph is None else graph.average(centred, GIVEN_GRAPH_MU, 1e-3)
        # An average over many neighbours is short, so wide rows are brought back to unit length.
        return F.normalize(smoothed) if centred.shape[1] >= MIN_FEATURES_TO_NORMALIZE else smoothed

    def joined(self, parts: list[Tensor]) -> Tensor:
        """Return the parts of `by_hop` side by side, each at its scale."""
        assert self.hop_scales is not None
        return torch.cat([x * scale for x, scale in zip(parts, self.hop_scales, strict=True)], 1)


def by_hop(centred: Tensor, graph: SelfLoopGraph | None) -> list[Tensor]:
    """Return the rows' features, their means one and two edges away, and the degrees' logarithms.

    Those are centred in each graph, since new rows have fewer edges among themselves.
    """
    own = centred[:, :_HOP_RANK].contiguous()
    if graph is None:
        return [own, torch.zeros_like(own), torch.zeros_like(own), torch.zeros_like(own[:, :1])]
    near, log_degrees = graph.neighbour_means(own), graph.sqrt_degrees.log()
    return [own, near, graph.neighbour_means(near), log_degrees - log_degrees.mean()]


@stored
@dataclass(frozen=True)
class GivenGraphPredictor(BatchPredictor):
    """A linear model of features that are smoothed over a given graph."""

    smoother: GraphSmoother
    linear: LinearPredictor

    def __call__(self, batch: Batch) -> Tensor:
        if self.smoother not in batch.smoothed:
            batch.smoothed[self.smoother] = self.smoother(batch.features, batch.graph).double()
        return self.linear.predict_proba(batch.smoothed[self.smoother])


@stored
@dataclass(frozen=True)
class NetworkPredictor(BatchPredictor):
    """A trained network."""

    dage: Any  # a `DAGE`, whose classes are the class codes

    def __call__(self, batch: Batch) -> Tensor:
        return torch.from_numpy(self.dage.predict_proba(batch.data, batch.edges)).float()


@pickled
@dataclass(frozen=True)
class UserPredictor(BatchPredictor):
    """A user's fitted classifier. It knows the classes by their codes."""

    name: str
    classifier: Any
    n_classes: int

    takes_edges: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Tensor:
        return self.predict_proba(as_matrix(batch.data.x), batch.views.standardizer)

    def predict_proba(self, x: Any, standardizer: Standardizer) -> Tensor:
        """Return the probabilities of encoded rows, (n, c) float32."""
        n, width = x.shape
        if standardizer.sparse and sp.issparse(x):
            width = x.nnz // max(n, 1) + 1
        step = max(1, _USER_BLOCK // width)
        proba = np.zeros((n, self.n_classes), np.float32)
        with blaming_estimator(self.name):
            known = np.asarray(self.classifier.classes_, dtype=int)
            for start in range(0, n, step):
                rows = standardizer.imputed(x[start : start + step])
                proba[start : start + step, known] = self.classifier.predict_proba(rows)
        if not (np.isfinite(proba) & (proba >= 0)).all():
            raise InputError(f"the estimator {self.name!r} gave NaN or negative probabilities")
        return torch.from_numpy(proba)


@contextmanager
def blaming_estimator(name: str) -> Iterator[None]:
    """Name the user's estimator in any error that the block raises."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"the estimator {name!r} failed: {error}") from error
