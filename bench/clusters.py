"""A Dask cluster of worker processes on this machine, of which every port is on the loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def local_cluster(workers: int, *, set_as_default: bool = False) -> Iterator[Any]:
    """Yield a client of so many workers, with one thread each."""
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "silence_logs": 50,
    }
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=set_as_default) as client,
    ):
        yield client
