"""A learned graph with a class distribution on each node: all that prediction needs."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dagefast.ops._rows import Rows
from dagefast.pglearn.descent import Configuration
from dagefast.pglearn.graph import TINY, Neighbourhood, typical, unit_mass
from dagefast.pglearn.holdout import Seeds
from dagefast.pglearn.labeling import spread_labels
from dagefast.pglearn.nodes import Links, Nodes
from dagefast.pglearn.recipes import Recipe
from dagefast.pglearn.views import UnitLength
from dagefast.store.objects import stored

_GUESS = 0.1  # how far an unreached row leans from equal shares towards its nearest reached rows


@stored("GraphModel")
@dataclass(frozen=True)
class GraphModel:
    nodes: Nodes  # their rows are standardised, and in the view
    view: UnitLength | None
    reach: float  # no edge is longer than this squared distance
    distributions: Tensor  # (nodes, c) float64
    reached: Tensor  # (nodes,) whether a path leads to a label

    @classmethod
    def build(
        cls, rows: Rows, seeds: Seeds, chosen: Configuration, mu: float, recipe: Recipe
    ) -> "GraphModel":
        rows, weights = chosen.view(rows) if chosen.view else rows, chosen.weights
        near = Neighbourhood.find(rows, weights, chosen.k, chosen.kernel, recipe.neighbours)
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
            nodes=Nodes.of(rows, weights, factor, chosen.k, chosen.kernel, near),
            view=chosen.view,
            reach=reach,
            distributions=scores / totals.where(totals > 0, 1),
            reached=totals[:, 0] > 0,
        )
        return model if model.reached.all() else model._with_guesses()

    def links(self, rows: Rows) -> Links:
        """For standardised rows."""
        return self.nodes.links(self.view(rows) if self.view else rows)

    def predict(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """For standardised rows, each as a new node: class shares, and whether it is reached."""
        links = self.links(rows)
        shares, is_near = links.mean(self.distributions), links.nearest <= self.reach
        return shares.where(is_near[:, None], as_guess(shares)), self.reaches(links)

    def reaches(self, links: Links) -> Tensor:
        return (links.nearest <= self.reach) & self.reached[links.neighbours[:, 0]]

    def _with_guesses(self) -> "GraphModel":
        known, unknown = self.reached.nonzero()[:, 0], (~self.reached).nonzero()[:, 0]
        links = self.nodes.take(known).links(self.nodes.rows.take(unknown))
        guesses = as_guess(links.mean(self.distributions[known]))
        return replace(self, distributions=self.distributions.index_put((unknown,), guesses))


def as_guess(shares: Tensor) -> Tensor:
    return _GUESS * shares + (1 - _GUESS) / shares.shape[1]


def _spread(rows: Rows, weights: Tensor) -> float:
    """The mean squared distance between two of the rows."""
    rows = rows.to(torch.float64)
    means, squares = rows.column_sums() / len(rows), rows.squared().column_sums() / len(rows)
    return 2 * float((weights * (squares - means.square())).sum()) + TINY
