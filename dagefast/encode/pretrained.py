"""Finds a pretrained network on Hugging Face or in a folder, and loads it, but never its code."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.exceptions import InputError
from dagefast.utils.validation import require

Medium = Literal["text", "image"]

MAX_CHARACTERS_PER_TOKEN = 20  # a huge text is cut before it is tokenised
WEIGHTS = {"use_safetensors": True, "dtype": torch.float32}
_SUFFIXES = (".json", ".safetensors", ".txt", ".model")  # settings, weights and vocabularies


def library(name: str) -> Any:
    """Import one of the libraries of the extra."""
    return require(name, "embed", "embedding with a pretrained model")


def identify(name: str, own_pooling: bool) -> tuple[str, str]:
    """Return the name that finds the network again, and its revision: a commit, or a hash."""
    if not Path(name).is_dir():
        hub = library("huggingface_hub")
        with explaining_load_errors(name):
            return name, Path(hub.hf_hub_download(name, "config.json")).parent.name
    folder, digest = Path(name).resolve(), hashlib.sha256()
    paths = [*folder.glob("*.json"), *folder.glob("*.safetensors")]
    if own_pooling:  # sentence-transformers keeps its modules in 1_Pooling, 2_Dense and so on
        paths = [*folder.glob("*"), *folder.glob("[0-9]*_*/**/*")]
    for path in sorted(path for path in paths if path.suffix in _SUFFIXES):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return str(folder), f"sha256:{digest.hexdigest()}"


class Revision:
    """The files of one revision of a network."""

    def __init__(self, name: str, revision: str, own_pooling: bool) -> None:
        self.name = name
        self._transformers = library("transformers")
        is_folder = revision.startswith("sha256:")
        if is_folder and (not Path(name).is_dir() or identify(name, own_pooling)[1] != revision):
            raise InputError(
                f"the model was fitted with the encoder in {name}, which is gone or has changed: "
                "name a copy of it with --embed (in Python, embed=)"
            )
        if not is_folder and not re.fullmatch(r"[0-9a-f]{40}", revision):
            raise InputError(f"{revision!r} is no revision of {name}")
        self.commit = None if is_folder else revision
        self._transformers.utils.logging.set_verbosity_error()
        self._transformers.utils.logging.disable_progress_bar()

    def load(self, kind: str, **options: Any) -> Any:
        """Load a part by the name of its class in transformers, such as AutoModel."""
        return getattr(self._transformers, kind).from_pretrained(
            self.name, trust_remote_code=False, revision=self.commit, **options
        )

    def find(self, file: str) -> Path | None:
        """Return the local path of a file, if the revision has it."""
        path = self._transformers.utils.cached_file(
            self.name, file, _raise_exceptions_for_missing_entries=False, revision=self.commit
        )
        return Path(path) if path else None

    def medium(self) -> Medium:
        """Return what the network embeds. One for both, such as CLIP, embeds images."""
        if self.find("modules.json"):
            return "text"
        config = self.load("AutoConfig")
        network = self._transformers.MODEL_MAPPING.get(type(config), None)
        takes_pixels = getattr(network, "main_input_name", None) == "pixel_values"
        return "image" if takes_pixels or hasattr(config, "vision_config") else "text"


def l2_normalize(vectors: Tensor) -> np.ndarray:
    """Return the vectors at unit length."""
    return F.normalize(vectors.float()).cpu().numpy()


@contextmanager
def explaining_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # the hub, its HTTP client and transformers each have their own
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"cannot load the pretrained model {name!r}, which must be a Hugging Face name or a "
            f"folder, with safetensors weights and no code of its own: {cause}"
        ) from error
