"""Knowledge distillation (Hinton, Vinyals and Dean, 2015): fits a student to the ensemble.

Some rows are held out, with every made-up row that they went into. On those rows the student is
compared with the ensemble, and only a student that passes goes on to learn from them too.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dagefast.auto.mlp import BATCH_ROWS, RATE, initial_layers, trained
from dagefast.auto.student_inputs import StudentLayout
from dagefast.auto.synthetic import RowSynthesizer
from dagefast.core.context import FitContext
from dagefast.diagnostics.calibration import MIN_WEIGHT, Decision, decide, novelty_weight
from dagefast.diagnostics.novelty import is_novel
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.exceptions import InputError
from dagefast.graph.classifier import shrink_to_uniform
from dagefast.matrix import Matrix, row_blocks
from dagefast.model.model import Model, is_unreached
from dagefast.model.student import StudentModel
from dagefast.ops.kernels.mlp import mlp_logits


class Effort(NamedTuple):
    """One attempt. Wide rows get fewer made-up rows, steps and units, within the limits below."""

    made_up_rows: int
    steps: int
    widths: tuple[int, ...]
    good_enough: float  # the regret, less its standard error, at which the student passes


# A table starts with the first, which takes under a second. Other data starts with the second.
_EFFORTS = (
    Effort(30_000, 2_500, (128, 128), good_enough=0.015),
    Effort(80_000, 6_000, (256, 128), good_enough=0.025),
    Effort(200_000, 18_000, (256, 256), good_enough=0.035),
)
_WIDTHS_FOR_TWO_CLASSES = 64, 32  # as accurate in a table, and several times as fast
_VALUES_PER_ROW = 600  # on average, of the made-up rows and of the weights that a step updates
_FIRST_WEIGHTS = 2**21 - 2**18  # so that a file for texts stays under 5 MB
_FIRST_WEIGHTS_IN_TABLE = 260_000  # and a table's under 1 MB
_HELD_OUT = 0.15
_NODES_IN_BATCH = 0.25
_LAST_STEPS, _LAST_RATE = 0.3, 0.4  # on all nodes, as fractions of the attempt's own
_INVERSE_TEMPERATURES = torch.linspace(1, 1.5, 26)  # a network that misses some rows is too unsure


class Distilled(NamedTuple):
    """A student, and how it compared with the ensemble on the rows that were held out."""

    encoder: Encoder
    model: StudentModel
    agreement: float
    regret: float


@dataclass(frozen=True)
class _Examples:
    """The network's inputs and targets: for the nodes, and then for made-up rows."""

    inputs: Matrix
    targets: Tensor  # (rows, c + 1): the last is the withheld confidence
    sources: np.ndarray  # (rows, 4) the nodes that went into each row
    n_nodes: int


def distill(model: Model, encoder: Encoder, labeled: np.ndarray, context: FitContext) -> Distilled:
    """Return a student of the model, or raise an InputError if none comes close to it."""
    rng = np.random.default_rng([model.inputs.seed, 3])
    if model.ensemble.views.nodes is None:
        raise InputError(
            "this model was saved without its rows, which a student learns from: fit it again"
        )
    layout = StudentLayout.of(model.ensemble.views, encoder, model)
    assert layout.pruning is not None
    efforts = list(_EFFORTS if layout.is_table else _EFFORTS[1:])
    if layout.is_table and len(model.priors) == 2:
        efforts[0] = efforts[0]._replace(widths=_WIDTHS_FOR_TWO_CLASSES)
    tested, is_held_out = _hold_out(model, labeled, rng)
    taught = model.predict(Encoded(encoder, layout.rows[tested]), None).proba
    own_rows = layout.pruning(layout.rows[tested])
    examples = _of_nodes(model, layout)
    synthesize = layout.synthesizer(examples.targets[:, :-1].argmax(1).numpy())
    for number, effort in enumerate(efforts):
        own = context.portion(1 - 0.3**number, 1 - 0.3 ** (number + 1))
        effort = _within_limits(effort, examples.inputs, layout.is_table)
        examples = _extended(examples, effort, synthesize, model, layout, rng, own.portion(0, 0.4))
        layers = initial_layers(examples.inputs, (*effort.widths, len(model.priors) + 1), rng)
        is_usable = ~is_held_out[examples.sources].any(axis=1)
        layers = _trained(layers, examples, is_usable, effort.steps, RATE, rng)
        own.progress(1, 1)

        student = _student(model, layout, layers, _match_confidence(layers, examples, tested))
        learned = student.predict(Encoded(layout.pruning.encoder, own_rows)).codes
        agreement = float(np.mean(decide(taught, model.decision) == learned))
        regrets = _regrets(taught, learned, model.decision)
        regret = float(regrets.mean())
        if regret - regrets.std() / len(regrets) ** 0.5 <= effort.good_enough:
            break
    else:
        raise InputError(
            f"no small network comes close to this model: the best agrees with it on "
            f"{agreement:.1%} of the held-out rows, and would lose about {100 * regret:.1f} "
            "points. Ship the model itself, or fit it on more rows"
        )
    everything, steps = np.ones_like(is_usable), int(_LAST_STEPS * effort.steps)
    layers = _trained(layers, examples, everything, steps, _LAST_RATE * RATE, rng)
    context.progress(1, 1)
    student = _student(model, layout, layers, student.inverse_temperature)
    return Distilled(layout.pruning.encoder, student, agreement, regret)


def _hold_out(
    model: Model, labeled: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows: the unlabeled first, since the ensemble has the others by heart.

    Returns their nodes, and marks the nodes that have no other row.
    """
    nodes, has_label = model.needs.sample_nodes, np.isin(model.needs.sample_rows, labeled)
    order = np.argsort(rng.random(len(nodes)) + has_label)
    tested, others = np.split(nodes[order], [1 + int(_HELD_OUT * len(nodes))])
    return tested, np.bincount(others, minlength=nodes.max() + 1) == 0


def _of_nodes(model: Model, layout: StudentLayout) -> _Examples:
    n = layout.rows.shape[0]
    sources = np.arange(n)[:, None].repeat(4, axis=1)
    x = layout.rows
    return _Examples(layout.network_inputs(x), _targets(model, layout, x), sources, n)


def _targets(model: Model, layout: StudentLayout, x: Any) -> Tensor:
    """Return the ensemble's probabilities for encoded rows, with its doubt as one more class."""
    raw = model.ensemble.predict(Encoded(layout.whole_encoder, x))
    weight = novelty_weight(raw.novelty)
    if model.decision is None:
        weight[is_unreached(raw, model.disconnection_is_common)] = MIN_WEIGHT
    proba = replace(model.calibration, label_noise=0)(raw.logits)
    return torch.cat([proba * weight[:, None], 1 - weight[:, None]], 1).float().cpu()


def _within_limits(effort: Effort, inputs: Matrix, is_table: bool) -> Effort:
    most = (_FIRST_WEIGHTS_IN_TABLE if is_table else _FIRST_WEIGHTS) // inputs.n_features
    first = min(effort.widths[0], max(most // 32, 1) * 32)  # whole vectors of the kernel
    values = max(inputs.values.numel() / len(inputs), inputs.n_features / 6)
    fraction = min(1, _VALUES_PER_ROW / values)
    return effort._replace(
        made_up_rows=int(max(fraction, inputs.is_sparse / 2) * effort.made_up_rows),
        steps=int(fraction**0.5 * effort.steps),
        widths=(first, *effort.widths[1:]),
    )


def _extended(
    examples: _Examples,
    effort: Effort,
    synthesize: RowSynthesizer,
    model: Model,
    layout: StudentLayout,
    rng: np.random.Generator,
    context: FitContext,
) -> _Examples:
    """Add made-up rows, a block at a time, until they are as many as the attempt takes."""
    inputs, targets, sources = [examples.inputs], [examples.targets], [examples.sources]
    count = effort.made_up_rows + examples.n_nodes - len(examples.inputs)
    width = 512 if sp.issparse(synthesize.nodes) else max(synthesize.nodes.shape[1], 256)
    for span in row_blocks(count, width, 2**22) if count > 0 else ():
        z, own_sources = synthesize(min(span.stop, count) - span.start, rng)
        x = layout.encoded(z)
        inputs.append(layout.network_inputs(x))
        targets.append(_targets(model, layout, x))
        sources.append(own_sources)
        context.progress(min(span.stop, count), count)
    stacked = Matrix.stack(inputs, sum(map(len, inputs)))
    assert stacked is not None
    return _Examples(stacked, torch.cat(targets), np.concatenate(sources), examples.n_nodes)


def _trained(
    layers: list[Tensor],
    examples: _Examples,
    is_usable: np.ndarray,
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> list[Tensor]:
    """Train on the usable rows, with some nodes in each batch."""
    usable = np.flatnonzero(is_usable)
    nodes, n_nodes = usable[usable < examples.n_nodes], int(_NODES_IN_BATCH * BATCH_ROWS)
    parts = rng.choice(nodes, (steps, n_nodes)), rng.choice(usable, (steps, BATCH_ROWS - n_nodes))
    batches = np.concatenate(parts, axis=1)
    return trained(layers, examples.inputs, examples.targets, batches, rate)


def _match_confidence(layers: list[Tensor], examples: _Examples, nodes: np.ndarray) -> float:
    """Return the inverse temperature at which the mean confidence is the ensemble's."""
    rows = torch.from_numpy(nodes)
    logits = mlp_logits(examples.inputs.take(rows).parts, layers)
    targets = examples.targets[rows, :-1]
    wanted = (targets.amax(1) / targets.sum(1)).mean()
    found = (_INVERSE_TEMPERATURES[:, None, None] * logits[:, :-1]).softmax(2).amax(2).mean(1)
    return float(_INVERSE_TEMPERATURES[(found - wanted).abs().argmin()])


def _student(
    model: Model, layout: StudentLayout, layers: list[Tensor], inverse_temperature: float
) -> StudentModel:
    priors, c = model.priors, len(model.priors)
    guess = priors if model.decision else shrink_to_uniform(torch.from_numpy(priors)[None])[0]
    return StudentModel(
        inputs=layout.inputs,
        layers=[layer.numpy().astype(np.float16) for layer in layers],
        inverse_temperature=inverse_temperature,
        usual_length=layout.usual_length,
        label_noise=model.calibration.label_noise,
        base_rates=priors if model.decision else np.full(c, 1 / c),
        guess=None if model.evidence.empty_is_known else np.asarray(guess),
        decision=model.decision,
        drift_profile=layout.drift_profile(model),
        usual_novel=float(is_novel(model.novelty).mean()),
    )


def _regrets(taught: np.ndarray, learned: np.ndarray, decision: Decision | None) -> np.ndarray:
    """Return what each row's class code loses in accuracy, if the ensemble's `taught` is exact.

    A row on which the ensemble is torn costs nothing. A flipped decision counts by its loss of F1.
    """
    rows, wanted = np.arange(len(taught)), decide(taught, decision)
    losses = taught[rows, wanted] - taught[rows, learned]
    if decision is None:
        return np.asarray(losses)
    own = taught[:, decision.positive]
    is_flipped = (wanted == decision.positive) != (learned == decision.positive)
    return np.where(is_flipped, np.abs(own - decision.threshold) / own.mean(), losses)
