import numpy as np
import pandas as pd
import pytest

from dagefast import AutoLabeler, InputError, load
from tests.samples import citations, digits, hide_labels

pytestmark = pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")


def fit(x, y, **arguments):
    return AutoLabeler(random_state=0, time_limit=1e-9).fit(x, y, **arguments)


def test_it_names_the_users_column_that_decides_and_like_rows_of_the_class(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 4)) * [1, 10, 100, 1000], columns=list("abcd"))
    table["plan"] = rng.choice(["free", "team", "pro"], 400, p=[0.2, 0.4, 0.4])
    truth = np.where(table.plan == "free", 2, table.c > 0)
    model = fit(table, y := hide_labels(truth, 25))
    rows = np.flatnonzero((y < 0) & (table.c.abs() > 100))[:30]
    found = model.explain(rows)
    assert found.row.tolist() == rows.tolist()
    assert np.mean(found["columns"].str[0][found.label == 2] == "plan") > 0.9
    assert np.mean([("c" in names[:2]) for names in found["columns"][found.label < 2]]) > 0.9
    for each in found.itertuples():
        assert y[each.labeled_rows].tolist() == [each.label] * 3
        assert each.effects == sorted(each.effects, reverse=True)
    to_first = (table.c[found.labeled_rows.str[0]].to_numpy() - table.c[rows]).abs()
    assert to_first[found.label.to_numpy() < 2].median() < 50

    model.save(tmp_path / "m")
    again = load(tmp_path / "m").explain(rows)
    assert again.labeled_rows.tolist() == found.labeled_rows.tolist()
    np.testing.assert_allclose(again.effects.str[0], found.effects.str[0], atol=0.01)


def test_it_names_the_words_that_count():
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    filler = [f"word{letter}" for letter in "abcdefghijklmnopqrst"]
    texts = [" ".join([*rng.choice(filler, 5), ("refund", "parcel")[code]]) for code in truth]
    found = fit(pd.DataFrame({"note": texts}), hide_labels(truth, 15)).explain(range(20), n=1)
    assert found["columns"].str[0].tolist() == ["note: refund", "note: parcel"] * 10


def test_with_a_graph_linked_rows_come_first():
    x, _, y, graph = citations(per_class=15)
    rows = np.flatnonzero((y < 0) & (graph @ (y >= 0) > 0))[:40]
    found = fit(x, y, graph=graph).explain(rows)
    assert np.mean(graph.toarray()[rows, found.labeled_rows.str[0]] > 0) > 0.6


def test_images_get_rows_alone_and_a_saved_model_needs_them_again(tmp_path):
    x, _, y = digits(300)
    images = np.uint8(x).reshape(-1, 8, 8)
    fit(images, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    with pytest.raises(InputError, match="pass the rows of its fit as X="):
        model.explain([5])
    with pytest.raises(InputError, match="X has 9 rows"):
        model.explain([5], X=images[:9])
    (found,) = model.explain(5, X=images).itertuples()
    assert (len(found.labeled_rows), found.columns) == (3, [])
