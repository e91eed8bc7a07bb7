"""What the candidates share: the rows in each view, and a neighbour search in three of them."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dagefast.auto.views import (
    Projection,
    Reshaping,
    at_unit_length,
    choose_reshapings,
)
from dagefast.ops._fixed_point import fixed_point
from dagefast.ops._power_iterations import Csr
from dagefast.ops._rows import Rows
from dagefast.pglearn.graph import Kernel, Neighbourhood
from dagefast.pglearn.neighbours import Search
from dagefast.pglearn.nodes import Links, Nodes
from dagefast.pglearn.starts import Starts
from dagefast.pglearn.views import LEAST_WIDTH_FOR_UNIT_LENGTH
from dagefast.store.objects import stored

GraphView = Literal["plain", "shaped", "whitened", "learned"]
FeatureView = Literal["narrow", "whitened"]

_RANK, _GRAPH_RANK = 128, 40
_K, _KERNEL = 8, Kernel(sharpness=6.2)


@dataclass(frozen=True)
class Graph:
    nodes: Nodes
    p: Csr
    degrees: Tensor  # (n,) over their mean

    @classmethod
    def of(cls, rows: Rows, search: Search = "exact") -> "Graph":
        weights = rows.values.new_ones(rows.width)
        near = Neighbourhood.find(rows, weights, _K, _KERNEL, search)
        p, degrees, factor = near.weigh(rows, weights, _KERNEL)
        nodes = Nodes.of(rows, weights, factor, _K, _KERNEL, near)
        return cls(nodes, p, degrees / degrees.mean().clamp(min=1e-30))

    @property
    def roots(self) -> Tensor:
        """(n, 1) of the degrees, and above 0."""
        return (self.degrees[:, None] + 1e-3).sqrt()

    def average(self, values: Tensor, mu: float, tolerance: float) -> Tensor:
        """Each node's values, (n, d), blended with those around it by weights that sum to 1."""
        roots = self.roots
        sums = fixed_point(self.p, torch.cat([values * roots, roots], 1), None, mu, tolerance)[0]
        return sums[:, :-1] / sums[:, -1:]


@stored("Views")
@dataclass(frozen=True)
class Views:
    plain: Reshaping
    shaped: Reshaping
    projection: Projection  # of the plain view

    @classmethod
    def fit(cls, starts: Starts) -> "Views":
        plain, shaped = choose_reshapings(starts)
        return cls(plain, shaped, Projection.fit(plain(starts.rows), _RANK, starts.seed))

    def __call__(self, rows: Rows) -> tuple[dict[GraphView, Rows], dict[FeatureView, Tensor]]:
        """The rows for each graph, and as features of at most _RANK columns."""
        plain = self.plain(rows)
        shaped = plain if self.shaped is self.plain else self.shaped(rows)
        components = self.projection(plain)
        # Half way to whitening: all the way would make the weak components' noise count as much.
        evened = components / self.projection.deviations.sqrt()

        def whitened(rank: int) -> Rows:
            part = Rows(evened[:, :rank].contiguous(), min(rank, evened.shape[1]))
            return at_unit_length(part) if part.width >= LEAST_WIDTH_FOR_UNIT_LENGTH else part

        is_narrow = rows.pattern is None and rows.width <= _RANK
        return (
            {"plain": plain, "shaped": shaped, "whitened": whitened(_GRAPH_RANK)},
            {
                "narrow": shaped.values if is_narrow else components,
                "whitened": whitened(_RANK).values,
            },
        )


@dataclass(frozen=True)
class Scene:
    """The rows of a fit."""

    views: Views
    graphs: dict[GraphView, Graph]
    features: dict[FeatureView, Tensor]

    @classmethod
    def of(cls, starts: Starts) -> "Scene":
        views = Views.fit(starts)
        rows, features = views(starts.rows)
        graphs: dict[GraphView, Graph]
        graphs = {name: Graph.of(each) for name, each in rows.items() if name != "shaped"}
        graphs["shaped"] = (
            graphs["plain"] if views.shaped is views.plain else Graph.of(rows["shaped"])
        )
        return cls(views, graphs, features)


@dataclass(frozen=True)
class Newcomers:
    """New rows, as the candidates' rules take them."""

    rows: dict[GraphView, Rows]
    links: dict[GraphView, Links]
    features: dict[FeatureView, Tensor]
