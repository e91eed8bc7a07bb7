"""Candidate neighbours, and what searches on the same rows share."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dagefast import PGLearn
from dagefast.core.context import FitContext
from dagefast.core.labeled import LabeledSet
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.graph.neighbours import find_neighbours
from dagefast.ops.inputs import as_rows
from dagefast.pglearn import trial
from dagefast.pglearn.recipes import DEFAULT
from dagefast.pglearn.search import descend
from dagefast.pglearn.starts import InformedSampler, SearchSpace, likeliest_start, with_k
from dagefast.pglearn.trial import Candidates
from tests import samples


@pytest.fixture
def searches(monkeypatch):
    """The k of each neighbour search that a trial causes."""
    ks = []

    def counted(rows, weights, k, how):
        ks.append(k)
        return find_neighbours(rows, weights, k, how)

    monkeypatch.setattr(trial, "find_neighbours", counted)
    return ks


def digits():
    """With each column twice, so that the rows are wide enough to be ranked again."""
    x, truth, y = samples.digits()
    return np.hstack([x, x]), truth, y


def space_of(x):
    standardizer = Standardizer.fit(x)
    return SearchSpace(FeatureStatistics.fit(standardizer.transform(x), standardizer, 0))


def test_ranking_the_candidates_finds_nearly_all_new_neighbours():
    rows, ones = as_rows(np.float32(digits()[0]), "x"), torch.ones(128)
    weights = torch.from_numpy(np.random.default_rng(0).lognormal(0, 0.9, 128)).float()
    kept, want = Candidates(rows, ones), find_neighbours(rows, weights, 8, "exact")

    def recall(found):
        return (found.indices[:, None] == want.indices[..., None]).any(2).float().mean()

    at_start, ranked = kept.first(8), kept.ranked(weights, 8)
    assert at_start.indices.equal(find_neighbours(rows, ones, 8, "exact").indices)
    assert recall(at_start) < 0.9 < 0.98 < recall(ranked)
    is_same = (ranked.indices == want.indices).all(1)
    torch.testing.assert_close(ranked.distances[is_same], want.distances[is_same])


def test_rows_that_become_hubs_call_for_a_search():
    """Ten rows of words lose their words' weight, and are then the nearest to every row."""
    x = sp.random_array((300, 4000), density=0.01, rng=0, format="csr", dtype=np.float32)
    x.data[:] = 1
    kept, weights = Candidates(as_rows(x.toarray(), "x"), torch.ones(4000)), torch.ones(4000)
    assert not kept.are_stale(2 * weights, 8)
    weights[x[:10].indices] = 0.1
    assert kept.are_stale(weights, 8)


def test_the_default_recipe_searches_once_for_each_start(searches):
    x, _, y = digits()
    tried = PGLearn(n_jobs=4, random_state=0).fit(x, y).search_
    assert len(searches) == len({(t["start"], t["unit_length"]) for t in tried}) < len(tried)


@pytest.mark.parametrize("setting", [{"recipe": "paper"}, {"k": 40}])
def test_other_trials_search_for_their_own_k(searches, setting):
    x, _, y = digits()
    tried = PGLearn(**setting, rounds=1, random_state=0).fit(x, y).search_
    assert set(searches) == {t["k"] for t in tried}
    assert len(searches) >= 2 * len(tried)


@pytest.mark.parametrize("reason", ["narrow", "sparse", "stale"])
def test_a_trial_searches_where_ranking_does_not_serve(searches, monkeypatch, reason):
    x, _, y = digits()
    x = {"narrow": x[:, :64], "sparse": np.pad(x, ((0, 0), (0, 900)))}.get(reason, x)
    monkeypatch.setattr(Candidates, "are_stale", lambda *_: reason == "stale")
    PGLearn(population=1, random_state=0).fit(x, y)
    # Neighbours are renewed after steps 2, 3, 4, 6, 7 and 8 (the rounds end with 2, 6 and 8), and
    # first tested after step 4.
    assert searches == [32] + [8] * (4 if reason == "stale" else 6)


def test_a_start_that_leads_twice_is_tried_once_with_each_k():
    x, _, y = digits()
    space, labeled = space_of(x), LabeledSet.from_codes(torch.from_numpy(y), 10)
    sampler, (first, second, *_) = InformedSampler(space, labeled, DEFAULT, 0), space.starts

    def tried(survivors):
        numbers = [n for n in range(8, 12) if not sampler.repeats(n, survivors)]
        return [sampler.propose(n, survivors).k for n in numbers]

    assert tried([first, second]) == [6, 6, 11, 11]
    assert tried([first, with_k(first, 4)]) == [6, 11]


def test_a_place_that_stays_empty_counts_as_done(monkeypatch):
    monkeypatch.setattr(InformedSampler, "repeats", lambda self, number, _: number in (9, 15))
    x, _, y = digits()
    reports = []
    model = PGLearn(random_state=0).fit(x, y, progress=lambda *report: reports.append(report))
    assert len(model.search_) == 14
    assert reports[-1][0] == reports[-1][1]


def test_a_descent_takes_known_neighbours_and_returns_its_last(searches):
    x, _, y = digits()
    labeled, space = LabeledSet.from_codes(torch.from_numpy(y), 10), space_of(x)
    start, recipe = replace(space.starts[0], start_weights=None), replace(DEFAULT, max_steps=2)
    rows = space.rows(start)
    want = descend(space, start, labeled, recipe, 0, FitContext(1)).learned
    searches.clear()
    known = replace(start, neighbours=find_neighbours(rows, start.weights, start.k, "exact"))
    got = descend(space, known, labeled, recipe, 0, FitContext(1)).learned
    assert searches == [start.k]
    assert got.weights.equal(want.weights)
    assert not got.weights.equal(start.weights)
    assert got.neighbours.indices.equal(find_neighbours(rows, got.weights, got.k, "exact").indices)


def test_the_likeliest_start_has_unit_length_only_in_a_common_unit():
    x = digits()[0]
    pixels = likeliest_start(space_of(x).statistics)
    table = likeliest_start(space_of(x * 10.0 ** (np.arange(128) % 4)).statistics)
    assert (pixels.start, pixels.normalizer is not None) == ("given", True)
    assert table.start in ("denoised", "standardised")
    assert table.normalizer is None
