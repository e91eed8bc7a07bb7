"""The vectors on which the models of dagefast 0.1.0 were fitted. No new fit uses them."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dagefast.encode.image_files import Levels, read_pixels
from dagefast.encode.networks import (
    MAX_CHARACTERS_PER_TOKEN,
    WEIGHTS,
    Medium,
    Revision,
    l2_normalize,
)
from dagefast.utils.validation import as_input_error

_MAX_TOKENS = 512


class FixedPooling:
    """Takes a text's mean or first token, and a square image's first token or mean."""

    def __init__(self, files: Revision, device: torch.device) -> None:
        network = files.load("AutoModel", **WEIGHTS)
        network = getattr(network, "vision_model", network)
        self.medium: Medium = "image" if network.main_input_name == "pixel_values" else "text"
        if self.medium == "text":
            self._tokenizer = files.load("AutoTokenizer")
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            network = network.get_encoder() if network.config.is_encoder_decoder else network
        path = files.find(
            "1_Pooling/config.json" if self.medium == "text" else "preprocessor_config.json"
        )
        self._settings = json.loads(path.read_bytes()) if path else {}
        self._network, self._device = network.to(device).eval(), device

    def prepare(self, item: Any, levels: Levels | None) -> Any:
        """Return a text as it is, and an image as RGB pixels of the network's size."""
        if self.medium == "text":
            return item
        size = self._settings.get("crop_size") or self._settings.get("size") or 224
        with as_input_error():  # the settings are the user's file
            side = int(min(filter(None, size.values())) if isinstance(size, dict) else size)
        return read_pixels(item, (side, side, 3), levels)

    def embed(self, batch: Sequence[Any]) -> np.ndarray:
        """Return a vector of unit length for each item."""
        with torch.inference_mode(), as_input_error():  # a model that takes other input
            pool = self._pool_texts if self.medium == "text" else self._pool_images
            return l2_normalize(pool(batch))

    def _pool_texts(self, texts: Sequence[str]) -> torch.Tensor:
        max_length = min(self._tokenizer.model_max_length, _MAX_TOKENS)
        clipped = [text[: MAX_CHARACTERS_PER_TOKEN * max_length] for text in texts]
        tokens = self._tokenizer(
            clipped, padding=True, truncation=True, max_length=max_length, return_tensors="pt"
        ).to(self._device)
        hidden = self._network(**tokens).last_hidden_state
        if self._settings.get("pooling_mode_cls_token"):
            return hidden[:, 0]
        return (hidden * tokens["attention_mask"][:, :, None]).sum(1)

    def _pool_images(self, images: Sequence[np.ndarray]) -> torch.Tensor:
        x = torch.from_numpy(np.stack(images)).to(self._device) / 255
        mean = x.new_tensor(self._settings.get("image_mean", 0.5))
        deviation = x.new_tensor(self._settings.get("image_std", 0.5))
        hidden = self._network(((x - mean) / deviation).permute(0, 3, 1, 2)).last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))
