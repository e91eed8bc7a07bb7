"""Weighs the columns, and leaves out mere marks of the labeled rows and uninformative texts.

The thousands of words in a table's names or remarks would blur the few columns that matter. Their
dependence on the labels is judged by a permutation test of the Hilbert-Schmidt independence
criterion (HSIC; Gretton et al., 2005), with a linear kernel on the features.
"""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dagefast.core.labels import UNLABELED
from dagefast.encode.cells import as_arrow, evenly_spaced, factorize_texts
from dagefast.encode.columns import UNINFORMATIVE, Column
from dagefast.encode.frames import encode_frame
from dagefast.exceptions import DagefastWarning

_MAX_LABELS = 300  # each permutation costs the square of this
_PERMUTATIONS = 100
# A text is left out if its z-score is below the first, while another part's reaches the second.
_MAX_UNINFORMATIVE_Z = 2.0
_MIN_INFORMATIVE_Z = 2.5
# With few labels, no part reaches that. Then so many plain columns are taken for a table with a
# remark, in which the part that leads by this much counts; and fewer for a text with some details.
_MIN_TABLE_COLUMNS = 4
_LEAD_IN_TABLE = 0.5
# All texts are about equally far apart, so at full weight one column of noise picks the neighbours.
_LOW_WEIGHT = 0.1
_MIN_ROWS_FOR_MARK = 6  # with fewer labeled or unlabeled rows, a column may part them by chance
_MAX_MARK_VALUES = 3  # such as test, validation and ""
_PROBED_ROWS = 8
_SAMPLE_ROWS = 5000  # for a column's median and variance


def find_marks_of_labeled_rows(
    frame: pd.DataFrame, codes: np.ndarray, keep: Collection[str]
) -> list[str]:
    """Name the columns, such as `split`, whose values in the labeled rows no other row has.

    `keep` names the columns whose kind the user has given.
    """
    sides = np.flatnonzero(codes != UNLABELED), np.flatnonzero(codes == UNLABELED)
    if min(map(len, sides)) < _MIN_ROWS_FOR_MARK or frame.shape[1] == 1:
        return []
    probed = [evenly_spaced(rows, _PROBED_ROWS) for rows in sides]
    probes = frame.take(np.concatenate(probed)).to_numpy(object).T.tolist()
    names = []
    for i, (name, cells) in enumerate(zip(frame.columns.tolist(), probes, strict=True)):
        if isinstance(cells[0], np.ndarray | list) or str(name) in keep:
            continue
        cells = list(map(str, cells))
        if _marks_rows(cells[: len(probed[0])], cells[len(probed[0]) :], slack=0.3):
            codes, texts = factorize_texts(as_arrow(frame.iloc[:, i]))
            labeled, others = (
                np.array(texts, dtype=object)[codes[rows]].tolist() for rows in sides
            )
            if _marks_rows(labeled, others, slack=0):
                names.append(str(name))
                warnings.warn(
                    f"the column {name!r} is left out: it only tells the labeled rows from the "
                    "others (to keep it, pass the command --kind)",
                    DagefastWarning,
                    stacklevel=2,
                )
    return names


def _marks_rows(labeled: list[str], others: list[str], slack: float) -> bool:
    """A few labeled rows may look like the others, as they do after a second round of labeling."""
    usual = set(others)
    if len(usual) > _MAX_MARK_VALUES and len(set(labeled)) > 1:
        return False
    apart = sum(cell not in usual for cell in labeled) / len(labeled)
    is_empty = usual <= {"", "nan", "None", "<NA>", "NaT"}
    return apart + slack > (0.5 if is_empty else 0.8)


def weigh_texts_and_columns(
    frame: pd.DataFrame, columns: list[Column], codes: np.ndarray, keep: Collection[str]
) -> list[Column]:
    """Put the columns in a common unit, with less of those parts that do not predict the labels.

    A TF-IDF text or a column of parts is left out if another, or the plain columns together, do
    predict them. Beside a text, the plain columns are weighted down if they do not. `keep` names
    the columns whose kind the user has given.
    """
    texts = [i for i, column in enumerate(columns) if column.has_terms]
    plain = [i for i, column in enumerate(columns) if column.is_plain]
    scaled = put_in_common_unit(frame, columns)
    if not texts or len(texts) + len(plain) < 2:
        return scaled if any(column.is_block for column in columns) else columns
    rows = np.random.default_rng(0).permutation(np.flatnonzero(codes != UNLABELED))[:_MAX_LABELS]

    def z_score(part: list[int], limit: float) -> float:
        x = sp.csr_array(encode_frame(frame.iloc[rows, part], [scaled[i] for i in part]))
        x.data = np.nan_to_num(x.data).clip(-limit, limit)
        return _hsic_z_score((x @ x.T).toarray(), codes[rows])

    # Numbers are clipped at about two standard deviations, lest one outlier decide the test.
    of_plain = z_score(plain, (2 / len(plain)) ** 0.5) if plain else -np.inf
    of_texts = {i: z_score([i], 1) for i in texts}
    is_table = len(plain) >= _MIN_TABLE_COLUMNS
    any_predicts = max(of_plain, *of_texts.values()) >= _MIN_INFORMATIVE_Z
    useless = [
        i
        for i, score in of_texts.items()
        if score < _MAX_UNINFORMATIVE_Z
        and (any_predicts or (is_table and of_plain > max(score, 0) + _LEAD_IN_TABLE))
        and columns[i].name not in keep
    ]
    for i in useless:
        warnings.warn(
            f"the column {columns[i].name!r} is left out: other columns tell the labels apart, and "
            f"its words do not (to keep it, pass the command --kind COLUMN={columns[i].kind}; in "
            "Python, pass embed= with a text model, or replace its texts by vectors)",
            DagefastWarning,
            stacklevel=2,
        )
    left = [Column(c.name, UNINFORMATIVE) if i in useless else c for i, c in enumerate(columns)]
    if not any(column.is_block for column in left):
        return left
    scaled = put_in_common_unit(frame, left) if useless else scaled
    best_text = max((of_texts[i] for i in texts if i not in useless), default=None)
    if best_text is None or of_plain >= _MAX_UNINFORMATIVE_Z:
        return scaled
    if is_table and best_text < max(of_plain, 0) + _LEAD_IN_TABLE:
        return scaled
    return [
        replace(c, weight=c.weight * _LOW_WEIGHT) if i in plain else c for i, c in enumerate(scaled)
    ]


def put_in_common_unit(frame: pd.DataFrame, columns: list[Column]) -> list[Column]:
    """Set each column's offset and weight, so that no column outweighs the others by its unit.

    The rows of a text or a vector have a length of about 1, far less than a raw number such as an
    age. So the plain columns together are given half the variance of one such block.
    """
    n_plain = sum(column.is_used and not column.is_block for column in columns)
    if sum(column.is_used for column in columns) == 1:
        return columns
    sample = evenly_spaced(frame, _SAMPLE_ROWS)
    scaled = []
    for column, (_, cells) in zip(columns, sample.items(), strict=True):
        if column.categories:
            column = replace(column, weight=(2 * n_plain) ** -0.5)
        elif column.kind in ("number", "date", "vector"):
            with warnings.catch_warnings(action="ignore"):  # NumPy warns of a column of NaN
                values = encode_frame(cells.to_frame(), [column])
                variances = np.nan_to_num(np.nanvar(values, axis=0))
                offset = 0 if column.is_block else np.nan_to_num(np.nanmedian(values[:, 0]))
            deviation = np.sqrt(variances.sum() if column.is_block else variances[0]) or 1.0
            for cycle, variance in zip(column.cycles, variances[1:], strict=False):
                factor: Any = {f"{cycle}_weight": float(deviation / (np.sqrt(variance) or 1))}
                column = replace(column, **factor)
            target = 1 if column.is_block else (2 * n_plain) ** -0.5
            column = replace(column, offset=float(offset), weight=float(target / deviation))
        scaled.append(column)
    return scaled


def _hsic_z_score(gram: np.ndarray, classes: np.ndarray) -> float:
    """Return how much more alike the rows of a class are than under permuted labels.

    The unit is the standard deviation over the permutations.
    """
    gram = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None]
    np.fill_diagonal(gram, 0)
    rng = np.random.default_rng(0)
    labelings = [classes, *(rng.permutation(classes) for _ in range(_PERMUTATIONS))]
    observed, *null = (gram[labels[:, None] == labels].sum() for labels in labelings)
    return float((observed - np.mean(null)) / (np.std(null) + 1e-9))
