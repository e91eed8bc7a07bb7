"""A user's own scikit-learn classifiers as base learners."""

from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from dagefast.auto.problem import Problem, Round, learner, require_rows
from dagefast.auto.stacking import Scores
from dagefast.encode.inputs import as_matrix
from dagefast.model.predictors import (
    UserPredictor,
    blaming_estimator,
)


@learner(applies=lambda problem: bool(problem.settings.estimators), round=Round.LAST)
def estimators(problem: Problem) -> list[Scores]:
    """Fit a copy of each to the labeled rows: without each fold, and then with all labels."""
    x = as_matrix(require_rows(problem.data, "has estimators of your own").x)
    validation, standardizer = problem.validation, problem.prepared.nodes.standardizer
    labeled, c, device = validation.labeled, len(problem.priors), problem.priors.device
    rows, classes = labeled.indices.cpu().numpy(), labeled.classes.cpu().numpy()
    trains, fit_of_label = validation.trains.cpu().numpy(), validation.fit_of_label.cpu().numpy()
    factors = problem.priors.new_ones(len(validation), c, 1)
    prior = problem.recipe.user_prior / len(problem.settings.estimators) ** 0.5
    found = []
    for name, template in problem.settings.estimators.items():
        oof_proba = torch.zeros(len(rows), c)
        for fit in reversed(range(len(validation))):
            with blaming_estimator(name):
                classifier = _seeded_copy(template, problem.inputs.seed)
                classifier.fit(standardizer.imputed(x[rows[trains[fit]]]), classes[trains[fit]])
            predictor = UserPredictor(name, classifier, c)
            if fit:
                tested = np.flatnonzero(fit_of_label == fit)
                oof_proba[tested] = predictor.predict_proba(x[rows[tested]], standardizer)
        proba, oof_proba = (
            predictor.predict_proba(x, standardizer).T.to(device),
            oof_proba.to(device),
        )
        found.append(
            Scores.from_proba(name, predictor, proba, oof_proba, factors, validation, prior)
        )
    return found


def _seeded_copy(template: Any, seed: int) -> Any:
    """Return an unfitted copy, with the fit's seed wherever the user has set none."""
    model = clone(template)
    settings = model.get_params().items()
    if unset := [key for key, value in settings if key.endswith("random_state") and value is None]:
        model.set_params(**dict.fromkeys(unset, seed % 2**31))
    return model
