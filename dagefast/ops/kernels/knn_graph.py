"""The undirected graph of neighbour lists."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dagefast.ops.dispatch import register


class EdgeList(NamedTuple):
    """One graph in two forms: an edge list, and the pattern of a symmetric CSR matrix."""

    heads: Tensor  # (edges,) int32, sorted by (head, tail), with head < tail
    tails: Tensor  # (edges,) int32
    indptr: Tensor  # (n + 1,) int64
    columns: Tensor  # (2 edges,) int32, ascending within a row
    edge_ids: Tensor  # (2 edges,) int64: the edge that each entry stands for


def knn_graph_twin(neighbours: Tensor) -> tuple[Tensor, ...]:
    """Return the fields of `EdgeList`, by sorting the edges as integer keys."""
    n = len(neighbours)
    nodes = torch.arange(n + 1, device=neighbours.device)
    lower = neighbours.minimum(nodes[:n, None])
    higher = neighbours.maximum(nodes[:n, None])
    keys = (lower * n + higher)[lower != higher].unique()
    heads, tails = keys // n, keys % n
    entries, order = torch.cat([keys, tails * n + heads]).sort()
    indptr = torch.searchsorted(entries, nodes * n)
    return heads.int(), tails.int(), indptr, (entries % n).int(), order % max(len(keys), 1)


def _empty(neighbours: Tensor, edges: Any) -> EdgeList:
    return EdgeList(
        neighbours.new_empty(edges, dtype=torch.int32),
        neighbours.new_empty(edges, dtype=torch.int32),
        neighbours.new_empty(neighbours.shape[0] + 1),
        neighbours.new_empty(2 * edges, dtype=torch.int32),
        neighbours.new_empty(2 * edges),
    )


def _native(kernels: Any, neighbours: Tensor) -> tuple[Tensor, ...]:
    heads, tails, indptr, columns, edge_ids = buffers = _empty(neighbours, neighbours.numel())
    kernels.knn_graph(neighbours, buffers)
    edges = int(indptr[-1]) // 2
    return heads[:edges], tails[:edges], indptr, columns[: 2 * edges], edge_ids[: 2 * edges]


# The union of the edges (i, neighbours[i, :]), without self-loops, as the fields of `EdgeList`.
knn_graph = register(
    "knn_graph(Tensor neighbours) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    twin=knn_graph_twin,
    native=_native,
    fake=lambda neighbours: tuple(_empty(neighbours, torch.library.get_ctx().new_dynamic_size())),
)
