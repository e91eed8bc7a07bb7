"""A stage for a user's own scikit-learn classifiers, which learn from the labeled rows alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.base import clone
from torch import Tensor

from dagefast.auto.recipe import Recipe
from dagefast.auto.stacking import LogitScaler, ScaledLogits, StackedLogits, stack_onto
from dagefast.core.labeled import CrossValidation
from dagefast.encode.scaling import Standardizer
from dagefast.exceptions import InputError
from dagefast.store.schema import pickled

_BLOCK_VALUES = 2**24  # of the rows that a classifier is given at once


def check_estimators(estimators: Any) -> dict[str, Any]:
    """Return the classifiers by their names, if all can join the stack."""
    if estimators is None:
        return {}
    if not isinstance(estimators, Mapping) or not all(isinstance(key, str) for key in estimators):
        raise InputError('estimators must map names to classifiers, as in {"trees": classifier}')
    for name, estimator in estimators.items():
        if isinstance(estimator, type):
            raise InputError(f"the estimator {name!r} is a class: pass {estimator.__name__}()")
        if lacking := [
            m for m in ("get_params", "fit", "predict_proba") if not hasattr(estimator, m)
        ]:
            raise InputError(
                f"the estimator {name!r} has no {lacking[0]}, which stacking needs (a classifier "
                "without probabilities gets them from sklearn.calibration.CalibratedClassifierCV)"
            )
    return dict(estimators)


@pickled("UserModel")
@dataclass(frozen=True)
class UserModel:
    """One fitted classifier. It knows the classes by their codes."""

    name: str
    classifier: Any
    n_classes: int

    @classmethod
    def fit(
        cls, name: str, template: Any, rows: Any, classes: np.ndarray, c: int, seed: int
    ) -> "UserModel":
        """Fit a copy, with the fit's seed wherever the user has set none."""
        with _naming(name):
            model = clone(template)
            settings = model.get_params().items()
            unset = [
                key for key, value in settings if key.endswith("random_state") and value is None
            ]
            if unset:
                model.set_params(**dict.fromkeys(unset, seed % 2**31))
            model.fit(rows, classes)
        return cls(name, model, c)

    def predict_proba(self, x: Any, standardizer: Standardizer) -> Tensor:
        """Return the probabilities of encoded rows, (n, c) float32."""
        width = (
            x.nnz // max(x.shape[0], 1) + 1
            if standardizer.sparse and sp.issparse(x)
            else x.shape[1]
        )
        step = max(1, _BLOCK_VALUES // width)
        proba = np.zeros((x.shape[0], self.n_classes), np.float32)
        with _naming(self.name):
            known = np.asarray(self.classifier.classes_, dtype=int)
            for start in range(0, len(proba), step):
                rows = filled(x[start : start + step], standardizer)
                proba[start : start + step, known] = self.classifier.predict_proba(rows)
        if not (np.isfinite(proba) & (proba >= 0)).all():
            raise InputError(f"the estimator {self.name!r} gave NaN or negative probabilities")
        return torch.from_numpy(proba)


def filled(x: Any, standardizer: Standardizer) -> Any:
    """Return encoded rows in their own units, with a column's median for a missing value."""
    if standardizer.sparse:
        rows = sp.csr_matrix(x, dtype=np.float64, copy=True)  # the type that most libraries take
        rows.data = np.where(np.isnan(rows.data), standardizer.centre[rows.indices], rows.data)
        return rows
    dense = np.asarray(x.toarray() if sp.issparse(x) else x, dtype=np.float64)
    return np.where(np.isnan(dense), standardizer.centre, dense)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError):
            raise
        raise InputError(f"the estimator {name!r} failed: {error}") from error


@pickled("UserModels")
@dataclass(frozen=True)
class UserStage:
    """The user's classifiers, and their weights beside the ensemble so far."""

    models: list[tuple[UserModel, LogitScaler]]
    weights: Tensor  # of the earlier logits, and of each model's
    fractions: dict[str, float]  # each model's part of the weight

    @classmethod
    def fit(
        cls,
        estimators: dict[str, Any],
        x: Any,
        standardizer: Standardizer,
        validation: CrossValidation,
        earlier: StackedLogits,
        recipe: Recipe,
        seed: int,
    ) -> "tuple[UserStage, StackedLogits]":
        """Fit each on all labels and without each fold, and return the combined logits too.

        The labels of `validation` are on the encoded rows x.
        """
        labeled, c = validation.labeled, validation.labeled.n_classes
        rows, classes = labeled.indices.cpu().numpy(), labeled.classes.cpu().numpy()
        trains, fit_of_label = (
            validation.trains.cpu().numpy(),
            validation.fit_of_label.cpu().numpy(),
        )
        device, models, members = labeled.indices.device, [], []
        for name, template in estimators.items():
            oof_proba = torch.zeros(len(rows), c)
            for fit in reversed(range(len(validation))):  # the fit on all labels comes last
                own = filled(x[rows[trains[fit]]], standardizer)
                model = UserModel.fit(name, template, own, classes[trains[fit]], c, seed)
                if fit:
                    tested = np.flatnonzero(fit_of_label == fit)
                    oof_proba[tested] = model.predict_proba(x[rows[tested]], standardizer)
            proba = model.predict_proba(x, standardizer).T.to(device)
            factors = proba.new_ones(len(validation), c, 1)
            members.append(
                ScaledLogits.from_factors(proba, oof_proba.to(device), factors, validation)
            )
            models.append((model, members[-1].scaler))

        own_prior, each_prior = recipe.user_prior
        prior = [own_prior, *[each_prior / len(members) ** 0.5] * len(members)]
        factors, parts, combined = stack_onto(
            earlier, members, validation, prior, recipe.prior_strength
        )
        return cls(
            models, factors, dict(zip(estimators, parts[1:].tolist(), strict=True))
        ), combined

    def combine(self, logits: Tensor, x: Any, standardizer: Standardizer) -> Tensor:
        """Add this stage to the earlier logits of new, encoded rows."""
        logits = self.weights[0] * logits
        for weight, (model, scaler) in zip(self.weights[1:], self.models, strict=True):
            logits = logits + weight * scaler(
                model.predict_proba(x, standardizer).to(logits.device)
            )
        return logits
