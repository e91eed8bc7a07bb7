"""A file of edges: source, target and an optional weight, by row number or by identifier."""

import re
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast.encode.parsing import parse_numbers
from dagefast.exceptions import InputError
from dagefast.io.formats import is_delimited, open_table
from dagefast.io.joins import Join, Lines
from dagefast.io.keys import ROW, RowKeys, row_numbers
from dagefast.io.options import FileOptions
from dagefast.io.text_files import TextFile

_ENDS = (("source", "target"), ("from", "to"), ("src", "dst"))
_WEIGHT = "weight"
_SAMPLE_LINES = 20
_IS_SPACED = re.compile(r"[^,;|\t]*|[^,;| ]*").fullmatch  # no other delimiter than blanks
# networkx writes an edge's attributes as a dict.
_ATTRIBUTES = re.compile(r"\{(?:.*?'weight': (?:np\.\w+\()?([^,)}]+))?.*\}\s*$")


def read_edges(path: Path, keys: RowKeys, notes: list[str]) -> sp.csr_array:
    """Return the adjacency matrix as given, not yet symmetric. Repeated edges add up."""
    cells, layout = _as_edge_list(path, _read_cells(path), keys)
    weights = _parse_weights(cells.iloc[:, 2]) if cells.shape[1] > 2 else np.ones(len(cells))
    ends, nodes = pd.factorize(pd.concat([cells.iloc[:, 0], cells.iloc[:, 1]]).str.strip())
    names = pd.Series(nodes)
    column = _naming_column(path, names, keys)
    join = _join_nodes(names, column, keys)
    sources, targets = join.rows[ends].reshape(2, -1)

    def refuse(edge: int, problem: str) -> InputError:
        return InputError(f"the edge ({', '.join(cells.iloc[edge])}) in {path} {problem}")

    if len(lost := np.flatnonzero(join.rows[ends] < 0)):
        problem = f"leads to a row that does not exist: {join.problem(ends[lost[0]])}"
        raise refuse(lost[0] % len(cells), problem)
    if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        raise refuse(int(is_valid.argmin()), "has a weight that is negative, or no number")
    naming = "row numbers" if column is None else f"values of {column!r}"
    notes.append(f"{len(cells):,} edges are read from {layout} of {path.name}, as {naming}")
    return sp.csr_array((weights, (sources, targets)), shape=(keys.n_rows, keys.n_rows))


def _join_nodes(nodes: "pd.Series[str]", column: str | None, keys: RowKeys) -> Join:
    if column is not None:
        return Join(keys, Lines.naming(column, nodes))
    return Join(keys, Lines({}, row_numbers(nodes, keys.n_rows), np.full(len(nodes), -1)))


def _naming_column(path: Path, nodes: "pd.Series[str]", keys: RowKeys) -> str | None:
    """Return the column whose values the nodes are, or None if they are row numbers."""
    if _has_id(keys) or not len(nodes) or (column := keys.identifier_of(nodes, 1)) is None:
        return keys.id_column
    by_name, by_number = (_join_nodes(nodes, each, keys).rows for each in (column, None))
    if (by_number >= 0).all() and not np.array_equal(by_name, by_number):
        raise InputError(
            f"the nodes in {path} may be values of the column {column!r}, or row numbers: pass "
            f"--id {column or repr(column)}, or --id {ROW} for the numbers"
        )
    return column


def _has_id(keys: RowKeys) -> bool:
    return keys.is_id_given or keys.id_column is not None


def _parse_weights(cells: "pd.Series[str]") -> np.ndarray:
    """Read numbers with either decimal mark. An empty cell is 1."""
    codes, texts = pd.factorize(cells.str.strip().replace("", "1"))
    weights = parse_numbers(texts, ".", "")
    return np.where(np.isnan(weights), parse_numbers(texts, ",", ""), weights)[codes]


def _read_cells(path: Path) -> pd.DataFrame:
    """Return all lines as rows, any header too."""
    lines = TextFile(path).lines() if is_delimited(path) else ()
    spaced = (_ATTRIBUTES.sub(r"\1", line) for line in lines if line.strip()[:1] not in "#%")
    start = list(islice(spaced, _SAMPLE_LINES))
    if start and all(map(_IS_SPACED, start)):
        rows = [line.replace('"', "").split() for line in chain(start, spaced)]
        if start[0].startswith("\t"):  # the header of pandas' index
            rows[0].insert(0, "")
        width = max(map(len, rows[:_SAMPLE_LINES]))
        width = width if width > 3 else min(max(map(len, rows)), 3)  # a weight may come late
        rows = [(row + [""] * (width - len(row)))[:width] for row in rows]
        return pd.DataFrame(np.array(rows, object), dtype="string[pyarrow]")
    expected = (*chain(*_ENDS), _WEIGHT)
    table = open_table(path, FileOptions(), expected)
    if not _named_columns(table.header):  # whether it has a header is decided later
        table = open_table(path, FileOptions(header_line=1), expected)
    return pd.concat([pd.DataFrame([table.header], columns=table.header), table.read_all()])


def _as_edge_list(path: Path, cells: pd.DataFrame, keys: RowKeys) -> tuple[pd.DataFrame, str]:
    """Return two or three columns with a row for each edge, and where in the file they are."""
    first = cells.iloc[0].str.strip().tolist()
    if named := _named_columns(first):
        return cells.iloc[1:, named], f"the columns {', '.join(repr(first[i]) for i in named)}"
    height, width = cells.shape
    if width < 2:
        raise InputError(f"{path} needs two columns, source and target, and may have a weight")
    if height == 2 and width > 4:
        return cells.T, "the two rows"
    if height == width == keys.n_rows > 3 and first[0]:
        values = cells.to_numpy(object)
        weights = _parse_weights(pd.Series(values.ravel()).replace("", "0")).reshape(height, width)
        if not np.isnan(weights).any():
            sources, targets = np.nonzero(weights)
            names = np.arange(height).astype(str)
            names = names if keys.id_column is None else np.array(keys.column(keys.id_column))
            edges = {0: names[sources], 1: names[targets], 2: values[sources, targets]}
            return pd.DataFrame(edges, dtype="string[pyarrow]"), "the adjacency matrix"
    if width > 4 and width >= height - 1:
        raise InputError(
            f"{path} has {height:,} lines of {width:,} cells, which is no list of edges. An "
            f"adjacency matrix needs {keys.n_rows:,} lines of as many numbers, and PyTorch "
            "Geometric's edge_index two lines, each without a header or an index"
        )
    if has_index := width > 2 and first[0] in ("", "Unnamed: 0"):  # pandas', under a header
        cells = cells.iloc[:, 1:]
    is_header = has_index or not _names_a_node(cells, keys)
    places = ", ".join(str(1 + has_index + i) for i in range(min(cells.shape[1], 3)))
    return cells.iloc[int(is_header) :, :3], f"the columns {places}"


def _names_a_node(cells: pd.DataFrame, keys: RowKeys) -> bool:
    """Return whether the first line is an edge, and no header."""
    ends = pd.Series(cells.iloc[0, :2].tolist(), dtype="string[pyarrow]")
    column = keys.id_column if _has_id(keys) else keys.identifier_of(ends, 0.5)
    is_number = ends[0].strip().lstrip("-").isdigit()
    return bool(is_number or (_join_nodes(ends, column, keys).rows >= 0).any())


def _named_columns(header: list[str]) -> list[int]:
    """Return the positions of the source, the target and any weight, if the header names them."""
    names = [name.strip().lower() for name in header]
    for ends in _ENDS:
        if set(ends) <= set(names):
            weight = [names.index(_WEIGHT)] if _WEIGHT in names else []
            # After other names than ours, the next column is the weight whatever it is called.
            is_third = ends != _ENDS[0] and tuple(names[:2]) == ends and len(names) > 2
            return [*map(names.index, ends), *(weight or [2] * is_third)]
    return []
