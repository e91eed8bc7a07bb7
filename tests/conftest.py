import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ["DAGEFAST_STRICT"] = "1"

from dagefast.ops import dispatch
from tests.cuda import devices
from tests.tools import ROOT, missing

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("DAGEFAST_EXAMPLES", 60)),  # fewer under a sanitizer
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


CUDA = ["emulated", *["gpu"] * torch.cuda.is_available()]


def running_on(name):
    with pytest.MonkeyPatch.context() as patch:
        if name in CUDA:
            patch.setitem(dispatch.cpu_runners, name, devices.runner(name))
        with dispatch.using_instruction_set(name):
            yield name


@pytest.fixture(params=[*dispatch.cpu_runners, *CUDA])
def backend(request):
    """Each instruction set that this machine runs, the twins, and the CUDA kernels."""
    yield from running_on(request.param)


@pytest.fixture(params=[*list(dispatch.cpu_runners)[:-1], *CUDA])
def native(request):
    yield from running_on(request.param)


@pytest.fixture(params=list(dispatch.cpu_runners)[:-1])
def instruction_set(request):
    yield from running_on(request.param)


@pytest.fixture(params=CUDA)
def cuda(request):
    """The CUDA kernels: in the emulation, and on a GPU if there is one."""
    yield from running_on(request.param)


@pytest.fixture
def emulated():
    yield from running_on("emulated")


@pytest.fixture(autouse=True)
def on_the_cpu_outside_cuda_tests(request, monkeypatch):
    """Many tests expect the same bits twice, which torch does not promise on a GPU."""
    if request.path.parent.name != "cuda":
        monkeypatch.setattr(dispatch, "automatic_device", lambda: torch.device("cpu"))


@pytest.fixture(scope="session")
def data():
    """Finds a file of the real data. Where CI has the folder, a missing file is a failure."""

    def find(name):
        folder = os.environ.get("DAGEFAST_DATA")
        if not folder or not Path(folder).is_dir():
            pytest.skip("needs the folder of real data that DAGEFAST_DATA names")
        if not (Path(folder) / name).exists():
            missing(f"{name} in the folder that DAGEFAST_DATA names")
        return Path(folder) / name

    return find


@pytest.fixture(scope="session")
def python():
    """Runs Python in a new process, from the checkout's root."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGEFAST_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """The guides' files, in the current folder."""
    runpy.run_path(ROOT / "docs/examples/make_samples.py")["write_samples"](tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_report(monkeypatch):
    """It takes longer than a small fit, and tests/report covers it."""
    monkeypatch.setattr("dagefast.report.page.render", lambda *_: "")
