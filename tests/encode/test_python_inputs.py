"""X, y and groups in the forms that Python's libraries give them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from dagefast import DAGE, AutoLabeler, DagefastWarning, InputError, PGLearn
from dagefast.core.labels import encode_groups, encode_labels
from dagefast.encode.encoder import Encoder
from dagefast.encode.inputs import check_input

FRAME = pd.DataFrame({"x": [1.5, 2, 4, 8], "site": ["u", "v", "u", "v"], "n": [3, 1, 4, 1]})
FORMS = [
    pl.from_pandas,
    pa.table,
    lambda frame: frame.to_dict("list"),
    lambda frame: frame.to_dict("records"),
    lambda frame: frame.to_numpy(object),
]


@pytest.mark.parametrize("form", FORMS)
def test_any_table_is_encoded_as_the_data_frame(form):
    want = Encoder.fit_transform(FRAME, mapped=False)
    x = check_input(form(FRAME))
    for got in (Encoder.fit_transform(x, mapped=False), want.encoder(x, False, "")):
        np.testing.assert_array_equal(got.x.toarray(), want.x.toarray())


def test_a_dict_is_one_row():
    got = Encoder.fit_transform(FRAME, False).encoder(
        check_input({"n": 1, "site": "v", "x": 2}), False, ""
    )
    assert got.x.toarray().tolist() == [[2, 0, 1, 1]]


@pytest.mark.parametrize(
    "y",
    [
        np.ma.masked_array([0, 1, 0], [False, False, True]),
        [[0], [1], []],
        pl.Series([0, 1, None]),
        pa.array(["a", "b", None]),
    ],
)
def test_masks_lists_and_nulls_leave_a_row_unlabeled(y):
    assert encode_labels(y, -1, 3).codes.tolist() == [0, 1, -1]


@pytest.mark.parametrize("marker", [255, -100, 0, "Unknown"])
def test_a_marker_that_is_read_as_a_class_is_named(marker):
    y = [type(marker)(1), type(marker)(2), *[marker] * 4]
    with pytest.warns(DagefastWarning, match=f"no row is left.*'{marker}'.*unlabeled="):
        encode_labels(y, -1, 6)
    assert len(encode_labels(y, marker, 6).classes) == 2


@pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
@pytest.mark.parametrize("model", [AutoLabeler(), PGLearn(rounds=1), DAGE(steps=2)], ids=range(3))
def test_one_index_in_two_orders_is_refused_with_the_way_to_align_it(model):
    X, y = FRAME[["n"]][::-1], FRAME.site
    with pytest.raises(InputError, match=r"two orders: pass y\.loc\[X\.index\]"):
        model.fit(X, y)
    assert model.fit(X, y.loc[X.index]).transduction_.tolist() == y[::-1].tolist()
    assert model.fit(X, y.set_axis(y.index + 1)).transduction_.tolist() == y.tolist()
    with pytest.raises(InputError, match="two orders"):
        model.score(X, y)


@pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
def test_groups_and_an_update_in_another_order_are_refused_too():
    X, y = FRAME[["n"]], FRAME.site
    with pytest.raises(InputError, match=r"groups\.loc\[X\.index\]"):
        AutoLabeler().fit(X, y, groups=FRAME.n[::-1])
    model = AutoLabeler().fit(X, y)
    with pytest.raises(InputError, match="two orders"):
        model.update(y[::-1])
    assert model.fit(X.to_numpy(), y).update(y[::-1]).transduction_.tolist() == y[::-1].tolist()


def test_groups_that_are_lists_are_refused():
    with pytest.raises(InputError, match="each group must be a number or a text"):
        encode_groups(pd.Series([[1], [2, 3]]), 2)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("index", [-5, 10**6])
def test_a_sparse_matrix_with_an_index_out_of_range_is_refused(layout, index):
    x = sp.eye_array(3).asformat(layout)
    (x.col if layout == "coo" else x.indices)[-1] = index
    with pytest.raises(InputError, match="X is a malformed sparse matrix"):
        check_input(x)
