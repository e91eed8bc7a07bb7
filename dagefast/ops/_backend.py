"""Finds the native module, and chooses the instruction set that runs."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch  # noqa: F401  (first, so that the native module shares torch's OpenMP pool)

REFERENCE = "reference"
_INTERFACE = 2  # kInterface in csrc/bindings/cpu.cpp


def _load() -> tuple[dict[str, Any], str]:
    """The native instruction sets by name, fastest first, or none and the reason."""
    try:
        import _dagefast_cpu
    except ImportError as error:
        return {}, f"its compiled module did not load ({error})"
    if _dagefast_cpu.INTERFACE != _INTERFACE:
        return {}, "its compiled module was built from another version"
    return {kernels.name: kernels for kernels in _dagefast_cpu.instruction_sets()}, ""


_native, _why_missing = _load()
_requested = os.environ.get("DAGEFAST_CPU") or None
_warned: set[str] = set()


def available() -> list[str]:
    return [*_native, REFERENCE]


def current_name() -> str:
    if _requested is None:
        return next(iter(_native), REFERENCE)
    if _requested not in available():
        choices = ", ".join(available())
        raise ValueError(f"DAGEFAST_CPU is {_requested!r}, but this machine runs only: {choices}")
    return _requested


def cpu_kernels() -> Any | None:
    """The native kernels to run, or None for the twins."""
    if not _native and _requested is None:
        fall_back(f"{_why_missing}; run `pip install .` in dagefast's source folder to build it")
    return _native.get(current_name())


def fall_back(reason: str) -> None:
    """Warn once that a twin stands in for a kernel, or refuse under DAGEFAST_STRICT=1."""
    if os.environ.get("DAGEFAST_STRICT") == "1":
        raise RuntimeError(f"DAGEFAST_STRICT=1, and dagefast has no native kernel: {reason}")
    if reason not in _warned:
        _warned.add(reason)
        message = f"dagefast is running on plain PyTorch, which is much slower: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Run the whole process on one of `available()` for a while."""
    global _requested
    previous, _requested = _requested, name
    try:
        yield
    finally:
        _requested = previous
