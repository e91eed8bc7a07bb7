"""The GPU's back end, which runs an operation on torch's stream and with its allocator.

Each kernel is compared with its twin before its first use on a GPU. If it disagrees, or if a launch
fails, the twin takes its place from then on.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from dagefast.ops.runtime import self_test
from dagefast.ops.runtime.devices import CPU, moved_to
from dagefast.ops.runtime.operation import Arguments, Operation, fall_back, load, run_twin
from dagefast.utils.system import is_forked

# Small scratch arrays share allocations of this many bytes, unless torch's own sharing is off too,
# as it is for compute-sanitizer.
_MIN_REQUEST = 0 if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") else 2**20
# A kernel that can work in passes takes this fraction of the GPU's memory as scratch at most.
_SCRATCH_FRACTION = 1 / 16


@dataclass
class Gpu:
    """One GPU, with its limits on scratch memory and the results of its kernels' self-tests."""

    module: Any
    device: torch.device
    min_request: int  # bytes
    scratch_budget: int  # bytes
    # What is wrong with each kernel that has had its self-test or has failed: "" for nothing.
    kernel_errors: dict[str, str] = field(default_factory=dict)
    _self_test_lock: threading.RLock = field(default_factory=threading.RLock)

    def run(self, operation: Operation, arguments: Arguments) -> Any:
        """Run the operation's kernel, or its twin if the kernel has failed."""
        if not operation.has_gpu_kernel:
            return run_twin(operation, arguments)
        name = operation.name
        # A self-test waits for the device, which the capture of a CUDA graph does not allow.
        if name not in self.kernel_errors and not self._is_capturing():
            with self._self_test_lock:
                if name not in self.kernel_errors:
                    self.kernel_errors[name] = self._self_test(operation)
        if not self.kernel_errors.get(name):
            try:
                return self._launch(operation, arguments)
            except self.module.DeviceError as error:
                self.kernel_errors[name] = f"failed ({error})"
        fall_back(f"on {self.device}, its kernel {name} {self.kernel_errors[name]}")
        return run_twin(operation, arguments)

    def _launch(self, operation: Operation, arguments: Arguments) -> Any:
        # Released on return, which is safe: torch hands memory on in the order of the stream.
        scratch = []

        def allocate(size: int) -> int:
            scratch.append(torch.empty(size, dtype=torch.uint8, device=self.device))
            return scratch[-1].data_ptr()

        with self._stream() as (number, stream):
            kernels = self.module.Kernels(
                number, stream, allocate, self.min_request, self.scratch_budget
            )
            return operation.native(kernels, *arguments)

    def _self_test(self, operation: Operation) -> str:
        """Compare the kernel with its twin on the CPU, and return what is wrong, or else ""."""
        for arguments in operation.self_test():
            copies = moved_to(self.device, arguments, copy=True)
            try:
                got = self._launch(operation, copies)
            except self.module.DeviceError as error:
                return f"failed ({error})"
            want = run_twin(operation, arguments)
            if want is None:  # the operation changes its arguments in place
                got, want = copies, arguments
            if not self_test.agree(got, want):
                return "disagrees with PyTorch on a small input"
        return ""

    @contextmanager
    def _stream(self) -> Iterator[tuple[int, int]]:
        """Make the device current, and yield its number and its current stream's handle."""
        with torch.cuda.device(self.device):
            yield self.device.index, torch.cuda.current_stream().cuda_stream

    def _is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()


in_use: dict[torch.device, Gpu] = {}


def run(operation: Operation, arguments: Arguments, device: torch.device) -> Any:
    """Run the operation on tensors that are all on `device`."""
    module, why_missing = load("cuda")
    if module is None:
        fall_back(why_missing)
        return run_twin(operation, arguments)
    if device.type != "cuda":
        raise ValueError(f"{operation.name} got tensors on both the CPU and a GPU")
    if device not in in_use:
        budget = int(_SCRATCH_FRACTION * torch.cuda.get_device_properties(device).total_memory)
        in_use.setdefault(device, Gpu(module, device, _MIN_REQUEST, budget))
    with explaining_lack_of_memory(f"{operation.name} needs fewer rows at a time, or the CPU"):
        return in_use[device].run(operation, arguments)


def is_built() -> bool:
    """Return whether the CUDA module is installed."""
    return load("cuda")[0] is not None


def automatic_device() -> torch.device:
    """Return torch's current GPU if there is one and our kernels are built, or else the CPU."""
    if not is_forked() and torch.cuda.is_available() and is_built():
        # Asking torch would start CUDA, which a fit that stays on the CPU should not wait for.
        return torch.device(
            "cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        )
    return CPU


def runs_no_twin(device: torch.device) -> bool:
    """Return whether no kernel has failed on the device so far.

    A twin may wait for the device, which a CUDA graph cannot do.
    """
    return is_built() and not (device in in_use and any(in_use[device].kernel_errors.values()))


def current_stream(device: torch.device) -> Any:
    """Return the calling thread's stream on a GPU, or None for the CPU."""
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def launching_threads(workers: int, device: torch.device) -> int:
    """Return how many Python threads should share work on the device.

    A GPU gets one: threads that only launch kernels would take turns at the GIL, and wait for each
    other.
    """
    return 1 if device.type == "cuda" else workers


def on_stream(stream: Any) -> AbstractContextManager[Any]:
    """Put a worker thread on a stream from `current_stream`, in place of the default stream."""
    return nullcontext() if stream is None else torch.cuda.stream(stream)


@contextmanager
def explaining_lack_of_memory(remedy: str) -> Iterator[None]:
    """Add `remedy` to torch's error for a full GPU, and keep only the sizes of its message."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        sizes = str(error).split(". ")[1:3]  # in torch's text: what was asked for, and what is free
        message = ". ".join([f"the GPU ran out of memory: {remedy}", *sizes])
        raise torch.OutOfMemoryError(message) from error
