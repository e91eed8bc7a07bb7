"""dagefast's kernels, for NumPy arrays, SciPy sparse matrices and torch tensors.

Each private module here holds one operation: its plain PyTorch twin, its native call, and its
shape and gradient rules, registered together as ``torch.ops.dagefast.<name>``. The functions
below add input checks and conversions. See docs/operators.md.
"""

from dagefast.ops._knn import knn
from dagefast.ops._propagate import propagate

__all__ = ["knn", "propagate"]
