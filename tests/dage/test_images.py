"""The parts of the default recipe for images."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dagefast import DAGE, load
from dagefast.dage.architectures import Outputs, pooled_cnn
from dagefast.dage.augment import Augmentation, augmentation_strength, mix
from dagefast.dage.batches import ImageInputs, TrainData
from dagefast.dage.optimization import orthogonalize
from dagefast.dage.pseudo_labels import PseudoLabeler, homophily
from dagefast.dage.recipes import DEFAULT_IMAGES, choose_recipe
from dagefast.dage.trainer import Trainer
from dagefast.encode.inputs import ImageScaling
from dagefast.graph.adjacency import normalized
from tests.samples import digits

CPU = torch.device("cpu")


def fit(images, y, **settings):
    settings = {"steps": 4, "batch_size": 16, "n_jobs": 1, "random_state": 0} | settings
    return DAGE(**settings).fit(images, y)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def inputs_of(images):
    images = torch.from_numpy(images)
    return ImageInputs(images, ImageScaling.fit(images), "contrast", CPU, flatten=False)


@pytest.mark.parametrize(("side", "last"), [(1, 1), (5, 3), (8, 4), (28, 4), (33, 3), (64, 4)])
def test_the_network_pools_until_a_side_has_at_most_four_pixels(side, last):
    assert pooled_cnn(3, side)(torch.zeros(2, 3, side, side)).shape == (2, 128, last, last)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 5, 4), (17, 3, 3)])
def test_a_model_of_any_shape_of_image_is_stored_whole(shape, tmp_path):
    images = noise(12, *shape)
    model = fit(images, [0, 1] * 2 + [-1] * 8)
    model.save(tmp_path / "model")
    for stored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(stored.predict_proba(images), model.predict_proba(images))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_traced_network_runs_on_torchs_own_layers_with_the_same_result():
    backbone = fit(noise(12, 9, 9, 3), [0, 1] * 2 + [-1] * 8).teacher_.backbone
    traced = torch.jit.trace(backbone, torch.zeros(1, 3, 9, 9), check_trace=False)
    x = torch.randn(5, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(traced(x), backbone(x), atol=1e-3, rtol=0)


def test_the_scale_evens_out_contrast_and_keeps_the_order_of_brightness():
    pattern = noise(1, 8, 8, 1) // 8
    images = np.concatenate([pattern * 2 + 20, pattern * 4 + 20, pattern * 2 + 180, pattern * 0])
    faint, strong, bright, blank = inputs_of(images).batch(torch.arange(4))
    assert strong.std() / faint.std() < 1.15
    assert blank.mean() < faint.mean() < bright.mean()
    assert blank.std() < 1e-5


def test_mixup_mixes_rows_and_targets_alike():
    classes = torch.eye(6)
    shares = Augmentation(mixup=0.5).draw_mixup_shares(classes)
    targets = mix(classes, shares)
    torch.testing.assert_close(targets.diagonal(), 1 - shares)
    torch.testing.assert_close(mix(classes.view(6, 1, 2, 3), shares).flatten(1), targets)
    assert 0 < shares.min() < shares.max() <= 0.5


def test_distortions_reach_their_strength_after_as_many_steps_as_there_are_labels():
    strengths = [augmentation_strength(step, 300) for step in (0, 99, 100, 299, 300, 10**6)]
    assert strengths == [0.25, 0.25, 0.5, 0.75, 1, 1]
    full = Augmentation(shift=0.1, cutout=0.4, flip=True)
    assert full.weakened(0.5) == replace(full, cutout=0.2)


def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values():
    u, _, v = torch.linalg.svd(torch.tensor(noise(20, 4)).float(), full_matrices=False)
    result = u.T @ orthogonalize(u * torch.tensor([9.0, 3, 1, 0.3]) @ v) @ v.T
    torch.testing.assert_close(result, result.diagonal().diag(), atol=1e-4, rtol=0)
    assert 0.6 < result.diagonal().min() < result.diagonal().max() < 1.25


def test_homophily_is_one_within_classes_and_zero_by_chance():
    pairs = normalized(sp.csr_array(np.kron(np.eye(4), [[0.0, 1], [1, 0]])), CPU)
    within, half, across = [0, 0, 1, 1, 0, 0, 1, 1], [0, 0, 1, 1, 0, 1, 1, 0], [0, 1] * 4
    got = [homophily(pairs, torch.tensor(classes)) for classes in (within, half, across, [0] * 8)]
    assert got == [1, 0, 0, 0]


@pytest.mark.parametrize("pixels_tell", [True, False])
def test_pixels_that_follow_the_classes_undo_a_mistake_of_the_network(pixels_tell):
    """The teacher takes some rows of class 0 for class 1, and embeds them among that class."""
    generator = torch.Generator().manual_seed(0)
    truth, images = torch.arange(400) % 2, noise(400, 4, 4, 1) // 2
    if pixels_tell:
        images[::2, :2] += 127
        images[1::2, 2:] += 127
    is_mistaken = (torch.arange(400) >= 376) & (truth == 0)
    logits = 3 * torch.eye(2)[truth + is_mistaken]
    embeddings = torch.randn(400, 40, generator=generator) + logits.repeat(1, 20) / 3
    codes = truth.where(torch.arange(400) < 10, -1)
    data = TrainData(inputs_of(images), codes, torch.full((2,), 0.5))
    labeler = PseudoLabeler(data, DEFAULT_IMAGES)
    labeler.update(torch.arange(400), Outputs(embeddings, embeddings, logits), codes, position=600)
    undone = (labeler.targets[is_mistaken].argmax(1) == 0).float().mean()
    assert undone > 0.8 if pixels_tell else undone < 0.2


def test_batches_hold_only_labeled_rows_until_the_first_round(monkeypatch):
    x, _, y = digits(200)
    has_unlabeled, train_step = [], Trainer.train_step

    def noted(trainer):
        train_step(trainer)
        has_unlabeled.append(bool((trainer.codes[trainer.batch_ids] < 0).any()))
        assert has_unlabeled[-1] == bool(trainer.pseudo_labeler.targets.any())

    monkeypatch.setattr(Trainer, "train_step", noted)
    fit(np.uint8(x).reshape(-1, 8, 8), y, steps=8, compare=False)
    assert has_unlabeled == [False] * 2 + [True] * 6


def recipe_for(**arguments):
    return choose_recipe(DAGE(**arguments).get_params(deep=False), "images", 1000, 100)


def test_labels_alone_fill_their_batches_with_labels():
    recipe = recipe_for(embedding_weight=0, pseudo_label_weight=0)
    assert recipe.labels_in_batch == recipe.batch_size > recipe_for().labels_in_batch


@pytest.mark.parametrize("arguments", [{"backbone": torch.nn.Flatten()}, {"network": "small_cnn"}])
def test_other_networks_keep_their_inputs_and_their_optimizer(arguments):
    recipe = recipe_for(**arguments)
    assert (recipe.scale, recipe.optimizer) == ("auto", "adam")
    assert recipe_for(network="pooled_cnn") == recipe_for()


@pytest.mark.parametrize("flip", [False, True])
def test_with_flips_a_round_takes_an_image_and_its_mirror_image_for_the_same(monkeypatch, flip):
    logits = []
    monkeypatch.setattr(PseudoLabeler, "update", lambda _, __, out, *___: logits.append(out.logits))
    images = noise(6, 5, 5)
    fit(np.concatenate([images, images[:, :, ::-1]]), [0, 1] + [-1] * 10, flip=flip)
    assert torch.allclose(*logits[-1].chunk(2), atol=1e-4) == flip


def test_the_papers_recipe_takes_the_released_settings_for_added_pseudo_labels():
    added = recipe_for(recipe="paper", pseudo_label_weight=1).pseudo_labeling
    assert added == recipe_for(network="small_cnn").pseudo_labeling
    model = fit(
        noise(12, 5, 5), [0, 1] * 2 + [-1] * 8, recipe="paper", network="mlp", learn_graph=True
    )
    assert model.history_[-1]["pseudo_label"] > 0
