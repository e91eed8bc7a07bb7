"""What a fit keeps, so that other labels on the same rows take little work."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.auto.dage_stage import TrainedNetworks
from dagefast.auto.learn import LearnedGraphs
from dagefast.auto.prepare import Prepared, TrainingNodes
from dagefast.core.labeled import UNASSIGNED, LabeledSet
from dagefast.core.labels import UNLABELED, Labels
from dagefast.encode.columns import UNINFORMATIVE
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import check_input
from dagefast.matrix import Matrix
from dagefast.store.schema import stored

_MAX_CHECKED_VALUES = 2**22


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


class Table(NamedTuple):
    """A frame with a text beside other columns, of which the labels decide how far each counts."""

    frame: pd.DataFrame
    n_labels: int  # when that was last decided

    @classmethod
    def of(cls, X: Any, data: Encoded, labels: Labels) -> "Table | None":
        """Return None unless X is such a frame."""
        columns = data.encoder.columns or []
        has_text = any(column.has_terms or column.kind == UNINFORMATIVE for column in columns)
        if isinstance(X, Encoded) or not has_text or len(columns) < 2:
            return None
        return cls(check_input(X).copy(), int(labels.counts.sum()))


def checksum_of(data: Encoded) -> int:
    """Return a checksum of the rows, or of evenly spaced ones. They may be the user's own array."""
    values: Any = data.x.data if sp.issparse(data.x) else data.x
    if isinstance(values, Tensor):
        values = values.cpu().numpy()
    return zlib.crc32(values[:: 1 + values.size // _MAX_CHECKED_VALUES].tobytes())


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
    checksum: int | None = None  # of `data`
    table: Table | None = None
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

    def if_unchanged(self) -> "FitState":
        """Return the state without `data`, as a loaded model has it, if that was overwritten."""
        is_changed = self.data is not None and checksum_of(self.data) != self.checksum
        return replace(self, data=None, table=None) if is_changed else self

    def to_fields(self) -> dict[str, Any]:
        """Return what is stored."""
        names = "seed", "groups", "graph", "unreadable_rows", "nodes"
        return {name: getattr(self, name) for name in names}

    __getstate__ = to_fields
