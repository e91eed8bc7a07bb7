"""Makes a column of each key of nested records: of dicts, or of JSON objects as text."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pandas as pd

from dagefast.encode.cells import as_text, image_in

_SAMPLE_CELLS = 64
# Records with more keys than this, of which each has under a tenth, are bags of words.
_MAX_SCATTERED_KEYS = 100


def flattened(frame: pd.DataFrame, whole: Collection[str] = ()) -> pd.DataFrame:
    """Replace each column of records by columns such as "metrics.size", which go to the end.

    The columns named in `whole` stay, and so does one that has a key's name already.
    """
    positions = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]
    if not positions:
        return frame
    samples = frame.iloc[:: 1 + len(frame) // _SAMPLE_CELLS, positions].to_numpy(object).T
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
