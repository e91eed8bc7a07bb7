"""Shortens a command's imports and its exit, which outlast the fit of a small table.

These measures concern the whole process, so the commands take them and the library does not.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def importing() -> Iterator[None]:
    """Surround a command's imports. Nothing changes for a caller that has imported torch itself."""
    if "torch" in sys.modules:
        yield
        return
    # The libraries create most of a million objects that last as long as the process. The garbage
    # collector would go through them again and again, and several more times at the exit.
    gc.disable()
    try:
        import_module("torch")  # first, so that all share its OpenMP pool
        with _postponed("scipy.stats"):  # scikit-learn imports it, for functions that we never call
            import_module("sklearn.base")
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


@contextmanager
def _postponed(name: str) -> Iterator[None]:
    """Make `import name` do nothing in this block, so that the package loads on its first use."""
    placeholder = ModuleType(name)

    def remove() -> None:
        if sys.modules.get(name) is placeholder:
            del sys.modules[name]

    def real_attribute(attribute: str) -> Any:
        remove()
        return getattr(import_module(name), attribute)

    vars(placeholder)["__getattr__"] = real_attribute
    sys.modules.setdefault(name, placeholder)
    try:
        yield
    finally:
        remove()
