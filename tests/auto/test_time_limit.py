"""What a time limit leaves out. A clock that the test moves stands in for the real one."""

import time
from dataclasses import replace

import pytest

from dagefast import AutoLabeler
from dagefast.auto import fit as fitting
from dagefast.auto.learners import all_rows, learned_graph
from tests.samples import accuracy, clusters, hide_labels

FULL_GRAPH = "spreading over all rows"
STEPS = AutoLabeler._RECIPE.search_steps


@pytest.fixture
def takes(monkeypatch):
    """Return a function that makes a step take so many seconds. No other time passes."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(learned_graph, "promises_gain", lambda problem: True)

    def slow_down(owner, name, seconds):
        function = getattr(owner, name)

        def slow(*arguments):
            now[0] += seconds
            return function(*arguments)

        monkeypatch.setattr(owner, name, slow)

    return slow_down


def fit(time_limit):
    x, truth = clusters([0, 1], size=200, width=4, spread=0.4)
    model = AutoLabeler(time_limit=time_limit, random_state=0).fit(x, y := hide_labels(truth, 8))
    assert accuracy(model, truth, y) > 0.95
    return model


def test_the_encoding_counts(takes):
    takes(AutoLabeler, "_encode_for_fit", 10)
    assert [fit(limit).search_[0]["steps"] for limit in (9, 11)] == [0, STEPS]


def test_learning_leaves_time_for_the_steps_after_it(takes):
    takes(fitting, "prepare", 10)
    assert [fit(limit).search_[0]["steps"] for limit in (15, 25)] == [0, STEPS]


def test_the_graph_of_all_rows_is_left_out_if_it_would_end_too_late(takes, monkeypatch):
    monkeypatch.setattr(AutoLabeler, "_RECIPE", replace(AutoLabeler._RECIPE, sample_rows=100))
    monkeypatch.setattr(all_rows, "search_seconds", lambda *_: 1000)
    assert [FULL_GRAPH in fit(limit).weights_ for limit in (900, 2000, None)] == [False, True, True]
