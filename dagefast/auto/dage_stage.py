"""DAGE as a stage: trained on all rows after the candidates, and stacked onto their ensemble."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from sklearn.base import clone
from torch import Tensor

from dagefast.auto.recipe import Recipe
from dagefast.auto.stacking import ScaledLogits, StackedLogits, StageCombiner
from dagefast.core.context import FitContext
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet
from dagefast.core.labels import UNLABELED
from dagefast.dage.estimator import DAGE
from dagefast.dage.recipes import choose_recipe
from dagefast.encode.encoder import Encoded
from dagefast.store.schema import stored


def should_train(data: Encoded, seconds: float, recipe: Recipe) -> bool:
    """Return whether there is time, and images whose structure no other candidate can use."""
    return (
        isinstance(data.x, Tensor)
        and len(data) >= recipe.network_min_images
        and min(data.x.shape[1:3]) >= recipe.network_min_image_side
        and seconds >= recipe.network_min_seconds
    )


@dataclass(frozen=True)
class TrainedNetworks:
    """The network that is kept, and the results of those that were trained without a fold."""

    model: DAGE  # its classes are the class codes
    proba: Tensor  # (c, rows)
    fold_proba: dict[int, Tensor]  # (c, rows), by the fold that was held out

    @classmethod
    def train(
        cls,
        template: DAGE,
        data: Encoded,
        graph: Any,
        validation: CrossValidation,
        recipe: Recipe,
        context: FitContext,
    ) -> "TrainedNetworks":
        """Train without each fold, and then on all labels, in equal parts of the time.

        Where training is slow, the network trains once, without the last fold, and is kept so.
        """
        is_slow = data.x.ndim > 2 or len(data) > recipe.network_max_rows_for_folds
        fits = [len(validation) - 1] if is_slow else [*range(1, len(validation)), 0]
        fold_proba = {}
        for done, fit in enumerate(fits):
            labeled = validation.training_set(fit)
            model = _train(template, data, graph, labeled, context.turn(done, len(fits)))
            proba = torch.from_numpy(model.label_distributions_.T)
            proba = proba.to(labeled.indices.device, torch.float32).contiguous()
            if fit:
                fold_proba[validation.fold_of_fit[fit]] = proba
        return cls(model, proba, fold_proba)


def _train(
    template: DAGE, data: Encoded, graph: Any, labeled: LabeledSet, context: FitContext
) -> DAGE:
    y = labeled.indices.new_full((len(data),), UNLABELED)
    y[labeled.indices] = labeled.classes
    seconds = max(context.seconds_left, 1e-3)
    model: DAGE = clone(template).set_params(
        compare=False, time_limit=None if seconds == math.inf else seconds
    )
    if isinstance(data.x, Tensor):  # the limit may shorten this run, and does not lengthen it
        recipe = choose_recipe(model.get_params(), "images", len(data), len(labeled))
        model.set_params(steps=recipe.n_steps)
    return model.fit(data, y.cpu(), graph, progress=lambda *done: context.progress(*done[:2]))


@stored("Network", combiner="junction")
@dataclass(frozen=True)
class DAGEStage:
    """A DAGE network, and its weight."""

    model: DAGE
    combiner: StageCombiner

    title = "DAGE"

    @classmethod
    def fit(
        cls,
        networks: TrainedNetworks,
        labeled_rows: LabeledSet,
        earlier: StackedLogits,
        recipe: Recipe,
    ) -> "tuple[DAGEStage, StackedLogits]":
        """Weigh the network on the labels that one has not learned, and return the logits too."""
        is_unseen = torch.isin(earlier.folds, earlier.folds.new_tensor([*networks.fold_proba]))
        folds = earlier.folds.where(is_unseen, NO_FOLD)
        validation = CrossValidation.from_folds(labeled_rows, folds)
        held_out = [networks.fold_proba[fold] for fold in validation.fold_of_fit[1:]]
        proba = torch.stack([networks.proba, *held_out])
        own = ScaledLogits.fit(proba, validation, networks.proba.mean(1), balance=0)
        if len(held_out) == 1:
            validation = CrossValidation.from_folds(labeled_rows, _halves(is_unseen, labeled_rows))
        combiner, combined = StageCombiner.fit(
            earlier, own, validation, recipe.network_prior, recipe.prior_strength
        )
        return cls(networks.model, combiner), combined

    @property
    def fraction(self) -> float:
        """The stage's part of the weight."""
        return self.combiner.fraction

    def combine(self, logits: Tensor, data: Encoded, graph: Any) -> Tensor:
        """Add this stage to the earlier logits of new rows."""
        proba = torch.from_numpy(self.model.predict_proba(data, graph))
        return self.combiner(logits, proba.to(logits.device, torch.float32))


def _halves(is_held_out: Tensor, labeled: LabeledSet) -> Tensor:
    """Split one fold in two, so that each half is stacked by weights from the other."""
    counter = is_held_out.cumsum(0) if labeled.groups is None else labeled.groups
    return (counter % 2).where(is_held_out, NO_FOLD)
