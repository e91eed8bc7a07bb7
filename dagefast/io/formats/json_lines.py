"""JSON Lines, and the documents that pandas, Label Studio, Argilla and Prodigy export."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dagefast.encode.cells import as_cell
from dagefast.exceptions import InputError
from dagefast.io.options import FileOptions
from dagefast.io.table import Table, batch_rows
from dagefast.io.text_files import TextFile
from dagefast.utils.system import require_memory

_MAX_LONE_KEYS = 100  # with more keys that occur once, the table would be almost all empty cells

Paths = dict[tuple[str, str], set[str]]  # of a taxonomy, by its name and their last step

# These say who labeled a record and when, and nothing of its class.
_PRODIGY_KEYS = (
    "_input_hash",
    "_task_hash",
    "_timestamp",
    "_session_id",
    "_annotator_id",
    "_view_id",
)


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
    table.kinds = {key: "identifier" for key in counts if key in _PRODIGY_KEYS}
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
            records = _records_of(json.loads(line), expected, is_alone)
        except (RecursionError, ValueError) as error:
            problem = f"is no JSON record ({error}): the file needs one object on each line"
            raise InputError(f"line {number} of {text.path} {problem}") from None
        for record in records:
            if not isinstance(record, dict):
                raise InputError(
                    f'line {number} of {text.path} is no object such as {{"text": ...}}'
                )
            yield _flat_record(record, expected, paths)


def _records_of(document: Any, expected: tuple[str, ...], is_alone: bool) -> list[Any]:
    """Return the records of a list, of a frame in one of pandas' layouts, or the one record."""
    match document:
        case list():
            return document
        case _ if not is_alone:
            pass
        case dict() if any(name.startswith(f"{key}.") for name in expected for key in document):
            pass  # a record whose nested keys are asked for
        case {"columns": list(names), "data": [list(), *_] as rows} if _all(list, rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"data": [dict(), *_] as records} if document.keys().isdisjoint(expected):
            return list(records)
        case dict() if document and _all(dict, parts := list(document.values())):
            if all(part.keys() == parts[0].keys() for part in parts):
                by_row = all(map(str.isdecimal, document)) or not parts[0].keys().isdisjoint(
                    expected
                )
                if by_row and document.keys().isdisjoint(expected):
                    return parts
                return [{name: document[name][row] for name in document} for row in parts[0]]
        case dict() if len(document) > 1 and _all(list, parts := list(document.values())):
            if len(set(map(len, parts))) == 1:
                return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    return [document]


def _flat_record(record: dict[str, Any], expected: tuple[str, ...], paths: Paths) -> dict[str, Any]:
    """Return a labeling tool's task as its data and a list of choices for each question's name.

    Any other record stays as it is. The choices of all annotators are listed, each once. `paths`
    gains those of a taxonomy, each of which goes by its last name unless another ends in that too.
    """
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            whole, answers = "annotations", _label_studio_answers(annotations, paths)
        case {"fields": dict(fields), "responses": dict(responses)}:
            data = fields | {key: record[key] for key in ("metadata", "vectors") if record.get(key)}
            whole, answers = "responses", _argilla_answers(responses)
        case _:
            return record
    choices: dict[str, list[Any]] = {}
    for name, choice in answers:
        if choice not in (own := choices.setdefault(whole if whole in expected else name, [])):
            own.append(choice)
    return {"id": record.get("id"), **data, **choices}


def _label_studio_answers(annotations: list[Any], paths: Paths) -> Iterable[tuple[str, Any]]:
    for annotation in annotations:
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                yield from (answer for result in results for answer in _choices(result, paths))


def _choices(result: Any, paths: Paths) -> Iterable[tuple[str, Any]]:
    match result:
        case {"from_name": str(name), "value": {"choices": list(choices)}}:
            yield from ((name, choice) for choice in choices)
        case {"from_name": str(name), "value": {"taxonomy": list(chosen)}} if _all(list, chosen):
            for steps in filter(None, chosen):
                path, last = "/".join(map(str, steps)), str(steps[-1])
                paths.setdefault((name, last), set()).add(path)
                yield name, path if len(paths[name, last]) > 1 else last


def _argilla_answers(responses: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    for name, given in responses.items():
        for response in given if isinstance(given, list) else ():
            match response:
                case {"value": value} if response.get("status") not in ("discarded", "draft"):
                    yield from ((name, v) for v in (value if isinstance(value, list) else [value]))


def _all(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)
