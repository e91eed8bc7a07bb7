"""Each base learner on its own, against scikit-learn or a dense formula in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal, multivariate_t
from sklearn.feature_selection import f_classif
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from sklearn.semi_supervised import LabelSpreading

from dagefast import AutoLabeler, load
from dagefast.auto import learners
from dagefast.auto.graph_search import learn_graphs
from dagefast.auto.learners import graphs, learned_graph, supervised, trees
from dagefast.auto.learners import mixture as mixtures
from dagefast.auto.problem import Round, learner
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet, assign_folds
from dagefast.graph.classifier import GraphClassifier
from dagefast.graph.propagation import spread_labels
from dagefast.model.predictors import LinearPredictor, linear_scores
from dagefast.model.views import QueryViews
from dagefast.pglearn import recipes
from dagefast.pglearn.search import choose_mu
from tests.auto.problems import RECIPE, fits_of, problem_of
from tests.samples import clusters, hide_labels

BY_KEY = {
    "spreading shaped": graphs.spreading,
    "poisson shaped": graphs.poisson_shaped,
    "poisson whitened": graphs.poisson_whitened,
    "logistic": supervised.logistic,
    "relevant": supervised.relevance_kernel,
    "forest": trees.random_forest,
    "bagged": trees.bagged_trees,
    "tree neighbours": trees.tree_neighbours,
    "quadratic": supervised.quadratic_discriminant,
    "mixture": mixtures.from_labels,
    "refined mixture": mixtures.from_consensus,
    "refined graph": graphs.smoothed_consensus,
}
PRIORS = np.array([0.3, 0.3, 0.4])


@pytest.fixture(scope="module")
def data():
    """Three overlapping classes with 5, 8 and 8 labels, in columns of unequal scales."""
    x, truth = clusters([0, 1, 2], size=50, width=6, spread=0.9)
    x[:, 3:] = np.random.default_rng(1).normal(size=(150, 3)) * [1, 2, 3]
    y = hide_labels(truth, 8)
    y[np.flatnonzero(y == 0)[:3]] = -1
    labeled = LabeledSet.from_codes(torch.from_numpy(y), 3)
    folds = assign_folds(labeled, 4, np.random.default_rng(0))
    validation = CrossValidation.from_folds(labeled, folds)
    return problem_of(AutoLabeler(random_state=0).fit(x, y), validation, PRIORS)


def on_labels_of(data, fit):
    """Return the data with one fit's labels alone."""
    labeled = data.validation.training_set(fit)
    alone = CrossValidation.from_folds(labeled, torch.full_like(labeled.classes, NO_FOLD))
    return replace(data, validation=alone, cache={})


def proba_of(key, data, fit=0):
    return fits_of(BY_KEY[key], data)[0][fit].T.double().numpy()


def labels_of(data):
    return data.validation.labeled.indices.numpy(), data.validation.labeled.classes.numpy()


def normalized(scores):
    return scores / scores.sum(1, keepdims=True)


def dense_graph(data, view):
    graph = data.prepared.graphs[view]
    indptr, columns, values = (part.numpy() for part in graph.p)
    return sp.csr_array((values, columns, indptr)).toarray(), graph.degrees.double().numpy()


def solve(p, source, mu):
    return np.linalg.solve(np.eye(len(p)) - mu * p, source)


def spread(data, view):
    (p, degrees), (rows, classes) = dense_graph(data, view), labels_of(data)
    source = np.zeros((len(p), 3))
    source[rows, classes] = 1 / np.sqrt(degrees[rows] + 0.01) / np.bincount(classes)[classes]
    return solve(p, source, 0.99)


def balanced(scores, strength=0.7):
    factors = np.ones(3)
    for _ in range(200):
        factors = (PRIORS / (scores / (scores @ factors)[:, None]).mean(0)) ** strength
    return normalized(scores * factors)


def sharpened(data, scores, power):
    result, (rows, classes) = balanced((scores / scores.max(1)[:, None]) ** power), labels_of(data)
    result[rows] = np.eye(3)[classes]
    return result


def smoothed(data, scores, rounds):
    p, degrees = dense_graph(data, "shaped")
    for _ in range(rounds):
        scores = solve(p, sharpened(data, scores, 3) * np.sqrt(degrees)[:, None], 0.9)
    return normalized(scores)


def kernel_ridge(data, factors=1):
    x, (rows, classes) = (
        data.prepared.features["narrow"].double().numpy() * factors,
        labels_of(data),
    )
    distances = cdist(x, x[rows])
    kernel = np.exp(-distances / distances.mean())
    weights = len(rows) / 3 / np.bincount(classes)[classes]
    model = KernelRidge(alpha=0.05, kernel="precomputed")
    scores = model.fit(kernel[rows], np.eye(3)[classes] - 1 / 3, weights).predict(kernel)
    return softmax(2 * scores / scores.std(), axis=1)


def consensus(data):
    graphs = normalized(spread(data, "shaped")) * normalized(spread(data, "whitened"))
    return sharpened(data, graphs * np.sqrt(kernel_ridge(data)), 2)


def mixture(data, proba, rounds):
    x, (rows, classes) = data.prepared.features["whitened"].double().numpy(), labels_of(data)
    for _ in range(rounds):
        weights, covariance = np.zeros((len(x), 3)), np.cov(x.T, bias=True)
        sphere = 1e-3 * covariance.trace()
        if proba is not None:
            weights = balanced(proba)
            parts = [w.mean() * np.cov(x.T, aweights=w, bias=True) for w in weights.T]
            covariance = np.sum(parts, axis=0)
        weights[rows] = 3 * np.eye(3)[classes]
        means = [np.average(x, axis=0, weights=w) for w in weights.T]
        shrunk = (covariance + (covariance.trace() + sphere) / 6 * np.eye(6)) / 2
        logits = np.stack([multivariate_normal(mean, shrunk).logpdf(x) for mean in means], 1)
        temperature = np.diff(np.sort(logits)[:, -2:]).mean() / 3
        proba = softmax(logits / (temperature if proba is None else max(temperature, 1)), axis=1)
    return proba


def poisson(data, view):
    scores, degrees = spread(data, view), dense_graph(data, view)[1]
    mass = scores.sum(1, keepdims=True) / np.sqrt(degrees + 0.01)[:, None]
    potentials = (scores - scores.mean(1, keepdims=True)) / np.sqrt(degrees + 0.01)[:, None]
    potentials -= np.minimum(mass / mass.mean(), 1) * potentials.mean(0)
    return softmax(4 * potentials / np.linalg.norm(potentials, axis=1, keepdims=True), axis=1)


def logistic(data):
    x, (rows, classes) = data.prepared.features["narrow"].double().numpy(), labels_of(data)
    x = np.c_[(x - x.mean(0)) / np.sqrt(x.var(0).sum()), np.ones(len(x))]
    model = LogisticRegression(C=1 / 0.03, fit_intercept=False, class_weight="balanced", tol=1e-9)
    return model.fit(x[rows], classes).predict_proba(x)


def quadratic(data):
    x, (rows, classes) = data.prepared.features["whitened"].double().numpy(), labels_of(data)
    total = np.cov(x.T, bias=True)
    total += 0.05 * total.trace() / 6 * np.eye(6)
    parts = [x[rows[classes == code]] for code in range(3)]
    scatters = [(len(part) - 1) * np.cov(part.T) for part in parts]
    pooled = 0.95 * (sum(scatters) + 10 * total) / (len(rows) - 3 + 10) + 0.05 * total
    densities = [
        multivariate_t(part.mean(0), (scatter + 10 * pooled) / (len(part) + 9), df=5).pdf(x)
        for part, scatter in zip(parts, scatters, strict=True)
    ]
    return normalized(np.stack(densities, 1))


def relevance(data):
    """The adjusted correlation ratio, from the F statistic of an analysis of variance."""
    x, (rows, classes) = data.prepared.features["narrow"].double().numpy(), labels_of(data)
    f = f_classif(x[rows], classes)[0]
    return np.maximum((f - 1) / (f + (len(rows) - 3) / 2), 0.02)


# Each with the largest error of a probability that our solvers' tolerances allow.
REFERENCES = {
    "spreading shaped": (lambda data: normalized(spread(data, "shaped")), 1e-3),
    "poisson shaped": (lambda data: poisson(data, "shaped"), 5e-3),
    "poisson whitened": (lambda data: poisson(data, "whitened"), 5e-3),
    "logistic": (logistic, 0.07),  # it stops early; a test below lets it converge
    "relevant": (lambda data: kernel_ridge(data, relevance(data)), 1e-3),
    "quadratic": (quadratic, 1e-3),
    "mixture": (lambda data: mixture(data, None, 10), 1e-3),
    "refined mixture": (lambda data: mixture(data, consensus(data), 2), 1e-3),
    "refined graph": (lambda data: smoothed(data, consensus(data), 3), 1e-2),
}


# They are random, and test_trees.py has their references.
TREES = {"forest", "bagged", "tree neighbours"}
NOT_RANDOM = [key for key in BY_KEY if key not in TREES]


def test_every_learner_of_the_first_round_is_tested():
    elsewhere = {learned_graph.start, graphs.class_names}  # below, and in test_class_names.py
    first = {each for each in learners.LEARNERS if each.round is Round.FIRST}
    assert first == {*BY_KEY.values(), *elsewhere}


def test_the_consensus_equals_its_reference(data):
    np.testing.assert_allclose(graphs.consensus(data)[0].T, consensus(data), atol=1e-3)


@pytest.mark.parametrize("key", NOT_RANDOM)
def test_a_learner_equals_its_reference(data, key):
    reference, tolerance = REFERENCES[key]
    np.testing.assert_allclose(proba_of(key, data), reference(data), atol=tolerance)


@pytest.mark.parametrize("key", NOT_RANDOM)
def test_a_fit_without_a_fold_is_the_fit_on_the_other_labels(data, key):
    for fit in range(1, len(data.validation)):
        want = proba_of(key, on_labels_of(data, fit))
        # The folds share the kernel's bandwidth, which depends on where the labels lie.
        np.testing.assert_allclose(proba_of(key, data, fit), want, atol=0.03)
        assert np.abs(proba_of(key, data) - want).max() > 0.06


@pytest.mark.parametrize("key", BY_KEY)
def test_a_fit_does_not_depend_on_the_classes_that_it_holds_out(data, key):
    labeled, folds = data.validation.labeled, data.validation.folds
    other = replace(labeled, classes=labeled.classes.where(folds != 2, (labeled.classes + 1) % 3))
    changed = replace(data, validation=CrossValidation.from_folds(other, folds), cache={})
    np.testing.assert_allclose(proba_of(key, changed, 3), proba_of(key, data, 3), atol=1e-3)


def test_label_spreading_is_scikit_learns_where_the_sources_are_equal(data):
    graph, (rows, classes) = data.prepared.graphs["plain"], labels_of(data)
    p, degrees = dense_graph(data, "plain")
    weights = p * np.sqrt(np.outer(degrees, degrees))
    kept = np.concatenate([np.flatnonzero(classes == code)[:5] for code in range(3)])
    y = np.full(150, -1)
    y[rows[kept]] = classes[kept]
    peer = LabelSpreading(kernel=lambda *_: weights.copy(), alpha=0.9, max_iter=1000, tol=1e-9)
    want = peer.fit(np.zeros((150, 1)), y).label_distributions_
    equal = replace(graph, degrees=torch.ones(150))
    labeled = data.validation.labeled.take(torch.from_numpy(kept))
    got = spread_labels(equal, CrossValidation.from_folds(labeled, labeled.classes), 0.9)[
        0
    ].T.numpy()
    np.testing.assert_allclose(normalized(got), want, atol=2e-3)


def test_the_logistic_steps_converge_to_scikit_learns_optimum(data):
    recipe = replace(RECIPE, logistic_steps=2000)
    data = replace(data, settings=replace(data.settings, recipe=recipe))
    np.testing.assert_allclose(proba_of("logistic", data), logistic(data), atol=1e-4)


@pytest.mark.parametrize("learns", [False, True])
def test_the_learned_graph_is_pglearns_classifier_on_each_folds_own_graph(data, learns):
    prepared, validation = data.prepared, data.validation
    learned = learn_graphs(data, thoroughly=False) if learns else None
    proba = fits_of(learned_graph.start, replace(data, kept={"graphs": learned}))[0]
    mu = choose_mu(recipes.DEFAULT, prepared.nodes.rows, validation.labeled)
    for fit, fold in enumerate(validation.fold_of_fit):
        graph = learned.without(fold) if learns else prepared.memo["start"][1]
        labeled, tested = (
            validation.training_set(fit),
            validation.labeled.indices[~validation.trains[fit]],
        )
        want = GraphClassifier.from_graph(graph, labeled, mu, None, True).proba
        torch.testing.assert_close(proba[fit].T[tested], want[tested].float(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("thoroughly", [False, True])
def test_a_folds_graph_does_not_depend_on_its_labels(data, thoroughly):
    labeled, folds = data.validation.labeled, data.validation.folds
    other = replace(labeled, classes=labeled.classes.where(folds != 2, (labeled.classes + 1) % 3))
    first, second = (
        learn_graphs(
            replace(data, validation=CrossValidation.from_folds(each, folds)), thoroughly=thoroughly
        )
        for each in (labeled, other)
    )
    assert torch.equal(first.without(2).index.weights, second.without(2).index.weights)
    assert not torch.equal(first.without(1).index.weights, second.without(1).index.weights)


@pytest.mark.parametrize("key", BY_KEY)
def test_a_predictor_gives_the_nodes_their_own_probabilities(data, key):
    rows, features = data.prepared.transformer(data.prepared.nodes.rows)
    edges = {
        v: replace(graph.index, k=1).query(rows[v]) for v, graph in data.prepared.graphs.items()
    }
    proba, predictor = fits_of(BY_KEY[key], data)
    got = predictor(QueryViews(rows, edges, features))
    torch.testing.assert_close(got.float(), proba[0].T, atol=1e-3, rtol=0)


@learner()
def nearest_centroid(problem):
    """The example of docs/contributing/add-a-learner.md."""
    x, validation = problem.prepared.features["whitened"], problem.validation
    centroids = validation.one_hot @ x[validation.labeled.indices] / validation.counts[..., None]
    intercept = -centroids.square().sum(2, keepdim=True) / 2
    predictor = LinearPredictor("whitened", centroids[0].T.contiguous(), intercept[0, :, 0])
    proba = linear_scores(centroids, intercept, x).softmax(1)
    return [problem.scores("the nearest centroid", proba, predictor)]


def test_a_new_learner_is_one_function_and_one_line(data, monkeypatch, tmp_path):
    x, (rows, classes) = data.prepared.features["whitened"].numpy(), labels_of(data)
    want = NearestCentroid().fit(x[rows], classes).predict(x)
    np.testing.assert_array_equal(fits_of(nearest_centroid, data)[0][0].argmax(0), want)

    x, truth = clusters([0, 1], spread=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(learners, "LEARNERS", (*learners.LEARNERS[:7], nearest_centroid))
        model = AutoLabeler(time_limit=1e-9, random_state=0).fit(x, hide_labels(truth, 6))
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert len(loaded.weights_) == 7
    assert loaded.weights_["the nearest centroid"] > 0.05
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))


def test_a_new_learner_may_need_the_stack_and_all_rows(monkeypatch):
    @learner(round=Round.LAST)
    def sharpened_stack(problem):
        proba = (3 * problem.stack.logits).softmax(0).repeat(len(problem.validation), 1, 1)
        return [problem.scores("self-training", proba, None)]

    monkeypatch.setattr(learners, "LEARNERS", (*learners.LEARNERS, sharpened_stack))
    x, truth = clusters([0, 1], spread=0.2)
    model = AutoLabeler(random_state=0).fit(np.r_[x, x], np.r_[hide_labels(truth, 6), [-1] * 80])
    assert 0.2 < model.weights_["self-training"] < 0.8
    assert sum(model.weights_.values()) == pytest.approx(1)
    assert model.score(x, truth) > 0.95
