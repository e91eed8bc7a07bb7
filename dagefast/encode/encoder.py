"""The fitted mapping from a user's X to a matrix or a stack of images."""

import os
import warnings
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dagefast.core.context import Progress, no_progress
from dagefast.encode.cells import as_arrow, as_list, as_text, flattened, fold_name, with_keys
from dagefast.encode.columns import DEEP_PIXELS, UNINFORMATIVE, Column, ColumnHints, Ready
from dagefast.encode.embedder import Embedder
from dagefast.encode.frames import encode_frame
from dagefast.encode.image_files import DATA_URL, Shape, choose_levels, choose_shape, read_stack
from dagefast.encode.inference import describe_columns, respell
from dagefast.encode.inputs import is_mapped
from dagefast.encode.relevance import (
    find_marks_of_labeled_rows,
    put_in_common_unit,
    weigh_texts_and_columns,
)
from dagefast.encode.words import Vocabulary
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.ops.devices import CPU
from dagefast.store.schema import stored
from dagefast.utils.validation import listed


@dataclass(frozen=True)
class Encoded:
    """Encoded rows, with their encoder.

    Estimators take this as X too, so that a caller can encode with hints, or only once.
    """

    encoder: "Encoder"
    x: Any  # a matrix; or images, as a tensor (n, height, width, channels)
    is_mapped: bool = False  # from a file, and so not to be copied whole
    image_errors: dict[int, str] = field(default_factory=dict)  # why a row's image cannot be read
    empty_texts: list[int] = field(default_factory=list)  # rows with nothing but those, if embedded
    unread_rows: list[int] = field(default_factory=list)  # with a number or date that is none
    fitted_rows: Any = field(default_factory=lambda: slice(None))  # which of a fit's rows these are

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def take(self, rows: np.ndarray) -> "Encoded":
        """Return these rows, which ascend."""
        if len(rows) == len(self):
            return self
        unreadable = np.flatnonzero(np.isin(rows, list(self.image_errors))).tolist()
        errors = {place: self.image_errors[rows[place]] for place in unreadable}
        empty = np.flatnonzero(np.isin(rows, self.empty_texts)).tolist()
        return Encoded(self.encoder, self.x[rows], image_errors=errors, empty_texts=empty)


@stored
@dataclass(frozen=True)
class Encoder:
    """What a fit has learned of X's layout, so that new rows are encoded in the same way."""

    shape: Shape  # of one row of X
    columns: list[Column] | None = None  # None unless X was a frame
    has_names: bool = False  # whether new columns are matched by name
    embedder: Embedder | None = None
    image_shape: Shape | None = None  # of image files as read, if they are not embedded

    @classmethod
    def fit_transform(
        cls,
        x: Any,
        mapped: bool,
        embed: Any = None,
        device: torch.device = CPU,
        hints: ColumnHints | None = None,
        codes: np.ndarray | None = None,
        progress: Progress | None = None,
        n_grams: bool = False,
    ) -> Encoded:
        """Infer the layout of `x`, which comes from `check_input`, and encode its rows.

        `embed` names a pretrained network. The labels' `codes` decide only which columns are left
        out as uninformative. With `n_grams`, short texts yield character n-grams too.
        """
        hints, columns = hints or ColumnHints(), None
        ready: Ready = {}
        if isinstance(x, pd.DataFrame):
            x = x if hints.is_file else flattened(x)  # a reader has done it
            columns = _describe(x, hints, codes, ready)
        media = {"image"} if isinstance(x, Tensor) else {c.kind for c in columns or []}
        embedder = None if embed is None else _load_embedder(embed, media, device)
        if columns is None:
            named = [Column(name, "number") for name in hints.names] or None
            encoder = cls(tuple(x.shape[1:]), named, bool(named), embedder)
            return encoder(x, mapped, cls.__name__, device, progress)
        has_names = x.columns.is_unique and all(isinstance(n, str) for n in x.columns.tolist())
        encoder = cls((x.shape[1],), columns, has_names, embedder)
        if "image" in media and (embedder is None or embedder.medium != "image"):
            return encoder._fit_to_image_files(x)(x, mapped, cls.__name__, device, progress)
        for i, column in enumerate(columns):
            if embedder and column.kind == embedder.medium:
                columns[i] = replace(column, width=embedder.width)
            elif column.kind == "text":
                texts = as_list(as_arrow(x.iloc[:, i]))
                vocabulary, ready[i] = Vocabulary.fit_transform(texts, n_grams)
                text = replace(column, vocabulary=vocabulary)
                columns[i] = text if vocabulary.words else Column(column.name, "identifier")
        if not any(column.is_used for column in columns):
            raise InputError("no column is left to learn from: all are empty, or never repeat")
        if codes is not None and (encoder.common_unit or any(c.has_terms for c in columns)):
            columns = weigh_texts_and_columns(x, columns, codes, hints.kinds)
        elif encoder.common_unit:
            columns = put_in_common_unit(x, columns)
        encoder = replace(encoder, columns=columns)
        if embedder:
            return encoder(x, mapped, cls.__name__, device, progress)
        return Encoded(encoder, encode_frame(x, columns, ready=ready))

    @property
    def common_unit(self) -> bool:
        """Whether the features are known to share a unit."""
        return self.embedder is not None or any(column.is_block for column in self.columns or [])

    @property
    def feature_names(self) -> list[str]:
        """The names of the encoded matrix's columns."""
        if self.columns is None or self.image_shape:
            width = (
                self.embedder.width if self.embedder else np.prod(self.image_shape or self.shape)
            )
            return [f"x{m}" for m in range(width)]
        return [name for column in self.columns for name in column.feature_names]

    @property
    def column_of_feature(self) -> list[str]:
        """For each of the encoded matrix's columns, the name of the user's column."""
        if self.columns is None or self.image_shape:
            return self.feature_names
        return [c.name for c in self.columns if c.is_used for _ in range(c.n_features)]

    @property
    def feature_spans(self) -> dict[int, slice]:
        """By a table's used columns: where their features are. Pixels belong to no column."""
        columns = [] if self.image_shape else self.columns or []
        widths = {i: column.n_features for i, column in enumerate(columns) if column.is_used}
        spans = starmap(slice, pairwise(accumulate(widths.values(), initial=0)))
        return dict(zip(widths, spans, strict=True))

    def __call__(
        self,
        x: Any,
        mapped: bool,
        owner: str,
        device: torch.device = CPU,
        progress: Progress | None = None,
    ) -> Encoded:
        """Encode `x`, which comes from `check_input`.

        `mapped` says whether it is a file's memory map. `owner` is the estimator's name, for
        messages.
        """
        is_as_fitted = self._has_fitted_columns(x)
        x = x if is_as_fitted else self._match_input(x, owner)
        progress = progress or no_progress
        image_errors: dict[int, str] = {}

        def embed(items: Sequence[Any], column: Column | None = None) -> np.ndarray:
            assert self.embedder is not None
            vectors, errors = self.embedder(
                items, device, progress, column.levels if column else None
            )
            image_errors.update(_warn_of_unreadable(errors, items))
            return vectors

        if not isinstance(x, pd.DataFrame):
            if self.embedder is None:
                return Encoded(self, x, is_mapped=mapped)
            if x.dtype != torch.uint8:
                raise InputError(f"images to embed must be uint8, not {x.dtype}")
            return Encoded(self, embed(x.cpu().numpy()))
        if self.image_shape is None:
            columns = self.columns or [Column(str(name), "number") for name in x]
            columns = columns if is_as_fitted else [c for c in columns if c.is_used]
            unread: list[int] = []
            features = encode_frame(x, columns, embed, unread=unread)
            return Encoded(self, features, False, image_errors, _empty_texts(x, columns), unread)
        paths = as_text(x.iloc[:, 0]).str.strip().tolist()
        levels = next(column.levels for column in self.columns or [] if column.is_used)
        stack, errors = read_stack(paths, self.image_shape, levels, progress)
        image_errors = _warn_of_unreadable(errors, paths)
        images = torch.from_numpy(stack)
        return Encoded(self, images, is_mapped=is_mapped(stack), image_errors=image_errors)

    def respelled(
        self, frame: pd.DataFrame, hints: ColumnHints
    ) -> tuple["Encoder", dict[str, str]]:
        """Return the encoder for a file's own spelling of numbers and dates, and any guesses."""
        matched = self._match_input(frame, "the model")
        columns = self.columns or [Column(str(name), "number") for name in frame]
        used, doubts = respell(matched, [column for column in columns if column.is_used], hints)
        spelled = iter(used)
        return replace(self, columns=[next(spelled) if c.is_used else c for c in columns]), doubts

    def _has_fitted_columns(self, x: Any) -> bool:
        """Return whether `x` is a table with the fit's names in their order, as is usual."""
        if not self.has_names or self.image_shape or not isinstance(x, pd.DataFrame):
            return False
        return np.asarray(x.columns).tolist() == [column.name for column in self.columns or []]

    def _match_input(self, x: Any, owner: str) -> Any:
        """Check that `x` is laid out as at the fit. Of a frame, return only the columns in use."""
        columns = self.columns
        is_frame = isinstance(x, pd.DataFrame)
        if isinstance(x, Tensor):
            if self.image_shape is None and len(self.shape) == 1:
                raise InputError("the model was fitted on rows of features, and not on images")
            shape = self.image_shape or self.shape
            if self.embedder is None and x.shape[1:] != shape:
                raise InputError(
                    f"the model was fitted on images shaped {shape}, not {tuple(x.shape[1:])}"
                )
            return x
        if len(self.shape) > 1:
            raise InputError("the model was fitted on images: pass (n, height, width[, channels])")
        if columns and self.has_names and is_frame and isinstance(x.columns[0], str):
            names = [column.name for column in columns if column.is_used]
            x = with_keys(x, names, fills=True)
            return x.iloc[:, _find_columns(x, names)]
        if x.shape[1] != self.shape[0]:
            raise InputError(
                f"X has {x.shape[1]} features, but {owner} is expecting {self.shape[0]} features "
                "as input"
            )
        if not columns:
            return x
        if is_frame:
            return x.iloc[:, [i for i, column in enumerate(columns) if column.is_used]]
        if any(column.kind != "number" for column in columns):
            raise InputError("the model was fitted on a data frame with text in it: pass one too")
        return x

    def _fit_to_image_files(self, frame: pd.DataFrame) -> "Encoder":
        """Return the encoder that reads the first column of paths as pixels, and no other."""
        assert self.columns is not None
        i = [column.kind for column in self.columns].index("image")
        image = self.columns[i]
        if others := [repr(c.name) for c in self.columns if c.is_used and c is not image]:
            raise InputError(
                f"without a pretrained image model, the images in {image.name!r} cannot be learned "
                f"from together with {', '.join(others)}: name one with --embed (in Python, "
                "embed=), or leave either side out with --ignore"
            )
        columns = [c if c is image else Column(c.name, "empty") for c in self.columns]
        image_shape = choose_shape(as_text(frame.iloc[:, i]).str.strip().tolist())
        return replace(self, columns=columns, embedder=None, image_shape=image_shape)


def _load_embedder(embed: Any, media: Set[str], device: torch.device) -> Embedder:
    """Load the network that `embed` names, if it takes one of these kinds of items."""
    if not isinstance(embed, str | os.PathLike):
        raise InputError(f"embed must be a model's name or a folder, not {embed!r}")
    if not media & {"text", "image"}:
        raise InputError("there is nothing to embed: no column holds texts or image files")
    embedder = Embedder.from_name(os.fspath(embed), device)
    if embedder.medium not in media:
        raise InputError(f"{embed} embeds {embedder.medium}s, but the data holds none")
    return embedder


def _describe(
    frame: pd.DataFrame, hints: ColumnHints, codes: np.ndarray | None, ready: Ready
) -> list[Column]:
    """Describe the columns, with any marks of the labeled rows and the levels of deep images."""
    marks = [] if codes is None else find_marks_of_labeled_rows(frame, codes, hints.kinds)
    kinds: dict[str, Any] = {**hints.kinds, **dict.fromkeys(marks, UNINFORMATIVE)}
    columns = describe_columns(frame, replace(hints, kinds=kinds), ready)
    for i, column in enumerate(columns):
        if column.kind == "image" and (
            levels := choose_levels(as_text(frame.iloc[:, i]).str.strip().tolist())
        ):
            columns[i] = replace(column, unit=DEEP_PIXELS, offset=levels[0], weight=levels[1])
    return columns


def _empty_texts(frame: pd.DataFrame, columns: list[Column]) -> list[int]:
    """Return the rows in which all is blank, if all that is learned from are embedded texts."""
    used = [i for i, column in enumerate(columns) if column.is_used]
    if not all(columns[i].kind == "text" and not columns[i].vocabulary for i in used):
        return []
    are_blank = [as_text(frame.iloc[:, i]).str.strip() == "" for i in used]
    return [int(row) for row in np.flatnonzero(np.all(are_blank, axis=0))]


def _find_columns(frame: pd.DataFrame, names: list[str]) -> list[int]:
    """Return the index of each named column. Failing an exact match, ignore spaces and case."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for i, name in enumerate(map(str, frame.columns.tolist())):
        exact.setdefault(name, []).append(i)
        folded.setdefault(fold_name(name), []).append(i)
    indices = []
    for name in names:
        found = exact.get(name) or folded.get(fold_name(name), [])
        if len(found) != 1:
            problem = f"has {len(found)} of that name" if found else "lacks it"
            raise InputError(f"the model needs the column {name!r}, but the data {problem}")
        indices += found
    return indices


def _warn_of_unreadable(errors: dict[int, str], paths: Sequence[Any]) -> dict[int, str]:
    """Warn of the images that cannot be read, and return their errors with their paths."""
    names = {row: "" if paths[row].startswith(DATA_URL) else paths[row] for row in errors}
    errors = {row: f"{names[row] or f'row {row}'}: {reason}" for row, reason in errors.items()}
    if errors:
        warnings.warn(
            f"{len(errors):,} of {len(paths):,} images cannot be read, and keep their rows with "
            f"no confidence ({listed(errors.values(), quoted=False)})",
            DagefastWarning,
            stacklevel=4,
        )
    return errors
