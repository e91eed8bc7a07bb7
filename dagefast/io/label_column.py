"""Which cells of a file's label column are labels, and which spellings are one class."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pandas as pd

from dagefast.core.class_list import nearest_class
from dagefast.core.labels import advise_on_marker, label_in_collection
from dagefast.encode.cells import TRUTH_VALUES, as_text, without_invisible
from dagefast.exceptions import InputError

DEFAULT_LABEL = "label"  # the label column's name, where the user gives none

_MARKERS = {"-1", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_MIN_CASED_LETTERS = 5  # from this many letters in both cases, the case is part of the class
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.0+|,00?)?|[-+]?\d\.\d{6,}e\+\d\d")


def read_labels(
    cells: Iterable[str],
    marker: str | None,
    declared: Sequence[str] = (),
    allow_others: bool = False,
) -> tuple[list[str], list[str]]:
    """Return each cell's class, or "" if it has none, and notes on what was decided.

    Empty cells are unlabeled, and so are those that equal `marker`. With neither, one usual marker
    such as -1 or NA is. Each of the `declared` classes is a class of its own, and no other is,
    unless `allow_others`.
    """
    cells = list(cells)
    counts, plain_counts = Counter(cells), Counter[str]()
    plain = _without_lists({cell: without_invisible(cell).strip() for cell in counts}, declared)
    for cell, count in counts.items():
        plain_counts[plain[cell]] += count
    spellings = _group_spellings(plain_counts, declared)
    usual = [key for key in spellings if key.casefold() in _MARKERS and key not in declared]
    if marker is not None:
        markers = [key for key in spellings if key.casefold() == _key(marker).casefold()]
    else:  # the commonest, though "None" is often a class; beside one class, so is -1
        doubtful = {"-1", "none", "null"} if len(spellings) - len(usual) < 2 else set()
        sure = [key for key in usual if key.casefold() not in doubtful]
        markers = sorted(sure, key=lambda key: key.casefold() == "none")[:1]
        markers = [] if "" in spellings and not declared else markers
    notes, class_of = [], {}
    for key, typed in spellings.items():
        name = "" if key in markers else typed[0]
        if declared and name and name not in declared and not allow_others:
            nearest = nearest_class(name, declared)
            raise InputError(
                f"the label {name!r} is not among the --classes; the nearest is {nearest!r}"
            )
        class_of.update(dict.fromkeys(typed, name))
        if marker is None and key in markers:
            notes.append(
                f"{typed[0]!r} is read as unlabeled; if it is a class, pass --unlabeled=''"
            )
        elif marker is None and key in usual and ("" in spellings or markers):
            notes.append(f"{name!r} is read as a class; if it is none, pass --unlabeled={name}")
        if name and len(typed) > 1:
            notes.append(f"the labels {str(typed)[1:-1]} are one class, {name!r}")
    return list(map({cell: class_of[plain[cell]] for cell in counts}.__getitem__, cells)), notes


def advise_on_classes(labels: Iterable[str]) -> list[str]:
    """Return a note if one of the classes of all rows may well mean "no label"."""
    advice = advise_on_marker(Counter(labels))
    return [f"{advice[1]}; if it means no label, pass --unlabeled={advice[0]}"] if advice else []


def accepted_labels(table: pd.DataFrame, position: int, notes: list[str]) -> "pd.Series[str]":
    """Return a column of labels, without those that Prodigy's column "answer" does not accept."""
    cells = as_text(table.iloc[:, position])
    if table.columns.tolist().count("answer") != 1 or cells.name == "answer":
        return cells
    is_refused = (verdicts := as_text(table["answer"])).isin(["reject", "ignore"])
    if not (is_refused | verdicts.isin(["accept", ""])).all():
        return cells
    if count := (is_refused & (cells != "")).sum():
        notes.append(f"{count:,} labels are left out, as their 'answer' is reject or ignore")
    return cells.where(~is_refused, "")


def _without_lists(plain: dict[str, str], declared: Sequence[str]) -> dict[str, str]:
    """Replace lists and objects by their one label. Beside other text, [0, 10] is an interval."""
    filled = {text for text in plain.values() if text and text.casefold() not in _MARKERS}
    are_lists = all(text[0] + text[-1] in ("[]", "{}") for text in filled)
    for cell, text in plain.items():
        is_collection = are_lists or re.match(r"\{|\[\s*(\]|['\"])", text)
        if is_collection and text in filled and text not in declared:
            literal = re.sub(r"(?<=: )(true|false)\b", lambda word: word[0].title(), text)
            value = text
            with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
                value = ast.literal_eval(re.sub(r"(?<=[^\s,[])' '", "', '", literal))
            label = label_in_collection(value)
            plain[cell] = "" if label is None else str(label).strip()
    return plain


def _key(text: str) -> str:
    """Return the text with its spaces and Unicode form normalised, and 1.0 as 1."""
    key = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").split())
    is_whole = _WHOLE.fullmatch(key) and (number := float(key.replace(",", "."))).is_integer()
    return str(int(number)) if is_whole else key


def _group_spellings(counts: Counter[str], declared: Sequence[str]) -> dict[str, list[str]]:
    """Group spellings that agree in `_key` but for case: the declared or commonest first."""
    letters = {text for text in counts if len(text) == 1 and text.islower()}
    is_case_sensitive = sum(letter.upper() in counts for letter in letters) >= _MIN_CASED_LETTERS
    groups = {name: [name] for name in declared}
    folded = Counter(_key(name).casefold() for name in declared)
    known = {key: name for name in declared if folded[key := _key(name).casefold()] == 1}
    for text, _ in counts.most_common():
        if text not in declared:
            key = _key(text) if is_case_sensitive else _key(text).casefold()
            groups.setdefault(known.get(key, key), []).append(text)
    return groups


def as_known_classes(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Map a second file's labels to the first's classes of the same value.

    A spreadsheet saves 007 as 7. Where each side has only truth values, 1 and yes are True too.
    """
    names, known = set(names) - {""}, set(known) - {""}
    values = {n: float(n) for n in names | known if re.fullmatch(r"\d+(\.\d+)?", n)}
    truths = {n: TRUTH_VALUES.get(n.casefold(), values.get(n)) for n in names | known}
    by_value: dict[float | None, list[str]] = {}
    for name, value in (truths if {*truths.values()} <= {0, 1} else values).items():
        by_value.setdefault(value, []).append(name)
    pairs = [sorted(pair, key=names.__contains__) for pair in by_value.values() if len(pair) == 2]
    return {new: old for old, new in sorted(pairs) if old not in names and new not in known}


def as_classes(names: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """Map each of these labels to the class that it spells, or else to itself."""
    names = list(set(names))
    plain, _ = read_labels(names, "", classes, allow_others=True)
    respelled = as_known_classes(plain, classes)
    return {name: respelled.get(own, own) for name, own in zip(names, plain, strict=True)}
