"""No test here asserts a time: a regression is judged against a saved run."""

import pytest

from bench.speed import kernels, limits, steps
from bench.speed.peers import time_peer
from bench.speed.work import best_time


def describe(benchmark, name, target, ours, peers, share=None):
    benchmark.extra_info.update(name=name, target=target, ours=ours, peers=peers, share=share)


def measure(work, benchmark, tiny, peers):
    inputs, seconds = work.inputs(tiny), 0 if tiny else 2
    run = work.ours(**inputs)
    first, _ = best_time(run, seconds / 8)
    result = benchmark.pedantic(run, rounds=1 if tiny else max(3, int(seconds / first)))
    work.check(result, **inputs)
    times = {}
    for peer in work.peers if peers else ():
        times[peer], result = time_peer(peer, inputs, seconds)
        work.check(result, **inputs)
    ours, share = benchmark.stats.stats.min, None
    if work.load:
        unit, amount = work.load(**inputs)
        share = unit, amount / ours / limits.per_second(unit)
    describe(benchmark, work.name, work.target, ours, times, share)


@pytest.mark.parametrize("work", kernels.TABLE + steps.TABLE, ids=lambda work: work.name)
def test_table(work, benchmark, tiny, peers):
    measure(work, benchmark, tiny, peers)


@pytest.mark.parametrize("work", kernels.CORNERS, ids=lambda work: work.name)
def test_corner(work, benchmark, tiny, peers):
    measure(work, benchmark, tiny, peers and not tiny)  # the table's rows have run those peers


def test_race(benchmark, tiny, peers):
    inputs = steps.image_race_inputs(tiny)
    ours, accuracy = benchmark.pedantic(steps.our_image_race, kwargs=inputs)
    assert accuracy >= inputs["goal"]
    times = {}
    if peers:
        _, (seconds, accuracy) = time_peer(
            "training.image_race", inputs | {"patience": 3 * ours}, 0
        )
        assert tiny or accuracy > 0.9
        stopped = "" if accuracy >= inputs["goal"] else f"stopped at {accuracy:.1%}"
        times[f"training.{stopped}"] = seconds
    describe(benchmark, "DAGE to 97% on MNIST, 100 labels", 2, ours, times)
