"""Stacks a cached draw's candidates as a fit would, and scores the result."""

from collections.abc import Collection

import torch
from dagefast.auto.prior_weights import Coefficients
from dagefast.auto.recipe import DEFAULT

from bench.accuracy.cache import CachedDraw, Candidates
from dagefast.auto.stacking import cross_fit_weights
from dagefast.core.labeled import NO_FOLD
from dagefast.diagnostics.shares import class_offsets, estimate_priors


def accuracy(
    draw: CachedDraw, own: Candidates, coefficients: Coefficients, without: Collection[str] = ()
) -> float:
    """Return the percentage of the unlabeled rows that are right, `without` some candidates."""
    validation, labeled = draw.validation, draw.validation.labeled
    kept = [number for number, key in enumerate(own.keys) if key not in without]
    prior = coefficients.prior_weights(own.keys, own.data, own.labeling)[kept]
    prior *= DEFAULT.prior_weight_sum / prior.sum()
    weights, oof_logits = cross_fit_weights(
        own.oof_logits[kept], validation, prior, DEFAULT.prior_strength
    )
    logits = torch.einsum("m,mcn->nc", weights, own.logits[kept].float())
    is_tested = validation.folds != NO_FOLD
    priors, _, are_selected = estimate_priors(
        logits, oof_logits[is_tested], labeled.classes[is_tested], labeled.counts
    )
    tempers = draw.is_table and not are_selected
    offsets = class_offsets(logits, priors, len(labeled) if tempers else None)
    is_right = ((logits + offsets).argmax(1) == draw.truth).double()
    is_right[labeled.indices] = torch.nan
    return 100 * float(is_right.nanmean())
