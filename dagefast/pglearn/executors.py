"""A round of the search on this machine's threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dagefast.core.context import FitContext, thread_pool
from dagefast.matrix import Matrix
from dagefast.pglearn.objective import Objective
from dagefast.pglearn.trial import Trial

# Advances the trials by some steps, and yields once for each.
Executor = Callable[[list[Trial], int], Iterator[None]]


@contextmanager
def thread_executor(objective: Objective, rows: Matrix, context: FitContext) -> Iterator[Executor]:
    """Run trials side by side. The first one is evaluated even if the time is out."""
    with thread_pool(context, rows.values.device) as parallel_map:

        def run(trials: list[Trial], steps: int) -> Iterator[None]:
            def advance(trial: Trial) -> None:
                if trial is trials[0] or not context.timed_out():
                    trial.advance(steps, context.timed_out)

            return parallel_map(advance, trials)

        yield run
