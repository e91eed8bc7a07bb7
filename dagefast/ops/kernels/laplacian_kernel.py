"""The Laplacian kernel, exp(-distance), between all pairs of rows."""

import torch
from torch import Tensor

from dagefast.ops.dispatch import register


def laplacian_kernel_twin(x: Tensor, y: Tensor) -> Tensor:
    """Expand the squared distances into a product, whose cancellation float64 covers."""
    distances = torch.cdist(x.double(), y.double(), compute_mode="use_mm_for_euclid_dist")
    return distances.neg_().exp_().float()


# x: (m, d) and y: (n, d), float32. Returns (m, n). The CPU is quickest with many rows in y.
laplacian_kernel = register(
    "laplacian_kernel(Tensor x, Tensor y) -> Tensor",
    twin=laplacian_kernel_twin,
    fake=lambda x, y: x.new_empty(x.shape[0], y.shape[0]),
    has_gpu_kernel=False,
)
