"""The base learners, and their one list.

A new one is a function from a `Problem` to its `Scores`, and a line below. A model file holds its
members' titles and predictors, so this list may change freely.
"""

from dagefast.auto.learners import (
    all_rows,
    given_graph,
    graphs,
    learned_graph,
    mixture,
    network,
    supervised,
    trees,
    user,
)

# Within a round they start in this order: the slowest first, so that no thread is left waiting.
LEARNERS = (
    trees.tree_neighbours,
    trees.random_forest,
    trees.bagged_trees,
    learned_graph.start,
    supervised.quadratic_discriminant,
    graphs.spreading,
    graphs.poisson_shaped,
    graphs.poisson_whitened,
    supervised.logistic,
    supervised.relevance_kernel,
    graphs.class_names,
    mixture.from_labels,
    mixture.from_consensus,
    graphs.smoothed_consensus,
    learned_graph.search,
    all_rows.spreading,
    given_graph.linear_models,
    network.dage,
    user.estimators,
)
