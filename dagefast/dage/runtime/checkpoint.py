"""A run's state on disk, from which it goes on as if it had never stopped.

The file's names are those of format version 1, whatever Python calls the things today. The tables
below translate between the two, and their values never change. Version 2 adds the position in the
schedule, the edition of the default recipe, and the settings that have a default.
"""

import json
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dagefast.dage.augment import Augmentation
from dagefast.dage.ramps import Position
from dagefast.dage.recipes import DEFAULTS, PseudoLabeling, Recipe
from dagefast.dage.trainer import Trainer
from dagefast.exceptions import InputError
from dagefast.store import tensor_file

_KIND = "checkpoint"
_VERSION = 2

# The stored names of the settings, and of the keys of `Trainer.state`, where they are not Python's.
_SETTING_NAMES: dict[type, dict[str, str]] = {
    Recipe: {
        "student_augmentation": "student_sees",
        "teacher_augmentation": "teacher_sees",
        "pseudo_labeling": "spreading",
        "min_steps": "least_steps",
        "learning_rate_ramps": "rate_ramps",
        "loss_ramp": "ramp_up",
        "ema_decay": "ema",
        "smoothing_mu": "smoothing",
    },
    Augmentation: {"pixel_shift": "pixels", "affine": "warp", "elastic": "bend"},
    PseudoLabeling: {
        "pool_size": "pool",
        "teacher_weight": "trust",
        "sharpen_power": "sharpness",
        "balance_strength": "balance",
        "confidence_power": "caution",
    },
}
_TENSOR_NAMES = {
    "anchors.feature_factors": "latent.factors",
    "pseudo_labeler.targets": "rows.targets",
    "sampler.pool": "rows.pool",
    "sampler.queue": "rows.queue",
}


@dataclass
class RunLog:
    """What a run has measured so far: the estimator's `history_` and `comparison_`."""

    history: list[dict[str, float]] = field(default_factory=list)
    comparison: dict[str, float] | None = None


class Origin(NamedTuple):
    """What a run began with that its arguments need not name, and that a resumed run takes over."""

    seed: int
    edition: int  # of the default recipe

    @classmethod
    def read(cls, path: Path) -> "Origin":
        """Return that of the run which wrote this file."""
        content = tensor_file.read(path, _KIND, _VERSION).content
        origin = cls(content["seed"], content.get("edition", 1))
        if origin.edition not in DEFAULTS:
            raise InputError(f"{path} was trained by a later recipe: it needs a newer dagefast")
        return origin


def is_checkpoint(path: Path) -> bool:
    """Return whether the file is a whole checkpoint that this dagefast can read."""
    try:
        tensor_file.read(path, _KIND, _VERSION)
    except InputError:
        return False
    return True


class Checkpoint:
    """The file of one trainer's run."""

    def __init__(self, path: Path, trainer: Trainer, origin: Origin) -> None:
        self.path = path
        self._trainer = trainer
        self._origin = origin

    def save(self, log: RunLog) -> None:
        """Replace the file in one step with the trainer's state, the generators' and the log."""
        device = self._trainer.data.inputs.device
        tensors = {_TENSOR_NAMES.get(name, name): t for name, t in self._trainer.state().items()}
        tensors["generator.cpu"] = torch.get_rng_state()
        if device.type == "cuda":
            tensors["generator.cuda"] = torch.cuda.get_rng_state(device)
        record = {"history": log.history, "comparison": log.comparison}
        position = self._trainer.position
        content = {
            **self._identity,
            "edition": self._origin.edition,
            "step": self._trainer.step,
            "position": [position.now, position.before],
            "record": record,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tensor_file.write(self.path, _KIND, _VERSION, content, tensors)

    def restore(self) -> RunLog:
        """Load the file into the trainer and the generators, unless it is another run's."""
        content, tensors, _ = tensor_file.read(self.path, _KIND, _VERSION)
        if difference := self._difference(content):
            raise InputError(f"cannot resume from {self.path}: {difference}")
        state = {name: tensors[_TENSOR_NAMES.get(name, name)] for name in self._trainer.state()}
        step = content["step"]
        self._trainer.restore(state, step, Position(*content.get("position", (step, step - 1))))
        torch.set_rng_state(tensors["generator.cpu"])
        device = self._trainer.data.inputs.device
        if device.type == "cuda" and "generator.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["generator.cuda"], device)
        return RunLog(content["record"]["history"], content["record"]["comparison"])

    def _difference(self, saved: dict[str, Any]) -> str | None:
        """Describe the first way in which the saved run is not this one.

        The rows come after the recipe, because a change of `scale` changes their digest too.
        """
        now = self._identity
        for part in ("labels", "graph"):
            if saved[part] != now[part]:
                return f"the data has changed since (its {part})"
        if difference := _changed_setting(self._trainer.recipe, saved["recipe"]):
            return difference
        if saved["rows"] != now["rows"]:
            return "the data has changed since (its rows)"
        for part in ("seed", "priors", "network"):
            if saved[part] != now[part]:
                return f"the run's {part} has changed"
        return None

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """All that must be the same for a run to resume, as JSON values."""
        data = self._trainer.data
        graph = data.graph
        edges = [] if graph is None else [graph.indptr, graph.indices, graph.data]
        weights = self._trainer.student.state_dict()
        identity = {
            "rows": tensor_file.digest(data.inputs.tensors),
            "labels": tensor_file.digest([data.codes]),
            "graph": tensor_file.digest(torch.from_numpy(array).double() for array in edges),
            "recipe": _to_stored(self._trainer.recipe),
            "seed": self._origin.seed,
            "priors": data.priors.tolist(),
            "network": {name: tensor.shape for name, tensor in weights.items()},
        }
        return json.loads(json.dumps(identity))


def _stored_names(settings: Any) -> dict[str, str]:
    """Return the stored name of every field of a dataclass of settings, by Python's name."""
    renamed = _SETTING_NAMES[type(settings)]
    return {f.name: renamed.get(f.name, f.name) for f in fields(settings)}


def _to_stored(value: Any) -> Any:
    """Return a setting, or a dataclass of them, as the file's JSON holds it."""
    if type(value) in _SETTING_NAMES:
        names = _stored_names(value)
        return {stored: _to_stored(getattr(value, name)) for name, stored in names.items()}
    return list(value) if isinstance(value, tuple) else value


def _changed_setting(settings: Any, saved: dict[str, Any], prefix: str = "") -> str | None:
    """Describe the first setting that differs. One that only one side has is a difference too."""
    names = _stored_names(settings)
    saved = {names[f.name]: f.default for f in fields(settings) if f.default is not MISSING} | saved
    if unmatched := sorted(saved.keys() ^ set(names.values())):
        return f"only one of the file and this dagefast has the setting {prefix}{unmatched[0]}"
    for name, stored in names.items():
        value = getattr(settings, name)
        if saved[stored] == _to_stored(value):
            continue
        if type(value) not in _SETTING_NAMES or not isinstance(saved[stored], dict):
            return f"{prefix}{name} was {saved[stored]}, and is now {_to_stored(value)}"
        if difference := _changed_setting(value, saved[stored], f"{prefix}{name}."):
            return difference
    return None
