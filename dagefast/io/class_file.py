"""The file of --classes: a class on each line, with an optional description."""

import re
from contextlib import closing
from itertools import islice
from pathlib import Path

from dagefast.exceptions import InputError
from dagefast.io.column_names import find_column, has_column
from dagefast.io.formats import open_table
from dagefast.io.options import FileOptions
from dagefast.io.text_files import TextFile

NAME, DESCRIPTION = "class", "description"

_NAMES = (NAME, "name", "label")
_LINES_BEFORE_HEADER = 20


def read_classes(path: Path) -> dict[str, str]:
    """Return each class's description, or "", in the file's order.

    A description follows a tab, or is in a table with the columns "class" and "description".
    """
    if is_class_table(path):
        table = open_table(path, FileOptions(), (DESCRIPTION,)).read_all()
        if not (names := [name for name in _NAMES if has_column(table, name)]):
            raise InputError(f"{path} needs the columns {NAME!r} and {DESCRIPTION!r} in its header")
        places = [find_column(table, name, path) for name in (names[0], DESCRIPTION)]
        rows = table.iloc[:, places].to_numpy().tolist()
    else:
        rows = [line.strip().partition("\t")[::2] for line in TextFile(path).lines()]
    return {name.strip(): " ".join(text.split()) for name, text in rows if name.strip()}


def is_class_table(path: Path) -> bool:
    """Return whether the file has a header that names the classes and their descriptions."""
    with closing(TextFile(path).lines()) as lines:
        return any(
            map(_is_header, islice(filter(None, map(str.strip, lines)), _LINES_BEFORE_HEADER))
        )


def _is_header(line: str) -> bool:
    cells = {cell.strip(" \"'").casefold() for cell in re.split("[,;\t|]", line)}
    return DESCRIPTION in cells and not cells.isdisjoint(_NAMES)
