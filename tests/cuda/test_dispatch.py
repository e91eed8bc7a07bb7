"""A kernel's self-test and its fall back, lack of memory, and machines without a GPU."""

import json
import re
import shutil
import sys
import tomllib
from dataclasses import replace
from itertools import chain

import pytest
import torch

from dagefast import info, ops
from dagefast.ops import dispatch
from dagefast.ops.devices import explaining_lack_of_memory
from tests import tools
from tests.cuda.devices import EmulatedGpu

X = torch.tensor([[0.0], [1.0], [3.0]])


@pytest.fixture
def gpu_whose_kernels(monkeypatch):
    """Runs the operators on a new emulated GPU, with spoil(kernel's results, x) after each call."""

    def install(spoil):
        gpu = EmulatedGpu()

        def run(operation, arguments):
            def native(kernels, x, *rest):
                return spoil(operation.native(kernels, x, *rest), x[0])

            return gpu.run(replace(operation, native=native), arguments)

        monkeypatch.setitem(dispatch.cpu_runners, dispatch.instruction_set(), run)
        monkeypatch.setattr(dispatch, "gpus", {gpu.device: gpu})
        return gpu

    monkeypatch.setattr(dispatch, "_warned", set())
    monkeypatch.setenv("DAGEFAST_STRICT", "0")
    return install


def test_a_sound_kernel_has_one_self_test(gpu_whose_kernels):
    seen = []
    gpu_whose_kernels(lambda results, x: seen.append(len(x)) or results)
    for _ in range(2):
        assert ops.knn(X, 1)[0].tolist() == [[1], [0], [1]]
    assert len(seen) == 8 + 2  # two types, dense and sparse, with and without queries
    assert info()["cuda"]["kernels"] == {"cpu": {"knn": "in use"}}


@pytest.mark.parametrize("spoil", [lambda i, d: (i.flip(1), d), lambda i, d: (i, d * 1.01)])
def test_a_wrong_kernel_gives_way_to_its_twin(gpu_whose_kernels, monkeypatch, spoil):
    gpu = gpu_whose_kernels(lambda results, x: spoil(*results))
    with pytest.warns(RuntimeWarning, match="kernel knn disagrees with PyTorch"):
        indices, distances = ops.knn(X, 2)
    assert (indices[0].tolist(), distances[0].tolist()) == ([1, 2], [1, 9])
    assert not dispatch.runs_no_twin(gpu.device)
    monkeypatch.setenv("DAGEFAST_STRICT", "1")
    with pytest.raises(RuntimeError, match="DAGEFAST_STRICT=1"):
        ops.knn(X, 2)


@pytest.mark.parametrize("in_self_test", [True, False])
def test_a_launch_error_gives_way_to_the_twin(gpu_whose_kernels, in_self_test):
    def fail(results, x):
        if in_self_test or len(x) == len(X):
            raise gpu.module.DeviceError("no kernel image")
        return results

    gpu = gpu_whose_kernels(fail)
    with pytest.warns(RuntimeWarning, match=r"kernel knn failed \(no kernel image\)"):
        assert ops.knn(X, 1)[0].tolist() == [[1], [0], [1]]


def test_lack_of_scratch_memory_is_explained(emulated, monkeypatch):
    def empty(*_, **__):
        raise torch.OutOfMemoryError(
            "CUDA out of memory. Tried to allocate 9 GiB. GPU 0 has 1. Hint"
        )

    ops.knn(X, 1)
    monkeypatch.setattr(torch, "empty", empty)
    message = "the GPU ran out of memory: do this. Tried to allocate 9 GiB. GPU 0 has 1$"
    with (
        pytest.raises(torch.OutOfMemoryError, match=message),
        explaining_lack_of_memory("do this"),
    ):
        ops.knn(X, 1)


def test_the_module_is_built_where_nvcc_is_found():
    tools.need("nvcc")
    assert info()["cuda_built"]


def test_each_architecture_has_tensor_core_instructions_and_no_local_memory():
    tools.need("nvcc")
    module, dump = dispatch.load("cuda")[0], tools.from_nvidia("cuobjdump")
    finding_nvdisasm = "env", f"NVDISASM_PATH={tools.from_nvidia('nvdisasm').parent}"
    kernels = "dense_minima_kernel", "dense_shortlists_kernel", "anchor_keys_kernelIf"
    usage = tools.run(dump, "--dump-resource-usage", module.__file__)
    assert set(re.findall(r"(?:STACK|LOCAL):(\d+)", usage)) == {"0"}
    names = {
        name for name in re.findall(r"Function (\w+):", usage) if any(k in name for k in kernels)
    }
    code = tools.run(*finding_nvdisasm, dump, "-sass", "-fun", ",".join(names), module.__file__)
    bodies = code.split("Function : ")[1:]
    assert len(bodies) == 4 * len(module.ARCHITECTURES.split())
    assert all("HMMA" in body for body in bodies)


def test_no_two_extras_install_a_faiss_of_their_own():
    """faiss-gpu and faiss-cpu overwrite each other's files."""
    project = tomllib.loads((tools.ROOT / "pyproject.toml").read_text())["project"]
    required = chain(*project["optional-dependencies"].values())
    assert len([name for name in required if name.startswith("faiss")]) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_driver_the_module_imports_and_refuses_cleanly():
    module = pytest.importorskip("_dagefast_cuda")
    assert info()["device"] == "cpu"
    with pytest.raises(module.DeviceError):
        module.Kernels(0, 0, lambda size: 0, 0, 0)


def test_without_the_module_info_says_why(python):
    hidden = (
        "import sys; sys.modules['_dagefast_cuda'] = None; from dagefast.cli import main; main()"
    )
    described = json.loads(python("-c", hidden, "info").stdout)
    assert (described["cuda_built"], described["device"]) == (False, "cpu")
    assert "nvcc" in described["cuda"]["not_built"]


def test_without_nvcc_the_build_is_for_the_cpu(tmp_path):
    import pybind11

    tools.need("cmake")
    found = f"-Dpybind11_DIR={pybind11.get_cmake_dir()}", f"-DPython_EXECUTABLE={sys.executable}"
    no_compiler = f"CUDACXX={shutil.which('false')}"
    output = tools.run("env", no_compiler, "cmake", "-S", tools.ROOT, "-B", tmp_path, *found)
    assert "building for the CPU only" in output
