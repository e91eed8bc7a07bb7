import numpy as np
import pandas as pd
import pytest

from dagefast.encode.columns import describe_columns
from dagefast.encode.frames import encode_frame


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-7", " 0.25 ", "NA"],
        ["1,234.5", "-7", "0.25", ""],
        ["1234,5", "-7", "0,25", "?"],
        ["1.234,5", "\N{MINUS SIGN}7", "0,25", None],
        ["1\N{NO-BREAK SPACE}234,5", "-7", "0,25", "n/a"],
        ["1234.5 mm", "-7 mm", "0.25mm", "-"],
        ["$1,234.50", "$-7", "$0.25", ""],
    ],
)
def test_numbers_as_people_type_them(cells):
    frame = pd.DataFrame({"x": cells})
    numbers = encode_frame(frame, describe_columns(frame))
    np.testing.assert_array_equal(numbers[:, 0], [1234.5, -7, 0.25, np.nan])


@pytest.mark.parametrize("cells", [["1st", "2nd"], ["5 kg", "5 g"], ["1-2", "3-4"], ["None", "A"]])
def test_other_text_is_a_category(cells):
    (column,) = describe_columns(pd.DataFrame({"x": cells * 2}))
    assert column.categories == tuple(sorted(cells))


def test_dates_become_seconds():
    frame = pd.DataFrame({"day": pd.to_datetime(["1970-01-02", None])})
    np.testing.assert_array_equal(encode_frame(frame, describe_columns(frame)), [[86400], [np.nan]])
