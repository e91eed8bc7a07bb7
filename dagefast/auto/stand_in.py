"""After a fit on a sample, a network learns the ensemble's logits, to give them for all rows.

The ensemble itself would search the nodes in each view for each row, at many times the cost.
"""

from dataclasses import replace

import numpy as np
import torch

from dagefast.auto.mlp import BATCH_ROWS, initial_layers, trained
from dagefast.auto.problem import Problem
from dagefast.auto.student_inputs import StudentLayout
from dagefast.encode.inputs import as_matrix
from dagefast.matrix import Matrix
from dagefast.model.ensemble import Ensemble, RawPrediction, proba_of_logits
from dagefast.model.inputs import StudentInputs
from dagefast.model.predictors import StandIn, StandInPredictor

_STREAM = 4  # with the fit's seed
# Beside the nodes, the ensemble labels so many rows, or as many as have so many values.
_MAX_ROWS, _MAX_VALUES = 30_000, 2_500_000
_MADE_UP = 0.3  # of those: near the nodes and far from them, which teaches the novelty
_WIDTHS = 128, 128
_MAX_STEPS, _MIN_STEPS, _INPUTS_AT_MOST_STEPS = 1500, 500, 250


def with_stand_in(
    ensemble: Ensemble, on_nodes: RawPrediction, problem: Problem, inputs: StudentInputs | None
) -> Ensemble:
    """Replace the members' predictors. `inputs` are an earlier fit's, whose graph is kept."""
    assert problem.data is not None
    rng, x = np.random.default_rng([problem.inputs.seed, _STREAM]), as_matrix(problem.data.x)
    layout = StudentLayout.of(ensemble.views, problem.data.encoder)
    layout = replace(layout, inputs=inputs or layout.inputs)
    values = problem.prepared.nodes.rows.values.numel() / len(on_nodes.logits)
    count = int(min(_MAX_ROWS, _MAX_VALUES / max(values, 1), 2 * x.shape[0]))

    others = np.setdiff1d(np.arange(x.shape[0]), problem.prepared.nodes.sample_rows.cpu().numpy())
    real = x[np.sort(rng.choice(others, min(int((1 - _MADE_UP) * count), len(others)), False))]
    synthesize = layout.synthesizer(on_nodes.logits.argmax(1).cpu().numpy())
    made_up = layout.encoded(synthesize(1 + int(_MADE_UP * count), rng)[0])
    taught = [on_nodes, *(ensemble.predict_rows(each, torch.float32) for each in (real, made_up))]
    blocks = [layout.network_inputs(each) for each in (layout.rows, real, made_up)]

    logits, novelty = torch.cat([t.logits for t in taught]), torch.cat([t.novelty for t in taught])
    examples = Matrix.stack(blocks, len(logits))
    assert examples is not None
    examples, weight = examples.to(logits.device), sum(each.weight for each in ensemble.members)
    targets = StandIn.targets(proba_of_logits(logits / weight), novelty)
    steps = _MAX_STEPS * _INPUTS_AT_MOST_STEPS // examples.n_features
    batches = rng.integers(len(examples), size=(np.clip(steps, _MIN_STEPS, _MAX_STEPS), BATCH_ROWS))
    layers = initial_layers(examples, (*_WIDTHS, targets.shape[1]), rng)
    stand_in = StandIn(
        layout.inputs, trained(layers, examples, targets, batches), layout.usual_length
    )
    members = [
        replace(
            each, predictor=StandInPredictor(), class_factors=torch.ones_like(each.class_factors)
        )
        for each in ensemble.members
    ]
    return replace(ensemble, members=members, stand_in=stand_in)
