"""Drives a sitting through its routes, as a browser's tab does."""

import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from dagefast.core import Guarantee
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_input
from dagefast.jobs.config import TrainConfig
from dagefast.web import server, sitting

ORIGIN, RUN = "http://127.0.0.1:5", Path("run")


class Tab:
    def __init__(self, own, name="first"):
        self.sitting, self.name = own, name
        self.client = server.create_app(own, "secret", 5).test_client()

    def request(self, path, body=None, token="secret", headers=(("Origin", ORIGIN),), **arguments):
        settings = {
            "method": "GET" if body is None else "POST",
            "query_string": {"token": token, "tab": self.name},
            "headers": headers,
            "base_url": ORIGIN,
        }
        settings |= {} if body is None else {"json": body}
        return self.client.open(path, **settings | arguments)

    def state(self):
        return self.request("/state").json

    def undo(self, status=200):
        state = self.state()
        return self.call("/undo", status, step=state["lastStep"], phase=state["phase"])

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
            state = self.state()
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
def tab(data="rows.csv", classes=("low", "mid", "top"), target=0.9, **read):
    config = TrainConfig(data, RUN, ReadOptions(**{"label": "kind", "id_column": "key"} | read))
    with sitting.opened(config, Guarantee(n=60, target=target)) as own:
        page = Tab(own)
        for name in classes:
            page.call("/classes", name=name)
        yield page


def saved(name="answers.csv"):
    """Return the answers by the numbers of their rows, of which those that are gone have none."""
    table = pd.read_csv(RUN / name, dtype=str, keep_default_na=False).query("row != ''")
    return dict(zip(table.row.astype(int), table.kind, strict=True))


def labels_for_train(data="rows.csv", label="kind", **read):
    """Return what `train --labels answers.csv` takes for each row's class, and its notes."""
    options = ReadOptions(label, labels=[RUN / "answers.csv"], **read)
    _, got = read_input(Path(data), options)
    return {row: name for row, name in enumerate(got.labels) if name}, "\n".join(got.notes)
