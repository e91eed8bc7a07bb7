"""Each source's confusion matrix, after Dawid and Skene (1979), from labels and from agreement.

A guess g multiplies the odds of the class y by the likelihood ratio p(y | g) / p(y). In this form a
rule that names only one class is evidence too, and no guess is no evidence. The ratios' prior has
one parameter: a source knows a row's class with some probability, its *skill*, and otherwise
guesses blindly. The labels' counts then change that matrix, as far as they contradict it.

Unlabeled rows tell of the skill too, by how a source agrees with the other sources and with the
ensemble, which serves as one more annotator. All of this runs on the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.core.labeled import CrossValidation
from dagefast.core.labels import UNLABELED
from dagefast.matrix import thinned

_SKILLS = torch.linspace(0, 1, 21)
_USELESS = 0.15  # the prior probability of no skill. The rest is about Beta(3, 2).
_SKILL_PRIOR = F.normalize(_SKILLS**2 * (1.02 - _SKILLS), p=1, dim=0) * (1 - _USELESS)
_SKILL_PRIOR[0] = _USELESS
_MAX_RELIABILITY = 0.99
# For how many labels of one guess the one-parameter prior may count.
_STRENGTHS = torch.tensor([2.0, 8, 32, 128, 512])
# Factors on the ensemble's logits. Their prior is wide, since a stack of few labels is too sure.
_SCALES = torch.tensor([0.01, 0.06, 0.12, 0.18, 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2])
_LOG_SCALE_PRIOR = (-((_SCALES.log() + 0.5) ** 2) / 2).clamp(min=-2)
# Agreement overrates a source that errs where the others do. So all unlabeled rows together count
# for few labels in favour of a skill, or thrice as many without labels, and for many against one.
_ROWS_IN_FAVOUR, _ROWS_AGAINST = 30, 1000
_ROUNDS = 2
_MAX_ROWS = 2000  # that have a guess


class LabelModel(NamedTuple):
    """One model for each fit of a cross-validation."""

    tables: Tensor  # (sources, c + 1, fits, c) log likelihood ratios by guess; the last are zero
    priors: Tensor  # (c,) the classes' proportions to which they refer
    scale: float  # the factor on the ensemble's logits that suits the labels and the guesses


def fit_label_model(
    votes: Tensor,
    logits: Tensor,
    label_votes: Tensor,
    oof_logits: Tensor,
    validation: CrossValidation,
) -> LabelModel:
    """Take unlabeled rows' votes, (rows, sources), and logits, (rows, c); and then the labels'."""
    n_guessed = int((votes != UNLABELED).any(1).sum())
    some = thinned(len(votes), _MAX_ROWS * len(votes) // max(n_guessed, 1))
    votes, logits = votes[some], logits[some]
    priors = _smoothed(validation.counts[0], logits.softmax(1).mean(0).clamp(min=1e-6))
    pairs = zip(votes.T, label_votes.T, strict=True)
    sources = [_Source(on_rows, on_labels, validation, priors) for on_rows, on_labels in pairs]

    ratios, scale = _beside_ensemble(sources, logits, oof_logits, validation)
    copying = _copying(sources, ratios, votes)
    discounts = copying.sum(1).reciprocal()  # a source that is given twice counts half each time
    voting = [i for i, each in enumerate(sources) if len(each.rows)]
    if len(voting) > 1:  # in turns, each beside all others too, as far as it is no copy of theirs
        evidence = torch.stack(list(map(_log_ratios_of_rows, ratios, votes.T)))
        for i in voting * _ROUNDS:
            others = scale * logits + torch.tensordot(discounts * (1 - copying[i]), evidence, 1)
            ratios[i] = sources[i].ratios(sources[i].by_agreement(others.softmax(1)))
            evidence[i] = _log_ratios_of_rows(ratios[i], votes[:, i])
    tables = torch.stack(ratios).log_().mul_(discounts[:, None, None, None])
    return LabelModel(F.pad(tables, (0, 0, 0, 0, 0, 1)), priors, scale)


class _Source:
    """One source's votes on the labeled rows and on some others."""

    def __init__(
        self, on_rows: Tensor, on_labels: Tensor, validation: CrossValidation, priors: Tensor
    ) -> None:
        c, has_vote = len(priors), on_labels != UNLABELED
        self.rows = (on_rows != UNLABELED).nonzero()[:, 0]
        self.votes, self.priors, self.validation = on_rows[self.rows], priors, validation
        self.label_votes, self.classes = on_labels[has_vote], validation.labeled.classes[has_vote]
        self.trains = validation.trains[:, has_vote].float()

        # A class that is guessed more often than it occurs must be guessed blindly more often.
        shares = F.normalize(self.votes.bincount(minlength=c).float(), p=1, dim=0)
        self.shares = _smoothed(self.label_votes.bincount(minlength=c), shares)
        is_named, skills = self.shares > 0, _SKILLS[:, None]
        rarities = (priors / self.shares / priors[is_named].sum()).where(is_named, 1)
        # (skills, c): p(y | g) is the prior, moved by this fraction towards y = g.
        self.reliability = _MAX_RELIABILITY * (skills * rarities).minimum(skills.sqrt())

        gains = (self.classes == self.label_votes) / priors[self.label_votes] - 1
        by_label = (self.reliability[:, self.label_votes] * gains).log1p()
        self.by_labels = _SKILL_PRIOR.log() + self.trains @ by_label.T  # (fits, skills)

    def by_agreement(self, proba: Tensor) -> Tensor:
        """Return the log likelihood, (..., skills), given others' probabilities, (..., rows, c)."""
        usual = proba.mean(-2)[..., self.votes].clamp(min=1e-12)
        gains = proba[..., self.rows, self.votes] / usual - 1
        total = (self.reliability[:, self.votes] * gains[..., None, :]).log1p_().sum(-1)
        in_favour = total.cummax(-1).values
        worth = _ROWS_IN_FAVOUR * (1 + 2 / (1 + len(self.validation.labeled) / 3))
        weights = [min(rows / max(len(self.rows), 1), 1) for rows in (worth, _ROWS_AGAINST)]
        return weights[0] * in_favour + weights[1] * (total - in_favour)

    def ratios(self, by_agreement: Tensor) -> Tensor:
        """Return the likelihood ratios, (guesses, fits, classes)."""
        c, priors, votes, classes = len(self.priors), self.priors, self.label_votes, self.classes
        reliability = (self.by_labels + by_agreement).softmax(1) @ self.reliability
        expected = priors + reliability.T[..., None] * (torch.eye(c)[:, None] - priors)  # p(y | g)
        counts = torch.zeros(c * c, len(self.trains))
        counts = counts.index_add_(0, votes * c + classes, self.trains.T).view(c, c, -1).mT
        totals = counts.sum(2, keepdim=True)

        # Weigh the strengths by how well each predicts one label from the others.
        same = counts[votes, 0, classes] - 1 + _STRENGTHS[:, None] * expected[votes, 0, classes]
        likelihood = (same / (totals[votes, 0, 0] - 1 + _STRENGTHS[:, None])).log().sum(1)
        strength = (likelihood.softmax(0) @ _STRENGTHS.log()).exp()

        by_chance = totals * F.normalize(self.validation.counts, p=1)
        return (counts + strength * expected) / (by_chance + strength * priors)


def _beside_ensemble(
    sources: list[_Source], logits: Tensor, oof_logits: Tensor, validation: CrossValidation
) -> tuple[list[Tensor], float]:
    """Return each source's ratios and the ensemble's scale, from their joint posterior."""
    is_tested, scales = validation.fit_of_label > 0, _SCALES[:, None, None]
    classes = validation.labeled.classes[is_tested]
    tested = (scales * oof_logits[is_tested]).log_softmax(2)[:, torch.arange(len(classes)), classes]
    scaled = (scales * logits.T).softmax(1).mT
    agreements = torch.stack([each.by_agreement(scaled) for each in sources])
    by_labels = torch.stack([each.by_labels[0] for each in sources])
    marginals = (agreements + by_labels[:, None]).logsumexp(2)  # (sources, scales)
    posterior = (_LOG_SCALE_PRIOR + tested.sum(1) + marginals.sum(0)).log_softmax(0)
    by_skill = (agreements + (posterior - marginals)[..., None]).logsumexp(1)
    ratios = [each.ratios(own) for each, own in zip(sources, by_skill, strict=True)]
    return ratios, float((posterior.exp() @ _SCALES.log()).exp())


def _copying(sources: list[_Source], ratios: list[Tensor], votes: Tensor) -> Tensor:
    """Return the fraction of each source's votes that repeat each other's, (sources, sources).

    That is their agreement beyond what independent errors would give, as in Cohen's kappa.
    """
    first = torch.stack([each[:, 0] for each in ratios])  # (sources, g, y)
    shares = torch.stack([each.shares for each in sources])
    confusions = F.normalize(shares[..., None] * first, p=1, dim=1)  # p(g | y)
    posteriors = F.normalize(first * sources[0].priors, p=1, dim=2)  # p(y | g)
    copying = torch.eye(len(sources))
    for out, each, posterior in zip(copying, sources, posteriors, strict=True):
        theirs = votes[each.rows]
        both = theirs != UNLABELED
        expected = ((confusions * posterior).sum(2).T[each.votes] * both).sum(0)
        excess = (theirs == each.votes[:, None]).sum(0) - expected
        overlap = both.sum(0) / max(len(theirs), 1)
        out[:] = overlap * (excess / (both.sum(0) - expected + 1)).clamp(min=0)
    return copying.fill_diagonal_(1)


def _smoothed(counts: Tensor, shares: Tensor) -> Tensor:
    """Return proportions from the counts, where the `shares` count for a few in each class."""
    return F.normalize(counts + (4 + 3 * len(counts)) * shares, p=1, dim=0)


def _log_ratios_of_rows(ratios: Tensor, votes: Tensor) -> Tensor:
    return F.pad(ratios[:, 0].log(), (0, 0, 0, 1))[votes]
