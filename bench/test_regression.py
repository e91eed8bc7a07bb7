"""The regression suite. No test asserts a time: one is compared with a saved run's."""

import numpy as np
import pytest

from bench.measure import best_time
from bench.suites.kernels import SECONDS
from bench.tasks import FEW_LABELS, Task, table_task
from bench.works import WORKS
from dagefast import DAGE, AutoLabeler, PGLearn

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning", "ignore:Sparse")

# Each task, and an accuracy that any sound fit passes.
TASKS = {
    "a table": (table_task("tables/satimage", 300), 80),
    "short texts": (Task("texts", "texts/sms_spam", 20, rows=3000), 85),
    "long texts": (Task("texts", "texts/bbc_news", 20, rows=3000), 90),
    "pixels": (FEW_LABELS["mnist"], 85),
    "a given graph": (Task("graphs", "graphs/amazon_photo", 20), 85),
}
TINY = Task("pixels", "digits", 5, rows=500), 85  # it needs no data files


def draw(kind, tiny):
    task, least = TINY if tiny else TASKS[kind]
    return task.draw(0), least


@pytest.mark.parametrize("name", WORKS)
def test_kernel(name, benchmark, tiny):
    work = WORKS[name]
    inputs = work.inputs(tiny)
    run = work.ours(**inputs)
    rounds = 1 if tiny else max(3, int(SECONDS / best_time(run, SECONDS / 8)[0]))
    work.check(benchmark.pedantic(run, rounds=rounds), **inputs)


@pytest.mark.parametrize("kind", TASKS)
def test_fit(kind, benchmark, tiny):
    task, least = draw(kind, tiny)
    model = AutoLabeler(random_state=0)
    benchmark.pedantic(model.fit, (task.x, task.y), {"graph": task.graph}, rounds=1 if tiny else 3)
    assert task.accuracy(model.transduction_) > least


def test_pglearn_fit(benchmark, tiny):
    task, _ = draw("pixels", tiny)
    model = PGLearn(random_state=0)
    benchmark.pedantic(model.fit, (task.x, task.y), rounds=1 if tiny else 3)
    assert task.accuracy(model.transduction_) > 80


def test_dage_fit(benchmark, tiny):
    task, _ = draw("pixels", tiny)
    model = DAGE(steps=50 if tiny else 250, compare=False, random_state=0)
    benchmark.pedantic(model.fit, (task.x, task.y), rounds=1 if tiny else 3)
    assert task.accuracy(model.transduction_) > 70


def test_update(benchmark, tiny):
    task, least = draw("a table", tiny)
    fewer = task.y.copy()
    fewer[np.flatnonzero(fewer >= 0)[-20:]] = -1
    model = AutoLabeler(random_state=0)

    def fit_on_fewer():
        model.fit(task.x, fewer)
        return (task.y,), {}

    benchmark.pedantic(model.update, setup=fit_on_fewer, rounds=1 if tiny else 5)
    assert task.accuracy(model.transduction_) > least


def test_predict_one_row(benchmark, tiny):
    task, _ = draw("a table", tiny)
    model = AutoLabeler(random_state=0).fit(task.x, task.y)
    label = benchmark.pedantic(model.predict, (task.x[:1],), rounds=1 if tiny else 200)
    assert label[0] == model.predict(task.x[:50])[0]
