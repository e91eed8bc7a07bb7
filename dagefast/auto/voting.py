"""How a fit uses its sources' guesses, which as class codes are called votes.

1. The label model turns the votes into evidence (`label_model`).
2. Regressions learn that evidence from the rows, and are stacked with the ensemble of the labels.
3. A row's own evidence is added to its calibrated probabilities, with a weight for each source.

The held-out labels set the weights of steps 2 and 3, and the guesses only set their priors.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dagefast.auto.label_model import LabelModel, fit_label_model
from dagefast.auto.learners.guessed import Targets, regressions
from dagefast.auto.problem import Problem
from dagefast.auto.stacking import Scores, stack
from dagefast.core.context import FitContext, thread_pool
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet
from dagefast.core.labels import UNLABELED
from dagefast.matrix import thinned
from dagefast.model.sources import Sources, total_evidence
from dagefast.ops.devices import CPU, moved_to
from dagefast.ops.kernels.stacking_weights import stacking_weights

_MIN_NODES = 8  # with guesses, for a regression
_MIN_RELIABILITY = 1e-3
_MIN_EVIDENCE = 0.15  # as a log likelihood ratio
_MAX_NODES_TO_COMPARE = 1000
_SHARES, _SIZES = torch.linspace(0, 0.95, 6), torch.tensor([1.0, 2, 4, 8])  # of mixed logits
_FIXED = 1000  # the strength of a weight's prior that no labels overturn


@dataclass(frozen=True)
class Voting:
    """The sources of one fit, on the host."""

    votes: np.ndarray  # (rows, sources)
    distinct: np.ndarray  # (sources,) the number of each among those that differ
    model: LabelModel  # of those
    prior_weight: float  # of a row's own evidence
    # These have a row for each label and stand-in, and hold 0 for one outside the sample.
    fit_of_label: Tensor  # the label model's fit that has not seen it
    oof_logits: Tensor  # (2, labels, c) of the nodes' stack, before and after step 2

    @property
    def is_skilled(self) -> np.ndarray:
        """Whether some guess of each source speaks clearly for its own class."""
        return (self.model.tables[:, :-1, 0].diagonal(0, 1, 2).amax(1) > _MIN_EVIDENCE).numpy()[
            self.distinct
        ]

    def held_out(self, labeled: LabeledSet, which: Tensor) -> Tensor:
        """Return each distinct source's evidence on some of the labels, (sources, those, c)."""
        rows, firsts = (
            labeled.indices[which].cpu().numpy(),
            np.unique(self.distinct, return_index=True)[1],
        )
        votes = torch.from_numpy(self.votes[rows][:, firsts]).long().T
        sources = torch.arange(len(votes))[:, None]
        return self.model.tables[sources, votes, self.fit_of_label[which.cpu()]]

    def unchecked_fraction(self, tested: np.ndarray, others: np.ndarray) -> float:
        """Return the part of the other rows' votes for which the tested rows have none."""
        ours, theirs = (
            (self.votes[rows] != UNLABELED).sum(axis=0) / max(len(rows), 1)
            for rows in (tested, others)
        )
        return float((theirs - ours).clip(min=0).sum() / max(theirs.sum(), 1e-12))

    def weigh(
        self, problem: Problem, folds: Tensor, oof_proba: Tensor, priors: Tensor
    ) -> tuple[Sources, Tensor]:
        """Return the sources, and the held-out labels' probabilities with their own evidence.

        `oof_proba` has those without it, for the problem's labels that have one of the `folds`.
        """
        assert problem.inputs.guesses is not None
        recipe, tables = problem.recipe, self.model.tables[:, :, 0]
        labeled, folds, oof_proba, log_priors = moved_to(
            CPU, (problem.validation.labeled, folds, oof_proba, priors.log().float())
        )
        is_held_out = folds != NO_FOLD
        evidence = self.held_out(labeled, is_held_out)
        # Labels calibrate the ensemble. While they are few, the guesses do.
        scale = min(self.model.scale, 1) ** (
            recipe.few_labels / (recipe.few_labels + len(oof_proba))
        )
        weights = torch.tensor([1, scale, *[self.prior_weight] * len(tables)])
        if (has_vote := evidence.any(2).any(0)).any():
            base = log_priors.expand_as(oof_proba)
            parts = torch.cat([torch.stack([base, oof_proba.log().float() - base]), evidence])
            tested = CrossValidation.from_folds(labeled.take(is_held_out), folds[is_held_out])
            strengths = [_FIXED, recipe.ensemble_strength, *[recipe.prior_strength] * len(tables)]
            weights, logits = _cross_fit(
                parts[:, has_vote], tested.take(has_vote), weights, torch.tensor(strengths)
            )
            oof_proba = oof_proba.index_put((has_vote,), logits.softmax(1).to(oof_proba))
        copies = np.bincount(self.distinct).astype(np.float32)[:, None, None]
        return Sources(
            problem.inputs.guesses.sources,
            ((tables * weights[2:, None, None]).numpy() / copies)[self.distinct],
            float(weights[1]),
            ((weights[0] - weights[1]) * log_priors).numpy(),
        ), oof_proba


def learn_from_votes(
    problem: Problem, unaided: Scores, labeled: LabeledSet, is_given: Tensor, is_sampled: Tensor
) -> tuple[Scores, Voting]:
    """Take steps 1 and 2, from the stack on the nodes. `labeled` has the labels on the rows."""
    assert problem.weak.votes is not None
    number_of, recipe = dict[bytes, int](), problem.recipe
    distinct = np.array(
        [number_of.setdefault(v.tobytes(), len(number_of)) for v in problem.weak.votes.T]
    )
    votes = problem.weak.votes[:, np.unique(distinct, return_index=True)[1]]
    is_used = is_given[is_sampled] | problem.weak.are_held_out
    is_used &= len(problem.validation.labeled.classes[is_used].unique()) > 1  # or they tell nothing
    n_labels = int(is_used.sum())
    fit = partial(_fit_on_sample, problem, votes, labeled.indices[is_sampled], is_used)
    # Without a label, that stack knows only the rows that stand in for them.
    model = fit(unaided if n_labels else replace(unaided, logits=0 * unaided.logits))

    aided, prior_weight = unaided, 1.0
    if (targets := _targets(problem, votes, model)) is not None:
        tasks = [partial(each, problem, targets) for each in regressions(problem)]
        context = FitContext(problem.context.workers)
        with thread_pool(context, problem.priors.device) as parallel_map:
            found = list(parallel_map(operator.call, tasks))
        odds, prior_weight = _prior_weights(problem, targets, unaided, found, is_used)
        if odds:
            found = [replace(each, prior=odds / len(found)) for each in found]
            on_nodes = problem.validation.labeled
            aided = stack([unaided, *found], on_nodes, unaided.size, recipe.prior_strength)
            model = fit(aided) if n_labels < recipe.few_labels else model

    is_sampled, fit_of_label = is_sampled.cpu(), torch.zeros(len(labeled), dtype=torch.int64)
    oof_logits = torch.zeros(2, len(labeled), labeled.n_classes)
    fit_of_label[is_sampled] = problem.validation.fit_of_label.cpu()
    oof_logits[:, is_sampled] = torch.stack([unaided.oof_logits, aided.oof_logits]).cpu()
    return aided, Voting(
        problem.weak.votes, distinct, model, prior_weight, fit_of_label, oof_logits
    )


def _fit_on_sample(
    problem: Problem, votes: np.ndarray, label_rows: Tensor, is_used: Tensor, stacked: Scores
) -> LabelModel:
    nodes, all_votes = problem.prepared.nodes, torch.from_numpy(votes)
    is_free = ~torch.isin(nodes.sample_rows, label_rows)
    is_free |= ~is_free.any()
    return fit_label_model(
        all_votes[nodes.sample_rows[is_free].cpu()].long(),
        stacked.logits.T[nodes.sample_nodes[is_free]].cpu(),
        all_votes[label_rows[is_used].cpu()].long(),
        stacked.oof_logits[is_used].cpu(),
        moved_to(CPU, problem.validation.take(is_used)),
    )


def _targets(problem: Problem, votes: np.ndarray, model: LabelModel) -> Targets | None:
    """Average the probabilities of each node's rows, unless there is next to nothing to learn."""
    rows, nodes = moved_to(
        CPU, (problem.prepared.nodes.sample_rows, problem.prepared.nodes.sample_nodes)
    )
    own = torch.from_numpy(votes)[rows]
    is_guessed = (own != UNLABELED).any(1)
    guessed, node_of_row, counts = nodes[is_guessed].unique(return_inverse=True, return_counts=True)
    if len(guessed) < _MIN_NODES:
        return None
    by_row = total_evidence(model.tables, own[is_guessed]).add_(model.priors.log()).softmax(2)
    sums = by_row.new_zeros(len(guessed), *by_row.shape[1:]).index_add_(0, node_of_row, by_row)
    values = sums.div_(counts[:, None, None]).sub_(model.priors).flatten(1)
    targets = Targets(guessed, values, model.priors)
    is_useful = targets.reliability > _MIN_RELIABILITY
    return moved_to(problem.priors.device, targets) if is_useful else None


def _prior_weights(
    problem: Problem, targets: Targets, unaided: Scores, found: list[Scores], is_used: Tensor
) -> tuple[float, float]:
    """Return the regressions' prior odds against the stack, and the weight of own evidence.

    Guesses that are easier to predict than their reliability allows have *systematic* errors, as
    those of rules and of other models do. The regressions copy such errors, and a row's own guess
    then tells little that its features have not.
    """
    recipe, c, n_labels = problem.recipe, len(targets.priors), int(is_used.sum())
    predictable = max(_explained_variance(each, targets) for each in found)
    worth = min(targets.reliability, predictable) * len(targets.nodes) / (n_labels + c)

    # Agreement overrates the reliability, the more so the fewer labels have a guess.
    n_checked = int(torch.isin(problem.validation.labeled.indices[is_used], targets.nodes).sum())
    (poor, perfect), reliability = recipe.explained_by_classes, targets.reliability
    allowed = reliability * (poor + (perfect - poor) * reliability**3 - 3 / (10 + n_checked))
    systematic = max(predictable - allowed, 0) / (1 - allowed)
    # With few labels a class, nothing better than the guesses is known.
    of_odds, of_own = (
        max(1 - slope * systematic, recipe.least_guess_weight) ** (n_labels / (n_labels + 2 * c))
        for slope in recipe.systematic_slopes
    )
    if worth < recipe.min_guess_worth:
        return 0, of_own
    share = _best_share(targets, unaided, found)
    odds = min(share / (1 - share), recipe.max_odds_per_worth * worth)
    return of_odds * odds**of_odds + 1e-3, of_own


def _explained_variance(scores: Scores, targets: Targets) -> float:
    """Return the squared correlation of a regression's probabilities with the targets."""
    proba = (scores.logits[:, targets.nodes] / scores.members[0].weight).softmax(0).T
    ours, theirs = proba - proba.mean(0), targets.first - targets.first.mean(0)
    products = ours.square().sum() * theirs.square().sum()
    return float((ours * theirs).sum().clamp(min=0).square() / (products + 1e-12))


def _best_share(targets: Targets, unaided: Scores, found: list[Scores]) -> float:
    """Return the regressions' part in the mix with the stack that best predicts the guesses."""
    some = thinned(len(targets.nodes), _MAX_NODES_TO_COMPARE)
    nodes, shares = targets.nodes[some], _SHARES.to(unaided.logits)
    ours = torch.stack([each.logits[:, nodes] for each in found]).mean(0)
    mixed = (unaided.logits[:, nodes] / unaided.size).lerp(ours, shares[:, None, None])
    proba = (_SIZES.to(mixed)[:, None, None, None] * mixed).softmax(2)
    ratios = (targets.first[some] / targets.priors + 1).clamp(min=1e-12).T
    likelihood = ((proba * ratios).sum(2) / (proba.mean(3) @ ratios)).log().sum(2)
    tempered = likelihood * min(300 / len(nodes), 1)  # the guesses' errors are not independent
    return float(tempered.flatten().softmax(0).view_as(tempered).sum(0) @ shares)


def _cross_fit(
    logits: Tensor, validation: CrossValidation, prior: Tensor, strengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Do as `cross_fit_weights`, but with each label alike, and a strength for each weight.

    The kernel has one penalty, which holds a weight the firmer, the smaller its logits are.
    """
    classes, scaled = validation.labeled.classes, logits / strengths[:, None, None]
    gaps = (scaled.mT - scaled[:, None, torch.arange(len(classes)), classes]).contiguous()
    is_in_fit = (validation.trains & validation.labeled.group_subsample).float()
    weights = stacking_weights(gaps, is_in_fit, prior * strengths, 1.0) / strengths
    return weights[0], (weights[validation.fit_of_label].T[..., None] * logits).sum(0)
