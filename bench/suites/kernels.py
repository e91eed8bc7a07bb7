"""The operators, and a whole step of PG-Learn, beside the same work in other libraries."""

from contextlib import closing
from functools import partial

from bench.measure import time_prepared
from bench.runner import Measures, Run, grid
from bench.tables import Table
from bench.workers import THREADS, Worker
from bench.works import CORNERS, MAIN_CASES, WORKS, Work

SECONDS = 2  # for each library


def time_work(title: str, tiny: bool) -> Measures:
    """Time dagefast and then each peer on one piece of work, and check every result."""
    work = WORKS[title]
    inputs, peers = work.inputs(tiny), {}
    seconds, result = time_prepared(work.ours, inputs, 0 if tiny else SECONDS)
    work.check(result, **inputs)
    for library, peer in work.peers.items():
        if tiny:
            peers[library], result = time_prepared(peer, inputs, 0)
        else:
            with closing(Worker(THREADS)) as worker:  # in which no other library's threads spin
                peers[library], result = worker.call(time_prepared, peer, inputs, SECONDS)
        work.check(result, **inputs)
    return {"seconds": seconds, "peers": peers}


def timings_table(works: list[Work], run: Run) -> Table:
    """Tabulate our time, and each peer's over it."""
    cases, rows = grid(title=[work.name for work in works], tiny=[run.tiny]), []
    for own in run.cases(time_work, cases, timed=True).itertuples():
        (ratio, fastest), *others = sorted((t / own.seconds, peer) for peer, t in own.peers.items())
        time = f"{own.seconds:.3g} s" if own.seconds >= 1 else f"{1000 * own.seconds:.3g} ms"
        slower = ", ".join(f"{times:.1f}× {peer}" for times, peer in others)
        rows.append([own.title, time, f"**{ratio:.1f}×** {fastest}", slower])
    return Table(["work", "dagefast", "fastest peer", "other peers"], rows)


TABLES = {
    "main-cases": partial(timings_table, MAIN_CASES),
    "corner-cases": partial(timings_table, CORNERS),
}
