"""The arguments of a training run, and the estimator that they ask for."""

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
from dagefast.pglearn.estimator import PGLearn
from dagefast.utils.system import launched_ranks
from dagefast.utils.validation import require_choice


@dataclass(frozen=True)
class Method:
    """A value of --method."""

    estimator: type[SemiSupervisedClassifier]
    progress_title: str

    def takes(self, name: str) -> bool:
        """Return whether the estimator's constructor or its `fit` has this argument."""
        return name in self.estimator().get_params() or has_fit_parameter(self.estimator, name)


METHODS = {
    "auto": Method(AutoLabeler, "Learning"),
    "pglearn": Method(PGLearn, "Learning"),
    "dage": Method(DAGE, "Training"),
}
DEFAULT_METHOD = "auto"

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


@dataclass(frozen=True)
class TrainConfig:
    """The arguments of `dagefast train`. Each field stands for the flag of its name."""

    data: str  # a path, or the name of a public data set
    out: Path
    read: ReadOptions = field(default_factory=ReadOptions)
    edges: Path | None = None
    n_labels: int | None = None
    method: str = DEFAULT_METHOD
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


def make_estimator(config: TrainConfig) -> SemiSupervisedClassifier:
    """Return the unfitted estimator, or raise InputError for a flag that its method lacks."""
    method = METHODS[require_choice(config.method, "method", tuple(METHODS))]
    is_distributed = launched_ranks()[1] > 1
    _check_flags(config, method, is_distributed)
    model = method.estimator()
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


def require_probabilities(is_calibrated: bool) -> None:
    """Refuse --min-confidence for a method whose scores only rank the rows."""
    if not is_calibrated:
        raise InputError(
            f"--min-confidence needs --method {DEFAULT_METHOD}: the others' confidences only rank "
            "the rows, and are no probabilities"
        )


def _check_flags(config: TrainConfig, method: Method, is_distributed: bool) -> None:
    def require(argument: str, subject: str, reason: str = "") -> None:
        if not method.takes(argument):
            names = [name for name, other in METHODS.items() if other.takes(argument)]
            raise InputError(f"{subject} --method {' or '.join(names)}{reason}")

    if config.read.group is not None:
        require("groups", "--group belongs to")
    if config.min_recall is not None and config.positive is None:
        raise InputError("--min-recall needs --positive, the class whose rows are to be found")
    if config.positive is not None:
        require("positive", "--positive belongs to")
    if config.min_confidence:
        require_probabilities(config.method == DEFAULT_METHOD)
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
