"""Opens a model file. Only the modules of the estimator that it holds are imported."""

import copy
import math
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import nn

from dagefast.base import SemiSupervisedClassifier
from dagefast.classifier import Classifier
from dagefast.core.context import count_workers, isolated_torch
from dagefast.encode.encoder import Encoded
from dagefast.exceptions import InputError
from dagefast.io.run_folder import find_model
from dagefast.model.checks import check_sizes, encoded_shape
from dagefast.store import objects

if TYPE_CHECKING:
    from dagefast.auto.estimator import AutoLabeler
    from dagefast.auto.student import Student
    from dagefast.dage.estimator import DAGE
    from dagefast.pglearn.estimator import PGLearn

_MAX_TRIAL_PIXELS = 2**20  # a larger image is not worth a pass through the network at each load


def load(
    path: str | os.PathLike[str], backbone: nn.Module | None = None, *, embed: Any = None
) -> "AutoLabeler | PGLearn | DAGE | Student":
    """Load the fitted estimator that `save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like
        A model file, or the folder of a run.
    backbone : torch.nn.Module, optional
        For a `DAGE` that was fitted with a backbone: a module of the same architecture. The saved
        weights go into a copy of it.
    embed : str or path-like, optional
        Where the pretrained encoder is now, if it was a folder and has moved.

    Returns
    -------
    AutoLabeler, PGLearn, DAGE or Student
        The estimator, on the CPU.

    Raises
    ------
    InputError
        If the file is cut short, altered, or from a newer dagefast, or if the model has no use for
        `backbone` or `embed`.
    """
    with isolated_torch(count_workers(None), torch_threads=1):  # as in a fit, for the same views
        model = objects.read_model(find_model(Path(path)), {"backbone": backbone}, check_sizes)
    if not isinstance(model, Classifier):
        raise InputError(f"{path} is damaged: it holds no estimator")
    if backbone is not None and "backbone" not in model.get_params(deep=False):
        raise InputError(f"{path} holds a {type(model).__name__}, which takes no backbone")
    with objects.blaming(Path(path)):
        _try_prediction(model)
        if isinstance(model, SemiSupervisedClassifier):
            model.describe()  # which reads every diagnostic
    if embed is not None:
        if model.encoder_.embedder is None:
            raise InputError(f"the model in {path} uses no pretrained encoder")
        embedder = replace(model.encoder_.embedder, name=os.fspath(embed))
        model.encoder_ = replace(model.encoder_, embedder=embedder)
    return cast("AutoLabeler | PGLearn | DAGE | Student", model)


def load_with_rows(path: Path) -> SemiSupervisedClassifier:
    """Load a model for a command that is about the rows of its fit."""
    if not isinstance(model := load(path), SemiSupervisedClassifier):
        raise InputError(f"{path} holds a student, which knows no rows: name the run's folder")
    return model


def _try_prediction(model: Classifier) -> None:
    """Label one blank row, which takes every tensor that a prediction does, and so its shape."""
    shape = encoded_shape(model.encoder_)
    if len(shape) > 1 and math.prod(shape) > _MAX_TRIAL_PIXELS:
        return
    x = torch.zeros(1, *shape, dtype=torch.uint8) if len(shape) > 1 else np.zeros((1, *shape))
    trial = copy.copy(model)
    trial.n_jobs, trial.device = 1, "cpu"
    with suppress(ImportError), warnings.catch_warnings(action="ignore"):  # of a missing extra
        proba = trial.predict_details(Encoded(model.encoder_, x)).proba
        if proba.shape != (1, len(model.classes_)):
            raise ValueError("its classes and its probabilities do not agree")
