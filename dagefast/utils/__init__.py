"""Small helpers that know nothing of dagefast's methods, and facts about this process."""

import os

from dagefast.exceptions import InputError

_IMPORTED_IN = os.getpid()


def is_forked() -> bool:
    """Return whether this process is a fork of the one that imported dagefast."""
    return os.getpid() != _IMPORTED_IN


def launched_ranks() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, as torchrun sets them."""
    rank, size = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
    try:
        return int(rank), int(size)
    except ValueError:
        message = f"RANK and WORLD_SIZE must be integers, not {rank!r} and {size!r}"
        raise InputError(message) from None
