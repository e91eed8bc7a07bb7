"""Semi-supervised classification: many rows, few labels, nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dagefast import _process  # noqa: F401  (notes the process before any fork)

if TYPE_CHECKING:
    from dagefast import dage, ops, report
    from dagefast._info import info
    from dagefast.auto.estimator import AutoLabeler
    from dagefast.dage.estimator import DAGE
    from dagefast.encode.splits import LabeledKFold
    from dagefast.io.models import load
    from dagefast.pglearn.estimator import PGLearn

__version__ = "0.1.0"
__all__ = [
    "DAGE",
    "AutoLabeler",
    "LabeledKFold",
    "PGLearn",
    "dage",
    "info",
    "load",
    "ops",
    "report",
]

# Imported on first use: torch takes seconds to load, and `dagefast --help` needs none of it.
_HOMES = {
    "AutoLabeler": "auto.estimator",
    "DAGE": "dage.estimator",
    "LabeledKFold": "encode.splits",
    "PGLearn": "pglearn.estimator",
    "info": "_info",
    "load": "io.models",
}


def __getattr__(name: str) -> Any:
    if name in ("dage", "ops", "report"):
        return import_module(f"dagefast.{name}")
    if name in _HOMES:
        return getattr(import_module(f"dagefast.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dagefast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
