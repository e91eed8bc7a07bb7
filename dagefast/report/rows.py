"""How a row is shown to a reader: its most telling cells, and its image."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dagefast.encode.cells import as_text
from dagefast.encode.encoder import Encoder
from dagefast.encode.image_files import UnreadableImageError, read_image
from dagefast.encode.inputs import check_images, is_images

ReadImage = Callable[[int, int], Image.Image | None]  # takes a row, and the longest side in pixels


def columns_to_show(cells: pd.DataFrame, encoder: Encoder, count: int) -> dict[int, bool]:
    """Return some columns' positions, and whether each is a text. Those come first."""
    texts = {column.name for column in encoder.columns or [] if column.kind == "text"}
    is_text = [str(name) in texts for name in cells.columns]
    order = sorted(range(cells.shape[1]), key=lambda i: not is_text[i])
    return {i: is_text[i] for i in order[:count]}


def image_reader(encoder: Encoder, x: Any) -> ReadImage | None:
    """Return what reads a row's image, which gives None if it cannot; or None without images."""
    columns = encoder.columns or []
    kinds = [column.kind for column in columns]

    def from_file(row: int, side: int) -> Image.Image | None:
        i = kinds.index("image")
        path = as_text(x.iloc[row : row + 1, i]).item().strip()
        try:
            image = read_image(path, "RGB", columns[i].levels, side)
        except UnreadableImageError:
            return None
        image.thumbnail((side, side))
        return image

    def from_stack(row: int, side: int) -> Image.Image:
        pixels = x[row].double().cpu().numpy()
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
        image = Image.fromarray(pixels[:, :, [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]])
        image.thumbnail((side, side))
        return image

    if is_images(x):
        x = check_images(x)
        return from_stack
    return from_file if "image" in kinds else None


def as_jpeg(image: Image.Image) -> bytes:
    """Return the image as a new file, which holds nothing of the old one but its pixels."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def shorten(cell: Any, length: int) -> str:
    """Return a cell's text, cut to this many characters."""
    text = str(cell)
    return text if len(text) <= length else text[: length - 1] + "…"
