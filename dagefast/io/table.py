"""Reads a delimited text file as a table of text, each cell as it was typed."""

import codecs
import csv
import io
from pathlib import Path

import pandas as pd

_DELIMITERS = ",;\t|"
_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_table(path: Path) -> pd.DataFrame:
    """Names may repeat or be empty. Blank lines are no rows, and short rows are an error."""
    text = _decode(path)
    header_line = next((line for line in io.StringIO(text, newline="") if line.strip()), None)
    if header_line is None:
        raise ValueError(f"{path} is empty")
    delimiter = max(_DELIMITERS, key=lambda d: len(next(csv.reader([header_line], delimiter=d))))
    # The standard reader, because pandas' pads short rows and shifts long ones without a word.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    rows: list[list[str]] = []
    line = 1
    try:
        for row in reader:
            if len(row) > 1 or "".join(row).strip():
                if rows and len(row) != len(rows[0]):
                    raise ValueError(
                        f"line {line} of {path} has {len(row)} cells, but the header has "
                        f"{len(rows[0])}: the first line must name the columns, and a cell that "
                        f"holds {delimiter!r} needs quotes"
                    )
                rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} of {path} has a stray or unclosed quote: {error}") from None
    if len(rows) < 2:
        raise ValueError(f"{path} has a header but no rows")
    return pd.DataFrame(rows[1:], columns=rows[0], dtype=object)


def _decode(path: Path) -> str:
    content = path.read_bytes()
    try:
        text = content.decode(_MARKS.get(content[:2], "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path} is not UTF-8 text (line {line}): save it as a UTF-8 CSV"
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: save it as a UTF-8 CSV")
    return text
