"""From logits to labels: temperature scaling (Guo et al., 2017), and one class's threshold."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dagefast.diagnostics.novelty import NOVELTY_THRESHOLD
from dagefast.graph.classifier import GUESS_WEIGHT
from dagefast.matrix import row_blocks, thinned
from dagefast.ops.devices import on_host_if_small
from dagefast.store.schema import stored

# The prior on the logarithm of the inverse temperature is Student's t. It is narrow, because the
# stacking weights have already been fitted by likelihood, with heavy tails for when they are off.
_PRIOR_MEAN = 0.1
_PRIOR_SCALE = 0.3
_PRIOR_DEGREES_OF_FREEDOM = 4
_LOG_GRID = (-5, 2.5, 76)  # from, to, and the number of points
# Rates of label noise, and the prior probability of each: most labels are nearly clean.
_NOISE_RATES = (0.004, 0.03, 0.1, 0.25, 0.5)
_NOISE_PRIOR = (0.6, 0.28, 0.08, 0.03, 0.01)
_MAX_LOGITS = 2**18  # two parameters need no more
_BLOCK_VALUES = 2**18

# No label speaks for a novel row, so its probabilities are mixed with uniform ones. They keep this
# weight at the threshold, lose this much per unit of novelty, and keep enough to rank the classes.
WEIGHT_AT_THRESHOLD = 0.7
_WEIGHT_PER_NOVELTY = 1.8
MIN_WEIGHT = 0.1
# What the calibrated probabilities count for beside the held-out labels of the class.
_PRIOR_LABELS = 3


@stored
@dataclass(frozen=True)
class TemperatureScaling:
    """``(1 - label_noise) softmax(inverse_temperature (logits + offsets)) + label_noise / c``."""

    offsets: Tensor  # (c,) float64: they draw the classes' proportions to the priors
    inverse_temperature: float = 1.0
    label_noise: float = 0.0

    @classmethod
    def fit(
        cls, offsets: Tensor, oof_logits: Tensor, classes: Tensor, weights: Tensor
    ) -> "TemperatureScaling":
        """Take both parameters' posterior means, given which out-of-fold predictions are right.

        `weights` says what each label counts for. With few labels, the prior decides.
        """
        some = thinned(len(classes), _MAX_LOGITS // len(offsets))
        logits, classes, weights = on_host_if_small(
            oof_logits[some] + offsets, classes[some], weights[some]
        )
        logs = torch.linspace(*_LOG_GRID).to(logits)
        noises = logits.new_tensor(_NOISE_RATES)
        confidence = _confidence(logits, logs.exp())
        confidence = confidence * (1 - noises[:, None, None]) + noises[:, None, None] / len(offsets)
        is_right = logits.argmax(1) == classes
        log_likelihood = confidence.where(is_right, 1 - confidence).log() @ weights

        freedom = _PRIOR_DEGREES_OF_FREEDOM
        squares = ((logs - _PRIOR_MEAN) / _PRIOR_SCALE).square()
        log_prior = -(freedom + 1) / 2 * (squares / freedom).log1p()
        log_prior = log_prior + logits.new_tensor(_NOISE_PRIOR).log()[:, None]  # (noises, logs)
        posterior = (log_likelihood + log_prior).flatten().softmax(0).view(log_prior.shape)
        return cls(
            offsets,
            inverse_temperature=float((posterior.sum(0) @ logs).exp()),
            label_noise=float(posterior.sum(1) @ noises),
        )

    def __call__(
        self, logits: Tensor, novelty: Tensor | None = None, base_rates: Tensor | None = None
    ) -> Tensor:
        """Return float64 probabilities. Novel rows' are nearer to `base_rates`, or to uniform."""
        proba = (logits + self.offsets).mul_(self.inverse_temperature).softmax(1)
        weight = proba.new_full((len(proba), 1), 1 - self.label_noise)
        if novelty is not None:
            weight = weight * novelty_weight(novelty)[:, None]
        if base_rates is not None:
            return proba.mul_(weight).add_((1 - weight) * base_rates)
        return proba.mul_(weight).add_((1 - weight) / proba.shape[1])


def novelty_weight(novelty: Tensor) -> Tensor:
    """Return the part of their probabilities that rows with these scores keep."""
    excess = novelty - NOVELTY_THRESHOLD
    return (WEIGHT_AT_THRESHOLD - _WEIGHT_PER_NOVELTY * excess).clamp(MIN_WEIGHT, 1)


def _confidence(logits: Tensor, inverse_temperatures: Tensor) -> Tensor:
    """Return the likeliest class's probability, (temperatures, labels), from logits (labels, c)."""
    gaps = (logits - logits.amax(1, keepdim=True)).T.float().contiguous()
    blocks = inverse_temperatures.float().split(1 + _BLOCK_VALUES // max(gaps.numel(), 1))
    sums = [(block[:, None, None] * gaps).clamp_(min=-60).exp_().sum(1) for block in blocks]
    return torch.cat(sums).to(logits.dtype).reciprocal()


@stored
@dataclass(frozen=True)
class Decision:
    """A row is of the `positive` class from this probability on, or else of the likeliest other."""

    positive: int
    threshold: float

    @classmethod
    def fit(
        cls, positive: int, proba: np.ndarray, held_out: np.ndarray, min_recall: float | None
    ) -> "Decision":
        """Maximise the expected F1 on some rows, or reach `min_recall` on average.

        `proba` has those rows' probabilities of the class, and `held_out` its labels' out of fold.
        """
        ordered = np.sort(proba)[::-1]
        found = ordered.cumsum()  # the true positives to expect among the first rows
        if min_recall is None:
            f1 = found / (np.arange(1, len(ordered) + 1) + found[-1])
            return cls(positive, float(ordered[f1.argmax()]))
        # A further positive is equally likely to fall into each gap between the held-out ones.
        # So this function of the threshold is the recall to expect (Vovk et al., 2005).
        m = len(held_out)
        knots = np.r_[min(ordered[-1], held_out.min(initial=1)), np.sort(held_out), 1]
        by_labels = np.interp(ordered, knots, np.linspace(1, 0, m + 2))
        recall = (m * by_labels + _PRIOR_LABELS * found / found[-1]) / (m + _PRIOR_LABELS)
        # Half a label to spare, since the folds' probabilities are not quite those of the whole
        # fit.
        reaches = np.flatnonzero(recall >= min_recall + min(0.5 / (m + 1), (1 - min_recall) / 3))
        return cls(positive, float(ordered[reaches[0]]) if len(reaches) else 0.0)


def decide(proba: np.ndarray, decision: Decision | None) -> np.ndarray:
    """Return each row's class code. A given label, whose probability is 1, is always kept."""
    if decision is None:
        return np.asarray(proba.argmax(axis=1))
    own, others = proba[:, decision.positive], np.delete(proba, decision.positive, axis=1).argmax(1)
    others += others >= decision.positive
    return np.where((own >= decision.threshold) & (own > 0), decision.positive, others)


@stored
@dataclass(frozen=True)
class PackedProbabilities:
    """Those of many rows, in two bytes each. To pack what was unpacked gives the same again."""

    logs: np.ndarray  # (n, c) float16: of the probabilities over their row's largest

    @classmethod
    def pack(cls, proba: np.ndarray) -> "PackedProbabilities":
        """Round each probability, by a part in a few hundred at the most."""
        logs = torch.empty(proba.shape, dtype=torch.float16)
        for span in row_blocks(*proba.shape):
            own = torch.from_numpy(proba[span]).double()
            logs[span] = (own / own.amax(1, keepdim=True)).log_().clamp_(min=-1000)
        return cls(logs.numpy())

    def unpacked(self) -> np.ndarray:
        """Return float32 probabilities."""
        proba = torch.empty(self.logs.shape, dtype=torch.float32)
        for span in row_blocks(len(proba), proba.shape[1]):
            own = torch.from_numpy(self.logs[span]).double().exp_()
            proba[span] = own.div_(own.sum(1, keepdim=True))
        return proba.numpy()

    @classmethod
    def from_fields(cls, fields: dict[str, Any], supplied: dict[str, Any]) -> np.ndarray:
        """`load` gives the probabilities back."""
        return cls(**fields).unpacked()


@dataclass(frozen=True)
class Prediction:
    """Class probabilities for some rows, and which of those rows not to trust."""

    proba: np.ndarray  # (n, c)
    unreached: np.ndarray  # (n,) whose probabilities are a guess
    novel: np.ndarray  # (n,) unlike any labeled class
    decision: Decision | None = None  # None: a row gets its likeliest class
    base_rates: np.ndarray | None = None  # (c,) of a row of which nothing is known; None: equal
    novelty: np.ndarray | None = None  # (n,) the scores behind `novel`, where they are at hand

    @property
    def codes(self) -> np.ndarray:
        """Each row's class code."""
        return decide(self.proba, self.decision)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each row's class."""
        return np.asarray(self.proba[np.arange(len(self.proba)), self.codes])

    @classmethod
    def from_proba(cls, proba: np.ndarray, unreached: Any = False, novel: Any = False) -> Self:
        """Take each flag as an array, or as one value for all rows."""
        return cls(proba, np.full(len(proba), unreached), np.full(len(proba), novel))

    def take(self, rows: Any) -> Self:
        """Return the prediction for some of the rows."""
        flags = {"unreached": self.unreached[rows], "novel": self.novel[rows]}
        return replace(self, proba=self.proba[rows], novelty=None, **flags)

    def runners_up(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes and probabilities, (n, count), of the likeliest other classes."""
        is_own = np.arange(self.proba.shape[1]) == self.codes[:, None]
        codes = np.argsort(-(self.proba + is_own), axis=1, kind="stable")[:, 1 : 1 + count]
        return codes, np.take_along_axis(self.proba, codes, axis=1)

    def doubt(self, rows: list[int] | slice) -> None:
        """Flag rows with a cell that could not be read, and draw them close to the base rates."""
        rates = 1 / self.proba.shape[1] if self.base_rates is None else self.base_rates
        self.proba[rows] = rates + GUESS_WEIGHT * (self.proba[rows] - rates)
        self.novel[rows] = True

    def blank_out(self, rows: list[int]) -> None:
        """Give rows that could not be read equal probabilities, and mark them as unreached."""
        self.proba[rows] = 1 / self.proba.shape[1]
        self.unreached[rows] = True
        self.novel[rows] = False
