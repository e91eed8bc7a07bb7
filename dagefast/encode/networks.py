"""Finds a pretrained network on Hugging Face or in a folder, and runs it as its makers do.

The network's own preprocessing and pooling are used, and its own code never is.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.encode.image_files import Levels, read_image
from dagefast.exceptions import InputError
from dagefast.utils.validation import as_input_error, require

Medium = Literal["text", "image"]

MAX_CHARACTERS_PER_TOKEN = 20  # a huge text is cut before it is tokenised
WEIGHTS = {"use_safetensors": True, "dtype": torch.float32}
_SUFFIXES = (".json", ".safetensors", ".txt", ".model")  # settings, weights and vocabularies
_MAX_TOKENS = 2**15  # for the cut of a text whose model states no limit


def identify(name: str, own_pooling: bool) -> tuple[str, str]:
    """Return the name that finds the network again, and its revision: a commit, or a hash."""
    if not Path(name).is_dir():
        hub = _library("huggingface_hub")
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
        self._transformers = _library("transformers")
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


class Network(Protocol):
    """One revision of a network, loaded onto a device."""

    medium: Medium

    def prepare(self, item: Any, levels: Levels | None) -> Any:
        """Return a text, an image's path or its uint8 pixels as `embed` takes them."""

    def embed(self, batch: Sequence[Any]) -> np.ndarray:
        """Return a vector of unit length for each item."""


class TextNetwork:
    """Gives the vectors of sentence-transformers' `encode`."""

    medium: Medium = "text"

    def __init__(self, files: Revision, device: torch.device) -> None:
        self._model = _library("sentence_transformers").SentenceTransformer(
            files.name,
            revision=files.commit,
            device=str(device),
            trust_remote_code=False,
            model_kwargs=dict(WEIGHTS),
        )
        tokenizer = self._model.tokenizer
        if getattr(tokenizer, "pad_token", "") is None:  # as in GPT-2
            tokenizer.pad_token = tokenizer.eos_token

    def prepare(self, item: str, levels: Levels | None) -> str:
        """Cut off what is far beyond the model's last token."""
        n_tokens = min(self._model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
        return item[: MAX_CHARACTERS_PER_TOKEN * n_tokens]

    def embed(self, batch: Sequence[str]) -> np.ndarray:
        """Apply the model's default prompt, its pooling and any later modules."""
        with as_input_error():  # a tokenizer that cannot pad, or a model that needs more than text
            vectors = self._model.encode(
                list(batch), batch_size=len(batch), convert_to_tensor=True, show_progress_bar=False
            )
        return l2_normalize(vectors)


class ImageNetwork:
    """Runs a model of transformers after its own image processor."""

    medium: Medium = "image"

    def __init__(self, files: Revision, device: torch.device) -> None:
        network, loaded = files.load("AutoModel", output_loading_info=True, **WEIGHTS)
        if hasattr(network.config, "mask_ratio"):  # ViT-MAE would hide random patches
            network.config.mask_ratio = 0.0
        self._network = getattr(network, "vision_model", network).to(device).eval()
        # A classifier's checkpoint may lack the pooler, whose weights are then random.
        self._has_pooler = not any("pooler" in name for name in loaded["missing_keys"])
        self._has_class_token = any("cls_token" in name for name in network.state_dict())
        self._processor = files.load("AutoImageProcessor", backend="pil")
        self._device = device

    def prepare(self, item: Any, levels: Levels | None) -> Tensor:
        """Return the processor's pixels, (1, channels, height, width)."""
        image = read_image(item, "RGB", levels)
        with as_input_error():  # the settings are the user's file
            return self._processor(images=image, return_tensors="pt")["pixel_values"]

    def embed(self, batch: Sequence[Tensor]) -> np.ndarray:
        """Return the model's pooled output, or else its class token or its mean."""
        if len({pixels.shape for pixels in batch}) > 1:
            return np.vstack([self.embed([pixels]) for pixels in batch])
        with torch.inference_mode(), as_input_error():  # a model for another size
            output = self._network(torch.cat(list(batch)).to(self._device, torch.float32))
        if self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return l2_normalize(output.pooler_output.flatten(1))
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return l2_normalize(hidden.mean((2, 3)))
        return l2_normalize(hidden[:, 0] if self._has_class_token else hidden.mean(1))


def l2_normalize(vectors: Tensor) -> np.ndarray:
    """Return the vectors at unit length."""
    return F.normalize(vectors.float()).cpu().numpy()


@contextmanager
def explaining_load_errors(name: str) -> Iterator[None]:
    """Turn any failure to load the network into an InputError."""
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


def _library(name: str) -> Any:
    """Import one of the libraries of the extra."""
    return require(name, "embed", "embedding with a pretrained model")
