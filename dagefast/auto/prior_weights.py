"""The candidates' prior weights: a log-linear function of cheap properties of the data.

`python -m bench.accuracy.derive` fits the coefficients in derived.json.
"""

import json
import math
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor

from dagefast.encode.statistics import FeatureStatistics
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.matrix import row_of_each_entry

_MAX_NODES = 2000  # evenly spaced, on which the candidates' labelings are compared
# Where one candidate cuts the graph cleanly, as between two rings, any that cuts more than this
# multiple of its edges has missed the clusters, and loses prior weight in proportion.
_MAX_CUT_RATIO = 3


class DataProperties(NamedTuple):
    """Each is clipped to the range of the data that the coefficients come from, and of size 1."""

    constant: float
    common_unit: float
    sparse: float
    columns: float
    binary_columns: float
    classes: float
    labels_per_class: float
    learned_graph: float

    @classmethod
    def measure(
        cls, statistics: FeatureStatistics, counts: Tensor, is_learned: bool
    ) -> "DataProperties":
        """Describe the rows, the labels' `counts` by class, and whether a graph was learned."""
        rows, c = statistics.rows, len(counts)
        is_binary = statistics.unit_variance < 1
        return cls(
            constant=1,
            common_unit=statistics.common_unit - 0.5,
            sparse=float(rows.is_sparse and statistics.common_unit),
            columns=_log_ratio(rows.n_features, 4, 50, 1000) / 2,
            binary_columns=0 if statistics.common_unit else float(is_binary.float().mean()),
            classes=_log_ratio(c, 2, 4, 30),
            labels_per_class=_log_ratio(float(counts.sum()) / c, 2, 15, 150),
            learned_graph=2.0 * is_learned,
        )


def _log_ratio(value: float, least: float, usual: float, most: float) -> float:
    return math.log(min(max(value, least), most) / usual)


def labeling_properties(labelings: Tensor, graph: WeightedGraph, common_unit: bool) -> Tensor:
    """Describe each candidate by its labeling of the nodes, (candidates, nodes).

    The result, (candidates, 2), has logarithms: of how often it disagrees with the others, and of
    the factor by which it cuts too many of the graph's edges. Tables lack the second, since their
    categories cut the graph whatever the classes are.
    """
    some = labelings[:, :: -(-labelings.shape[1] // _MAX_NODES)]
    disagreement = ((some[:, None] != some).float().mean((1, 2)) + 1e-2).log()
    excess = torch.zeros_like(disagreement)
    if common_unit:
        cuts = _edge_cuts(labelings, graph).log()
        excess = (cuts - cuts.min() - math.log(_MAX_CUT_RATIO)).clamp(min=0)
    return torch.stack([disagreement, excess], 1)


def _edge_cuts(labelings: Tensor, graph: WeightedGraph) -> Tensor:
    """Return the part of the edge weight that each labeling cuts. Below 0.1%, all are alike."""
    indptr, columns, weights = graph.p
    by_node = labelings.T.int().contiguous()
    is_cut = by_node.index_select(0, row_of_each_entry(indptr)) != by_node.index_select(0, columns)
    return weights @ is_cut.to(weights) / weights.sum().clamp(min=1e-30) + 1e-3


class Coefficients(NamedTuple):
    """The logarithm of a candidate's prior weight is linear in its properties and the data's."""

    of_data: dict[str, list[float]]  # by the candidate's key, for each of `DataProperties`
    of_disagreement: float

    def prior_weights(self, keys: Sequence[str], data: DataProperties, labeling: Tensor) -> Tensor:
        """Return the weights of these candidates. One without coefficients gets zeros for them."""
        of_data = labeling.new_tensor([self.of_data.get(key, [0] * len(data)) for key in keys])
        logs = of_data @ labeling.new_tensor(data)
        return (logs + labeling @ labeling.new_tensor([self.of_disagreement, -1])).softmax(0)


DERIVED = json.loads((files(__package__) / "derived.json").read_text(encoding="utf-8"))
