"""A column, or a few together, from which the label can be read off."""

import math
from itertools import combinations

import numpy as np
import scipy.sparse as sp

from dagefast.encode.encoder import Encoded

_MOST_LABELS, _MOST_COLUMNS, _MOST_PAIRED = 250, 2000, 40
_LEAST_LABELS = 10
_LEAST_FOR_MEASUREMENTS = 60  # labels: a few measurements often part fewer without a fault
_FEW_VALUES, _FEW_COLUMNS, _MOST_FLAGS = 12, 3, 12


def find_giveaways(data: Encoded, rows: np.ndarray, classes: np.ndarray) -> list[tuple[str, ...]]:
    """Sets of columns in which every label's nearest other label is of its class, beyond chance.

    Many single columns, or one set. None where most columns do it: the classes are just far apart.
    """
    kept = np.random.default_rng(0).permutation(len(rows))[:_MOST_LABELS]
    kept = kept[np.bincount(classes[kept])[classes[kept]] > 1]
    if len(kept) < _LEAST_LABELS or len(set(classes[kept])) < 2:
        return []
    columns, classes = _columns(data, rows[kept]), classes[kept]
    is_own, n = classes[:, None] == classes, len(classes)
    np.fill_diagonal(is_own, False)
    is_other = ~is_own & ~np.eye(n, dtype=bool)
    surprise = -n * math.log(np.bincount(classes).max() / n) / 2

    def misses(gaps: np.ndarray) -> float:
        """A tie counts by the share of other classes in it."""
        nearest = gaps <= np.where(is_own | is_other, gaps, np.inf).min(axis=1, keepdims=True)
        wrong, right = (nearest & is_other).sum(axis=1), (nearest & is_own).sum(axis=1)
        return float((wrong / (wrong + right)).sum())

    def gives_away(names: tuple[str, ...], missed: float) -> bool:
        is_discrete = all(
            len(np.unique(columns[name])) <= max(_FEW_VALUES, classes.max() + 1) for name in names
        )
        if surprise < 3 + len(names) * math.log(len(columns)):
            return False
        if is_discrete:
            return missed <= 0.03 * n
        return (
            missed <= 0.01 * n if len(names) == 1 else n >= _LEAST_FOR_MEASUREMENTS and not missed
        )

    alone = {name: misses(_gaps(values)) for name, values in columns.items()}
    singles: list[tuple[str, ...]] = [(name,) for name in alone if gives_away((name,), alone[name])]
    if singles or len(columns) < 3:
        return singles if 2 * len(singles) <= len(columns) else []
    gaps = {
        name: _gaps(columns[name]) for name in sorted(alone, key=alone.__getitem__)[:_MOST_PAIRED]
    }
    missed, best = min((misses(gaps[a] + gaps[b]), (a, b)) for a, b in combinations(gaps, 2))
    chosen: tuple[str, ...] = best
    while not gives_away(chosen, missed):
        # Beyond a few, only yes-or-no columns: the label, one class at a time.
        is_short = len(chosen) < _FEW_COLUMNS
        options = [
            n for n in gaps if is_short or all(len(set(columns[c])) <= 2 for c in (n, *chosen))
        ]
        options = [name for name in options if name not in chosen]
        if not options or len(chosen) >= min(_MOST_FLAGS, max(_FEW_COLUMNS, classes.max())):
            return []
        total = sum(gaps[name] for name in chosen)
        missed, chosen = min((misses(total + gaps[name]), (*chosen, name)) for name in options)
    return [tuple(name for name in columns if name in chosen)] if len(chosen) < len(columns) else []


def _columns(data: Encoded, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Numbers as ranks, from 0 to 1; categories as whole numbers, two apart."""
    encoder, x = data.encoder, data.x
    if x.ndim != 2 or (encoder.columns is None and x.shape[1] > _MOST_PAIRED * 5):
        return {}
    x = x[rows] if not sp.issparse(x) else sp.csc_array(x[rows])
    if encoder.columns is None:
        spans = [(name, 1, "number") for name in encoder.feature_names]
    else:
        spans = [(c.name, len(c.feature_names), c.kind) for c in encoder.columns if c.is_used]
    columns, start = {}, 0
    for name, width, kind in spans[:_MOST_COLUMNS]:
        if kind in ("number", "date", "category"):
            block = x[:, start : start + width]
            block = block.toarray() if sp.issparse(block) else block
            if kind == "category":
                columns[name] = 2.0 * (block.argmax(axis=1) + block.any(axis=1))
            else:
                columns[name] = _ranks(block[:, 0])
        start += width
    return columns


def _ranks(values: np.ndarray) -> np.ndarray:
    """Between ranks and the values themselves: the former have ties, the latter outliers."""
    values = np.nan_to_num(values.astype(np.float64), nan=np.nanmin(values, initial=0) - 1)
    ranks = np.unique(values, return_inverse=True)[1]
    return (ranks / max(ranks.max(), 1) + (values - values.min()) / (np.ptp(values) or 1)) / 2


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.abs(values[:, None] - values), 1).astype(np.float32) ** 2
