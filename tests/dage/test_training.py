"""That DAGE learns from each kind of input, and what the settings do.

test_step.py has the settings that are numbers in an equation.
"""

import pickle
import runpy
import warnings
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

from dagefast import DAGE
from dagefast.dage.trainer import Trainer
from dagefast.exceptions import DagefastWarning, InputError
from tests.samples import accuracy, citations, clusters, digits, hide_labels
from tests.tools import ROOT


def fit(x, y, graph=None, recipe="default", **settings):
    """On one thread: these operations are small, and a second slows them on a busy machine."""
    return DAGE(recipe, **{"steps": 150, "n_jobs": 1, "random_state": 0} | settings).fit(
        x, y, graph
    )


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
    with pytest.raises(InputError, match=r"fitted on images shaped \(16, 16, 1\), not \(8, 16"):
        model.predict(images[:, :8])


def test_cnn13_takes_steps_with_the_papers_recipe(monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (8, 12, 12, 3), np.uint8)
    settings = {"steps": 2, "batch_size": 8, "scale": "image"}
    monkeypatch.setattr("dagefast.dage.trainer._BATCH_NORM_BATCHES_AT_END", 1)  # they take seconds
    model = fit(images, [0, 1] * 2 + [-1] * 4, recipe="paper", **settings)
    assert model.transform(images).shape == (8, 128 + 1024)
    assert model.history_[0]["consistency"] > 0


def test_text_with_a_graph():
    x, truth, y, graph = citations()
    model = fit(x, y, graph)
    assert accuracy(model, truth, y) > 0.85
    np.testing.assert_array_equal(model.predict_proba(x), model.predict_proba(x.toarray()))


def test_the_papers_recipe_is_at_least_level_with_logistic_regression_on_text():
    x, truth, y, graph = citations(per_class=20)
    linear = LogisticRegression().fit(x[y >= 0], y[y >= 0]).score(x[y < 0], truth[y < 0])
    assert accuracy(fit(x, y, graph, "paper", steps=300), truth, y) > linear - 0.04 > 0.55


def test_the_papers_embedding_loss_learns_the_classes_from_a_graph():
    """The edges reach this recipe through the embedding loss alone."""
    x, truth, y, graph = citations(per_class=20)
    settings = {"steps": 400, "learning_rate": 1, "anchors": 50, "pretrain": 1, "hops": 2, "r2": 1}
    without = fit(x, y, graph, "paper", embedding_weight=0, **settings)
    assert accuracy(fit(x, y, graph, "paper", **settings), truth, y) > 0.82
    assert accuracy(without, truth, y) < 0.7


def test_edges_help_at_predict_time_and_a_lone_node_is_still_predicted():
    x, truth, y, graph = citations()
    model = fit(x[:150], y[:150], graph[:150, :150])
    x, truth, graph = x[150:], truth[150:], graph[150:, 150:]
    assert np.mean(model.predict(x, graph) == truth) > model.score(x, truth) + 0.02
    lone = model.predict_proba(x, sp.csr_array(graph.shape))
    np.testing.assert_allclose(lone, model.predict_proba(x), atol=1e-3)


def test_a_directed_graph_is_made_symmetric_and_loops_are_dropped():
    x, _, y, graph = citations()
    with pytest.warns(DagefastWarning, match="made symmetric"):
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
    with pytest.raises(InputError, match=message):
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
    with pytest.warns(DagefastWarning, match="no better than labels alone: on 20 held-out"):
        model = fit(x, y, steps=300)
    assert model.comparison_["labels_alone"] > 0.7


@cache
def short_fit(**settings):
    x, _, y, graph = citations(per_class=20)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DAGE was no better")
        return fit(x, y, graph, **{"steps": 12} | settings)


def test_epochs_and_the_time_limit_set_the_number_of_steps():
    assert short_fit().n_steps_ == 12
    assert short_fit(steps=None, epochs=2, batch_size=128).n_steps_ == 2 * 3  # of 300 rows
    assert short_fit(time_limit=1e-9).n_steps_ == 1


def test_the_papers_text_recipe_has_no_consistency_and_no_pseudo_labels():
    def losses_in_use(model):
        return {name for name, value in model.history_[-1].items() if value > 0} - {"step"}

    assert losses_in_use(short_fit(recipe="paper")) == {"supervised", "embedding"}
    assert losses_in_use(short_fit()) == {"supervised", "embedding", "pseudo_label"}


def test_the_network_can_be_chosen():
    x = citations()[0][:1]
    assert short_fit().transform(x).shape == (1, 3 + 20)
    assert short_fit(network="mlp").transform(x).shape == (1, 128 + 20)


def test_without_augmentation_the_first_student_agrees_with_its_teacher():
    assert short_fit(augment=False, consistency_weight=2).history_[0]["consistency"] == 0
    assert short_fit(consistency_weight=2).history_[0]["consistency"] > 0


def test_a_fifth_of_the_labels_are_compared_on_unless_that_is_turned_off():
    assert short_fit().comparison_["labels"] == 12
    assert short_fit(compare=False).comparison_ is None


def test_bfloat16_changes_the_weights_a_little_and_another_seed_a_lot():
    def distance(**settings):
        return (weights(short_fit(**settings)) - weights(short_fit())).norm()

    assert 0 < 10 * distance(precision="bfloat16") < distance(random_state=1)


def last_trainer(x, y, **settings):
    trainers = []
    finish = Trainer.finish
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "finish", lambda self: trainers.append(self) or finish(self))
        fit(x, y, **settings)
    return trainers[-1]


@pytest.mark.parametrize("priors", [(1, 1, 1), (1, 2, 7)])
def test_pseudo_labels_follow_the_priors(priors):
    x, truth = clusters([0, 0, 0])  # so that only the priors can decide
    trainer = last_trainer(x, hide_labels(truth, 3), steps=1, priors=priors)
    mass = trainer.pseudo_labeler.targets.sum(0)
    np.testing.assert_allclose(mass / mass.sum(), np.divide(priors, sum(priors)), atol=0.1)


@pytest.mark.parametrize("learn_graph", [False, True])
def test_learn_graph_weights_the_anchors_features(learn_graph):
    x, _, y = digits(200)
    factors = last_trainer(x, y, steps=3, learn_graph=learn_graph).anchors.feature_factors
    assert (factors.std() > 0) == learn_graph


@pytest.mark.parametrize(("scale", "length"), [("auto", 64**0.5), ("uniform", 5)])
def test_a_table_is_scaled_to_a_mean_length(scale, length):
    x, _, y = digits(100)
    rows = last_trainer(x, y, steps=1, scale=scale).data.inputs.batch(torch.arange(100))
    assert rows.norm(dim=1).mean() == pytest.approx(length, rel=1e-4)


@pytest.mark.parametrize("flip", [False, True])
def test_flip_shows_both_networks_mirrored_images(flip):
    images = np.zeros((20, 4, 4), np.uint8)
    images[:, :, 0] = 255
    is_mirrored = {True: set(), False: set()}  # by whether the student saw it

    def look(module, arguments):
        if module.training:
            is_mirrored[module.weight.requires_grad].update(
                (arguments[0][:, 0, 0, -1] > 0).tolist()
            )

    backbone = nn.Conv2d(1, 2, 3)
    backbone.register_forward_pre_hook(look)
    fit(images, [0, 1] + [-1] * 18, backbone=backbone, steps=1, augment=False, flip=flip)
    assert list(is_mirrored.values()) == [{False, flip}] * 2


def test_a_seed_fixes_the_result_and_leaves_the_callers_generator_alone():
    x, _, y = digits(200)
    state = torch.get_rng_state()
    with torch.no_grad():
        first = fit(x, y, steps=10)
    assert torch.equal(weights(first), weights(fit(x * 1024, y, steps=10)))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("recipe", ["default", "paper", "authors"])
def test_three_rows_and_identical_rows(recipe):
    assert fit([[0], [1], [0.9]], ["a", "b", None], recipe=recipe).transduction_[2] == "b"
    proba = fit(np.ones((4, 2)), [0, 1, -1, -1], recipe=recipe, steps=5).predict_proba([[1e30, 0]])
    np.testing.assert_allclose(proba.sum(), 1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"network": "resnet"}, "network must be one of"),
        ({"r1": 2}, r"r1 must be a number in \[0, 1\]"),
        ({"epochs": 3}, "pass only one"),
        ({"flip": True}, "need images"),
        ({"scale": "contrast"}, "need images"),
        ({"resume": True}, "resume needs the checkpoint"),
        ({"backbone": "mlp"}, "must be a torch.nn.Module"),
        ({"backbone": nn.Linear(7, 2)}, r"backbone fails on a batch of rows shaped \(3,\)"),
        ({"backbone": nn.BatchNorm2d(3)}, "backbone fails on a batch .* expected 4D input"),
        ({"learn_graph": True, "pseudo_label_weight": 0}, "needs a pseudo_label_weight above 0"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        fit(*clusters([0, 1]), **setting)


@pytest.mark.parametrize(
    "name",
    sorted(
        {name for name, value in DAGE().get_params().items() if value is None}
        - {"checkpoint", "log_dir", "embed", "random_state"}
    ),
)
def test_no_optional_setting_takes_just_anything(name):
    with pytest.raises(InputError, match=name):
        DAGE(**{name: -1.5}).fit(*clusters([0, 1]))


def test_a_bug_in_our_own_network_is_not_called_bad_input(monkeypatch):
    monkeypatch.setattr("dagefast.dage.architectures.mlp", lambda _: nn.Linear(7, 2))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        fit(*clusters([0, 1]))


def test_the_example_loop_matches_fit(capsys):
    runpy.run_path(str(ROOT / "docs/examples/own_loop.py"))
    assert capsys.readouterr().out.endswith("It matches DAGE.fit.\n")


@parametrize_with_checks(
    [DAGE(steps=25, batch_size=32, learning_rate=0.01, compare=False, n_jobs=1)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "here -1 means unlabeled"},
)
def test_estimator_checks(estimator, check):
    check(estimator)
