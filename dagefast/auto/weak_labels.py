"""Weak labels: guesses that the learners train on, and that no estimate counts.

They come from a user's sources, from the classes' names, and from the rest of the rows where only
the positive class is labeled. Where a class has no label, a few guessed rows stand in for some.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.auto.settings import Settings, text_features
from dagefast.core.context import no_progress
from dagefast.core.labeled import LabeledSet
from dagefast.core.labels import UNLABELED
from dagefast.core.priors import balance
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.exceptions import InputError
from dagefast.graph.knn_graph import WeightedGraph
from dagefast.matrix import Matrix
from dagefast.model.model import FitInputs

_MAX_ROWS_FOR_NAMES = 5000  # evenly spaced, among which the rows most like a name are chosen
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")

_NEGATIVES_STREAM, _GUESSES_STREAM = 3, 8  # with the fit's seed, they seed the draws of rows
_MIN_NEGATIVES, _MAX_NEGATIVES, _NEGATIVES_PER_LABEL = 150, 1000, 4  # and half the rows at most
_SPY_QUANTILE = 0.2  # of the held-out positives' scores, above which a negative is dropped
_MAX_POSITIVE_SHARE = 0.7
_VOTE_PRECISION = 0.75  # which no label can check there


@dataclass(frozen=True)
class WeakLabels:
    """The stand-ins, and what is guessed of all rows. By default there is nothing."""

    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    proba: Tensor | None = None  # (c, all rows) the source's own, which join the stack
    priors: np.ndarray | None = None  # (c,) the source's estimate, where the labels give none
    votes: np.ndarray | None = None  # (all rows, sources) the user's guesses, as class codes
    are_held_out: bool = False  # for the stacker, where the given labels cannot weigh learners


def from_class_names(data: Encoded, given: LabeledSet, settings: Settings) -> WeakLabels:
    """Guess the rows that are most like a class's name, until the class has labels of its own.

    This is dataless classification (Chang, Ratinov, Roth and Srikumar, 2008): a text model embeds
    the names as it does the rows.
    """
    assert settings.descriptions is not None
    recipe, c, device = settings.recipe, given.n_classes, given.indices.device
    texts = _centred_texts(data)
    scores = _name_vectors(data.encoder, settings.descriptions, device) @ texts.T
    scores *= recipe.name_logit_std / scores.std(correction=0).clamp(min=1e-12)
    priors = torch.tensor(np.full(c, 1 / c) if settings.priors is None else settings.priors).float()
    proba = balance(scores.softmax(0), priors, recipe.balance)
    wanted = (recipe.stand_in_rows - given.counts.cpu()).clamp(min=0)
    if not wanted.any():
        return WeakLabels(proba=proba.to(device))

    is_free = torch.ones(len(texts), dtype=torch.bool)
    is_free[[*given.indices.tolist(), *data.empty_texts]] = False
    free = is_free.nonzero()[:: 1 + len(texts) // max(_MAX_ROWS_FOR_NAMES, 10 * c), 0]
    if len(free) < int((given.counts == 0).sum()):
        raise InputError("there are more classes without a label than rows without one")
    own = proba[:, free]
    if len(free) > recipe.k:  # a row among others of its class is the surer choice
        graph = WeightedGraph.build(Matrix(texts[free], texts.shape[1]), recipe.k, recipe.affinity)
        around = graph.average(own.T.contiguous(), recipe.name_mu, 1e-3).T.clamp(min=1e-9)
        own = own * balance(around.contiguous(), priors, 1.0)
    places, classes = _take_in_turn(own.numpy(), wanted.numpy())
    return WeakLabels(free.numpy()[places], classes, proba.to(device))


def from_guesses(
    inputs: FitInputs, classes: np.ndarray, given: LabeledSet, wanted: int
) -> WeakLabels:
    """Let the rows on which most sources agree stand in, until a class has `wanted` labels."""
    assert inputs.guesses is not None
    counts, codes = given.counts.cpu().numpy(), given.codes(len(inputs.guesses.codes)).cpu().numpy()
    votes = inputs.guesses.trusted(classes, codes).votes(classes)
    votes[[*given.indices.tolist(), *inputs.unreadable_rows]] = UNLABELED
    rows, sources = np.nonzero(votes != UNLABELED)
    n_votes = np.bincount(votes[rows, sources], minlength=len(classes))
    if not n_votes[counts == 0].any():
        return WeakLabels()

    pairs = pd.DataFrame({"row": rows, "code": votes[rows, sources]})
    pairs = pairs.value_counts(sort=False).reset_index()
    pairs["share"] = pairs["count"] / (pairs.groupby("row")["count"].transform("sum") + 1)
    pairs = pairs.sample(frac=1, random_state=np.random.default_rng([inputs.seed, _GUESSES_STREAM]))
    best = pairs.sort_values("share", ascending=False, kind="stable").groupby("code").head(wanted)
    candidates, places = np.unique(best.row, return_inverse=True)
    scores = np.zeros((len(classes), len(candidates)))
    scores[best.code, places] = best.share
    needed = np.minimum((wanted - counts).clip(min=0), n_votes)
    if len(candidates) < np.sum((counts == 0) & (needed > 0)):
        raise InputError("there are more classes without a label than rows with a guess")
    places, taken = _take_in_turn(scores, needed)
    priors = (
        None if np.count_nonzero(counts) > 1 else (n_votes + 1) / (n_votes.sum() + len(classes))
    )
    return WeakLabels(candidates[places], taken, priors=priors)


def as_negatives(
    n_rows: int,
    given: LabeledSet,
    inputs: FitInputs,
    votes: np.ndarray | None,
    held_out_logits: Callable[[WeakLabels], Tensor],
) -> WeakLabels:
    """Guess rows of the second class, where all labels are of the first.

    This is the two-step method of Liu, Lee, Yu and Li (2002): random rows serve as negatives, and
    those that look positive when they are held out are dropped. `held_out_logits` makes that first
    fit, and returns them for the labels and the guesses, in the order of their rows. A row with a
    vote, which can only be for the positive class, is no negative, unless most rows have one.
    """
    positives, positive = given.indices.cpu().numpy(), int(given.classes[0])
    unlabeled = np.setdiff1d(np.arange(n_rows), [*positives, *inputs.unreadable_rows])
    if len(unlabeled) < 2:
        raise InputError("with labels of one class alone, most rows must be left without a label")
    voted = 0.0
    if votes is not None and (has_vote := (votes[unlabeled] == positive).any(axis=1)).mean() < 0.5:
        unlabeled, voted = unlabeled[~has_vote], has_vote.mean()
    count = np.clip(_NEGATIVES_PER_LABEL * len(given), _MIN_NEGATIVES, _MAX_NEGATIVES)
    count = min(count, len(unlabeled) // 2)
    rows = np.random.default_rng([inputs.seed, _NEGATIVES_STREAM]).permutation(unlabeled)[:count]
    classes = np.full_like(rows, 1 - positive)

    logits = held_out_logits(WeakLabels(rows, classes, are_held_out=True)).cpu().numpy()
    scores = np.zeros(n_rows)
    scores[np.union1d(positives, rows)] = logits[:, positive] - logits[:, 1 - positive]
    own, others = scores[positives], scores[rows]

    # Half of the hidden positives score above the labeled ones' median, and few other rows do.
    share = min((2 * np.sum(others > np.median(own)) + 1) / (count + 2), _MAX_POSITIVE_SHARE)
    if len(given) == 1:  # which cannot be held out
        share = 1 / (count + 2) ** 0.5
    n_dropped = min(np.sum(others > np.quantile(own, _SPY_QUANTILE)), round(1.3 * share * count))
    kept = np.argsort(others, kind="stable")[: max(count - n_dropped, 1)]
    share = min(share + _VOTE_PRECISION * voted * (1 - share), _MAX_POSITIVE_SHARE)
    priors = np.where(np.arange(2) == positive, share, 1 - share)
    return WeakLabels(rows[kept], classes[kept], priors=priors, are_held_out=True)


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
