"""A run's state on disk, from which it goes on as if it had never stopped."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dagefast.dage.augment import Augmentation
from dagefast.dage.optimization import Position
from dagefast.dage.recipes import PseudoLabeling, Recipe
from dagefast.dage.trainer import Trainer
from dagefast.exceptions import InputError
from dagefast.store import tensor_file

_KIND = "checkpoint"
_VERSION = 3

# The fields of a recipe that hold settings of their own.
_NESTED_SETTINGS = {
    "student_augmentation": Augmentation,
    "teacher_augmentation": Augmentation,
    "pseudo_labeling": PseudoLabeling,
}

# What versions 1 and 2 called the settings and the tensors.
_OLD_NAMES = {
    "student_sees": "student_augmentation",
    "teacher_sees": "teacher_augmentation",
    "spreading": "pseudo_labeling",
    "least_steps": "min_steps",
    "rate_ramps": "learning_rate_ramps",
    "ramp_up": "loss_ramp",
    "ema": "ema_decay",
    "smoothing": "smoothing_mu",
    "pixels": "pixel_shift",
    "warp": "affine",
    "bend": "elastic",
    "pool": "pool_size",
    "trust": "teacher_weight",
    "sharpness": "sharpen_power",
    "balance": "balance_strength",
    "caution": "confidence_power",
    "latent.factors": "anchors.feature_factors",
    "rows.targets": "pseudo_labeler.targets",
    "rows.pool": "sampler.pool",
    "rows.queue": "sampler.queue",
}


@dataclass
class RunLog:
    """What a run has measured so far: the estimator's `history_` and `comparison_`."""

    history: list[dict[str, float]] = field(default_factory=list)
    comparison: dict[str, float] | None = None


class SavedRun(NamedTuple):
    """What a checkpoint holds. A resumed run takes over its seed and its recipe."""

    seed: int
    recipe: Recipe
    content: dict[str, Any]
    tensors: dict[str, Tensor]


def read_checkpoint(path: Path) -> SavedRun:
    """Read a checkpoint of any version."""
    content, tensors, version = tensor_file.read(path, _KIND, _VERSION)
    if version < 3:
        content, tensors = _migrated(content), _renamed(tensors)
    return SavedRun(content["seed"], _from_json(Recipe, content["recipe"]), content, tensors)


def is_checkpoint(path: Path) -> bool:
    """Return whether the file is a whole checkpoint that this dagefast can read."""
    try:
        tensor_file.read(path, _KIND, _VERSION)
    except InputError:
        return False
    return True


class Checkpoint:
    """The file of one trainer's run. `arguments` are those that chose and changed its recipe."""

    def __init__(self, path: Path, trainer: Trainer, arguments: dict[str, Any]) -> None:
        self.path = path
        self._trainer = trainer
        self._arguments = arguments

    def save(self, log: RunLog) -> None:
        """Replace the file in one step with the trainer's state, the generators' and the log."""
        trainer = self._trainer
        device = trainer.data.inputs.device
        tensors = trainer.state() | {"generator.cpu": torch.get_rng_state()}
        if device.type == "cuda":
            tensors["generator.cuda"] = torch.cuda.get_rng_state(device)
        content = {
            **self._identity,
            "recipe": asdict(trainer.recipe),
            "arguments": self._arguments,
            "step": trainer.step,
            "position": [trainer.position.now, trainer.position.before],
            "record": asdict(log),
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tensor_file.write(self.path, _KIND, _VERSION, content, tensors)

    def restore(self, saved: SavedRun) -> RunLog:
        """Load the saved run into the trainer and the generators, unless it is another run."""
        if difference := self._difference(saved):
            raise InputError(f"cannot resume from {self.path}: {difference}")
        content, tensors = saved.content, saved.tensors
        self._trainer.restore(tensors, content["step"], Position(*content["position"]))
        torch.set_rng_state(tensors["generator.cpu"])
        device = self._trainer.data.inputs.device
        if device.type == "cuda" and "generator.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["generator.cuda"], device)
        return RunLog(**content["record"])

    def _difference(self, saved: SavedRun) -> str | None:
        """Describe the first way in which the saved run is not this one.

        The rows come after the recipe, because a change of `scale` changes their digest too.
        """
        before, now = saved.content, self._identity
        for part in ("labels", "graph"):
            if before[part] != now[part]:
                return f"the data has changed since (its {part})"
        if difference := _changed_setting(before["arguments"], self._arguments):
            return difference
        if difference := _changed_setting(asdict(saved.recipe), asdict(self._trainer.recipe)):
            return difference
        if before["rows"] != now["rows"]:
            return "the data has changed since (its rows)"
        for part in ("seed", "priors", "network"):
            if before[part] != now[part]:
                return f"the run's {part} has changed"
        return None

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """All but the settings that must be the same for a run to resume, as JSON values."""
        data = self._trainer.data
        graph = data.graph
        edges = [] if graph is None else [graph.indptr, graph.indices, graph.data]
        weights = self._trainer.student.state_dict()
        return {
            "rows": tensor_file.digest(data.inputs.tensors),
            "labels": tensor_file.digest([data.codes]),
            "graph": tensor_file.digest(torch.from_numpy(array).double() for array in edges),
            "seed": self._trainer.seed,
            "priors": data.priors.tolist(),
            "network": {name: list(tensor.shape) for name, tensor in weights.items()},
        }


def _changed_setting(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """Describe the first of the earlier settings that has another value now."""
    for name, old in before.items():
        new = now.get(name)
        if old != new:
            if isinstance(old, dict) and isinstance(new, dict):
                return f"{name}.{_changed_setting(old, new)}"
            return f"{name} was {old}, and is now {new}"
    return None


def _from_json(cls: Any, stored: dict[str, Any]) -> Any:
    """Rebuild a dataclass of settings. One that the file lacks takes its field's default."""
    if unknown := sorted(stored.keys() - {f.name for f in fields(cls)}):
        raise InputError(f"the checkpoint has the setting {unknown[0]}: it needs a newer dagefast")
    settings = dict(stored)
    for name, value in stored.items():
        if isinstance(value, dict):
            settings[name] = _from_json(_NESTED_SETTINGS[name], value)
        elif isinstance(value, list):
            settings[name] = tuple(value)
    return cls(**settings)


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of version 1 or 2 as version 3 has it.

    Version 1 lacks the position. Neither has the arguments, but the settings tell the recipe's
    name, except that the authors' recipe for images is the paper's under `learn_graph`.
    """
    recipe, step = _renamed(content["recipe"]), content["step"]
    if recipe["smoothing_mu"]:
        arguments = {"recipe": "default"}
    elif recipe.get("graph_on_logits") or recipe.get("pretrain_r2"):
        arguments = {"recipe": "authors"}
    else:
        arguments = {} if recipe["learn_graph"] else {"recipe": "paper"}
    return {"position": [step, step - 1]} | content | {"recipe": recipe, "arguments": arguments}


def _renamed(old: dict[str, Any]) -> dict[str, Any]:
    return {
        _OLD_NAMES.get(name, name): _renamed(value) if isinstance(value, dict) else value
        for name, value in old.items()
    }
