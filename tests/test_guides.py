"""Runs the commands of docs/guides as they stand."""

import re
import shlex
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_digits

from tests.command import column, dagefast
from tests.tools import ROOT


def commands(guide):
    blocks = re.findall(r"```sh\n(.*?)```", guide.read_text(), re.S)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


def run(words):
    assert words[0] == "dagefast"
    if ">" in words:
        Path(words[-1]).write_text(printed := dagefast(*words[1:-2]).stdout)
        assert len(printed.splitlines()) == 1 + int(words[words.index("-n") + 1])
        return None
    dagefast(*words[1:])
    out = Path(words[words.index("--out") + 1])
    labels = column(out / "predictions.csv" if out.is_dir() else out, "predicted_label")
    assert len(set(labels)) > 1
    return labels


@pytest.mark.parametrize("guide", sorted((ROOT / "docs/guides").glob("*.md")), ids=lambda p: p.stem)
def test_the_commands_run(guide, samples):
    assert commands(guide)
    for words in commands(guide):
        if "--embed" not in words:
            run(words)


@pytest.mark.parametrize("name", ["texts", "images"])
def test_the_commands_with_a_pretrained_model_label_well(name, samples):
    (words,) = [each for each in commands(ROOT / f"docs/guides/{name}.md") if "--embed" in each]
    try:
        hf_hub_download(words[words.index("--embed") + 1], "config.json", etag_timeout=10)
    except OSError:
        pytest.skip("needs Hugging Face")
    if name == "texts":
        truth = ["card"] * 20 + ["transfer"] * 20 + ["app"] * 20
    labels = run(words)
    if name == "images":
        rows = [int(Path(path).stem) for path in column(Path("run/predictions.csv"), "path")]
        truth = [f"digit {load_digits(n_class=3).target[row]}" for row in rows]
    assert sum(a == b for a, b in zip(labels, truth, strict=True)) > 0.85 * len(truth)
