"""Whole steps against a dense implementation of the paper's equations, for each setting.

Equation 6 and Algorithm 1 come from the public functions, which tests/ops checks on their own.
"""

import copy
import math
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from dagefast import DAGE, dage, ops
from dagefast.dage.trainer import Trainer
from tests.samples import citations

# Every term is on, and nothing is random but the batches, the anchors and the contexts.
BASE = {
    "steps": 8,
    "batch_size": 40,
    "learning_rate": 0.5,
    "weight_decay": 0.01,
    "anchors": 12,
    "s": 4,
    "o": 3,
    "beta": 1.0,
    "r1": 0.5,
    "r2": 0.6,
    "refresh": 1,
    "pretrain": 0.25,
    "hops": 1,
    "embedding_weight": 2.0,
    "consistency_weight": 20.0,
    "consistency_on": "probabilities",
    "pseudo_label_weight": 0.7,
}
CHANGES = {
    "steps": 16,
    "batch_size": 10,
    "learning_rate": 0.1,
    "weight_decay": 0.2,
    "anchors": 30,
    "s": 1,
    "o": 6,
    "beta": 0.1,
    "r1": 0.9,
    "r2": 0.1,
    "refresh": 4,
    "pretrain": 0.75,
    "hops": 3,
    "embedding_weight": 0,
    "consistency_weight": 0,
    "consistency_on": "features",
    "pseudo_label_weight": 0,
}
TOLERANCE = 2e-5


@cache
def problem():
    """Return rows, labels and a graph. The values are random, so that no two anchors tie."""
    rng = np.random.default_rng(0)
    _, _, y, graph = citations(n=120)
    graph.data = rng.uniform(1, 2, graph.nnz)
    return torch.tensor(rng.normal(size=(120, 30))).float(), torch.tensor(y), graph + graph.T


def fit_and_record(settings):
    """Return the model, its first student, its anchors, and each step's batch and targets."""
    start = []
    draws = []
    train_step = Trainer.train_step

    def recorded(trainer):
        if trainer.step == 0:
            start.extend([copy.deepcopy(trainer.student), trainer.anchors.ids])
        train_step(trainer)
        ids = trainer.batch_ids.clone()
        draws.append((ids, trainer.pseudo_labeler and trainer.pseudo_labeler.targets[ids]))

    with torch.random.fork_rng([]), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "train_step", recorded)
        torch.manual_seed(0)
        backbone = nn.Sequential(nn.Linear(30, 8), nn.Tanh())
        model = DAGE("paper", backbone=backbone, scale="none", n_jobs=1, random_state=0, **settings)
        return model.fit(*problem()), *start, draws


def equation_7(graph, ids, anchors, hops):
    transitions = F.normalize(torch.tensor(graph.toarray()), p=1)
    walks = sum(transitions.matrix_power(length) for length in range(1, hops + 1))
    z = F.normalize(walks[ids][:, anchors], p=1).float()
    weights, nearest = z.sort(descending=True, stable=True)
    return nearest, weights, nearest[:, :0]


def reference(student, anchors, draws, seed, settings):
    """Return the student and the teacher after these steps, with Table 3's optimizer and ramp."""
    x, y, given_graph = problem()
    teacher = copy.deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.SGD(student.parameters(), settings["learning_rate"], momentum=0.5)
    for step, (ids, targets) in enumerate(draws):
        if step % settings["refresh"] == 0:
            at_anchors = teacher(x[anchors])
        taught = teacher(x[ids])
        if step < settings["pretrain"] * settings["steps"]:
            graph = equation_7(given_graph, ids, anchors, settings["hops"])
        else:
            sizes = settings["s"], settings["o"], settings["beta"]
            graph = ops.anchor_graph(taught.features, at_anchors.features, *sizes)
        contexts, signs = dage.sample_contexts(
            graph,
            y[ids].where(y[ids] >= 0, taught.logits.argmax(1)),
            y[anchors].where(y[anchors] >= 0, at_anchors.logits.argmax(1)),
            r1=settings["r1"],
            r2=settings["r2"],
            seed=seed,
            step=step,
        )

        outputs = student(x[ids])
        proba = outputs.logits.softmax(1)
        labeled = y[ids] >= 0
        scores = (student.contexts[contexts] * outputs.embeddings).sum(1)
        supervised = -proba[labeled, y[ids][labeled]].log().sum() / len(ids)
        gaps = {
            "features": outputs.features - taught.features,
            "probabilities": proba - taught.logits.softmax(1),
        }
        terms = {
            "embedding": -(signs * scores).sigmoid().log()[signs != 0].sum() / len(ids),
            "consistency": gaps[settings["consistency_on"]].square().mean(),
            "pseudo_label": 0 if targets is None else -(targets * proba.log()).sum() / len(ids),
        }
        unsupervised = sum(settings[f"{name}_weight"] * term for name, term in terms.items())
        ramp = math.exp(-5 * (1 - min(step / (settings["steps"] * 4000 / 30_000), 1)) ** 2)
        optimizer.zero_grad()
        (supervised + ramp * unsupervised).backward()
        optimizer.step()

        with torch.no_grad():
            for weight, average in zip(student.parameters(), teacher.parameters(), strict=True):
                if weight.ndim > 1:
                    weight *= 1 - settings["weight_decay"]
                average.lerp_(weight, 1 / (step + 1))  # in so few steps, alpha stays below 0.99
    return student, teacher


@cache
def base_weight():
    return fit_and_record(BASE)[0].student_.g.weight


@pytest.mark.parametrize("changed", [None, *CHANGES])
def test_steps_follow_the_equations(changed):
    settings = BASE | ({changed: CHANGES[changed]} if changed else {})
    model, start, anchors, draws = fit_and_record(settings)
    assert len(anchors.unique()) == settings["anchors"]
    assert [len(ids) for ids, _ in draws] == [settings["batch_size"]] * settings["steps"]

    student, teacher = reference(start, anchors, draws, model.seed_, settings)
    # 16 such large steps grow float32's rounding to 4e-5 on some processors.
    tolerance = 1e-4 if changed == "steps" else TOLERANCE
    for got, want in ((model.student_, student), (model.teacher_, teacher)):
        torch.testing.assert_close(got.state_dict(), want.state_dict(), atol=tolerance, rtol=0)
    if changed:  # or else the comparison would pass if the setting were ignored
        assert (model.student_.g.weight - base_weight()).abs().max() > 1e-3
