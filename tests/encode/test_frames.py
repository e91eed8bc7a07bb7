import numpy as np
import pandas as pd
import pytest

from dagefast import InputError
from dagefast.encode.columns import Column, ColumnHints
from dagefast.encode.encoder import Encoder
from dagefast.encode.frames import encode_frame
from dagefast.encode.inference import describe_columns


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


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd"],
        ["5 kg", "5 g"],
        ["1-2", "3-4"],
        ["None", "A"],
        ["<=50K", ">50K"],
        ["50+", "50-"],
    ],
)
def test_other_text_is_a_category(cells):
    (column,) = describe_columns(pd.DataFrame({"x": cells * 2}))
    assert column.categories == tuple(sorted(cells))


def test_dates_become_seconds():
    frame = pd.DataFrame({"day": pd.to_datetime(["1970-01-02", None])})
    np.testing.assert_array_equal(encode_frame(frame, describe_columns(frame)), [[86400], [np.nan]])


def mixed_table(n):
    columns = {
        "float": [1.5, np.nan, 0.0],
        "kind": ["Red", " red", "blue", "\N{FULLWIDTH LATIN SMALL LETTER B}lue", None, "?"],
        "note": ["a quick fox", "the quick dog", "the fox and the dog"],
        "int": [0, 7, 2**62],
        "flag": [True, False],
        "typed": ["1,5", "2.500,25", ""],
        "day": ["2020-01-02", "2021-03-04", None],
        "code": [1.0, 2.0, np.nan],
    }
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.choice(cells, n).tolist() for name, cells in columns.items()})


HINTS = ColumnHints(kinds={"note": "text", "code": "category"})


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_alone_is_encoded_as_among_many(order):
    frame = mixed_table(40)
    fitted = Encoder.fit_transform(frame, mapped=False, hints=HINTS)
    assert {c.kind for c in fitted.encoder.columns} == {"number", "category", "text", "date"}
    frame = frame.iloc[:, ::order]
    alone = [fitted.encoder(frame.iloc[[i]], False, "").x.toarray() for i in range(len(frame))]
    np.testing.assert_array_equal(np.vstack(alone), fitted.x.toarray())


@pytest.mark.parametrize("n", [1, 10])
def test_numbers_and_categories_keep_their_places(n):
    frame = pd.DataFrame({"a": [2.0, 0, 3, 4], "b": ["y", "x", "X ", "y"], "c": [5, 6, 7, np.nan]})
    columns = describe_columns(frame.assign(b=["x", "y", "x", "y"]))
    expected = [[2, 0, 1, 5], [0, 1, 0, 6], [3, 0, 0, 7], [4, 0, 1, np.nan]]
    features = encode_frame(pd.concat([frame] * n), columns)
    np.testing.assert_array_equal(features.toarray(), expected * n)
    with pytest.raises(InputError, match="'c' holds infinity at row 2"):
        encode_frame(pd.concat([frame.replace(7, np.inf)] * n, ignore_index=True), columns)


@pytest.mark.parametrize(
    ("column", "cells", "values"),
    [
        (Column("x", "number", unit="%"), ["35%", "40"], [35, 40]),
        (Column("x", "number", unit="DR"), ["5 DR", "6"], [5, 6]),
        (Column("x", "date"), ["45:10:00", "1970-01-02 03:00"], [162_600, 97_200]),
        (Column("x", "number"), pd.array([7, 8], "duration[ms][pyarrow]"), [7, 8]),
    ],
)
def test_a_column_that_an_earlier_version_described_is_read_as_it_was(column, cells, values):
    assert encode_frame(pd.DataFrame({"x": cells}), [column]).tolist() == [[v] for v in values]
