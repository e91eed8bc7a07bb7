"""PG-Learn's search on worker processes, bound to loopback."""

import io
import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from torch import is_tensor

from bench.clusters import local_cluster
from dagefast import PGLearn
from tests.command import dagefast, read
from tests.cuda.second_device import DEVICE, SecondDevice, is_remote
from tests.samples import digits
from tests.test_guides import commands, true_labels

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.filterwarnings("ignore:.*are unreached", "ignore::ResourceWarning"),
]


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as client:
        yield client


def test_the_result_is_the_single_machines_also_when_a_worker_is_killed(client):
    x, _, y = digits(300)
    want, workers = PGLearn(random_state=0).fit(x, y), client.run(os.getpid)

    def kill(done, total):
        if done == 2:
            os.kill(next(iter(workers.values())), signal.SIGKILL)

    for progress in (None, kill):
        got = PGLearn(random_state=0).fit(x, y, scheduler=client, progress=progress)
        np.testing.assert_array_equal(got.label_distributions_, want.label_distributions_)
        assert got.search_ == want.search_
    assert client.run(os.getpid) != workers
    assert not any("dagefast" in name for name in client.cluster.scheduler.worker_plugins)


def test_the_rows_are_sent_once_and_not_with_each_task(client, monkeypatch):
    import cloudpickle

    x, _, y = digits(1500)
    sizes, submit = [], client.submit
    monkeypatch.setattr(
        client, "submit", lambda *a, **k: sizes.append(len(cloudpickle.dumps(a))) or submit(*a, **k)
    )
    PGLearn(rounds=1).fit(x, y, scheduler=client)
    assert len(sizes) == 8
    assert max(sizes) < x.size * 4 / 20


def test_workers_get_no_tensor_of_the_fits_device(client, monkeypatch):
    """They need not have a GPU."""
    x, _, y = digits(300)
    sent, submit, register = [], client.submit, client.register_plugin
    monkeypatch.setattr(client, "submit", lambda *a, **k: sent.append(a[1:]) or submit(*a, **k))
    monkeypatch.setattr(
        client, "register_plugin", lambda data, **k: sent.append(vars(data)) or register(data, **k)
    )
    monkeypatch.setattr(PGLearn, "device_for", lambda *_: DEVICE)
    with SecondDevice():
        model = PGLearn(rounds=2, random_state=0).fit(x, y, scheduler=client)
    assert is_remote(model._classifier.proba)
    tensors = []

    class Collector(pickle.Pickler):
        def persistent_id(self, each):
            if is_tensor(each):
                tensors.append(each)
                return len(tensors)
            return None

    Collector(io.BytesIO()).dump(sent)
    assert len(tensors) > 20
    assert not any(map(is_remote, tensors))


def test_the_command_takes_an_address(client, samples, no_report, monkeypatch):
    monkeypatch.setattr("dagefast.auto.learners.learned_graph.promises_gain", lambda _: True)
    train = "train", "wine.csv", "--label", "cultivar", "--out"
    before = client.cluster.scheduler.n_tasks
    dagefast(*train, "here")
    dagefast(*train, "there", "--scheduler", client.scheduler.address)
    assert client.cluster.scheduler.n_tasks > before
    assert read(samples / "here/predictions.csv") == read(samples / "there/predictions.csv")


def test_the_guide_s_first_commands_start_a_cluster_and_use_it(samples, no_report):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    scheduler, worker, *jobs = (
        [word.replace("8786", port) for word in words[1:] if word != "&"]
        for words in commands("cluster")[:4]
    )
    with ExitStack() as stack:
        for words in (scheduler, worker):
            command = sys.executable, "-m", "dask", *words
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        with Client(f"tcp://127.0.0.1:{port}", timeout=60, set_as_default=False) as waiting:
            waiting.wait_for_workers(1, 60)
        for words in jobs:
            dagefast(*words)
    for folder in ("run/predictions", "labeled"):
        table = pd.read_parquet(folder)
        assert np.mean(table.predicted_label == true_labels(table)) > 0.85


def test_an_unreachable_scheduler_is_named(samples):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        said = dagefast("train", "digits.npz", "--out", "run", "--scheduler", address, status=2)
    assert f"no Dask scheduler answers at {address}" in said.stderr
