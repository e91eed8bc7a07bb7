"""The base learners of the ensemble, and their one registry.

A new candidate is a function from `TrainingData` to a `CandidateFit`, and a line below. A model
file holds its candidates' titles and predictors, so this list may change freely.
"""

from functools import partial

from dagefast.auto.candidates import graph, mixture, quadratic, refined, supervised, trees
from dagefast.auto.candidates.protocol import Candidate

CANDIDATES = (
    Candidate("learned", "the learned graph", None, graph_view="learned"),
    Candidate(
        "spreading shaped",
        "spreading over rows $shaped",
        partial(graph.spreading, view="shaped"),
        graph_view="shaped",
    ),
    Candidate(
        "poisson shaped",
        "Poisson learning over rows $shaped",
        partial(graph.poisson, view="shaped"),
        graph_view="shaped",
    ),
    Candidate(
        "poisson whitened",
        "Poisson learning over whitened rows",
        partial(graph.poisson, view="whitened"),
        graph_view="whitened",
    ),
    Candidate("logistic", "logistic regression", supervised.logistic, supervised=True),
    Candidate("kernel", "kernel regression", supervised.kernel_ridge, supervised=True),
    Candidate(
        "relevant",
        "kernel regression on the telling columns",
        supervised.relevance_kernel_ridge,
        supervised=True,
    ),
    Candidate("forest", "a random forest", trees.random_forest, supervised=True, for_tables=True),
    Candidate(
        "tree neighbours", "rows that share leaves of trees", trees.tree_neighbours, for_tables=True
    ),
    Candidate(
        "quadratic",
        "quadratic discriminant analysis",
        quadratic.quadratic_discriminant,
        supervised=True,
        for_tables=True,
    ),
    Candidate("names", "the classes' names", graph.class_names, needs_names=True),
    Candidate("mixture", "a Gaussian mixture", mixture.from_labels),
    Candidate(
        "refined mixture",
        "a Gaussian mixture that starts from the graphs",
        refined.mixture_from_consensus,
    ),
    Candidate(
        "refined graph",
        "the graphs' labels, sharpened and smoothed",
        refined.smoothed_consensus,
    ),
)
