"""A base learner's input and its raw fits, outside a fit of AutoLabeler."""

from dataclasses import replace
from unittest.mock import patch

import torch

from dagefast.auto.problem import Problem
from dagefast.auto.settings import Recipe, Settings
from dagefast.auto.weak_labels import WeakLabels
from dagefast.core.context import FitContext

RECIPE = Recipe()


def problem_of(model, validation, priors):
    """Pose other labels on the rows that a fitted model has prepared."""
    rows = model._rows
    settings = Settings(None, None, None, None, "exact", False, {}, 1, RECIPE)
    priors = torch.as_tensor(priors).float()
    inputs = replace(rows.inputs, seed=0)
    return Problem(
        rows.data, inputs, rows.prepared, settings, validation, priors, WeakLabels(), FitContext(1)
    )


def fits_of(learner, problem):
    """Return a learner's unscaled probabilities, (fits, c, nodes), and its predictor."""
    with patch.object(Problem, "scores", autospec=True) as scores:
        learner.fit(replace(problem, cache={}))
    return scores.call_args.args[2:4]
