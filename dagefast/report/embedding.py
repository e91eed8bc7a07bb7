"""A two-dimensional embedding of the rows, for the report's map.

It is a small version of UMAP (McInnes, Healy and Melville, 2018) with a = b = 1 and unweighted
edges: from a start by PCA, nearest neighbours attract and random pairs repel.
"""

import numpy as np
import torch

from dagefast.encode.statistics import principal_components
from dagefast.matrix import Matrix
from dagefast.ops.kernels.knn import knn

_N_NEIGHBOURS = 8
_N_NEGATIVE_SAMPLES = 8
_N_STEPS = 200


def embed_in_plane(rows: Matrix) -> np.ndarray:
    """Return a point for each row, (n, 2). The same rows always give the same points."""
    rows = rows.to(torch.device("cpu"))
    n = len(rows)
    rng = np.random.default_rng(0)
    means, directions, _ = principal_components(rows, 2, seed=0)
    start = (rows.tensor() @ directions - means @ directions).numpy()
    start = np.pad(start, ((0, 0), (0, 2 - start.shape[1])))
    # A point is a complex number, so that no array needs an axis for the coordinates.
    points = 4 * (start @ [1, 1j]) / (start.std() or 1) + rng.normal(0, 0.01, (n, 2)) @ [1, 1j]
    k = min(_N_NEIGHBOURS, n - 1)
    neighbours = knn(rows.parts, [], torch.ones(rows.n_features), k)[0].numpy()
    for learning_rate in np.linspace(0.7, 0, _N_STEPS):
        offsets = points[neighbours] - points[:, None]
        attraction = offsets / (1 + np.abs(offsets) ** 2) / 2
        offsets = points[:, None] - points[rng.integers(n, size=(n, _N_NEGATIVE_SAMPLES))]
        squared = np.abs(offsets) ** 2
        repulsion = 2 * offsets / (0.1 + squared) / (1 + squared)
        forces = attraction.sum(axis=1) + repulsion.sum(axis=1)
        np.subtract.at(forces, neighbours.ravel(), attraction.ravel())
        points += learning_rate * forces / np.maximum(1, np.abs(forces) / 2)
    return np.stack([points.real, points.imag], axis=1)
