"""The one way from a user's X, whatever its type, to rows that the operators take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.utils import check_array
from torch import Tensor

from dagefast.encode.frames import Column, describe_columns, encode_frame
from dagefast.encode.scaling import Scaling
from dagefast.ops._inputs import as_rows, off_cupy
from dagefast.ops._rows import Rows


def check_features(X: Any) -> Any:
    """`X` as a data frame, a 2-D array of numbers or a CSR matrix. NaN is a missing value."""
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns")
        return X
    X = _from_tensor(X) if isinstance(X, Tensor) else off_cupy(X)
    x = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if x.dtype == object:  # a list that holds None
        x = x.astype(np.float64)
    if sp.issparse(x) and not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    if np.isinf(x.data if sp.issparse(x) else x).any():
        entries = sp.coo_array(x if sp.issparse(x) else np.where(np.isinf(x), np.inf, 0))
        at = np.isinf(entries.data).argmax()
        raise ValueError(f"X holds infinity at row {entries.row[at]}, column {entries.col[at]}")
    return x


def _from_tensor(x: Tensor) -> Any:
    x = x.detach().cpu()
    x = x.float() if x.dtype in (torch.bfloat16, torch.float16) else x
    if x.layout == torch.strided:
        return x.numpy()
    indptr, columns, values = (part.numpy() for part in as_rows(x, "X").parts)
    return sp.csr_array((values, columns, indptr), shape=x.shape)


@dataclass(frozen=True)
class Encoder:
    columns: list[Column] | None  # None where X was a matrix
    scaling: Scaling

    @classmethod
    def fit_transform(cls, x: Any) -> "tuple[Encoder, Rows]":
        """`x` comes from `check_features`, here and in `transform`."""
        columns = None
        if isinstance(x, pd.DataFrame):
            columns = describe_columns(x)
            if not any(column.feature_names for column in columns):
                raise ValueError("no column can link two rows: all hold text that never repeats")
            x = encode_frame(x, columns)
        scaling = Scaling.fit(x)
        return cls(columns, scaling), scaling.transform(x)

    def transform(self, x: Any) -> Rows:
        has_categories = any(column.kind == "category" for column in self.columns or [])
        if has_categories and not isinstance(x, pd.DataFrame):
            raise ValueError("the model was fitted on a data frame with categories: pass one too")
        if isinstance(x, pd.DataFrame):
            x = encode_frame(x, self.columns or [Column(str(name), "number") for name in x])
        return self.scaling.transform(x)

    @property
    def feature_names(self) -> list[str]:
        if self.columns is None:
            return [f"x{m}" for m in range(len(self.scaling.scale))]
        return [name for column in self.columns for name in column.feature_names]
