"""New rows that are unlike the fitted ones, and rows with nothing to go on."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from dagefast import AutoLabeler, DagefastWarning
from tests.samples import citations, clusters, hide_labels


def fit(x, y, **arguments):
    with warnings.catch_warnings(action="ignore"):
        return AutoLabeler(random_state=0, time_limit=1e-9).fit(x, y, **arguments)


def sensors(n, seed):
    """Twelve readings of two hidden causes, at strengths that vary a hundredfold."""
    rng, truth = np.random.default_rng(seed), np.arange(n) % 2
    causes = (np.eye(2)[truth] + rng.normal(0, 0.1, (n, 2))) * rng.lognormal(0, 1, (n, 1))
    readings = causes @ np.random.default_rng(0).uniform(1, 2, (2, 12))
    return pd.DataFrame(readings * rng.normal(1, 0.01, (n, 12))).add_prefix("s"), truth


@pytest.fixture(scope="module")
def model():
    x, truth = sensors(800, 1)
    return fit(x, hide_labels(truth, 15))


def test_ordinary_new_rows_pass_without_a_warning(model):
    x, truth = sensors(2000, 2)
    assert np.mean(model.predict(x) == truth) > 0.95
    assert np.mean(model.novelty(x) > 1) < 0.05


def test_rows_from_drifted_sensors_are_flagged_one_by_one(model):
    x = sensors(400, 2)[0]
    drifted = x * np.where(np.arange(12) < 4, 1.4, 1)
    novelty = model.novelty(drifted)
    assert np.mean(novelty > 1) > 0.85
    assert model.novelty(drifted[:1])[0] == pytest.approx(novelty[0])
    with pytest.warns(DagefastWarning, match="400 rows are unlike the training rows.*flagged"):
        assert np.mean(model.predict_proba(drifted).max(axis=1) > 0.9) < 0.15


@pytest.mark.parametrize("change", [lambda column: 1000 * column, lambda column: column * np.nan])
def test_the_column_that_has_moved_is_named(model, change):
    x = sensors(200, 2)[0]
    with pytest.warns(DagefastWarning, match="they differ in 's7', and"):
        model.predict(x.assign(s7=change(x.s7)))


def test_a_sorted_file_is_judged_as_a_whole(model):
    x, monitor, findings = sensors(600, 2)[0].sort_values("s0"), model.drift_monitor(), []
    for start in (0, 200, 400):
        monitor.add(model.encode(x[start : start + 200]), np.zeros(200, bool))
        findings.append(monitor.finding())
    assert "they differ in" in findings[0]
    assert findings[-1] is None


def test_a_category_that_has_become_common_is_named():
    x, truth = clusters([0, 1], size=200)
    table = pd.DataFrame(x, columns=list("abc")).assign(site=np.tile(list("uuvw"), 100))
    with pytest.warns(DagefastWarning, match="they differ in 'site',"):
        fit(table, hide_labels(truth, 10)).predict(table.assign(site="w"))


def test_empty_texts_and_unknown_words_get_no_confidence():
    rng, truth = np.random.default_rng(0), np.arange(120) % 3
    words = np.array(
        [["bill", "fee", "pay"], ["door", "parcel", "late"], ["login", "mail", "code"]]
    )
    texts = [" ".join(rng.choice(words[code], 4)) + f" case {i}" for i, code in enumerate(truth)]
    blank = ["", "billing parcels", "???"]
    model = fit(pd.DataFrame({"text": texts + blank}), np.r_[hide_labels(truth, 5), -1, -1, -1])
    assert np.flatnonzero(model.unreached_).tolist() == [120, 121, 122]
    assert model.label_distributions_[120:].max() < 0.4
    confidence = model.predict_proba(pd.DataFrame({"text": [*blank, "pay the fee"]})).max(axis=1)
    assert confidence[:3].max() < 0.4 < 0.8 < confidence[3]


@pytest.mark.parametrize("with_category", [False, True])
def test_a_row_of_missing_values_gets_none_but_a_row_of_zeros_does(with_category):
    x, truth = clusters([0, 1], size=60)
    table = pd.DataFrame(np.r_[x, [[np.nan] * 3, [0] * 3]], columns=list("abc"))
    if with_category:
        table["site"] = [*np.tile(list("uv"), 60), None, None]
    model = fit(table, np.r_[hide_labels(truth, 10), -1, -1])
    for confidence in (model.label_distributions_[-2:], model.predict_proba(table[-2:])):
        assert confidence[0].max() < 0.55
    assert model.unreached_[-2:].tolist() == [True, False]


def test_a_node_without_features_needs_an_edge():
    x, _, y, graph = citations()
    bare = np.flatnonzero(y < 0)[:2]
    has_words, has_edges = (1.0 * ~np.isin(np.arange(300), rows) for rows in (bare, bare[0]))
    x = sp.diags_array(has_words) @ x
    graph = sp.diags_array(has_edges) @ graph @ sp.diags_array(has_edges)
    model = fit(x, y, graph=graph)
    assert np.flatnonzero(model.unreached_).tolist() == [bare[0]]
    assert np.flatnonzero(model.predict_details(x, graph).unreached)[0] == bare[0]
    assert model.label_distributions_[bare[0]].max() < 0.4


def test_being_empty_is_evidence_where_labels_say_so():
    x, truth = clusters([0, 1], size=60)
    x, truth = np.r_[x, np.full((40, 3), np.nan)], np.r_[truth, [2] * 40]
    model = fit(x, hide_labels(truth, 8))
    assert (model.transduction_[120:] == 2).all()
    assert not model.unreached_.any()


def test_nodes_whose_only_features_are_their_edges_need_a_path_to_a_label():
    _, _, y, graph = citations(n=150)
    apart = np.flatnonzero(y < 0)[:3]
    graph = graph.toarray()
    graph[apart], graph[:, apart] = 0, 0
    graph[apart[1], apart[2]] = graph[apart[2], apart[1]] = 1
    model = fit(sp.csr_array(graph + np.eye(150)), y, graph=sp.csr_array(graph))
    assert model.unreached_[apart].all()
    assert model.unreached_.mean() < 0.2


def test_a_column_that_is_mostly_zero_is_named_when_its_unit_changes():
    rng = np.random.default_rng(0)
    gain = np.where(rng.random(4000) < 0.09, rng.lognormal(8, 1, 4000), 0)
    x = pd.DataFrame(rng.normal(size=(4000, 3))).add_prefix("x").assign(gain=gain)
    model = fit(x[:2000], hide_labels(np.int64(gain[:2000] > 2000), 15))
    model.predict(x[2000:])
    with pytest.warns(DagefastWarning, match="they differ in 'gain'"):
        model.predict(x[2000:].assign(gain=gain[2000:] / 100))
