"""The arguments of a training run, and the estimator that they ask for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sklearn.utils.validation import has_fit_parameter

from dagefast.auto.estimator import AutoLabeler
from dagefast.base import SemiSupervisedClassifier
from dagefast.dage.estimator import DAGE
from dagefast.exceptions import InputError
from dagefast.io import run_folder
from dagefast.io.formats import files_of
from dagefast.io.options import ReadOptions
from dagefast.io.reading import read_classes
from dagefast.jobs.outputs import require_probabilities
from dagefast.pglearn.estimator import PGLearn
from dagefast.utils import launched_ranks
from dagefast.utils.validation import require_choice

METHODS: dict[str, type[SemiSupervisedClassifier]] = {
    "auto": AutoLabeler,
    "pglearn": PGLearn,
    "dage": DAGE,
}

# The estimators' arguments that --set does not take, and what to use for them.
_SET_ELSEWHERE = {
    "random_state": "--seed",
    "unlabeled": "--unlabeled",
    "checkpoint": "--out",
    "resume": "--resume",
    "log_dir": "--tensorboard",
    "backbone": "Python",
    "estimators": "Python",
    "embed": "--embed",
    "classes": "--classes",
    "positive": "--positive",
    "min_recall": "--min-recall",
    "distributed": "torchrun",
}
# The fields that run.json leaves out: flags that change no result, and what is no flag.
_UNRECORDED = "scheduler", "resume", "tensorboard", "read", "file", "as_released"


@dataclass(frozen=True)
class TrainConfig:
    """The arguments of `dagefast train`. Each field stands for the flag of its name."""

    data: str  # a path, or the name of a public data set
    out: Path
    read: ReadOptions = field(default_factory=ReadOptions)
    edges: Path | None = None
    n_labels: int | None = None
    method: str = "auto"
    recipe: str = "default"
    settings: Mapping[str, Any] = field(default_factory=dict)  # --set
    embed: str | None = None
    seed: int = 0
    time_limit: float | None = None
    device: str = "auto"
    scheduler: str | None = None
    resume: bool = False
    tensorboard: bool = False
    min_confidence: float = 0.0
    runners_up: int = 0
    positive: str | None = None
    min_recall: float | None = None

    @property
    def input_paths(self) -> list[Path]:
        """The files that the run reads, and so must not overwrite."""
        return [
            *files_of(Path(self.data)),
            *self.read.labels,
            *filter(None, [self.edges, self.read.classes]),
        ]

    @property
    def needs_no_labels(self) -> bool:
        """Whether the data may lack a label column, since names or guesses can stand in for it.

        Beside guesses, a --label that names no column is more likely a typing error.
        """
        read = self.read
        return bool((read.classes and self.embed) or (read.weak_label and read.label is None))

    def as_flags(self) -> dict[str, Any]:
        """Return the flags by their names on the command line, as JSON values."""
        fields = vars(self) | vars(self.read) | vars(self.read.file)
        flags = {name: value for name, value in fields.items() if name not in _UNRECORDED}
        flags["set"] = dict(flags.pop("settings"))
        flags["id"] = flags.pop("id_column")
        flags["kind"] = [f"{name}={kind}" for name, kind in flags.pop("kinds").items()]
        return json.loads(json.dumps(flags, default=str))


def make_estimator(config: TrainConfig) -> SemiSupervisedClassifier:
    """Return the unfitted estimator, or raise InputError for a flag that its method lacks."""
    model = METHODS[require_choice(config.method, "method", tuple(METHODS))]()
    is_distributed = launched_ranks()[1] > 1
    _check_flags(config, is_distributed)
    accepted = model.get_params()
    settable = [name for name in accepted if name not in _SET_ELSEWHERE]
    if unknown := [name for name in config.settings if name not in settable]:
        name = unknown[0]
        flag = _SET_ELSEWHERE.get(name)
        hint = f"use {flag}" if flag else f"try {', '.join(settable)}"
        raise InputError(f"--set knows no {name!r} for --method {config.method}: {hint}")
    from_flags = {
        "recipe": config.recipe,
        "embed": config.embed,
        "classes": read_classes(config.read.classes) or None if config.read.classes else None,
        "positive": config.positive,
        "min_recall": config.min_recall,
        "time_limit": config.time_limit,
        "device": config.device,
        "random_state": config.seed,
        "unlabeled": None,  # the readers have emptied the unlabeled cells, so no marker is left
        "distributed": is_distributed,
        "checkpoint": config.out / run_folder.CHECKPOINT,
        "resume": config.resume,
        "log_dir": config.out / run_folder.LOGS if config.tensorboard else None,
    }
    model.set_params(**{name: value for name, value in from_flags.items() if name in accepted})
    return model.set_params(**config.settings)


def _takes(method: str, argument: str) -> bool:
    """Return whether the constructor or the `fit` of the method's estimator has this argument."""
    estimator = METHODS[method]
    return argument in estimator().get_params() or has_fit_parameter(estimator, argument)


def _check_flags(config: TrainConfig, is_distributed: bool) -> None:
    def require(argument: str, subject: str, reason: str = "") -> None:
        if not _takes(config.method, argument):
            names = [name for name in METHODS if _takes(name, argument)]
            raise InputError(f"{subject} --method {' or '.join(names)}{reason}")

    if config.read.group is not None:
        require("groups", "--group belongs to")
    if config.read.weak_label:
        require("weak_labels", "--weak-label belongs to")
    if config.min_recall is not None and config.positive is None:
        raise InputError("--min-recall needs --positive, the class whose rows are to be found")
    if config.positive is not None:
        require("positive", "--positive belongs to")
    if config.min_confidence:
        require_probabilities(config.method == "auto")
    if config.recipe != "default":
        require("recipe", f"--recipe {config.recipe} needs")
    if config.edges:
        require("graph", "--edges belongs to", ": PG-Learn learns its graph")
    if config.scheduler:
        require("scheduler", "--scheduler belongs to", ": DAGE uses torchrun")
    if is_distributed:
        require("distributed", "torchrun belongs to", ": the others use --scheduler")
    if config.resume or config.tensorboard:
        require("checkpoint", "--resume and --tensorboard belong to")
