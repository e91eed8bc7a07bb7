"""The anchor graph Z (equations 6 and 7), and the contexts that Algorithm 1 draws from it."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from dagefast.dage.architectures import Outputs, infer
from dagefast.dage.batches import TrainData
from dagefast.dage.recipes import Recipe
from dagefast.dage.runtime import Processes
from dagefast.exceptions import InputError
from dagefast.ops.inputs import as_tensor, like, result_type
from dagefast.ops.kernels.anchor_graph import anchor_graph
from dagefast.ops.kernels.sample_contexts import sample_contexts as sample_contexts_kernel
from dagefast.utils.validation import require_real

_MAX_LINKS = 32  # on a given graph, a row keeps this many of its anchors, the likeliest


class AnchorGraph(NamedTuple):
    """Some rows of Z, and the anchors that are far from them."""

    nearest: Tensor  # (b, s) int64
    weights: Tensor  # (b, s) the entries of Z at `nearest`
    farthest: Tensor  # (b, o) int64; without columns, any anchor that has no weight is far


class AnchorBank:
    """The m anchors, with the teacher's latest features and pseudo-labels for them.

    The anchors are one uniform draw of the rows. The tensors are updated in place.
    """

    def __init__(self, data: TrainData, recipe: Recipe, teacher: nn.Module) -> None:
        device = data.inputs.device
        self.ids = torch.randperm(len(data.inputs))[: recipe.anchors].to(device)
        first = infer(teacher, data.inputs, self.ids[:1])
        n_features = (first.logits if recipe.graph_on_logits else first.features).shape[1]
        self.features = torch.zeros(recipe.anchors, n_features, device=device)
        self.labels = torch.zeros_like(self.ids)
        self.feature_factors = torch.ones(n_features, device=device)  # see `weight_features`
        self._inputs = data.inputs
        self._recipe = recipe
        self._links = None
        if data.graph is not None:
            self._links = link_to_anchors(data.graph, self.ids, recipe.hops)

    def refresh(self, teacher: nn.Module, codes: Tensor, processes: Processes) -> None:
        """Pass the anchors through the teacher. Each process takes a shard of them."""
        shard = infer(teacher, self._inputs, processes.shard(self.ids))
        features = processes.unshard(shard.features.float(), len(self.ids))
        logits = processes.unshard(shard.logits.float(), len(self.ids))
        self.update(features, logits, codes)

    def update(self, features: Tensor, logits: Tensor, codes: Tensor) -> None:
        """Keep the teacher's outputs for the anchors. `codes` holds the labels of all rows."""
        self.features.copy_(logits if self._recipe.graph_on_logits else features)
        self.labels.copy_(_given_or_predicted(codes.index_select(0, self.ids), logits))

    def weight_features(self, weights: Tensor) -> None:
        """Weight the squared differences of f by PG-Learn's bandwidths, which is our addition."""
        self.feature_factors.copy_(weights.sqrt())

    def latent_graph(self, teacher: Outputs) -> AnchorGraph:
        """Return equation 6: a Gaussian kernel between the batch's and the anchors' unit f."""
        recipe = self._recipe
        features = (teacher.logits if recipe.graph_on_logits else teacher.features).float()
        anchors = self.features
        if recipe.learn_graph:
            features = features * self.feature_factors
            anchors = anchors * self.feature_factors
        return AnchorGraph(*anchor_graph(features, anchors, recipe.s, recipe.o, recipe.beta))

    def given_graph(self, ids: Tensor) -> AnchorGraph:
        """Return equation 7 for these rows, from the edges that came with the data."""
        assert self._links is not None
        nearest, weights = (links.index_select(0, ids) for links in self._links)
        return AnchorGraph(nearest, weights, farthest=nearest[:, :0])

    def sample_contexts(
        self, graph: AnchorGraph, labels: Tensor, teacher: Outputs, key: Tensor, r2: float
    ) -> tuple[Tensor, Tensor]:
        """Return Algorithm 1's anchor and sign for each row of a batch, drawn by `key`."""
        pseudo_labels = _given_or_predicted(labels, teacher.logits)
        return sample_contexts_kernel(*graph, pseudo_labels, self.labels, key, self._recipe.r1, r2)


def _given_or_predicted(labels: Tensor, logits: Tensor) -> Tensor:
    """Return the paper's pseudo-labels: a row's label, or else the teacher's likeliest class."""
    return torch.where(labels >= 0, labels, logits.argmax(1))


def link_to_anchors(graph: sp.csr_array, anchors: Tensor, hops: int) -> tuple[Tensor, Tensor]:
    """Return each row's anchors on a given graph and their weights, both (n, links).

    With the transition matrix T = D^-1 W, Z is the anchors' columns of T + T^2 + ... + T^hops, with
    each row divided by its sum. One hop is equation 7. Short rows are padded with the weight 0.
    """
    degrees = graph.sum(axis=1)
    transitions = (sp.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ graph).tocsr()
    z = one_hop = transitions[:, anchors.cpu().numpy()]
    for _ in range(hops - 1):
        z = one_hop + transitions @ z
    nearest, weights = _largest_in_rows(z.tocsr().tocoo(), _MAX_LINKS)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    device = anchors.device
    return torch.from_numpy(nearest).to(device), torch.from_numpy(weights).to(device)


def _largest_in_rows(matrix: sp.coo_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of up to `count` entries of each row, padded with zeros."""
    order = np.lexsort((matrix.col, -matrix.data, matrix.row))
    rows = matrix.row[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = ranks < count
    shape = matrix.shape[0], min(ranks.max(initial=0) + 1, count)
    columns = np.zeros(shape, np.int64)
    values = np.zeros(shape, np.float32)
    columns[rows[kept], ranks[kept]] = matrix.col[order[kept]]
    values[rows[kept], ranks[kept]] = matrix.data[order[kept]]
    return columns, values


def sample_contexts(
    graph: tuple[Any, Any, Any],
    labels: Any,
    anchor_labels: Any,
    *,
    r1: float = 0.5,
    r2: float = 0.2,
    seed: int,
    step: int | Tensor = 0,
) -> tuple[Any, Any]:
    """Draw an anchor and a sign gamma for each row, by Algorithm 1 of the paper.

    An anchor from the graph is one of the nearest, by weight, if the sign is +1, and otherwise
    uniformly one of the farthest. An anchor by pseudo-label is uniform among those with the row's
    label if the sign is +1, and otherwise among those with another.

    Parameters
    ----------
    graph : tuple of (nearest, weights, farthest)
        The result of `ops.anchor_graph`. If `farthest` has no columns, any anchor that the row has
        no weight on counts as far.
    labels : integer array of shape (n,)
        The rows' pseudo-labels. A negative one means none.
    anchor_labels : integer array of shape (m,)
        The anchors' pseudo-labels, likewise.
    r1 : float in [0, 1], default 0.5
        The probability of the sign +1.
    r2 : float in [0, 1], default 0.2
        The probability that the anchor is drawn from the graph, and not by pseudo-label.
    seed : int
        With `step` and the inputs, it fixes the draw at any thread count and on any device.
    step : int or Tensor, default 0
        The training step, so that each step gets a new draw from one seed.

    Returns
    -------
    contexts : int64 array of shape (n,)
        Each row's anchor. Both results are the kind of array that `graph` holds.
    signs : array of shape (n,)
        Each row's gamma. It is 0, with the context 0, where no anchor qualifies.

    Raises
    ------
    InputError
        If the shapes do not agree, or an argument is out of its range.
    """
    r1 = require_real(r1, "r1", 0, 1)
    r2 = require_real(r2, "r2", 0, 1)
    nearest, weights, farthest = _check_anchor_graph(graph)
    labels = as_tensor(labels, "labels")
    anchor_labels = as_tensor(anchor_labels, "anchor_labels")
    if any(array.is_floating_point() for array in (nearest, farthest, labels, anchor_labels)):
        raise InputError("anchor indices and pseudo-labels must be integers")
    if labels.shape != nearest.shape[:1] or anchor_labels.ndim != 1:
        raise InputError(f"labels must have the shape ({len(nearest)},), and anchor_labels (m,)")
    device = weights.device
    key = torch.stack([torch.as_tensor(number, device=device).long() for number in (seed, step)])
    contexts, signs = sample_contexts_kernel(
        nearest.long(),
        weights.detach().to(result_type(weights)),
        *(array.to(device, torch.int64) for array in (farthest, labels, anchor_labels)),
        key,
        r1,
        r2,
    )
    return like(graph[0], contexts), like(graph[0], signs)


def _check_anchor_graph(graph: Any) -> AnchorGraph:
    if len(graph) == 3:
        nearest, weights, farthest = (as_tensor(array, "graph") for array in graph)
        has_same_rows = farthest.shape[:-1] == nearest.shape[:1]
        if nearest.ndim == 2 and weights.shape == nearest.shape and has_same_rows:
            return AnchorGraph(nearest, weights, farthest)
    raise InputError("graph must hold arrays of the shapes (n, s), (n, s) and (n, o)")
