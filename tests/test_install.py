"""Installs the committed tree as users do, and runs the main job outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_package_labels_digits_natively(tmp_path, route):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "env")
    python, source = tmp_path / "env/bin/python", f"git+{ROOT.as_uri()}"
    if route == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", source)
        (source,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", "-c", ROOT / "constraints.txt", source)
    assert json.loads(run(tmp_path / "env/bin/dagefast", "info"))["cpu"] != "reference"
    assert float(run(python, ROOT / "docs/examples/digits.py").split()[-1].rstrip("%")) > 90
