"""JSON Lines, and files that hold one JSON document."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dagefast.encode.cells import as_cell
from dagefast.exceptions import InputError
from dagefast.io.formats.exports import Paths, bookkeeping_keys, flat_record, records_of
from dagefast.io.options import FileOptions
from dagefast.io.table import Table, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.system import require_memory

_MAX_LONE_KEYS = 100  # with more keys that occur once, the table would be almost all empty cells


def read(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open the file as a table with a column for each key. A missing key is an empty cell."""
    text = TextFile(path, options.encoding)
    paths: Paths = {}
    counts = Counter(key for record in _read_records(text, expected, paths) for key in record)
    lone = {key for key, count in counts.items() if count == 1} - set(expected)
    if len(lone) > _MAX_LONE_KEYS and max(counts.values()) > 1:
        text.notes.append(f"{len(lone):,} keys that occur in only one record each are skipped")
        counts = Counter({key: count for key, count in counts.items() if key not in lone})
    if not counts:
        raise InputError(f"{path} is empty")
    rows = (
        [as_cell(record.get(key)) for key in counts]
        for record in _read_records(text, expected, paths)
    )
    table = Table(path, list(counts), batch_rows(path, rows, len(counts)), text.notes)
    table.kinds = dict.fromkeys(bookkeeping_keys(counts), "identifier")
    return table


def _read_records(
    text: TextFile, expected: tuple[str, ...], paths: Paths
) -> Iterator[dict[str, Any]]:
    lines: Iterator[tuple[int, str]] = (
        (number, line) for number, line in enumerate(text.lines(), 1) if line.strip()
    )
    first = list(islice(lines, 2))
    lines = chain(first, lines)
    for number, line in lines:
        is_alone = len(first) == 1
        if line.rstrip()[-1] in "[{,":  # one document, over many lines
            require_memory(10 * text.path.stat().st_size, f"reading {text.path}")
            line, is_alone = line + "".join(rest for _, rest in lines), True
        try:
            records = records_of(json.loads(line), expected, is_alone)
        except (RecursionError, ValueError) as error:
            problem = f"is no JSON record ({error}): the file needs one object on each line"
            raise InputError(f"line {number} of {text.path} {problem}") from None
        for record in records:
            if not isinstance(record, dict):
                raise InputError(
                    f'line {number} of {text.path} is no object such as {{"text": ...}}'
                )
            yield flat_record(record, expected, paths)
