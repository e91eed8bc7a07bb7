"""DAGE as a base learner, on images or where the user asks for it."""

import torch
from torch import Tensor

from dagefast.auto.problem import Problem, Round, learner, require_rows
from dagefast.auto.stacking import Scores
from dagefast.core.context import FitContext
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet
from dagefast.dage.estimator import DAGE
from dagefast.dage.recipes import choose_recipe
from dagefast.encode.encoder import Encoded
from dagefast.model.predictors import (
    NetworkPredictor,
)


def _is_wanted(problem: Problem) -> bool:
    """By default: if there is time, and images whose structure no other learner can use."""
    if problem.settings.network is not None:
        return problem.settings.network
    x, recipe = problem.data and problem.data.x, problem.recipe
    return (
        isinstance(x, Tensor)
        and len(x) >= recipe.network_min_images
        and min(x.shape[1:3]) >= recipe.network_min_image_side
        and problem.context.seconds_left >= recipe.network_min_seconds
    )


@learner(applies=_is_wanted, round=Round.LAST, cost=50, reaches_all=True)
def dage(problem: Problem) -> list[Scores]:
    """Train the networks, or take an earlier fit's. Only labels that one has not seen test it."""
    data = require_rows(problem.data, "trains a network")
    if "networks" not in problem.kept:
        problem.kept["networks"] = _train_by_fold(problem, data)
    model, proba, by_fold = problem.kept["networks"]
    labeled, folds = problem.validation.labeled, problem.validation.folds
    folds = folds.where(torch.isin(folds, folds.new_tensor([*by_fold])), NO_FOLD)
    validation = CrossValidation.from_folds(labeled, folds)
    fits = torch.stack([proba, *(by_fold[fold] for fold in validation.fold_of_fit[1:])])
    held_out, factors = validation.held_out(fits), torch.ones_like(fits[..., :1])
    predictor, prior = NetworkPredictor(model), problem.recipe.network_prior
    return [Scores.from_proba("DAGE", predictor, proba, held_out, factors, validation, prior)]


def _train_by_fold(problem: Problem, data: Encoded) -> tuple[DAGE, Tensor, dict[int, Tensor]]:
    """Train without each fold, and then on all labels, in equal parts of the time.

    Where training is slow, the network trains once, without the last fold, and is kept so. Return
    it with its probabilities, (c, rows), and with those without each fold.
    """
    validation, by_fold = problem.validation, {}
    is_slow = data.x.ndim > 2 or len(data) > problem.recipe.network_max_rows_for_folds
    fits = [len(validation) - 1] if is_slow else [*range(1, len(validation)), 0]
    for done, fit in enumerate(fits):
        context = problem.context.turn(done, len(fits))
        model = _train(problem, data, validation.training_set(fit), context)
        proba = torch.from_numpy(model.label_distributions_.T).to(problem.priors).contiguous()
        if fit:
            by_fold[validation.fold_of_fit[fit]] = proba
    return model, proba, by_fold


def _train(problem: Problem, data: Encoded, labeled: LabeledSet, context: FitContext) -> DAGE:
    model = DAGE(
        compare=False,
        priors=problem.settings.priors,
        time_limit=max(context.seconds_left, 1e-3) if context.has_deadline else None,
        n_jobs=problem.settings.n_jobs,
        device=problem.priors.device,
        random_state=problem.inputs.seed,
    )
    if isinstance(data.x, Tensor):  # the limit may shorten this run, and does not lengthen it
        recipe = choose_recipe(model.get_params(), "images", len(data), len(labeled))
        model.set_params(steps=recipe.n_steps)
    y, edges = labeled.codes(len(data)).cpu(), problem.inputs.edges
    return model.fit(data, y, edges, progress=lambda *done: context.progress(*done[:2]))
