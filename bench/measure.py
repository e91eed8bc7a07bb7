"""How time and memory are measured, and the experiment that fits a task and scores its labels."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

import dagefast
from bench.peers import peers_for
from bench.tasks import FEW_LABELS, Draw, Task

CALIBRATION_BINS = 15


def timed(
    work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """Return the seconds of one call, and its result."""
    began = clock()
    result = work()
    return clock() - began, result


def best_time(work: Callable[[], Any], seconds: float) -> tuple[float, Any]:
    """Repeat `work` for about `seconds`. Return its shortest time and its last result."""
    times: list[float] = []
    while not times or sum(times) < seconds:
        taken, result = timed(work)
        times.append(taken)
    return min(times), result


def time_prepared(
    prepare: Callable[..., Callable[[], Any]], inputs: dict[str, Any], seconds: float
) -> tuple[float, Any]:
    """Return the `best_time` of the work that `prepare` makes of the inputs."""
    return best_time(prepare(**inputs), seconds)


def peak_gigabytes() -> float:
    """Return the peak resident memory. Unlike getrusage's, it is not inherited from the parent."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e9


def score(drawn: Draw, labels: np.ndarray) -> dict[str, float]:
    """Return the accuracy and the macro-F1 of labels for all rows, in percent."""
    f1 = f1_score(drawn.truth[drawn.tested], labels[drawn.tested], average="macro")
    return {"accuracy": drawn.accuracy(labels), "f1": 100 * f1}


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Return the expected calibration error, over bins of one width."""
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def labeler(seed: int, **settings: Any) -> "dagefast.AutoLabeler":
    """Return an AutoLabeler for the CPU, which uses as many threads as its worker has."""
    return dagefast.AutoLabeler(device="cpu", random_state=seed, **settings)


def fit(drawn: Draw, model: Any) -> dict[str, float]:
    """Fit an estimator to a draw. Return the seconds, and the scores of its labels."""
    graph = {} if drawn.graph is None else {"graph": drawn.graph}
    seconds, _ = timed(lambda: model.fit(drawn.x, drawn.y, **graph))
    return {"seconds": seconds} | score(drawn, model.transduction_)


@cache
def warm_up() -> None:
    """Pay for the late imports, which only a process's first fit waits for."""
    fit(FEW_LABELS["cancer"].tiny().draw(0), labeler(0))


def fit_labeler(task: Task, seed: int) -> dict[str, float]:
    """Fit AutoLabeler with its defaults to one draw of a task."""
    warm_up()
    return fit(task.draw(seed), labeler(seed))


def fit_peer(task: Task, seed: int, method: str) -> dict[str, float]:
    """Let a peer encode and label one draw of a task. Return the same measures as `fit`."""
    drawn, peer = task.draw(seed), peers_for(task.kind)[method]
    seconds, labels = timed(lambda: peer(drawn))
    return {"seconds": seconds} | score(drawn, labels)
