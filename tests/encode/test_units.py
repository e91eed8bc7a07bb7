import numpy as np
import pytest
import scipy.sparse as sp

from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import has_common_unit

rng = np.random.default_rng(0)
COUNTS = rng.poisson(np.r_[3, 2, np.full(400, 0.08)], (300, 402))  # two words are in most texts
CATEGORIES = np.eye(300)[rng.integers(0, 300, 300)]


@pytest.mark.parametrize(
    ("x", "shared"),
    [
        (COUNTS, True),
        (COUNTS > 0, True),
        (np.c_[rng.normal(40, 10, 300), CATEGORIES], False),
    ],
)
def test_sparse_texts_are_told_from_sparse_tables(x, shared):
    scaling = Standardizer.fit(x := sp.csr_array(x, dtype=float))
    rows = scaling.transform(x)
    assert rows.is_sparse
    assert has_common_unit(rows, scaling) == shared


def test_principal_components_share_a_unit_however_steeply_they_fall():
    components = rng.normal(size=(300, 20)) * 0.8 ** np.arange(20)
    for x, shared in ((components, True), (rng.permutation(components, axis=1), False)):
        scaling = Standardizer.fit(x)
        assert has_common_unit(scaling.transform(x), scaling) == shared


def test_falling_spreads_are_components_but_equal_ones_are_not():
    x = np.random.default_rng(0).normal(size=(2000, 12))
    x[0, 0] = 60  # a long tail, as a table has
    x /= x.std(axis=0)
    for rows, shared in ((x, False), (x * 0.7 ** np.arange(12), True)):
        scaling = Standardizer.fit(rows)
        assert has_common_unit(scaling.transform(rows), scaling) == shared
