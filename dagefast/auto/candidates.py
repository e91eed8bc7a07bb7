"""Who gives an opinion, and how far each is trusted before any label has judged it."""

from typing import NamedTuple

import torch
from torch import Tensor

from dagefast.auto import methods
from dagefast.auto.methods import Evidence, NeighbourRule, Opinion
from dagefast.auto.scene import Graph, Views
from dagefast.ops._rows import row_of_each_entry
from dagefast.pglearn.model import GraphModel


class Candidate(NamedTuple):
    title: str  # {plain} and {shaped} stand for those views' names
    standing: tuple[float, float]  # for columns that share a unit, and for a mixed table

    def title_in(self, views: Views) -> str:
        return self.title.format(plain=views.plain.name, shaped=views.shaped.name)


CANDIDATES = {
    "learned": Candidate("the learned graph", (5, 0.7)),
    "spreading plain": Candidate("spreading over rows {plain}", (1, 0.1)),
    "spreading shaped": Candidate("spreading over rows {shaped}", (1, 0.2)),
    "spreading whitened": Candidate("spreading over whitened rows", (2, 0.1)),
    "poisson shaped": Candidate("Poisson learning over rows {shaped}", (1, 0.1)),
    "poisson whitened": Candidate("Poisson learning over whitened rows", (1, 0.1)),
    "logistic": Candidate("logistic regression", (0.3, 6)),
    "kernel": Candidate("kernel regression", (0.3, 2)),
    "relevant": Candidate("kernel regression on the telling columns", (0.5, 2)),
    "smoothed kernel": Candidate("kernel regression, smoothed over the graph", (0.5, 3)),
    "mixture": Candidate("a Gaussian mixture", (0.5, 1.5)),
    "refined mixture": Candidate("a Gaussian mixture that starts from the graphs", (1, 0.2)),
    "refined graph": Candidate("the graphs' labels, sharpened and smoothed", (2, 0.3)),
}

LABELS_ALONE = ("logistic", "kernel", "relevant")


def standings(opinions: list[Tensor], graph: Graph, share_units: bool) -> Tensor:
    """For the class shares of each of the CANDIDATES.

    Where some opinion parts the graph cleanly, as between two rings, the unlabeled rows speak
    against any that cuts far more of its edges. Not so in a table, whose categories make islands.
    """
    usual = opinions[0].new_tensor([each.standing[not share_units] for each in CANDIDATES.values()])
    indptr, columns, weights = graph.p
    if not share_units or len(columns) == 0:
        return usual
    rows, labelings = row_of_each_entry(indptr), (shares.argmax(1) for shares in opinions)
    cuts = torch.stack([weights[labels[rows] != labels[columns]].sum() for labels in labelings])
    cuts = cuts / weights.sum() + 1e-3
    return usual * (3 * cuts.min() / cuts).clamp(max=1)


def gather_opinions(evidence: Evidence, learned: GraphModel) -> dict[str, Opinion]:
    """By the names of CANDIDATES. `learned` has seen the same labels."""
    shares = learned.distributions.float()
    said: dict[str, Opinion] = {"learned": (shares, NeighbourRule("learned", shares))}
    said["spreading shaped"], said["poisson shaped"] = methods.spread(evidence, "shaped")
    said["spreading whitened"], said["poisson whitened"] = methods.spread(evidence, "whitened")
    is_one = evidence.scene.graphs["plain"] is evidence.scene.graphs["shaped"]
    said["spreading plain"] = (
        said["spreading shaped"] if is_one else methods.spread(evidence, "plain")[0]
    )
    said["logistic"] = methods.logistic(evidence, "narrow")
    said["kernel"] = methods.kernel_ridge(evidence, "narrow", by_relevance=False)
    said["relevant"] = methods.kernel_ridge(evidence, "narrow", by_relevance=True)
    said["smoothed kernel"] = methods.smoothed(evidence, "shaped", said["kernel"][0], rounds=1)
    said["mixture"] = methods.mixture(evidence, "whitened", None, rounds=10)

    graphs = said["spreading shaped"][0] * said["spreading whitened"][0]
    agreed = evidence.sharpened(graphs * said["kernel"][0].sqrt(), 2)
    said["refined mixture"] = methods.mixture(evidence, "whitened", agreed, rounds=2)
    said["refined graph"] = methods.smoothed(evidence, "shaped", agreed, rounds=3)
    return {name: said[name] for name in CANDIDATES}
