import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["DAGEFAST_STRICT"] = "1"

from dagefast.ops import _backend

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=_backend.available())
def backend(request):
    """Each instruction set that this machine runs, and then the twins."""
    with _backend.using(request.param):
        yield request.param


@pytest.fixture(params=_backend.available()[:-1])
def native(request):
    with _backend.using(request.param):
        yield request.param


@pytest.fixture(scope="session")
def data():
    """Finds a file of the real data, or skips."""

    def find(name):
        folder = os.environ.get("DAGEFAST_DATA")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"needs {name} in the folder that DAGEFAST_DATA names")
        return Path(folder) / name

    return find


@pytest.fixture(scope="session")
def python():
    """Runs Python in a new process, from the checkout's root."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run
