"""Which labels are held out together."""

import numpy as np
import torch
from torch import Tensor

from dagefast.pglearn.holdout import Seeds, rank_in_class

FOLDS = 4


def deal_folds(seeds: Seeds, groups: np.ndarray | None, seed: int) -> Tensor:
    """A fold for each label, or -1 where holding it out would leave a class with none.

    Without `groups`, a code for each label, each class is dealt evenly.
    """
    rng, classes = np.random.default_rng([seed, 1]), seeds.classes
    if groups is None:
        return ((rank_in_class(classes, rng) + classes) % FOLDS).where(
            seeds.counts[classes] > 1, -1
        )
    codes, groups = classes.cpu().numpy(), np.unique(groups, return_inverse=True)[1]
    sizes = np.zeros((groups.max() + 1, seeds.n_classes))
    np.add.at(sizes, (groups, codes), 1)
    dealt, totals = np.zeros((FOLDS, seeds.n_classes)), sizes.sum(axis=0)
    fold_of_group = np.full(len(sizes), -1)
    for group in rng.permutation(len(sizes)):  # to the fold that has least of its classes
        fold = np.argmin(dealt @ (sizes[group] / totals) + 1e-9 * dealt.sum(axis=1))
        if (dealt[fold] + sizes[group] < totals).all():
            dealt[fold] += sizes[group]
            fold_of_group[group] = fold
    return torch.from_numpy(fold_of_group[groups]).to(classes.device)
