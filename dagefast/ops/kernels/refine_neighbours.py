"""Each row's nearest among some candidates, or among their candidates too.

The second is a round of NN-descent (Dong, Charikar and Li, 2011).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dagefast.matrix import row_blocks
from dagefast.ops.dispatch import register


def refine_neighbours_twin(
    x: Tensor, weights: Tensor, candidates: Tensor, two_hops: bool, k: int
) -> tuple[Tensor, Tensor]:
    """Sort a block's candidates by index to find the repeats, and then by distance."""
    (n, m), ids, lists = candidates.shape, torch.arange(len(x), device=x.device), []
    for span in row_blocks(n, m * (1 + m * two_hops) * x.shape[1], 2**22):
        own = candidates[span]
        if two_hops:
            own = torch.cat([own, candidates[own].where(own[..., None] >= 0, -1).flatten(1)], 1)
        own = F.pad(own, (1 + k, 0), value=-1).sort().values
        is_new = (own[:, 1:] != own[:, :-1]) & (own[:, 1:] != ids[span, None])
        own = own[:, 1:].where(is_new, -1)
        distances = ((x[own] - x[span, None]).square() @ weights).where(is_new, torch.inf)
        distances, order = distances.sort(stable=True)
        lists.append((own.gather(1, order[:, :k]), distances[:, :k]))
    return torch.cat([each[0] for each in lists]), torch.cat([each[1] for each in lists])


def _empty(
    x: Tensor, weights: Tensor, candidates: Tensor, two_hops: bool, k: int
) -> tuple[Tensor, Tensor]:
    return candidates.new_empty(x.shape[0], k), x.new_empty(x.shape[0], k)


# x: (n, d) float32. candidates: (n, m) int32, with -1 for none. Returns k distinct other rows for
# each, by (distance, index), and their squared distances. A list that is short ends in -1 and inf.
refine_neighbours = register(
    "refine_neighbours(Tensor x, Tensor weights, Tensor candidates, bool two_hops, int k)"
    " -> (Tensor, Tensor)",
    twin=refine_neighbours_twin,
    fake=_empty,
)
