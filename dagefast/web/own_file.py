"""A file that a sitting rewrites, and that a user may edit or put there at any time."""

import os
from collections.abc import Callable
from pathlib import Path

from dagefast.io.run_folder import set_aside
from dagefast.utils.system import replacing


class OwnFile:
    """Replaces only what it has written, or has been shown to be its own. All else is set aside."""

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.path, self._note = path, note
        self._known: tuple[int, ...] | None = None

    def claim(self, content: bytes | None) -> None:
        """Take the file for ours if it holds just this: what we would write of what we read."""
        if self.path.is_file() and self.path.read_bytes() == content:
            self._known = self._signature()

    def write(self, content: bytes | None) -> None:
        """Replace the file so that the new one outlasts a power cut. None removes it."""
        if (signature := self._signature()) not in (None, self._known):
            self._note(set_aside(self.path))
            self._known = signature
        if content is None and signature is None:
            return
        if content is None:
            self.path.unlink()
        else:
            with replacing(self.path) as draft:
                draft.write_bytes(content)
        self._known = self._signature()
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _signature(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
