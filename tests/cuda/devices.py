"""Two ways to run the CUDA kernels on CPU tensors, so that the operators' tests cover them."""

import importlib.util
import os
import sys
from contextlib import nullcontext
from functools import cache

import torch

from dagefast.ops import _gpu, _samples
from tests import tools


def build_emulation(variant, *targets):
    """The folder of "plain", "address" or "thread"."""
    tools.need_x86_linux()
    import pybind11

    options = f"-Dpybind11_DIR={pybind11.get_cmake_dir()}", f"-DPython_EXECUTABLE={sys.executable}"
    source = tools.ROOT / "tests/cuda/emulation"
    return tools.build(source, "emulation", *options, targets=targets or [variant]) / variant


@cache
def emulated_module():
    folder = os.environ.get("DAGEFAST_EMULATION") or build_emulation("plain")
    path = f"{folder}/_dagefast_cuda.so"
    spec = importlib.util.spec_from_file_location("emulated._dagefast_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class EmulatedGpu(_gpu.Gpu):
    def __init__(self):
        super().__init__(emulated_module(), torch.device("cpu"))

    def _stream(self):
        return nullcontext((-1, 0))

    def _is_capturing(self):
        return False


def by_way_of_the_gpu(operation, arguments):
    copies = _samples.copied_to("cuda", arguments)
    results = getattr(torch.ops.dagefast, operation.name)(*copies)
    if results is None:  # it changes its first two lists
        for original, changed in zip(
            arguments[0] + arguments[1], copies[0] + copies[1], strict=True
        ):
            original.copy_(changed)
    return _samples.copied_to("cpu", results)


@cache
def runner(name):
    return EmulatedGpu().run if name == "emulated" else by_way_of_the_gpu
