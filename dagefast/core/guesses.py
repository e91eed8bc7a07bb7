"""A user's weak labels: each source's guesses, and the classes that they name."""

import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from dagefast.core.labels import (
    UNLABELED,
    Labels,
    as_vector,
    require_same_order,
    split_labels,
    within_class_list,
)
from dagefast.exceptions import InputError
from dagefast.store.schema import stored
from dagefast.utils.validation import listed

_MAX_SOURCES = 1000
_DECORATION = " .!\"'`*“”"  # that a language model puts around its answer
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*(e-?\d+)?")
_MAX_FRACTIONS = 12  # which may be classes, as half stars are
_REFUSAL = re.compile(
    r"\b(sorry|cannot|can.?t|unable|unsure|not sure|as an ai|do(n.?t| not) know|refus\w*)\b"
    r"|^(-1|\?*|n/?a|#n/a|nan|null|unknown|unclear|uncertain|abstain|error|invalid|skip|timeout)$"
)
# A guess that no label has may be a class if it is short, and has this part of a class's even share
# of the guesses. One that is spelled like another and is so many times rarer is a misspelling.
_MAX_CLASS_CHARACTERS = 60
_MIN_COUNT, _MIN_SHARE = 3, 0.03
_LIKENESS, _RARER = 0.8, 4
_MAX_CANDIDATES = 1000
_MIN_ACCURACY = 0.4  # of a source on the labeled rows, for it to name classes that have no label
_FEW_LABELS = 5  # a class, on average
_MIN_EXPECTED = 3  # guesses of such classes on the labeled rows, for their lack to tell


@stored
@dataclass(frozen=True)
class Guesses:
    """The guesses as they were given, since an update may have other classes."""

    sources: list[str]
    values: list[Any]  # the distinct guesses: texts or numbers
    codes: np.ndarray  # (rows, sources) int32: an index in `values`, or UNLABELED

    @classmethod
    def read(cls, given: Any, n_rows: int, unlabeled: Any, index: pd.Index | None) -> "Guesses":
        """Take one column or several, for the rows of an X with this index."""
        if isinstance(given, cls):
            return given
        columns = _columns_of(given, n_rows)
        if not 0 < len(columns) <= _MAX_SOURCES:
            raise InputError(f"weak_labels needs 1 to {_MAX_SOURCES} columns, not {len(columns):,}")
        codes, code_of = np.empty((n_rows, len(columns)), np.int32), dict[Any, int]()
        for out, (name, column) in zip(codes.T, columns, strict=True):
            require_same_order(index, column, "weak_labels")
            places, values = _factorized(name, column, unlabeled)
            if len(places) != n_rows:
                raise InputError(
                    f"X has {n_rows} rows, but the guesses {name!r} have {len(places)}"
                )
            own = (UNLABELED if v is None else code_of.setdefault(v, len(code_of)) for v in values)
            out[:] = np.array([*own, UNLABELED])[places]
        names = [name for name, _ in columns]
        numbered = [f"{n} ({i + 1})" if n in names[:i] else n for i, n in enumerate(names)]
        return cls(numbered, list(code_of), codes)

    @classmethod
    def joined(cls, batches: "list[Guesses]") -> "Guesses":
        """Take consecutive rows of the same sources."""
        code_of, parts = dict[Any, int](), []
        for batch in batches:
            own = [code_of.setdefault(value, len(code_of)) for value in batch.values]
            parts.append(np.array([*own, UNLABELED], np.int32)[batch.codes])
        return cls(batches[0].sources, list(code_of), np.concatenate(parts))

    @property
    def rows(self) -> np.ndarray:
        """The rows that have a guess."""
        return np.flatnonzero((self.codes != UNLABELED).any(axis=1))

    def of_row(self, row: int) -> dict[str, Any]:
        """Return the guesses of the sources that do not abstain."""
        pairs = zip(self.sources, self.codes[row].tolist(), strict=True)
        return {name: self.values[code] for name, code in pairs if code != UNLABELED}

    def take(self, rows: Any) -> "Guesses":
        """Return those of some rows."""
        return replace(self, codes=self.codes[rows])

    def votes(self, classes: np.ndarray) -> np.ndarray:
        """Return the class codes, (rows, sources), with UNLABELED for a guess that is no class."""
        return np.asarray(self._class_codes(classes)[self.codes])

    def trusted(self, classes: np.ndarray, codes: np.ndarray) -> "Guesses":
        """Return the sources that may name classes: all but those that the labels refute."""
        labeled = np.flatnonzero(codes != UNLABELED)
        own = self.take(labeled)
        n_guessed = (own.codes != UNLABELED).sum(axis=0)
        n_right = (own.votes(classes) == codes[labeled, None]).sum(axis=0)
        is_kept = n_right + 1 >= _MIN_ACCURACY * n_guessed
        return Guesses(list(compress(self.sources, is_kept)), self.values, self.codes[:, is_kept])

    def guessed_classes(self, labels: Labels) -> np.ndarray:
        """Return which classes the `trusted` sources guess for a row without a label."""
        free = self.trusted(labels.classes, labels.codes).take(labels.codes == UNLABELED)
        return np.isin(np.arange(len(labels.classes)), free.votes(labels.classes))

    def renamed(self, names: Mapping[Any, Any]) -> "Guesses":
        """Return the same guesses, where these classes have new names."""
        new = {_key(old): name for old, name in names.items()}
        return replace(self, values=[new.get(_key(value), value) for value in self.values])

    def notes(self, labels: Labels) -> list[str]:
        """Name the classes that have guesses but no label, and count the guesses that are none."""
        codes = self._class_codes(labels.classes)[:-1]
        is_new = (labels.counts == 0) & np.isin(np.arange(len(labels.classes)), codes)
        notes = self.notes_on_strays(labels.classes)
        if new := labels.classes[is_new].tolist():
            notes.insert(0, f"{len(new):,} classes have guesses but no label: {listed(new, 10)}")
        return notes

    def count_strays(self, classes: np.ndarray) -> int:
        """Return the number of guesses that are no class."""
        return int(np.sum((self.votes(classes) == UNLABELED) & (self.codes != UNLABELED)))

    def notes_on_strays(self, classes: np.ndarray) -> list[str]:
        """Count each source's guesses that are no class."""
        is_stray, notes = self._class_codes(classes)[:-1] == UNLABELED, []
        for name, codes in zip(self.sources, self.codes.T, strict=True):
            counts = self._counts(codes)
            if count := counts[is_stray].sum():
                strays = np.flatnonzero(is_stray & (counts > 0))
                commonest = strays[np.argsort(-counts[strays], kind="stable")]
                examples = listed((str(self.values[i])[:40] for i in commonest), 3)
                notes.append(
                    f"{count:,} of the {counts.sum():,} guesses in {name!r} are no class, and "
                    f"count as no guess: {examples}"
                )
        return notes

    def with_own_classes(self, labels: Labels) -> Labels:
        """Add the classes that only the guesses name, where the labels are too few to have all.

        They are if they have fewer than two classes, or were not picked evenly from the classes and
        leave several with very few (Good, 1953). Or else the new names must be far rarer on the
        labeled rows than on the others, as a true class is and a source's invention is not.
        """
        counts, known = labels.counts, labels.classes.tolist()
        trusted = self.trusted(labels.classes, labels.codes)
        new = trusted._likely_classes(labels.classes)
        if any(isinstance(name, str) for name in known or new[:1]):
            new = [str(name) for name in new]
        else:
            new = [name for name in new if not isinstance(name, str)]
        if not new:
            return labels
        are_few = np.sum(counts == 1) > 1 or counts.sum() < _FEW_LABELS * len(counts)
        if len(counts) > 1 and not (are_few and np.ptp(counts) > 1):
            is_new, is_labeled = trusted.votes(np.array(new)) >= 0, labels.codes != UNLABELED
            is_guess = trusted.codes != UNLABELED
            expected = is_guess[is_labeled].sum() * is_new.sum() / is_guess.sum()
            if expected < _MIN_EXPECTED or is_new[is_labeled].sum() > expected / 3:
                return labels
        return within_class_list(labels, sorted(known + new))

    def _likely_classes(self, known: np.ndarray) -> list[Any]:
        """Return the common guesses that are no class yet, each in its commonest spelling."""
        counts = self._counts(self.codes.ravel())
        totals, spelling = Counter[str](), dict[str, Any]()
        for i in np.argsort(-counts, kind="stable"):
            key = _key(self.values[i])
            if len(key) <= _MAX_CLASS_CHARACTERS and not _REFUSAL.search(key):
                totals[key] += counts[i]
                spelling.setdefault(key, self.values[i])
        # A typical guess shares its class with so many others.
        usual = sum(count**2 for count in totals.values()) / max(totals.total(), 1)
        known_keys, found = set(map(_key, known.tolist())), []
        for key, count in totals.most_common(_MAX_CANDIDATES):
            if key in known_keys or count < max(min(_MIN_COUNT, usual), _MIN_SHARE * usual, 1):
                continue
            commoner = [other for other, n in totals.items() if n >= _RARER * count]
            is_misspelled = get_close_matches(key, commoner, 1, _LIKENESS) and key[-1].isalpha()
            if not is_misspelled:
                found.append(spelling[key])
        return found

    def _counts(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes[codes != UNLABELED], minlength=len(self.values))

    def _class_codes(self, classes: np.ndarray) -> np.ndarray:
        """Return each value's class, and then UNLABELED. It may differ in case or punctuation."""
        exact = {name: code for code, name in enumerate(classes.tolist())}
        keys = Counter(map(_key, exact))
        loose = {_key(name): code for name, code in exact.items() if keys[_key(name)] == 1}
        codes = [exact.get(v, loose.get(_key(v), UNLABELED)) for v in self.values]
        return np.array([*codes, UNLABELED], np.int16)


def _key(value: Any) -> str:
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text.strip(_DECORATION)


def _columns_of(given: Any, n_rows: int) -> list[tuple[str, Any]]:
    """Return each source's name and column."""
    if isinstance(given, pd.DataFrame | Mapping):
        return [(str(name), column) for name, column in given.items()]
    if hasattr(given, "columns"):  # another library's frame
        return [(str(name), given[name]) for name in given.columns]
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise InputError(f"weak_labels must hold a guess for each row, and is {given!r:.80}")
    if isinstance(given, list | tuple) and given and all(np.ndim(each) == 1 for each in given):
        is_by_row = len(given) == n_rows and len(set(map(len, given))) == 1
        columns = list(zip(*given, strict=True) if is_by_row else given)
    else:
        columns = list(given.T) if getattr(given, "ndim", 1) == 2 else [given]
    plain = ["guesses"] if len(columns) == 1 else [f"source {i + 1}" for i in range(len(columns))]
    names = (getattr(each, "name", None) or name for each, name in zip(columns, plain, strict=True))
    return list(zip(map(str, names), columns, strict=True))


def _factorized(name: str, column: Any, unlabeled: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each row's place among the distinct values, of which those that abstain are None."""
    is_typed = isinstance(column, pd.Series) and column.dtype != object
    try:
        places, distinct = pd.factorize(column if is_typed else as_vector(column))
    except TypeError as error:
        raise InputError(f"each guess in {name!r} must be a number or a text: {error}") from None
    values = [v.item() if isinstance(v, np.generic) else v for v in distinct.tolist()]
    fractions = [value for value in values if _FRACTION.fullmatch(str(value))]
    if len(fractions) > max(len(values) / 2, _MAX_FRACTIONS):
        raise InputError(
            f"the guesses {name!r} look like probabilities, such as {fractions[0]}: pass each "
            "row's likeliest class, and none where the source is unsure"
        )
    is_guess, _ = split_labels(values, unlabeled)
    return places, [_plain(v) if kept else None for v, kept in zip(values, is_guess, strict=True)]


def _plain(value: Any) -> Any:
    """Return a value that a model file can hold. Missing cells turn whole numbers into floats."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, numbers.Integral) else str(value).strip() or None
