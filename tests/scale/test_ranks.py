"""DAGE on two ranks under torchrun, on loopback."""

import json

import numpy as np
import pytest

from dagefast import DAGE
from dagefast.exceptions import InputError
from dagefast.store import tensor_file
from tests.command import column, record
from tests.samples import accuracy, digits

pytestmark = pytest.mark.filterwarnings("ignore:DAGE was no better")

# The command, with a checkpoint at every report. Each rank notes its weights and the rows it saw.
SCRIPT = """
import json, os, runpy, signal, sys
from dagefast.dage import anchors
from dagefast.dage import loop
from dagefast.dage.trainer import Trainer
from dagefast.store.tensor_file import digest

rank, dies, out = os.environ["RANK"], int(sys.argv.pop(1)), sys.argv[-1]
loop._SECONDS_BETWEEN_CHECKPOINTS = 0
noted = {"steps": [], "passes": []}
train_step, finish, infer = Trainer.train_step, Trainer.finish, anchors.infer

def watched(self):
    if self.step == dies and rank == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    train_step(self)
    noted["steps"].append(self.step)
    noted["batch"] = self.batch_ids.tolist()

def finished(self):
    finish(self)
    noted["weights"] = [digest(n.state_dict().values()) for n in (self.student, self.teacher)]
    with open(f"{out}-{rank}.json", "w") as file:
        json.dump(noted, file)

Trainer.train_step, Trainer.finish = watched, finished
anchors.infer = lambda *a: noted["passes"].append(len(a[2])) or infer(*a)
runpy.run_module("dagefast.train", run_name="__main__")
"""
# torchrun's store would listen on every interface. It shares one that its process has on that port.
TORCHRUN = """
import socket, sys
from torch.distributed import TCPStore, run

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
shared = {"is_master": True, "multi_tenant": True, "master_listen_fd": listener.detach()}
store = TCPStore("127.0.0.1", port, **shared)
run.main(["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
"""
SETTINGS = {"steps": 120, "anchors": 100, "batch_size": 64, "compare": False}


@pytest.mark.cluster
def test_two_ranks_stay_identical_match_one_process_and_resume_after_a_death(tmp_path, python):
    x, truth, y = digits(400)
    np.savez(tmp_path / "d.npz", x=(images := np.uint8(x).reshape(-1, 8, 8)), y=y)
    (tmp_path / "script.py").write_text(SCRIPT)

    def torchrun(out, dies=-1):
        flags = [f"--set={name}={json.dumps(value)}" for name, value in SETTINGS.items()]
        arguments = tmp_path / "d.npz", "--method=dage", "--resume", *flags, "--out", tmp_path / out
        return python(
            "-c",
            TORCHRUN,
            tmp_path / "script.py",
            dies,
            *arguments,
            GLOO_SOCKET_IFNAME="lo",
            OMP_NUM_THREADS="1",
        )

    def noted(out):
        return [json.loads((tmp_path / f"{out}-{rank}.json").read_text()) for rank in (0, 1)]

    whole = torchrun("whole")
    assert whole.returncode == 0, whole.stderr
    assert whole.stdout.count("Labeled 400 rows") == 1
    first, second = noted("whole")
    assert first["weights"] == second["weights"]
    assert len(first["batch"]) == 32
    assert first["batch"] != second["batch"]
    assert 50 in first["passes"]
    assert 100 not in first["passes"]
    labels = np.int64(column(tmp_path / "whole/predictions.csv", "predicted_label"))
    alone = accuracy(DAGE(n_jobs=1, random_state=0, **SETTINGS).fit(images, y), truth, y)
    assert np.mean((labels == truth)[y < 0]) > alone - 0.05 > 0.75

    assert torchrun("cut", dies=70).returncode != 0
    saved = tensor_file.read(tmp_path / "cut/checkpoint.safetensors", "checkpoint", 3)
    assert saved.content["step"] in (69, 70)
    assert torchrun("cut").returncode == 0
    assert noted("cut")[0]["steps"][0] >= 70
    assert [each["weights"] for each in noted("cut")] == [first["weights"]] * 2
    assert record(tmp_path / "cut")["training"]["steps"] == 120


def test_without_torchrun_it_says_so(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(InputError, match="start the script with torchrun"):
        DAGE(distributed=True).fit(*digits(50)[::2])


REPEATED_FITS = """
import atexit, pathlib
import numpy as np, torch.distributed as dist
from dagefast import DAGE

def count_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    return sum("gloo_runloop" in name for name in names)

atexit.register(lambda: print(f"[{count_threads()} threads left]"))  # after dagefast's handler
x, groups = np.random.default_rng(0).normal(size=(40, 3)), []
for _ in range(3):
    DAGE(distributed=True, steps=2, anchors=8, compare=False).fit(x, np.arange(40) % 3 - 1)
    groups.append(dist.group.WORLD)
assert groups[0] is groups[2] is not None
assert count_threads() > 0
groups.clear()
"""


@pytest.mark.cluster
def test_the_fits_of_one_script_share_one_group_whose_threads_end_before_python(tmp_path, python):
    (script := tmp_path / "script.py").write_text(REPEATED_FITS)
    result = python("-c", TORCHRUN, script, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("[0 threads left]") == 2
