"""A stage for many rows: a graph of all of them, where the candidates have seen only a sample."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dagefast.auto.multi_view import QueryViews
from dagefast.auto.recipe import Recipe
from dagefast.auto.stacking import ScaledLogits, StackedLogits, StageCombiner
from dagefast.core.labeled import CrossValidation, LabeledSet
from dagefast.core.priors import class_factors
from dagefast.graph.classifier import deduplicate
from dagefast.graph.knn_graph import NeighbourIndex, WeightedGraph
from dagefast.graph.neighbours import Search
from dagefast.graph.propagation import scores_to_proba, spread_labels_in_turn
from dagefast.matrix import Matrix
from dagefast.store.schema import stored
from dagefast.utils.system import release_freed_memory

FullGraphView = Literal["narrow", "shaped", "whitened"]


def rows_in_view(rows: QueryViews, view: FullGraphView) -> Matrix:
    """Return the rows as the graph of all rows measures them."""
    narrow = rows.features["narrow"]
    return Matrix(narrow.float(), narrow.shape[1]) if view == "narrow" else rows.rows[view]


@stored("Crowd", index="nodes", proba="shares", combiner="junction")
@dataclass(frozen=True)
class FullGraphStage:
    """Label spreading over all rows, and its weight."""

    view: FullGraphView
    index: NeighbourIndex
    proba: Tensor  # (nodes, c)
    combiner: StageCombiner

    title = "spreading over all rows"

    @classmethod
    def fit(
        cls,
        view: FullGraphView,
        rows: Matrix,
        labeled_rows: LabeledSet,
        earlier: StackedLogits,
        *,
        priors: Tensor,
        balance: float,
        search: Search,
        recipe: Recipe,
    ) -> "tuple[FullGraphStage, StackedLogits]":
        """Fit on all `rows`, which are in `view`, and return the combined logits too."""
        nodes, node_of_row = deduplicate(rows)
        release_freed_memory()
        graph = WeightedGraph.build(nodes, recipe.k, recipe.affinity, search)
        release_freed_memory()
        validation = CrossValidation.from_folds(labeled_rows.mapped(node_of_row), earlier.folds)

        # The fits are reduced one by one, since all of them at once would fill the memory.
        factors = priors.new_empty(len(validation), len(priors), 1)
        oof_proba = torch.zeros_like(earlier.oof_logits)
        for fit, scores in spread_labels_in_turn(graph, validation, recipe.spreading_mu):
            proba = scores_to_proba(scores.contiguous())
            factors[fit] = class_factors(proba, priors, balance)
            tested = validation.fit_of_label == fit
            oof_proba[tested] = proba[:, validation.labeled.indices[tested]].T
            if fit:
                del scores, proba  # before the next solve
                release_freed_memory()
        own = ScaledLogits.from_factors(proba, oof_proba, factors, validation)
        own = own._replace(logits=own.logits[:, node_of_row])
        combiner, combined = StageCombiner.fit(
            earlier, own, validation, recipe.full_graph_prior, recipe.prior_strength
        )
        return cls(view, graph.index, proba.T.contiguous(), combiner), combined

    @property
    def fraction(self) -> float:
        """The stage's part of the weight."""
        return self.combiner.fraction

    def combine(self, logits: Tensor, rows: QueryViews) -> Tensor:
        """Add this stage to the earlier logits of new rows."""
        edges = self.index.query(rows_in_view(rows, self.view))
        return self.combiner(logits, edges.mean(self.proba))
