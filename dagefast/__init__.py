"""Semi-supervised classification: many rows, few labels, nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dagefast import store as _store
from dagefast import utils as _utils  # noqa: F401  (notes the process before any fork)
from dagefast.exceptions import DagefastWarning, InputError
from dagefast.version import __version__ as __version__

if TYPE_CHECKING:
    from dagefast import dage, ops, report
    from dagefast.auto.estimator import AutoLabeler
    from dagefast.dage.estimator import DAGE
    from dagefast.environment import info
    from dagefast.loading import load
    from dagefast.model_selection import LabeledKFold
    from dagefast.pglearn.estimator import PGLearn

__all__ = [
    "DAGE",
    "AutoLabeler",
    "DagefastWarning",
    "InputError",
    "LabeledKFold",
    "PGLearn",
    "dage",
    "info",
    "load",
    "ops",
    "report",
]

# Imported on first use: torch takes seconds to load, and `dagefast --help` needs none of it.
_MODULES = {
    "AutoLabeler": "auto.estimator",
    "DAGE": "dage.estimator",
    "LabeledKFold": "model_selection",
    "PGLearn": "pglearn.estimator",
    "info": "environment",
    "load": "loading",
}

_store.install_moved_modules()


def __getattr__(name: str) -> Any:
    if name in ("dage", "ops", "report"):
        return import_module(f"dagefast.{name}")
    if name in _MODULES:
        return getattr(import_module(f"dagefast.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'dagefast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _unpickle(tag: str) -> Any:
    """Create an empty object of the class with this tag. Pickles hold this function's name."""
    return object.__new__(import_module("dagefast.store.schema").class_for(tag))
