"""Refuses damaged files, and those past the bounds that docs/reference/inputs.md states."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import format_exception_only

from dagefast.exceptions import InputError

MAX_COLUMNS = 200_000
MAX_CELL_CHARACTERS = 10_000_000
MAX_LINE_CHARACTERS = 100_000_000
MAX_FEATURES = 20_000_000  # of a sparse matrix
MAX_UNPACKED_BYTES = 2**40
# Past a size that is harmless anyway, a file may unpack to this many times its own.
MAX_INFLATION = 500
HARMLESS_BYTES = 2**28


def check_unpacked(path: Path, unpacked: int, packed: int) -> None:
    """Refuse a decompression bomb, given its sizes in bytes."""
    if unpacked > min(max(HARMLESS_BYTES, MAX_INFLATION * packed), MAX_UNPACKED_BYTES):
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_INFLATION} times its size: "
            "if you trust it, unpack it first"
        )


def check_zip(path: Path) -> int:
    """Check a zip archive's declared unpacked size, and return it."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_unpacked(path, size, path.stat().st_size)
    return size


def check_columns(path: Path, count: int) -> None:
    """Refuse a table with too many columns, or with none."""
    if not count:
        raise InputError(f"{path} is empty")
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns, and the limit is {MAX_COLUMNS:,}: "
            "save it as an array or a sparse matrix"
        )


def check_length(subject: str, length: int, limit: int) -> None:
    """Refuse a line or a cell that is too long."""
    if length > limit:
        raise InputError(f"{subject} is past the limit of {limit:,} characters")


@contextmanager
def parsing(path: Path, problem: str = "cannot be read") -> Iterator[None]:
    """Turn whatever a library's parser raises for a damaged file into an InputError."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        # str() itself fails for an error of liac-arff's about a cell with a %.
        cause = format_exception_only(error)[0].partition(": ")[2].strip()
        if "pickle" in cause or "Python objects" in cause:
            cause = "it holds pickled objects, which could run code: save text with dtype=str"
        raise InputError(f"{path} {problem}: {cause}") from error
