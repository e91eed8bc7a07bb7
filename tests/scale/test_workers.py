"""A fit on partitions, with its tasks on worker processes that are bound to the loopback."""

import os
import signal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bench.clusters import local_cluster
from dagefast import AutoLabeler
from tests.command import dagefast, record
from tests.scale.parts import shrink_the_recipe, table, write_parts

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning", "ignore::ResourceWarning"),
]
FRAME, TRUTH = table()


@pytest.fixture(autouse=True)
def large(monkeypatch, tmp_path):
    shrink_the_recipe(monkeypatch)
    monkeypatch.chdir(tmp_path)


def test_the_labels_are_the_same_on_no_worker_on_one_on_three_and_when_one_is_killed():
    frame = dd.from_pandas(FRAME, 9)

    def fit(progress=None):
        model = AutoLabeler(random_state=0).fit(
            frame.drop(columns="kind"), frame.kind, progress=progress
        )
        return model.label_distributions_

    def kill(done, total):
        if done > 0.8 * total and victims:  # while the tasks label the rows
            os.kill(victims.pop(), signal.SIGKILL)

    want = fit()
    with local_cluster(1, set_as_default=True) as client:
        np.testing.assert_array_equal(fit(), want)
        assert client.cluster.scheduler.n_tasks > 40
        client.cluster.scale(3)
        client.wait_for_workers(3)
        np.testing.assert_array_equal(fit(), want)
        victims = [pid := min(client.run(os.getpid).values())]
        np.testing.assert_array_equal(fit(kill), want)
        assert not victims
        assert pid not in client.run(os.getpid).values()


def test_the_commands_read_and_write_the_parts_on_the_workers(no_report, monkeypatch):
    write_parts(FRAME, Path("parts"))
    write_parts(FRAME.assign(x3=FRAME.x3 + 9), Path("drifted"))
    monkeypatch.setattr("dagefast.io.predictions.write_parquet", None)  # here, and not on workers
    monkeypatch.setattr("dagefast.io.parts.write_parquet", None)
    with local_cluster(2) as client:
        there = "--scheduler", client.scheduler.address
        dagefast("train", "parts", "--label", "kind", "--out", "run", *there)
        assert "9,000 rows" in dagefast("predict", "run", "parts", "--out", "new", *there).stdout
        said = dagefast("predict", "run", "drifted", "--out", "moved", *there).stderr
        assert "these 9,000 rows are unlike the training rows: they differ in 'x3'" in said
        said = dagefast("predict", "run", "parts", "--out", "a.csv", *there, status=2).stderr
        assert "a folder as --out" in said
        write_parts(FRAME.assign(x1=FRAME.x1.mask(FRAME.index == 4501, np.inf)), Path("parts"))
        said = dagefast("predict", "run", "parts", "--out", "new", *there, status=2).stderr
        assert "rows-12.parquet: the column 'x1' holds infinity" in said
    fitted, new = pd.read_parquet("run/predictions"), pd.read_parquet("new")
    assert record(Path("run"))["tasks"]["parts"] == 5
    pd.testing.assert_series_equal(fitted.x0, FRAME.x0)
    pd.testing.assert_series_equal(new.x0, FRAME.x0)
    assert np.mean(fitted.predicted_label == TRUTH) > 0.85
    assert np.mean(fitted.predicted_label == new.predicted_label) > 0.99
