"""The arguments of one run, and the estimator that they ask for."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dagefast.auto.estimator import AutoLabeler
from dagefast.dage.estimator import DAGE
from dagefast.io import run_folder
from dagefast.pglearn.estimator import PGLearn

Model = AutoLabeler | PGLearn | DAGE

_FLAG_FOR = {
    "random_state": "--seed",
    "unlabeled": "--unlabeled",
    "checkpoint": "--out",
    "resume": "--resume",
    "log_dir": "--tensorboard",
    "backbone": "Python",
}


@dataclass(frozen=True)
class Request:
    data: str
    label: str | None
    n_labels: int | None
    out: Path
    method: str
    recipe: str
    settings: dict[str, Any]
    seed: int
    time_limit: float | None
    device: str
    ignore: tuple[str, ...]
    id_column: str | None
    group: str | None
    unlabeled: str | None
    resume: bool
    tensorboard: bool

    def estimator(self) -> Model:
        model: Model
        if self.method != "auto":
            if self.group is not None:
                raise ValueError("--group belongs to --method auto")
            model = DAGE(self.recipe) if self.method == "dage" else PGLearn(self.recipe)
        elif self.recipe != "default":
            raise ValueError(f"--recipe {self.recipe} needs --method pglearn or --method dage")
        else:
            model = AutoLabeler()
        # The readers have emptied the unlabeled cells, so no marker is left.
        model.set_params(
            time_limit=self.time_limit, unlabeled=None, device=self.device, random_state=self.seed
        )
        if isinstance(model, DAGE):
            logs = self.out / run_folder.LOGS if self.tensorboard else None
            model.set_params(
                checkpoint=self.out / run_folder.CHECKPOINT, resume=self.resume, log_dir=logs
            )
        elif self.resume or self.tensorboard:
            raise ValueError("--resume and --tensorboard belong to --method dage")
        known = [name for name in model.get_params() if name not in _FLAG_FOR]
        for name in self.settings:
            if name not in known:
                hint = f"use {_FLAG_FOR[name]}" if name in _FLAG_FOR else f"try {', '.join(known)}"
                raise ValueError(f"--set knows no {name!r} for --method {self.method}: {hint}")
        return model.set_params(**self.settings)

    def flags(self, model: Model) -> dict[str, Any]:
        """By the flags' own names, so that they can be typed again."""
        flags = asdict(self) | {"out": str(self.out)}
        flags["set"], flags["id"] = flags.pop("settings"), flags.pop("id_column")
        del flags["resume"], flags["tensorboard"]  # they change no result
        in_use = model.get_params()  # --set may have changed these
        return flags | {
            name: in_use.get(name, flags[name]) for name in ("recipe", "time_limit", "device")
        }
