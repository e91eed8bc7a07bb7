"""The operators, which take plain tensors and leave the checks of user input to their callers.

A module holds one operator, and any that its gradient needs. It registers the twin, which is the
reference implementation in plain PyTorch; the shape rule; and the gradient, if there is one.
`random` only serves the twins.

docs/reference/operators.md lists the operators, and docs/contributing/add-a-kernel.md adds one.
"""

# Importing a module registers its operators.
from dagefast.ops.kernels import (  # noqa: F401
    anchor_graph,
    balancing_factors,
    convolve,
    dense_product,
    edge_distances,
    fixed_point,
    graph_checksum,
    grow_trees,
    knn,
    knn_graph,
    laplacian_kernel,
    mixture_em,
    mlp,
    normalize_graph,
    power_iterations,
    refine_neighbours,
    sample_contexts,
    sparse_product,
    stacking_weights,
    tree_leaves,
    update_teacher,
)
