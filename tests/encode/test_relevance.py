import numpy as np
import pandas as pd
import pytest

from dagefast import DagefastWarning
from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoder

CODES = np.arange(60) % 2
WORDS = np.random.default_rng(0).choice([f"word{i}" for i in range(12)], (60, 3))
FRAME = pd.DataFrame({"size": CODES + np.linspace(0, 0.1, 60), "note": list(map(" ".join, WORDS))})


def kind_of_note(frame, hints=None):
    return Encoder.fit_transform(frame, False, hints=hints, codes=CODES).encoder.columns[1].kind


def test_an_uninformative_text_is_left_out_under_its_stored_kind():
    with pytest.warns(DagefastWarning, match="'note' is left out.*--kind.*in Python"):
        assert kind_of_note(FRAME) == "idle"


def test_it_is_kept_if_its_kind_is_given_or_it_comes_as_vectors():
    assert kind_of_note(FRAME, ColumnHints({"note": "text"})) == "text"
    vectors = [[len(word) for word in row] for row in WORDS]
    assert kind_of_note(FRAME.assign(note=vectors)) == "vector"


def test_it_is_kept_if_no_other_column_predicts_the_labels():
    assert kind_of_note(FRAME.assign(size=np.arange(60) // 2)) == "text"


def test_a_text_that_predicts_the_labels_is_kept():
    notes = FRAME["note"] + np.where(CODES, " large heavy", " small light")
    assert kind_of_note(FRAME.assign(note=notes)) == "text"


def test_a_number_that_says_nothing_is_weighted_down_beside_a_text_that_does():
    frame = FRAME.assign(note=FRAME["note"] + np.where(CODES, " large heavy", " small light"))
    spreads = []
    for size in (FRAME["size"], np.arange(60) // 2):
        data = Encoder.fit_transform(frame.assign(size=size), False, codes=CODES)
        spreads.append(data.x[:, [0]].toarray().std())
    assert spreads == pytest.approx([0.5**0.5, 0.1 * 0.5**0.5])
