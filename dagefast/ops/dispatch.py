"""The way from an operator's call to a native kernel, or to its twin in plain PyTorch.

`register` defines the operator in torch's dispatcher. The CPU runs it on the best instruction set,
and a GPU on torch's stream and with its allocator. Each kernel is compared with its twin before its
first use on a GPU. If it disagrees, or if a launch fails, the twin takes its place from then on.
"""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch  # before `load`, so that the CPU's module shares torch's OpenMP pool
from torch import Tensor

from dagefast.exceptions import InputError
from dagefast.ops import self_test
from dagefast.ops.devices import CPU, explaining_lack_of_memory, kernel_threads, moved_to
from dagefast.ops.self_test import Arguments
from dagefast.utils import is_forked

Rule = Callable[..., Any]

_INTERFACE = 9  # kInterface in csrc/bindings/call.h
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_NATIVE_DEVICES = ("cpu", "cuda")
# Small scratch arrays share allocations of this many bytes, unless torch's own sharing is off too,
# as it is for compute-sanitizer.
_MIN_REQUEST = 0 if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") else 2**20
# A kernel that can work in passes takes this fraction of the GPU's memory as scratch at most.
_SCRATCH_FRACTION = 1 / 16

# Library, and not custom_op: a third of the overhead per call, and no slow first call.
_library = torch.library.Library("dagefast", "DEF")
_warned: set[str] = set()


@dataclass(frozen=True)
class Operation:
    """What a back end needs to run one operation."""

    name: str
    twin: Rule  # the reference implementation, in plain PyTorch
    native: Rule  # takes a compiled module's `Kernels` before the operator's own arguments
    self_test: Callable[[], Iterable[Arguments]]  # calls on the CPU that reach all its GPU kernels
    has_cpu_kernel: bool = True  # without one, the CPU runs the twin
    has_gpu_kernel: bool = True  # likewise


def register(
    schema: str,
    *,
    twin: Rule,
    fake: Rule,
    native: Rule | None = None,
    gradient: tuple[Rule, Rule] | None = None,
    has_gpu_kernel: bool = True,
) -> Rule:
    """Define ``torch.ops.dagefast.<name>`` and return a function that calls it.

    `twin` and `fake`, the shape rule, take the schema's arguments. By default `fake` also allocates
    the outputs, and the binding of this name gets the arguments and then those. For a binding that
    takes others, `native` makes the call: it gets a compiled module's `Kernels` and the arguments.
    `gradient` is autograd's pair (setup_context, backward).
    """
    name = schema.partition("(")[0]

    def fill_outputs(kernels: Any, *args: Any) -> Any:
        out = fake(*args)
        getattr(kernels, name)(*args, *((out,) if isinstance(out, Tensor) else out or ()))
        return out

    calls = partial(self_test.for_self_test, name)
    operation = Operation(name, twin, native or fill_outputs, calls, has_gpu_kernel=has_gpu_kernel)

    def on_other_device(*args: Any) -> Any:
        fall_back("its kernels run on the CPU and on CUDA only")
        return run_twin(operation, args)

    def on_gpu(*args: Any) -> Any:
        return run_on_gpu(operation, args, _first_tensor(args).device)

    _library.define(schema)
    _library.impl(name, lambda *args: run_on_cpu(operation, args), "CPU")
    _library.impl(name, on_gpu, "CUDA")
    _library.impl(name, on_other_device, "CompositeExplicitAutograd")
    torch.library.register_fake(f"dagefast::{name}", fake, lib=_library)
    if gradient is not None:
        setup, backward = gradient
        torch.library.register_autograd(
            f"dagefast::{name}", backward, setup_context=setup, lib=_library
        )
    operator = getattr(torch.ops.dagefast, name).default

    differentiable = gradient and "[]" not in schema and _as_autograd_function(operation, *gradient)

    def call(*args: Any) -> Any:
        # The dispatcher takes longer than a small kernel, and has nothing to add to these cases.
        if not torch.compiler.is_compiling():
            device = _first_tensor(args).device
            with_grad = torch.is_grad_enabled()
            if device.type in _NATIVE_DEVICES and _are_plain(args, device, with_grad=with_grad):
                return run_on(device, operation, args)
            if differentiable and _are_plain(args, CPU, with_grad=False):
                return differentiable(*args)
        return operator(*args)

    return call


def run_on(device: torch.device, operation: Operation, arguments: Arguments) -> Any:
    """Run the operation without the dispatcher, and so without autograd."""
    if device.type == "cuda":
        return run_on_gpu(operation, arguments, device)
    return run_on_cpu(operation, arguments)


def _first_tensor(args: Arguments) -> Tensor:
    return args[0] if isinstance(args[0], Tensor) else args[0][0]


def _as_autograd_function(operation: Operation, setup: Rule, rule: Rule) -> Rule:
    """Return the CPU's operation with its gradient. No argument may be a list of tensors."""

    class Recorded(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            output = run_on_cpu(operation, args)
            setup(ctx, args, output)
            return output

        backward = staticmethod(rule)

    return Recorded.apply


def _are_plain(args: Iterable[Any], device: torch.device, *, with_grad: bool) -> bool:
    """Return whether all tensors are ordinary, on the device, and not recorded by autograd."""
    for arg in args:
        if isinstance(arg, Tensor):
            is_recorded = with_grad and arg.requires_grad
            if type(arg) not in _PLAIN_TYPES or arg.device != device or is_recorded:
                return False
        elif isinstance(arg, list | tuple) and not _are_plain(arg, device, with_grad=with_grad):
            return False
    return True


# The compiled modules, and the twins that stand in for them.


@cache
def load(device: str) -> tuple[Any, str]:
    """Return the module for "cpu" or "cuda" and "", or else None and the reason and remedy."""
    tools = " where nvcc is on the PATH" if device == "cuda" else ""
    remedy = f"run `pip install .` in dagefast's source folder{tools} to build it"
    try:
        module = import_module(f"_dagefast_{device}")
    except ImportError as error:
        return None, f"its compiled module did not load ({error}); {remedy}"
    if module.INTERFACE != _INTERFACE:
        return None, f"its compiled module was built from another version; {remedy}"
    return module, ""


def run_twin(operation: Operation, arguments: Arguments) -> Any:
    """Run the twin in its arguments' own precision, as the native kernel does under autocast."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        return operation.twin(*arguments)


def is_strict() -> bool:
    """Return whether DAGEFAST_STRICT=1 makes any fall back to slower code an error."""
    return os.environ.get("DAGEFAST_STRICT") == "1"


def fall_back(reason: str) -> None:
    """Warn once that a twin stands in for a kernel, or refuse under DAGEFAST_STRICT=1."""
    if is_strict():
        raise RuntimeError(f"DAGEFAST_STRICT=1, and dagefast has no native kernel: {reason}")
    if reason not in _warned:
        _warned.add(reason)
        message = f"dagefast is running on plain PyTorch, which is much slower: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


# The CPU.


_cpu_module, _why_missing = load("cpu")
_requested = os.environ.get("DAGEFAST_CPU") or None


def _run_native(chosen: Any, operation: Operation, arguments: Arguments) -> Any:
    if not operation.has_cpu_kernel:
        return run_twin(operation, arguments)
    return operation.native(_cpu_module.Kernels(chosen, kernel_threads()), *arguments)


# By instruction set, the fastest first. The twins come last.
cpu_runners: dict[str, Callable[[Operation, Arguments], Any]] = {
    s.name: partial(_run_native, s) for s in (_cpu_module.instruction_sets() if _cpu_module else [])
}
cpu_runners["reference"] = run_twin


def instruction_set() -> str:
    """Return the key in `cpu_runners` that is in use: DAGEFAST_CPU's, or else the fastest."""
    if _requested is None:
        return next(iter(cpu_runners))
    if _requested not in cpu_runners:
        choices = ", ".join(cpu_runners)
        raise InputError(f"DAGEFAST_CPU is {_requested!r}, but this machine runs only: {choices}")
    return _requested


def run_on_cpu(operation: Operation, arguments: Arguments) -> Any:
    """Run the operation on CPU tensors."""
    if _cpu_module is None and _requested is None:
        fall_back(_why_missing)
    return cpu_runners[instruction_set()](operation, arguments)


@contextmanager
def using_instruction_set(name: str) -> Iterator[None]:
    """Run the whole process on one of the `cpu_runners` for a while."""
    global _requested
    previous = _requested
    _requested = name
    try:
        yield
    finally:
        _requested = previous


# GPUs.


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


gpus: dict[torch.device, Gpu] = {}


def run_on_gpu(operation: Operation, arguments: Arguments, device: torch.device) -> Any:
    """Run the operation on tensors that are all on `device`."""
    module, why_missing = load("cuda")
    if module is None:
        fall_back(why_missing)
        return run_twin(operation, arguments)
    if device.type != "cuda":
        raise ValueError(f"{operation.name} got tensors on both the CPU and a GPU")
    if device not in gpus:
        budget = int(_SCRATCH_FRACTION * torch.cuda.get_device_properties(device).total_memory)
        gpus.setdefault(device, Gpu(module, device, _MIN_REQUEST, budget))
    with explaining_lack_of_memory(f"{operation.name} needs fewer rows at a time, or the CPU"):
        return gpus[device].run(operation, arguments)


def has_cuda_module() -> bool:
    """Return whether the CUDA module is installed."""
    return load("cuda")[0] is not None


def automatic_device() -> torch.device:
    """Return torch's current GPU if there is one and our kernels are built, or else the CPU."""
    if not is_forked() and torch.cuda.is_available() and has_cuda_module():
        # Asking torch would start CUDA, which a fit that stays on the CPU should not wait for.
        return torch.device(
            "cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        )
    return CPU


def runs_no_twin(device: torch.device) -> bool:
    """Return whether no kernel has failed on the device so far.

    A twin may wait for the device, which a CUDA graph cannot do.
    """
    return has_cuda_module() and not (device in gpus and any(gpus[device].kernel_errors.values()))
