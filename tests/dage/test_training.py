"""That DAGE learns from each kind of input, and that each setting does something."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

from dagefast import DAGE
from tests.samples import accuracy, citations, clusters, digits, hide_labels


def fit(x, y, graph=None, recipe="default", **settings):
    return DAGE(recipe, **{"steps": 150, "random_state": 0} | settings).fit(x, y, graph)


def weights(model):
    return torch.cat([p.detach().flatten() for p in model.teacher_.parameters()])


def test_unlabeled_rows_help_on_a_table():
    x, truth, y = digits(900, per_class=2)
    alone = fit(x, y, embedding_weight=0, consistency_weight=0, pseudo_label_weight=0)
    assert accuracy(fit(x, y), truth, y) > max(0.85, accuracy(alone, truth, y) + 0.05)


def test_images():
    x, truth, y = digits(500)
    images = np.kron(x.reshape(-1, 8, 8) * 15, np.ones((2, 2))).astype(np.uint8)
    model = fit(images, y, batch_size=48)
    assert accuracy(model, truth, y) > 0.8
    assert model.transform(images[:3, :, :, None]).shape == (3, 256)
    with pytest.raises(ValueError, match=r"fitted on images shaped \(16, 16, 1\), not \(8, 16"):
        model.predict(images[:, :8])


def test_cnn13_takes_steps_with_the_papers_recipe():
    images = np.random.default_rng(0).integers(0, 256, (8, 12, 12, 3), np.uint8)
    model = fit(images, [0, 1] * 2 + [-1] * 4, recipe="paper", steps=2, batch_size=8, scale="image")
    assert model.transform(images).shape == (8, 128 + 1024)
    assert model.history_[0]["consistency"] > 0


@pytest.mark.parametrize(("recipe", "least"), [("default", 0.85), ("paper", 0.4)])
def test_text_with_a_graph(recipe, least):
    x, truth, y, graph = citations()
    model = fit(x, y, graph, recipe, steps=300)
    assert accuracy(model, truth, y) > least
    np.testing.assert_array_equal(model.predict_proba(x), model.predict_proba(x.toarray()))


def test_edges_help_at_predict_time_and_a_lone_node_is_still_predicted():
    x, truth, y, graph = citations()
    model = fit(x[:150], y[:150], graph[:150, :150])
    x, truth, graph = x[150:], truth[150:], graph[150:, 150:]
    assert np.mean(model.predict(x, graph) == truth) > model.score(x, truth) + 0.02
    lone = model.predict_proba(x, sp.csr_array(graph.shape))
    np.testing.assert_allclose(lone, model.predict_proba(x), atol=1e-3)


def test_a_directed_graph_is_made_symmetric_and_loops_are_dropped():
    x, _, y, graph = citations()
    with pytest.warns(UserWarning, match="made symmetric"):
        directed = fit(x, y, sp.triu(graph) + sp.eye_array(len(y)), steps=5)
    torch.testing.assert_close(weights(directed), weights(fit(x, y, graph, steps=5)))


@pytest.mark.parametrize(
    ("edge", "weight", "message"),
    [
        ((3, 9), -2, r"negative weight -2 on the edge \(3, 9\)"),
        ((3, 80), 1, r"\(3, 80\) has no row"),
    ],
)
def test_a_bad_edge_is_named(edge, weight, message):
    size = max(80, edge[1] + 1)
    with pytest.raises(ValueError, match=message):
        fit(
            *clusters([0, 1]), sp.coo_array(([weight], np.array(edge)[:, None]), shape=(size, size))
        )


def test_one_step_with_noise_uses_the_unlabeled_rows_and_moves_the_weights():
    x, _, y = digits(200)
    settings = {"steps": 1, "scale": "none", "pseudo_label_weight": 0, "embedding_weight": 0}
    model, frozen = fit(x, y, **settings), fit(x, y, **settings, learning_rate=1e-30)
    other = fit(np.where(y[:, None] < 0, x[::-1], x), y, **settings)
    assert model.history_[0]["consistency"] > 0
    assert not torch.equal(weights(model), weights(frozen))
    assert not torch.equal(weights(model), weights(other))


def test_a_teacher_with_batch_norm_on_inputs_of_mean_100():
    x, truth = clusters([100, 101, 102], spread=0.2)
    y = hide_labels(truth, 5)
    backbone = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU())
    before = pickle.dumps([t.tolist() for t in backbone.state_dict().values()])
    model = fit(x, y, backbone=backbone, scale="none")
    assert model.score(x, truth) >= np.mean(model.predict(x, student=True) == truth) - 0.01 > 0.95
    assert pickle.dumps([t.tolist() for t in backbone.state_dict().values()]) == before


def test_unlabeled_rows_from_elsewhere_are_said_to_be_no_help():
    x, _, y = digits(900, per_class=10)
    x = np.where(y[:, None] < 0, np.random.default_rng(0).uniform(0, 16, x.shape), x)
    with pytest.warns(UserWarning, match="no better than labels alone: on 20 held-out"):
        model = fit(x, y, steps=300)
    assert model.comparison_["labels_alone"] > 0.7


@pytest.mark.filterwarnings("ignore:DAGE was no better")
@pytest.mark.parametrize(
    "setting",
    [
        *(
            {name: 0.9}
            for name in ("beta", "r1", "r2", "pretrain", "weight_decay", "learning_rate")
        ),
        *({f"{name}_weight": 0} for name in ("embedding", "consistency", "pseudo_label")),
        *({name: 2} for name in ("anchors", "s", "o", "refresh", "hops", "batch_size", "steps")),
        {"steps": None, "epochs": 1},
        {"recipe": "paper"},
        {"network": "mlp"},
        {"scale": "uniform"},
        {"augment": False},
        {"priors": [1, 1, 8]},
        {"compare": False},
        {"precision": "bfloat16"},
        {"time_limit": 1e-9},
        {"random_state": 1},
        {"learn_graph": True},
    ],
    ids=str,
)
def test_a_setting_changes_the_weights(setting):
    x, _, y, graph = citations(per_class=20)
    base = {"steps": 12, "beta": 0.1}
    usual, changed = (weights(fit(x, y, graph, **base | each)) for each in ({}, setting))
    assert not torch.equal(usual, changed)


def test_flip_changes_the_weights():
    x, _, y = digits(60, 2)
    assert not torch.equal(*(weights(fit(x.reshape(-1, 8, 8), y, steps=2, flip=f)) for f in (0, 1)))


def test_a_seed_fixes_the_result_and_leaves_the_callers_generator_alone():
    x, _, y = digits(200)
    state = torch.get_rng_state()
    with torch.no_grad():
        first = fit(x, y, steps=10)
    assert torch.equal(weights(first), weights(fit(x * 1024, y, steps=10)))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_three_rows_and_identical_rows(recipe):
    assert fit([[0], [1], [0.9]], ["a", "b", None], recipe=recipe).transduction_[2] == "b"
    shares = fit(np.ones((4, 2)), [0, 1, -1, -1], recipe=recipe, steps=5).predict_proba([[1e30, 0]])
    np.testing.assert_allclose(shares.sum(), 1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"network": "resnet"}, "network must be one of"),
        ({"r1": 2}, r"r1 must be a number in \[0, 1\]"),
        ({"epochs": 3}, "pass only one"),
        ({"flip": True}, "need images"),
        ({"resume": True}, "resume needs the checkpoint"),
        ({"backbone": "mlp"}, "must be a torch.nn.Module"),
        ({"backbone": nn.Linear(7, 2)}, r"backbone fails on a batch of rows shaped \(3,\)"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(ValueError, match=message):
        fit(*clusters([0, 1]), **setting)


def test_the_example_loop_matches_fit(python):
    done = python("docs/examples/own_loop.py")
    assert done.stdout.endswith("It matches DAGE.fit.\n"), done.stderr


@pytest.mark.filterwarnings("ignore:DAGE was no better")
@parametrize_with_checks(
    [DAGE(steps=25, batch_size=32, learning_rate=0.01)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "here -1 means unlabeled"},
)
def test_estimator_checks(estimator, check):
    check(estimator)
