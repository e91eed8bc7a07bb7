"""Opens a command's files: the data with its labels and classes, or the rows to predict."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from os.path import isfile  # Path.is_file would raise for a cell that is too long to be a name
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dagefast.core.guesses import Guesses
from dagefast.core.labels import require_classes
from dagefast.encode.cells import as_text, evenly_spaced, is_text, with_keys, with_text
from dagefast.encode.columns import ColumnHints
from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import DATA_URL, SUFFIXES
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.formats import open_source, open_table
from dagefast.io.keys import ROW, RowKeys, find_column, has_column
from dagefast.io.labels import STEP, advise_on_classes, as_known_classes, join_labels, read_labels
from dagefast.io.options import FileOptions, ReadOptions
from dagefast.io.predictions import ADDED_LABEL
from dagefast.io.table import InputData, Source, guess_columns
from dagefast.io.text_files import TextFile
from dagefast.utils.validation import adding_notes, listed, requiring_unicode

NAME, DESCRIPTION = "class", "description"  # the columns of a table of classes

_NAMES = (NAME, "name", "label")
_LINES_BEFORE_HEADER = 20
_SAMPLE_ROWS = 200  # in which the paths of images are looked for
_has_suffix = re.compile("|".join(map(re.escape, SUFFIXES))).search


def read_input(
    path: Path, options: ReadOptions, *, allow_no_labels: bool = False
) -> tuple[Source, InputData]:
    """Open the data, and read all its rows, with the labels of any second files."""
    with _opened(path, options.file, options.label, options.id_column) as source:
        data = source.read_training_rows(options, not (options.labels or allow_no_labels))
        return source, with_all_labels(data, options, path)


def with_all_labels(data: InputData, options: ReadOptions, path: Path) -> InputData:
    """Add the labels of any second files to a source's rows, and complete their images' paths."""
    data = _merge_labels(data, options)
    image_columns = [name for name, kind in data.hints.kinds.items() if kind == "image"]
    data.x = _with_full_paths(data.x, path, image_columns)
    return data


def read_guesses(cells: pd.DataFrame, options: ReadOptions) -> Guesses | None:
    """Return those in the columns of --weak-label."""
    if not options.weak_label:
        return None
    columns = guess_columns(cells, options.weak_label)
    return Guesses.read(columns, len(cells), options.unlabeled, None)


def read_label_file(
    path: Path, label_names: Sequence[str], keys: RowKeys, notes: list[str]
) -> "tuple[pd.Series[str], bool]":
    """Return a second file's label cells by the data's rows, and whether the page wrote them."""
    with _opened(path, FileOptions(), *label_names, keys.id_column, ROW) as source:
        table = source.read_label_table(label_names[0], keys.n_rows)
        table = with_text(with_keys(table, [*label_names, *filter(None, [keys.id_column])]))
        cells = join_labels(path, table, label_names, keys, source.notes)
    notes += source.notes
    return cells, has_column(table, STEP)


def read_new_rows(
    path: Path, options: ReadOptions, encoder: Encoder, notes: list[str], whole: bool
) -> Iterator[tuple[pd.DataFrame, Any, Encoder]]:
    """Open the data as `read_input` does. Yield batches of cells, their X, and its encoder."""
    names = [column.name for column in encoder.columns or [] if column.is_used]
    guesses: dict[str, str] = {}  # by the column's name
    with _opened(path, options.file, *names) as source:
        for cells, x in source.stream_new_rows(encoder, whole):
            earlier = [column for column in encoder.columns or [] if column.name in guesses]
            x, encoder, doubts = new_rows_of(x, path, encoder, source.hints(options))
            if changed := [c.name for c in earlier if c not in (encoder.columns or [])]:
                raise InputError(f"{changed[0]!r} changes its spelling: pass --dates or --decimal")
            guesses = doubts | guesses
            yield cells, x, encoder
    notes += [*source.notes, *guesses.values()]


def new_rows_of(
    x: Any, path: Path, encoder: Encoder, hints: ColumnHints
) -> tuple[Any, Encoder, dict[str, str]]:
    """Return a batch's X with full paths, and the results of `Encoder.respelled` for it."""
    if not isinstance(x, pd.DataFrame):
        return x, encoder, {}
    encoder, doubts = encoder.respelled(x, hints)
    images = [column.name for column in encoder.columns or [] if column.kind == "image"]
    return _with_full_paths(x, path, images), encoder, doubts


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


def image_folders(data: Path) -> list[Path]:
    """Return the data's own folder and, for a table in a run's folder, those that the run noted."""
    if data.is_dir():
        return [data]
    with suppress(InputError, KeyError, OSError, TypeError):
        return [data.parent, *map(Path, run_folder.read_record(data.parent)["image_folders"])]
    return [data.parent]


def _with_full_paths(x: Any, data: Path, image_columns: Collection[str]) -> Any:
    """Prefix the paths in a frame with the first folder that has some of their files.

    The folders are `image_folders(data)`, and then the current one. Columns of paths that
    `image_columns` does not name are recognised by their suffixes.
    """
    if not isinstance(x, pd.DataFrame):
        return x
    x, known = x.copy(deep=False), {name.strip().casefold() for name in image_columns}
    texts, names = [i for i, dtype in enumerate(x.dtypes) if is_text(dtype)], x.columns.tolist()
    samples = evenly_spaced(x, _SAMPLE_ROWS).iloc[:, texts].to_numpy(object).T.tolist()
    for i, own in zip(texts, samples, strict=True):
        name, sample = names[i], [cell for cell in own if type(cell) is str]
        if name.strip().casefold() not in known and not _has_suffix("\0".join(sample).lower()):
            continue
        images = [cell.strip() for cell in sample if cell.strip().lower().endswith(SUFFIXES)]
        if name.strip().casefold() in known or 2 * len(images) > len(sample):
            folders = [*image_folders(data), Path()]
            folder = next((f for f in folders if any(isfile(f / p) for p in images)), folders[0])  # noqa: PTH113
            cells = as_text(x.iloc[:, i]).str.strip()
            paths = [c if not c or c.startswith(DATA_URL) else str(folder / c) for c in cells]
            with requiring_unicode(f"the name of the folder {str(folder)!r}"):
                x.isetitem(i, pd.array(paths, dtype="string[pyarrow]"))
    return x


def _is_header(line: str) -> bool:
    cells = {cell.strip(" \"'").casefold() for cell in re.split("[,;\t|]", line)}
    return DESCRIPTION in cells and not cells.isdisjoint(_NAMES)


def _merge_labels(data: InputData, options: ReadOptions) -> InputData:
    """Merge the source's own labels, those that an earlier run added, and the label files.

    A later one overrules an earlier one.
    """
    declared, notes = list(read_classes(options.classes)) if options.classes else [], data.notes

    def classes_of(cells: Any, marker: str | None, allow_others: bool = False) -> np.ndarray:
        names, more = read_labels(np.asarray(cells).tolist(), marker, declared, allow_others)
        notes.extend(note for note in more if note not in notes)
        return np.array(names, dtype=object)

    labels = np.full(data.keys.n_rows, "", object)
    if data.own_labels is not None:
        labels = classes_of(data.own_labels, options.unlabeled)
    others = [] if data.added_labels is None else [(ADDED_LABEL, data.added_labels, False)]
    label_names = [*filter(None, [options.label]), data.label_column]
    others += [(p.name, *read_label_file(p, label_names, data.keys, notes)) for p in options.labels]
    is_added = np.zeros(len(labels), bool)
    for origin, cells, are_answers in others:
        # The page's answers are all classes, even one that is called None or NA.
        marker = "" if are_answers and options.unlabeled is None else options.unlabeled
        names, known = classes_of(cells, marker, allow_others=True), set(labels) - {""}
        rows, names = cells.index.to_numpy()[names != ""], names[names != ""]
        for typed, name in as_known_classes(names, declared or known).items():
            notes.append(f"the labels {name!r}, {typed!r} are one class, {name!r}")
            names[names == typed] = name
        if len(known) > 1 and len(new := set(names)) > 1 and not _folded(new) & _folded(known):
            notes.append(f"{origin} has only new classes: {listed(sorted(new))}")
        if changed := np.sum((labels[rows] != "") & (labels[rows] != names)):
            notes.append(f"{changed:,} labels are replaced by those in {origin}")
        labels[rows], is_added[rows] = names, True

    if others:
        labels = classes_of(labels, "")  # one spelling for a class in all the files
    data = replace(data, labels=labels.tolist())
    if not declared:
        counts = Counter(data.labels)
        notes += advise_on_classes(counts) if options.unlabeled is None else []
        del counts[""]
        require_classes(counts, "If they are classes, list them in --classes")
    added = dict(zip(np.flatnonzero(is_added).tolist(), labels[is_added], strict=True))
    return data.with_labels(added) if others else data


def _folded(names: set[str]) -> set[str]:
    return {name.casefold() for name in names}


@contextmanager
def _opened(path: Path, options: FileOptions, *expected: str | None) -> Iterator[Source]:
    source = open_source(path, options, tuple(filter(None, expected)))
    with adding_notes(source.notes):
        yield source
