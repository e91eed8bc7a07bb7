"""For a graph that comes with the rows: linear models on features smoothed over it.

The features are averaged by personalised PageRank (Gasteiger, Bojchevski and Günnemann, 2019) once,
before any label is seen, as in simple graph convolution (Wu et al., 2019). No network is trained.
Where linked rows differ, an average blurs the classes, so other models take a row's own features
beside its neighbours' and their neighbours' (Zhu et al., 2020).
"""

import torch
from torch import Tensor

from dagefast.auto.learners.mixture import CentredFeatures, fit_mixture
from dagefast.auto.learners.supervised import fit_logistic
from dagefast.auto.problem import Problem, Round, learner
from dagefast.auto.stacking import Scores
from dagefast.encode.inputs import as_matrix
from dagefast.graph.adjacency import SelfLoopGraph
from dagefast.graph.propagation import (
    scores_to_proba,
    spread_in_folds,
)
from dagefast.model.predictors import (
    GIVEN_GRAPH_MU,
    GivenGraphPredictor,
    GraphSmoother,
    by_hop,
)

_DEGREE_SCALE = 0.5  # beside the 1 of each hop's features


@learner(
    applies=lambda problem: problem.inputs.graph is not None, round=Round.LAST, reaches_all=True
)
def linear_models(problem: Problem) -> list[Scores]:
    """Fit logistic regression and the mixture to both sets of features, and spread the labels."""
    validation, recipe, memo = problem.validation, problem.recipe, problem.prepared.memo
    if "given graph" not in memo:
        memo["given graph"] = _smooth(problem)
    graph, smoothed = memo["given graph"]
    # After a sample, the features alone also have the weight of the graph of all rows.
    of_features = 1 + recipe.all_rows_prior * problem.is_sampled
    priors = (of_features * prior for prior in recipe.given_graph_priors)
    title, found = "models on the given graph", []
    for smoother, x in smoothed.items():
        logistic = fit_logistic(x, "whitened", validation, recipe.given_graph_penalty, recipe)
        features, rounds = CentredFeatures.fit(x), recipe.refined_mixture_rounds
        for proba, linear in (logistic, fit_mixture(problem, features, logistic[0], rounds)):
            predictor = GivenGraphPredictor(smoother, linear)
            found.append(problem.scores(title, proba, predictor, next(priors)))

    strengths = 1 / graph.sqrt_degrees[validation.labeled.indices, 0]
    spread = spread_in_folds(graph.p, validation, strengths, GIVEN_GRAPH_MU)
    proba = scores_to_proba(spread.div_(validation.counts[..., None].clamp(min=1)))
    return [*found, problem.scores(title, proba, None, next(priors))]


def _smooth(problem: Problem) -> tuple[SelfLoopGraph, dict[GraphSmoother, Tensor]]:
    """Return the normalised graph, and all rows' features by each smoother."""
    prepared, nodes = problem.prepared, problem.prepared.nodes
    graph = SelfLoopGraph.build(problem.inputs.edges, problem.priors.device)
    if problem.is_sampled:
        assert problem.data is not None
        x = as_matrix(problem.data.x)
        features = prepared.transformer.whitened_features(nodes.standardizer, x)
    else:
        features = prepared.features["whitened"][nodes.sample_nodes]
    centre = features.mean(0)
    parts = by_hop(features - centre, graph)
    deviations = torch.stack([part.var(0, correction=0).sum().sqrt() for part in parts])
    scales = centre.new_tensor([1, 1, 1, _DEGREE_SCALE]) / deviations
    scales = scales.where(deviations > 1e-3 * deviations[0], 0).nan_to_num(0, 0)
    averaging, hopping = GraphSmoother(centre, None), GraphSmoother(centre, scales)
    return graph, {averaging: averaging(features, graph), hopping: hopping.joined(parts)}
