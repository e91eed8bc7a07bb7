"""A row as the page shows it: its cells or its image, and what the model says of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from dagefast.encode.encoder import Encoder
from dagefast.io.table import InputData
from dagefast.report.rows import as_jpeg, columns_to_show, image_reader, shorten
from dagefast.web.learner import Snapshot

_MAX_COLUMNS, _MAX_CHARACTERS = 60, 5000
_BRIEF_COLUMNS, _BRIEF_CHARACTERS = 8, 240
_IMAGE_PIXELS = 640
_RANKED_CLASSES = 10  # one for each digit's key


class Cards:
    """Describes the rows of one input, as JSON values."""

    def __init__(self, data: InputData, encoder: Encoder) -> None:
        cells, self._x = data.shown_cells, data.x
        self._read_image = image_reader(encoder, data.x)
        self._columns = [
            (str(cells.columns[i]), is_text, cells.iloc[:, i].array)
            for i, is_text in columns_to_show(cells, encoder, _MAX_COLUMNS).items()
        ]

    def content(self, row: int, *, is_brief: bool = False) -> dict[str, Any]:
        """Return the row itself."""
        count = _BRIEF_COLUMNS if is_brief else _MAX_COLUMNS
        length = _BRIEF_CHARACTERS if is_brief else _MAX_CHARACTERS
        cells = [(name, is_text, column[row]) for name, is_text, column in self._columns[:count]]
        if not cells and self._read_image is None:  # an array
            values = self._x[[row]].toarray()[0] if sp.issparse(self._x) else self._x[row]
            cells = [(f"x{m}", False, f"{values[m]:.4g}") for m in np.flatnonzero(values)[:count]]
        return {
            "row": row,
            "hasImage": self._read_image is not None,
            "cells": [
                {"name": name, "isText": is_text, "value": shorten(value, length)}
                for name, is_text, value in cells
            ],
        }

    def with_guess(self, row: int, snapshot: Snapshot, labels: Mapping[int, str]) -> dict[str, Any]:
        """Return the row with its likeliest classes, the guess first, and the rows behind that."""
        card: dict[str, Any] = self.content(row) | {"guesses": [], "support": []}
        if snapshot.guesses is None or (place := snapshot.guesses.place(row)) is None:
            return card
        proba, code = snapshot.guesses.proba[place], snapshot.guesses.codes[place]
        classes = snapshot.guesses.classes
        ranked = np.argsort(-proba - (np.arange(len(proba)) == code), kind="stable")
        guesses = [
            {"label": classes[each], "probability": float(proba[each])}
            for each in ranked[:_RANKED_CLASSES]
        ]
        support = [
            self.content(other, is_brief=True)
            for other in snapshot.support.get(row, [])
            if labels.get(other) == classes[code]  # unless that has been undone since
        ]
        return card | {"guesses": guesses, "support": support}

    def search(self, text: str, rows: list[int], labels: Mapping[int, str]) -> list[int]:
        """Return those of the rows whose number, label and cells hold all the words of the text.

        Those in which one of them is the whole text come first.
        """
        if not (text := text.strip().casefold()):
            return rows
        columns = [column.take(rows).tolist() for *_, column in self._columns]
        found = {}
        for row, *cells in zip(rows, *columns, strict=True):
            joined = "\0".join(["", str(row), labels[row], *cells, ""]).casefold()
            if all(word in joined for word in text.split()):
                found[row] = f"\0{text}\0" not in joined
        return sorted(found, key=found.__getitem__)

    def image(self, row: int) -> bytes | None:
        """Return the row's image as a JPEG file, if it has one that can be read."""
        image = self._read_image(row, _IMAGE_PIXELS) if self._read_image else None
        return None if image is None else as_jpeg(image)
