"""A model file that was altered, and given a new checksum, is refused by `load`."""

import pytest
import torch
from safetensors.torch import save_file

from dagefast import InputError, load
from dagefast.store import objects, tensor_file
from tests.compatibility.kept import KEPT
from tests.compatibility.models.make import ROWS, new_rows


def find(node, tag):
    """Yield the fields of each object with this tag."""
    if isinstance(node, dict) and node.get("class") == tag:
        yield node["fields"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from find(child, tag)


def assert_damaged(path, content, tensors, cause="", version=1):
    tensor_file.write(path, "model", version, content, tensors)
    with pytest.raises(InputError, match=f"is damaged: .*{cause}"):
        load(path)


@pytest.mark.parametrize(
    ("name", "tag", "field", "value"),
    [
        ("pglearn", "Encoder", "shape", {"tuple": [10**9]}),
        ("pglearn", "Encoder", "shape", {"tuple": [24]}),
        ("dage", "Encoder", "picture", {"tuple": [10**5, 10**5, 3]}),
        ("auto", "Column", "width", 10**9),
        ("auto", "Column", "kind", "other"),
        ("auto", "Column", "weight", float("inf")),
        ("auto", "Column", "weight", 10**30),
        ("auto", "Vocabulary", "words", {"tuple": ["one"]}),
        ("sparse", "Rows", "width", 10**9),
        ("sparse", "Rows", "width", 3),
        ("pglearn", "Nodes", "k", "3"),
        ("pglearn", "Nodes", "factor", float("nan")),
        ("pglearn", "PGLearn", "classes_", {"number": 999, "texts": ["a"], "objects": False}),
        ("plain", "Calibration", "sharpness", float("inf")),
    ],
)
def test_a_field_that_does_not_fit(tmp_path, name, tag, field, value):
    content, tensors, _ = tensor_file.read(KEPT / f"v1-{name}.dagefast", "model", 1)
    for fields in find(content, tag):
        fields[field] = value
    assert_damaged(tmp_path / "m", content, tensors)


@pytest.mark.parametrize(
    ("name", "tag", "field", "change"),
    [
        ("plain", "LinearRule", "slopes", lambda t: t * torch.nan),
        ("plain", "LinearRule", "slopes", lambda t: t[: len(t) // 2]),
        ("plain", "LinearRule", "slopes", torch.Tensor.half),
        ("plain", "Scaling", "centre", lambda t: t + torch.inf),
        ("plain", "AutoLabeler", "_labeled", lambda t: t + 1000),
        ("auto", "Assessment", "heard", lambda t: t[:-1]),
        ("pglearn", "GraphModel", "reached", lambda t: t[:1]),
        ("pglearn", "Rows", "values", torch.flatten),
    ],
)
def test_a_tensor_that_does_not_fit(tmp_path, name, tag, field, change):
    content, tensors, _ = tensor_file.read(KEPT / f"v1-{name}.dagefast", "model", 1)
    node = next(find(content, tag))[field]
    changed = tensors[str(node["number"])] = change(tensors[str(node["number"])])
    node["array" if "array" in node else "tensor"] = str(changed.dtype)
    assert_damaged(tmp_path / "m", content, tensors)


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("sparse", "n_features", 10**9),
        ("sparse", "n_features", 3),
        ("sparse", "n_features", 300),
        ("plain", "n_features", 5),
        ("plain", "values", None),
    ],
)
def test_packed_rows_that_do_not_fit(tmp_path, name, field, value):
    content, tensors, _ = tensor_file.read(KEPT / f"v7-{name}.dagefast", "model", 7)
    next(find(content, "PackedMatrix"))[field] = value
    assert_damaged(tmp_path / "m", content, tensors, version=7)


def test_a_category_that_claims_to_be_a_vector(tmp_path):
    content, tensors, _ = tensor_file.read(KEPT / "v7-auto.dagefast", "model", 7)
    next(each for each in find(content, "Column") if each["kind"] == "category")["kind"] = "vector"
    assert_damaged(tmp_path / "m", content, tensors, "columns", version=7)


def test_few_values_do_not_unpack_to_a_huge_matrix(tmp_path):
    content, tensors, _ = tensor_file.read(KEPT / "v7-sparse.dagefast", "model", 7)
    next(find(content, "PackedMatrix")).update(is_dense=True, n_features=10**9)
    assert_damaged(tmp_path / "m", content, tensors, "too few values", version=7)


def test_probabilities_that_overflow_only_for_some_rows(tmp_path):
    content, tensors, _ = tensor_file.read(KEPT / "v1-pglearn.dagefast", "model", 1)
    next(find(content, "Nodes"))["factor"] = -1e308
    tensor_file.write(tmp_path / "m", "model", 1, content, tensors)
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "m").predict(100 * new_rows("pglearn", ROWS))


def test_a_deep_tree(tmp_path):
    tree = []
    for _ in range(100):
        tree = [tree]
    assert_damaged(tmp_path / "m", {"model": tree}, {}, "nested too deeply")
    text = "[" * 100_000 + "]" * 100_000
    header = {"kind": "model", "version": "1", "content": text}
    save_file({}, tmp_path / "m", header | {"sha256": tensor_file.digest([], f"{text}[]")})
    with pytest.raises(InputError, match=r"is damaged: .*too deep"):
        load(tmp_path / "m")


def test_a_part_that_recurs_without_bound(tmp_path):
    words = {"number": 0, "class": "ImageScaling"}
    words["fields"] = {"shape": [1], "means": [0] * 1000, "deviations": [1]}
    assert_damaged(tmp_path / "m", {"model": [words, *[{"same": 0}] * 1000]}, {}, "nested")


def test_one_long_text_does_not_widen_the_others():
    node = {"number": 0, "objects": False, "texts": ["a" * 10_000, *[""] * 10_000]}
    assert objects.rebuild(node, {}, 1, {}).nbytes < 10**6
