"""Arrow reads a long text file's blocks just as the standard library's parser would."""

import csv
import io
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagefast import InputError
from dagefast.io import layout
from dagefast.io.formats import delimited, open_table
from dagefast.io.options import FileOptions

START = "x,text,kind\n1,u,a\n2,v,\n3,w,b\n"
ODD_LINES = [
    *("", ",,", " , ,", "x,text,kind", "\ufeffx,text,kind", "Total,7,", "Source: us,,", "note"),
    *("4,cut", "4,a,b,", "4,a,b,c", '5,"Loud" bird,a', '6,12" wide,a', '7,"open,a', "8,'=1+1,a"),
    '9,"a,b\n1,2,3\n4,5,6\n7,8",a',
]


def as_line(cells):
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()[:-2]


CELLS = st.text("ab é,\"\n\r'=", max_size=5)
LINES = st.tuples(st.integers(), CELLS, CELLS).map(as_line)


def outcome(path):
    try:
        table = open_table(path, FileOptions(delimiter=",", header_line=1))
        return table.read_all().to_numpy().tolist(), table.notes
    except InputError as error:
        return str(error)


@settings(max_examples=150)
@given(st.lists(LINES | LINES | st.sampled_from(ODD_LINES), max_size=12), st.integers(1, 60))
def test_any_lines_give_the_same_rows_notes_and_errors(tmp_path, lines, block):
    (path := tmp_path / "t.csv").write_bytes((START + "\n".join(lines)).encode())
    sizes = {"_BLOCK_CHARACTERS": block, "_BLOCK_CHARACTERS_PER_COLUMN": 0}
    with patch.object(layout, "_HEAD_ROWS", 4):
        with patch.multiple(delimited, **sizes):
            got = outcome(path)
        with patch.object(delimited.DelimitedTable, "_parse_ordinary", return_value=None):
            assert got == outcome(path)


@pytest.mark.parametrize("text", ["plain", '"with, a comma"', '"two\nlines, ""quoted"""'])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_the_first_lines_of_an_ordinary_file_go_through_python(tmp_path, text, ending):
    path = Path(tmp_path, "t.csv")
    path.write_bytes(ending.join(["kind,x,text", *(f",{i},{text}" for i in range(5000))]).encode())
    with patch.object(layout.Layout, "_may_be_footnote", return_value=False) as asked:
        cells = open_table(path, FileOptions()).read_all()
    assert cells.x.tolist() == list(map(str, range(5000)))
    assert set(cells.text) == set(next(csv.reader([text])))
    assert asked.call_count < 100
