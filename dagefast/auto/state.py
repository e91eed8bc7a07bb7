"""What a fit keeps, so that other labels on the same rows take little work."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.auto.dage_stage import TrainedNetworks
from dagefast.auto.learn import LearnedGraphs
from dagefast.auto.prepare import Prepared, TrainingNodes
from dagefast.core.folds import UNASSIGNED
from dagefast.core.labeled import LabeledSet
from dagefast.core.labels import UNLABELED
from dagefast.encode.encoder import Encoded
from dagefast.matrix import Matrix
from dagefast.store.schema import stored


@dataclass(frozen=True)
class Learned:
    """What was learned slowly, and from which labels.

    A row keeps its fold for as long as this is used, so that nothing is tested on a label that it
    has learned from.
    """

    graphs: LearnedGraphs | None
    networks: TrainedNetworks | None
    classes: Tensor  # (rows,) UNLABELED where a row had no label
    folds: Tensor  # (rows,) UNASSIGNED where neither a row nor its group had one

    @classmethod
    def from_fit(
        cls,
        graphs: LearnedGraphs | None,
        networks: TrainedNetworks | None,
        labeled_rows: LabeledSet,
        folds: Tensor,
        groups: Tensor,
    ) -> "Learned":
        """Note each label's class and fold. `groups` has a number for each row."""
        classes = torch.full_like(groups, UNLABELED)
        classes[labeled_rows.indices] = labeled_rows.classes
        fold_of_group = groups.new_full((int(groups.max()) + 1,), UNASSIGNED)
        fold_of_group[groups[labeled_rows.indices]] = folds
        return cls(graphs, networks, classes, fold_of_group[groups])

    def changed_fraction(self, labeled_rows: LabeledSet) -> float:
        """Return the labels that were added, changed or removed since, over those of that time."""
        now = torch.full_like(self.classes, UNLABELED)
        now[labeled_rows.indices] = labeled_rows.classes
        return float((now != self.classes).sum() / (self.classes != UNLABELED).sum())


@stored("FitState")
@dataclass(frozen=True)
class FitState:
    """The inputs of a fit other than its labels, and the work that need not be done again."""

    seed: int
    groups: Tensor | None  # (rows,) codes
    graph: Matrix | None  # the user's
    unreadable_rows: list[int]
    nodes: TrainingNodes | None = None  # None unless they are all rows, and all that a fit needs
    # These are large or quick to redo, so model files and pickles leave them out.
    data: Encoded | None = None
    index: pd.Index | None = None  # of X, which a later y must not have in another order
    prepared: Prepared | None = None
    learned: Learned | None = None

    @property
    def scipy_graph(self) -> sp.csr_array | None:
        """The user's graph, as estimators take it."""
        if self.graph is None:
            return None
        indptr, columns, weights = (part.cpu().numpy() for part in self.graph.parts)
        return sp.csr_array((weights, columns, indptr), shape=(len(self.graph),) * 2)

    def to_fields(self) -> dict[str, Any]:
        """Return what is stored."""
        names = "seed", "groups", "graph", "unreadable_rows", "nodes"
        return {name: getattr(self, name) for name in names}

    __getstate__ = to_fields
