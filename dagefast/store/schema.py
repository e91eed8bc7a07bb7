"""The classes that model files and pickles may hold, each known by its name and not its module."""

from importlib import import_module
from typing import Any, TypeVar

from dagefast.store import migrations

C = TypeVar("C", bound=type)

_VERSION_KEY = "__version__"  # in a pickled state. Pickles of format version 1 lack it.
# Importing these defines every such class. Only as many are imported as a file needs.
_MODULES = "auto.estimator", "pglearn.estimator", "dage.estimator", "model_selection"

CLASSES: dict[str, Any] = {}  # by their names
IN_MODEL_FILES: set[type] = set()  # those that `load` may rebuild


def stored(cls: C) -> C:
    """Allow a class in model files, and pickle it by its name.

    It is a dataclass, or has the methods ``to_fields()`` and ``from_fields(fields, supplied)``.
    """
    IN_MODEL_FILES.add(cls)
    return pickled(cls)


def pickled(cls: C) -> C:
    """Pickle a class by its name and with the format's version, but keep it out of model files."""
    set_state = getattr(cls, "__setstate__", lambda self, state: self.__dict__.update(state))

    def reduce_ex(self: Any, protocol: int) -> Any:
        state = (self.__getstate__() or {}) | {_VERSION_KEY: migrations.VERSION}
        if type(self) is not cls:  # a user's subclass, which has a module path of its own
            return *object.__reduce_ex__(self, 2)[:2], state
        return import_module("dagefast")._unpickle, (cls.__name__,), state

    def setstate(self: Any, state: dict[str, Any]) -> None:
        fields = dict(state)
        version = fields.pop(_VERSION_KEY, 1)
        set_state(self, migrations.migrate(cls.__name__, fields, version, _build))

    cls.__reduce_ex__, cls.__setstate__ = reduce_ex, setstate  # type: ignore[attr-defined, assignment, method-assign]
    CLASSES[cls.__name__] = cls
    return cls


def class_for(tag: str) -> Any:
    """Return the class that any version of the format means by this tag, or None."""
    if tag in migrations.RETIRED:
        return migrations.Retired
    name = migrations.current_name(tag)
    for module in _MODULES:
        if name not in CLASSES:
            import_module(f"dagefast.{module}")
    return CLASSES.get(name)


def _build(name: str, /, **fields: Any) -> Any:
    return class_for(name)(**fields)
