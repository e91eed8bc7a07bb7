import numpy as np
import pandas as pd
import pytest

from dagefast import InputError
from dagefast.core.labels import encode_labels
from dagefast.io.labels import read_labels


@pytest.mark.parametrize("marker", [-1, None, np.nan, "", pd.NA])
@pytest.mark.parametrize("form", [list, lambda y: np.array(y, object), pd.Series, pd.Categorical])
def test_each_marker_means_unlabeled(marker, form):
    labels = encode_labels(form(["b", "a", marker]), -1, 3)
    assert (labels.classes.tolist(), labels.codes.tolist()) == (["a", "b"], [1, 0, -1])


@pytest.mark.parametrize(
    "y", [[3, 5, None], [3.0, 5.0, np.nan], pd.Series([3, 5, None], dtype="Int64")]
)
def test_numbers_stay_numbers(y):
    assert encode_labels(y, -1, 3).classes.tolist() == [3, 5]


def test_another_marker_frees_minus_one():
    labels = encode_labels([-1, 1, 0], 0, 3)
    assert (labels.classes.tolist(), labels.codes.tolist()) == ([-1, 1], [0, 1, -1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([-1, -1, -1], "no row has a label"),
        ([1, 1, -1], "only one class, 1.*unlabeled=None"),
        ([0, 1], "X has 3 rows, but y has 2"),
        ([0, 1, 0.5], "continuous .0.5 at row 2"),
        ([0, "a", 1], "mixes int and str"),
    ],
)
def test_unusable_labels_are_explained(y, message):
    with pytest.raises(InputError, match=message):
        encode_labels(y, -1, 3)


@pytest.mark.parametrize(
    ("cells", "marker", "classes", "note"),
    [
        ("NA,None,007,1.0,TRUE,", None, "NA,None,007,1.0,TRUE,", "'NA' is read as a class"),
        ("a,b,-1", None, "a,b,", "'-1' is read as unlabeled"),
        ("a,b, ?", None, "a,b,", "'?' is read as unlabeled"),
        ("a,b,NA", None, "a,b,", "'NA' is read as unlabeled"),
        ("-1,+1,-1", None, "-1,+1,-1", ""),
        ("-1,1,?", None, "-1,1,", "'?' is read as unlabeled"),
        ("a,b,NA", "", "a,b,NA", ""),
        ("a,b,todo,", "todo", "a,b,,", ""),
        ("Cat,cat, cat ,dog,", None, "cat,cat,cat,dog,", "are one class, 'cat'"),
        ("a,A,b,B,c,C,d,D,e,E,", None, "a,A,b,B,c,C,d,D,e,E,", ""),
    ],
)
def test_a_files_label_column(cells, marker, classes, note):
    labels, notes = read_labels(cells.split(","), marker)
    assert labels == classes.split(",")
    assert note in " ".join(notes) if note else not notes
