"""Turns texts into TF-IDF features, and cells such as URLs into the parts that they share.

Each part is a feature of 0 or 1, like a category, so that a table with such a column stays a table.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from numpy.lib.stride_tricks import sliding_window_view

from dagefast.encode.cells import as_list, evenly_spaced
from dagefast.store.schema import stored

_MAX_WORDS = 50_000  # the commonest are kept
_SAMPLE_TEXTS = 200_000  # for the words' document frequencies
_BLOCK_CHARACTERS = 2**22  # so many are split into terms at a time
# Short texts share few words, and n-grams link their inflections, misspellings and phrases. A pair
# of Chinese characters is about a word, and four letters about a stem.
_N_GRAM_LENGTHS = (2, 4)
_MAX_N_GRAM_FRACTION = 0.1  # commoner ones add nothing, and would take most of a search's time
# Longer or more texts gain little from n-grams, which make a fit three times as slow.
_MAX_MEAN_LENGTH = 300
_MAX_CHARACTERS = 2_000_000
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: a character is a word
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match
# Python's word characters lack the combining accents, and the vowel signs of Indic scripts.
_IS_IN_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff]").match
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")

_MAX_PARTS = 500  # the commonest parts of cells are kept
_MAX_CELL_LENGTH = 500
_SAMPLE_CELLS = 5000
# A column can generalise if most cells have a part that this fraction of all share, as chance
# would not have it. Rarer parts then count too.
_COMMON, _RARE, _MIN_CELLS = 0.01, 0.002, 3
_UNIVERSAL = 0.98

_WORD = re.compile(r"[^\W_]+")
_RUN = re.compile(r"\d+|[A-Z]?[a-z]+(?![^\W\d])|[A-Z][a-z]+(?=[A-Z])|[^\W\d]+")
_MAX_RUNS = 3  # a word in which letters and digits alternate more often is a hash, and stays whole
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")


class _Tokens(NamedTuple):
    """The terms of some texts, in their order."""

    distinct: list[str]  # "" stands for no term
    indices: np.ndarray  # (tokens,) into `distinct`
    offsets: np.ndarray  # (texts + 1,) where each text's tokens start


_Splitter = Callable[[Sequence[str]], _Tokens]


@stored
@dataclass(frozen=True)
class Vocabulary:
    """The terms of a text column, and their inverse document frequencies.

    The words' features are those of scikit-learn's ``TfidfVectorizer(sublinear_tf=True, min_df=2)``
    on texts in NFKC, but the state is plain enough for a model file, and Arrow counts the words.
    Character n-grams are weighted in the same way, and have as much of a row's length as its words.
    """

    words: tuple[str, ...]  # those in two texts or more, sorted; then n-grams, such as "*ing *"
    idf: np.ndarray
    n_gram_count: int = 0  # how many of the terms are n-grams

    @classmethod
    def fit_transform(
        cls, texts: Sequence[str], n_grams: bool = False
    ) -> tuple["Vocabulary", sp.csr_array]:
        """Collect the commonest terms, and return the texts' features too.

        With `n_grams`, short texts get those too. The vocabulary is empty if no word is in two
        texts.
        """
        sample = evenly_spaced(texts, _SAMPLE_TEXTS)
        is_whole = len(sample) == len(texts)
        words, idf, counts = _commonest(sample, _split_words, max_fraction=1)
        vocabulary, parts = cls(words, idf), [counts]
        is_short = sum(map(len, sample)) <= min(_MAX_MEAN_LENGTH * len(sample), _MAX_CHARACTERS)
        if n_grams and words and is_short and is_whole:
            grams, gram_idf, counts = _commonest(sample, _split_n_grams, _MAX_N_GRAM_FRACTION)
            if grams:
                terms = (*words, *(f"*{gram}*" for gram in grams))
                vocabulary, parts = cls(terms, np.r_[idf, gram_idf], len(grams)), [*parts, counts]
        return vocabulary, vocabulary._weigh(parts) if is_whole else vocabulary(texts)

    def __call__(self, texts: Sequence[str]) -> sp.csr_array:
        """Return TF-IDF rows of unit length, or of zeros where no term is known."""
        pairs = zip((_split_words, _split_n_grams), self._term_codes, strict=True)
        return self._weigh([_count(texts, *pair, add_new=False) for pair in pairs if pair[1]])

    def restricted(self, is_kept: np.ndarray) -> "Vocabulary":
        """Return the vocabulary of some of the terms."""
        n_grams = int(is_kept[len(is_kept) - self.n_gram_count :].sum())
        return Vocabulary(tuple(compress(self.words, is_kept)), self.idf[is_kept], n_grams)

    def normalized(self, x: sp.csr_array) -> sp.csr_array:
        """Return the features of texts whose terms have these weights, up to each part's length."""
        n_words = len(self.words) - self.n_gram_count
        return _joined([x[:, :n_words], x[:, n_words:]][: 1 + bool(self.n_gram_count)])

    @cached_property
    def _term_codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """The numbers of the words, and of the n-grams."""
        n_words = len(self.words) - self.n_gram_count
        words = {word: code for code, word in enumerate(self.words[:n_words])}
        return words, {gram[1:-1]: code for code, gram in enumerate(self.words[n_words:])}

    def _weigh(self, parts: list[sp.csr_array]) -> sp.csr_array:
        """Turn the counts of words, and of any n-grams, into the features, in place."""
        for counts, idf in zip(parts, np.split(self.idf, [parts[0].shape[1]]), strict=False):
            counts.data = (1 + np.log(counts.data, dtype=np.float64)) * idf[counts.indices]
        return _joined(parts)


def _joined(parts: list[sp.csr_array]) -> sp.csr_array:
    """Give the words and any n-grams the same part of a unit length, in place."""
    words, *others = map(_normalize, parts)
    if not others:
        return words
    # Without a known word, a few shared letters say nothing.
    n_grams = sp.csr_array(others[0].multiply(np.diff(words.indptr)[:, None] > 0))
    n_grams.eliminate_zeros()
    return _normalize(sp.hstack([words, n_grams], format="csr"))


def _normalize(x: sp.csr_array) -> sp.csr_array:
    rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
    x.data /= np.sqrt(np.bincount(rows, x.data**2))[rows]
    return x


def _commonest(
    texts: Sequence[str], split: _Splitter, max_fraction: float
) -> tuple[tuple[str, ...], np.ndarray, sp.csr_array]:
    """Return the terms that are in two texts to `max_fraction` of all, their IDF and counts."""
    codes: dict[str, int] = {}
    counts = _count(texts, split, codes, add_new=True)
    frequencies, terms = np.bincount(counts.indices, minlength=len(codes)), list(codes)
    is_kept = (frequencies >= 2) & (frequencies <= max_fraction * len(texts))
    repeated = sorted(np.flatnonzero(is_kept).tolist(), key=terms.__getitem__)
    commonest = np.sort(np.argsort(-frequencies[repeated], kind="stable")[:_MAX_WORDS])
    kept = np.array(repeated, dtype=np.int64)[commonest]
    idf = np.log((1 + len(texts)) / (1 + frequencies[kept])) + 1
    return tuple(terms[code] for code in kept.tolist()), idf, counts.tocsc()[:, kept].tocsr()


class _Spacing(dict[int, str]):
    """The table for `str.translate` after which spaces, and nothing else, separate the words."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        spaced = character if _IS_IN_WORD(character) else " "
        self[code] = f" {character} " if _IS_UNSPACED(character) else spaced
        return self[code]


_SPACING = _Spacing()
_ASCII_SPACING = bytes(ord(_SPACING[code]) if code < 128 else code for code in range(256))


def _space_words(text: str) -> bytes:
    """Return the text's words in lower case and UTF-8, between spaces."""
    text = unicodedata.normalize("NFKC", text).lower()
    if not text.isascii():  # bytes translate many times faster, so they take all that they can
        text = _BEYOND_ASCII.sub(lambda run: run[0].translate(_SPACING), text)
    return text.encode().translate(_ASCII_SPACING)


def _blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    ends = np.cumsum([len(text) for text in texts]) // _BLOCK_CHARACTERS
    starts = (np.flatnonzero(np.diff(ends)) + 1).tolist()
    for start, stop in pairwise([0, *starts, len(texts)]):
        yield texts[start:stop]


def _split_words(texts: Sequence[str]) -> _Tokens:
    spaced = pa.array([_space_words(text) for text in texts], pa.large_binary())
    lists = pc.ascii_split_whitespace(spaced.view(pa.large_string()))
    tokens = lists.values.dictionary_encode()  # with "", from a space at a text's start or end
    return _Tokens(as_list(tokens.dictionary), tokens.indices.to_numpy(), lists.offsets.to_numpy())


def _split_n_grams(texts: Sequence[str]) -> _Tokens:
    """Take the n-grams that start at each character, across words and with the punctuation."""
    longest = max(_N_GRAM_LENGTHS)
    lowered = (unicodedata.normalize("NFKC", text).lower().replace("\0", " ") for text in texts)
    padded = [f" {' '.join(words)} \0" if (words := text.split()) else "\0" for text in lowered]
    characters = np.frombuffer(("".join(padded) + "\0" * longest).encode("utf-32-le"), "<u4")
    windows = sliding_window_view(characters, longest)[:-1]
    grams = np.zeros((len(windows), len(_N_GRAM_LENGTHS), longest), "<u4")
    for slot, n in enumerate(_N_GRAM_LENGTHS):
        grams[:, slot, :n] = windows[:, :n] * windows[:, :n].all(axis=1, keepdims=True)
    buffers = [None, pa.py_buffer(grams)]
    tokens = pa.Array.from_buffers(pa.binary(4 * longest), grams.size // longest, buffers)
    tokens = tokens.dictionary_encode()
    found = np.frombuffer(tokens.dictionary.buffers()[1], f"<U{longest}", len(tokens.dictionary))
    offsets = len(_N_GRAM_LENGTHS) * np.cumsum([0, *map(len, padded)])
    return _Tokens(found.tolist(), tokens.indices.to_numpy(), offsets)


def _count(
    texts: Sequence[str], split: _Splitter, codes: dict[str, int], *, add_new: bool
) -> sp.csr_array:
    """Return each text's counts of the terms in `codes`, which `add_new` extends by the others."""
    blocks = []
    for block in _blocks(texts):
        distinct, indices, offsets = split(block)
        if add_new:
            found = [codes.setdefault(word, len(codes)) if word else -1 for word in distinct]
        else:
            found = [codes.get(word, -1) for word in distinct]
        columns = np.array(found, dtype=np.int32)[indices]
        is_known = columns >= 0
        n_before = np.zeros(len(columns) + 1, np.int32)
        np.cumsum(is_known, out=n_before[1:])
        parts = (np.ones(n_before[-1], np.int32), columns[is_known], n_before[offsets])
        counts = sp.csr_array(parts, shape=(len(block), len(codes)))
        counts.sum_duplicates()
        blocks.append(counts)
    for counts in blocks:
        counts.resize(counts.shape[0], len(codes))
    return blocks[0] if len(blocks) == 1 else sp.vstack(blocks, format="csr")


def find_parts(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the cells' shared words, or else their shared letter trigrams, or else nothing."""
    cells = [cell for cell in evenly_spaced(cells, _SAMPLE_CELLS) if cell]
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
    for word in _WORD.findall(_UUID.sub(" ", cell[:_MAX_CELL_LENGTH])):
        runs = _RUN.findall(word)
        parts.update(map(str.lower, runs if len(runs) <= _MAX_RUNS or word.isalpha() else [word]))
    return parts


def _trigrams(cell: str) -> set[str]:
    padded = [f" {word} " for word in _words(cell) if word.isalpha() and len(word) > 2]
    return {f"*{word[i : i + 3]}*" for word in padded for i in range(len(word) - 2)}
