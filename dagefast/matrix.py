"""A feature matrix, dense or sparse, as the plain tensors that operators take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.store.schema import stored

# Dense rows are packed without their zeros where that saves room. The lower bound keeps the size of
# what a file unpacks to in proportion to its own.
_MAX_PACKED_DENSITY = 0.9  # of dense rows, beyond which leaving out the zeros saves little


def thinned(n: int, most: int) -> Any:
    """Return an index that takes all of n rows or, of over `most`, one from each run of them.

    Its place in the run is drawn, with a fixed seed. Where the classes take turns, as in a file of
    pairs, a fixed stride would take only some of them.
    """
    if n <= most:
        return slice(None)
    starts = np.arange(0, n, -(-n // most))
    return starts + np.random.default_rng(0).integers(np.diff(starts, append=n))


def row_of_each_entry(indptr: Tensor) -> Tensor:
    """Return the row of each entry of a CSR matrix."""
    return torch.repeat_interleave(indptr.diff())


@stored
@dataclass(frozen=True)
class Matrix:
    """An (n, n_features) matrix. Sparse rows are CSR, with ascending columns that do not repeat."""

    values: Tensor  # (n, n_features), or (entries,) if sparse
    n_features: int
    # If sparse: indptr, (n + 1,) int64, and columns, (entries,) int32.
    csr_index: tuple[Tensor, Tensor] | None = None

    @classmethod
    def from_parts(cls, parts: list[Tensor], width: int) -> Matrix:
        """Undo `parts`."""
        return cls(parts[-1], width, (parts[0], parts[1]) if len(parts) == 3 else None)

    @classmethod
    def stack(cls, row_blocks: Iterable[Matrix], count: int) -> Matrix | None:
        """Join blocks of `count` rows in all, releasing each in turn. Return None for none."""
        dense, sparse, at = None, [], 0
        for block in row_blocks:
            if block.csr_index is not None:
                sparse.append(block)
                continue
            dense = block.values.new_empty(count, block.n_features) if dense is None else dense
            dense[at : (at := at + len(block))] = block.values
        if not sparse:
            return None if dense is None else cls(dense, dense.shape[1])
        indptrs, columns, values = zip(*(block.parts for block in sparse), strict=True)
        lengths = torch.cat([indptr.diff() for indptr in indptrs])
        indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        return cls(torch.cat(values), sparse[0].n_features, (indptr, torch.cat(columns)))

    def checked(self) -> Matrix:
        """Return a matrix from a file, or raise a ValueError if its parts do not agree."""
        if self.csr_index is None:
            is_valid = self.values.shape[1:] == (self.n_features,)
        else:
            indptr, columns, values = (part.numpy() for part in self.parts)
            rows = sp.csr_array((values, columns, indptr), shape=(len(self), self.n_features))
            rows.check_format(full_check=True)
            is_typed = indptr.dtype == np.int64 and columns.dtype == np.int32
            is_valid = is_typed and rows.nnz == len(values) and bool((np.diff(indptr) >= 0).all())
        if not is_valid or type(self.n_features) is not int:
            raise ValueError("its rows and their width do not agree")
        return self

    @property
    def parts(self) -> list[Tensor]:
        """The form in which operators take rows: [values] or [indptr, columns, values]."""
        return [*(self.csr_index or ()), self.values]

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are stored as CSR."""
        return self.csr_index is not None

    def __len__(self) -> int:
        return len(self.values) if self.csr_index is None else len(self.csr_index[0]) - 1

    def with_values(self, values: Tensor) -> Matrix:
        """Return the same layout with other values."""
        return replace(self, values=values)

    def to(self, target: torch.dtype | torch.device) -> Matrix:
        """Convert the values to a type, or move the matrix to a device."""
        parts = (
            self.parts if isinstance(target, torch.dtype) else [p.to(target) for p in self.parts]
        )
        return Matrix.from_parts([*parts[:-1], parts[-1].to(target)], self.n_features)

    def tensor(self) -> Tensor:
        """Return the matrix as a factor for ``@``: dense, or sparse COO."""
        if self.csr_index is None:
            return self.values
        indptr, columns = self.csr_index
        where = torch.stack([row_of_each_entry(indptr), columns.long()])
        return torch.sparse_coo_tensor(
            where,
            self.values,
            (len(self), self.n_features),
            is_coalesced=True,
            check_invariants=False,
        )

    def _entries_of(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each entry's place in `rows`, its column and its position, for sparse rows."""
        assert self.csr_index is not None
        indptr, columns = self.csr_index
        counts = indptr[rows + 1] - indptr[rows]
        slots = torch.repeat_interleave(counts)
        shifts = indptr[rows] - (counts.cumsum(0) - counts)
        entries = torch.arange(len(slots), device=slots.device) + shifts[slots]
        return slots, columns[entries], entries

    def take(self, rows: Tensor) -> Matrix:
        """Return the rows with these indices."""
        if self.csr_index is None:
            return self.with_values(self.values.index_select(0, rows))
        _, columns, entries = self._entries_of(rows)
        indptr = torch.nn.functional.pad(self.csr_index[0].diff()[rows].cumsum(0), (1, 0))
        return Matrix(self.values[entries], self.n_features, (indptr, columns))

    def evenly_spaced(self, count: int) -> Matrix:
        """Return at most `count` of the rows, at a fixed stride."""
        stride = -(-len(self) // count)
        return self.take(torch.arange(0, len(self), stride, device=self.values.device))

    def block(self, rows: Tensor) -> Tensor:
        """Return a few rows as a dense (len(rows), n_features) tensor."""
        if self.csr_index is None:
            return self.values[rows]
        slots, columns, entries = self._entries_of(rows)
        zeros = self.values.new_zeros(len(rows), self.n_features)
        return zeros.index_put((slots, columns), self.values[entries])

    def columns(self, columns: Tensor) -> Tensor:
        """Return a few distinct columns of sparse rows as a dense (n, len(columns)) tensor."""
        indptr, stored_columns, values = self.parts
        place = columns.new_full((self.n_features,), len(columns))  # the others go to one more
        place[columns] = torch.arange(len(columns), device=columns.device)
        out = values.new_zeros(len(self), len(columns) + 1)
        out[row_of_each_entry(indptr), place[stored_columns]] = values
        return out[:, :-1].contiguous()

    def add_block_(self, rows: Tensor, block: Tensor) -> None:
        """Add to the stored values of those rows, in place. This is the transpose of `block`."""
        if self.csr_index is None:
            self.values.index_add_(0, rows, block)
        else:
            slots, columns, entries = self._entries_of(rows)
            self.values.index_add_(0, entries, block[slots, columns])

    def scale_columns(self, factors: Tensor) -> Matrix:
        """Multiply each column by its factor."""
        each = factors if self.csr_index is None else factors[self.csr_index[1]]
        return self.with_values(self.values * each)

    def scale_rows(self, factors: Tensor) -> Matrix:
        """Multiply each row by its factor."""
        if self.csr_index is None:
            return self.with_values(self.values * factors[:, None])
        return self.with_values(self.values * factors[row_of_each_entry(self.csr_index[0])])

    def column_sums(self) -> Tensor:
        """Return the sum of each column."""
        if self.csr_index is None:
            return self.values.sum(0)
        return self.values.new_zeros(self.n_features).index_add(0, self.csr_index[1], self.values)

    def row_sums(self) -> Tensor:
        """Return the sum of each row."""
        if self.csr_index is None:
            return self.values.sum(1)
        owners = row_of_each_entry(self.csr_index[0])
        return self.values.new_zeros(len(self)).index_add(0, owners, self.values)

    def squared(self) -> Matrix:
        """Square each value."""
        return self.with_values(self.values.square())


@stored
@dataclass(frozen=True)
class PackedMatrix:
    """A matrix in a model file, without loss and in few bytes. `load` gives the `Matrix` back."""

    values: Tensor
    n_features: int
    # Of sparse rows, as `Matrix.csr_index`, but with the columns in the narrowest type.
    csr_index: tuple[Tensor, np.ndarray] | None
    is_filled: np.ndarray | None  # (rows, n_features) of dense rows whose zeros are left out

    @classmethod
    def pack(cls, rows: Matrix) -> PackedMatrix:
        """Leave out the zeros, if they are many."""
        rows = rows.to(torch.device("cpu"))
        if rows.is_sparse:
            indptr, columns, values = rows.parts
            narrow = columns.numpy().astype(np.min_scalar_type(rows.n_features))
            return cls(values, rows.n_features, (indptr, narrow), None)
        is_filled = rows.values != 0
        if int(is_filled.count_nonzero()) > _MAX_PACKED_DENSITY * is_filled.numel():
            return cls(rows.values, rows.n_features, None, None)
        return cls(rows.values[is_filled], rows.n_features, None, is_filled.numpy())

    @classmethod
    def from_fields(cls, fields: dict[str, Any], supplied: dict[str, Any]) -> Matrix:
        """Undo `pack`."""
        packed = cls(**fields)
        values, index = packed.values, None
        if packed.csr_index is not None:
            index = packed.csr_index[0], torch.from_numpy(packed.csr_index[1].astype(np.int32))
        elif packed.is_filled is not None:
            values = values.new_zeros(packed.is_filled.shape)
            values[torch.from_numpy(packed.is_filled)] = packed.values
        return Matrix(values, packed.n_features, index).checked()


def cached_blocks(rows: Tensor) -> list[slice]:
    """Return `row_blocks` for several operations in a row: the CPU's stay in a core's cache."""
    return row_blocks(len(rows), rows.shape[1], 2**24 if rows.is_cuda else 2**16)


def row_blocks(count: int, width: int, values: int = 2**20) -> list[slice]:
    """Return ranges of rows whose dense (rows, width) blocks have about so many values."""
    step = max(1, values // max(width, 1))
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]
