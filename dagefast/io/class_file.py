"""The file of --classes: a class on each line, with an optional description."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

from dagefast.io import limits
from dagefast.io.text_files import TextFile

_HEADER = re.compile(r'"?(?:class|name|label)"?([,;\t]) ?"?description"?\s*', re.IGNORECASE)


def read_classes(path: Path) -> dict[str, str]:
    """Return each class's description, or "", in the file's order.

    A description follows a tab, or is the second cell under the header "class,description".
    """
    lines = [line for line in TextFile(path).lines() if line.strip()]
    if lines and (header := _HEADER.fullmatch(lines[0])):
        with limits.parsing(path, "is no table of classes and descriptions"):
            rows = [
                (name, ", ".join(rest))
                for name, *rest in csv.reader(lines[1:], delimiter=header[1])
            ]
    else:
        rows = [line.strip().partition("\t")[::2] for line in lines]
    return {name.strip(): " ".join(text.split()) for name, text in rows if name.strip()}


def format_classes(classes: Mapping[str, str]) -> str:
    """Return the text that `read_classes` reads as these classes, whatever their names hold."""
    quoted = (['"' + cell.replace('"', '""') + '"' for cell in pair] for pair in classes.items())
    return "\n".join(["class,description", *map(",".join, quoted), ""])
