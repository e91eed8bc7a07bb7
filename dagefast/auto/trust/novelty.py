"""Rows unlike any labeled class: far from every label, and faintly reached over the graph."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dagefast.auto.scene import Graph, Newcomers, Scene
from dagefast.ops._fixed_point import fixed_point
from dagefast.ops._knn import knn_op
from dagefast.pglearn.holdout import Seeds
from dagefast.store.objects import stored

# The novelty is 1 at so many times the ninth decile of the held-out labels, from their median.
_DECILES, _LEAST_UNIT = 2.0, 3.0
_SMOOTHING = 0.96  # a class without a label is a region, and a lone strange row seldom is one
_FAINTEST = 1e-3  # of the usual mass: an island is no stranger than this for its lack of a path
_LEAST_CLUSTER = 5  # nodes


@stored("Novelty")
@dataclass(frozen=True)
class Novelty:
    strangeness: Tensor  # (nodes, 1): 0 for a typical held-out label
    usual_radius: float  # the logarithm of a node's distance to its neighbours, and its deviation
    radius_deviation: float

    @classmethod
    def fit(cls, scene: Scene, seeds: Seeds, folds: Tensor) -> "Novelty":
        signs = _signs(scene, seeds)
        weights = 1 / signs.std(0, correction=0).clamp(min=0.1)
        scores = signs @ weights
        tested = [
            _signs(scene, seeds.take(folds != fold))[seeds.nodes[folds == fold]] @ weights
            for fold in folds[folds >= 0].unique().tolist()
        ]
        # Where few labels can be held out, the rows themselves count for five.
        held_out, middle = torch.cat([scores[:0], *tested]), scores.median()
        centre = torch.cat([held_out, middle.expand(5)]).median()
        decile = 1.9 * float((scores - middle).abs().median())  # a normal distribution's
        if len(held_out):
            own = float(held_out.quantile(0.9) - centre)
            decile += (own - decile) * len(held_out) / (len(held_out) + 5)
        strangeness = (scores - centre) / max(_DECILES * decile, _LEAST_UNIT)
        radii = _log(scene.graphs["plain"].nodes.radii)
        spread = max(_deviation(radii - radii.median()), 0.15)
        return cls(strangeness[:, None], float(radii.median()), spread)

    def of_nodes(self, scene: Scene) -> Tensor:
        return self.strangeness[:, 0] + self._isolation(scene.graphs["plain"].nodes.radii)

    def __call__(self, rows: Newcomers) -> Tensor:
        near = [rows.links[view].mean(self.strangeness)[:, 0] for view in ("shaped", "whitened")]
        return (near[0] + near[1]) / 2 + self._isolation(rows.links["plain"].radii)

    def _isolation(self, radii: Tensor) -> Tensor:
        return ((_log(radii) - self.usual_radius) / self.radius_deviation - 2.5).clamp(min=0) / 2


def clusters_among(graph: Graph, flagged: Tensor) -> list[np.ndarray]:
    """The connected sets of flagged nodes, the largest first."""
    indptr, columns, weights = (part.cpu().numpy() for part in graph.p)
    nodes, shape = np.flatnonzero(flagged.cpu().numpy()), (len(flagged),) * 2
    edges = sp.csr_array((weights, columns, indptr), shape=shape)[nodes][:, nodes]
    cluster = connected_components(edges, directed=False)[1]
    sizes = np.bincount(cluster)
    order = np.argsort(-sizes, kind="stable")
    return [nodes[cluster == each] for each in order[sizes[order] >= _LEAST_CLUSTER]]


def _signs(scene: Scene, seeds: Seeds) -> Tensor:
    """(nodes, 4): in two views, the distance to a label, and how little of any class arrives."""
    signs = []
    for graph in (scene.graphs["shaped"], scene.graphs["whitened"]):
        rows, roots = graph.nodes.rows, graph.roots
        labeled = seeds.nodes.unique()
        distances = knn_op(
            rows.take(labeled).parts, rows.parts, graph.nodes.weights, min(2, len(labeled))
        )[1]
        distances[labeled, 0] = distances[labeled, -1]  # a label is no evidence for itself
        gaps = _log(distances[:, 0] / graph.nodes.typical_radius + 0.25)
        source = roots.new_zeros(len(rows), seeds.n_classes)
        source.index_put_((seeds.nodes, seeds.classes), 1 / roots[seeds.nodes, 0], accumulate=True)
        mass = fixed_point(graph.p, source, None, 0.93, 1e-5)[0].amax(1) / roots[:, 0]
        usual = len(seeds.nodes) / len(rows) / (1 - 0.93)
        faintness = -mass.clamp(_FAINTEST * usual).log()
        signs.append(graph.average(torch.stack([gaps, faintness], 1), _SMOOTHING, 1e-3))
    return torch.cat(signs, 1)


def _deviation(gaps: Tensor) -> float:
    """A normal distribution's, from its middle or, if that says more, from its upper tail."""
    return max(1.48 * float(gaps.abs().median()), float(gaps.quantile(0.97)) / 1.88)


def _log(radii: Tensor) -> Tensor:
    return radii.clamp(1e-6, 1e30).log()
