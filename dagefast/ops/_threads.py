"""How many threads the kernels use: torch's count, unless the calling thread says otherwise."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dagefast._process import is_forked

_local = threading.local()


def kernel_threads() -> int:
    if is_forked():  # the parent's OpenMP threads are gone, and a parallel region would hang
        return 1
    return getattr(_local, "threads", None) or torch.get_num_threads()


@contextmanager
def only_kernels_threaded(threads: int) -> Iterator[None]:
    """Give the native kernels `threads` threads, and torch's own operations one.

    torch's sums and products round differently at different thread counts; ours do not.
    """
    outer_kernels, outer_torch = getattr(_local, "threads", None), torch.get_num_threads()
    _local.threads = threads
    if outer_torch != 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        _local.threads = outer_kernels
        if outer_torch != 1:
            torch.set_num_threads(outer_torch)


@contextmanager
def safe_after_fork() -> Iterator[None]:
    if is_forked():
        with only_kernels_threaded(1):
            yield
    else:
        yield
