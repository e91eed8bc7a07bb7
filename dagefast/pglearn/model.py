"""A learned graph with a class distribution on each node: all that prediction needs."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dagefast.ops._knn import knn_op
from dagefast.ops._rows import Rows, blocks
from dagefast.pglearn.descent import Configuration
from dagefast.pglearn.graph import TINY, Kernel, Neighbourhood, typical, unit_mass
from dagefast.pglearn.holdout import Seeds
from dagefast.pglearn.labeling import spread_labels
from dagefast.pglearn.recipes import Recipe
from dagefast.pglearn.views import UnitLength

_GUESS = 0.1  # how far an unreached row leans from equal shares towards its nearest reached rows


@dataclass(frozen=True)
class GraphModel:
    rows: Rows  # the nodes, standardised and in the view
    view: UnitLength | None
    weights: Tensor  # (d,) for `rows`
    factor: float  # a = factor * weights
    k: int
    kernel: Kernel
    radii: Tensor  # (nodes,) over `typical_radius`
    typical_radius: float
    reach: float  # no edge is longer than this squared distance
    distributions: Tensor  # (nodes, c) float64
    reached: Tensor  # (nodes,) whether a path leads to a label

    @classmethod
    def build(
        cls, rows: Rows, seeds: Seeds, chosen: Configuration, mu: float, recipe: Recipe
    ) -> "GraphModel":
        rows, weights = chosen.view(rows) if chosen.view else rows, chosen.weights
        near = Neighbourhood.find(rows, weights, chosen.k, chosen.kernel)
        distances = near.distances(rows, weights).double()
        exponents, factor = near.exponents(distances, chosen.kernel)
        reach = 25 * max(_spread(rows.take(seeds.nodes), weights), 4 * float(typical(distances)))
        p, degrees = near.normalize(torch.exp(-exponents.clamp(max=300)) * (distances <= reach))

        strengths = seeds.mass_per_label(seeds.counts)[seeds.classes].double()
        if recipe.balance:
            strengths = strengths * unit_mass(degrees, seeds.nodes)
        where, zeros = (seeds.nodes, seeds.classes), degrees.new_zeros(len(rows), seeds.n_classes)
        source = zeros.index_put(where, strengths, accumulate=True)
        scores = spread_labels(p, source, mu, recipe.iterations)
        given = zeros.index_put_(where, torch.ones_like(strengths), accumulate=True)
        scores[seeds.nodes] = given[seeds.nodes]
        totals = scores.sum(1, keepdim=True)
        model = cls(
            rows=rows,
            view=chosen.view,
            weights=weights,
            factor=float(factor),
            k=max(1, min(chosen.k, len(rows) - 1)),
            kernel=chosen.kernel,
            radii=near.radii,
            typical_radius=near.typical_radius,
            reach=reach,
            distributions=scores / totals.where(totals > 0, 1),
            reached=totals[:, 0] > 0,
        )
        return model if model.reached.all() else model._with_guesses()

    def predict(self, rows: Rows) -> Tensor:
        """Class distributions for standardised rows, each as a new node on its own."""
        shares, nearest = self._average(self.view(rows) if self.view else rows)
        return shares.where((nearest <= self.reach)[:, None], _guess(shares))

    def _with_guesses(self) -> "GraphModel":
        known, unknown = self.reached.nonzero()[:, 0], (~self.reached).nonzero()[:, 0]
        reached_part = replace(
            self,
            rows=self.rows.take(known),
            radii=self.radii[known],
            distributions=self.distributions[known],
        )
        guesses = _guess(reached_part._average(self.rows.take(unknown))[0])
        return replace(self, distributions=self.distributions.index_put((unknown,), guesses))

    def _average(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The nearest nodes' distributions, weighted as edges would be; and the least distance."""
        k = min(self.k, len(self.rows))
        neighbours, distances = knn_op(self.rows.parts, rows.parts, self.weights, k)
        distances = distances.double()
        radii = distances.mean(1, keepdim=True) / self.typical_radius
        exponents = self.factor * distances / self.kernel.stretch(radii, self.radii[neighbours])
        edges = torch.softmax(-exponents, dim=1)[:, :, None]
        spans = blocks(len(rows), k * self.distributions.shape[1])
        shares = [(edges[span] * self.distributions[neighbours[span]]).sum(1) for span in spans]
        return torch.cat(shares), distances[:, 0]


def _guess(shares: Tensor) -> Tensor:
    return _GUESS * shares + (1 - _GUESS) / shares.shape[1]


def _spread(rows: Rows, weights: Tensor) -> float:
    """The mean squared distance between two of the rows."""
    rows = rows.to(torch.float64)
    means, squares = rows.column_sums() / len(rows), rows.squared().column_sums() / len(rows)
    return 2 * float((weights * (squares - means.square())).sum()) + TINY
