"""One draw of one task, labeled by AutoLabeler or by all of its peers."""

import time
import warnings
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bench.accuracy.peers import peers_for
from bench.accuracy.tasks import draw, score
from bench.corpus import Draw
from bench.data import slides_task
from dagefast import AutoLabeler

OURS = "AutoLabeler"
COMMONEST = "commonest class"


def measure(kind: str, name: str, labels: int | None, seed: int, ours: bool) -> dict[str, Any]:
    """Return each method's scores and its seconds on one core."""
    drawn = draw(name, seed, labels)
    torch.set_num_threads(1)
    results = []
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        if ours:
            model = AutoLabeler(network=False, n_jobs=1, device="cpu", random_state=seed)
            methods = {OURS: lambda: model.fit(drawn.x, drawn.y, graph=drawn.graph).transduction_}
        else:
            commonest = np.full_like(drawn.y, np.bincount(drawn.truth).argmax())
            methods = peers_for(kind, drawn) | {COMMONEST: lambda: commonest}
        for method, label in methods.items():
            began = time.perf_counter()
            predicted = label()
            seconds = time.perf_counter() - began
            results.append({"method": method, "seconds": seconds} | score(drawn, predicted))
    return {"results": results}


def measure_on_slides(name: str, split: int) -> dict[str, float]:
    """Return AutoLabeler's scores on one of PG-Learn's published splits with 10% labels."""
    drawn = Draw(*slides_task(name, 10, split=split))
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        model = AutoLabeler(n_jobs=1, device="cpu", random_state=split).fit(drawn.x, drawn.y)
    return score(drawn, model.transduction_)
