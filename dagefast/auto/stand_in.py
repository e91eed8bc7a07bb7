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
from dagefast.model.predictors import StandIn, StandInPredictor

_STREAM = 4  # with the fit's seed
# The ensemble's time for a row is about that of so many values, and of the row's own.
_FIXED_VALUES = 50
_AFFORDED_VALUES = 6_000_000  # up to here it takes less time than training a network
# Beside the nodes, it labels so many rows for the network, or as many as have so many values.
_MAX_ROWS, _MAX_VALUES = 40_000, 2_500_000
_MADE_UP = 0.3  # of those: near the nodes and far from them, which teaches the novelty
_WIDTHS = 128, 128
# Wide dense rows get fewer steps: each costs more, and their graph of all rows decides anyway.
_MAX_STEPS, _MIN_STEPS, _VALUES_AT_MOST_STEPS = 2500, 500, 160


def needs_stand_in(problem: Problem) -> bool:
    """Return whether the rows outside a sample are too many for the ensemble itself."""
    if problem.others:
        return True
    if problem.prepared.nodes.rows.is_sparse:
        return problem.n_rows > problem.recipe.max_sparse_graph_rows
    return problem.n_rows * (_FIXED_VALUES + _values_in_row(problem)) > _AFFORDED_VALUES


def _values_in_row(problem: Problem) -> float:
    nodes = problem.prepared.nodes.rows
    return max(nodes.values.numel() / len(nodes), 1)


def with_stand_in(ensemble: Ensemble, on_nodes: RawPrediction, problem: Problem) -> Ensemble:
    """Replace the members' predictors."""
    assert problem.data is not None
    layout = StudentLayout.of(ensemble.views, problem.data.encoder)
    if earlier := problem.kept["all rows"]:  # its graph is kept, and takes the same inputs
        layout = replace(layout, inputs=earlier.projection.inputs)
    rng, x = np.random.default_rng([problem.inputs.seed, _STREAM]), as_matrix(problem.data.x)
    values = _values_in_row(problem)
    count = int(min(_MAX_ROWS, _MAX_VALUES / values, 2 * x.shape[0]))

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
    steps = int(_MAX_STEPS * _VALUES_AT_MOST_STEPS / max(values, examples.n_features / 30))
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
