"""What lies behind a label: the labeled rows that are most like a row, and the columns that count.

Both are of the ensemble as a whole. A column's effect is found by occlusion (Zeiler and Fergus,
2014): the change in the label's log-odds when the column takes other rows' values, or a word is
cut.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.inputs import as_matrix
from dagefast.graph.adjacency import SelfLoopGraph
from dagefast.matrix import Matrix
from dagefast.model.model import Model
from dagefast.model.predictors import (
    BatchPredictor,
    ForestPredictor,
    GivenGraphPredictor,
    KNNPredictor,
    dense_columns,
)

_MAX_PARTS = 64  # of a row; of more, those that are furthest from the background
_MAX_TABLE_FEATURES = 256  # a wider dense array holds pixels or an embedding, which have no names
_WALK_MU = 0.9
_BLOCK_ROWS = 64


def _likeness(model: Model, data: Encoded, rows: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """Return how alike the rows and the labeled rows are, (rows, labels), from 0 to 1.

    It is a mean over the members, by their weights, of each one's own measure: the fraction of
    shared leaves, the nearness in its view, or personalised PageRank over a given graph.
    """
    views, edges = model.ensemble.views, model.inputs.edges
    in_view, features = views.transform(as_matrix(data.x)[np.r_[rows, labeled]])
    in_view["learned"] = in_view["learned"].scale_columns(views.learned.index.weights.sqrt())
    in_view["whitened"] = Matrix(features["whitened"], features["whitened"].shape[1])
    nearness = cache(lambda view: _nearness(in_view[view], len(rows)))
    total, of_graph = torch.zeros_like(nearness("whitened")), 0.0
    for member in model.ensemble.members:
        predictor = member.predictor
        if isinstance(predictor, ForestPredictor):
            x = dense_columns(in_view[predictor.view], predictor.columns)
            leaves = predictor.trees.leaves(x)
            is_shared = leaves[:, : len(rows), None] == leaves[:, None, len(rows) :]
            total += member.fraction * is_shared.float().mean(0)
        elif predictor is None or isinstance(predictor, GivenGraphPredictor):
            of_graph += member.fraction
        elif not isinstance(predictor, BatchPredictor):
            view = predictor.view if isinstance(predictor, KNNPredictor) else "whitened"
            total += member.fraction * nearness(view)
    if edges is not None:
        starts = total.new_zeros(len(data), len(rows))
        starts[rows, np.arange(len(rows))] = 1
        walks = SelfLoopGraph.build(edges, total.device).average(starts, _WALK_MU, 1e-4)[labeled].T
        total += of_graph * walks.clamp(min=0) / walks.amax(1, keepdim=True).clamp(min=1e-6)
    return total.cpu().numpy()


def _nearness(rows: Matrix, n_first: int) -> Tensor:
    """Compare the first rows with the others: 1 for the nearest, and e^-2 at the median."""
    first = rows.block(torch.arange(n_first, device=rows.values.device))
    squares = rows.squared().row_sums()
    distances = (squares[:, None] - 2 * (rows.tensor() @ first.T))[n_first:].T
    distances = distances - distances.amin(1, keepdim=True)
    # On a GPU in deterministic mode, `median` along a dimension is an error.
    medians = distances.sort(1).values[:, (distances.shape[1] - 1) // 2, None]
    return (-2 * distances / medians.clamp(min=1e-12)).exp()


def supporting_rows(
    model: Model,
    data: Encoded,
    rows: np.ndarray,
    codes: np.ndarray,
    labeled: np.ndarray,
    count: int,
) -> list[list[int]]:
    """Return the other labeled rows of each row's class, the most alike first."""
    found: list[list[int]] = []
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        if len(labeled) == 0:
            found += [[] for _ in block]
            continue
        orders = np.argsort(-_likeness(model, data, block, labeled), axis=1, kind="stable")
        for row, order in zip(block, labeled[orders], strict=True):
            found.append(order[(codes[order] == codes[row]) & (order != row)][:count].tolist())
    return found


class _Part(NamedTuple):
    """A column, or a word of one."""

    name: str
    column: str
    features: np.ndarray
    is_cut: bool  # it is set to 0, and does not take the background's values


def _parts(encoder: Encoder, row: np.ndarray, is_sparse: bool) -> list[_Part]:
    if encoder.columns is None or (is_sparse and not encoder.has_names and not encoder.common_unit):
        if len(encoder.shape) > 1 or (not is_sparse and len(row) > _MAX_TABLE_FEATURES):
            return []
        names, features = encoder.feature_names, np.flatnonzero(row if is_sparse else row == row)
        return [_Part(names[m], names[m], np.array([m]), is_sparse) for m in features]
    parts, start = [], 0
    for column in [] if encoder.image_shape else (c for c in encoder.columns if c.is_used):
        features = start + np.arange(column.n_features)
        start += column.n_features
        if not column.vocabulary:
            parts.append(_Part(column.name, column.name, features, is_cut=False))
            continue
        terms = {column.vocabulary.words[m]: features[m] for m in np.flatnonzero(row[features])}
        for word in (term for term in terms if not term.startswith("*")):
            own = [m for term, m in terms.items() if term == word or _is_within(term, word)]
            parts.append(_Part(f"{column.name}: {word}", column.name, np.array(own), is_cut=True))
    return parts


def _is_within(term: str, word: str) -> bool:
    """Return whether a term is an n-gram of this word."""
    return term.startswith("*") and term[1:-1] in f" {word} "


def column_effects(
    model: Model, data: Encoded, rows: np.ndarray, codes: np.ndarray, n_background: int
) -> pd.DataFrame:
    """Return what each part of each row adds to the log-odds of its class in `codes`.

    A column takes the values of `n_background` evenly spaced rows in turn. The frame has the
    columns row, name, column and effect.
    """
    x, is_sparse = as_matrix(data.x), model.ensemble.views.standardizer.sparse
    records: list[tuple[int, str, str]] = []
    variants, owners = [], []  # each variant's record, or -1 for a row as it is
    for place, row in enumerate(rows.tolist()):
        others = (row + 1 + np.arange(n_background) * len(data) // n_background + place) % len(data)
        block = _dense(x[np.r_[row, others]])
        own = block[0]
        parts = _parts(data.encoder, own, is_sparse)
        if len(parts) > _MAX_PARTS:
            spread = np.nan_to_num(np.abs(own - np.median(block, axis=0)) / (block.std(0) + 1e-9))
            sizes = np.abs(own) if is_sparse else spread
            parts = sorted(parts, key=lambda part: -sizes[part.features].max())[:_MAX_PARTS]
        active = np.flatnonzero((block != 0).any(axis=0) | (not sp.issparse(x)))
        own, background = own[active], block[1:, active]
        changed = [own[None]]
        owners.append(-1)
        for part in parts:
            values = np.zeros_like(own)[None] if part.is_cut else background
            changed.append(np.where(np.isin(active, part.features), values, own))
            owners += [len(records)] * len(values)
            records.append((row, part.name, part.column))
        variants.append(_widened(np.vstack(changed), active, x))
    frame = pd.DataFrame(records, columns=["row", "name", "column"])
    if frame.empty:
        return frame.assign(effect=np.empty(0))

    stacked = sp.vstack(variants, format="csr") if sp.issparse(x) else np.vstack(variants)
    logits = (
        model.ensemble.predict(Encoded(data.encoder, stacked)).logits + model.calibration.offsets
    )
    logits = logits.cpu() * model.calibration.inverse_temperature
    is_own = np.array(owners) < 0
    place = is_own.cumsum() - 1
    classes = torch.from_numpy(codes[rows][place])[:, None]
    odds = logits.gather(1, classes)[:, 0] - logits.scatter(1, classes, -torch.inf).logsumexp(1)
    drops = pd.Series(odds.numpy()[is_own][place] - odds.numpy()).groupby(owners).mean()
    return frame.assign(effect=drops.drop(-1))


def _dense(x: Any) -> np.ndarray:
    return np.array(x.toarray() if sp.issparse(x) else x, dtype=np.float64)


def _widened(values: np.ndarray, features: np.ndarray, like: Any) -> Any:
    """Return rows in the form of `like`, from their values of these features."""
    if not sp.issparse(like):
        return values
    rows = sp.csr_array(values)
    parts = rows.data, features[rows.indices], rows.indptr
    return sp.csr_array(parts, shape=(len(values), like.shape[1]))
