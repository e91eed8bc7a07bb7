"""An operation's native kernel and its twin, and the fall back from one to the other."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import torch  # before `load`, so that the CPU's module shares torch's OpenMP pool

_INTERFACE = 7  # kInterface in csrc/bindings/call.h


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


Rule = Callable[..., Any]
Arguments = tuple[Any, ...]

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
