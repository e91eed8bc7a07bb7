"""The CPU's back end, which runs an operation on the best instruction set, or on its twin."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dagefast.exceptions import InputError
from dagefast.ops.runtime import operation
from dagefast.ops.runtime.devices import kernel_threads
from dagefast.ops.runtime.operation import Arguments, Operation, fall_back, run_twin

REFERENCE = "reference"

_module, _why_missing = operation.load("cpu")
_requested = os.environ.get("DAGEFAST_CPU") or None


def _run_native(instruction_set: Any, operation: Operation, arguments: Arguments) -> Any:
    if not operation.has_cpu_kernel:
        return run_twin(operation, arguments)
    return operation.native(_module.Kernels(instruction_set, kernel_threads()), *arguments)


# By instruction set, the fastest first. The twins come last.
runners: dict[str, Callable[[Operation, Arguments], Any]] = {
    **{s.name: partial(_run_native, s) for s in (_module.instruction_sets() if _module else [])},
    REFERENCE: run_twin,
}


def current_name() -> str:
    """Return the key in `runners` that is in use: DAGEFAST_CPU's, or else the fastest."""
    if _requested is None:
        return next(iter(runners))
    if _requested not in runners:
        choices = ", ".join(runners)
        raise InputError(f"DAGEFAST_CPU is {_requested!r}, but this machine runs only: {choices}")
    return _requested


def run(operation: Operation, arguments: Arguments) -> Any:
    """Run the operation on CPU tensors."""
    if _module is None and _requested is None:
        fall_back(_why_missing)
    return runners[current_name()](operation, arguments)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Run the whole process on one of the `runners` for a while."""
    global _requested
    previous = _requested
    _requested = name
    try:
        yield
    finally:
        _requested = previous
