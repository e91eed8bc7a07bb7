"""Learning from labels of one class alone: the two-step method of Liu, Lee, Yu and Li (2002).

Random unlabeled rows stand in for the other class. Those that look positive when they are held out
are then dropped, and the rest serve as its labels. No accuracy can be estimated from them.
"""

from dataclasses import replace

import numpy as np
import torch

from dagefast.auto import pipeline
from dagefast.auto.state import FitState
from dagefast.core.context import FitContext
from dagefast.core.labels import UNLABELED, Labels
from dagefast.exceptions import InputError

_STREAM = 3  # with the fit's seed, it seeds the rows that stand in
_MIN_ROWS, _MAX_ROWS, _ROWS_PER_LABEL = 150, 1000, 4  # and at most half of the unlabeled ones
_SPY_QUANTILE = 0.2  # of the held-out positives' scores, above which a row is dropped
_MAX_SHARE = 0.7  # of the positive class


def with_other_class(labels: Labels) -> Labels:
    """Add a class for all else: "not" and the name, or for a number 0 (1, if the class is 0)."""
    (name,) = labels.classes.tolist()
    classes = np.sort(
        np.array([name, f"not {name}" if isinstance(name, str) else type(name)(not name)])
    )
    code = classes.tolist().index(name)
    return Labels(classes, np.where(labels.codes == UNLABELED, UNLABELED, code))


def fit(task: pipeline.Task, state: FitState, context: FitContext) -> pipeline.Fit:
    """Fit a task whose labels are all of its positive class, which is one of two."""
    assert task.positive is not None
    given, other = task.labeled_rows.indices.cpu().numpy(), 1 - task.positive
    unlabeled = np.setdiff1d(np.arange(task.n_rows), [*given, *state.unreadable_rows])
    if len(unlabeled) < 2:
        raise InputError("with labels of one class alone, most rows must be left without a label")
    count = min(np.clip(_ROWS_PER_LABEL * len(given), _MIN_ROWS, _MAX_ROWS), len(unlabeled) // 2)
    rows = np.random.default_rng([state.seed, _STREAM]).permutation(unlabeled)[:count]

    first = replace(task, network=None, given_priors=None, positive=None, min_recall=None)
    first = first.assuming(rows, np.full_like(rows, other), state, are_held_out=True)
    fitted = pipeline.fit(first, replace(state, learned=None), context.portion(0, 0.4))
    oof_logits = fitted.result.logits.oof_logits.cpu()
    scores = torch.zeros(task.n_rows)
    scores[first.labeled_rows.indices.cpu()] = oof_logits[:, task.positive] - oof_logits[:, other]
    own, others = scores[given].numpy(), scores[rows].numpy()

    # Half of the hidden positives score above the labeled ones' median, and few other rows do.
    share = min((2 * np.sum(others > np.median(own)) + 1) / (count + 2), _MAX_SHARE)
    if len(given) == 1:  # which cannot be held out
        share = 1 / (count + 2) ** 0.5
    n_dropped = min(np.sum(others > np.quantile(own, _SPY_QUANTILE)), round(1.3 * share * count))
    rows = rows[np.argsort(others, kind="stable")[: max(count - n_dropped, 1)]]
    if task.given_priors is None:
        task = replace(task, given_priors=np.where(np.arange(2) == other, 1 - share, share))
    second = task.assuming(rows, np.full_like(rows, other), state, are_held_out=True)
    return pipeline.fit(second, replace(fitted.state, learned=None), context.portion(0.4, 1))
