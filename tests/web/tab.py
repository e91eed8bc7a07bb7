"""Drives a sitting through its routes, as a browser's tab does."""

import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from dagefast.io.options import ReadOptions
from dagefast.jobs.config import TrainConfig
from dagefast.web import server, sitting
from dagefast.web.auditing import Guarantee

ORIGIN, RUN = "http://127.0.0.1:5", Path("run")


class Tab:
    def __init__(self, own):
        self.client = server.create_app(own, "secret", 5).test_client()

    def request(self, path, body=None, token="secret", headers=(("Origin", ORIGIN),), **arguments):
        settings = {"query_string": {"token": token}, "headers": headers, "base_url": ORIGIN}
        method = "GET" if body is None else "POST"
        return self.client.open(path, method=method, json=body, **settings | arguments)

    def call(self, path, status=200, **body):
        response = self.request(path, body)
        assert response.status_code == status, response.json
        return response.json

    def answer(self, rows, label, phase="labeling", status=200):
        return self.call(
            "/answer", status, rows=np.atleast_1d(rows).tolist(), label=label, phase=phase
        )

    def settled(self):
        for _ in range(6000):
            state = self.request("/state").json
            if not state["isUpdating"] and state["phase"] != "fitting":
                return state
            time.sleep(0.01)
        raise TimeoutError

    def label_truly(self, truth, count):
        state = self.settled()
        for _ in range(count):
            state = self.answer(row := state["card"]["row"], truth[row], state["phase"])
        return self.settled()


@contextmanager
def tab(data="rows.csv", classes=("low", "mid", "top"), **read):
    config = TrainConfig(data, RUN, ReadOptions(**{"label": "kind", "id_column": "key"} | read))
    with sitting.opened(config, Guarantee(n=60)) as own:
        page = Tab(own)
        for name in classes:
            page.call("/classes", name=name)
        yield page


def saved(name="answers.csv"):
    table = pd.read_csv(RUN / name, dtype=str, keep_default_na=False)
    return dict(zip(table.row.astype(int), table.kind, strict=True))
