"""Fits the coefficients of the prior weights to the true classes of cached draws."""

from collections import Counter
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from dagefast.auto.candidates import CANDIDATES
from dagefast.auto.prior_weights import Coefficients
from torch import Tensor
from torch.nn import functional as F

from bench.accuracy.cache import CachedDraw, Candidates

KEYS = [candidate.key for candidate in CANDIDATES if not candidate.needs_names]
_ROWS = 400  # of each draw
_RIVALS = 3  # the likeliest wrong classes of a row; the others hardly change its loss
_STEPS = 80
_SHARPNESS = 10  # of the sigmoid that stands for an error, on logits of size 1
# Ridge penalties: on a candidate's constant, on its other coefficients, and on the shared one.
# Weaker ones did worse on the data sets that were left out.
_PENALTIES = 2e-4, 5e-4, 1e-4


class Examples(NamedTuple):
    """Some unlabeled rows of each draw, without and with a learned graph where it has one."""

    gaps: Tensor  # (draws, candidates, rivals x rows) a rival's logit less the true class's
    share_gaps: Tensor  # (draws, rivals, rows) the same for the logarithms of the classes' shares
    is_rival: Tensor  # (draws, rivals, rows) false where there are fewer classes or rows
    data: Tensor  # (draws, properties)
    disagreement: Tensor  # (draws, candidates)
    offsets: Tensor  # (draws, candidates) on the logarithm of the weight; -inf: not fitted
    weights: Tensor  # (draws,)
    data_sets: np.ndarray  # (draws,)

    @classmethod
    def from_draws(cls, draws: Sequence[CachedDraw]) -> "Examples":
        """Weight a draw by the inverse square root of its kind's draws, lest tables rule."""
        sizes = Counter(draw.task.kind for draw in draws)
        pairs = [(draw, own) for draw in draws for own in (draw.quick, draw.learned) if own]
        weights = torch.tensor([sizes[draw.task.kind] ** -0.5 for draw, _ in pairs])
        parts = map(torch.stack, zip(*starmap(_example, pairs), strict=True))
        return cls(*parts, weights, np.array([draw.task.name for draw, _ in pairs]))

    def without(self, data_set: str) -> "Examples":
        """Return the draws of all other data sets."""
        return Examples(*(part[self.data_sets != data_set] for part in self))


def _example(draw: CachedDraw, own: Candidates) -> tuple[Tensor, ...]:
    is_used = draw.truth >= 0
    is_used[draw.validation.labeled.indices] = False
    rows = is_used.nonzero()[:_ROWS, 0]
    logits, truth = own.logits[..., rows].float(), draw.truth[rows][None]
    wrong = logits.mean(0).scatter(0, truth, -torch.inf)
    rivals = wrong.topk(min(_RIVALS, len(wrong) - 1), dim=0).indices
    log_shares = draw.truth[draw.truth >= 0].bincount().log()
    numbers, padding = torch.arange(len(rows)), (0, _ROWS - len(rows), 0, _RIVALS - len(rivals))
    places = [KEYS.index(key) for key in own.keys]

    gaps = torch.zeros(len(KEYS), _RIVALS, _ROWS)
    gaps[places] = F.pad(logits[:, rivals, numbers] - logits[:, truth, numbers], padding)
    disagreement = torch.zeros(len(KEYS))
    disagreement[places] = own.labeling[:, 0]
    offsets = torch.full((len(KEYS),), -torch.inf)
    offsets[places] = -own.labeling[:, -1]
    return (
        gaps.flatten(1),
        F.pad(log_shares[rivals] - log_shares[truth], padding),
        F.pad(torch.ones_like(rivals, dtype=torch.bool), padding),
        torch.tensor(own.data),
        disagreement,
        offsets,
    )


def fit_coefficients(examples: Examples) -> Coefficients:
    """Minimise a smooth error rate of the prior weights alone, as if no label were held out.

    The classes' true shares enter with a coefficient of their own, so that no candidate is
    rewarded for its bias towards large classes: the stacking sets those shares afterwards.
    """
    of_data = torch.zeros(len(KEYS), examples.data.shape[1], requires_grad=True)
    of_disagreement = torch.zeros((), requires_grad=True)
    of_shares = torch.zeros((), requires_grad=True)
    is_row = examples.is_rival[:, 0].float()
    row_weights = is_row * (examples.weights / examples.weights.sum() / is_row.sum(1))[:, None]
    absent = torch.zeros(examples.is_rival.shape).masked_fill(~examples.is_rival, -1e4)
    optimizer = torch.optim.LBFGS(
        [of_data, of_disagreement, of_shares], max_iter=_STEPS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        logs = (
            examples.data @ of_data.T + examples.disagreement * of_disagreement + examples.offsets
        )
        gaps = (logs.softmax(1)[:, None] @ examples.gaps).view_as(absent)
        gaps = _SHARPNESS * (gaps + of_shares * examples.share_gaps) + absent
        errors = gaps.amax(1).sigmoid()
        parts = of_data[:, 0], of_data[:, 1:], of_disagreement
        ridge = sum(p * part.square().sum() for p, part in zip(_PENALTIES, parts, strict=True))
        total = (errors * row_weights).sum() + ridge
        total.backward()
        return total

    optimizer.step(loss)
    rounded = of_data.detach().double().round(decimals=2).tolist()
    return Coefficients(dict(zip(KEYS, rounded, strict=True)), round(of_disagreement.item(), 2))
