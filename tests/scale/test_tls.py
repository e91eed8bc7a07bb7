"""The guide's cluster over TLS, with each process in a network namespace that the test makes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.command import record
from tests.scale.parts import table, write_parts
from tests.tools import ROOT, missing, need, run

pytestmark = pytest.mark.slow
HOSTS = {"head": "10.0.0.1", "first": "10.0.0.2", "second": "10.0.0.3", "driver": "10.0.0.4"}


@pytest.fixture
def namespaces():
    """Hosts on one bridge, which is in the head's namespace. None has a route out."""
    need("ip", "openssl")
    names = {host: f"dagefast-{os.getpid()}-{host}" for host in HOSTS}
    with ExitStack() as stack:
        for name in names.values():
            if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                missing("the right to make network namespaces")
            stack.callback(run, "ip", "netns", "delete", name)
        head = "ip", "-n", names["head"], "link"
        run(*head, "add", "lan", "type", "bridge")
        for host, name in names.items():
            if host != "head":
                run(*head, "add", host, "type", "veth", "peer", "lan", "netns", name)
                run(*head, "set", host, "master", "lan", "up")
            run("ip", "-n", name, "address", "add", f"{HOSTS[host]}/24", "dev", "lan")
            for link in ("lo", "lan"):
                run("ip", "-n", name, "link", "set", link, "up")
        yield names


def test_the_guide_s_commands_train_over_tls_and_refuse_a_stranger(
    namespaces, tmp_path, monkeypatch
):
    page = (ROOT / "docs/guides/cluster.md").read_text().split("## Across machines")[1]
    keys, settings, scheduler, worker, train = re.findall(r"```sh\n(.*?)```", page, re.S)[:5]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    frame, truth = table(60_000)
    write_parts(frame, Path("parts"))
    Path("stranger").mkdir()
    run("sh", "-ec", f"{keys}cd stranger\n{keys}")

    def start(host, command, **options):
        words = "ip", "netns", "exec", namespaces[host], "sh", "-ec", settings + command
        return subprocess.Popen(words, start_new_session=True, text=True, **options)

    with ExitStack() as stack:
        for host, command in (("head", scheduler), ("first", worker), ("second", worker)):
            process = stack.enter_context(start(host, command.replace("auto", "1")))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        wait = f"Client('tls://{HOSTS['head']}:8786', timeout=60).wait_for_workers(2, 60)"
        assert start("driver", f'python -c "from distributed import Client; {wait}"').wait() == 0
        assert start("driver", train).wait(300) == 0
        for command, folder in ((train, "stranger"), (train.replace("tls:", "tcp:"), ".")):
            refused = start("driver", command, cwd=folder, stderr=subprocess.PIPE)
            assert "Dask scheduler" in refused.communicate(timeout=60)[1]
            assert refused.returncode == 2

    assert record(Path("run"))["tasks"]["parts"] == 5
    assert np.mean(pd.read_parquet("run/predictions").predicted_label == truth) > 0.85
