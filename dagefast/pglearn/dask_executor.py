"""A round of the search on Dask workers. A task carries one trial's small state, and no rows.

The workers use their CPUs, wherever the rest of the fit runs: they need not have a GPU.
"""

import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from dagefast.core.context import FitContext
from dagefast.matrix import Matrix
from dagefast.ops.runtime.devices import CPU, moved_to, only_kernels_threaded
from dagefast.pglearn.candidates import Candidates
from dagefast.pglearn.executors import Executor
from dagefast.pglearn.objective import Objective
from dagefast.pglearn.trial import Trial, TrialConfig
from dagefast.utils.validation import require

distributed = require("distributed", "cluster", "a search on a cluster")

_SECONDS_WITHOUT_WORKERS = 30


class _SharedData(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """The scheduler hands a plugin to each worker once, also to one that replaces a dead one."""

    def __init__(self, objective: Objective, rows: Matrix) -> None:
        self.objective = objective
        self.rows = rows


@contextmanager
def dask_executor(objective: Objective, rows: Matrix, context: FitContext) -> Iterator[Executor]:
    """Send the rows to every worker of the context's client, and run trials there."""
    client = context.client
    name = f"dagefast-{uuid.uuid4().hex}"

    def run(trials: list[Trial], steps: int) -> Iterator[None]:
        seconds = context.seconds_left  # the workers' clocks are their own
        starts = (moved_to(CPU, (trial.config, trial.state)) for trial in trials)
        futures = [
            client.submit(_advance, name, *start, steps, seconds, pure=False) for start in starts
        ]
        for trial, future in zip(trials, futures, strict=True):
            trial.state = _result(client, future)
            yield

    with ExitStack() as stack:
        stack.callback(_unregister, client, name)
        client.register_plugin(_SharedData(*moved_to(CPU, (objective, rows))), name=name)
        yield run


def _advance(name: str, config: TrialConfig, state: Any, steps: int, seconds: float) -> Any:
    data = distributed.get_worker().plugins[name]
    context = FitContext(workers=1, deadline=time.monotonic() + seconds)
    with only_kernels_threaded(context.workers), torch.enable_grad():
        rows, start = config.transform(data.rows), config.start_weights
        candidates = None if start is None else Candidates(rows, start)
        trial = Trial(data.objective, config, rows, candidates)
        trial.state = state
        trial.advance(steps, context.timed_out)
    return trial.state


def _result(client: Any, future: Any) -> Any:
    """Wait for a task. Dask repeats that of a dead worker, but would wait for ever with none."""
    try:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=2)
            client.wait_for_workers(1, timeout=_SECONDS_WITHOUT_WORKERS)
    except TimeoutError:
        cause = f"has had no worker for {_SECONDS_WITHOUT_WORKERS} seconds"
    except (CancelledError, OSError, distributed.KilledWorker) as error:
        cause = f"failed during the search: {error}"
    raise ConnectionError(f"the Dask cluster {cause}")


def _unregister(client: Any, name: str) -> None:
    with suppress(Exception):  # the cluster may be gone, and the first error says more
        client.unregister_worker_plugin(name)
