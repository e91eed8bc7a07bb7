"""Where the kernels run: moves between the host and a GPU, threads, and streams."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from dagefast.utils import is_forked

V = TypeVar("V")

CPU = torch.device("cpu")

# Values in the largest tensor. One core finishes an operation on so many in some tens of
# microseconds, which is about what Python needs to launch it on a GPU.
_MAX_VALUES_FOR_HOST = 2**16


_local = threading.local()


def moved_to(device: torch.device, value: V, *, copy: bool = False) -> V:
    """Return `value` with its tensors on `device`, also those in collections and dataclasses."""

    def move(part: Any) -> Any:
        if isinstance(part, Tensor):
            # CUDA takes its own copy of pageable memory before an upload returns.
            uploads = device.type != "cpu" and part.device.type == "cpu" and not part.is_pinned()
            return part.detach().to(device, non_blocking=uploads, copy=copy)
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{f.name: move(getattr(part, f.name)) for f in fields(part)})
        if isinstance(part, dict):
            return {key: move(item) for key, item in part.items()}
        if isinstance(part, tuple) and hasattr(part, "_make"):
            return part._make(map(move, part))
        return type(part)(map(move, part)) if isinstance(part, list | tuple) else part

    return move(value)


def on_host_if_small(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Move the tensors to the CPU if all are small, for a loop of many operations on them."""
    is_small = max(tensor.numel() for tensor in tensors) <= _MAX_VALUES_FOR_HOST
    return moved_to(CPU, tensors) if is_small else tensors


def kernel_threads() -> int:
    """Return how many threads a kernel may use when the calling thread starts it."""
    if is_forked():  # the parent's OpenMP threads are gone, and a parallel region would hang
        return 1
    return getattr(_local, "threads", None) or torch.get_num_threads()


def only_kernels_threaded(threads: int) -> AbstractContextManager[None]:
    """Run our kernels on so many threads, and torch on one.

    torch's sums and products round differently at different thread counts, and ours do not.
    """
    return using_threads(threads, for_torch=1)


@contextmanager
def using_threads(for_kernels: int, for_torch: int) -> Iterator[None]:
    """Set the thread counts of the calling thread's kernels and of torch for a while."""
    outer_kernels = getattr(_local, "threads", None)
    outer_torch = torch.get_num_threads()
    _local.threads = for_kernels
    if outer_torch != for_torch:
        torch.set_num_threads(for_torch)
    try:
        yield
    finally:
        _local.threads = outer_kernels
        if outer_torch != for_torch:
            torch.set_num_threads(outer_torch)


def safe_after_fork() -> AbstractContextManager[None]:
    """Keep torch on one thread in a forked child, where its parallel regions would hang."""
    if not torch.compiler.is_compiling() and is_forked():
        return only_kernels_threaded(1)
    return nullcontext()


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


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default, cuDNN rounds the factors of a float32 convolution to TF32's 11 bits."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = previous
