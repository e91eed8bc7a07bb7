"""Fitted state as JSON and tensors, and back. Only classes that are marked `stored` are rebuilt.

A class's tag and its fields' names are part of the file format: docs/model-file.md.
"""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

C = TypeVar("C", bound=type)

_CLASSES: dict[str, Any] = {}
_TAGS: dict[type, str] = {}
_SCALARS = (type(None), bool, int, float, str)


def stored(tag: str) -> Callable[[C], C]:
    """For a dataclass, or a class with `_to_fields()` and `_from_fields(fields, supplied)`."""

    def mark(cls: C) -> C:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return mark


def flatten(root: Any) -> tuple[Any, dict[str, Tensor]]:
    """An object that occurs twice is written once, and is one object again when rebuilt."""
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
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            tensors[name] = torch.from_numpy(np.require(value, requirements=["C", "W"]))
            return {"array": str(tensors[name].dtype)}
        if isinstance(value, Tensor):
            tensors[name] = value
            return {"tensor": str(value.dtype)}
        if type(value) not in _TAGS:
            kind = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
            raise ValueError(f"a model file cannot hold a value of the type {kind}")
        fields = value._to_fields() if hasattr(value, "_to_fields") else _fields(value)
        return {"class": _TAGS[type(value)], "fields": {k: visit(v) for k, v in fields.items()}}

    return visit(root), tensors


def rebuild(root: Any, tensors: dict[str, Tensor], supplied: dict[str, Any]) -> Any:
    """`supplied` is what a file cannot hold, for the classes that ask for it."""
    built: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        match node:
            case list():
                return [visit(each) for each in node]
            case {"tuple": items}:
                return tuple(visit(each) for each in items)
            case {"dict": pairs}:
                return {visit(key): visit(each) for key, each in pairs}
            case {"same": number}:
                return built[number]
            case {"number": number}:
                built[number] = create(node, str(number))
                return built[number]
        return node

    def create(node: dict[str, Any], name: str) -> Any:
        match node:
            case {"texts": texts, "objects": objects}:
                return np.array(texts, dtype=object if objects else str)
            case {"tensor": dtype} if str(tensors[name].dtype) == dtype:
                return tensors[name]
            case {"array": dtype} if str(tensors[name].dtype) == dtype:
                return tensors[name].numpy()
            case {"class": tag, "fields": fields} if tag in _CLASSES:
                cls, fields = _CLASSES[tag], {k: visit(v) for k, v in fields.items()}
                if hasattr(cls, "_from_fields"):
                    return cls._from_fields(fields, supplied)
                return cls(**fields)
        raise TypeError(f"it holds {node.get('class', 'a value')!r}, which is no part of a model")

    return visit(root)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
