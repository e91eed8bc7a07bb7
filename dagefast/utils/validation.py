"""Checks of the arguments that users pass and of the optional packages, and their messages."""

import copy
import numbers
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from dagefast.exceptions import InputError


def require_integer(value: Any, name: str, minimum: int) -> int:
    """Return the argument `name`, if it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def require_real(value: Any, name: str, low: float, high: float, ends: str = "[]") -> float:
    """Return the argument `name`, if it is in the interval, whose `ends` are given as in "(]"."""
    if not isinstance(value, bool) and isinstance(value, numbers.Real):
        number = float(value)
        is_above = number > low or (number == low and ends[0] == "[")
        is_below = number < high or (number == high and ends[1] == "]")
        if is_above and is_below:
            return number
    raise InputError(f"{name} must be a number in {ends[0]}{low}, {high}{ends[1]}, not {value!r}")


def require_choice(value: Any, name: str, choices: tuple[Any, ...]) -> Any:
    """Return the argument `name`, if it is one of the choices."""
    if not isinstance(value, str | int) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return value


@contextmanager
def as_input_error() -> Iterator[None]:
    """Turn a ValueError into an InputError. Put only a library's check of user input inside."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


@contextmanager
def requiring_unicode(subject: str) -> Iterator[None]:
    """Turn Arrow's refusal of the user's text into an InputError that names `subject`.

    Python's strings can hold lone surrogates, from JSON's escapes or from an argument or a file's
    name that is not UTF-8. Arrow's strings, and so pandas', cannot.
    """
    try:
        yield
    except UnicodeEncodeError as error:
        raise InputError(f"{subject} is not valid Unicode: {error}") from None


def check_sparse(matrix: Any, name: str) -> Any:
    """Return a SciPy matrix if its indices are in range. SciPy's own routines trust them."""
    try:
        if matrix.format == "coo":  # the constructor checks
            type(matrix)((matrix.data, matrix.coords), shape=matrix.shape)
        elif hasattr(matrix, "check_format"):
            copy.copy(matrix).check_format(full_check=True)  # which replaces attributes
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # unchecked where it ends in 0
                raise ValueError("its index pointer decreases")
    except ValueError as error:
        raise InputError(f"{name} is a malformed sparse matrix: {error}") from None
    return matrix


@contextmanager
def adding_notes(notes: list[str]) -> Iterator[None]:
    """Add a reader's notes to an InputError, as a wrong guess is often its cause."""
    try:
        yield
    except InputError as error:
        raise InputError("; ".join([str(error), *notes])) from None


def require_row_numbers(rows: Any, n: int) -> np.ndarray:
    """Return one row number, or several, as an array of int64 below `n`."""
    with as_input_error():
        given = np.atleast_1d(np.asarray(rows))
    if given.ndim != 1 or (len(given) and given.dtype.kind not in "iu"):
        raise InputError(f"rows must be a list of row numbers, not {given.dtype} {given.shape}")
    if len(beyond := given[(given < 0) | (given >= n)]):
        raise InputError(f"there is no row {beyond[0]}: rows are numbered from 0 to {n - 1}")
    return given.astype(np.int64)


def how_to_install(extra: str) -> str:
    """Return the advice for installing one of pyproject.toml's extras."""
    return f"""in dagefast's checkout, run: pip install ".[{extra}]\""""


def is_dask(value: Any) -> bool:
    """Return whether this is a Dask collection, without importing Dask."""
    return hasattr(type(value), "__dask_graph__")


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module of that extra. `purpose` says in the error what needs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: {how_to_install(extra)}") from error


def listed(names: Iterable[str], most: int = 5, *, quoted: bool = True) -> str:
    """Return the first few names, and the number of any others."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr if quoted else str, names[:most])) + more
