"""A fitted estimator in one file."""

from pathlib import Path
from typing import Any

from dagefast import __version__
from dagefast.ops._rows import Rows
from dagefast.store import objects, tensor_file

_KIND, VERSION = "model", 1

objects.stored("Rows")(Rows)


def write(path: Path, model: Any) -> None:
    root, tensors = objects.flatten(model)
    tensor_file.write(path, _KIND, VERSION, {"dagefast": __version__, "model": root}, tensors)


def read(path: Path, supplied: dict[str, Any]) -> Any:
    content, tensors = tensor_file.read(path, _KIND, VERSION)
    try:
        return objects.rebuild(content["model"], tensors, supplied)
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
