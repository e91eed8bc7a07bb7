"""Nearest neighbours, label spreading and anchor graphs, on native CPU and CUDA kernels.

The functions take the arrays and sparse matrices of NumPy, SciPy, torch and CuPy, and return the
kind of array that they were given. They check and convert their arguments, and then call the
operators of ``dagefast.ops.kernels``. Importing this package registers all of those operators as
``torch.ops.dagefast.<name>``.
"""

from dagefast.ops import kernels as kernels
from dagefast.ops.public import anchor_graph, farthest_anchors, knn, nearest_anchors, propagate

__all__ = ["anchor_graph", "farthest_anchors", "knn", "nearest_anchors", "propagate"]
