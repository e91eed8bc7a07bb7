"""A row as a reader sees it, in the report or on the labeling page: its cells and its image."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from PIL import Image

from dagefast.encode.cells import as_text
from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import UnreadableImageError, read_image
from dagefast.encode.inputs import check_images, is_images

_MAX_COLUMNS, _MAX_CHARACTERS = 60, 5000
_BRIEF_COLUMNS, _BRIEF_CHARACTERS = 8, 240


class Cards:
    """Shows the rows of one input."""

    def __init__(self, cells: pd.DataFrame, x: Any, encoder: Encoder) -> None:
        """Take the cells to show, and what the encoder reads, which holds or names any images."""
        columns = encoder.columns or []
        texts = {column.name for column in columns if column.kind == "text"}
        names = list(map(str, cells.columns))
        order = sorted(range(len(names)), key=lambda i: names[i] not in texts)[:_MAX_COLUMNS]
        # Each column's name, whether it is a text, and its cells. The texts come first.
        self.columns = [(names[i], names[i] in texts, cells.iloc[:, i].array) for i in order]
        self._is_stack = is_images(x)
        self._x: Any = check_images(x) if self._is_stack else x
        self._path_columns = [(i, each) for i, each in enumerate(columns) if each.kind == "image"]
        self.has_images = self._is_stack or bool(self._path_columns)

    def content(self, row: int, *, is_brief: bool = False) -> dict[str, Any]:
        """Return the row as JSON values."""
        count = _BRIEF_COLUMNS if is_brief else _MAX_COLUMNS
        length = _BRIEF_CHARACTERS if is_brief else _MAX_CHARACTERS
        cells = [(name, is_text, column[row]) for name, is_text, column in self.columns[:count]]
        if not cells and not self.has_images:  # an array
            values = self._x[[row]].toarray()[0] if sp.issparse(self._x) else self._x[row]
            cells = [(f"x{m}", False, f"{values[m]:.4g}") for m in np.flatnonzero(values)[:count]]
        return {
            "row": row,
            "hasImage": self.has_images,
            "cells": [
                {"name": name, "isText": is_text, "value": shorten(value, length)}
                for name, is_text, value in cells
            ],
        }

    def search(self, text: str, rows: list[int], labels: Mapping[int, str]) -> list[int]:
        """Return those of the rows whose number, label and cells hold all the words of the text.

        Those in which one of them is the whole text come first.
        """
        if not (text := text.strip().casefold()):
            return rows
        columns = [column.take(rows).tolist() for *_, column in self.columns]
        found = {}
        for row, *cells in zip(rows, *columns, strict=True):
            joined = "\0".join(["", str(row), labels[row], *cells, ""]).casefold()
            if all(word in joined for word in text.split()):
                found[row] = f"\0{text}\0" not in joined
        return sorted(found, key=found.__getitem__)

    def image(self, row: int, side: int) -> bytes | None:
        """Return the row's image with at most `side` pixels a side, if it has one that is readable.

        It is a new JPEG file, which holds nothing of the old one but its pixels.
        """
        if self._is_stack:
            pixels = self._x[row].double().cpu().numpy()
            pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
            image = Image.fromarray(pixels[:, :, [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]])
        elif self._path_columns:
            place, column = self._path_columns[0]
            path = as_text(self._x.iloc[row : row + 1, place]).item().strip()
            try:
                image = read_image(path, "RGB", column.levels, side)
            except UnreadableImageError:
                return None
        else:
            return None
        image.thumbnail((side, side))
        file = io.BytesIO()
        image.save(file, "JPEG", quality=92, subsampling=0)
        return file.getvalue()


def shorten(cell: Any, length: int) -> str:
    """Return a cell's text, cut to this many characters."""
    text = str(cell)
    return text if len(text) <= length else text[: length - 1] + "…"
