"""The leading principal components, of dense rows or of sparse ones."""

import numpy as np
import torch
from torch import Tensor

from dagefast.ops._rows import Rows


def principal_components(rows: Rows, rank: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """The columns' means (d,), the directions (d, at most rank), and their singular values."""
    n, d = len(rows), rows.width
    x, means = rows.tensor(), rows.column_sums() / n
    rng = np.random.default_rng(seed)
    loadings = torch.from_numpy(rng.standard_normal((d, min(rank + 8, d, n)))).to(means)
    for _ in range(3):  # subspace iteration, centring on the fly so that x stays sparse
        basis = torch.linalg.qr(x @ loadings - means @ loadings).Q
        loadings = x.t() @ basis - means[:, None] * basis.sum(0)
    directions, sizes, _ = torch.linalg.svd(loadings, full_matrices=False)
    return means, directions[:, :rank], sizes[:rank]
