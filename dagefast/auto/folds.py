"""Which labels are held out together."""

import numpy as np
from torch import Tensor

from dagefast.pglearn.holdout import Seeds, deal_groups, rank_in_class

FOLDS = 4


def deal_folds(seeds: Seeds, seed: int) -> Tensor:
    """A fold for each label, or -1 where holding it out would leave a class with none."""
    rng, classes = np.random.default_rng([seed, 1]), seeds.classes
    if seeds.groups is not None:
        return deal_groups(seeds, FOLDS, rng)
    return ((rank_in_class(classes, rng) + classes) % FOLDS).where(seeds.counts[classes] > 1, -1)
