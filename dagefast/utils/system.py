"""What is asked of the operating system: memory, and files that are replaced in one step."""

import ctypes
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# A container's limit, and its use that cannot be reclaimed: cgroup v2, and v1.
_CGROUPS = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "rss"),
)
_RLIMITS = {"RLIMIT_AS": "vms", "RLIMIT_DATA": "data"}  # with what counts towards each
_MIN_CHECKED_BYTES = 2**24  # less is not worth the system calls


def available_bytes() -> int:
    """Return the memory that is free, or left under a container's or the process's limit."""
    limits = [psutil.virtual_memory().available]
    process = psutil.Process()
    for limit, statistics, used in _CGROUPS:
        with suppress(OSError, ValueError, KeyError):
            figures = dict(line.split() for line in Path(statistics).read_text().splitlines())
            limits.append(int(Path(limit).read_text()) - int(figures[used]))
    for name, used in _RLIMITS.items() if psutil.LINUX else ():
        if (most := process.rlimit(getattr(psutil, name))[0]) > 0:
            limits.append(most - getattr(process.memory_info(), used))
    return max(min(limits), 0)


def require_memory(needed: float, purpose: str) -> None:
    """Raise a MemoryError if `needed` bytes are not available. `purpose` names the work."""
    if needed > _MIN_CHECKED_BYTES and needed > (free := available_bytes()):
        raise MemoryError(
            f"{purpose} needs about {needed / 1e9:.1f} GB of memory, "
            f"but {free / 1e9:.1f} GB is available"
        )


def release_freed_memory() -> None:
    """Hand freed heap memory back to the system. glibc keeps it, and large arrays cannot use it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    for left in path.parent.glob(f".{glob.escape(path.name)}.*.part"):  # by a killed process
        process = left.name.split(".")[-2]
        if process.isdecimal() and len(process) < 10 and not psutil.pid_exists(int(process)):
            left.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
