"""Reads a column's cells as text, quantities or nested records, whatever type they came in.

Whole columns go through Arrow, and their distinct texts through plain Python: each of pandas'
string methods has a fixed cost that is more than the work on a few thousand rows.
"""

import base64
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Sized
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from dagefast.encode.image_files import DATA_URL, is_image
from dagefast.exceptions import InputError
from dagefast.utils.validation import as_input_error

MISSING_WORDS = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", ".", "\\n")
TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_LONGEST_MISSING_WORD = max(map(len, MISSING_WORDS))
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_FIRST_CELLS = 8  # in which the bytes of images are looked for
_SAMPLE_RECORDS = 64
# Records with more keys than this, of which each has under a tenth, are bags of words.
_MAX_SCATTERED_KEYS = 100

_Rows = TypeVar("_Rows", bound=Sized)


def is_quantity(dtype: Any) -> bool:
    """Return whether a column's type is a number, a date or a duration."""
    return types.is_numeric_dtype(dtype) or dtype.kind in "bmM"


def is_dictionary(dtype: Any) -> bool:
    """Return whether a column's type is Arrow's for categories."""
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)


def is_text(dtype: Any) -> bool:
    """Return whether a column's type is one that pandas keeps text in."""
    return isinstance(dtype, pd.StringDtype) or dtype == np.dtype(object)


def is_numpy_number(dtype: Any) -> bool:
    """Return whether columns of this type convert to float64 together, with nothing to parse."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def is_missing_word(text: str) -> bool:
    """Return whether a trimmed text stands for a missing value."""
    return len(text) <= _LONGEST_MISSING_WORD and text.lower() in MISSING_WORDS


def as_cell(value: Any) -> str:
    """Return a value as text: None or NaN as "", an image's bytes as a URL, a list as JSON."""
    if value is None or value != value:
        return ""
    if type(value) in (int, float) or (type(value) is str and value.isascii()):
        return str(value)
    if content := image_in(value):
        return f"{DATA_URL}*;base64,{base64.b64encode(content).decode()}"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()  # JSON may hold half a surrogate pair


def image_in(value: Any) -> bytes | None:
    """Return the bytes of an image file, which Hugging Face's data sets put beside its path."""
    content = value.get("bytes") if isinstance(value, dict) else value
    return content if isinstance(content, bytes) and is_image(content) else None


def as_arrow(cells: "pd.Series[Any]") -> pa.Array:
    """Return the cells as typed, with "" for a missing one. The float 1.0 is "1", as in a file."""
    dtype = cells.dtype
    if types.is_object_dtype(dtype) and any(map(image_in, cells.to_numpy()[:_FIRST_CELLS])):
        cells = cells.map(as_cell)
    with as_input_error():  # bytes or lone surrogates that are not UTF-8
        if not isinstance(dtype, pd.ArrowDtype | pd.StringDtype) and dtype.kind not in "iuf":
            cells = cells.astype("string[pyarrow]")
        column = pa.array(cells.array if dtype.kind not in "iuf" else cells, from_pandas=True)
    return arrow_as_text(column)


def arrow_as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column of any of Arrow's types as one array of text, with "" for a missing value."""
    try:
        text = column if column.type == pa.large_string() else column.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, structures and bytes
        try:
            text = pa.array(map(as_cell, column.to_pylist()), pa.large_string())
        except (OverflowError, ValueError) as error:
            raise InputError(f"a cell of the type {column.type} is damaged: {error}") from None
    if isinstance(text, pa.ChunkedArray):
        text = text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()
    return text.fill_null("") if text.null_count else text


def as_text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    """Return `as_arrow` as a series."""
    return pd.Series(pd.arrays.ArrowStringArray(as_arrow(cells)), cells.index, name=cells.name)


def with_text(
    frame: pd.DataFrame, keeps: Callable[[Any], bool] = types.is_object_dtype
) -> pd.DataFrame:
    """Return a file's frame with each column as `as_text`, unless `keeps` takes its type."""
    dtypes = frame.dtypes.tolist()
    if all(map(keeps, set(dtypes))):
        return frame
    pairs = enumerate(zip(dtypes, frame.items(), strict=True))
    columns = {i: cells if keeps(dtype) else as_text(cells) for i, (dtype, (_, cells)) in pairs}
    return pd.DataFrame(columns, copy=False).set_axis(frame.columns, axis=1)


def evenly_spaced(rows: _Rows, most: int = 500) -> _Rows:
    """Return a sample of a list, an array or a frame, with at most so many rows."""
    return cast(Any, rows)[:: 1 + len(rows) // most]


def as_list(text: pa.Array) -> list[str]:
    """Return Arrow's texts as Python's."""
    return text.to_numpy(zero_copy_only=False).tolist()


def normalize_text(text: str) -> str:
    """Return the text trimmed and in NFKC."""
    return unicodedata.normalize("NFKC", text).strip()


def factorize_texts(text: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Return each cell's index among the distinct results of `normalize_text`, and those."""
    typed = text.dictionary_encode()
    distinct: dict[str, int] = {}
    merged = [
        distinct.setdefault(each, len(distinct))
        for each in map(normalize_text, as_list(typed.dictionary))
    ]
    return np.array(merged, dtype=np.int64)[typed.indices.to_numpy()], list(distinct)


def fold_case(text: str) -> str:
    """Return the text in lower case, except a single letter: codes such as a and A often differ.

    This is Unicode's simple case mapping, from which `str.lower` departs for two letters.
    """
    if len(text) == 1:
        return text
    return text.replace("\u03a3", "\u03c3").replace("\u0130", "i").lower()


def value_of(text: str) -> float | str:
    """Return what other formats spell otherwise: 1.0 for 01, 1.0, True and yes; else the text."""
    text = text.strip('"')
    if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?([eE][-+]?\d+)?", text):
        return float(text)
    return TRUTH_VALUES.get(text.lower(), text)


def without_invisible(text: str) -> str:
    """Remove zero-width spaces, byte order marks, soft hyphens and marks of direction."""
    return text if text.isascii() else _INVISIBLE.sub("", text)


def fold_name(name: str) -> str:
    """Return a column's name with its spaces, quotes, case and Unicode form normalised."""
    words = unicodedata.normalize("NFKC", without_invisible(name)).split()
    return " ".join(words).strip('"').casefold()


def read_quantities(cells: "pd.Series[Any]") -> np.ndarray:
    """Return a column of a type that `is_quantity` takes as float64: times as seconds, in UTC."""
    if cells.dtype.kind not in "mM":
        return cells.to_numpy(dtype=np.float64, na_value=np.nan)
    times = pa.array(cells, from_pandas=True)
    times = times.cast(pa.timestamp("ms")) if pa.types.is_date(times.type) else times
    per_second = np.timedelta64(1, "s") / np.timedelta64(1, times.type.unit)
    return np.asarray(times.cast(pa.int64()), np.float64) / per_second


def unreadable(text: pa.Array, values: np.ndarray) -> np.ndarray:
    """Mark the cells that have no value, though they do not stand for a missing one."""
    is_unread = np.isnan(values)
    codes, texts = factorize_texts(text.filter(is_unread))
    is_unread[is_unread] = ~np.array(list(map(is_missing_word, texts)), bool)[codes]
    return np.asarray(is_unread)


def flattened(frame: pd.DataFrame, whole: Collection[str] = ()) -> pd.DataFrame:
    """Replace each column of records by columns such as "metrics.size", which go to the end.

    The columns named in `whole` stay, and so does one that has a key's name already.
    """
    positions = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]
    if not positions:
        return frame
    samples = evenly_spaced(frame, _SAMPLE_RECORDS).iloc[:, positions].to_numpy(object).T
    pairs = zip(positions, samples, strict=True)
    nested = [i for i, cells in pairs if _are_records(cells) and frame.columns[i] not in whole]
    if not nested:
        return frame
    rest = frame.iloc[:, [i for i in range(frame.shape[1]) if i not in nested]]
    keys = pd.concat([_keys_of(frame.iloc[:, i]) for i in nested], axis=1)
    return pd.concat([rest, keys.drop(columns=rest.columns, errors="ignore")], axis=1)


def with_keys(frame: pd.DataFrame, names: Collection[str], fills: bool = False) -> pd.DataFrame:
    """Add the named columns that are keys of records. With `fills`, also keys that no row has."""
    missing = [name for name in dict.fromkeys(names) if "." in name and name not in frame.columns]
    for i, parent in enumerate(frame.columns.tolist() if missing else ()):
        if own := [name for name in missing if name.startswith(f"{parent}.")]:
            cells = frame.iloc[:, i]
            keys = _keys_of(cells)
            is_nested = keys.shape[1] or as_text(cells).isin(["", "{}"]).all()
            keys = keys.reindex(columns=own) if fills and is_nested else keys.filter(own)
            frame = pd.concat([frame, keys], axis=1)
    return frame


def _keys_of(cells: "pd.Series[Any]") -> pd.DataFrame:
    records = [{str(cells.name): _as_record(cell) or {}} for cell in cells]
    return pd.json_normalize(records).set_axis(cells.index)


def _as_record(cell: Any) -> dict[Any, Any] | None:
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(RecursionError, ValueError):
            cell = json.loads(cell)
    return cell if isinstance(cell, dict) and not image_in(cell) else None


def _are_records(cells: Any) -> bool:
    records = []
    for cell in (cell for cell in cells if isinstance(cell, str | dict) and cell):
        if (record := _as_record(cell)) is None:
            return False
        records.append(record)
    n_keys, n_values = len(set().union(*records)), sum(map(len, records))
    return 0 < n_keys <= max(_MAX_SCATTERED_KEYS, 10 * n_values / max(len(records), 1))
