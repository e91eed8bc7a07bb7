"""Label propagation: solutions F of (I - mu P) F = source, for a normalised graph P.

This is label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.labeled import CrossValidation
from dagefast.core.priors import normalize_classes_
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.matrix import row_of_each_entry
from dagefast.ops.kernels.dense_product import dense_product
from dagefast.ops.kernels.fixed_point import fixed_point
from dagefast.ops.kernels.power_iterations import Csr, power_iterations
from dagefast.ops.kernels.sparse_product import product

_TOLERANCE = 1e-4  # of a solve whose result is stacked or sharpened afterwards
_SOLVED_VALUES = 2**24  # of a large graph's columns at a time
_DEGREE_FLOOR = 0.01  # of the mean degree, so that a nearly isolated label has a finite strength
# The final solve is accurate to 1e-8 of its largest score, so it settles rows down to 1e-5 of it.
_FINAL_TOLERANCE = 1e-8
_SETTLED = 1e-5
_ROUGHLY_SETTLED = 0.01  # of the mean score, at _TOLERANCE


def spread_in_folds(p: Csr, validation: CrossValidation, strengths: Tensor, mu: float) -> Tensor:
    """Spread each fit's labels with these strengths, (labels,), to scores (fits, c, nodes).

    Propagation is linear. So each class of each fold is spread once, in a column of one solve, and
    a fit adds up the columns that it trains on.
    """
    solution, sums = spread_in_columns(p, validation, strengths, mu), validation.columns[1]
    return product(sums.to(solution.dtype), solution.T).unflatten(0, (len(validation), -1))


def spread_in_columns(p: Csr, validation: CrossValidation, strengths: Tensor, mu: float) -> Tensor:
    """Return that solve, (nodes, columns), in the order of `validation.columns`."""
    column_of_label, sums = validation.columns
    source = strengths.new_zeros(len(p[0]) - 1, sums.n_features)
    source.index_put_((validation.labeled.indices, column_of_label), strengths, accumulate=True)
    return fixed_point(p, source, None, mu, _TOLERANCE)[0].clamp_(min=0)


def spread_labels(graph: WeightedGraph, validation: CrossValidation, mu: float) -> Tensor:
    """Return the scores of label spreading, (fits, c, nodes), where each class has equal mass."""
    strengths = (graph.degrees[validation.labeled.indices] + _DEGREE_FLOOR).rsqrt()
    scores = spread_in_folds(graph.p, validation, strengths, mu)
    return scores.div_(validation.counts[..., None].clamp(min=1))


def spread_on_large_graph(
    graph: WeightedGraph, validation: CrossValidation, mu: float, probes: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what is needed of `spread_labels`, which would not fit in the memory.

    That is the scores of the fit on all labels, (c, nodes); those of all fits on some nodes,
    (fits, c, probes); and each label's in the fit that it tests, (c, labels).
    """
    labeled, fits, c = validation.labeled, len(validation), validation.labeled.n_classes
    pairs = labeled.classes * fits + validation.part_of_label
    pairs, column_of_label = pairs.unique(return_inverse=True)
    strengths = (graph.degrees[labeled.indices] + _DEGREE_FLOOR).rsqrt()
    n, counts = len(graph.degrees), validation.counts.clamp(min=1)
    scores, on_probes = strengths.new_zeros(n, c), strengths.new_zeros(fits, len(probes), c)
    held_out = strengths.new_zeros(len(labeled), c)
    # Only about 1 / sqrt(n) of a source's length is in the smooth part that decides the classes.
    tolerance = min(2 / n**0.5, 2e-3)
    width = 16 * max(1, _SOLVED_VALUES // (16 * n))  # whole vectors of the kernel
    for first in range(0, len(pairs), width):
        classes, parts = (each[first : first + width] for each in (pairs // fits, pairs % fits))
        own = ((column_of_label >= first) & (column_of_label < first + width)).nonzero()[:, 0]
        source = strengths.new_zeros(n, len(classes))
        places = labeled.indices[own], column_of_label[own] - first
        source.index_put_(places, strengths[own], accumulate=True)
        solution = fixed_point(graph.p, source, None, mu, tolerance)[0].clamp_(min=0)
        del source
        trains, span = validation.trains_on_part[:, parts], slice(classes[0], classes[-1] + 1)
        sums = F.one_hot(classes - classes[0]).float()  # (columns, their few classes)
        scores[:, span] += dense_product(solution, sums)
        on_probes[..., span] += (solution[probes] * trains[:, None]) @ sums
        held_out[:, span] += (solution[labeled.indices] * trains[validation.fit_of_label]) @ sums
        del solution
    held_out /= counts[validation.fit_of_label]
    return scores.div_(counts[0]).T, (on_probes / counts[:, None]).mT, held_out.T


def solve_for_fits(p: Csr, source: Tensor, mu: float, tolerance: float) -> Tensor:
    """Return the fixed point for sources of the shape (fits, c, nodes), in one solve."""
    solution = fixed_point(p, source.flatten(0, 1).T, None, mu, tolerance)[0]
    return solution.T.contiguous().view(source.shape)


def scores_to_proba(scores: Tensor) -> Tensor:
    """Normalise scores (..., c, nodes). A node that no label reaches gets equal probabilities."""
    return normalize_classes_(scores + 1e-6 * scores.mean((-2, -1), keepdim=True))


def poisson_potentials(graph: WeightedGraph, scores: Tensor) -> Tensor:
    """Return the potentials of Poisson learning from the scores of `spread_labels`, in their shape.

    Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020) has sources that sum to zero, and no
    solution on a disconnected graph. With mu below 1 it always has one: those scores, centred.
    """
    scores = scores * (graph.degrees + _DEGREE_FLOOR).rsqrt()
    mass = scores.mean(1, keepdim=True)
    potentials = scores.sub_(mass)
    # A node that little mass reaches is centred less, or else the centring would decide its class.
    centring = (mass / mass.mean(2, keepdim=True)).clamp_(max=1)
    return potentials.addcmul_(centring, potentials.mean(2, keepdim=True), value=-1)


def smooth(p: Csr, scores: Tensor, mu: float) -> Tensor:
    """Spread each row's scores to the rows around it, and return rows that sum to 1."""
    spread = fixed_point(p, scores, None, mu, _TOLERANCE)[0].clamp(min=1e-12)
    return spread / spread.sum(1, keepdim=True)


def spread_without_underflow(
    p: Csr, source: Tensor, mu: float, iterations: int | None, rough: Tensor | None = None
) -> Tensor:
    """Return the rows of F, each up to a factor. Only a row with no path to a label is zero.

    Scores decay geometrically along the graph, and far from the labels a solver leaves only noise.
    So those rows are solved again on their own, with the settled rows as their source. A `rough`
    solution from `spread_in_folds` stands in for the first solve.
    """
    scores = torch.zeros_like(source)
    open_rows = torch.arange(len(source), device=source.device)
    while source.any():
        scale = source.max()
        source = source / scale
        if rough is not None:
            spread, rough = rough.to(source) / scale, None
            totals = spread.sum(1)
            underflowed = totals < _ROUGHLY_SETTLED * totals.mean()
        elif iterations is None:
            spread = fixed_point(p, source, None, mu, _FINAL_TOLERANCE)[0].clamp_(min=0)
            totals = spread.sum(1)
            underflowed = totals < _SETTLED * totals.max()
        else:
            spread = power_iterations(p, source, source, mu, iterations)
            underflowed = spread.sum(1) < 1e-200
        spread[underflowed] = 0
        scores[open_rows] = spread
        if not underflowed.any():
            break
        source = power_iterations(p, spread, source, mu, 1)[underflowed]
        p = _submatrix(p, underflowed)
        open_rows = open_rows[underflowed]
    return scores


def _submatrix(p: Csr, keep: Tensor) -> Csr:
    indptr, columns, values = p
    rows = row_of_each_entry(indptr)
    position = keep.cumsum(0) - 1
    kept = keep[rows] & keep[columns]
    counts = position[rows[kept]].bincount(minlength=int(keep.sum()))
    return [F.pad(counts.cumsum(0), (1, 0)), position[columns[kept]].int(), values[kept]]
