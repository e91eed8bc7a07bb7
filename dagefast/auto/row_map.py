"""The maps between a fit's four kinds of index.

A *row* is a row of X. The *sample* is the rows that the candidates are fitted on: all of them,
unless they are many. A *node* is a distinct row of the sample. A *label* is a position in the
labeled set, of which the sample may hold only a part.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dagefast.core.labeled import Subsample


@dataclass(frozen=True)
class RowMap:
    """Moves values from the nodes to the rows, and between the sample's labels and all labels."""

    is_complete: bool  # the sample is all rows, in their order
    sample_rows: Tensor  # (sample,) the row of each
    sample_nodes: Tensor  # (sample,) the node of each
    label_is_sampled: Tensor  # (labels,)

    @classmethod
    def from_sample(cls, sample: Subsample, sample_nodes: Tensor) -> "RowMap":
        """Combine the sample with the nodes that its rows were merged into."""
        rows = sample.rows
        if rows is None:
            rows = torch.arange(len(sample_nodes), device=sample_nodes.device)
        return cls(sample.rows is None, rows, sample_nodes, sample.has_label)

    def nodes_to_sample(self, node_values: Tensor) -> Tensor:
        """Return the values for each row of the sample."""
        return node_values[self.sample_nodes]

    def nodes_to_rows(self, node_values: Tensor, out: Tensor) -> Tensor:
        """Write the nodes' values over those of their rows in `out`."""
        out[self.sample_rows] = self.nodes_to_sample(node_values).to(out.dtype)
        return out

    def rows_to_nodes(self, row_values: Tensor, out: Tensor) -> Tensor:
        """Write the sampled rows' values over those of their nodes in `out`."""
        out[self.sample_nodes] = row_values[self.sample_rows]
        return out

    def to_all_labels(self, sampled_label_values: Tensor, out: Tensor) -> Tensor:
        """Write the sampled labels' values over theirs in `out`, which has all labels."""
        out[self.label_is_sampled] = sampled_label_values
        return out

    def to_sampled_labels(self, label_values: Tensor) -> Tensor:
        """Return the values of those labels that are in the sample."""
        return label_values[self.label_is_sampled]
