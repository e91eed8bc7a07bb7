"""Checkpoints that commit 8bc828d wrote part of the way through their runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dagefast.exceptions import InputError
from dagefast.store import tensor_file
from tests.dage.checkpoints import make, make_text

FOLDER = Path(make.__file__).parent


@pytest.fixture
def golden(tmp_path):
    return Path(shutil.copy(FOLDER / "v1.safetensors", tmp_path))


def read(path):
    return tensor_file.read(path, "checkpoint", 3)


def test_it_resumes_to_the_result_of_that_commit(golden):
    """Other instruction sets move the probabilities by up to 1e-7, and the losses by 1e-5."""
    steps = []
    got = make.result(make.fit(golden, lambda step, *_: steps.append(step)))
    want = json.loads((FOLDER / "v1.json").read_text())
    assert steps[0] == make.STOPPED_AFTER + 1
    for network in ("teacher", "student"):
        np.testing.assert_allclose(got[network], want[network], atol=2e-5, rtol=0)
    assert got["history"] == [pytest.approx(entry, abs=5e-4) for entry in want["history"]]
    assert got["comparison"] == want["comparison"]


def test_a_run_of_that_commits_default_recipe_ends_by_that_recipe(tmp_path):
    """Also after a second pause, when today's code has written the file."""
    path = Path(shutil.copy(FOLDER / "v1-text.safetensors", tmp_path))
    assert make_text.fit(path, time_limit=1e-9).n_steps_ == 2
    assert read(path).version == 3
    want = json.loads((FOLDER / "v1-text.json").read_text())
    np.testing.assert_allclose(make_text.fit(path).predict_proba(make_text.X[:12]), want, atol=2e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"refresh": 7}, "refresh was 50, and is now 7"),
        ({"flip": True}, "student_augmentation.flip was False, and is now True"),
        ({"augment": False}, "student_augmentation.shift was 0.1, and is now 0"),
        ({"learn_graph": False, "pseudo_label_weight": 0}, "pseudo_label_weight was 1.0"),
        ({"recipe": "paper"}, "recipe was default, and is now paper"),
    ],
)
def test_it_is_refused_when_a_setting_differs(golden, arguments, message):
    with pytest.raises(InputError, match=message):
        make.fit(golden, **arguments)


def test_an_unknown_setting_is_not_passed_over(golden):
    content, tensors, version = read(golden)
    content["recipe"]["momentum"] = 0.9
    tensor_file.write(golden, "checkpoint", version, content, tensors)
    with pytest.raises(InputError, match="has the setting momentum"):
        make.fit(golden)
