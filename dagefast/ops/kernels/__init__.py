"""The operators, which take plain tensors and leave the checks of user input to their callers.

A module holds one operator, and any that its gradient needs. It registers four things under the
operator's name: the twin, which is the reference implementation in plain PyTorch; the call of the
native kernel; the shape rule; and the gradient, if there is one. Two modules register nothing:
`knn_index` keeps packed rows for `knn` on a GPU, and `random` serves the twins.

docs/reference/operators.md lists the operators, and docs/contributing/add-a-kernel.md adds one.
"""

# Importing a module registers its operators.
from dagefast.ops.kernels import (  # noqa: F401
    anchor_graph,
    balancing_factors,
    convolve,
    edge_distances,
    fixed_point,
    graph_checksum,
    knn,
    knn_graph,
    normalize_graph,
    power_iterations,
    sample_contexts,
    sparse_product,
    update_teacher,
)
