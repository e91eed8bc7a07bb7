"""Rows of features, dense or sparse, as plain tensors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor


def row_of_each_entry(indptr: Tensor) -> Tensor:
    return torch.repeat_interleave(indptr.diff())


@dataclass(frozen=True)
class Rows:
    """An (n, width) matrix. Sparse rows are CSR, with ascending columns that do not repeat."""

    values: Tensor  # (n, width), or (entries,) if sparse
    width: int
    pattern: tuple[Tensor, Tensor] | None = None  # indptr (n + 1,) int64, columns (entries,) int32

    @classmethod
    def from_parts(cls, parts: list[Tensor], width: int) -> Rows:
        return cls(parts[-1], width, (parts[0], parts[1]) if len(parts) == 3 else None)

    @classmethod
    def stack(cls, blocks: Iterable[Rows], count: int) -> Rows | None:
        """`count` rows in all. Dense blocks are let go of one by one. None if there is no block."""
        dense, sparse, at = None, [], 0
        for block in blocks:
            if block.pattern is not None:
                sparse.append(block)
                continue
            dense = block.values.new_empty(count, block.width) if dense is None else dense
            dense[at : (at := at + len(block))] = block.values
        if not sparse:
            return None if dense is None else cls(dense, dense.shape[1])
        indptrs, columns, values = zip(*(block.parts for block in sparse), strict=True)
        lengths = torch.cat([indptr.diff() for indptr in indptrs])
        indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        return cls(torch.cat(values), sparse[0].width, (indptr, torch.cat(columns)))

    @property
    def parts(self) -> list[Tensor]:
        """The form in which operators take rows: [values] or [indptr, columns, values]."""
        return [*(self.pattern or ()), self.values]

    def __len__(self) -> int:
        return len(self.values) if self.pattern is None else len(self.pattern[0]) - 1

    def with_values(self, values: Tensor) -> Rows:
        return replace(self, values=values)

    def to(self, target: torch.dtype | torch.device) -> Rows:
        parts = (
            self.parts if isinstance(target, torch.dtype) else [p.to(target) for p in self.parts]
        )
        return Rows.from_parts([*parts[:-1], parts[-1].to(target)], self.width)

    def tensor(self) -> Tensor:
        """The matrix as a factor for ``@``: dense, or sparse COO."""
        if self.pattern is None:
            return self.values
        indptr, columns = self.pattern
        where = torch.stack([row_of_each_entry(indptr), columns.long()])
        return torch.sparse_coo_tensor(
            where, self.values, (len(self), self.width), is_coalesced=True, check_invariants=False
        )

    def _entries_of(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each entry of the given sparse rows: its place in `rows`, column and position."""
        assert self.pattern is not None
        indptr, columns = self.pattern
        counts = indptr[rows + 1] - indptr[rows]
        slots = torch.repeat_interleave(counts)
        shifts = indptr[rows] - (counts.cumsum(0) - counts)
        entries = torch.arange(len(slots), device=slots.device) + shifts[slots]
        return slots, columns[entries], entries

    def take(self, rows: Tensor) -> Rows:
        if self.pattern is None:
            return self.with_values(self.values[rows])
        _, columns, entries = self._entries_of(rows)
        indptr = torch.nn.functional.pad(self.pattern[0].diff()[rows].cumsum(0), (1, 0))
        return Rows(self.values[entries], self.width, (indptr, columns))

    def block(self, rows: Tensor) -> Tensor:
        """A few rows as a dense (len(rows), width) tensor."""
        if self.pattern is None:
            return self.values[rows]
        slots, columns, entries = self._entries_of(rows)
        zeros = self.values.new_zeros(len(rows), self.width)
        return zeros.index_put((slots, columns), self.values[entries])

    def add_block_(self, rows: Tensor, block: Tensor) -> None:
        """The transpose of `block`: add to the stored values of those rows, in place."""
        if self.pattern is None:
            self.values.index_add_(0, rows, block)
        else:
            slots, columns, entries = self._entries_of(rows)
            self.values.index_add_(0, entries, block[slots, columns])

    def scale_columns(self, factors: Tensor) -> Rows:
        each = factors if self.pattern is None else factors[self.pattern[1]]
        return self.with_values(self.values * each)

    def scale_rows(self, factors: Tensor) -> Rows:
        if self.pattern is None:
            return self.with_values(self.values * factors[:, None])
        return self.with_values(self.values * factors[row_of_each_entry(self.pattern[0])])

    def column_sums(self) -> Tensor:
        if self.pattern is None:
            return self.values.sum(0)
        return self.values.new_zeros(self.width).index_add(0, self.pattern[1], self.values)

    def row_sums(self) -> Tensor:
        if self.pattern is None:
            return self.values.sum(1)
        owners = row_of_each_entry(self.pattern[0])
        return self.values.new_zeros(len(self)).index_add(0, owners, self.values)

    def squared(self) -> Rows:
        return self.with_values(self.values.square())


def blocks(count: int, width: int) -> list[slice]:
    """Ranges of rows whose dense (rows, width) blocks stay a few megabytes."""
    step = max(1, 2**20 // max(width, 1))
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]
