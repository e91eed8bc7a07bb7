"""The adaptive parallel search: successive halving that gives each freed place to a newcomer.

Rounds are synchronous and ties go to the older configuration, so the result does not depend on
the number of workers or on which finishes first.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from dagefast.ops._gpu import current_stream, on_stream
from dagefast.ops._rows import Rows
from dagefast.ops._threads import only_kernels_threaded
from dagefast.pglearn.descent import Descent, Task
from dagefast.pglearn.proposals import Proposals
from dagefast.pglearn.views import UnitLength

_NEGLIGIBLE_LOSS = 0.01  # among losses well below it, the handicaps decide


@dataclass
class Effort:
    """What a search may use. Lowering the deadline stops it after the current steps."""

    workers: int
    deadline: float  # on time.monotonic()
    progress: Callable[[int, int], None]  # (done, total), called on the fitting thread


def search(task: Task, rows: Rows, proposals: Proposals, effort: Effort) -> list[Descent]:
    """Every configuration that was evaluated, the best first."""
    recipe, stream = task.recipe, current_stream(rows.values.device)
    viewed: dict[UnitLength | None, Rows] = {None: rows}
    tried: list[Descent] = []
    live: list[Descent] = []

    def merit(descent: Descent) -> tuple[float, float]:
        loss = (descent.loss + _NEGLIGIBLE_LOSS) * descent.configuration.handicap
        return (-descent.accuracy if recipe.select_by == "accuracy" else 0.0), loss

    def advance(descent: Descent, steps: int) -> None:
        if time.monotonic() < effort.deadline or descent is tried[0]:
            threads = max(1, effort.workers // recipe.population)
            with only_kernels_threaded(threads), on_stream(stream):
                descent.advance(steps, lambda: time.monotonic() >= effort.deadline)

    done, total = 0, recipe.population * (2**recipe.rounds - 1)
    with ThreadPoolExecutor(effort.workers) as pool:
        try:
            for round_number in range(recipe.rounds):
                survivors = [descent.configuration for descent in live]
                while len(live) < recipe.population:
                    configuration = proposals.propose(len(tried), survivors)
                    if configuration.view not in viewed and configuration.view is not None:
                        viewed[configuration.view] = configuration.view(rows)
                    tried.append(Descent(task, configuration, viewed[configuration.view]))
                    live.append(tried[-1])
                steps = recipe.first_steps * 2**round_number
                for _ in pool.map(partial(advance, steps=steps), live):
                    done += 2**round_number
                    effort.progress(done, total)
                live = sorted(live, key=merit)[: (recipe.population + 1) // 2]
                if time.monotonic() >= effort.deadline:
                    break
        except BaseException:  # Ctrl-C must not wait for the round
            effort.deadline = 0
            raise
    return sorted((descent for descent in tried if descent.evaluated), key=merit)
