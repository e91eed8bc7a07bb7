"""Two ways to run the CUDA kernels on CPU tensors, so that the operators' tests cover them."""

import ctypes
import importlib.util
import os
import sys
from contextlib import nullcontext
from functools import cache

import torch

from dagefast.ops import dispatch
from dagefast.ops.devices import CPU, moved_to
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


def emulated_launches(kernel=None):
    """So far: of all kernels, or of the one at this address."""
    count = ctypes.CDLL(emulated_module().__file__).emulated_launches
    count.argtypes, count.restype = [ctypes.c_void_p], ctypes.c_int64
    return count(kernel)


class EmulatedGpu(dispatch.Gpu):
    def __init__(self, min_request=0, scratch_budget=2**30):
        """By default each scratch array has its own allocation, which a sanitizer can guard."""
        super().__init__(emulated_module(), CPU, min_request, scratch_budget)

    def _stream(self):
        return nullcontext((-1, 0))

    def _is_capturing(self):
        return False


def by_way_of_the_gpu(operation, arguments):
    device = torch.device("cuda", 0)
    copies = moved_to(device, arguments)
    if hasattr(torch.ops.dagefast, operation.name):
        results = getattr(torch.ops.dagefast, operation.name)(*copies)
    else:
        results = dispatch.run_on_gpu(operation, copies, device)
    if results is None:  # it changes its first two lists
        for original, changed in zip(
            arguments[0] + arguments[1], copies[0] + copies[1], strict=True
        ):
            original.copy_(changed)
    return moved_to(CPU, results)


@cache
def runner(name):
    return EmulatedGpu().run if name == "emulated" else by_way_of_the_gpu
