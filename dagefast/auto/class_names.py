"""Labeling texts by the classes' names, which a text model embeds as it does the rows.

This is dataless classification (Chang, Ratinov, Roth and Srikumar, 2008). The rows that are most
like a name stand in for its class's labels until it has some, and the likeness joins the
candidates.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto import pipeline
from dagefast.auto.state import FitState
from dagefast.core.context import FitContext, no_progress
from dagefast.core.priors import balance
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.exceptions import InputError
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.matrix import Matrix

_MAX_ROWS = 5000  # evenly spaced, among which the rows that stand in are chosen
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")


def text_features(encoder: Encoder) -> list[slice]:
    """Return where the embedded texts lie among the features."""
    spans, start = [], 0
    for column in (each for each in encoder.columns or [] if each.is_used):
        if column.kind == "text" and not column.vocabulary:
            spans.append(slice(start, start + column.width))
        start += column.n_features
    return spans


def fit(
    task: pipeline.Task, state: FitState, descriptions: dict[Any, str], context: FitContext
) -> pipeline.Fit:
    """Fit a task in which some classes, or all, may have no label."""
    if state.data is None:
        raise InputError(
            "a saved or pickled model that goes by the classes' names does not hold all that "
            "update needs: call fit(X, y) with the new labels"
        )
    recipe, labeled, c = task.recipe, task.labeled_rows, task.labeled_rows.n_classes
    texts = _centred_texts(state.data)
    scores = _name_vectors(state.data.encoder, descriptions, labeled.indices.device) @ texts.T
    scores *= recipe.name_logit_std / scores.std(correction=0).clamp(min=1e-12)
    priors = np.full(c, 1 / c) if task.given_priors is None else task.given_priors
    proba = balance(scores.softmax(0), torch.from_numpy(priors).float(), recipe.balance)
    task = replace(task, name_proba=proba.to(labeled.indices.device))

    wanted = (recipe.rows_for_name - labeled.counts.cpu()).clamp(min=0)
    if wanted.any():
        is_free = torch.ones(len(texts), dtype=torch.bool)
        is_free[[*labeled.indices.tolist(), *state.data.empty_texts]] = False
        free = is_free.nonzero()[:: 1 + len(texts) // max(_MAX_ROWS, 10 * c), 0]
        if len(free) < int((labeled.counts == 0).sum()):
            raise InputError("there are more classes without a label than rows without one")
        own = proba[:, free]
        if len(free) > recipe.k:  # a row among others of its class is the surer choice
            graph = WeightedGraph.build(
                Matrix(texts[free], texts.shape[1]), recipe.k, recipe.affinity
            )
            around = graph.average(own.T.contiguous(), recipe.name_mu, 1e-3).T.clamp(min=1e-9)
            own = own * balance(around.contiguous(), torch.from_numpy(priors).float(), 1.0)
        places, codes = _take_in_turn(own.numpy(), wanted.numpy())
        task = task.assuming(free.numpy()[places], codes, state, are_held_out=False)
    return pipeline.fit(task, state, context)


def _centred_texts(data: Encoded) -> Tensor:
    """Return each row's texts as one vector of unit length, less what all rows have in common."""
    blocks = [data.x[:, span] for span in text_features(data.encoder)]
    dense = sum(block.toarray() if hasattr(block, "toarray") else block for block in blocks)
    x = torch.tensor(dense, dtype=torch.float32)
    return F.normalize(x.sub_(x.mean(0)))


def _name_vectors(encoder: Encoder, descriptions: dict[Any, str], device: torch.device) -> Tensor:
    assert encoder.embedder is not None
    names = (_WORD_BREAK.sub(" ", str(name)) for name in descriptions)
    texts = [
        f"{n}: {text}" if text else n for n, text in zip(names, descriptions.values(), strict=True)
    ]
    vectors = torch.from_numpy(encoder.embedder(texts, device, no_progress)[0])
    return F.normalize(vectors - vectors.mean(0))


def _take_in_turn(scores: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Let each class take its best remaining row, in turns. Return the rows and their codes."""
    scores, taken = scores.copy(), []
    turns = [code for need in range(wanted.max(), 0, -1) for code in np.flatnonzero(wanted >= need)]
    for code in turns[: scores.shape[1]]:
        taken.append((row := scores[code].argmax(), code))
        scores[:, row] = -1
    rows, codes = np.array(taken, dtype=np.int64).reshape(-1, 2).T
    return rows, np.ascontiguousarray(codes)
