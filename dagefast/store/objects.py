"""Fitted state as JSON and tensors, and back. Only classes that are marked `stored` are rebuilt.

docs/reference/model-file.md gives the format.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch
from torch import Tensor

from dagefast.exceptions import InputError
from dagefast.store import migrations, tensor_file
from dagefast.store.schema import IN_MODEL_FILES, class_for
from dagefast.version import __version__

# Their figures are NaN or infinite where no label could be held out, and no prediction uses them.
_MAY_BE_UNDEFINED = ("AccuracyEstimate", "SourceReport", "Model", "Assessment")
_FLOATS = (torch.float32, torch.float64)
_MAX_FIXED_LENGTH = 256  # NumPy gives each text of an array the room of the longest
_SCALARS = (type(None), bool, int, float, str)
_MAX_DEPTH = 64  # of the tree; a model's is under 20
_MAX_EXPANSION = 32  # how many times its size a tree may be, with each "same" written out

CheckFields = Callable[[type, dict[str, Any]], None]

_annotations = cache(get_type_hints)


def write_model(path: Path, model: Any) -> None:
    """Write the model whole, or leave the file as it was."""
    root, tensors = flatten(model)
    tensor_file.write(
        path, "model", migrations.VERSION, {"dagefast": __version__, "model": root}, tensors
    )


def read_model(
    path: Path, supplied: dict[str, Any], check: Callable[[type, dict[str, Any], int], None]
) -> Any:
    """Rebuild a model of any format version.

    `supplied` is what a file cannot hold. `check` is given each object's class and fields, and the
    size of the file's largest tensor.
    """
    content, tensors, version = tensor_file.read(path, "model", migrations.VERSION)
    size = max((tensor.numel() for tensor in tensors.values()), default=0)
    with blaming(path, unless=InputError):  # such as that for a missing backbone
        root = content["model"]
        return rebuild(root, tensors, version, supplied, lambda c, f: check(c, f, size))


@contextmanager
def blaming(path: Path, unless: Any = ()) -> Iterator[None]:
    """Call the file damaged, whatever its content makes the block raise."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (MemoryError, unless)):
            raise
        raise InputError(f"{path} is damaged: {str(error)[:300]}") from error


def flatten(root: Any) -> tuple[Any, dict[str, Tensor]]:
    """Return the tree as JSON values and named tensors. An object that recurs is written once."""
    tensors: dict[str, Tensor] = {}
    seen: dict[int, tuple[int, Any]] = {}  # holds the objects, so that no id is used again

    def visit(value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, PurePath | torch.device):
            return str(value)
        if isinstance(value, list):
            return [visit(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": [visit(each) for each in value]}
        if isinstance(value, Mapping):
            return {"dict": [[visit(key), visit(each)] for key, each in value.items()]}
        if id(value) in seen:
            return {"same": seen[id(value)][0]}
        number = len(seen)
        seen[id(value)] = number, value
        return {"number": number, **describe(value, str(number))}

    def describe(value: Any, name: str) -> dict[str, Any]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "UOT":
            return {"texts": visit(value.tolist()), "objects": value.dtype.kind != "U"}
        if isinstance(value, np.ndarray) and value.dtype.kind == "b":
            tensors[name] = torch.from_numpy(np.packbits(value))
            return {"bits": list(value.shape)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
            tensors[name] = torch.from_numpy(np.require(value, requirements=["C", "W"]))
            return {"array": str(tensors[name].dtype)}
        if isinstance(value, Tensor):
            tensors[name] = value
            return {"tensor": str(value.dtype)}
        if type(value) not in IN_MODEL_FILES:
            kind = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
            raise InputError(f"a model file cannot hold a value of the type {kind}")
        fields = {key: visit(each) for key, each in _fields_of(value).items()}
        return {"class": type(value).__name__, "fields": fields}

    return visit(root), tensors


def rebuild(
    root: Any,
    tensors: dict[str, Tensor],
    version: int,
    supplied: dict[str, Any],
    check: CheckFields | None = None,
) -> Any:
    """Undo `flatten` for a tree of that format version.

    `supplied` is what a file cannot hold. `check` sees each object's class and fields first.
    """
    built: dict[int, tuple[Any, int]] = {}  # each object, and its nodes when written out
    n_stored = n_expanded = 0

    def visit(node: Any, owner: str, depth: int) -> Any:
        nonlocal n_stored, n_expanded
        n_stored, n_expanded, depth = n_stored + 1, n_expanded + 1, depth + 1
        if isinstance(node, _SCALARS):
            return node
        if depth > _MAX_DEPTH or n_expanded > _MAX_EXPANSION * n_stored:
            raise ValueError("its parts are nested too deeply")
        match node:
            case list():
                return [visit(each, owner, depth) for each in node]
            case {"tuple": list(items)}:
                return tuple(visit(each, owner, depth) for each in items)
            case {"dict": list(pairs)}:
                return {visit(key, owner, depth): visit(each, owner, depth) for key, each in pairs}
            case {"same": number}:
                n_expanded += built[number][1]
                return built[number][0]
        start = n_expanded
        value = create(node, str(node["number"]), owner, depth)
        built[node["number"]] = value, n_expanded - start
        return value

    def create(node: dict[str, Any], name: str, owner: str, depth: int) -> Any:
        match node:
            case {"texts": texts, "objects": objects}:
                return _as_text_array(texts, objects)
            case {"tensor": dtype} if str(tensors[name].dtype) == dtype:
                return _check_tensor(tensors[name], owner)
            case {"array": dtype} if str(tensors[name].dtype) == dtype:
                return _check_tensor(tensors[name], owner).numpy()
            case {"bits": list(shape)}:
                bits = np.unpackbits(tensors[name].numpy())[: math.prod(shape)]
                return bits.view(bool).reshape(shape)
            case {"class": str(tag), "fields": fields}:
                current = migrations.current_name(tag)
                fields = {key: visit(each, current, depth) for key, each in fields.items()}
                return build(current, **migrations.migrate(current, fields, version, build))
        raise TypeError("it holds a value which is no part of a model")

    def build(name: str, /, **fields: Any) -> Any:
        cls = class_for(name)
        if cls not in IN_MODEL_FILES and cls is not migrations.Retired:
            raise TypeError(f"it holds {name!r}, which is no part of a model")
        _check_fields(cls, fields)
        if check:
            check(cls, fields)
        return cls.from_fields(fields, supplied) if hasattr(cls, "from_fields") else cls(**fields)

    return visit(root, "the model", 0)


def _fields_of(value: Any) -> dict[str, Any]:
    if hasattr(value, "to_fields"):
        return value.to_fields()
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _check_tensor(tensor: Tensor, owner: str) -> Tensor:
    """Return a tensor of the class named `owner`, if its values are finite."""
    if tensor.is_complex():
        raise TypeError(f"{owner} holds complex numbers")
    is_checked = tensor.is_floating_point() and owner not in _MAY_BE_UNDEFINED
    if is_checked and not math.isfinite(tensor.sum()) and not tensor.isfinite().all():
        raise ValueError(f"{owner} holds NaN or infinity")
    return tensor


def _as_text_array(texts: Any, objects: bool) -> np.ndarray:
    """Return a flat list as an array, whose size is in proportion to the list's."""
    if not isinstance(texts, list) or any(isinstance(text, list | dict) for text in texts):
        raise TypeError("an array of texts is no flat list")
    is_long = any(len(str(text)) > _MAX_FIXED_LENGTH for text in texts)
    return np.array(texts, dtype=object if objects or is_long else str)


def _check_fields(cls: type, fields: dict[str, Any]) -> None:
    """Refuse a field of a dataclass that is not of its annotated type, or is NaN."""
    for name, annotation in _annotations(cls).items() if dataclasses.is_dataclass(cls) else ():
        if name in fields and not _conforms(
            fields[name], annotation, cls.__name__ in _MAY_BE_UNDEFINED
        ):
            raise TypeError(f"the {name} of {cls.__name__} is NaN, or of a wrong type")


def _conforms(value: Any, annotation: Any, may_be_nan: bool) -> bool:
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return any(_conforms(value, part, may_be_nan) for part in parts)
    if origin is Literal:
        return isinstance(value, str | int) and value in parts
    if origin in (bool, int, float):
        if isinstance(value, float):
            return may_be_nan or not math.isnan(value)
        return isinstance(value, int) and abs(value) < 2**63
    if origin is dict and isinstance(value, dict):
        return all(_conforms(pair, tuple[parts], may_be_nan) for pair in value.items())  # type: ignore[valid-type]
    if origin in (list, tuple) and isinstance(value, list | tuple):
        if origin is list or parts[-1] is Ellipsis:
            parts = parts[:1] * len(value)
        pairs = zip(value, parts, strict=False)
        return len(value) == len(parts) and all(_conforms(*pair, may_be_nan) for pair in pairs)
    if origin is Tensor and isinstance(value, Tensor):
        return value.dtype in _FLOATS or not value.is_floating_point()
    is_class = isinstance(origin, type) and origin is not Any
    return not is_class or getattr(origin, "_is_protocol", False) or isinstance(value, origin)
