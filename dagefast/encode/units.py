"""What standardised rows tell about the units that their columns came in."""

import numpy as np
import torch
from torch import Tensor

from dagefast.encode.scaling import Scaling
from dagefast.ops._rows import Rows

_SAME_UNITS = 4.0  # the widest column's reach over the median column's


def column_reach(rows: Rows) -> Tensor:
    """Each column's largest distance from its centre."""
    sizes, pattern = rows.values.abs(), rows.pattern
    if pattern is None:
        return sizes.amax(0)
    return sizes.new_zeros(rows.width).scatter_reduce_(0, pattern[1].long(), sizes, "amax")


def share_units(rows: Rows, scaling: Scaling) -> bool:
    """Whether the columns look like pixels, counts or an embedding, and not like a table."""
    if scaling.one_unit or not scaling.scale.any():
        return True
    if rows.pattern is not None:
        # A sparse table has filled columns of numbers, and its mostly empty ones are categories.
        # A text may have a few filled columns too, its commonest words, but the others also count.
        is_filled = torch.from_numpy(scaling.centre * scaling.factors != 0).to(rows.values.device)
        is_graded = ~_is_two_valued(rows)
        if not (is_filled & is_graded).any():
            return True
        columns = rows.pattern[1].long()
        return bool(is_graded[columns[~is_filled[columns]]].float().mean() > 0.5)
    reach = np.sort((column_reach(rows).cpu().numpy() * scaling.scale)[scaling.scale > 0])
    return bool(reach[-1] <= _SAME_UNITS * reach[(len(reach) - 1) // 2])


def unit_variance_weights(rows: Rows) -> Tensor:
    """1, but less for a two-valued column: its range becomes 1, lest rare values count most."""
    reach = column_reach(rows)
    return torch.where(_is_two_valued(rows), 1 / reach.square().clamp(min=1), 1) * (reach > 0)


def _is_two_valued(rows: Rows) -> Tensor:
    reach = column_reach(rows).clamp(min=1e-30)
    sizes = rows.with_values(rows.values.abs()).scale_columns(1 / reach).values
    return rows.with_values(((sizes > 0) & (sizes < 1 - 1e-6)).float()).column_sums() == 0
