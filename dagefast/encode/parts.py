"""Splits cells that seldom repeat, such as URLs, payees and lists of tags, into parts that do.

Each part is a feature of 0 or 1, like a category, so that a table with such a column stays a table.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

_MAX_PARTS = 500  # the commonest
_MAX_CHARACTERS = 500  # of a cell
_SAMPLE_CELLS = 5000
# A column can generalise if most cells have a part that this fraction of all share, as chance
# would not have it. Rarer parts then count too.
_COMMON, _RARE, _MIN_CELLS = 0.01, 0.002, 3
_UNIVERSAL = 0.98

_WORD = re.compile(r"[^\W_]+")
_RUN = re.compile(r"\d+|[A-Z]?[a-z]+(?![^\W\d])|[A-Z][a-z]+(?=[A-Z])|[^\W\d]+")
_MAX_RUNS = 3  # a word in which letters and digits alternate more often is a hash, and stays whole
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")


def find_parts(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the cells' shared words, or else their shared letter trigrams, or else nothing."""
    cells = [cell for cell in cells[:: 1 + len(cells) // _SAMPLE_CELLS] if cell]
    for split in (_words, _trigrams):
        own = list(map(split, cells))
        counts = Counter(part for parts in own for part in parts)
        shares = {part: n / len(cells) for part, n in counts.items() if n >= _MIN_CELLS}
        shares = {part: share for part, share in shares.items() if _RARE <= share < _UNIVERSAL}
        if 2 * sum(any(shares.get(p, 0) >= _COMMON for p in parts) for parts in own) > len(cells):
            return tuple(sorted(sorted(shares, key=lambda p: (-shares[p], p))[:_MAX_PARTS]))
    return ()


def encode_parts(cells: Sequence[str], parts: Sequence[str]) -> sp.csr_array:
    """Return which of these parts, from `find_parts`, each cell has."""
    split = _trigrams if parts[0].startswith("*") else _words
    codes = {part: code for code, part in enumerate(parts)}
    rows = [sorted(codes[part] for part in split(cell) if part in codes) for cell in cells]
    indices = np.array([code for row in rows for code in row], np.int32)
    indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sp.csr_array((np.ones(len(indices)), indices, indptr), (len(cells), len(parts)))


def _words(cell: str) -> set[str]:
    """Split at punctuation, between letters and digits, and in camelCase."""
    parts: set[str] = set()
    for word in _WORD.findall(_UUID.sub(" ", cell[:_MAX_CHARACTERS])):
        runs = _RUN.findall(word)
        parts.update(map(str.lower, runs if len(runs) <= _MAX_RUNS or word.isalpha() else [word]))
    return parts


def _trigrams(cell: str) -> set[str]:
    padded = [f" {word} " for word in _words(cell) if word.isalpha() and len(word) > 2]
    return {f"*{word[i : i + 3]}*" for word in padded for i in range(len(word) - 2)}
