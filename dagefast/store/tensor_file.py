"""JSON and tensors in one versioned safetensors file. Opening one runs no code."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from dagefast.exceptions import InputError
from dagefast.utils.system import replacing


class Contents(NamedTuple):
    """What a file holds."""

    content: dict[str, Any]
    tensors: dict[str, Tensor]
    version: int


def digest(tensors: Iterable[Tensor], text: str = "") -> str:
    """Return the SHA-256 of the text, and of the tensors' shapes and bytes."""
    total = hashlib.sha256(text.encode())
    for tensor in tensors:
        total.update(str(tuple(tensor.shape)).encode())
        total.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def write(
    path: Path, kind: str, version: int, content: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Write the file whole, with a checksum, or leave it as it was."""
    contiguous = torch.contiguous_format
    tensors = {
        name: t.detach().cpu().clone(memory_format=contiguous) for name, t in tensors.items()
    }
    text = json.dumps(content)
    header = {"kind": kind, "version": str(version), "content": text}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # by the umask, which safetensors ignores
        try:
            save_file(tensors, draft, header | {"sha256": _checksum(text, tensors)})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        draft.chmod(mode)


def read(path: Path, kind: str, newest: int) -> Contents:
    """Read and check a file of this kind, in any version up to `newest`."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} {'is no file' if path.exists() else 'does not exist'}")
    try:
        with safe_open(path, "pt") as file:
            header, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise InputError(f"{path} is cut short, or is no dagefast {kind}: {error}") from None
    if header.get("kind") != kind or not re.fullmatch("[1-9][0-9]{0,8}", header.get("version", "")):
        raise InputError(f"{path} is no dagefast {kind}")
    if int(header["version"]) > newest:
        raise InputError(
            f"{path} has format version {header['version']}: it needs a newer dagefast"
        )
    if header.get("sha256") != _checksum(header.get("content", ""), tensors):
        raise InputError(f"{path} is damaged: it does not match its checksum")
    try:
        return Contents(json.loads(header.get("content", "")), tensors, int(header["version"]))
    except (RecursionError, ValueError):
        raise InputError(f"{path} is damaged: its content is no JSON, or is too deep") from None


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    return digest((tensors[name] for name in sorted(tensors)), text + json.dumps(sorted(tensors)))
