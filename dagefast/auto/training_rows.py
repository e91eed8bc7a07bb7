"""What a fit keeps in memory, so that other labels on the same rows take little work."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.auto.prepare import Nodes, Prepared
from dagefast.core.labeled import UNASSIGNED, CrossValidation, LabeledSet
from dagefast.core.labels import UNLABELED, Labels, index_of
from dagefast.encode.columns import UNINFORMATIVE
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import check_input
from dagefast.model.model import FitInputs, Model

_MAX_CHECKED_VALUES = 2**22


@dataclass(frozen=True)
class Learned:
    """What the slow learners have kept, and from which labels and folds."""

    kept: dict[str, Any]  # as in `Problem`
    classes: Tensor  # (rows,) UNLABELED where a row had no label
    folds: Tensor  # (rows,) UNASSIGNED where neither a row nor its group had one

    @classmethod
    def note(cls, kept: dict[str, Any], validation: CrossValidation, groups: Tensor) -> "Learned":
        """Take the labels on the rows. `groups` has a number for each row."""
        labeled, groups = validation.labeled, groups.to(validation.folds)
        fold_of_group = groups.new_full((int(groups.max()) + 1,), UNASSIGNED)
        fold_of_group[groups[labeled.indices]] = validation.folds
        return cls(kept, labeled.codes(len(groups)), fold_of_group[groups])

    def changed_fraction(self, labeled: LabeledSet) -> float:
        """Return the labels that were added, changed or removed since, over those of that time."""
        is_changed = labeled.codes(len(self.classes)) != self.classes
        return float(is_changed.sum() / (self.classes != UNLABELED).sum())


class _Table(NamedTuple):
    """A frame with a text beside other columns, of which the labels decide how far each counts."""

    frame: pd.DataFrame
    n_labels: int  # when that was last decided


@dataclass(frozen=True)
class TrainingRows:
    """The rows of a fit, and the work on them that need not be done again."""

    n_rows: int
    inputs: FitInputs
    data: Encoded | None = None  # None once the model was stored, or its X overwritten
    checksum: int | None = None  # of `data`
    table: _Table | None = None
    index: pd.Index | None = None  # of X, which a later y must not have in another order
    # These are None after a sample, since other labels make another.
    nodes: Nodes | None = None
    prepared: Prepared | None = None
    learned: Learned | None = None

    @classmethod
    def of(cls, X: Any, data: Encoded, labels: Labels, inputs: FitInputs) -> "TrainingRows":
        """Take a user's X, and the same rows encoded."""
        columns, table = data.encoder.columns or [], None
        has_text = any(column.has_terms or column.kind == UNINFORMATIVE for column in columns)
        if has_text and len(columns) > 1 and not isinstance(X, Encoded):
            table = _Table(check_input(X).copy(), int(labels.counts.sum()))
        return cls(len(data), inputs, data, _checksum(data), table, index_of(X))

    @classmethod
    def of_stored(cls, model: Model) -> "TrainingRows":
        """Take what a model that was saved or pickled holds of its rows."""
        n, views, nodes = len(model.novelty), model.ensemble.views, None
        if views.nodes is not None and len(model.needs.sample_nodes) == n:
            node_of_row = torch.from_numpy(model.needs.sample_nodes).to(views.device)
            rows = torch.arange(n, device=views.device)
            nodes = Nodes(views.standardizer, views.nodes, rows, node_of_row)
        return cls(n, model.inputs, nodes=nodes)

    def if_unchanged(self) -> "TrainingRows":
        """Return the same without `data`, as a stored model has them, if that was overwritten."""
        is_changed = self.data is not None and _checksum(self.data) != self.checksum
        return replace(self, data=None, table=None) if is_changed else self

    def encoded_anew(
        self, labels: Labels, growth: float, encode: Callable[[pd.DataFrame, Labels], Encoded]
    ) -> "TrainingRows":
        """Judge a table's texts again, once its labels have grown by the fraction `growth`."""
        table, count = self.table, int(labels.counts.sum())
        if self.data is None or table is None or count < (1 + growth) * table.n_labels:
            return self
        data, table = encode(table.frame, labels), table._replace(n_labels=count)
        old, new = (
            [(c.kind, c.weight) for c in d.encoder.columns or []] for d in (self.data, data)
        )
        if old == new:
            return replace(self, table=table)
        return TrainingRows(self.n_rows, self.inputs, data, _checksum(data), table, self.index)


def _checksum(data: Encoded) -> int:
    """Return a checksum of the rows, or of evenly spaced ones. They may be the user's own array."""
    values: Any = data.x.data if sp.issparse(data.x) else data.x
    if isinstance(values, Tensor):
        values = values.cpu().numpy()
    return zlib.crc32(values[:: 1 + values.size // _MAX_CHECKED_VALUES].tobytes())
