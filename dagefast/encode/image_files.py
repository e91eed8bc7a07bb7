"""Reads image files as pixels that are upright, opaque and of one size."""

import base64
import io
import tempfile
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dagefast.core.context import Progress
from dagefast.ops.devices import kernel_threads

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pgm")
DATA_URL = "data:image/"  # starts a cell that holds the file itself, in base64
MAX_PIXELS = 170_000_000  # just below where Pillow refuses an image as a decompression bomb
Shape = tuple[int, ...]  # (height, width, channels)
Levels = tuple[float, float]  # the offset and weight that take deep pixels to the range 0 to 255

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")  # not EPS, which runs a program
MAX_SIDE = 64  # for a network that is trained from scratch
_MAX_BYTES_IN_MEMORY = 2**28  # a larger stack is mapped from a temporary file
_OPENING = threading.Lock()
_BLANK = 128  # the grey of an image that cannot be read
_IMAGES_PER_REPORT = 256  # of progress


class UnreadableImageError(Exception):
    """One image cannot be read. Its row is kept, so this is not an error of the whole input."""


def read_pixels(source: str | np.ndarray, shape: Shape, levels: Levels | None = None) -> np.ndarray:
    """Return the image as uint8 of this shape."""
    height, width, channels = shape
    image = read_image(source, "RGB" if channels == 3 else "L", levels, 2 * max(shape))
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)


def read_image(
    source: str | np.ndarray, mode: str, levels: Levels | None, min_side: int | None = None
) -> Image.Image:
    """Return a file's image, or that of uint8 pixels. A file's transparent parts become white.

    Without `levels`, integers of more than 8 bits keep their high byte.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source[:, :, 0] if source.shape[2] == 1 else source).convert(mode)
    try:
        with _open(source) as stored:
            if min_side:
                stored.draft(None, (min_side, min_side))  # a JPEG decodes far faster when small
            image = ImageOps.exif_transpose(stored)
            if levels and image.mode[0] in "IF":
                scaled = np.nan_to_num((np.asarray(image, np.float64) - levels[0]) * levels[1])
                image = Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
            elif image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert(mode)
    except UnidentifiedImageError:
        raise UnreadableImageError("it is no image of a known format") from None
    except Exception as error:  # decoders fail in many ways
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def is_image(content: bytes) -> bool:
    """Return whether these are the bytes of an image file."""
    with suppress(Exception), Image.open(io.BytesIO(content), formats=_FORMATS):
        return True
    return False


def choose_levels(paths: Sequence[str]) -> Levels | None:
    """Return the levels for the range of all images of floats or of more than 8 bits, if any is."""
    low, high = np.inf, -np.inf
    for path in paths:
        with suppress(Exception), _open(path) as image:
            if image.mode[0] in "IF":
                values = np.asarray(image)
                values = values[np.isfinite(values)]
                low, high = min(low, float(values.min())), max(high, float(values.max()))
    return (low, 255 / (high - low or 1)) if low <= high else None


def choose_shape(paths: Sequence[str]) -> Shape:
    """Return the images' median size, scaled down to suit a CPU, and in colour if any image is."""
    sizes = []
    is_grey = True
    for path in paths:
        with suppress(Exception), _open(path) as image:
            sizes.append(image.size[::-1])
            is_grey &= image.mode[0] in "1LIF"
    size = np.median(sizes, axis=0) if sizes else np.ones(2)
    height, width = (size * min(1, MAX_SIDE / size.max())).round().clip(min=1).astype(int)
    return int(height), int(width), 1 if is_grey else 3


def read_stack(
    paths: Sequence[str], shape: Shape, levels: Levels | None, progress: Progress
) -> tuple[np.ndarray, dict[int, str]]:
    """Return the images as uint8 (n, *shape), and for each row that is left blank the reason."""
    stack: np.ndarray
    if len(paths) * np.prod(shape) > _MAX_BYTES_IN_MEMORY:
        with tempfile.TemporaryFile() as file:
            stack = np.memmap(file, np.uint8, "w+", shape=(len(paths), *shape))
    else:
        stack = np.empty((len(paths), *shape), np.uint8)
    errors = {}

    def read(row: int) -> None:
        try:
            stack[row] = read_pixels(paths[row], shape, levels)
        except UnreadableImageError as error:
            stack[row] = _BLANK
            errors[row] = str(error)

    with ThreadPoolExecutor(kernel_threads()) as pool:
        for start in range(0, len(paths), _IMAGES_PER_REPORT):
            stop = min(start + _IMAGES_PER_REPORT, len(paths))
            list(pool.map(read, range(start, stop)))
            progress(stop, len(paths))
    return stack, dict(sorted(errors.items()))


def find_file(path: str) -> Path | io.BytesIO:
    """Return a data URL's content, or the path of a regular file: a pipe might never end."""
    if path.startswith(DATA_URL):
        with suppress(ValueError):
            return io.BytesIO(base64.b64decode(path.partition(",")[2]))
        raise UnreadableImageError("its data URL is not base64")
    if not Path(path).is_file():
        raise UnreadableImageError("there is no such file" if path else "its cell is empty")
    return Path(path)


def _open(path: str) -> Image.Image:
    try:
        # Pillow warns of an attack from half our limit on. Only one thread may change the filters.
        with (
            _OPENING,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(find_file(path), formats=_FORMATS)
    except Image.DecompressionBombError:
        image = None
    if image is None or image.width * image.height > MAX_PIXELS:
        if image:
            image.close()
        raise UnreadableImageError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    return image
