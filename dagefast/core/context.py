"""What a fit may use: its threads, device, seed, deadline, progress callback and cluster."""

import math
import numbers
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from sklearn.utils import check_random_state

from dagefast.exceptions import InputError
from dagefast.ops import dispatch
from dagefast.ops.devices import (
    current_stream,
    explaining_lack_of_memory,
    kernel_threads,
    launching_threads,
    on_stream,
    only_kernels_threaded,
    using_threads,
)
from dagefast.utils import is_forked
from dagefast.utils.validation import as_input_error, require, require_real

T = TypeVar("T")
Progress = Callable[[int, int], None]  # takes the work done, and the work in all

_SECONDS_TO_CONNECT, _SECONDS_WITHOUT_WORKERS = 5, 30
_PROGRESS_UNITS = 1000


def no_progress(done: int, total: int) -> None:
    """Ignore a report of progress."""


@dataclass
class FitContext:
    """What a fit, or one part of it, may use."""

    workers: int
    deadline: float = math.inf  # on time.monotonic()
    progress: Progress = no_progress  # is called on the fitting thread
    client: Any = None  # Dask's

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, which is infinite without one."""
        return self.deadline - time.monotonic()

    @property
    def has_deadline(self) -> bool:
        """Whether the time is limited."""
        return self.deadline < math.inf

    def timed_out(self) -> bool:
        """Return whether the deadline has passed."""
        return self.seconds_left <= 0

    def cancel(self) -> None:
        """Make the threads that share this context stop after their current steps."""
        self.deadline = -math.inf

    def portion(self, start: float, end: float) -> "FitContext":
        """Return the context of a part whose progress fills ours between those two fractions."""

        def report(done: int, total: int) -> None:
            fraction = start + (end - start) * done / total
            self.progress(round(_PROGRESS_UNITS * fraction), _PROGRESS_UNITS)

        return replace(self, progress=report)

    def turn(self, done: int, count: int) -> "FitContext":
        """Return the context of the next of `count` tasks, which share the time left equally."""
        part = self.portion(done / count, (done + 1) / count)
        return replace(part, deadline=time.monotonic() + self.seconds_left / (count - done))


@contextmanager
def fit_context(
    workers: int, deadline: float, progress: Progress | None, scheduler: Any
) -> Iterator[FitContext]:
    """Open a context. A scheduler that fails does so before any work is done."""
    with dask_client(scheduler) as client:
        yield FitContext(workers, deadline, progress or no_progress, client)


@contextmanager
def dask_client(scheduler: Any) -> Iterator[Any]:
    """Connect to a Dask scheduler's address. A client, or None, is passed through and left open."""
    if scheduler is None:
        yield None
        return
    distributed = require("distributed", "cluster", "a cluster")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler:
        raise InputError(f"scheduler must be an address or a Dask client, not {scheduler!r}")
    try:
        client = distributed.Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:  # the last where TLS is required
        raise ConnectionError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield client


def wait_for(client: Any, future: Any) -> Any:
    """Wait for a task. Dask repeats that of a dead worker, but would wait for ever with none."""
    from distributed import KilledWorker

    try:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=2)
            client.wait_for_workers(1, timeout=_SECONDS_WITHOUT_WORKERS)
    except TimeoutError:
        cause = f"has had no worker for {_SECONDS_WITHOUT_WORKERS} seconds"
    except (CancelledError, KilledWorker, OSError) as error:
        if (
            isinstance(error, OSError) and future.status == "error"
        ):  # the task's own, such as a full disk
            raise
        cause = f"failed: {error}"
    raise ConnectionError(f"the Dask cluster {cause}")


# Takes a function and items, and yields the results in order, as the built-in `map` does.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


def ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """Yield the items, each once `count` have been made, so that few tasks are held at a time."""
    waiting = deque(islice(items, count))
    while waiting:
        yield waiting.popleft()
        waiting.extend(islice(items, 1))


@contextmanager
def thread_pool(
    context: FitContext, device: torch.device, report: bool = False
) -> Iterator[Mapper]:
    """Yield a parallel `map`, whose results do not depend on the number of workers.

    An iterator's items are made as they are needed. With `report`, each result of a collection
    counts as progress. An error or Ctrl-C cancels the context, so that
    it need not wait for whole tasks.
    """
    stream = current_stream(device)
    threads = launching_threads(context.workers, device)
    pool = ThreadPoolExecutor(threads)

    def parallel_map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        count = len(items) if isinstance(items, Sized) else threads

        def run(item: Any) -> Any:
            with only_kernels_threaded(max(1, context.workers // count)), on_stream(stream):
                return function(item)

        if min(threads, count) <= 1:
            results: Iterator[Any] = map(run, items)
        else:
            futures = (pool.submit(run, item) for item in items)
            results = (each.result() for each in ahead(futures, max(count, 2 * threads)))
        for done, result in enumerate(results, 1):
            if report:
                context.progress(done, count)
            yield result

    try:
        yield parallel_map
    except BaseException:
        context.cancel()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


# What the arguments `random_state`, `time_limit`, `n_jobs` and `device` stand for.

_MAX_THREADS = 256  # unless there are more cores: OpenMP ends the process if it cannot start one


def draw_seed(random_state: Any) -> int:
    """Draw the seed of one fit from None, an integer, a RandomState or a Generator."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    with as_input_error():
        return int(check_random_state(random_state).randint(2**31))


def deadline_after(time_limit: Any) -> float:
    """Return when the time limit ends, on time.monotonic()."""
    if time_limit is None:
        return math.inf
    return time.monotonic() + require_real(time_limit, "time_limit", 0, math.inf, "(]")


def count_workers(n_jobs: Any) -> int:
    """Read `n_jobs` as scikit-learn does, except that None means torch's thread count."""
    if n_jobs is None:
        return kernel_threads()
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}")
    if is_forked():
        return 1
    if int(n_jobs) < 0:
        return max(1, _cores() + 1 + int(n_jobs))
    return min(int(n_jobs), max(_cores(), _MAX_THREADS))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_device(name: Any) -> torch.device:
    """Return the CPU or one numbered GPU."""
    if name == "auto":
        return dispatch.automatic_device()
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {name!r}, but torch finds no such GPU")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def on_the_cpu_by_default() -> AbstractContextManager[Any]:
    """Undo the caller's `torch.set_default_device`. Such a context slows each call of torch."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


@contextmanager
def isolated_torch(workers: int, torch_threads: int) -> Iterator[None]:
    """Shield the work from the caller's autograd mode, autocast, default device and threads."""
    with (
        on_the_cpu_by_default(),
        using_threads(workers, torch_threads),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        explaining_lack_of_memory("pass device='cpu', or for DAGE a smaller batch_size"),
    ):
        yield
