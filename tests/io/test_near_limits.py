"""Inputs that are near a limit, or look like another format, are read as any other."""

import bz2
import resource
import warnings

import openpyxl
import psutil
import pytest
from PIL import Image

from dagefast.encode.image_files import read_pixels
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_input
from dagefast.utils.system import available_bytes

TEXT = b"BZh9,kind\n1,a\n2,b\n"


@pytest.mark.parametrize("content", [TEXT, bz2.compress(TEXT)])
def test_a_text_may_begin_as_bzip2_does(tmp_path, content):
    (path := tmp_path / "t.csv").write_bytes(content)
    _, data = read_input(path, ReadOptions(label="kind"))
    assert (list(data.x), data.labels) == (["BZh9"], ["a", "b"])


def test_a_stray_name_at_a_sheet_s_edge_adds_no_columns(tmp_path):
    book = openpyxl.Workbook()
    for row in (["size", "kind"], [1.5, "a"], [2.5, "b"], [3.5, None]):
        book.active.append(row)
    book.active["XFD1"] = "oops"
    book.save(path := tmp_path / "t.xlsx")
    _, data = read_input(path, ReadOptions(label="kind"))
    assert (list(data.table), data.labels) == (["size", "kind"], ["a", "b", ""])
    assert "the name 'oops' is far from the table, and skipped" in data.notes


def test_an_image_under_the_limit_is_not_called_an_attack(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 300)
    Image.new("L", (20, 20), 7).save(path := tmp_path / "large.png")
    with warnings.catch_warnings(action="error"):
        assert (read_pixels(str(path), (4, 4, 1)) == 7).all()


def test_the_memory_at_hand_is_within_the_limit_on_data():
    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + 2**28
    resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        assert available_bytes() < 2**29
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
