"""A ValueError that a library raises for the user's input is an InputError, with its message."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from PIL import Image

from dagefast import AutoLabeler, InputError, LabeledKFold, PGLearn, ops
from dagefast.core.labels import encode_groups, encode_labels
from dagefast.encode.encoder import Encoder
from dagefast.encode.inputs import check_input
from dagefast.graph.adjacency import check_graph
from dagefast.utils.validation import as_input_error

UNEVEN_ARRAYS = [np.zeros((2, 2)), np.zeros((2, 3))]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1, 2], "Expected 2D array"),
        ([[1, 2], [1]], "inhomogeneous shape"),
        (np.zeros((2, 0)), r"0 feature\(s\)"),
        ([["a", "b"], ["c", "d"]], "strings"),
        ([[1, None], [2, "a"]], "could not convert string to float"),
        (np.eye(2) * 1j, "Complex data not supported"),
        ([[[1, 2], [1]]], "inhomogeneous shape"),
        ([[[1], [2]], [[1, 2], [1]]], "inhomogeneous shape"),
        (["a\ud800", "b"], "surrogates not allowed"),
        (pd.DataFrame({"c": [b"\xff", b"a"]}), "can't decode"),
        (pd.DataFrame({"c": [[1, [2, 3]], [1, 2]]}), "inhomogeneous shape"),
    ],
)
def test_unusable_rows(x, message):
    with pytest.raises(InputError, match=message):
        PGLearn().fit(x, [0, 1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.eye(2), "y should be a 1d array"),
        (3, "y should be a 1d array"),
        (UNEVEN_ARRAYS, "could not broadcast"),
        (pd.Series([np.ones(2), np.zeros(2)]), "ambiguous"),
    ],
)
def test_unusable_labels(y, message):
    with pytest.raises(InputError, match=message):
        encode_labels(y, -1, 2)


@pytest.mark.parametrize("groups", [UNEVEN_ARRAYS, pd.Series([np.ones(2), np.zeros(2)])])
def test_unusable_groups(groups):
    with pytest.raises(InputError):
        encode_groups(groups, 2)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([[0, 1], [1]], "inhomogeneous shape"),
        (sp.csr_array((np.ones(2), [0, 5], [0, 1, 2]), shape=(2, 2)), "must be < 2"),
    ],
)
def test_an_unusable_graph(graph, message):
    with pytest.raises(InputError, match=message):
        check_graph(graph, 2)


def test_an_operators_rows_of_different_lengths():
    with pytest.raises(InputError, match="inhomogeneous shape"):
        ops.knn([[1, 2], [1]], 1)


@pytest.mark.parametrize(
    ("folds", "y", "message"),
    [
        (LabeledKFold(1), [0, 0, 1, 1], "at least one train/test split"),
        (LabeledKFold(3), [0, 0, 1, 1], "number of members in each class"),
        (LabeledKFold(2, random_state="x"), [0, 0, 1, 1], "cannot be used to seed"),
        (LabeledKFold(2), [0, 0, 1], "inconsistent numbers of samples"),
    ],
)
def test_impossible_folds(folds, y, message):
    with pytest.raises(InputError, match=message):
        list(folds.split(np.eye(4), y))


def test_a_pretrained_model_whose_settings_do_not_fit_it(tmp_path):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    ViTModel(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"size": 16, "image_processor_type": "ViTImageProcessor"})
    )
    with pytest.raises(InputError, match="doesn't match model"):
        Encoder.fit_transform(check_input(np.zeros((2, 8, 8), np.uint8)), False, embed=tmp_path)


def test_a_type_error_stays_one_as_scikit_learns_checks_expect():
    with pytest.raises(TypeError, match="argument must be a string or a real number"):
        check_input(np.array([[{}, 1]], dtype=object))


def test_an_input_error_passes_through_unchanged():
    error = InputError("ours")
    with pytest.raises(InputError) as caught, as_input_error():
        raise error
    assert caught.value is error


def test_images_beside_other_columns_need_a_pretrained_model(tmp_path):
    paths = [str(tmp_path / f"{number}.png") for number in range(8)]
    for number, path in enumerate(paths):
        Image.new("L", (8, 8), 30 * number).save(path)
    x = pd.DataFrame({"photo": paths, "weight": np.linspace(1, 2, 8) ** 2})
    with pytest.raises(InputError, match=r"'photo' cannot be learned from together with .*weight"):
        AutoLabeler().fit(x, [0, 1, 0, 1, -1, -1, -1, -1])


def test_numbers_with_two_decimal_marks_are_not_taken_for_words():
    sizes = [f"{i}.5" for i in range(20)] + [f"{i},5" for i in range(20)]
    with pytest.raises(
        InputError, match=r"'size' has numbers with two decimal marks.*0\.5 and 0,5"
    ):
        AutoLabeler().fit(pd.DataFrame({"size": sizes}), ["a", "b", None, None] * 10)
