"""The final propagation, from every given label to every row."""

import torch
from torch import Tensor

from dagefast.ops._fixed_point import fixed_point
from dagefast.ops._power_iterations import Csr, power_iterations
from dagefast.ops._rows import row_of_each_entry

# A solve is accurate to _TOLERANCE of its largest score, so it settles rows down to _FAINT of it.
_TOLERANCE, _FAINT = 1e-8, 1e-5


def spread_labels(p: Csr, source: Tensor, mu: float, iterations: int | None) -> Tensor:
    """The rows of F, each up to a factor, in float64. Only a row with no path to a label is zero.

    Scores fade geometrically along the graph, and far from the labels a solver leaves only noise.
    So the faint rows are solved again on their own, with the settled ones as their source.
    """
    scores, open_rows = torch.zeros_like(source), torch.arange(len(source), device=source.device)
    while source.any():
        source = source / source.max()
        if iterations is None:
            spread = fixed_point(p, source, None, mu, _TOLERANCE)[0].clamp_(min=0)
            totals = spread.sum(1)
            faint = totals < _FAINT * totals.max()
        else:
            spread = power_iterations(p, source, source, mu, iterations)
            faint = spread.sum(1) < 1e-200
        spread[faint] = 0
        scores[open_rows] = spread
        if not faint.any():
            break
        source = power_iterations(p, spread, source, mu, 1)[faint]
        p, open_rows = _submatrix(p, faint), open_rows[faint]
    return scores


def _submatrix(p: Csr, keep: Tensor) -> Csr:
    indptr, columns, values = p
    rows, place = row_of_each_entry(indptr), keep.cumsum(0) - 1
    kept = keep[rows] & keep[columns]
    counts = place[rows[kept]].bincount(minlength=int(keep.sum()))
    indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    return [indptr, place[columns[kept]].int(), values[kept]]
